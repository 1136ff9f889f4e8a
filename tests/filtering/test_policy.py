import asyncio

import pytest

from mailfilter.classifier import model_file
from mailfilter.filtering import pipeline
from mailfilter.filtering.checks.gtube import GtubeSignal
from mailfilter.filtering.context import Envelope
from mailfilter.filtering.pipeline import create_context
from mailfilter.filtering.policy import Action
from mailfilter.mail.message import Message
from mailfilter.mail.mime import parse_message
from mailfilter.services.check import check_message
from tests.harness.samples import GTUBE, SAMPLE_HAM, SAMPLE_SPAM, build_message, build_multipart, generate_words

TRUST_ALL_METHODS = {"trusted_methods": ["dkim", "spf", "dmarc"]}
ALLOW = {"allow": {"senders": ["Friend@example.org"], "domains": ["partner.example"]}, "authserv_ids": ["mx.test"]}


@pytest.mark.parametrize("model", [None, "starter"])
def test_gtube_scores_1000_with_any_model(create_scanner, model):
    scan = create_scanner(model and model_file.load_base_model(), policy={"reject_score": 15})
    for raw in (GTUBE, build_multipart(b"\r\nhello", b"\r\n" + GTUBE.partition(b"\r\n\r\n")[2])):
        verdict = scan(raw)
        assert (verdict.score, verdict.tests, scan.decide_action(raw).action) == (1000, ("GTUBE",), "reject")


def test_no_model_is_untrained(create_scanner):
    assert create_scanner(None)(SAMPLE_SPAM).tests == ("UNTRAINED", "UNSURE")


def test_a_failure_marks_that_message_alone(create_scanner):
    scan = create_scanner()
    expected = [scan(SAMPLE_SPAM), scan(GTUBE)]
    assert check_message(scan.resources, Message([], [None])).tests == ("SCAN_ERROR", "UNSURE")
    assert [scan(SAMPLE_SPAM), scan(GTUBE)] == expected


def test_a_failing_check_adds_no_points_and_leaves_the_others_in_force(create_scanner, monkeypatch):
    scan = create_scanner()
    expected = scan(SAMPLE_SPAM)
    monkeypatch.setattr(pipeline, "MESSAGE_CHECKS", [lambda context: 1 / 0, *pipeline.MESSAGE_CHECKS])
    verdict = scan(SAMPLE_SPAM)
    assert (verdict.label, verdict.score, verdict.tests) == ("spam", expected.score, ("SCAN_ERROR", *expected.tests))


async def test_a_check_may_wait(create_scanner, monkeypatch):
    async def run_check(context):
        await asyncio.to_thread(int)
        return [context.create_signal(GtubeSignal.GTUBE)]

    monkeypatch.setattr(pipeline, "MESSAGE_CHECKS", [run_check])
    context = create_context(create_scanner().resources, SAMPLE_HAM, parse_message(SAMPLE_HAM), Envelope())
    await pipeline.run_message_checks(context)
    assert [signal.name for signal in context.signals] == ["GTUBE"]


def test_a_failure_to_score_is_marked_and_not_quoted(create_scanner, monkeypatch, capfd):
    monkeypatch.setattr("mailfilter.filtering.pipeline.extract_content", lambda message: int("private words"))
    verdict = create_scanner()(SAMPLE_SPAM)
    assert (verdict.label, verdict.tests[0]) == ("unsure", "SCAN_ERROR")
    log = capfd.readouterr().err
    assert "event=scan_error error=ValueError" in log
    assert "private" not in log


@pytest.mark.parametrize(
    ("policy", "recipients", "can_reject", "action"),
    [
        ({}, ["b@x"], True, "tag"),
        ({"reject_score": 6}, ["b@x"], True, "reject"),
        ({"reject_score": 500}, ["b@x"], True, "tag"),
        ({"reject_score": 6}, ["b@x"], False, "tag"),
        ({"reject_score": 6}, ["b@x", "PostMaster@x"], True, "tag"),
        ({"reject_score": 6}, ["postmaster"], True, "tag"),
        ({"reject_score": 6}, ["abuse+web@x"], True, "tag"),
        ({"reject_score": 6, "never_reject_to": ["boss@x"]}, ["boss@x"], True, "tag"),
        ({"reject_score": 6, "never_reject_to": ["boss@x"]}, ["boss@y"], True, "reject"),
    ],
)
def test_when_spam_is_rejected(create_scanner, policy, recipients, can_reject, action):
    scan = create_scanner(policy=policy)
    assert scan.decide_action(SAMPLE_SPAM, [Action.REJECT] * can_reject, recipients=recipients).action == action
    assert scan.decide_action(SAMPLE_HAM, [Action.REJECT] * can_reject, recipients=recipients).action == "accept"


