"""Find scanned mail, and say why it got its verdict."""

import math
import re
import time
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import NamedTuple

import msgspec

from mailfilter.core.mail_addresses import normalize_address
from mailfilter.core.text import escape_unprintable
from mailfilter.core.times import format_utc_time
from mailfilter.filtering.recipients import normalize_recipient
from mailfilter.filtering.signal import list_signal_names
from mailfilter.mail.message import Message
from mailfilter.services.access import Access, NotFoundError
from mailfilter.storage.history import History, Page
from mailfilter.storage.history_query import Query
from mailfilter.storage.history_rows import Entry, HoldState
from mailfilter.storage.quarantine import Quarantine
lazy from mailfilter.mail.content import extract_content
lazy from mailfilter.mail.mime import parse_message

_MAX_SHOWN_CHARS = 20_000
_WRAPPED_LINE_END = re.compile(r"(?<=[^\n]{59}[\w,]) ?\r?\n(?=\w)")  # inside a sentence; the reader wraps anew
_OUTCOME_BY_ACTION = {
    "accept": "Delivered",
    "tag": "Delivered, marked as spam",
    "quarantine": "Held in quarantine",
    "reject": "Rejected",
    "dry_run": "Passed on unchanged in a dry run",
    "skip": "Passed on unchanged",
    "hold": "Put in the mail server's hold queue",
    "defer": "Deferred, so the sending server will try again",
    "refuse": "Refused by the next mail server",
}
_OUTCOME_BY_STATE = {
    HoldState.RELEASING: "; a release was started, and may have delivered it",
    HoldState.RELEASED: ", then released",
    HoldState.DELETED: ", then deleted",
}


class MessageText(NamedTuple):
    """What a mail client would show, without the header: that names the other recipients."""

    lines: list[str]
    is_truncated: bool
    links: list[str]
    attachment_names: list[str]


def iterate_history(access: Access, query: Query) -> Iterator[Entry]:
    """Newest first."""
    return History(access.database).iterate_entries(confine_query(access, query))


def search_history(access: Access, query: Query, page_size: int, timeout: float = math.inf) -> Page:
    """After `timeout` seconds the page ends early, and the next one continues the search."""
    return History(access.database).search_page(confine_query(access, query), page_size, time.monotonic() + timeout)


def confine_query(access: Access, query: Query) -> Query:
    """Normalize what the user typed, and apply the caller's scope."""
    sender, recipient = (text.strip().strip("<>*") for text in (query.sender, query.recipient))
    return msgspec.structs.replace(
        query,
        scope=access.scope,
        sender=normalize_address(escape_unprintable(sender)),
        recipient=normalize_recipient(escape_unprintable(recipient)),
        subject=query.subject.strip(),
    )


def find_entries(access: Access, identifier: str) -> list[Entry]:
    """By our ID, or by Postfix's queue ID, which several copies can share. Held mail outlives its history."""
    for table in (History(access.database), Quarantine(access.database)):
        if entries := table.find_by_id(identifier.strip(), access.scope):
            return [_prepare_explanation(access, entry) for entry in entries]
    raise NotFoundError(f"no message has the ID {identifier[:100]!r}; it may have expired")


def load_text(access: Access, entry: Entry) -> MessageText | None:
    """None unless history or the quarantine has the message."""
    raw = History(access.database).load_raw(entry.id)
    return extract_text(parse_message(raw)) if raw else None


def extract_text(message: Message) -> MessageText:
    content = extract_content(message)
    text = _WRAPPED_LINE_END.sub(" ", content.text[:_MAX_SHOWN_CHARS])
    lines = [" ".join(line.split()) for line in text.splitlines()]
    return MessageText(
        [line for line, previous in zip(lines, ["", *lines], strict=False) if line or previous],
        len(content.text) > _MAX_SHOWN_CHARS,
        list(dict.fromkeys(link.url for link in content.links)),
        [attachment.name or attachment.content_type for attachment in content.attachments],
    )


def describe_outcome(entry: Entry) -> str:
    outcome = _OUTCOME_BY_ACTION.get(entry.action, entry.action)
    if entry.state is HoldState.HELD:
        return f"{outcome}; a copy can be released" if entry.action == "reject" else outcome
    return outcome + _OUTCOME_BY_STATE[entry.state] if entry.state else outcome


def summarize_entry(entry: Entry) -> dict[str, object]:
    """The keys of `history --json`."""
    fields: dict[str, object] = {
        "id": entry.id,
        "time": format_utc_time(entry.time),
        "queue_id": entry.queue_id,
        "sender": entry.sender,
        "recipients": entry.recipients,
        "from": entry.author,
        "from_name": entry.details.author_name,
        "subject": entry.subject,
        "verdict": entry.verdict,
        "score": entry.score,
        "action": entry.action,
        "tests": entry.details.tests,
    }
    optional_fields = {
        "login": entry.details.login,
        "state": entry.state,
        "correction": entry.correction,
        "other_verdict": entry.other_verdict,
    }
    return fields | {key: value for key, value in optional_fields.items() if value}


def explain_entry(entry: Entry) -> dict[str, object]:
    """The keys of `explain --json`."""
    details = entry.details
    return summarize_entry(entry) | {
        "required": entry.required,
        "probability": details.probability,
        "message_id": details.message_id,
        "client": details.client_address,
        "helo": details.helo,
        "size": details.size,
        "authentication": _label_fields(("method", "result", "domain"), details.authentication),
        "contributions": _label_fields(("name", "points", "description"), details.contributions),
        "evidence": _label_fields(("token", "weight"), list(details.evidence)),
    }


def _prepare_explanation(access: Access, entry: Entry) -> Entry:
    """Only the operator gets evidence and specific descriptions, which can quote other recipients and contacts."""
    details, defaults = entry.details, _load_default_descriptions()
    details.contributions = [
        (name, points, description if description and access.is_operator else defaults.get(name, name))
        for name, points, description in details.contributions
    ]
    if not access.is_operator:
        details.evidence, details.login = (), ""
    return entry


@cache
def _load_default_descriptions() -> dict[str, str]:
    import_module("mailfilter.filtering.pipeline")  # its checks declare the signals
    return {name.value: name.description for name in list_signal_names()}


def _label_fields[Fields: tuple[object, ...]](keys: tuple[str, ...], items: list[Fields]) -> list[dict[str, object]]:
    return [dict(zip(keys, item, strict=True)) for item in items]
