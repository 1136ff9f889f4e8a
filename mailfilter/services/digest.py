"""Mail each recipient a list of what the quarantine has held for them since the last digest."""

import re
from email.message import EmailMessage
from email.policy import SMTP, SMTPUTF8
from email.utils import formatdate, make_msgid
from typing import NamedTuple

from mailfilter.clients.submission import RelayRefusedError, open_submission
from mailfilter.core.text import escape_unprintable
from mailfilter.core.times import format_local_time
from mailfilter.filtering.policy import Action
from mailfilter.services.access import Access
from mailfilter.services.logins import create_login_link, is_console_remotely_reachable
from mailfilter.services.quarantine import get_relay
from mailfilter.storage.history_rows import DAY_SECONDS
from mailfilter.storage.quarantine import Quarantine

_MAX_LISTED_MESSAGES = 100
_LINK_LIFETIME_DAYS = 7


class DigestResult(NamedTuple):
    sent_count: int
    failures: dict[str, str]  # the relay's refusal, by recipient


def send_digests(access: Access) -> DigestResult:
    """A digest that fails is sent by the next call. Nodes that call this at the same time do not repeat each other."""
    access.require_operator()
    quarantine, sent_count, failures = Quarantine(access.database), 0, {}
    for recipient, entry_ids in quarantine.list_unannounced(Action.QUARANTINE).items():
        if not quarantine.mark_announced(recipient, entry_ids):
            continue
        is_sent = False
        try:
            _send_digest(access, recipient, entry_ids)
            is_sent, sent_count = True, sent_count + 1
        except RelayRefusedError as error:
            failures[recipient] = str(error)
        finally:
            if not is_sent:
                quarantine.mark_announced(recipient, entry_ids, is_announced=False)
    return DigestResult(sent_count, failures)


def _send_digest(access: Access, recipient: str, entry_ids: list[str]) -> None:
    address = _quote_local_part(recipient)
    with open_submission(get_relay(access.config)) as submission:
        if refused := submission.send_envelope("", [address]):  # the null sender gets no bounce or auto-reply
            raise RelayRefusedError(refused[address])
        sender = access.config.quarantine.digest_sender or f"postmaster@{recipient.rpartition('@')[2]}"
        message = EmailMessage(SMTP if f"{sender}{address}".isascii() else SMTPUTF8)
        message["From"], message["To"] = f"Spam quarantine <{sender}>", address
        message["Subject"] = f"{len(entry_ids):,} new message{'s' * (len(entry_ids) > 1)} held as spam"
        message["Date"], message["Message-ID"] = formatdate(), make_msgid(domain=sender.rpartition("@")[2])
        message["Auto-Submitted"] = "auto-generated"
        message.set_content(_format_body(access, recipient, entry_ids), cte="8bit")
        submission.send_content([message.as_bytes()])
        submission.commit_message()


def _format_body(access: Access, recipient: str, entry_ids: list[str]) -> str:
    config = access.config
    lines = [
        f"The spam filter held this mail for {recipient}.",
        f"If you do nothing, each message is deleted after {config.quarantine.retention_days:g} days.",
        "",
    ]
    if is_console_remotely_reachable(config):
        link = create_login_link(config, access.database, recipient, _LINK_LIFETIME_DAYS * DAY_SECONDS)
        lines += [f"To read or release a message (the link works once, within {_LINK_LIFETIME_DAYS} days):", link]
    else:
        lines.append("To get a message, send its ID to your mail administrator.")
    for entry in Quarantine(access.database).load_entries(entry_ids[:_MAX_LISTED_MESSAGES], recipient):
        lines += [
            "",
            f"  Subject: {_neutralize_text(entry.subject) or '(none)'}",
            f"  From:    {_neutralize_text(entry.author or entry.sender) or '(none)'}",
            f"  Held:    {format_local_time(entry.time)}, ID {entry.id}",
        ]
    if len(entry_ids) > _MAX_LISTED_MESSAGES:
        lines += ["", f"{len(entry_ids) - _MAX_LISTED_MESSAGES:,} older messages are not listed."]
    return "\n".join(lines)


def _neutralize_text(text: str) -> str:
    """One short line in which a mail client finds no URL to make clickable."""
    text = escape_unprintable(text)[:120].replace("://", "[:]//")
    return re.sub(r"(?i)(?<=\bwww)\.|\.(?=[\w-]+(?::\d+)?/)", "[.]", text)


def _quote_local_part(recipient: str) -> str:
    local_part, _, domain = recipient.rpartition("@")
    return f'"{local_part}"@{domain}' if re.search(r'[\s"(),:;<>@\[\]]', local_part) else recipient
