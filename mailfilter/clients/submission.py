"""A blocking SMTP client for the mail that we send ourselves: released messages and digests."""

import re
import smtplib
import socket
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from mailfilter.core.addresses import Address, connect_socket
from mailfilter.core.errors import UnavailableError
from mailfilter.mail.smtp_data import stuff_dots

_TIMEOUT_SECONDS = 90


class RelayRefusedError(UnavailableError):
    """The relay answered, and did not take the message."""


class Submission:
    """One transaction. Nothing is delivered before `commit_message`."""

    def __init__(self, client: smtplib.SMTP, relay: Address) -> None:
        self._client, self._relay = client, relay

    def send_envelope(self, sender: str, recipients: list[str]) -> dict[str, str]:
        """Return the reply for each recipient that the relay refused."""
        parameters = " BODY=8BITMIME" if self._client.has_extn("8bitmime") else ""
        if self._client.has_extn("smtputf8") and not "".join([sender, *recipients]).isascii():
            parameters += " SMTPUTF8"
        self.check_reply("MAIL", self._client.docmd(f"MAIL FROM:<{sender}>{parameters}"))
        replies = {recipient: self._client.docmd(f"RCPT TO:<{recipient}>") for recipient in dict.fromkeys(recipients)}
        return {recipient: _format_reply(reply) for recipient, reply in replies.items() if reply[0] // 100 != 2}

    def send_content(self, blocks: Iterable[bytes]) -> None:
        """Everything but the final dot."""
        self.check_reply("DATA", self._client.docmd("DATA"), expected_class=3)
        previous = b""
        for block in stuff_dots(_normalize_line_endings(blocks)):
            self._client.send(previous)
            previous = block

    def commit_message(self) -> None:
        """Any exception other than RelayRefusedError leaves it unknown whether the message was delivered."""
        self.check_reply("the message", self._client.docmd("."))

    def check_reply(self, step: str, reply: tuple[int, bytes], expected_class: int = 2) -> None:
        if reply[0] // 100 != expected_class:
            raise RelayRefusedError(f"relay {self._relay} refused {step}: {_format_reply(reply)}")


@contextmanager
def open_submission(relay: Address) -> Iterator[Submission]:
    """Raises UnavailableError for any failure of the connection."""
    try:
        with closing(smtplib.SMTP(local_hostname=socket.gethostname())) as client:
            client.sock, client.command_encoding = connect_socket(relay, _TIMEOUT_SECONDS), "utf-8"
            submission = Submission(client, relay)
            submission.check_reply("the connection", client.getreply())
            submission.check_reply("EHLO", client.ehlo())
            yield submission
    except OSError as error:
        raise UnavailableError(f"relay {relay}: {error.strerror or error}") from None


def _normalize_line_endings(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """A milter gets folded headers with bare LF. No bare CR or LF may reach the relay beside a dot."""
    pending, is_at_line_start = b"", True
    for block in blocks:
        block = pending + block
        pending = b"\r" if block.endswith(b"\r") else b""
        if block := re.sub(rb"\r\n?|\n", b"\r\n", block.removesuffix(pending)):
            is_at_line_start = block.endswith(b"\n")
            yield block
    if pending or not is_at_line_start:
        yield b"\r\n"


def _format_reply(reply: tuple[int, bytes]) -> str:
    return f"{reply[0]} {reply[1].decode(errors='replace')[:200]}"
