"""An SMTP and LMTP next hop that stores what it receives, byte for byte, and fails on request."""

import contextlib
import re
import socket
import socketserver
import threading
from dataclasses import dataclass

from tests.harness.system import find_free_port, wait_until

DISCONNECT, STALL = "disconnect", "stall"
EXTENSIONS = (b"PIPELINING", b"8BITMIME", b"SMTPUTF8", b"DSN", b"SIZE", b"XFORWARD NAME ADDR PROTO HELO IDENT")


@dataclass
class Delivery:
    commands: list[bytes]  # XFORWARD, MAIL and each accepted RCPT
    content: bytes

    @property
    def recipients(self):
        return re.findall(rb"(?im)^RCPT TO:<(.*?)>", b"\n".join(self.commands))


class Sink:
    """`script(step, line)` may return a reply of its own, DISCONNECT or STALL.

    The steps are CONNECT, each command's verb, DOT, and AFTER_DOT (the message is kept, but not yet confirmed).
    After LHLO, the last two occur for each recipient. `deliver(delivery)` replaces storing, and may return the reply.
    Like a lenient Postfix, it ends a message at a lone dot with any line terminators.
    """

    def __init__(self, port=None, script=None, extensions=EXTENSIONS, deliver=None):
        self.port = port or find_free_port()
        self.script = script or (lambda step, line: None)
        self.extensions = extensions
        self.deliveries = []
        self._deliver = deliver or self._store_delivery
        self.connections = 0
        self.open_sockets = set()
        self._server = None

    def __enter__(self):
        return self.start_server()

    def __exit__(self, *_):
        self.stop_server()

    def start_server(self):
        sink = self

        class Handler(socketserver.StreamRequestHandler):
            disable_nagle_algorithm = True

            def handle(self):
                sink.connections += 1
                sink.open_sockets.add(self.request)
                with contextlib.suppress(OSError, EOFError):
                    sink._serve_session(self.rfile, self.wfile)
                sink.open_sockets.discard(self.request)

        class Server(socketserver.ThreadingTCPServer):
            allow_reuse_address = daemon_threads = True
            request_queue_size = 200

        self._server = Server(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def stop_server(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None
        self.disconnect_clients()

    def disconnect_clients(self):
        for connection in list(self.open_sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def wait_for_deliveries(self, count, seconds=60):
        wait_until(lambda: len(self.deliveries) >= count, seconds, lambda: f"{count}, got {len(self.deliveries)}")
        return self.deliveries

    def _store_delivery(self, delivery):
        self.deliveries.append(delivery)

    def _choose_reply(self, step, line, default_reply, reader):
        choice = self.script(step, line)
        if choice == STALL:
            reader.read()
        if choice in (STALL, DISCONNECT):
            raise EOFError
        return choice or default_reply

    def _serve_session(self, reader, writer):
        writer.write(self._choose_reply("CONNECT", b"", b"220 sink ESMTP", reader) + b"\r\n")
        commands, is_lmtp = [], False
        hello_reply = b"".join(b"250-%b\r\n" % line for line in (b"sink", *self.extensions)) + b"250 OK"
        default_replies = {"EHLO": hello_reply, "LHLO": hello_reply, "DATA": b"354 go on", "QUIT": b"221 bye"}
        while line := reader.readline().removesuffix(b"\r\n"):
            verb = line.split()[0].upper().decode()
            is_lmtp |= verb == "LHLO"
            reply = self._choose_reply(verb, line, default_replies.get(verb, b"250 2.0.0 ok"), reader)
            writer.write(reply + b"\r\n")
            if verb in ("XFORWARD", "MAIL", "RCPT") and reply.startswith(b"2"):
                commands.append(line)
            elif reply.startswith(b"354"):
                content = _read_content(reader)
                for envelope in _split_by_recipient(commands) if is_lmtp else [commands]:
                    writer.write(self._deliver_copy(Delivery(envelope, content), reader) + b"\r\n")
                commands = []
            elif verb == "RSET":
                commands = []
            elif verb == "QUIT":
                return

    def _deliver_copy(self, delivery, reader):
        reply = self._choose_reply("DOT", delivery.content, b"250 2.0.0 queued as SINK", reader)
        if reply.startswith(b"2"):
            reply = self._deliver(delivery) or reply
        return self._choose_reply("AFTER_DOT", delivery.content, reply, reader)


def _split_by_recipient(commands):
    recipient_commands = [command for command in commands if command.upper().startswith(b"RCPT")]
    return [[*commands[: -len(recipient_commands)], command] for command in recipient_commands]


def _read_content(reader):
    lines = []
    while (line := reader.readline()) not in (b".\r\n", b".\n"):
        if not line:
            raise EOFError
        lines.append(line.removeprefix(b"."))
    return b"".join(lines)
