"""The spamd server, for spamc and Exim. It passes TELL and STATUS to the control API."""

from collections.abc import Iterable
from itertools import chain

from mailfilter.core import spamd_codec as codec
from mailfilter.core.spamd_codec import Command, SpamdError
from mailfilter.filtering.context import Envelope
from mailfilter.filtering.pipeline import Detail
from mailfilter.filtering.policy import Decision
from mailfilter.filtering.verdict import Label
from mailfilter.mail.headers import apply_header_edits, find_header_end
from mailfilter.mail.mime import find_header_start
from mailfilter.mail.spool import Spool
from mailfilter.protocols.connections import ClientConnection, ConnectionRegistry
from mailfilter.protocols.control import ControlHandler, get_peer_uid
from mailfilter.services.scan import Frontend, ScanResult

_REPORT_COMMANDS = (Command.CHECK, Command.SYMBOLS, Command.REPORT, Command.REPORT_IFSPAM)


class SpamdConnection(ClientConnection):
    def __init__(self, registry: ConnectionRegistry, control: ControlHandler) -> None:
        super().__init__(registry)
        limit = self.scan_service.config.limits.message_bytes
        self._control = control
        self._spool = Spool(limit)
        self._request = codec.RequestReader(self._spool.write, limit)
        self._has_input = self._is_request_complete = False

    def delays_shutdown(self) -> bool:
        return self._has_input

    def format_tempfail_reply(self, reason: str) -> bytes:
        return b"" if self._is_request_complete else codec.format_failure(codec.EX_TEMPFAIL, reason)

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self._spool.close()

    def handle_data(self, data: bytes) -> None:
        self._has_input = True
        self._read_request(data)

    def eof_received(self) -> bool:
        if self._has_input:
            self._read_request(None)
        return self._has_input  # spamc half-closes, then waits for the reply

    def _read_request(self, data: bytes | None) -> None:
        if self._is_request_complete:
            return
        try:
            if data is None:
                self._request.feed_eof()
            elif not self._request.feed_data(data):
                return
        except SpamdError as error:
            self._reply_with_error(error)
        else:
            self._is_request_complete = True
            self.start_task(self._handle_request())

    def _reply_with_error(self, error: SpamdError) -> None:
        self._is_request_complete = True
        self.record_protocol_error(Frontend.SPAMD, error)
        self.send_and_close(codec.format_failure(error.code, str(error)))

    async def _handle_request(self) -> None:
        command, spool = self._request.command, self._spool
        spool.finish_writing()
        if spool.error:
            self.record_spool_error("spool_failed", Frontend.SPAMD, spool.error)
        try:
            if command in _REPORT_COMMANDS:
                self.send_and_close(self._format_report((await self._scan_message()).decision))
            elif spool.error:
                self.send_and_close(codec.format_failure(codec.EX_TEMPFAIL, spool.error))
            elif command in (Command.PROCESS, Command.HEADERS):
                await self._send_edited_message(await self._scan_message())
            elif command == Command.PING:
                self.send_and_close(b"SPAMD/1.5 0 PONG\r\n")
            elif command == Command.SKIP:
                self.send_and_close(b"")
            elif command not in (Command.TELL, Command.STATUS):
                raise SpamdError(f"unknown command {command}")
            elif self.peer_address and not self.scan_service.config.spamd.allow_tcp_tell:
                raise SpamdError(f"{command} is accepted only on a Unix socket", codec.EX_NOPERM)
            elif command == Command.TELL:
                caller_uid = get_peer_uid(self.socket_transport)
                reply = await self._control.handle_tell(self._request.headers, spool.get_contents(), caller_uid)
                self.send_and_close(reply)
            else:
                self.send_and_close(self._control.format_status_reply())
        except SpamdError as error:
            self._reply_with_error(error)

    async def _scan_message(self) -> ScanResult:
        detail = Detail.NONE if self._request.command in (Command.CHECK, Command.SYMBOLS) else Detail.REPORT
        envelope = Envelope(frontend=Frontend.SPAMD, peer_address=self.peer_address)
        result = await self.scan_service.scan_message(self._spool, envelope, frozenset(), detail)
        self.scan_service.record_result(result)
        return result

    def _format_report(self, decision: Decision) -> bytes:
        command, verdict = self._request.command, decision.verdict
        body = b""
        if command == Command.SYMBOLS:
            body = ",".join(verdict.tests).encode()
        elif command == Command.REPORT or (command == Command.REPORT_IFSPAM and verdict.label is Label.SPAM):
            summary = f"mailfilter: {verdict.label}, {verdict.shown_score} points, {verdict.required:.1f} required"
            body = "\n".join((summary, *verdict.format_report(), "")).encode()
        # Exim, which speaks 1.2, needs Spam: directly after the status line.
        has_length = command != Command.CHECK and self._request.version >= (1, 3)
        length_header = {"Content-length": len(body)} if has_length else {}
        return codec.format_success({**length_header, "Spam": _format_spam_header(decision)}) + body

    async def _send_edited_message(self, result: ScanResult) -> None:
        raw, edits = result.context.raw, result.build_header_edits()
        start = find_header_start(raw)
        end = find_header_end(raw, start) if self._request.command == Command.HEADERS else len(raw)
        line_end = max(raw.find(b"\n", start), 1)
        newline = "\r\n" if raw[line_end - 1 : line_end + 1] == b"\r\n" else "\n"

        def iterate_message() -> Iterable[bytes]:
            blocks = apply_header_edits(raw, edits, newline, start, end)
            return self._spool.release_pages_between(chain([raw[:start]], blocks))

        length = sum(map(len, iterate_message()))
        head = codec.format_success({"Content-length": length, "Spam": _format_spam_header(result.decision)})
        await self.send_blocks(chain([head], iterate_message()))
        self.socket_transport.close()


def _format_spam_header(decision: Decision) -> str:
    verdict = decision.verdict
    if not decision.edits_headers:  # the client would act on the true score
        return f"False ; {min(verdict.required - 1, 0):.1f} / {verdict.required:.1f}"
    return f"{verdict.label is Label.SPAM} ; {verdict.shown_score} / {verdict.required:.1f}"
