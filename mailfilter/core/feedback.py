"""The terms of a feedback request, shared by its clients and the service. `learn` imports no more, to start fast."""

from enum import StrEnum
from typing import NamedTuple

FEEDBACK_TIMEOUT_SECONDS = 7.0  # for a whole request; below the ten that Dovecot gives a script that runs `learn`


class FeedbackAction(StrEnum):
    SPAM = "spam"
    HAM = "ham"
    FORGET = "forget"  # delete the message, with every label on it
    UNDO = "undo"  # delete this user's label on the message; with no message, all of this user's labels


class FeedbackEffect(StrEnum):
    SHARED = "shared"
    PERSONAL = "personal"  # the sender is muted for this user, and the shared model is unchanged
    DEFERRED = "deferred"  # stored, but the model file comes from another store


class FeedbackResult(NamedTuple):
    changed_count: int
    effect: FeedbackEffect = FeedbackEffect.SHARED
    requires_refit: bool = False  # a deleted label is part of the fitted weights
