"""The SMTP proxy: one copy and one final reply for all recipients."""

import time

from mailfilter.clients.smtp_relay.connection import PROXY_HOSTNAME, RelayError
from mailfilter.clients.smtp_relay.transaction import RelayTransaction
from mailfilter.core.metrics import Histogram
from mailfilter.mail.headers import apply_header_edits
from mailfilter.mail.spool import Spool
from mailfilter.protocols.smtp.session import (
    CLIENT_GONE_REPLY,
    COMMON_COMMANDS,
    RELAYED_EXTENSIONS,
    ProxySession,
    format_hello_reply,
    format_local_reply,
    get_allowed_actions,
)
from mailfilter.services.scan import Frontend

_EHLO_REPLY = format_hello_reply(RELAYED_EXTENSIONS)


class SmtpProxy(ProxySession):
    frontend = Frontend.SMTP
    commands = ("EHLO", "HELO", *COMMON_COMMANDS)

    def get_final_reply_count(self) -> int:
        return 1

    async def smtp_EHLO(self, hostname: str) -> None:
        self.accept_greeting(_EHLO_REPLY)

    async def smtp_HELO(self, hostname: str) -> None:
        self.accept_greeting(b"250 " + PROXY_HOSTNAME.encode())

    async def deliver_message(self, transaction: RelayTransaction, spool: Spool) -> None:
        scan_service = self.scan_service
        allowed_actions = get_allowed_actions(scan_service.config.smtp.may_reject)
        result = await scan_service.scan_message(spool, self.mail_envelope, allowed_actions)
        if local_reply := format_local_reply(result):
            scan_service.record_result(result)
            self.send_reply(local_reply)
            self.flush_replies()
            await transaction.cancel_envelope()
            return
        blocks = spool.release_pages_between(apply_header_edits(result.context.raw, result.build_header_edits()))
        reply, start_time = CLIENT_GONE_REPLY, time.perf_counter()
        try:
            await transaction.send_content(blocks)
            reply = await transaction.read_final_reply()
            scan_service.metrics.observe_value(Histogram.RELAY_SECONDS, time.perf_counter() - start_time)
        except RelayError as error:
            reply = self.record_relay_error(error)
        finally:
            self.record_relayed_result(result, reply)
        self.send_reply(reply)
