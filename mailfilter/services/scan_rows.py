"""From a scan's result to the rows of history and quarantine."""

import re
from functools import lru_cache
from typing import Any

import msgspec

from mailfilter.core.config import Config
from mailfilter.core.domains import normalize_domain
from mailfilter.core.mail_addresses import normalize_address
from mailfilter.core.text import escape_unprintable
from mailfilter.filtering.authentication.results import NO_RESULTS, AuthenticationResults
from mailfilter.filtering.context import Envelope
from mailfilter.filtering.policy import Action, Decision
from mailfilter.filtering.recipients import normalize_recipient
from mailfilter.filtering.verdict import Label
from mailfilter.mail.addresses import Address
from mailfilter.mail.message import Message
from mailfilter.storage.history import MAX_MESSAGE_ID_CHARS
from mailfilter.storage.history_rows import (
    BINS_PER_POINT,
    DAY_SECONDS,
    HOUR_SECONDS,
    MAX_INDEXED_CHARS,
    MAX_SCORE_BIN,
    Details,
    fold_search_text,
    hash_key,
)
lazy from mailfilter.services.scan import ScanResult

# SpamAssassin's and Amavis's headers, then rspamd's.
_SPAM_VALUE_BY_HEADER = {
    "x-spam-flag": r"yes",
    "x-spam-status": r"yes",
    "x-spam": r"yes",
    "x-rspamd-action": r"add header|rewrite subject|reject|quarantine",
    "x-spamd-result": r"\S+ true",
}

_encode = msgspec.msgpack.encode


class ScanSummary(msgspec.Struct, gc=False):
    """What a row needs of a scan, without the message and its parsed forms."""

    id: str
    time: float
    action: Action
    recipients: list[str]
    envelope: Envelope
    decision: Decision
    authentication: AuthenticationResults
    author: Address
    subject: str
    message_id: str
    size: int
    other_verdict: str


def create_scan_summary(result: ScanResult, action: Action, now: float) -> ScanSummary:
    context = result.context
    return ScanSummary(
        result.id,
        now,
        action,
        result.recipients,
        context.envelope,
        result.decision,
        context.results.get(AuthenticationResults, NO_RESULTS),
        context.content.author,
        context.content.subject[:MAX_INDEXED_CHARS],
        result.message_id[:MAX_MESSAGE_ID_CHARS],
        len(context.raw),
        _read_other_verdict(context.message) if action is Action.DRY_RUN else "",
    )


class RowBuilder:
    def __init__(self, config: Config) -> None:
        self._local_domains = {normalize_domain(domain) for domain in config.local_domains}

    def build_rows(self, summary: ScanSummary) -> list[tuple[Any, ...]]:
        """Plain tuples with the fields of `Row`: this runs for every message."""
        envelope, decision, authentication = summary.envelope, summary.decision, summary.authentication
        author, author_name = summary.author.address, summary.author.display_name[:MAX_INDEXED_CHARS]
        sender, subject, message_id = envelope.sender, summary.subject, summary.message_id
        other_sender = sender.lower() if sender.isascii() else normalize_address(sender)
        other_sender, login = "" if other_sender == author else other_sender, envelope.login.lower()
        verdict, now = decision.verdict, summary.time
        details = _encode(
            Details(
                sender,
                author,
                author_name,
                subject,
                message_id,
                envelope.login,
                envelope.client_address,
                envelope.helo,
                envelope.frontend,
                summary.size,
                decision.intended_action,
                verdict.probability,
                verdict.tests,
                [
                    (
                        signal.name,
                        signal.points,
                        "" if signal.description is signal.name.description else signal.description,
                    )
                    for signal in verdict.signals
                ],
                verdict.evidence,
                authentication.sender_key,
                [(each.method, each.result, each.domain) for each in authentication.results],
            )
        )
        searchable = (
            verdict.score,
            escape_unprintable(envelope.queue_id)[:40],
            int(now // HOUR_SECONDS),
            hash_key(message_id),
            hash_key(author),
            hash_key(other_sender),
            hash_key(login),
            fold_search_text(f"{author} {other_sender} {login} {author_name}"),
            fold_search_text(subject),
            bytearray(details),  # sqlite3 binds this type without looking for an adapter
            int(now // DAY_SECONDS),
        )
        group = (
            str(verdict.label),
            str(summary.action),
            summary.other_verdict,
            verdict.required,
            min(max(int(verdict.score * BINS_PER_POINT // 1), -1), MAX_SCORE_BIN),
            "",
        )
        rows = []
        for position, original in enumerate(summary.recipients or ("",)):
            address, recipient, domain = _parse_recipient(original)
            if envelope.login and domain not in self._local_domains:
                domain = ""
            rows.append((summary.id, position, now, address, recipient, *searchable, domain, *group))
        return rows


@lru_cache(maxsize=4096)
def _parse_recipient(original: str) -> tuple[str, str, str]:
    """The address as it can be stored, its normalized form, and its domain."""
    address = escape_unprintable(original)
    recipient = normalize_recipient(address)[-MAX_INDEXED_CHARS:]
    return address, recipient, recipient.rpartition("@")[2] if "@" in recipient else ""


def _read_other_verdict(message: Message) -> str:
    """rspamd by default marks spam only, so no header means ham."""
    for name, value in message.headers:
        if name in _SPAM_VALUE_BY_HEADER and re.match(_SPAM_VALUE_BY_HEADER[name], value.strip(), re.IGNORECASE):
            return Label.SPAM.value
    return Label.HAM.value
