"""Feedback on a message in history or quarantine, in the name of the caller's scope."""

from mailfilter.core.feedback import FeedbackAction, FeedbackEffect
from mailfilter.services.access import Access
from mailfilter.storage.history import History
from mailfilter.storage.history_rows import Correction, Entry
lazy from mailfilter.services.feedback import Feedback, record_feedback

OPERATOR_NAME = "operator"


def correct_verdict(
    access: Access, entry: Entry, action: FeedbackAction, operator_name: str = OPERATOR_NAME
) -> FeedbackEffect | None:
    """Only the operator's feedback is exempt from the personal rules and the daily cap.

    Return None if the text was not kept: the correction then counts in reports, and nothing is learned.
    """
    history = History(access.database)
    if not history.select_ids_with_text([entry.id]):
        history.set_correction(entry.id, access.scope, Correction("" if action is FeedbackAction.UNDO else action))
        return None
    user = operator_name if access.is_operator else access.scope if access.is_recipient else f"@{access.scope}"
    feedback = Feedback(action, user, history_id=entry.id, is_operator=access.is_operator)
    return record_feedback(access.config, feedback).effect
