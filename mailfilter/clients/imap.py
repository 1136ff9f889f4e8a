"""Read an IMAP account without changing it: mailboxes are opened with EXAMINE and fetched with BODY.PEEK.

No error message holds a password, or a URL that might hold one.
"""

import re
import ssl
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple
from urllib.parse import unquote

from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientAbortError, IMAPClientError, LoginError

from mailfilter.clients.imap_cursors import UidCursors
from mailfilter.core.errors import InputError, RefusedError, UnavailableError
from mailfilter.mail.sources.formats import HEAD_BYTES, Format, check_message_size, detect_format
from mailfilter.mail.sources.labels import SkipCounts, SkipReason
from mailfilter.mail.sources.message import Mailbox, SourceMessage
from mailfilter.mail.sources.roles import Role, classify_flags, classify_special_uses

_DEFAULT_PORT = 993
_TIMEOUT_SECONDS = 120
_FETCH_MESSAGE_COUNT = 200
_FETCH_BYTES = 8 << 20
_URL = re.compile(
    r"imaps://(?P<user>[^:/]+)@(?P<host>[\w.-]+|\[[0-9a-f:.]+\])(?::(?P<port>\d{1,5}))?(?:/(?P<mailbox>[^@]*))?",
    re.IGNORECASE,
)


class ImapUrl(NamedTuple):
    user: str
    host: str
    port: int
    mailbox: str  # empty for the whole account

    @classmethod
    def parse_text(cls, text: str) -> ImapUrl:
        match = _URL.fullmatch(text)
        if not match or int(match["port"] or 0) > 0xFFFF:
            raise InputError(
                "expected a URL of the form imaps://USER@HOST[:PORT][/MAILBOX], without a password; the password "
                "comes from the prompt, --password-file or MAILFILTER_IMAP_PASSWORD"
            )
        port, mailbox = int(match["port"] or _DEFAULT_PORT), unquote(match["mailbox"] or "")
        return cls(unquote(match["user"]), match["host"].lower(), port, mailbox.strip("/"))

    @property
    def account(self) -> str:
        return f"imaps://{self.user}@{self.host}" + (f":{self.port}" if self.port != _DEFAULT_PORT else "")


def open_session(url: ImapUrl, password: str) -> IMAPClient:
    """Log in, after verifying the certificate and host name against the system's trust store."""
    context = ssl.create_default_context()
    try:
        client = IMAPClient(url.host.strip("[]"), url.port, ssl_context=context, timeout=_TIMEOUT_SECONDS)
    except ssl.SSLCertVerificationError as error:
        raise InputError(
            f"{url.account}: certificate verification failed: {error.verify_message}; for a private CA, "
            "set SSL_CERT_FILE"
        ) from None
    try:
        # LOGIN cannot carry a password that is not ASCII.
        (client.plain_login if client.has_capability("AUTH=PLAIN") else client.login)(url.user, password)
    except LoginError, UnicodeError:
        client.shutdown()
        raise RefusedError(f"{url.account}: the server rejected the user name or password") from None
    return client


