"""What the SMTP and LMTP proxies share: the envelope, relayed command by command, and the receipt of the content.

A proxy replies 250 only once the next hop or the quarantine has the message, and 4xx for any error of its own.
"""

import re
from collections.abc import Iterable, Sequence

from mailfilter.clients.smtp_relay.connection import PROXY_HOSTNAME, RelayError, format_reply
from mailfilter.clients.smtp_relay.pool import RelayPool
from mailfilter.clients.smtp_relay.transaction import RelayTransaction
from mailfilter.core.logging import log_event
from mailfilter.core.metrics import ErrorKind
from mailfilter.filtering.context import Envelope
from mailfilter.filtering.policy import Action
from mailfilter.mail.smtp_data import split_envelope_command
from mailfilter.mail.spool import Spool
from mailfilter.protocols.connections import ConnectionRegistry
from mailfilter.protocols.smtp.aiosmtpd_adapter import SmtpServer
from mailfilter.services.scan import ScanResult

COMMON_COMMANDS = ("NOOP", "RSET", "QUIT", "VRFY", "MAIL", "RCPT", "DATA", "XFORWARD")
# SIZE has no number: after the queue, Postfix would bounce a message that is larger.
RELAYED_EXTENSIONS = (b"SIZE", b"8BITMIME", b"SMTPUTF8", b"DSN")
CLIENT_GONE_REPLY = b"400 client gone"  # for the log only

_OK_REPLY = b"250 2.0.0 Ok"
_XFORWARD_NAMES = (b"NAME", b"ADDR", b"PORT", b"PROTO", b"HELO", b"IDENT", b"SOURCE")
_UNAVAILABLE_VALUES = (b"", b"[UNAVAILABLE]", b"[TEMPUNAVAIL]", b"unknown")
_XTEXT_ESCAPE = re.compile(rb"\+([0-9A-F]{2})")
_MAX_PARSED_COMMAND_BYTES = 1000
_ACTION_BY_REPLY_CLASS = {b"4": Action.DEFER, b"5": Action.REFUSE}


def format_hello_reply(extensions: Iterable[bytes]) -> bytes:
    lines = (PROXY_HOSTNAME.encode(), b"PIPELINING", *extensions)
    return b"".join(b"250-%b\r\n" % line for line in lines) + b" ".join((b"250 XFORWARD", *_XFORWARD_NAMES))


def get_allowed_actions(may_reject: bool) -> frozenset[Action]:
    return frozenset((Action.QUARANTINE, Action.REJECT) if may_reject else (Action.QUARANTINE,))


def format_local_reply(result: ScanResult) -> bytes | None:
    """The final reply for a copy that is not to be relayed."""
    if result.decision.action is Action.REJECT:
        return result.format_rejection().encode()
    if result.decision.action is Action.QUARANTINE:
        return f"250 2.0.0 Ok: accepted as {result.id}".encode()
    return None


