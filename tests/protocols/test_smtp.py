"""The proxy, between a raw client and a scripted next hop."""

import resource
import socket

import pytest

from tests.harness.clients import OUR_HEADERS, SmtpClient, encode_smtp_data, send_message
from tests.harness.samples import GTUBE, SAMPLE_HAM, SAMPLE_SPAM, build_message, build_multipart, generate_words
from tests.harness.sink import DISCONNECT, STALL
from tests.harness.system import wait_until

REJECTING = {"policy": {"reject_score": 6}, "smtp": {"mode": "before_queue"}}


def script_once(target_step, action):
    pending = [action]
    return lambda step, line: pending.pop() if step == target_step and pending else None


def test_relays_content_unchanged(start_daemon, sink):
    messages = [
        SAMPLE_HAM,
        build_message(".\n..\n.leading dot"),
        build_message("x" * 2_000_000, extra=f"X-Long: {'y' * 5000}\nX-Folded:\n target_step script_once\n"),
        b"Subject: \xff\xfe raw\r\nName : spaced\r\n\r\n\x00\x80\r\n",
        build_message("." * 900 + "\n.\n" * 400_000),
        b"",
    ]
    with SmtpClient(start_daemon().get_address("smtp")) as client:
        assert [client.send_message(message) for message in messages] == [b"250 2.0.0 queued as SINK"] * len(messages)
    assert [OUR_HEADERS.sub(b"", delivery.content) for delivery in sink.deliveries] == messages
    assert all(delivery.content.startswith(b"X-Spam-Status: ") for delivery in sink.deliveries)
    assert sink.connections == 1


def test_tags_spam_and_removes_forged_headers(start_daemon, sink):
    deployment = start_daemon()
    image = b"Content-Type: image/png\r\nContent-Transfer-Encoding: base64\r\n\r\n" + b"QUJD\r\n" * 500_000
    for message in (SAMPLE_SPAM, build_multipart(image, b"\r\n" + generate_words("spam", 1).encode())):
        send_message(deployment.get_address("smtp"), b"X-Spam-Status: No,\r\n\tforged\r\nx-spam-flag: NO\r\n" + message)
        content = sink.deliveries[-1].content
        assert content.startswith(b"X-Spam-Status: Yes, score=")
        assert b"\r\nX-Spam-Flag: YES\r\n" in content
        assert OUR_HEADERS.sub(b"", content) == message
        assert b"forged" not in content


def test_the_envelope_is_relayed_byte_for_byte(start_daemon, sink):
    envelopes = [
        [b"MAIL FROM:<> RET=HDRS ENVID=a+2Bb BODY=8BITMIME SIZE=99", b"RCPT TO:<b@x> NOTIFY=SUCCESS ORCPT=rfc822;B@x"],
        [b"mail from: <a@b> AUTH=<>", b'rcpt to:<"a..b"@x>', b"RCPT TO:<=?utf-8?q?abc?=@x>", b"RCPT TO:a@x.y."],
        ["MAIL FROM:<jürgen@例え.test> SMTPUTF8".encode(), b"RCPT TO:<\xff(c)@x> ORCPT=rfc822;" + b"a" * 1500],
    ]
    with SmtpClient(start_daemon().get_address("smtp")) as client:
        extensions = {line[4:] for line in client.ehlo_reply.splitlines()}
        assert extensions >= {b"PIPELINING", b"8BITMIME", b"SMTPUTF8", b"DSN", b"SIZE"}
        assert not any(extension.startswith((b"CHUNKING", b"AUTH", b"STARTTLS")) for extension in extensions)
        for envelope in envelopes:
            client.socket.sendall(b"\r\n".join([*envelope, b"DATA", b""]))
            assert [client.read_reply()[:3] for _ in range(len(envelope) + 1)] == [b"250"] * len(envelope) + [b"354"]
            client.socket.sendall(encode_smtp_data(SAMPLE_HAM))
            assert client.read_reply().startswith(b"250")
    assert [delivery.commands for delivery in sink.deliveries] == envelopes


