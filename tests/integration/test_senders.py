"""The sender checks behind real Postfix, with nsd and rbldnsd on loopback. XCLIENT supplies the client and login."""

import contextlib
import re

import pytest

from tests.harness.daemon import merge_settings
from tests.harness.dns import create_forwarder, run_rbldnsd, run_silent_server
from tests.harness.postfix import SMTP_MODES, Postfix, build_smtp_settings
from tests.harness.requirements import require_programs
from tests.harness.samples import SAMPLE_SPAM, build_sample, generate_words
from tests.harness.senders import (
    FORGING_CLIENT,
    FORWARDING_CLIENT,
    GENUINE_CLIENT,
    add_list_changes,
    build_mail,
    sign_mail,
)
from tests.harness.system import wait_until
from tests.harness.xclient import POSTFIX_SETTINGS, connect_as, send_concurrently

ALICE, JANE = "Alice Smith <alice@example.test>", "Jane Doe <jane@northwind.example>"


@pytest.fixture
def start_site(start_daemon, sink, sender_settings):
    require_programs("postfix", "rbldnsd", root=True)
    with contextlib.ExitStack() as stack:

        def start_servers(mode, **settings):
            deployment = start_daemon(smtp=build_smtp_settings(mode), **merge_settings(sender_settings, settings))
            postfix = stack.enter_context(Postfix(sink.port, mode, deployment.config, **POSTFIX_SETTINGS))
            return deployment, postfix

        yield start_servers


@pytest.fixture
def resolver(nameserver):
    with (
        run_rbldnsd({"bl.test": ("ip4set", ["127.0.0.2", "203.0.113.99"])}) as rbldnsd,
        create_forwarder(nameserver, {"bl.test": rbldnsd}) as forwarder,
    ):
        yield forwarder


def deliver_mail(postfix, sink, raw, client_address, sender):
    """Whether it arrived tagged, the names in `tests=`, and the message as delivered."""
    delivery_count = len(sink.deliveries)
    with connect_as(postfix.port, client_address) as client:
        assert client.send_message(raw, sender=sender.encode()).startswith(b"250")
    content = wait_until(lambda: sink.deliveries[delivery_count:])[0].content
    return b"X-Spam-Flag: YES" in content, set(re.search(rb"tests=(\S+)", content)[1].decode().split(",")), content


def submit_mail(port, raw, recipients=(b"x@example.org",)):
    with connect_as(port, FORGING_CLIENT, "alice") as client:
        return client.send_message(raw, sender=b"alice@example.test", to=recipients)


@pytest.mark.parametrize("mode", SMTP_MODES)
def test_forgeries_are_tagged_and_their_genuine_forms_are_not(start_site, sink, resolver, mode):
    settings = {"dns": {"nameservers": [resolver.address]}, "dnsbl": {"ip_zones": ["bl.test"]}, "workers": 2}
    deployment, postfix = start_site(mode, authentication={"authserv_id": "mx.example.test"}, **settings)
    post = sign_mail(build_mail(ALICE, to=f"dev@lists.example, {JANE}", message_id="post@pc"), "example.test")
    with Postfix(sink.port, "milter", deployment.config, **POSTFIX_SETTINGS) as submission:
        assert submit_mail(submission.port, post, [b"dev@lists.example", b"jane@northwind.example"]).startswith(b"250")
        assert b"X-Spam" not in wait_until(lambda: sink.deliveries)[0].content
    reply = build_mail(JANE, extra="In-Reply-To: <post@pc>\n")
    envelope_options = "--client-ip", GENUINE_CLIENT, "--sender", "jane@northwind.example"
    wait_until(lambda: "KNOWN_CONTACT" in deployment.check_mail(*envelope_options, stdin=reply)[0]["tests"])
    deployment.reload_config()  # so that both workers have loaded what one of them stored

    own, bank = build_mail(ALICE), build_mail("alerts@bank.example", subject="\n\tfolded  early")
    signed_bank = sign_mail(bank, "bank.example", canonicalization="simple/simple")
    lookalike = build_mail("Jane Doe <jane@northwlnd.example>")
    cases = [
        (own, FORGING_CLIENT, "alice@example.test", True, {"OWN_DOMAIN_FORGED", "SPF_FAIL"}),
        (own, GENUINE_CLIENT, "alice@example.test", False, {"SPF_PASS", "DMARC_PASS"}),
        (bank, FORGING_CLIENT, "x@evil.example", True, {"DMARC_FAIL"}),
        (signed_bank, GENUINE_CLIENT, "alerts@bank.example", False, {"DKIM_PASS", "DMARC_PASS"}),
        (lookalike, FORGING_CLIENT, "jane@northwlnd.example", True, {"LOOKALIKE_DOMAIN", "DISPLAY_NAME_SPOOF"}),
        (reply, GENUINE_CLIENT, "jane@northwind.example", False, {"KNOWN_CONTACT", "REPLY_TO_SENT"}),
        (signed_bank, FORWARDING_CLIENT, "alerts@bank.example", False, {"SPF_FAIL", "DMARC_PASS"}),
        (add_list_changes(post), FORWARDING_CLIENT, "dev-bounces@lists.example", False, {"DKIM_FAIL"}),
        (SAMPLE_SPAM, "203.0.113.99", "a@example.org", True, {"DNSBL_LISTED"}),
    ]
    forged_results = b"Authentication-Results: mx.example.test; dmarc=pass header.from=forged.example\r\n"
    for raw, client_address, sender, expects_tag, expected_tests in cases:
        is_tagged, tests, content = deliver_mail(postfix, sink, forged_results + raw, client_address, sender)
        assert (is_tagged, expected_tests - tests) == (expects_tag, set()), content
        assert re.findall(rb"Authentication-Results: (\S+)\s+spf=", content) == [b"mx.example.test;"]
        assert b"forged.example" not in content


