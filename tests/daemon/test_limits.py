"""Past a scanning limit, mail is scored on what was read and delivered whole, by a daemon under resource limits."""

import resource

from tests.harness.clients import OUR_HEADERS, SmtpClient
from tests.harness.hostile import HOSTILE


def limit_memory_and_cpu():
    resource.setrlimit(resource.RLIMIT_DATA, (300 << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (30,) * 2)


def test_hostile_mail_is_scored_and_delivered(start_daemon, sink):
    deployment = start_daemon(
        lists={"block": {"domains": ["a.test"]}}, start_options={"preexec_fn": limit_memory_and_cpu}
    )
    with SmtpClient(deployment.get_address("smtp")) as client:
        for name, build in HOSTILE.items():
            message = build(100_000).replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") + b"\r\n"
            assert client.send_message(message).startswith(b"250"), name
            delivered = sink.deliveries.pop().content
            assert b"SCAN_ERROR" not in delivered[:100], name
            assert OUR_HEADERS.sub(b"", delivered) == OUR_HEADERS.sub(b"", message), name