def test_xforward_is_passed_on_logged_and_cleared(start_daemon, sink):
    deployment = start_daemon()
    with SmtpClient(deployment.get_address("smtp")) as client:
        assert client.send_command(b"XFORWARD NAME=[UNAVAILABLE] ADDR=IPV6:2001:db8::1 PORT=9").startswith(b"250")
        client.send_command(b"XFORWARD HELO=a=b IDENT=4Q+2BX")
        client.send_message(SAMPLE_HAM)
        client.send_message(SAMPLE_HAM)
        sink.script = script_once("XFORWARD", b"550 not from you")
        client.send_command(b"XFORWARD ADDR=192.0.2.1")
        assert client.send_message(SAMPLE_HAM).startswith(b"250")
        client.send_command(b"MAIL FROM:<>")
        assert client.send_command(b"XFORWARD ADDR=192.0.2.1").startswith(b"503")
    assert sink.deliveries[0].commands[0] == b"XFORWARD NAME=[UNAVAILABLE] ADDR=IPV6:2001:db8::1 HELO=a=b IDENT=4Q+2BX"
    assert sink.deliveries[1].commands[0].startswith(b"MAIL")
    assert [(e["client"], e["queue_id"]) for e in deployment.read_events("message")[:2]] == [
        ("2001:db8::1", "4Q+X"),
        ("127.0.0.1", "-"),
    ]


def test_each_recipient_gets_the_next_hops_reply(start_daemon, sink):
    refusals = {b"RCPT TO:<no@x>": b"550-5.1.1 who\r\n550 5.1.1 is that", b"RCPT TO:<full@x>": b"452 4.2.2 full"}
    sink.script = lambda step, line: refusals.get(line)
    with SmtpClient(start_daemon().get_address("smtp")) as client:
        client.send_command(b"MAIL FROM:<a@b>")
        assert {command: client.send_command(command) for command in refusals} == refusals
        client.send_command(b"RCPT TO:<yes@x>")
        client.send_command(b"DATA")
        client.socket.sendall(encode_smtp_data(SAMPLE_HAM))
        client.read_reply()
    assert sink.deliveries[0].commands == [b"MAIL FROM:<a@b>", b"RCPT TO:<yes@x>"]


def test_defers_pipelined_commands_while_next_hop_is_down(start_daemon, sink):
    deployment = start_daemon()
    sink.stop_server()
    with SmtpClient(deployment.get_address("smtp")) as client:
        client.socket.sendall(b"MAIL FROM:<a@b>\r\nRCPT TO:<c@d>\r\nDATA\r\n")
        assert [client.read_reply()[:3] for _ in range(3)] == [b"451"] * 3
        sink.start_server()
        assert client.send_message(SAMPLE_HAM).startswith(b"250")
    assert deployment.read_metric("errors_total", kind="relay") == 1


def test_defers_on_relay_failure_at_any_step(start_daemon, sink):
    deployment = start_daemon(smtp={"relay_timeout": 0.5})
    failures = [
        (step, action)
        for step in ("CONNECT", "EHLO", "MAIL", "RCPT", "DATA", "DOT")
        for action in (DISCONNECT, STALL, b"421 bye", b"450 later", b"what?")
    ]
    failures += [
        ("CONNECT", b"554 go away"),
        ("DATA", b"250 no content needed"),
        ("DOT", b"354 more"),
        ("RCPT", b"555 no DSN"),
    ]
    for target_step, action in failures:
        sink.disconnect_clients()
        sink.script = lambda step, line, target_step=target_step, action=action: action if step == target_step else None
        assert send_message(deployment.get_address("smtp"), SAMPLE_HAM).startswith(b"45"), (target_step, action)
    assert not sink.deliveries


def test_reconnects_transparently_before_content(start_daemon, sink):
    with SmtpClient(start_daemon().get_address("smtp")) as client:
        for step, action in (
            ("NONE", None),
            ("MAIL", DISCONNECT),
            ("MAIL", b"421 idle"),
            ("RCPT", DISCONNECT),
            ("DATA", DISCONNECT),
        ):
            sink.script = script_once(step, action)
            assert client.send_message(SAMPLE_HAM, to=[b"b@x", b"c@x"]).startswith(b"250")
    assert [len(delivery.commands) for delivery in sink.deliveries] == [3] * 5


