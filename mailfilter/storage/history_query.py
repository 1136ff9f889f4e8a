"""Search conditions for history and quarantine, as SQL."""

import re
from collections.abc import Iterable

import msgspec

from mailfilter.storage.database import Database
from mailfilter.storage.history_rows import BINS_PER_POINT, MAX_SCORE_BIN, HoldState, fold_search_text


class Query(msgspec.Struct, frozen=True, kw_only=True):
    """Every field that is set must match."""

    scope: str = ""  # what the reader may see: a normalized recipient, a domain, or "" for everything
    recipient: str = ""  # a normalized recipient, or part of one
    sender: str = ""  # the envelope sender, the From address or the login; or part of those, or of the From name
    excluded_recipient: str = ""
    subject: str = ""  # part of the subject
    queue_id: str = ""
    message_id: str = ""  # history only
    since: float | None = None
    before: float | None = None
    verdict: str = ""
    action: str = ""
    correction: str | None = None
    is_overruled: bool = False  # the correction contradicts the verdict
    states: tuple[HoldState, ...] = ()  # quarantine only
    disagrees: bool = False  # with the other filter
    changes_at: float | None = None  # a spam_score under which the verdict would differ
    excluded_thresholds: tuple[float, ...] = ()


class Conditions:
    """A conjunction, with the values of its placeholders."""

    def __init__(self, scope: str = "") -> None:
        self._clauses: list[str] = []
        self.values: list[object] = []
        self.add_scope(scope)

    def __str__(self) -> str:
        return " AND ".join(self._clauses) or "TRUE"

    def add_clause(self, clause: str, *values: object) -> None:
        self._clauses.append(f"({clause})")
        self.values += values

    def add_scope(self, scope: str) -> None:
        if scope:
            self.add_clause("recipient = ?" if "@" in scope else "domain = ?", scope)

    def add_membership(self, column: str, members: Iterable[object], operator: str = "IN") -> None:
        values = list(members)
        self.add_clause(f"{column} {operator} ({', '.join('?' * len(values)) or 'NULL'})", *values)


def build_conditions(query: Query, database: Database) -> Conditions:
    """All but `since` and `before`."""
    conditions = Conditions(query.scope)
    if is_whole_address(query.recipient):
        conditions.add_scope(query.recipient)
    elif query.recipient:
        conditions.add_clause(*_match_substring(database, "recipient", query.recipient))
    if is_whole_address(query.sender):
        conditions.add_clause(*_match_substring(database, "' ' || sender_text", f" {query.sender} "))
    elif query.sender:
        conditions.add_clause(*_match_substring(database, "sender_text", query.sender))
    if query.subject:
        conditions.add_clause(*_match_substring(database, "subject_text", query.subject))
    for clause, value in (
        ("queue_id = ?", query.queue_id or None),
        ("recipient <> ?", query.excluded_recipient or None),
        ("verdict = ?", query.verdict or None),
        ("action = ?", query.action or None),
        ("correction = ?", query.correction),
    ):
        if value is not None:
            conditions.add_clause(clause, value)
    if query.states:
        conditions.add_membership("state", query.states)
    if query.is_overruled:
        conditions.add_clause("correction <> '' AND (correction = 'spam') <> (verdict = 'spam')")
    if query.disagrees:
        conditions.add_clause("other_verdict <> '' AND (other_verdict = 'spam') <> (verdict = 'spam')")
    if query.changes_at is not None:
        conditions.add_clause(
            "score >= ? AND score < ? AND verdict <> 'spam' OR score >= 0 AND score < ? AND verdict = 'spam'",
            *(query.changes_at, MAX_SCORE_BIN / BINS_PER_POINT, query.changes_at),
        )
    if query.excluded_thresholds:
        conditions.add_membership("required", query.excluded_thresholds, "NOT IN")
    return conditions


def is_whole_address(text: str) -> bool:
    return re.fullmatch(r"\S+@[^@\s]+\.[^@.\s]+", text) is not None


def _match_substring(database: Database, column: str, text: str) -> tuple[str, str]:
    """Each database's fastest form."""
    text = fold_search_text(text)
    if database.is_shared:
        return f"strpos({column}, ?) > 0", text
    pattern = re.sub(r"[\\%_]", r"\\\g<0>", text)
    return f"{column} LIKE ? ESCAPE '\\'", f"%{pattern}%"
