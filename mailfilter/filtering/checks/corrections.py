"""A near duplicate of a message that a person corrected takes that message's label."""

from enum import auto
from typing import NamedTuple

from mailfilter.classifier.model import Classification
from mailfilter.classifier.signatures import Signature
from mailfilter.classifier.weighted_model import WeightedClassification, WeightedModel
from mailfilter.filtering.authentication.results import NO_RESULTS, AuthenticationResults
from mailfilter.filtering.context import ScanContext
from mailfilter.filtering.signal import Signal, SignalKind, SignalName

# Relative to the recipient's `spam_score`.
_LEARNED_SPAM_POINTS = 2.0
_LEARNED_HAM_POINTS = -6.0


class CorrectionSignal(SignalName):
    LEARNED_SPAM = auto(), 0.0, "A near copy of a message that someone marked as spam"
    LEARNED_HAM = auto(), 0.0, "A near copy of a message that someone marked as not spam"


class _Match(NamedTuple):
    signature: Signature | None


def run_check(context: ScanContext) -> list[Signal]:
    """Returns the points that move the score to the corrected side of the recipient's threshold."""
    if not (isinstance(context.model, WeightedModel) and context.model.corrections):
        return []
    if (match := context.get_result(_Match)) is None:  # shared by all recipients
        context.set_result(match := _Match(_find_signature(context, context.model)))
    if not (signature := match.signature):
        return []
    spam_score = context.policy.spam_score
    if signature.is_spam:
        signal = context.create_signal(CorrectionSignal.LEARNED_SPAM)
        points = max(spam_score + _LEARNED_SPAM_POINTS - sum(each.points for each in context.signals), 0)
    else:
        # A correction vouches for the content. Only an authenticated sender also outweighs the other checks.
        signal = context.create_signal(CorrectionSignal.LEARNED_HAM)
        outweighed = (s for s in context.signals if signature.sender_key or s.name.kind is SignalKind.CONTRIBUTION)
        points = min(spam_score + _LEARNED_HAM_POINTS - sum(each.points for each in outweighed), 0)
    return [Signal(signal.name, signal.points + points, signal.description, may_reject=False)]


def _find_signature(context: ScanContext, model: WeightedModel) -> Signature | None:
    classification = context.results.get(Classification)
    if not (model.corrections and isinstance(classification, WeightedClassification)):
        return None
    for signature in model.corrections.find_matches(classification.tokenized.keys):
        if signature.is_spam or _is_same_sender(context, signature):
            return signature
    return None


def _is_same_sender(context: ScanContext, signature: Signature) -> bool:
    """If the corrected message was authenticated, its copy must be too."""
    if signature.sender_key:
        return signature.sender_key == (context.get_result(AuthenticationResults) or NO_RESULTS).sender_key
    return signature.author_address == context.content.author.address
