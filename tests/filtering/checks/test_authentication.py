import base64

import dns.message
import pytest

from mailfilter.filtering.authentication.results import AuthenticationResults
from tests.harness.dns import ScriptedServer, run_nsd, run_silent_server
from tests.harness.samples import generate_words
from tests.harness.senders import (
    FAILING_ZONE,
    FORGING_CLIENT,
    FORWARDING_CLIENT,
    GENUINE_CLIENT,
    add_list_changes,
    build_mail,
    get_points,
    run_checks,
    scan_mail,
    seal_mail,
    sign_mail,
    sign_mail_with_ed25519,
)

AUTHOR = "alerts@bank.example"
MAIL = build_mail(f"Bank <{AUTHOR}>")
ALLOW_LIST = {"allow": {"domains": ["bank.example"]}}


async def authenticate_mail(resources, raw, client=FORGING_CLIENT, sender="x@nospf.example", **envelope):
    return (await run_checks(resources, raw, client, sender, **envelope)).get_result(AuthenticationResults)


@pytest.mark.parametrize("client", [GENUINE_CLIENT, "2001:db8::25", f"::ffff:{GENUINE_CLIENT}"])
async def test_passes_earn_little(create_resources, client):
    verdict = await scan_mail(create_resources(), sign_mail(MAIL, "bank.example"), client, AUTHOR)
    assert get_points(verdict) == {"SPF_PASS": -0.1, "DKIM_PASS": -0.1, "DMARC_PASS": -0.1}


@pytest.mark.parametrize("canonicalization", ["simple/simple", "relaxed/simple", "simple/relaxed", "relaxed/relaxed"])
async def test_rsa_signature_covers_header_and_body(create_resources, canonicalization):
    raw = build_mail(AUTHOR, "a  b \n\tc\n\n", subject="\n\tfolded  at once ")
    raw, resources = sign_mail(raw, "bank.example", canonicalization=canonicalization), create_resources()
    for form in (raw, raw.replace(b"\r\n", b"\n")):
        assert (await authenticate_mail(resources, form)).sender_key == AUTHOR
    for altered in (raw + b"more\r\n", raw.replace(b"folded", b"changed")):
        assert (await authenticate_mail(resources, altered)).format_summary() == "spf=none dkim=fail dmarc=fail"


async def test_ed25519_signature(create_resources):
    raw, resources = sign_mail_with_ed25519(MAIL, "bank.example"), create_resources()
    assert (await authenticate_mail(resources, raw)).sender_key == AUTHOR
    assert (await authenticate_mail(resources, raw.replace(b"Figures", b"Other"))).sender_key == ""


@pytest.mark.parametrize(
    ("options", "prefix", "suffix", "expected"),
    [
        ({"length": True}, b"", b"", "pass"),
        ({"length": True}, b"", b"Pay to this account\r\n", "policy"),
        ({"include_headers": [b"from"]}, b"From: ceo@bank.example\r\n", b"", "policy"),
        ({"include_headers": [b"from"]}, b"From : ceo@bank.example\r\n", b"", "policy"),
        ({"signature_algorithm": b"rsa-sha1"}, b"", b"", "policy"),
        ({"selector": "revoked"}, b"", b"", "permerror"),
        ({"selector": "absent"}, b"", b"", "permerror"),
        ({"selector": "ed"}, b"", b"", "permerror"),
    ],
)
async def test_unsafe_signature_does_not_pass(create_resources, options, prefix, suffix, expected):
    raw = b"X-First: 1\r\n" + prefix + sign_mail(MAIL, "bank.example", **options) + suffix
    authentication = await authenticate_mail(create_resources(), raw)
    assert authentication.results[1].result == expected
    assert authentication.domains == ({"bank.example"} if expected == "pass" else set())


@pytest.mark.parametrize("tags", [b"", b"v=1; v=1", b"\xff=\xfe", b"b=" + b" " * 20_000, b"v=1;a=x;b=;bh=;d=;h=;s=;i="])
async def test_malformed_signature_leaves_a_valid_one_in_force(create_resources, tags):
    raw = b"DKIM-Signature: %b\r\n" % tags + sign_mail(MAIL, "bank.example")
    assert (await authenticate_mail(create_resources(), raw)).sender_key == AUTHOR


