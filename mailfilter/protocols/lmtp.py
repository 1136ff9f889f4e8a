"""The LMTP proxy (RFC 2033), between Postfix and the delivery agent: each recipient has its own copy and reply.

Recipients whose copies are identical share one transaction with the next hop. Replies are sent in RCPT order, each
as soon as it is known, so that a failure repeats as few deliveries as possible.
"""

import time

from mailfilter.clients.smtp_relay.connection import RelayError
from mailfilter.clients.smtp_relay.transaction import RelayTransaction
from mailfilter.core.metrics import Histogram
from mailfilter.mail.headers import HeaderEdits, apply_header_edits
from mailfilter.mail.spool import Spool
from mailfilter.protocols.smtp.aiosmtpd_adapter import LOCAL_ERROR_REPLY
from mailfilter.protocols.smtp.session import (
    CLIENT_GONE_REPLY,
    COMMON_COMMANDS,
    RELAYED_EXTENSIONS,
    ProxySession,
    format_hello_reply,
    format_local_reply,
    get_allowed_actions,
)
from mailfilter.services.scan import Frontend, ScanResult


class LmtpProxy(ProxySession):
    frontend = Frontend.LMTP
    commands = ("LHLO", *COMMON_COMMANDS)

    def get_final_reply_count(self) -> int:
        return len(self.mail_envelope.recipients)

    async def smtp_LHLO(self, hostname: str) -> None:
        """Offer only what the next hop does. Dovecot lacks DSN, so Postfix must go on sending those notices itself."""
        try:
            extensions = await self.pool.fetch_extensions()
        except RelayError as error:
            self.record_relay_error(error)
            self.reject_connection("cannot reach the next hop")
        else:
            relayed_extensions = (extension for extension in RELAYED_EXTENSIONS if extension in extensions)
            self.accept_greeting(format_hello_reply((b"ENHANCEDSTATUSCODES", *relayed_extensions)))

    async def deliver_message(self, transaction: RelayTransaction, spool: Spool) -> None:
        delivery = _Delivery(self, transaction, spool)
        try:
            await delivery.deliver_copies()
        except RelayError as error:
            delivery.fail_remaining_copies(self.record_relay_error(error))
        except Exception as error:  # aiosmtpd would send one reply, whatever the recipient count
            self.record_internal_error(error)
            delivery.fail_remaining_copies(LOCAL_ERROR_REPLY)
        finally:
            delivery.fail_remaining_copies(CLIENT_GONE_REPLY)


class _Delivery:
    """The copies of one message. An index refers to a recipient, in RCPT order."""

    def __init__(self, session: LmtpProxy, transaction: RelayTransaction, spool: Spool) -> None:
        self._session, self._transaction, self._spool = session, transaction, spool
        self._envelope_commands = transaction.accepted_commands
        self._recipient_count = session.get_final_reply_count()
        self._results: list[ScanResult] = []
        self._replies: dict[int, bytes] = {}
        self._sent_reply_count = 0

    async def deliver_copies(self) -> None:
        session, scan_service = self._session, self._session.scan_service
        allowed_actions = get_allowed_actions(scan_service.config.lmtp.allow_bounces)
        self._results = await scan_service.scan_for_each_recipient(self._spool, session.mail_envelope, allowed_actions)
        groups: dict[str, tuple[HeaderEdits | None, list[int]]] = {}
        for index, result in enumerate(self._results):
            if local_reply := format_local_reply(result):
                self._set_reply(index, local_reply)
                scan_service.record_result(result)
            else:
                edits = result.build_header_edits()
                groups.setdefault(repr(edits), (edits, []))[1].append(index)
        for edits, indexes in groups.values():
            if len(indexes) < self._recipient_count:
                indexes = await self._restart_transaction(indexes)
            if indexes:
                await self._relay_copy(edits, indexes)
        await self._transaction.cancel_envelope()

    def fail_remaining_copies(self, reply: bytes) -> None:
        remaining_indexes = [index for index in range(self._recipient_count) if index not in self._replies]
        for index in remaining_indexes:
            self._set_reply(index, reply)
        if self._results:
            for index in remaining_indexes:
                self._session.record_relayed_result(self._results[index], reply)

    async def _restart_transaction(self, indexes: list[int]) -> list[int]:
        """Send the envelope for the recipients at `indexes` alone. Returns those that the next hop accepts."""
        session = self._session
        await self._transaction.cancel_envelope()
        self._transaction = session.transaction = RelayTransaction(session.pool, session.xforward_attributes)
        mail_reply = await self._transaction.send_envelope_command(self._envelope_commands[0])
        accepted_indexes = []
        for index in indexes:
            reply = mail_reply
            if mail_reply.startswith(b"2"):
                reply = await self._transaction.send_envelope_command(self._envelope_commands[1 + index])
            if reply.startswith(b"2"):
                accepted_indexes.append(index)
            else:
                self._complete_copy(index, reply)
        return accepted_indexes

    async def _relay_copy(self, edits: HeaderEdits | None, indexes: list[int]) -> None:
        blocks = self._spool.release_pages_between(apply_header_edits(self._results[0].context.raw, edits))
        start_time = time.perf_counter()
        await self._transaction.send_content(blocks, len(indexes))
        for index in indexes:
            self._complete_copy(index, await self._transaction.read_final_reply())
        self._session.scan_service.metrics.observe_value(Histogram.RELAY_SECONDS, time.perf_counter() - start_time)

    def _complete_copy(self, index: int, reply: bytes) -> None:
        self._set_reply(index, reply)
        self._session.record_relayed_result(self._results[index], reply)

    def _set_reply(self, index: int, reply: bytes) -> None:
        self._replies[index] = reply
        while self._sent_reply_count in self._replies:
            self._session.send_reply(self._replies[self._sent_reply_count])
            self._sent_reply_count += 1
        self._session.flush_replies()