def test_content_is_never_sent_twice(start_daemon, sink):
    with SmtpClient(start_daemon().get_address("smtp")) as client:
        client.send_message(SAMPLE_HAM)
        sink.script = script_once("AFTER_DOT", DISCONNECT)
        assert client.send_message(SAMPLE_SPAM).startswith(b"451")
    assert len(sink.deliveries) == 2


def test_the_next_hops_refusal_of_content_is_passed_on(start_daemon, sink):
    deployment, sink.script = start_daemon(), script_once("DOT", b"554 5.7.0 not this one")
    assert send_message(deployment.get_address("smtp"), SAMPLE_HAM) == b"554 5.7.0 not this one"
    assert deployment.read_metric("messages_total", action="refuse") == 1


@pytest.mark.parametrize("extensions", [(), (b"XFORWARD ADDR",)])
def test_relays_to_next_hop_without_extensions(start_daemon, sink, extensions):
    sink.extensions = extensions
    with SmtpClient(start_daemon().get_address("smtp")) as client:
        client.send_command(b"XFORWARD ADDR=192.0.2.1 NAME=a")
        assert client.send_message(SAMPLE_HAM).startswith(b"250")
    assert len(sink.deliveries[0].commands) == 2 + len(extensions)


def test_smuggling_makes_no_second_message(start_daemon, sink):
    endings = [b"\n.\n", b"\n.\r\n", b"\r\n.\n", b"\r.\r", b"\r.\r\n", b"\r\n.\r", b"\r\n\0.\r\n", b"\r\n.\r\r\n"]
    with SmtpClient(start_daemon().get_address("smtp")) as client:
        for ending in endings:
            client.begin_message()
            client.socket.sendall(
                b"Subject: a\r\n\r\nb%bMAIL FROM:<x>\r\nRCPT TO:<y>\r\nDATA\r\nevil\r\n.\r\n" % ending
            )
            assert client.read_reply().startswith(b"250")
        assert client.send_command(b"NOOP") == b"250 OK"
    assert len(sink.deliveries) == len(endings)
    for delivery in sink.deliveries:
        assert delivery.content.endswith(b"DATA\r\nevil\r\n")
        assert not set(b"\r\n") & set(delivery.content.replace(b"\r\n", b""))


def test_a_client_that_half_closes_is_answered(start_daemon, sink):
    with SmtpClient(start_daemon().get_address("smtp")) as client:
        client.socket.sendall(b"MAIL FROM:<a>\r\nRCPT TO:<b>\r\nDATA\r\n" + encode_smtp_data(SAMPLE_HAM) + b"QUIT\r\n")
        client.socket.shutdown(socket.SHUT_WR)
        assert [client.read_reply()[:3] for _ in range(6)] == [b"250", b"250", b"354", b"250", b"221", b""]
    assert len(sink.deliveries) == 1


def test_client_disconnect_during_content_delivers_nothing(start_daemon, sink):
    deployment = start_daemon()
    with SmtpClient(deployment.get_address("smtp")) as client:
        client.begin_message()
        client.socket.sendall(SAMPLE_HAM)
    wait_until(lambda: not sink.open_sockets)
    assert send_message(deployment.get_address("smtp"), SAMPLE_SPAM).startswith(b"250")
    assert len(sink.deliveries) == 1


def test_rejects_spam_before_queue(start_daemon, sink):
    deployment = start_daemon(policy={"reject_score": 6, "reject_text": "No thanks"}, smtp={"mode": "before_queue"})
    with SmtpClient(deployment.get_address("smtp")) as client:
        reply = client.send_message(SAMPLE_SPAM)
        assert client.send_message(SAMPLE_HAM).startswith(b"250")
        assert client.send_message(SAMPLE_SPAM, to=[b"postmaster@x"]).startswith(b"250")
    assert reply.decode() == f"550 5.7.1 No thanks (id {deployment.read_events('message')[0]['id']})"
    assert [len(delivery.commands) for delivery in sink.deliveries] == [2, 2]