@pytest.mark.parametrize(
    ("sender", "results", "test"),
    [
        ("friend@example.org", ["mx.test; dkim=pass header.d=example.org"], "ALLOWLIST_SENDER"),
        (
            '"F, R" <friend@example.org>',
            ["mx.test 1;\n\tdmarc=pass (p=none) header.from=example.org"],
            "ALLOWLIST_SENDER",
        ),
        ("a@news.partner.example", ["MX.test; spf=pass smtp.mailfrom=b@partner.example"], "ALLOWLIST_DOMAIN"),
        ("friend@example.org", ["other; none", "mx.test; dkim=pass header.i=@example.org"], "ALLOWLIST_SENDER"),
        ("friend@example.org", [], None),
        ("friend@example.org", ["evil.test; dkim=pass header.d=example.org"], None),
        ("friend@example.org", ["mx.test; dkim=fail", "mx.test; dkim=pass header.d=example.org"], None),
        ("friend@example.org", ["mx.test; dkim=pass header.d=evil.test"], None),
        ("friend@example.org", ["mx.test; dkim=pass header.d=org"], None),
        ("friend@example.org", ["mx.test; spf=fail (; dkim=pass header.d=example.org )"], None),
        ("friend@example.org", ['mx.test; spf=none smtp.mailfrom="; dkim=pass header.d=example.org "@x'], None),
        ("a@evilpartner.example", ["mx.test; dkim=pass header.d=evilpartner.example"], None),
        ('"friend@example.org" <x@example.org>', ["mx.test; dkim=pass header.d=example.org"], None),
        ("friend@example.org, x@evil.test", ["mx.test; dkim=pass header.d=example.org"], None),
    ],
)
def test_an_allowed_sender_must_be_proven(create_scanner, sender, results, test):
    raw = build_message(
        generate_words("spam", 1), sender=sender, extra="".join(f"Authentication-Results: {r}\n" for r in results)
    )
    verdict = create_scanner(lists=ALLOW, authentication=TRUST_ALL_METHODS)(raw)
    assert (verdict.label, verdict.tests) == (("ham", (test,)) if test else ("spam", ()))
    assert create_scanner(lists={"allow": ALLOW["allow"]})(raw).label == "spam"


def test_the_envelope_sender_needs_proof_too(create_scanner):
    scan, proof = (
        create_scanner(lists=ALLOW, authentication=TRUST_ALL_METHODS),
        "Authentication-Results: mx.test; spf=pass smtp.mailfrom=partner.example\n",
    )
    assert scan(build_message(generate_words("spam", 1), extra=proof), sender="x@partner.example").tests == (
        "ALLOWLIST_DOMAIN",
    )
    assert scan(build_message(generate_words("spam", 1)), sender="x@partner.example").label == "spam"


def test_block_entries_and_networks(create_scanner):
    block = {"senders": ["bad@x.test"], "domains": ["junk.test"], "networks": ["192.0.2.0/24"]}
    scan = create_scanner(
        None, lists={"block": block, "allow": {"networks": ["2001:db8::/32"]}}, policy={"reject_score": 15}
    )
    assert scan(SAMPLE_HAM, sender="BAD@x.test").tests == ("BLOCKLIST_SENDER",)
    assert scan(build_message("hi", sender="a@mail.junk.test")).tests == ("BLOCKLIST_DOMAIN",)
    assert scan.decide_action(SAMPLE_HAM, client_address="192.0.2.9").action == "reject"
    assert scan(SAMPLE_SPAM, client_address="2001:db8::1").tests == ("ALLOWLIST_NETWORK",)
    assert scan(SAMPLE_HAM, client_address="198.51.100.1").tests[0] == "UNTRAINED"
