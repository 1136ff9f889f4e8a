"""The contact and impersonation checks, which read the same records of sent mail."""

from unittest.mock import Mock

import pytest

from mailfilter.filtering.lookalikes import list_spelling_keys
from mailfilter.filtering.policy import decide_action
from mailfilter.services.outbound import OutboundMonitor
from tests.harness.senders import (
    FORGING_CLIENT,
    FORWARDING_CLIENT,
    GENUINE_CLIENT,
    add_list_changes,
    build_mail,
    get_points,
    run_checks,
    scan_mail,
)

ALICE, JANE = "Alice Smith <alice@example.test>", "Jane Doe <jane@northwind.example>"
POST = build_mail(ALICE, to=f"{JANE}, Sales Team <dev@lists.example>, Li Wei <li@gmail.com>", message_id="sent@pc")
IMPERSONATION_NAMES = {"OWN_DOMAIN_FORGED", "LOOKALIKE_DOMAIN", "DISPLAY_NAME_SPOOF"}
ALTERED_POST = POST.replace(b"\r\n\r\n", b"\r\n\r\nOur account has changed. ", 1)


@pytest.fixture
async def resources(create_resources):
    """Alice has sent POST."""
    resources = create_resources()
    recipients = ["Jane@Northwind.example", "dev@lists.example", "li@gmail.com"]
    context = await run_checks(resources, POST, sender="alice@example.test", login="alice", recipients=recipients)
    OutboundMonitor(resources, Mock()).review_message(context, decide_action(context, [], frozenset()).verdict)
    return resources


@pytest.mark.parametrize(
    ("author", "client", "extra", "expected"),
    [
        (JANE, GENUINE_CLIENT, "", {"KNOWN_CONTACT"}),
        (JANE, GENUINE_CLIENT, "In-Reply-To: <sent@pc>\n", {"KNOWN_CONTACT", "REPLY_TO_SENT"}),
        (JANE, GENUINE_CLIENT, "In-Reply-To: <other@pc>\n", {"KNOWN_CONTACT"}),
        ("joe@northwind.example", GENUINE_CLIENT, "References: <sent@pc>\n <next@pc>\n", {"REPLY_TO_SENT"}),
        (JANE, FORGING_CLIENT, "In-Reply-To: <sent@pc>\n", set()),
        ("x@evil.example", FORGING_CLIENT, "In-Reply-To: <sent@pc>\n", set()),
    ],
)
async def test_credit_needs_the_authenticated_correspondent(resources, author, client, extra, expected):
    verdict = await scan_mail(resources, build_mail(author, extra=extra), client, author.split("<")[-1].rstrip(">"))
    assert {"KNOWN_CONTACT", "REPLY_TO_SENT"}.intersection(verdict.tests) == expected


@pytest.mark.parametrize(
    ("author", "expected"),
    [
        (ALICE, {"OWN_DOMAIN_FORGED"}),
        ("it@mail.Example.test", {"OWN_DOMAIN_FORGED"}),
        ("x@evil.example\nFrom: it@example.test", {"OWN_DOMAIN_FORGED"}),
        ("Jane Doe <jane@northwlnd.example>", {"LOOKALIKE_DOMAIN", "DISPLAY_NAME_SPOOF"}),
        ("it@exarnple.test", {"LOOKALIKE_DOMAIN"}),
        ('"Smith, Alice (CEO)" <x@evil.example>', {"DISPLAY_NAME_SPOOF"}),
        ("=?utf-8?q?J=D0=B0ne_Doe?= <x@evil.example>", {"DISPLAY_NAME_SPOOF"}),
        ('"alice@example.test" <x@evil.example>', {"DISPLAY_NAME_SPOOF"}),
        ("Li Wei <li.wei.7@gmail.com>", {"DISPLAY_NAME_SPOOF"}),
        ("Li Wei <li@gmail.com>", set()),
        ("Sales Team <x@evil.example>", set()),
        ("Jane Doe via Docs <x@evil.example>", set()),
        ('"x@evil.example" <x@evil.example>', set()),
        ("a@ymail.com", set()),
        ("undisclosed", set()),
    ],
)
async def test_impersonation_signals(resources, author, expected):
    verdict = await scan_mail(resources, build_mail(author), FORGING_CLIENT, "x@evil.example")
    assert IMPERSONATION_NAMES.intersection(verdict.tests) == expected