class ProxySession(SmtpServer):
    def __init__(self, registry: ConnectionRegistry, pool: RelayPool) -> None:
        super().__init__(registry)
        self.pool = pool
        self.transaction: RelayTransaction | None = None
        self._is_greeted = False
        self.reset_transaction()

    async def deliver_message(self, transaction: RelayTransaction, spool: Spool) -> None:
        """Scan, relay and send the final replies."""
        raise NotImplementedError

    def get_final_reply_count(self) -> int:
        raise NotImplementedError

    def delays_shutdown(self) -> bool:
        return self.transaction is not None

    def reset_transaction(self) -> None:
        if self.transaction:
            self.transaction.abort()
        self.transaction = None
        self.xforward_attributes: dict[bytes, bytes] = {}
        self.mail_envelope = Envelope()
        self._deferral_reply = b""  # pipelined commands that follow a 4xx must not get a 5xx

    def accept_greeting(self, reply: bytes) -> None:
        self.reset_transaction()
        self._is_greeted = True
        self.send_reply(reply)

    def record_relay_error(self, error: RelayError) -> bytes:
        """The reply for the client."""
        self.scan_service.metrics.count_error(ErrorKind.RELAY)
        log_event("relay_failed", queue_id=self.mail_envelope.queue_id, next_hop=error)
        return b"451 4.4.1 Cannot reach the next hop, try again later"

    def record_relayed_result(self, result: ScanResult, reply: bytes) -> None:
        actual_action = _ACTION_BY_REPLY_CLASS.get(reply[:1])
        self.scan_service.record_result(result, actual_action, format_reply(reply))

    async def smtp_RSET(self, arg: str) -> None:
        if self.transaction:
            await self.transaction.cancel_envelope()
        self.reset_transaction()
        self.send_reply(_OK_REPLY)

    async def smtp_XFORWARD(self, arg: str | None) -> None:
        attributes = [word.partition(b"=") for word in self.command_line.split()[1:]]
        if self.transaction:
            self.send_reply(b"503 5.5.1 XFORWARD inside a transaction")
        elif not attributes or not all(equals and name.upper() in _XFORWARD_NAMES for name, equals, _ in attributes):
            self.send_reply(b"501 5.5.4 Syntax: XFORWARD attribute=value...")
        else:
            self.xforward_attributes.update({name.upper(): value for name, _, value in attributes})
            self.send_reply(_OK_REPLY)

    async def smtp_MAIL(self, arg: str | None) -> None:
        if not self._is_greeted:
            self.send_reply(b"503 5.5.1 Send %b first" % self.commands[0].encode())
        elif self.transaction:
            self.send_reply(b"503 5.5.1 Nested MAIL command")
        elif self.registry.get_seconds_since_stop() >= 0:
            self.reject_connection("shutting down")
        else:
            self.transaction = RelayTransaction(self.pool, self.xforward_attributes)
            self.mail_envelope = self._build_envelope()
            self.scan_service.prefetch_dns(self.mail_envelope)
            pipelined_commands = self.peek_recipient_commands()[: self.scan_service.config.limits.recipients]
            reply = await self._relay_command(self.transaction, pipelined_commands)
            if not reply.startswith(b"2"):
                await self.transaction.cancel_envelope()
                self.transaction = None
            self.send_reply(reply)

    async def smtp_RCPT(self, arg: str | None) -> None:
        if not self.transaction:
            self.send_reply(self._deferral_reply or b"503 5.5.1 Need MAIL first")
        elif len(self.mail_envelope.recipients) >= self.scan_service.config.limits.recipients:
            self.send_reply(b"452 4.5.3 Too many recipients")
        else:
            reply = await self._relay_command(self.transaction)
            if reply.startswith(b"2"):
                self.mail_envelope.recipients.append(self._parse_command_address())
            self.send_reply(reply)

    async def smtp_DATA(self, arg: str) -> None:
        transaction = self.transaction
        if not transaction or not self.mail_envelope.recipients:
            self.send_reply(self._deferral_reply or b"503 5.5.1 No valid recipients")
            return
        self.send_reply(b"354 End data with <CR><LF>.<CR><LF>")
        spool = Spool(self.scan_service.config.limits.message_bytes)
        try:
            await self.read_content(spool.write)
            spool.finish_writing()
            if spool.error:
                self.record_spool_error("deferred", self.frontend, spool.error, self.mail_envelope.queue_id)
                await transaction.cancel_envelope()
                for _ in range(self.get_final_reply_count()):
                    self.send_reply(f"452 4.3.1 {spool.error}".encode())
            else:
                await self.deliver_message(transaction, spool)
        finally:
            spool.close()
        self.flush_replies()  # a crash between the next hop's 250 and ours causes a duplicate
        self.reset_transaction()

    async def _relay_command(self, transaction: RelayTransaction, next_commands: Sequence[bytes] = ()) -> bytes:
        try:
            # A lenient next hop could take a bare CR for the end of the command.
            reply = await transaction.send_envelope_command(self.command_line.replace(b"\r", b" "), next_commands)
        except RelayError as error:
            reply = self.record_relay_error(error)
        if reply.startswith(b"4"):
            self._deferral_reply = reply
        return reply

    def _build_envelope(self) -> Envelope:
        return Envelope(
            frontend=self.frontend,
            client_address=self._decode_attribute(b"ADDR").lower().removeprefix("ipv6:"),
            client_name=self._decode_attribute(b"NAME"),
            helo=self._decode_attribute(b"HELO"),
            queue_id=self._decode_attribute(b"IDENT"),
            sender=self._parse_command_address(),
            peer_address=self.peer_address,
            is_proxied=True,
        )

    def _parse_command_address(self) -> str:
        """For the checks and the log only: the command itself is relayed unchanged."""
        return split_envelope_command(self.command_line[:_MAX_PARSED_COMMAND_BYTES])[0].decode("utf-8", "replace")

    def _decode_attribute(self, name: bytes) -> str:
        value = self.xforward_attributes.get(name, b"")
        if value in _UNAVAILABLE_VALUES:
            return ""
        if b"+" in value:
            value = _XTEXT_ESCAPE.sub(lambda escape: bytes.fromhex(escape[1].decode()), value)
        return value.decode("utf-8", "replace")