async def test_five_signatures_are_verified_and_aligned_ones_first(create_resources):
    foreign_signature = sign_mail(MAIL, "evil.example").removesuffix(MAIL)
    authentication = await authenticate_mail(
        create_resources(), foreign_signature * 9 + sign_mail(MAIL, "bank.example")
    )
    assert (authentication.format_summary().count("dkim="), authentication.sender_key) == (5, AUTHOR)


@pytest.mark.parametrize(
    ("author", "points", "label"),
    [
        (AUTHOR, 6.0, "spam"),
        (f"x@evil.example\nFrom: {AUTHOR}", 6.0, "spam"),
        (f"{AUTHOR} <x@evil.example>", 6.0, "spam"),
        ("a@BANK.example.", 6.0, "spam"),
        ("a@news.bank.example", 3.6, "ham"),
        ("a@sampled.example", 3.6, "ham"),
        ("a@northwind.example", 0.9, "ham"),
        ("a@nopolicy.example", None, "ham"),
    ],
)
async def test_dmarc_failure_scores_by_policy(create_resources, author, points, label):
    verdict = await scan_mail(create_resources(), build_mail(author), FORGING_CLIENT, "x@evil.example")
    assert (get_points(verdict).get("DMARC_FAIL"), verdict.label == "spam") == (points, label == "spam")


async def test_strict_alignment_refuses_a_subdomain(create_resources):
    raw, resources = build_mail("a@strict.example"), create_resources()
    assert (await authenticate_mail(resources, sign_mail(raw, "mail.strict.example"))).sender_key == ""
    raw = sign_mail(build_mail("a@news.bank.example"), "bank.example")
    assert (await authenticate_mail(resources, raw)).sender_key == "a@news.bank.example"


async def test_cached_spf_result_follows_the_record_and_the_sender(create_resources):
    for record, expected in (("+all", ["pass", "pass"]), ("exists:%{l}.users.example -all", ["pass", "fail"])):
        with run_nsd([("spf.example", "TXT", f"v=spf1 {record}"), ("a+1.users.example", "A", "127.0.0.2")]) as address:
            resources = create_resources(dns={"nameservers": [address]})
            results = [await authenticate_mail(resources, MAIL, sender=f"{name}@spf.example") for name in ("a+1", "b")]
        assert [authentication.results[0].result for authentication in results] == expected


@pytest.mark.parametrize(
    "terms", ["a:%{d" + "9" * 5000 + "}.example", "ip4:1.2.3.4/" + "9" * 5000, "\xff"], ids=range(3)
)
async def test_malformed_spf_record_does_not_hide_a_forgery(create_resources, terms):
    with run_nsd([("spf.example", "TXT", f"v=spf1 {terms}")]) as address:
        resources = create_resources(dns={"nameservers": [address]})
        authentication = await authenticate_mail(resources, MAIL, sender="a@spf.example")
    assert (authentication.results[0].result, authentication.unaligned_domains) == ("permerror", {"bank.example"})


async def test_null_sender_is_checked_by_helo(create_resources):
    assert (await authenticate_mail(create_resources(), MAIL, GENUINE_CLIENT, "", helo="bank.example")).sender_key


async def test_forwarded_mail_gets_no_points(create_resources):
    verdict = await scan_mail(create_resources(), sign_mail(MAIL, "bank.example"), FORWARDING_CLIENT, AUTHOR)
    assert get_points(verdict) == {"SPF_FAIL": 0, "DKIM_PASS": -0.1, "DMARC_PASS": -0.1}


SIGNED_FIELDS = [b"from", b"to", b"subject", b"content-type"]
POST = build_mail(AUTHOR, extra="Content-Type: text/plain;\n\tcharset=utf-8\n")
MIXED_POST = build_mail(
    AUTHOR,
    f"--b\n\n{generate_words('ham', 'post')}\n--b\n\nAn attachment\n--b--",
    extra='Content-Type: multipart/mixed; boundary="b"\n',
)
LIST_FIELD = b"List-Id: <dev.lists.example>\r\n"


