"""The stored mail that a person is asked to label, least certain first: unsure verdicts, and suspect labels."""

from itertools import islice
from typing import NamedTuple

from mailfilter.core.feedback import FeedbackAction
from mailfilter.services.access import Access, NotFoundError
from mailfilter.services.corrections import OPERATOR_NAME
from mailfilter.services.history import search_history
from mailfilter.storage.history import History
from mailfilter.storage.history_query import Query
from mailfilter.storage.history_rows import Correction, Entry
lazy from mailfilter.services.check import check_message, load_resources
lazy from mailfilter.services.feedback import Feedback, record_feedback
lazy from mailfilter.services.training import Suspect, list_suspects
lazy from mailfilter.storage.corpus import Corpus

MAX_QUEUE_LENGTH = 200


class ScoredSuspect(NamedTuple):
    suspect: Suspect
    probability: float


def list_unsure_entries(access: Access) -> list[Entry]:
    """Of the newest that have no correction, those whose text was kept."""
    query = Query(verdict="unsure", correction=Correction.NONE)
    entries = search_history(access, query, MAX_QUEUE_LENGTH).entries
    entry_ids = History(access.database).select_ids_with_text([entry.id for entry in entries])
    entries = [entry for entry in entries if entry.id in entry_ids]
    return sorted(entries, key=lambda entry: abs(entry.details.probability - 0.5))


def list_scored_suspects(access: Access) -> list[ScoredSuspect]:
    access.require_operator()
    if not (suspects := list(islice(list_suspects(access.config), MAX_QUEUE_LENGTH))):
        return []
    resources = load_resources(access.config)
    scored = [
        ScoredSuspect(each, check_message(resources, each.record.parse_message()).probability) for each in suspects
    ]
    return sorted(scored, key=lambda item: abs(item.probability - 0.5))


def label_suspect(access: Access, digest: bytes, action: FeedbackAction) -> None:
    access.require_operator()
    if not (record := Corpus(access.database).find_records([digest]).get(digest)):
        raise NotFoundError(f"the store has no message with the digest {digest.hex()[:100]}")
    record_feedback(access.config, Feedback(action, OPERATOR_NAME, is_operator=True, record=record))