class AccountReader:
    """Reads one account, and reconnects if the connection drops during a fetch.

    Messages up to `cursors` are skipped, and the cursors advance. A message for which `needs_body` is false is
    yielded with empty data.
    """

    def __init__(
        self,
        account: str,
        open_connection: Callable[[], IMAPClient],
        cursors: UidCursors,
        needs_body: Callable[[SourceMessage], bool],
        exclude_patterns: Sequence[str] = (),
    ) -> None:
        self.skipped: SkipCounts = Counter()
        self._account, self._open_connection, self._cursors = account, open_connection, cursors
        self._needs_body, self._exclude_patterns = needs_body, exclude_patterns
        self._connections = ExitStack()

    def read_messages(self, root_name: str = "") -> Iterator[SourceMessage]:
        """With `root_name`, only that mailbox and those below it, with `/` between levels."""
        try:
            with self._connections:
                self._client = self._connections.enter_context(self._open_connection())
                for name, mailbox in self._list_mailboxes(root_name):
                    yield from self._read_mailbox(name, mailbox)
        except (OSError, IMAPClientError, UnicodeError) as error:
            raise UnavailableError(f"{self._account}: {getattr(error, 'strerror', None) or error}") from None

    def _list_mailboxes(self, root_name: str) -> Iterator[tuple[str, Mailbox]]:
        shared_prefixes = self._list_shared_prefixes()
        entries = {
            tuple(name.split(separator.decode()) if separator else [name]): (name, _decode_flags(attributes))
            for attributes, separator, name in self._client.list_folders()
        }
        roots = [levels for levels, (name, _) in entries.items() if root_name in (name, "/".join(levels))]
        if root_name and not roots:
            raise InputError(f"{self._account}: no mailbox is named {root_name!r}")
        root = roots[0] if root_name else ()
        for levels, (name, attributes) in sorted(entries.items()):
            if levels[: len(root)] != root or not {"\\noselect", "\\nonexistent"}.isdisjoint(attributes):
                continue
            mailbox = Mailbox(self._account)
            for depth, level in enumerate(levels, 1):
                mailbox = mailbox.create_child(f"{mailbox.name}/{level}", [level])
                special_use = classify_special_uses(entries.get(levels[:depth], ("", []))[1])
                nested_role = mailbox.nested_role | special_use if depth > len(root) else Role.NONE
                mailbox = mailbox._replace(role=mailbox.role | special_use, nested_role=nested_role)
            if mailbox.matches_any(self._exclude_patterns):
                self.skipped[mailbox.name, SkipReason.EXCLUDED] = 0
            elif not root and name.startswith(shared_prefixes):
                self.skipped[mailbox.name, SkipReason.SHARED] = 0
            else:
                yield name, mailbox

    def _list_shared_prefixes(self) -> tuple[str, ...]:
        if not self._client.has_capability("NAMESPACE"):
            return ()
        _, other_users, shared = self._client.namespace()
        return tuple(prefix for prefix, _ in (*(other_users or ()), *(shared or ())) if prefix)

    def _read_mailbox(self, name: str, mailbox: Mailbox) -> Iterator[SourceMessage]:
        status = self._client.select_folder(name, readonly=True)
        if not status[b"EXISTS"]:
            return
        uid_validity = status[b"UIDVALIDITY"]
        last_read_uid = self._cursors.get_last_uid(mailbox.name, uid_validity)
        summaries = self._fetch_items(name, uid_validity, "1:*", ["FLAGS", "RFC822.SIZE"])
        pending: dict[int, SourceMessage] = {}
        pending_bytes = 0
        for uid, summary in sorted(summaries.items()):
            role = classify_flags(_decode_flags(summary.get(b"FLAGS", ())))
            message = SourceMessage(f"{mailbox.name}#{uid}", b"", mailbox, role)
            # A keyword can be set at any time, so it may be newer than the cursor.
            if uid <= last_read_uid and Role.JUNK not in role & ~mailbox.role:
                self.skipped[mailbox.name, SkipReason.ALREADY_READ] += 1
            elif self._needs_body(message):
                check_message_size(byte_count := summary.get(b"RFC822.SIZE", 0), message.source)
                pending[uid], pending_bytes = message, pending_bytes + byte_count
                if len(pending) == _FETCH_MESSAGE_COUNT or pending_bytes >= _FETCH_BYTES:
                    yield from self._fetch_bodies(name, uid_validity, pending)
                    pending, pending_bytes = {}, 0
            else:
                yield message
        yield from self._fetch_bodies(name, uid_validity, pending)
        self._cursors.set_last_uid(mailbox.name, uid_validity, max([last_read_uid, *summaries]))

    def _fetch_bodies(
        self, name: str, uid_validity: int, messages: dict[int, SourceMessage]
    ) -> Iterator[SourceMessage]:
        responses = self._fetch_items(name, uid_validity, list(messages), ["BODY.PEEK[]"])
        for uid, message in messages.items():
            raw = responses.get(uid, {}).get(b"BODY[]")
            # A server that lacks a compression or encryption plugin returns the file's bytes.
            if raw is None:
                self.skipped[message.mailbox.name, SkipReason.VANISHED] += 1
            elif (body_format := detect_format(raw[:HEAD_BYTES])) in (Format.MESSAGE, Format.MBOX, Format.TEXT):
                yield message._replace(data=raw)
            else:
                self.skipped[message.mailbox.name, f"not mail: {body_format}"] += 1

    def _fetch_items(self, name: str, uid_validity: int, uids: str | list[int], items: list[str]) -> dict[int, Any]:
        try:
            return dict(self._client.fetch(uids, items))
        except OSError, IMAPClientAbortError:
            self._connections.close()
            self._client = self._connections.enter_context(self._open_connection())
            if self._client.select_folder(name, readonly=True)[b"UIDVALIDITY"] != uid_validity:
                raise UnavailableError(f"{self._account}: UIDVALIDITY of {name!r} changed while reading") from None
            return dict(self._client.fetch(uids, items))


def _decode_flags(flags: Sequence[bytes | int]) -> list[str]:
    return [flag.decode(errors="replace").lower() for flag in flags if isinstance(flag, bytes)]