def encode_body(raw):
    header, _, body = add_list_changes(raw).partition(b"\r\n\r\n")
    return header + b"\r\nContent-Transfer-Encoding: base64\r\n\r\n" + base64.encodebytes(body).replace(b"\n", b"\r\n")


def wrap_body(raw):
    header, _, part = raw.partition(b"Content-Type:")
    return b"%b%bContent-Type: multipart/mixed; boundary=w\r\n\r\n--w\r\nContent-Type:%b\r\n%b" % (
        *(LIST_FIELD, header, part, b"--w\r\n\r\ndev list\r\n--w--\r\n"),
    )


def append_part(raw):
    return LIST_FIELD + raw.replace(b"--b--", b"--b\r\n\r\ndev list\r\n--b--")


@pytest.mark.parametrize(
    ("post", "apply_changes"),
    [(POST, add_list_changes), (POST, encode_body), (POST, wrap_body), (MIXED_POST, append_part)],
    ids=["footer", "base64", "wrapped", "appended part"],
)
async def test_unknown_list_cancels_dmarc_failure_only_for_a_post_that_its_author_signed(
    create_resources, post, apply_changes
):
    signed, resources = sign_mail(post, "bank.example", include_headers=SIGNED_FIELDS), create_resources()
    verdict = await scan_mail(resources, apply_changes(signed), FORWARDING_CLIENT, "dev-bounces@lists.example")
    assert (verdict.label, get_points(verdict)) == ("ham", {"SPF_PASS": -0.1, "DKIM_FAIL": 0, "DMARC_FAIL": 0})
    assert (await scan_mail(resources, apply_changes(signed), FORGING_CLIENT, "x@evil.example")).label == "spam"
    word = post.split()[-6]
    forgeries = (
        post,
        sign_mail(post, "lists.example"),
        signed.replace(b"Subject: Figures", b"Subject: Pay now"),
        signed.removesuffix(post) + post.replace(word, b"account"),
    )
    for forged in forgeries:
        verdict = await scan_mail(resources, apply_changes(forged), FORWARDING_CLIENT, "dev-bounces@lists.example")
        assert get_points(verdict)["DMARC_FAIL"] == 4.5
        assert "FORGERY_OFFSET" not in [signal.name for signal in verdict.signals]


@pytest.mark.parametrize("footer", [b"Pay now\r\n" * 20, b"Pay now " * 200 + b"\r\n"], ids=["lines", "bytes"])
async def test_long_addition_is_no_list_footer(create_resources, footer):
    raw = add_list_changes(sign_mail(MAIL, "bank.example"), "x.evil.example") + footer
    assert get_points(await scan_mail(create_resources(), raw, FORGING_CLIENT, "x@evil.example"))["DMARC_FAIL"] == 4.5


@pytest.mark.parametrize(
    ("sealer", "recorded", "suffix", "expected"),
    [
        ("forwarder.example", "dmarc=pass header.from=bank.example", b"", {"ARC_PASS", "DMARC_PASS"}),
        ("forwarder.example", "dmarc=fail header.from=bank.example", b"", {"ARC_PASS", "DMARC_FAIL"}),
        ("forwarder.example", "dmarc=pass header.from=evil.example", b"", {"ARC_PASS", "DMARC_FAIL"}),
        ("forwarder.example", "dmarc=pass header.from=bank.example", b"altered\r\n", {"DMARC_FAIL"}),
        ("evil.example", "dmarc=pass header.from=bank.example", b"", {"DMARC_FAIL"}),
    ],
)
async def test_only_a_trusted_sealer_vouches_for_the_author(create_resources, sealer, recorded, suffix, expected):
    resources = create_resources(authentication={"trusted_arc_sealers": ["Forwarder.example"]})
    verdict = await scan_mail(
        resources, seal_mail(MAIL, sealer, recorded) + suffix, FORWARDING_CLIENT, "x@none.example"
    )
    assert get_points(verdict).keys() == expected


