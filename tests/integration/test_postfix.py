"""Real Postfix, with the shipped snippets."""

import base64
import contextlib
import re
import subprocess

import dkim
import pytest

from tests.harness.clients import SmtpClient, send_message
from tests.harness.postfix import SMTP_MODES, Postfix, build_smtp_settings, strip_added_headers
from tests.harness.requirements import require_programs
from tests.harness.samples import SAMPLE_HAM, SAMPLE_SPAM, build_message, build_multipart, build_sample
from tests.harness.system import wait_until


@pytest.fixture
def start_servers(start_daemon, sink):
    require_programs("postfix", root=True)
    with contextlib.ExitStack() as stack:

        def start_mode(mode, main=None, smtp=None, **settings):
            deployment = start_daemon(smtp=build_smtp_settings(mode) | (smtp or {}), **settings)
            return deployment, stack.enter_context(Postfix(sink.port, mode, deployment.config, **main or {}))

        yield start_mode


@pytest.mark.parametrize("mode", SMTP_MODES)
def test_each_message_arrives_once_and_unchanged(start_servers, sink, mode):
    deployment, postfix = start_servers(mode)
    messages = [build_sample(kind, f"new{seed}") for seed in range(30) for kind in ("ham", "spam")]
    messages += [
        build_message(".\n..\nGrüße " + "x" * 200_000, extra="X-Long: " + "y" * 5000 + "\nX-Folded:\n\tat once\n")
    ]
    with SmtpClient(postfix.port) as client:
        for message in messages:
            assert client.send_message(b"X-Spam-Status: No,\r\n forged\r\nX-Spam-Flag: NO\r\n" + message).startswith(
                b"250"
            )
    postfix.drain_queue()
    contents = [delivery.content for delivery in sink.deliveries]
    assert sorted(map(strip_added_headers, contents)) == sorted(messages)
    assert all(content.count(b"X-Spam-Status:") == 1 and b"forged" not in content for content in contents)
    assert sum(b"X-Spam-Flag: YES\r\n" in content for content in contents) == 30
    event = deployment.read_events("message")[0]
    assert event["client"] == "127.0.0.1"
    assert mode == "before-queue" or f"{event['queue_id']}: client=" in postfix.read_log()


@pytest.mark.parametrize("mode", ["milter", "before-queue"])
def test_spam_is_rejected_before_the_queue(start_servers, sink, mode):
    _, postfix = start_servers(mode, policy={"reject_score": 6})
    with SmtpClient(postfix.port) as client:
        assert re.fullmatch(rb"550 5.7.1 Message rejected as spam \(id \w+\)", client.send_message(SAMPLE_SPAM))
        assert client.send_message(SAMPLE_HAM).startswith(b"250")
    postfix.drain_queue()
    assert [strip_added_headers(delivery.content) for delivery in sink.deliveries] == [SAMPLE_HAM]


def test_after_the_queue_spam_bounces_only_when_allowed(start_servers, sink):
    deployment, postfix = start_servers("after-queue", policy={"reject_score": 6})
    send_message(postfix.port, SAMPLE_SPAM)
    assert b"X-Spam-Flag: YES" in sink.wait_for_deliveries(1)[0].content
    deployment.reload_config(smtp={"allow_bounces": True})
    wait_until(lambda: len(deployment.list_pids("worker")) == 1)
    send_message(postfix.port, SAMPLE_SPAM)
    bounce = sink.wait_for_deliveries(2)[1]
    assert bounce.commands[0].startswith(b"MAIL FROM:<>")
    assert b"550 5.7.1" in bounce.content


def test_proxy_serves_a_unix_socket(start_servers, sink):
    _, postfix = start_servers("before-queue", smtp={"listen": "unix:smtp.sock"})
    assert send_message(postfix.port, SAMPLE_SPAM).startswith(b"250")
    assert b"X-Spam-Flag: YES" in sink.wait_for_deliveries(1)[0].content


