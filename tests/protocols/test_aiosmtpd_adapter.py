"""The contract between the adapter and aiosmtpd's private API. A failure here means that aiosmtpd has changed."""

import asyncio
import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from mailfilter.core import config_file
from mailfilter.daemon.shared_metrics import SharedMetrics
from mailfilter.protocols.connections import ConnectionRegistry
from mailfilter.protocols.smtp.aiosmtpd_adapter import SmtpServer
from mailfilter.services.scan import Frontend


class EchoServer(SmtpServer):
    frontend = Frontend.SMTP
    commands = ("ECHO", "FAIL", "WAIT", "DATA", "NOOP", "QUIT")
    reset_count = 0

    def reset_transaction(self):
        self.reset_count += 1

    async def smtp_ECHO(self, argument):
        self.send_reply(b"250 " + self.command_line)

    async def smtp_FAIL(self, argument):
        raise ValueError("message text")

    async def smtp_WAIT(self, argument):
        await asyncio.Event().wait()

    async def smtp_DATA(self, argument):
        blocks = []
        await self.read_content(blocks.append)
        self.send_reply(b"250 %d" % sum(map(len, blocks)))


@pytest.fixture
def connect(tmp_path):
    config = config_file.build_config({"state_dir": "."}, tmp_path)
    registry = ConnectionRegistry(SimpleNamespace(config=config, metrics=SharedMetrics(1).get_row(0)))

    @asynccontextmanager
    async def open_session():
        server_socket, client_socket = socket.socketpair()
        loop = asyncio.get_running_loop()
        transport, server = await loop.connect_accepted_socket(lambda: EchoServer(registry), server_socket)
        reader, writer = await asyncio.open_connection(sock=client_socket)
        async with asyncio.timeout(30):
            assert await reader.readline() == b"220 mailfilter.localhost ESMTP\r\n"
            yield server, reader, writer
        writer.close()
        transport.close()

    return open_session


@pytest.mark.parametrize(
    ("commands", "expected_replies"),
    [
        (b"echo  \xff<a> \r\n", [b"250 echo  \xff<a> "]),
        (b"ECHO " + b"x" * 9000 + b"\r\n", [b"250 ECHO " + b"x" * 9000]),
        (b"ECHO " + b"x" * 17_000, [b"421 4.3.2 mailfilter.localhost: command longer than 16384 bytes"]),
        (b"FAIL\r\nNOOP\r\n", [b"451 4.3.0 Local error, try again later", b"250 OK"]),
        (b"DATA\r\n" + b"x" * 5000 + b"\r\n.\r\nNOOP\r\n", [b"250 5002", b"250 OK"]),
        (b"DATA\r\ntruncated\r\n", []),
        (
            b"STARTTLS\r\nAUTH PLAIN\r\n",
            [b'500 Error: command "%b" not recognized' % x for x in (b"STARTTLS", b"AUTH")],
        ),
        (b"NOOP\r\nQUIT\r\nNOOP\r\n", [b"250 OK", b"221 Bye"]),
    ],
    ids=["raw line", "long line", "line limit", "exception", "content", "truncated", "disabled commands", "quit"],
)
async def test_answers_all_input_before_half_close(connect, commands, expected_replies):
    async with connect() as (_, reader, writer):
        writer.write(commands)
        writer.write_eof()
        assert (await reader.read()).splitlines() == expected_replies


async def test_exception_resets_transaction_and_no_idle_timer_runs(connect):
    async with connect() as (server, reader, writer):
        writer.write(b"FAIL\r\n")
        await reader.readline()
        assert server.reset_count == 1
        assert server._timeout_handle is None


async def test_lost_connection_cancels_running_command(connect):
    async with connect() as (server, reader, writer):
        writer.write(b"NOOP\r\n")
        await reader.readline()
        server.data_received(b"WAIT\r\n")
        await asyncio.sleep(0)
        assert server.command_line == b"WAIT"
        server.socket_transport.abort()
        await asyncio.wait([server._handler_coroutine])
        assert server._handler_coroutine.cancelled()
        assert server.reset_count == 1