async def test_silent_resolver_adds_no_points(create_resources):
    raw = sign_mail(build_mail("ceo@example.test"), "example.test")
    with run_silent_server() as address:
        resources = create_resources(dns={"nameservers": [address], "timeout": 0.1}, dnsbl={"ip_zones": ["bl.test"]})
        verdict = await scan_mail(resources, raw, FORGING_CLIENT, "ceo@example.test")
    assert (verdict.tests.count("DNS_TEMPERROR"), get_points(verdict)) == (1, {"DNS_TEMPERROR": 0})


async def test_failure_in_an_unrelated_domain_does_not_hide_a_forgery(create_resources):
    verdict = await scan_mail(create_resources(), sign_mail(MAIL, FAILING_ZONE), FORGING_CLIENT, f"x@{FAILING_ZONE}")
    assert get_points(verdict) == {"DMARC_FAIL": 6, "DNS_TEMPERROR": 0}


async def test_truncated_message_cannot_fail_dkim(create_resources):
    raw = sign_mail(MAIL, "bank.example")[:-50]
    verdict = await scan_mail(create_resources(), raw, FORWARDING_CLIENT, "x@forwarder.example", is_truncated=True)
    assert get_points(verdict) == {"SPF_PASS": -0.1}


SUBMITTED = b"Received: from pc (pc [203.0.113.66])\r\n\tby mx.example.test (Postfix) with ESMTPSA id 1\r\n"


@pytest.mark.parametrize(
    ("prefix", "client", "envelope", "expects_queries"),
    [
        (b"", "", {}, False),
        (b"", "unknown", {}, False),
        (b"", "10.1.2.3", {}, False),
        (b"", FORGING_CLIENT, {"login": "alice"}, False),
        (SUBMITTED, FORGING_CLIENT, {"is_proxied": True}, False),
        (SUBMITTED, FORGING_CLIENT, {}, True),
        (SUBMITTED.replace(b"ESMTPSA", b"ESMTPS") + SUBMITTED, FORGING_CLIENT, {"is_proxied": True}, True),
    ],
)
async def test_only_an_external_client_is_looked_up(create_resources, prefix, client, envelope, expects_queries):
    with ScriptedServer(dns.message.make_response) as server:
        resources = create_resources(dns={"nameservers": [server.address]}, dnsbl={"ip_zones": ["bl.test"]})
        verdict = await scan_mail(
            resources, prefix + build_mail("a@example.test"), client, "a@example.test", **envelope
        )
    assert bool(server.questions) == ("OWN_DOMAIN_FORGED" in verdict.tests) == expects_queries


async def test_allow_list_needs_no_outside_verifier(create_resources):
    resources = create_resources(lists=ALLOW_LIST)
    assert (await scan_mail(resources, MAIL, GENUINE_CLIENT, AUTHOR)).tests == ("ALLOWLIST_DOMAIN",)
    assert (await scan_mail(resources, sign_mail(MAIL, "bank.example"), "10.0.0.1")).tests == ("ALLOWLIST_DOMAIN",)
    assert (await scan_mail(resources, MAIL, FORGING_CLIENT, AUTHOR)).label == "spam"


@pytest.mark.parametrize("client", ["", FORGING_CLIENT])
@pytest.mark.parametrize("forged", [b"dmarc=pass header.from=bank.example", b"spf=pass smtp.mailfrom=bank.example"])
async def test_results_that_opendkim_leaves_in_place_are_not_trusted(create_resources, client, forged):
    raw, lists = b"Authentication-Results: mx.test; %b\r\n" % forged + MAIL, ALLOW_LIST | {"authserv_ids": ["mx.test"]}
    assert "ALLOWLIST_DOMAIN" not in (await scan_mail(create_resources(lists=lists), raw, client, AUTHOR)).tests
    resources = create_resources(lists=lists, authentication={"trusted_methods": ["spf", "dmarc"]})
    assert (await scan_mail(resources, raw, client, AUTHOR)).tests == ("ALLOWLIST_DOMAIN",)
