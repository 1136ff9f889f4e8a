"""The milter. The MTA keeps the message, so no failure here can lose it."""

import socket
from collections import deque
from functools import lru_cache

from mailfilter.filtering.context import Envelope
from mailfilter.filtering.policy import Action
from mailfilter.mail.headers import list_field_changes, plan_header_edits
from mailfilter.mail.mime import MAX_SEARCHED_BYTES
from mailfilter.mail.spool import Spool
from mailfilter.protocols.connections import ClientConnection, ConnectionRegistry
from mailfilter.protocols.milter import codec
from mailfilter.protocols.milter.codec import SMFIC_HEADER, MilterError, NegotiatedOptions
from mailfilter.services.scan import Frontend, ScanResult

# Postfix does not reconnect within an SMTP session: the rest of a session that loses its milter is not filtered. So a
# stopping worker lets sessions end, then ends the active ones with a 421. These are seconds since the stop. They stay
# below the 30 for which Postfix waits on a connection in the backlog.
_REFUSE_NEW_MESSAGES_SECONDS = 5
_CLOSE_IDLE_SESSION_SECONDS = 10
_CLOSE_ANY_SESSION_SECONDS = 20

_MAX_EDITED_HEADER_BYTES = 4 << 20  # numbering its fields blocks the event loop
_TCP_QUICKACK = getattr(socket, "TCP_QUICKACK", None)
_ALL_ACTIONS = frozenset((Action.QUARANTINE, Action.REJECT, Action.HOLD, Action.DEFER))

_negotiate_options = lru_cache(maxsize=8)(NegotiatedOptions)


class _IncomingMessage:
    def __init__(self, envelope: Envelope, is_too_late: bool) -> None:
        self.envelope, self.is_too_late = envelope, is_too_late
        self.has_too_many_recipients = False
        self.pending_headers: list[bytes] = []  # each is its name, a colon, its value and NUL
        self.header_bytes = 0
        self.spool = Spool(MAX_SEARCHED_BYTES)
        self._is_in_body = False

    def spool_headers(self) -> None:
        block = b"".join(self.pending_headers)
        self.pending_headers.clear()
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n")
        block = block.replace(b"\0", b"\n").replace(b"\n", b"\r\n")  # the MTA folds values with a bare LF
        self.header_bytes += len(block)
        self.spool.write(block)

    def add_body(self, data: bytes) -> None:
        if not self._is_in_body:
            self._is_in_body = True
            self.pending_headers.append(b"\0")  # the blank line
            self.spool_headers()
        if data:
            self.spool.write(data)