@pytest.mark.parametrize("mode", SMTP_MODES)
def test_an_alias_expands_once_and_large_mail_arrives_by_every_entry_point(start_servers, sink, mode):
    aliases, limit = "inline:{ {team@example.test = team@example.test, copy@example.test} }", 200_000
    _, postfix = start_servers(
        mode, {"virtual_alias_maps": aliases, "virtual_alias_domains": "", "message_size_limit": limit}
    )

    def is_accepted(port, size):
        return send_message(port, build_message("x" * size), to=[b"sizing@example.test"]).startswith(b"250")

    # The largest that Postfix takes with no filter, to within 50 bytes.
    large = build_message("x" * next(size for size in range(limit, 0, -50) if is_accepted(postfix.plain, size)))
    for port in (postfix.port, postfix.submission):
        assert send_message(port, SAMPLE_HAM, to=[b"team@example.test"]).startswith(b"250")
        assert send_message(port, large, to=[b"sizing@example.test"]).startswith(b"250")
    postfix.run_program("sendmail", "team@example.test", stdin=SAMPLE_HAM)
    postfix.drain_queue()
    recipients = [re.search(b"<(\\w+)", c)[1] for delivery in sink.deliveries for c in delivery.commands[1:]]
    assert sorted(recipients) == [b"copy"] * 3 + [b"sizing"] * 3 + [b"team"] * 3
    assert sum(b"X-Spam-Status" in delivery.content for delivery in sink.deliveries) == (4 if mode == "milter" else 2)


@pytest.mark.parametrize("mode", ["after-queue", "before-queue"])
def test_dsn_and_utf8_parameters_reach_the_next_hop(start_servers, sink, mode):
    _, postfix = start_servers(mode)
    with SmtpClient(postfix.port) as client:
        client.send_command(b"MAIL FROM:<> SMTPUTF8 RET=HDRS ENVID=e1")
        client.send_command("RCPT TO:<jürgen@example.test> NOTIFY=NEVER".encode())
        client.send_command(b"DATA")
        assert client.send_command(build_message("Grüße", "Grüße") + b".").startswith(b"250")
    envelope = b" ".join(sink.wait_for_deliveries(1)[0].commands).decode()
    assert all(word in envelope for word in ("<>", "SMTPUTF8", "RET=HDRS", "ENVID=e1", "jürgen", "NOTIFY=NEVER"))


@pytest.mark.parametrize("mode", SMTP_MODES)
def test_a_dkim_signature_still_verifies(start_servers, sink, mode):
    require_programs("openssl")
    key = subprocess.run(["openssl", "genrsa", "-traditional", "2048"], capture_output=True, check=True).stdout
    public = subprocess.run(["openssl", "rsa", "-pubout", "-outform", "DER"], input=key, capture_output=True).stdout
    inner = "Content-Type: multipart/alternative; boundary=in\r\n\r\n--in\r\n\r\nGrüße  \r\n.dot\r\n--in--".encode()
    message = b"From: a@example.org\r\nTo:\r\n  b@example.test\r\n" + build_multipart(inner, b"\r\n" + b"z" * 1500)
    signed = dkim.sign(message, b"s", b"example.org", key, canonicalize=(b"simple", b"simple")) + message
    send_message(start_servers(mode)[1].port, signed)
    (delivery,) = sink.wait_for_deliveries(1)
    assert b"X-Spam-Status" in delivery.content
    assert dkim.verify(delivery.content, dnsfunc=lambda *_, **__: b"v=DKIM1; p=" + base64.b64encode(public))


def test_each_mode_has_its_documented_behaviour_while_the_daemon_is_down(start_servers, sink):
    deployments, servers = zip(*map(start_servers, SMTP_MODES), strict=True)
    for deployment in deployments:
        deployment.kill_daemon()
    replies = {
        mode: send_message(server.port, SAMPLE_SPAM)[:3] for mode, server in zip(SMTP_MODES, servers, strict=True)
    }
    assert replies == {"milter": b"250", "after-queue": b"250", "before-queue": b"451"}
    assert b"X-Spam" not in sink.wait_for_deliveries(1)[0].content
    wait_until(lambda: "status=deferred" in servers[1].read_log())
    deployments[1].start_daemon()
    servers[1].drain_queue()
    assert b"X-Spam-Flag: YES" in sink.wait_for_deliveries(2)[1].content
