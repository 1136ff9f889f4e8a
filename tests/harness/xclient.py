"""Talk to a private Postfix as a remote or logged-in client, through XCLIENT."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

from tests.harness.clients import SmtpClient, encode_smtp_data
from tests.harness.system import wait_until

POSTFIX_SETTINGS = {
    "smtpd_authorized_xclient_hosts": "127.0.0.0/8",
    "smtpd_relay_restrictions": "check_client_access static:OK, reject",
    "default_process_limit": 250,
}


@contextlib.contextmanager
def connect_as(port, client_address, login=""):
    with SmtpClient(port) as client:
        command = f"XCLIENT ADDR={client_address} NAME=[UNAVAILABLE]" + (f" LOGIN={login}" if login else "")
        assert client.send_command(command.encode()).startswith(b"220")
        client.send_command(b"EHLO client.invalid")
        yield client


def send_concurrently(port, sink, raw, message_count):
    """Send from as many clients and domains at once. Returns the seconds until all were delivered."""
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(20) as pool:

        def begin_message(index):
            client = stack.enter_context(connect_as(port, f"192.0.2.{index + 1}"))
            assert client.begin_message(sender=b"a@sender%d.example" % index).startswith(b"354")
            return client

        clients = list(pool.map(begin_message, range(message_count)))
        started = time.monotonic()
        for client in clients:
            client.socket.sendall(encode_smtp_data(raw))
        assert {client.read_reply()[:3] for client in clients} == {b"250"}
        wait_until(lambda: len(sink.deliveries) == message_count)
        return time.monotonic() - started
