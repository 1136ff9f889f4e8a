"""The LMTP proxy, between a raw client and a scripted next hop."""

import pytest

from tests.harness.clients import OUR_HEADERS, LmtpClient, encode_smtp_data
from tests.harness.samples import GTUBE, SAMPLE_HAM, SAMPLE_SPAM, build_message
from tests.harness.sink import DISCONNECT
from tests.harness.system import find_free_port

OVERRIDES = {
    "lenient@x.test": {"spam_score": 2000},
    "off@x.test": {"enabled": False},
    "held@x.test": {"quarantine_score": 500},
    "strict@x.test": {"reject_score": 500},
}


@pytest.fixture
def start_lmtp_daemon(start_daemon, sink):
    def start_with_lmtp(**settings):
        lmtp = {"listen": f"127.0.0.1:{find_free_port()}", "relay": f"127.0.0.1:{sink.port}"}
        return start_daemon(lmtp=lmtp, policy={"overrides": OVERRIDES}, **settings)

    return start_with_lmtp


def script_replies(target_step, *replies):
    remaining = iter(replies)
    return lambda step, line: next(remaining, None) if step == target_step else None


def get_codes(replies):
    return b" ".join(reply[:3] for reply in replies)


def test_each_recipient_gets_own_verdict_and_reply(start_lmtp_daemon, sink):
    deployment, recipients = (
        start_lmtp_daemon(),
        [b"a@x.test", b"lenient@x.test", b"off@x.test", b"b@x.test", b"a@x.test"],
    )
    with LmtpClient(deployment.get_address("lmtp")) as client:
        assert get_codes(client.send_message(SAMPLE_SPAM, to=recipients)) == b"250 250 250 250 250"
        assert [(delivery.recipients, delivery.content[:18]) for delivery in sink.deliveries] == [
            ([b"a@x.test"], b"X-Spam-Status: Yes"),
            ([b"b@x.test"], b"X-Spam-Status: Yes"),
            ([b"a@x.test"], b"X-Spam-Status: Yes"),
            ([b"lenient@x.test"], b"X-Spam-Status: No,"),
            ([b"off@x.test"], SAMPLE_SPAM[:18]),
        ]
        assert {OUR_HEADERS.sub(b"", delivery.content) for delivery in sink.deliveries} == {SAMPLE_SPAM}
        sink.script = script_replies("DOT", None, b"552 5.2.2 full", b"451 4.2.0 later")
        assert get_codes(client.send_message(SAMPLE_SPAM, to=recipients[:4])) == b"250 451 250 552"
        assert client.send_command(b"NOOP") == b"250 OK"
    assert sink.connections == 1
    assert deployment.read_metric("messages_total", frontend="lmtp") == 9
    assert deployment.read_metric("scan_seconds_count") == 2


def test_quarantines_and_rejects_for_one_recipient_only(start_lmtp_daemon, sink):
    deployment, recipients = start_lmtp_daemon(), [b"held@x.test", b"strict@x.test", b"a@x.test"]
    with LmtpClient(deployment.get_address("lmtp")) as client:
        assert get_codes(client.send_message(GTUBE, to=recipients)) == b"250 250 250"
        assert get_codes(client.send_message(GTUBE, to=recipients[:1])) == b"250"
    deployment.reload_config(lmtp={"allow_bounces": True})
    with LmtpClient(deployment.get_address("lmtp")) as client:
        assert get_codes(client.send_message(GTUBE, to=recipients)) == b"250 550 250"
    assert [delivery.recipients[0] for delivery in sink.deliveries] == [b"strict@x.test", b"a@x.test", b"a@x.test"]
    assert deployment.read_metric("messages_total", action="quarantine") == 3


def test_every_failure_gives_one_reply_per_recipient(start_lmtp_daemon, sink):
    recipients = [b"a@x.test", b"lenient@x.test", b"b@x.test"]
    cases = [
        (script_replies("DOT", None, DISCONNECT), b"250 451 451"),
        (script_replies("DOT", None, None, b"421 closing"), b"250 451 250"),
        (script_replies("DATA", b"452 4.3.1 full"), b"452 250 452"),
        (script_replies("MAIL", None, None, b"451 4.3.0 later"), b"250 451 250"),
        (script_replies("RCPT", None, None, None, b"550 5.1.1 gone"), b"550 250 250"),
    ]
    with LmtpClient(start_lmtp_daemon(limits={"message_bytes": 10_000}).get_address("lmtp")) as client:
        for sink.script, expected_codes in cases:
            sink.deliveries.clear()
            assert get_codes(client.send_message(SAMPLE_HAM, to=recipients)) == expected_codes
            assert len(sink.deliveries) == expected_codes.count(b"250")
        assert get_codes(client.send_message(build_message("x" * 20_000), to=recipients)) == b"452 452 452"
        assert client.send_command(b"NOOP") == b"250 OK"


def test_offers_only_extensions_of_next_hop_and_skips_refused_recipients(start_lmtp_daemon, sink):
    deployment, sink.extensions = start_lmtp_daemon(), (b"PIPELINING", b"8BITMIME", b"CHUNKING")
    sink.script = lambda step, line: b"550 5.1.1 unknown" if b"<unknown@" in line else None
    with LmtpClient(deployment.get_address("lmtp")) as client:
        assert b"8BITMIME" in client.ehlo_reply
        assert not any(name in client.ehlo_reply for name in (b"DSN", b"SMTPUTF8", b"CHUNKING"))
        assert client.send_command(b"EHLO x").startswith(b"500")
        envelope = b"MAIL FROM:<>\r\nRCPT TO:<unknown@x.test>\r\nRCPT TO:<off@x.test>\r\nRCPT TO:<a@x.test>\r\nDATA\r\n"
        client.socket.sendall(envelope + encode_smtp_data(SAMPLE_HAM) + b"QUIT\r\n")
        assert get_codes(client.read_reply() for _ in range(8)) == b"250 550 250 250 354 250 250 221"
    assert [delivery.recipients for delivery in sink.deliveries] == [[b"off@x.test"], [b"a@x.test"]]
    sink.stop_server()
    deployment.reload_config()
    with LmtpClient(deployment.get_address("lmtp")) as client:
        assert client.ehlo_reply.startswith(b"421")