async def test_contact_may_use_another_address_of_the_same_domain(resources):
    raw = build_mail("Jane Doe <j.doe@northwind.example>")
    assert "DISPLAY_NAME_SPOOF" not in (await scan_mail(resources, raw, sender="j.doe@northwind.example")).tests


@pytest.mark.parametrize(
    ("raw", "client", "sender", "is_forged"),
    [
        (add_list_changes(POST), FORWARDING_CLIENT, "dev-bounces@lists.example", False),
        (add_list_changes(POST), FORWARDING_CLIENT, "dev-bounces@nospf.example", False),
        (add_list_changes(ALTERED_POST), FORWARDING_CLIENT, "dev-bounces@lists.example", False),
        (add_list_changes(ALTERED_POST), FORWARDING_CLIENT, "dev-bounces@nospf.example", True),
        (add_list_changes(ALTERED_POST, "x.evil.example"), FORGING_CLIENT, "x@evil.example", True),
        (add_list_changes(ALTERED_POST, "x.gmail.com"), FORWARDING_CLIENT, "x@gmail.com", True),
        (add_list_changes(POST) + b"Pay now\r\n" * 60, FORGING_CLIENT, "x@evil.example", True),
        (POST, FORWARDING_CLIENT, "srs0@lists.example", False),
        (POST, FORGING_CLIENT, "x@evil.example", True),
        (add_list_changes(POST).replace(b"Figures", b"Pay now"), FORGING_CLIENT, "x@evil.example", True),
        (add_list_changes(POST).replace(b"sent@pc", b"new@pc"), FORWARDING_CLIENT, "dev-bounces@lists.example", True),
        (add_list_changes(POST).replace(b"alice@", b"ceo@"), FORWARDING_CLIENT, "dev-bounces@lists.example", True),
    ],
    ids=range(12),
)
async def test_copy_of_sent_mail_is_no_forgery(resources, raw, client, sender, is_forged):
    verdict = await scan_mail(resources, raw, client, sender)
    assert ("OWN_DOMAIN_FORGED" in verdict.tests) == (max(get_points(verdict).values()) > 0) == is_forged
    assert (verdict.label == "spam") == is_forged


async def test_list_that_users_post_to_may_break_dmarc(resources):
    raw = add_list_changes(build_mail("a@bank.example"))
    verdict = await scan_mail(resources, raw, FORWARDING_CLIENT, "dev-bounces@lists.example")
    assert get_points(verdict) == {"SPF_PASS": -0.1, "DMARC_FAIL": 0}


async def test_free_mail_provider_is_no_known_list(resources):
    raw = add_list_changes(build_mail("a@bank.example"), "x.gmail.com")
    verdict = await scan_mail(resources, raw, FORWARDING_CLIENT, "x@gmail.com")
    assert get_points(verdict) == {"SPF_PASS": -0.1, "DMARC_FAIL": 6}


async def test_forgery_cancels_ham_credit_unless_its_signal_is_lowered(create_resources):
    raw = build_mail(ALICE)
    verdict = await scan_mail(create_resources(), raw, FORGING_CLIENT, "x@evil.example")
    assert verdict.score == pytest.approx(6 + 0.9)
    resources = create_resources(signal_scores={"OWN_DOMAIN_FORGED": 1})
    assert (await scan_mail(resources, raw, FORGING_CLIENT, "x@evil.example")).label == "ham"


@pytest.mark.parametrize(
    ("domain", "other", "is_lookalike"),
    [
        ("northwind.com", "n0rthw1nd.com", True),
        ("northwind.com", "north-wind.com", True),
        ("northwind.com", "northvvind.com", True),
        ("northwind.com", "norhtwind.com", True),
        ("northwind.com", "northwinds.com", True),
        ("northwind.com", "nortwind.com", True),
        ("northwind.com", "northwind.co", True),
        ("northwind.com", "nörthwind.com".encode("idna").decode(), True),
        ("apex.com", "арех.com".encode("idna").decode(), True),
        ("acme.com", "acrne.com", True),
        ("acme.com", "acne.com", False),
        ("northwind.com", "northwind.de", False),
        ("northwind.com", "southwind.com", False),
        ("northwind.com", "xn--99999999.com", False),
    ],
)
def test_spelling_keys(domain, other, is_lookalike):
    assert bool(set(list_spelling_keys(domain)) & set(list_spelling_keys(other))) == is_lookalike
