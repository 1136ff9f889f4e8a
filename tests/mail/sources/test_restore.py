import base64

import pytest

from mailfilter.mail.sources.restore import extract_forwarded, restore_message
from tests.harness.samples import build_message, build_multipart

ORIGINAL = build_message("café\n--other\nlast line", "Your  request")
TEXT_PART = b"Content-Type: text/plain\r\n\r\nplease see"
ATTACHED_PART = b"Content-Type: message/rfc822\r\n\r\n" + ORIGINAL


@pytest.mark.parametrize(
    "tag",
    [
        *("***SPAM***", "*****SPAM*****", "*** SPAM ***", "***SPAM(5.2)***", "[SPAM]", "[Spam 7.3]", "{Spam?}"),
        *("SPAM:", "[Suspected Spam]", "[!! SPAM]", "[SPAM] ***SPAM***", "[SPAM]\r\n", "=?utf-8?q?=5BSPAM=5D_?="),
        *("[Werbung]", "=?utf-8?q?=E2=9A=A0?="),
    ],
)
def test_strips_subject_tag(tag):
    tagged = ORIGINAL.replace(b"Subject: ", f"Subject: {tag} ".encode())
    assert restore_message(tagged, ["[Werbung] ", "⚠"]) == (ORIGINAL, True)


def test_strips_tag_inside_encoded_word():
    tagged = build_message("text", "=?utf-8?q?***SPAM***_caf=C3=A9=0Aau_lait?=")
    assert restore_message(tagged) == (build_message("text", "café au lait"), True)


def test_tag_quoted_in_reply_is_stripped_but_is_no_verdict():
    assert restore_message(build_message("text", "Re: [SPAM] hi")) == (build_message("text", "Re: hi"), False)


@pytest.mark.parametrize("subject", ["Spam: a history", "[spamassassin-users] hi", "about [SPAM] tags", "ADVICE", ""])
def test_keeps_other_subjects(subject):
    raw = build_message("Subject: [SPAM] quoted\nX-Spam-Flag: YES", subject, extra="X-Spam-Status: No, BAYES_00\n")
    assert restore_message(raw, ["ADV"]) == (raw, False)


@pytest.mark.parametrize(
    "header", ["X-Spam-Flag: YES", "x-spam: Yes", "X-Spam-Status: Yes, score=6", "X-Bogosity: Spam, tests=bogofilter"]
)
def test_detects_verdict_header(header):
    assert restore_message(build_message("text", extra=f"{header}\n")).was_flagged


@pytest.mark.parametrize("content_type", [b"message/rfc822", b"text/plain"])
def test_unwraps_spamassassin_report(content_type):
    report = build_multipart(TEXT_PART, b"Content-Type: %b; x-spam-type=original\r\n\r\n%b" % (content_type, ORIGINAL))
    assert restore_message(report) == (ORIGINAL, True)


def test_extracts_each_forwarded_message():
    headers = b"Content-Type: application/octet-stream; name=a.eml\r\nContent-Transfer-Encoding: base64\r\n\r\n"
    forward = build_multipart(TEXT_PART, ATTACHED_PART, headers + base64.encodebytes(ORIGINAL))
    assert extract_forwarded(forward) == [ORIGINAL, ORIGINAL]
    assert restore_message(forward) == (forward, False)


@pytest.mark.parametrize(
    "raw",
    [
        ORIGINAL,
        build_multipart(TEXT_PART, ATTACHED_PART, kind="report"),
        build_multipart(TEXT_PART + b" more" * 500, ATTACHED_PART),
        build_multipart(ATTACHED_PART, b"Content-Type: application/pdf\r\n\r\ndata"),
    ],
    ids=["plain", "bounce", "long text", "other attachment"],
)
def test_keeps_message_that_is_no_forward(raw):
    assert extract_forwarded(raw) == [raw]