def test_tags_instead_of_rejecting_after_queue_and_logs_reason(start_daemon, sink):
    deployment = start_daemon(policy={"reject_score": 6})
    assert send_message(deployment.get_address("smtp"), GTUBE).startswith(b"250")
    assert "allow_bounces" in deployment.read_events("notice")[0]["text"]
    assert "allow_bounces" in deployment.run_command("status").out
    deployment.reload_config(smtp={"allow_bounces": True})
    assert send_message(deployment.get_address("smtp"), GTUBE).startswith(b"550")


def test_undertrained_model_rejects_nothing(start_daemon, sink, small_corpus):
    deployment = start_daemon(trained=False, **REJECTING)
    deployment.train_corpus(small_corpus)
    wait_until(lambda: len(deployment.read_events("notice")) == 2)
    assert "1000 ham and 200 spam of this site's own, and has 40 and 40" in deployment.read_events("notice")[1]["text"]
    assert send_message(deployment.get_address("smtp"), SAMPLE_SPAM).startswith(b"250")
    assert sink.deliveries[0].content.startswith(b"X-Spam-Status: Yes")


def test_a_dry_run_changes_nothing(start_daemon, sink):
    deployment, forged = (
        start_daemon(policy={"reject_score": 6, "dry_run": True}, smtp={"mode": "before_queue"}),
        b"X-Spam-Flag: NO\r\n" + SAMPLE_SPAM,
    )
    assert send_message(deployment.get_address("smtp"), forged).startswith(b"250")
    assert sink.deliveries[0].content == forged
    assert {"verdict": "spam", "action": "dry_run", "would": "reject"}.items() <= deployment.read_events("message")[
        0
    ].items()


def test_relays_without_model(start_daemon, sink):
    send_message(start_daemon(trained=False, classifier={"starter": False}).get_address("smtp"), SAMPLE_SPAM)
    assert sink.deliveries[0].content.startswith(b"X-Spam-Status: No, score=0.0 required=5.0 tests=UNTRAINED")


def test_limits_defer_and_keep_connection_usable(start_daemon, sink):
    deployment = start_daemon(limits={"message_bytes": 100_000, "recipients": 2})
    with SmtpClient(deployment.get_address("smtp")) as client:
        assert client.send_message(build_message("x" * 3_000_000)) == b"452 4.3.1 message larger than 100000 bytes"
        assert client.send_message(SAMPLE_HAM).startswith(b"250")
        assert client.begin_message(to=[b"a", b"b", b"c"]).startswith(b"452 4.5.3")
        client.socket.sendall(b"RCPT TO:<" + b"x" * 17_000)
        assert client.read_reply().startswith(b"421")
    assert len(sink.deliveries) == 1


