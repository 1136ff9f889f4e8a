import base64
import os
import signal
import subprocess

import pytest

from mailfilter.mail import pdf
from mailfilter.mail.content import Attachment, Link, extract_content
from mailfilter.mail.mime import parse_message
from mailfilter.mail.reduction import reduce_message
from tests.harness.documents import build_part, build_pdf
from tests.harness.evasions import BURIED_SPAM, HIDDEN_HAM, build_html, build_plain, join_parts
from tests.harness.samples import generate_words

SPAM, HAM = "claim your prize", generate_words("ham", 0, 500) + " committee"


def read_content(raw):
    return extract_content(parse_message(raw))


@pytest.mark.parametrize("name", HIDDEN_HAM)
def test_hidden_ham_is_not_visible_text(name):
    assert read_content(HIDDEN_HAM[name](SPAM, HAM)).text == SPAM


@pytest.mark.parametrize("name", BURIED_SPAM)
def test_buried_spam_is_read(name):
    content = read_content(BURIED_SPAM[name](SPAM, HAM))
    assert SPAM in f"{content.text} {content.doubtful_text}"
    assert "committee" not in f"{content.text} {content.doubtful_text}"


@pytest.mark.parametrize("build_entity", [build_plain, build_html])
@pytest.mark.parametrize("word_count", [100_000, 1_000_000])
def test_reads_end_of_oversized_part(build_entity, word_count):
    content = read_content(build_entity("word " * word_count + SPAM))
    assert f"{content.text} {content.doubtful_text}".strip().endswith(SPAM)


def test_omitted_style_sheet_makes_all_text_doubtful():
    filler = "<p>word</p>" * 20_000
    content = read_content(build_html(f"<p class=a>{HAM}</p>{filler}<style>.a{{display:none}}</style>{filler}"))
    assert content.text == ""
    assert "committee" in content.doubtful_text


def test_plain_alternative_of_image_only_html_is_doubtful():
    content = read_content(join_parts("alternative", build_plain("plain"), build_html("<img src=a>")))
    assert (content.text, content.doubtful_text) == ("", "plain")


@pytest.mark.parametrize(
    "last_part", [build_html(""), build_part("text/x-amp-html", "amp"), build_part("image/png", "a")]
)
def test_skips_alternative_that_is_not_displayable(last_part):
    assert read_content(join_parts("alternative", build_plain("plain"), last_part)).text == "plain"


def test_hidden_text_of_blank_page_is_doubtful():
    content = read_content(build_html(f"<style>@media (min-width:600px){{p{{display:none}}}}</style>Hi<p>{HAM}"))
    assert (content.text, content.doubtful_text) == ("Hi", HAM)


def test_lone_attachment_is_the_body():
    assert read_content(build_part("text/html", f"<p>{SPAM}", "a.html")).text == SPAM


def test_reads_folded_calendar_description():
    invitation = build_part("text/calendar", 'BEGIN:VEVENT\r\nDESCRIPTION;ALTREP="cid:a":one\\, t\r\n wo\\nthree\r\n')
    content = read_content(join_parts("alternative", build_plain("Invitation"), invitation))
    assert (content.text, content.doubtful_text) == ("Invitation", "one, two\nthree")


@pytest.mark.parametrize("options", [[], ["-stream"]], ids=["DER", "BER"])
def test_reads_opaque_signed_message(tmp_path, options):
    def run_openssl(*arguments, data=None):
        return subprocess.run(["openssl", *arguments], input=data, cwd=tmp_path, capture_output=True, check=True).stdout

    run_openssl(*"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a -keyout k -out c".split())  # noqa: SIM905
    entity = build_plain(HAM * 3)
    assert (
        read_content(
            run_openssl("cms", "-sign", "-nodetach", "-signer", "c", "-inkey", "k", *options, data=entity)
        ).text
        == HAM * 3
    )
    assert read_content(run_openssl("cms", "-encrypt", *options, "c", data=entity)).text == ""


def attach_pdf(body, data):
    return join_parts("mixed", build_plain(body), build_part("application/octet-stream", data, "a.PDF"))


@pytest.fixture
def long_wall_timeout(monkeypatch):
    """On a loaded machine, only the CPU timeout is repeatable."""
    monkeypatch.setattr(pdf, "_WALL_TIMEOUT_SECONDS", 60)


def test_reads_pdf_only_when_body_is_short(long_wall_timeout):
    content = read_content(attach_pdf("See attached.", build_pdf(SPAM, "https://pay.example/a")))
    assert content.doubtful_text.split() == [*SPAM.split(), "https://pay.example/a"]
    assert content.link_hosts == ["pay.example"]
    assert read_content(attach_pdf(HAM, build_pdf(SPAM))).doubtful_text == ""


def spin_forever(*_):
    while True:
        pass


@pytest.mark.parametrize(
    "fault", [lambda *_: os.kill(os.getpid(), signal.SIGKILL), spin_forever], ids=["crash", "loop"]
)
def test_pdf_reader_fault_loses_only_that_pdf(monkeypatch, long_wall_timeout, fault):
    raw = attach_pdf("See attached.", build_pdf(SPAM))
    with monkeypatch.context() as patch:
        patch.setattr(pdf, "_read_pages", fault)
        content = read_content(raw)
    assert (content.text, content.doubtful_text) == ("See attached.", "")
    assert SPAM in read_content(raw).doubtful_text


def test_invalid_pdf_has_no_text():
    assert read_content(attach_pdf("See attached.", b"%PDF-1.4 nonsense")).doubtful_text == ""


def test_lists_author_links_and_attachments():
    html = build_html('<a href="HTTPS://Bücher.example./a">our <b>shop</b></a><img src="//cdn.example/a">')
    content = read_content(
        b"From: Pat <Pat@Example.org>\r\n" + join_parts("mixed", html, build_part("image/png", "", "a.png"))
    )
    assert (content.author.display_name, content.author.address) == ("Pat", "pat@example.org")
    assert content.links == [Link("HTTPS://Bücher.example./a", "xn--bcher-kva.example", "our shop")]
    assert content.link_hosts == ["xn--bcher-kva.example", "cdn.example"]
    assert content.attachments == [Attachment("a.png", "image/png")]


@pytest.mark.parametrize("name", ["nested alternative", "attached ham", "attached message", "PDF attachment"])
def test_reduced_message_has_same_content(name, long_wall_timeout):
    image = os.urandom(100_000)
    raw = b"Subject: a\r\n" + join_parts(
        "x", (HIDDEN_HAM | BURIED_SPAM)[name](SPAM, HAM), build_part("image/png", image, "a")
    )
    reduced = reduce_message(raw)
    assert base64.encodebytes(image)[:70] not in reduced
    assert reduce_message(reduced) == reduced
    assert read_content(reduced) == read_content(raw)


def test_reduced_message_is_bounded():
    assert len(reduce_message(join_parts("mixed", *[build_plain("word " * 200_000)] * 5))) < 1_100_000
