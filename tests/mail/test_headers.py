import email
import email.policy

import pytest

from mailfilter import __version__
from mailfilter.classifier.model import Evidence
from mailfilter.filtering.verdict import Label, Verdict
from mailfilter.mail.headers import HeaderEdits, apply_header_edits


@pytest.mark.parametrize(
    ("raw", "kept"),
    [
        (b"X-Spam-Flag: NO\r\nA: 1\r\n\r\nbody\r\n", b"A: 1\r\n\r\nbody\r\n"),
        (b"A: 1\r\nx-SPAM-status : No,\r\n\tmore\r\nX-Spam-Level:\r\nB: 2\r\n\r\n", b"A: 1\r\nB: 2\r\n\r\n"),
        (b"X-Spam-Score: 1\r\nA: 1\r\nX-Spam-Report: x\r\nX-Spam-Checker-Version: y\r\n\r\nb", b"A: 1\r\n\r\nb"),
        (b"A: 1\r\nX-Spam-Flag: YES\r\n", b"A: 1\r\n"),
        (b"X-Spam-Prev-Subject: x\r\n\r\nX-Spam-Flag: YES\r\n", b"X-Spam-Prev-Subject: x\r\n\r\nX-Spam-Flag: YES\r\n"),
        (b"\r\nX-Spam-Flag: body\r\n\r\n", b"\r\nX-Spam-Flag: body\r\n\r\n"),
        (b" Yes\r\n", b"\r\n Yes\r\n"),
        (b"", b""),
        (b"A: 1\rX-Spam-Flag: NO\rX-Spam-Level:\rB: 2\r\rbody\r", b"A: 1\rX-Removed:\rX-Removed:\rB: 2\r\rbody\r"),
        (b"X-Spam-Flag: NO\rFrom: hidden\r\n\r\n", b"X-Removed:\rFrom: hidden\r\n\r\n"),
        (b"A: 1\rX-Spam-Flag: NO\r\n\r\nb", b"A: 1\r\n\r\nb"),
        (b"A: 1\r\rx-spam-flag: NO\n more\nX-Spam-Level: *\nB: 2\n\n", b"A: 1\nB: 2\n\n"),
        (b"A: 1\r\n\rX-Spam-Flag: NO\r\nB: 2\r\n\r\n", b"A: 1\r\nB: 2\r\n\r\n"),
        (b"\rX-Spam-Flag: NO\r\nB: 2\r\n\r\n", b"B: 2\r\n\r\n"),
    ],
)
def test_only_verdict_headers_are_removed(raw, kept):
    assert b"".join(apply_header_edits(raw, HeaderEdits([("Ours", "a\n\tb")]))) == b"Ours: a\r\n\tb\r\n" + kept


def test_spam_has_spamassassins_headers():
    assert Verdict(Label.SPAM, 7.34, 5.0, 0.99, ("A", "B"), evidence=(Evidence("pills", 1.26),)).format_headers() == [
        ("X-Spam-Status", "Yes, score=7.3 required=5.0 tests=A,B version=" + __version__),
        ("X-Spam-Level", "*******"),
        ("X-Spam-Flag", "YES"),
        ("X-Spam-Report", "probability=0.990 tests=A,B\n\t* +1.3 pills"),
    ]


@pytest.mark.parametrize(("score", "shown"), [(4.97, "4.9"), (5.0, "4.9"), (-0.01, "0.0"), (-3.26, "-3.3")])
def test_other_mail_never_shows_the_threshold(score, shown):
    headers = dict(Verdict(Label.HAM, score, 5.0, 0.1, ()).format_headers())
    assert headers["X-Spam-Status"].startswith(f"No, score={shown} required=5.0 tests=none ")
    assert list(headers) == ["X-Spam-Status", "X-Spam-Level"]


def test_evidence_cannot_add_a_header_line():
    injection = Evidence("a\r\nBcc: x\0=?utf-8?q?é" + "z" * 5000, 1.0)
    headers = dict(Verdict(Label.SPAM, 1000, 5.0, 1, (), evidence=(injection,)).format_headers())
    lines = headers["X-Spam-Report"].split("\n\t")
    assert len(lines) == 2
    assert all(line.isascii() and line.isprintable() and len(line) < 78 for line in lines)
    assert headers["X-Spam-Level"] == "*" * 50


def apply_edits(raw, **edits):
    return b"".join(apply_header_edits(raw, HeaderEdits([], **edits)))


@pytest.mark.parametrize("tag", ["[SPAM]", "***SPAM***", "[Спам]", "[迷惑メールの可能性があります]"])
@pytest.mark.parametrize(
    ("field", "subject"),
    [
        (b"Subject: hello\r\n", "hello"),
        (b"SUBJECT:hello\r\n there\r\n", "hello there"),
        (b"Subject:\r\n hello\r\n", "hello"),
        (b"Subject: =?utf-8?q?Gr=C3=BC=C3=9Fe?=\r\n", "Grüße"),
        (b"Subject: =?utf-8?q?%b?=\r\n =?utf-8?q?b?=\r\n" % (b"a" * 55), "a" * 55 + "b"),
        (b"Subject: \r\n", ""),
        (b"", ""),
    ],
)
def test_subject_tag_decodes_correctly_and_is_idempotent(tag, field, subject):
    tagged = apply_edits(b"A: 1\r\n" + field + b"B: 2\r\n\r\nSubject: body\r\n", subject_tag=tag)
    message = email.message_from_bytes(tagged, policy=email.policy.default)
    assert message.get_all("subject") == [f"{tag} {subject}".strip()]
    assert (message["a"], message["b"], message.get_payload()) == ("1", "2", "Subject: body\r\n")
    assert all(len(line) <= 76 and b"\n" not in line for line in tagged.split(b"\r\n"))
    assert apply_edits(tagged, subject_tag=tag) == tagged


@pytest.mark.parametrize(
    ("subject", "is_changed"),
    [(b"Re: SPAM x", False), (b"=?utf-8?q?SPAM_x?=", False), (b"SPAMMER", True), (b"about SPAM", True)],
)
def test_existing_subject_tag_is_recognized_only_as_prefix(subject, is_changed):
    raw = b"Subject: %b\r\n\r\n" % subject
    assert (apply_edits(raw, subject_tag="SPAM") != raw) == is_changed


@pytest.mark.parametrize(
    ("value", "is_removed"),
    [
        (b" mx.test; dmarc=pass", True),
        (b"\r\n\tMX.Test 1;\r\n dmarc=pass", True),
        (b' (a (nested\\)) comment) "mx.test"; none', True),
        (b" mx.test/4XkQ2z1; dkim=pass", True),
        (b" (%b) mx.test; none" % (b"x" * 9000), True),
        (b" mx.test.example; none", False),
        (b" other.test (mx.test); dkim=pass header.d=mx.test", False),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_removes_authentication_results_under_own_id(value, is_removed):
    raw = b"A: 1\r\nauthentication-results:%b\r\nB: 2\r\n\r\n" % value
    assert apply_edits(raw, authserv_id="mx.test") == (b"A: 1\r\nB: 2\r\n\r\n" if is_removed else raw)
    assert apply_edits(raw) == raw