class MilterConnection(ClientConnection):
    def __init__(self, registry: ConnectionRegistry) -> None:
        super().__init__(registry)
        self._reader = codec.PacketReader()
        self._options: NegotiatedOptions | None = None
        self._client_name = self._client_address = self._helo = ""
        self._packets: deque[tuple[int, bytes]] = deque()  # those that follow a message wait for its verdict
        self._replies: list[bytes] = []
        self._has_quit = self._is_scanning = self._is_processing = self._has_backlog = False
        self._message: _IncomingMessage | None = None
        self._socket: socket.socket | None = None

    def delays_shutdown(self) -> bool:
        timeout = _CLOSE_ANY_SESSION_SECONDS if self._message else _CLOSE_IDLE_SESSION_SECONDS
        return self.registry.get_seconds_since_stop() < timeout

    def is_busy(self) -> bool:
        return self._is_scanning

    def format_tempfail_reply(self, reason: str) -> bytes:
        return b""  # the MTA applies its default action

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self._packets.clear()
        self._discard_message()
        if self._socket:
            self._socket.detach()

    def eof_received(self) -> bool:
        self._packets.append((codec.SMFIC_QUIT, b""))
        return self._is_scanning

    def handle_data(self, data: bytes) -> None:
        self._is_processing = True
        try:
            self._packets += self._reader.feed_data(data)
            self._process_packets()
        except MilterError as error:
            self.record_protocol_error(Frontend.MILTER, error)
            self._has_quit = True
        self._is_processing = False
        if self._replies:
            self.send_bytes(b"".join(self._replies))
            self._replies.clear()
        elif self.peer_address and not (self._is_scanning or self._has_quit):
            self._acknowledge_immediately()
        if self._has_quit:
            self.socket_transport.close()
        elif self._has_backlog != bool(self._packets):
            self._has_backlog = not self._has_backlog
            (self.pause_input if self._has_backlog else self.resume_input)()

    def _acknowledge_immediately(self) -> None:
        """With no reply to carry it, our ACK would wait 40 ms, and so would the MTA's next write (Nagle)."""
        if _TCP_QUICKACK:
            if not self._socket:
                descriptor = self.socket_transport.get_extra_info("socket").fileno()
                self._socket = socket.socket(socket.AF_INET, socket.SOCK_STREAM, 0, descriptor)
            self._socket.setsockopt(socket.IPPROTO_TCP, _TCP_QUICKACK, 1)

    def _process_packets(self) -> None:
        packets = self._packets
        while packets and not self._is_scanning:
            command, payload = packets.popleft()
            options = self._options
            if command == SMFIC_HEADER and options:
                message = self._message or self._begin_message()
                message.pending_headers.append(payload.replace(b"\0", options.header_separator, 1))
            elif command == codec.SMFIC_OPTNEG:
                self._options = options = _negotiate_options(payload[:12])
                self._replies.append(options.reply)
            elif options:
                self._handle_command(command, payload, options)
            else:
                raise MilterError(f"command {command} before negotiation")
            if command in options.commands_with_reply:
                self._replies.append(codec.CONTINUE)
        if self._message and self._message.pending_headers:
            self._message.spool_headers()

    def _handle_command(self, command: int, payload: bytes, options: NegotiatedOptions) -> None:
        match command:
            case codec.SMFIC_MACRO:
                envelope, macros = (self._message or self._begin_message()).envelope, codec.decode_macros(payload)
                if queue_id := macros.get(b"i") or macros.get(b"{i}"):
                    envelope.queue_id = codec.decode_first_string(queue_id)
                if login := macros.get(b"{auth_authen}"):
                    envelope.login = codec.decode_first_string(login)
            case codec.SMFIC_BODY:
                (self._message or self._begin_message()).add_body(payload)
            case codec.SMFIC_BODYEOB:
                message = self._message or self._begin_message()
                message.add_body(payload)
                self._is_scanning = True
                self.start_task(self._finish_message(message, options))
            case codec.SMFIC_ABORT:
                self._discard_message()
            case codec.SMFIC_MAIL:
                envelope = (self._message or self._begin_message()).envelope
                envelope.sender = codec.decode_first_string(payload).strip("<>")
                self.scan_service.prefetch_dns(envelope)
            case codec.SMFIC_RCPT:
                message = self._message or self._begin_message()
                if len(message.envelope.recipients) < self.scan_service.config.limits.recipients:
                    message.envelope.recipients.append(codec.decode_first_string(payload).strip("<>"))
                else:
                    message.has_too_many_recipients = True
            case codec.SMFIC_CONNECT:
                self._client_name, self._client_address = codec.decode_client(payload)
                self._helo = ""
            case codec.SMFIC_HELO:
                self._helo = codec.decode_first_string(payload)
            case codec.SMFIC_QUIT:
                self._has_quit = True
            case codec.SMFIC_QUIT_NC:
                self._discard_message()
            case codec.SMFIC_DATA | codec.SMFIC_EOH | codec.SMFIC_UNKNOWN:
                pass
            case _:
                raise MilterError(f"unknown command {command}")

    def _begin_message(self) -> _IncomingMessage:
        envelope = Envelope(
            frontend=Frontend.MILTER,
            client_address=self._client_address,
            client_name=self._client_name,
            helo=self._helo,
        )
        self._message = _IncomingMessage(
            envelope, self.registry.get_seconds_since_stop() > _REFUSE_NEW_MESSAGES_SECONDS
        )
        return self._message

    def _discard_message(self) -> None:
        if self._message:
            self._message.spool.close()
        self._message = None

    async def _finish_message(self, message: _IncomingMessage, options: NegotiatedOptions) -> None:
        spool = message.spool
        spool.finish_writing()
        if spool.error and spool.size <= MAX_SEARCHED_BYTES:
            self.record_spool_error("spool_failed", Frontend.MILTER, spool.error, message.envelope.queue_id)
        if message.is_too_late:
            self._replies.append(codec.encode_smtp_reply("421 4.3.2 The mail filter is restarting"))
        elif spool.error and message.header_bytes > len(spool.get_contents()):  # forged headers could not be removed
            self._replies.append(codec.encode_smtp_reply(f"452 4.3.1 {spool.error}"))
        else:
            result = await self.scan_service.scan_message(spool, message.envelope, _get_actions(message, options))
            self._apply_decision(result, options, message.header_bytes)
        self._discard_message()
        self._is_scanning = False
        if not self._is_processing and not self.socket_transport.is_closing():  # the scan waited for I/O
            self.handle_data(b"")

    def _apply_decision(self, result: ScanResult, options: NegotiatedOptions, header_bytes: int) -> None:
        raw, actual_action = result.context.raw, None
        if edits := result.build_header_edits():
            added_headers, replacements = plan_header_edits(raw, edits)
            if header_bytes > _MAX_EDITED_HEADER_BYTES and any(replacements):
                actual_action = Action.DEFER
                replies = [codec.encode_smtp_reply(f"452 4.3.4 Header larger than {_MAX_EDITED_HEADER_BYTES} bytes")]
            else:
                replies = [*options.encode_edits(added_headers, list_field_changes(raw, replacements)), codec.CONTINUE]
        else:
            replies = _encode_action(result)
        self.scan_service.record_result(result, actual_action)
        self._replies += replies


def _get_actions(message: _IncomingMessage, options: NegotiatedOptions) -> frozenset[Action]:
    actions = _ALL_ACTIONS if options.can_hold else _ALL_ACTIONS - {Action.HOLD}
    if message.has_too_many_recipients:  # one that we did not keep may be protected, and could not get a release
        return actions - {Action.REJECT, Action.QUARANTINE}
    return actions - {Action.QUARANTINE} if message.spool.error else actions


def _encode_action(result: ScanResult) -> list[bytes]:
    match result.decision.action:
        case Action.REJECT:
            return [codec.encode_smtp_reply(result.format_rejection())]
        case Action.QUARANTINE:
            return [codec.DISCARD]
        case Action.HOLD:
            return [codec.encode_hold_request(f"outbound burst (id {result.id})"), codec.CONTINUE]
        case Action.DEFER:
            return [codec.encode_smtp_reply(f"451 4.7.1 Sending is paused for this account (id {result.id})")]
        case _:
            return [codec.CONTINUE]
