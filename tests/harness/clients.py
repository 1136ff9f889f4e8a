"""Blocking clients that send exactly the bytes they are given."""

import re
import socket
import struct
import subprocess

from mailfilter.core.addresses import Address, connect_socket

OUR_HEADERS = re.compile(rb"^X-Spam-(?:Status|Level|Flag|Report):.*\n(?:\t.*\n)*", re.MULTILINE)
_FIELD = re.compile(rb"([!-9;-~]+)[ \t]*:(.*(?:\n[ \t].*)*)\n")


def parse_score(message):
    return float(re.search(rb"^X-Spam-Status: \w+, score=(\S+)", message, re.MULTILINE)[1])


def encode_smtp_data(message):
    return (b"\r\n" + message).replace(b"\r\n.", b"\r\n..")[2:] + b".\r\n"


class Client:
    def __init__(self, address):
        self.socket = connect_socket(Address("127.0.0.1", address) if isinstance(address, int) else address, 120)
        if self.socket.family != socket.AF_UNIX:
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.input.close()
        self.socket.close()


class SmtpClient(Client):
    hello_command = b"EHLO client.example.test"

    def __init__(self, address):
        super().__init__(address)
        self.greeting = self.read_reply()
        self.ehlo_reply = self.send_command(self.hello_command) if self.greeting.startswith(b"220") else b""

    def read_reply(self):
        """Empty if the server closed the connection."""
        lines = [self.input.readline()]
        while lines[-1][3:4] == b"-":
            lines.append(self.input.readline())
        return b"".join(lines).rstrip()

    def send_command(self, command):
        self.socket.sendall(command + b"\r\n")
        return self.read_reply()

    def begin_message(self, sender=b"a@example.org", to=(b"b@example.test",)):
        """The 354, or the first reply that is not a success."""
        for command in (b"MAIL FROM:<%b>" % sender, *(b"RCPT TO:<%b>" % each for each in to), b"DATA"):
            reply = self.send_command(command)
            if not reply.startswith(b"2"):
                break
        return reply

    def send_message(self, message, **envelope):
        reply = self.begin_message(**envelope)
        if reply.startswith(b"354"):
            self.socket.sendall(encode_smtp_data(message))
            return self.read_reply()
        return reply


class LmtpClient(SmtpClient):
    hello_command = b"LHLO client.example.test"

    def send_message(self, message, to=(b"b@example.test",), **envelope):
        """The final reply for each recipient. All of them must pass RCPT."""
        assert self.begin_message(to=to, **envelope).startswith(b"354")
        self.socket.sendall(encode_smtp_data(message))
        return [self.read_reply() for _ in to]


def send_message(address, message, **envelope):
    with SmtpClient(address) as client:
        return client.send_message(message, **envelope)


def encode_milter_packet(command, data=b""):
    return struct.pack(">I", len(data) + 1) + command + data


def build_milter_events(message, sender=b"a@example.org", to=(b"b@example.test",), macros=b""):
    """What Postfix would send for one message: (command, data, its don't-send flag, its no-reply flag)."""
    head, _, body = message.partition(b"\r\n\r\n")
    fields = _FIELD.findall(head.replace(b"\r\n", b"\n") + b"\n")
    return [
        (b"D", b"M" + macros, 0, -1),
        (b"M", b"<%b>\0" % sender, 0x04, 0x4000),
        *((b"R", b"<%b>\0" % each, 0x08, 0x8000) for each in to),
        (b"T", b"", 0x200, 0x10000),
        *((b"L", b"%b\0%b\0" % (name, value.replace(b"\0", b"")), 0x20, 0x80) for name, value in fields),
        (b"N", b"", 0x40, 0x40000),
        *((b"B", body[start : start + 65535], 0x10, 0x80000) for start in range(0, len(body), 65535)),
        (b"D", b"Ei\0QUEUEID\0", 0, -1),
    ]


class MilterClient(Client):
    def __init__(self, address, version=6, actions=0x1FF, flags=0x1FFFFF, client=b"192.0.2.1"):
        super().__init__(address)
        self.socket.sendall(encode_milter_packet(b"O", struct.pack(">III", version, actions, flags)))
        self.version, self.actions, self.flags = struct.unpack_from(">III", self.read_packet()[1])
        self.interim_replies = 0
        self._buffered_packets = []
        self.send_events([(b"C", b"client.example.test\0" + b"4\0\x19" + client + b"\0", 0x01, 0x1000)])

    def read_packet(self):
        data = self.input.read(struct.unpack(">I", self.input.read(4))[0])
        return data[:1], data[1:]

    def send_events(self, events):
        for command, data, not_sent, no_reply in events:
            if not self.flags & not_sent:
                self._buffered_packets.append(encode_milter_packet(command, data))
                if no_reply != -1 and not self.flags & no_reply:
                    self.flush_packets()
                    assert self.read_packet()[0] in b"cs"
                    self.interim_replies += 1

    def flush_packets(self, last=b""):
        self.socket.sendall(b"".join((*self._buffered_packets, last)))
        self._buffered_packets = []

    def finish_message(self, packets=b""):
        """The edits, with the verdict last."""
        self.flush_packets(packets + encode_milter_packet(b"E"))
        return self.read_verdict()

    def read_verdict(self):
        replies = [self.read_packet()]
        while replies[-1][0] not in b"acrtdy":
            replies.append(self.read_packet())
        return replies

    def send_message(self, message, **envelope):
        self.send_events(build_milter_events(message, **envelope))
        return self.finish_message()


def send_spamd_request(address, command, message=b"", headers=b"", version=b"1.5"):
    """The whole reply."""
    with Client(address) as client:
        head = b"%b SPAMC/%b\r\n%bContent-length: %d\r\n\r\n" % (command, version, headers, len(message))
        client.socket.sendall(head + message)
        client.socket.shutdown(socket.SHUT_WR)
        return client.input.read()


def is_spam(deployment, message):
    return b"Spam: True" in send_spamd_request(deployment.get_address("spamd"), b"CHECK", message)


def run_spamc(address, *options, message=b""):
    target = ["-U", address.path] if address.path else ["-d", address.host, "-p", str(address.port)]
    result = subprocess.run(["spamc", "-x", *target, *options], input=message, capture_output=True)
    return result.returncode, result.stdout