def test_a_full_disk_defers_large_mail_only(start_daemon, sink):
    deployment = start_daemon(
        start_options={"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))}
    )
    with SmtpClient(deployment.get_address("smtp")) as client:
        assert client.send_message(build_message("x" * 3_000_000)).startswith(b"452 4.3.1 cannot spool")
        assert client.send_message(SAMPLE_HAM).startswith(b"250")


def test_commands_out_of_order(start_daemon):
    with SmtpClient(start_daemon().get_address("smtp")) as client:
        commands = (b"RCPT TO:<a>", b"DATA", b"BDAT 1", b"MAIL FROM:<a>", b"MAIL FROM:<a>", b"DATA", b"RSET", b"HELO x")
        assert b" ".join(client.send_command(command)[:3] for command in commands) == b"503 503 500 250 503 503 250 250"
        assert client.send_message(SAMPLE_HAM).startswith(b"250")


def test_rejects_client_outside_client_networks(start_daemon):
    deployment = start_daemon(client_networks=["192.0.2.0/24"])
    with SmtpClient(deployment.get_address("smtp")) as client:
        assert client.greeting.startswith(b"421")
        assert client.read_reply() == b""
    assert deployment.read_events("refused")[0]["client"] == "127.0.0.1"


def test_the_log_line_holds_no_content_and_stays_one_line(start_daemon):
    deployment = start_daemon()
    message = b"Message-ID: <a\x1b[31m\r\n verdict=forged>\r\nSubject: confidential\r\n\r\nprivate\r\n"
    send_message(deployment.get_address("smtp"), message, sender=b'"a b\x07"@x', to=[b"b@x", b"c@x"])
    (event,) = deployment.read_events("message")
    assert (event["from"], event["to"], event["message_id"]) == ('"a b\x07"@x', "b@x,c@x", "<a\x1b[31m verdict=forged>")
    assert {"id", "queue_id", "client", "verdict", "score", "action", "time_ms"} <= set(event)
    log = deployment.log_path.read_text()
    assert not any(text in log for text in ("confidential", "private", "\x1b", "\x07"))


def test_a_client_that_waits_for_the_next_hop_is_not_idle(start_daemon, sink):
    deployment, sink.script = (
        start_daemon(limits={"idle_seconds": 1}, smtp={"relay_timeout": 2}),
        script_once("DOT", STALL),
    )
    assert send_message(deployment.get_address("smtp"), SAMPLE_HAM).startswith(b"451")


def test_allow_list_ignores_socket_peer_address(start_daemon, sink):
    send_message(start_daemon(lists={"allow": {"networks": ["127.0.0.0/8"]}}).get_address("smtp"), SAMPLE_SPAM)
    assert sink.deliveries[0].content.startswith(b"X-Spam-Status: Yes")


def test_defers_5xx_to_parameter_that_next_hop_did_not_offer(start_daemon, sink):
    sink.extensions = (b"PIPELINING", b"8BITMIME")
    sink.script = lambda step, line: b"501 5.7.1 no" if b"refused" in line else None
    expected_codes = {
        b"MAIL FROM:<refused@x> RET=HDRS": b"451",
        b"MAIL FROM:<refused@x> smtputf8": b"451",
        b"MAIL FROM:<refused@x> BODY=8BITMIME": b"501",
        b"MAIL FROM:<a@x> SIZE=9": b"250",
        b"RCPT TO:<refused@x> ORCPT=rfc822;b@x": b"451",
        b"RCPT TO:<refused@x> NOTIFY=NEVER": b"451",
        b'RCPT TO:<"refused NOTIFY=NEVER"@x>': b"501",
    }
    with SmtpClient(start_daemon().get_address("smtp")) as client:
        assert {command: client.send_command(command)[:3] for command in expected_codes} == expected_codes


def test_quarantines_without_relaying_and_tags_subject(start_daemon, sink):
    deployment = start_daemon(policy={"quarantine_score": 500, "subject_tag": "[SPAM]"})
    with SmtpClient(deployment.get_address("smtp")) as client:
        assert [client.send_message(message)[:3] for message in (GTUBE, SAMPLE_SPAM, SAMPLE_HAM)] == [b"250"] * 3
    assert [OUR_HEADERS.sub(b"", delivery.content) for delivery in sink.deliveries] == [
        SAMPLE_SPAM.replace(b"Subject: ", b"Subject: [SPAM] "),
        SAMPLE_HAM,
    ]
    assert deployment.read_metric("messages_total", frontend="smtp", action="quarantine") == 1
    assert deployment.read_metric("quarantine_writes_total", result="ok") == 1
    assert 'mailfilter_signals_total{name="GTUBE"} 1.0' in deployment.fetch_url("/metrics")[1]


def test_pipelined_recipients_get_their_own_replies(start_daemon, sink):
    sink.script = lambda step, line: b"550 5.1.1 no" if b"<no@" in line else None
    recipients = b"RCPT TO:<a@x>\r\nRCPT TO:<no@x>\r\nrcpt to:<b@x>\r\nRCPT TO:<c@x>\r\nRCPT TO:<d@x>\r\nDATA\r\n"
    with SmtpClient(start_daemon(limits={"recipients": 3}).get_address("smtp")) as client:
        client.socket.sendall(b"MAIL FROM:<no@x>\r\n" + recipients)
        assert b" ".join(client.read_reply()[:3] for _ in range(7)) == b"550 503 503 503 503 503 503"
        client.socket.sendall(b"MAIL FROM:<>\r\n" + recipients + encode_smtp_data(SAMPLE_HAM))
        assert b" ".join(client.read_reply()[:3] for _ in range(8)) == b"250 250 550 250 250 452 354 250"
    assert [delivery.recipients for delivery in sink.deliveries] == [[b"a@x", b"b@x", b"c@x"]]