def test_forged_copy_of_a_rescued_invoice_is_tagged(start_site, sink):
    deployment, postfix = start_site("milter")
    text = generate_words("spam", "invoice") + "\nAccount DE11 1111"
    first, second = (build_mail(JANE, text, message_id=f"{number}@northwind.example") for number in (1, 2))
    is_tagged, _, delivered = deliver_mail(postfix, sink, first, GENUINE_CLIENT, "jane@northwind.example")
    assert is_tagged
    wait_until(lambda: deployment.run_command("history", "--json").out)
    deployment.run_command("learn", "ham", stdin=delivered)
    wait_until(lambda: not deliver_mail(postfix, sink, second, GENUINE_CLIENT, "jane@northwind.example")[0])
    forged = second.replace(b"DE11 1111", b"LT99 9999")
    for sender in ("jane@northwind.example", "x@evil.example"):
        is_tagged, tests, content = deliver_mail(postfix, sink, forged, FORGING_CLIENT, sender)
        assert (is_tagged, tests & {"LEARNED_HAM", "FORGED_COPY"}) == (True, {"FORGED_COPY"}), content


def test_silent_name_server_delays_concurrent_mail_by_one_timeout(start_site, sink):
    timeout, message_count = 3, 50
    raw = sign_mail(build_mail("alerts@bank.example"), "bank.example")
    with run_silent_server() as address:
        dns = {"nameservers": [address], "timeout": timeout}
        deployment, postfix = start_site("milter", dns=dns, dnsbl={"ip_zones": ["bl.test"]})
        send_concurrently(postfix.port, sink, raw, message_count)
    events = deployment.read_events("message")
    assert {(event["tests"], event["action"]) for event in events} == {("DNS_TEMPERROR", "accept")}
    assert max(float(event["time_ms"]) for event in events) < 2000 * timeout  # no message waited twice


@pytest.mark.parametrize("action", ["log", "hold", "defer"])
def test_burst_from_one_login_gets_the_outbound_action(start_site, sink, action):
    deployment, postfix = start_site("milter", outbound={"action": action})
    replies = [submit_mail(postfix.port, build_sample("spam", f"burst{index}"))[:1] for index in range(25)]
    assert replies == [b"2"] * 3 + [b"4" if action == "defer" else b"2"] * 22
    wait_until(lambda: len(sink.deliveries) == (25 if action == "log" else 3))
    assert not any(b"X-Spam" in delivery.content for delivery in sink.deliveries)
    assert postfix.run_program("postqueue", "-j").count('"queue_name": "hold"') == (22 if action == "hold" else 0)
    assert deployment.read_metric("outbound_bursts_total", kind="spam") == 1
    assert {event["login"] for event in deployment.read_events("message")} == {"alice"}
