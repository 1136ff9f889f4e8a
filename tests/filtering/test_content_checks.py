import random

import pytest

from tests.harness.documents import build_part, build_zip
from tests.harness.evasions import build_html, build_plain, join_parts


@pytest.fixture
def list_tests(create_scanner):
    scan = create_scanner()
    return lambda entity: scan(b"From: news@shop.example\r\n" + entity).tests


def attach_file(name, data=b"data", content_type="application/octet-stream"):
    return join_parts("mixed", build_plain("See attached."), build_part(content_type, data, name))


@pytest.mark.parametrize(
    "name",
    [
        *("PO-4471.pdf.exe", "run.JS", "a.lnk", "disk.iso", "setup.exe. ", "scan.pdf      .html", "a\u202efdp.txt"),
        *("=?utf-8?b?YS5leGU=?=", "a" * 500 + ".scr"),
    ],
    ids=lambda name: ascii(name[-20:]),
)
def test_flags_dangerous_filename(list_tests, name):
    assert "DANGEROUS_ATTACHMENT" in list_tests(attach_file(name))


@pytest.mark.parametrize("name", ["report.pdf", "a.tar.gz", "report.pdf.zip", "example.com.xml", "page.html", "exe"])
def test_spares_ordinary_filename(list_tests, name):
    assert "DANGEROUS_ATTACHMENT" not in list_tests(attach_file(name))


def test_spares_attached_message_named_after_domain(list_tests):
    entity = attach_file("Invoice from shop.com", "Subject: a\n\nb", "message/rfc822")
    assert "DANGEROUS_ATTACHMENT" not in list_tests(entity)


@pytest.mark.parametrize("size", [10, 300_000, 300_001, 300_002])
@pytest.mark.parametrize(("member_name", "is_dangerous"), [("docs/scan.pdf.vbs", True), ("docs/scan.pdf", False)])
def test_judges_zip_by_member_names(list_tests, size, member_name, is_dangerous):
    archive = build_zip({member_name: b"a", "filler.bin": random.Random(0).randbytes(size)})
    assert ("DANGEROUS_ATTACHMENT" in list_tests(attach_file("a.zip", archive))) == is_dangerous


@pytest.mark.parametrize(
    ("url", "text"),
    [
        ("https://evil.example/login", "https://bank.example/login"),
        ("https://bank.example@evil.example/", "www.bank.example"),
        ("https://bank.example.evil.example/", "Sign in at <b>Bank</b>.com today"),
        ("https:\\\\evil.example\\@bank.example", "bank.example"),
        ("http://192.0.2.1/", "bank\u200b.ｃｏｍ"),
        ("https://shop.example/login", "bank.example"),
        ("https://click.evil.example/", "bank.example"),
    ],
)
def test_flags_link_that_shows_another_domain(list_tests, url, text):
    assert "DECEPTIVE_LINK" in list_tests(build_html(f'<a href="{url}">{text}</a>'))


@pytest.mark.parametrize(
    ("url", "text"),
    [
        ("https://login.bank.co.uk/", "www.bank.co.uk"),
        ("https://xn--bcher-kva.de/", "bücher.de"),
        ("https://u1.ct.sendgrid.net/ls/click?upn=a", "www.bank.example"),
        ("https://click.mailer.example/u/?qs=4f1c2a9be07d4c1188aa", "bank.example"),
        ("https://news.shop.example/r/4f1c2a9be07d4c1188aa", "bank.example"),
        ("https://code.example/", "README.md"),
        ("https://code.example/", "version 1.2 is out.Read more"),
        ("https://code.example/", "pat.lee@bank.example"),
        ("mailto:pat@code.example", "bank.example"),
    ],
)
def test_spares_honest_link(list_tests, url, text):
    assert "DECEPTIVE_LINK" not in list_tests(build_html(f'<a href="{url}">{text}</a>'))
