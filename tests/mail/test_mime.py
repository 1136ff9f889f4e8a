import base64
import quopri

import pytest

from mailfilter.mail import mime
from mailfilter.mail.content import extract_content
from mailfilter.mail.decoding import decode_words, parse_parameters
from mailfilter.mail.mime import parse_message
from tests.harness.samples import build_multipart


def read_text(raw):
    return extract_content(parse_message(raw)).text


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("gb2312", "gbk", "朱镕基 会议"),
        ("ks_c_5601-1987", "cp949", "똠방각하 회의"),
        ("iso-8859-8-i", "iso8859-8", "שלום עולם"),
        ("windows-874", "cp874", "สวัสดี"),
        ("x-sjis", "cp932", "①番の会議"),
        ("ISO-8859-1", "cp1252", "“œuvre” for 5 €"),
        ("iso-2022-jp", "iso2022_jp", "会議の予定"),
        ("cp932", "cp932", "①番の会議"),
        ("cp936", "gbk", "朱镕基 会议"),
        ("cp949", "cp949", "똠방각하 회의"),
        ("gb2312", "gb18030", "会议 😀 ß"),
        ("ISO-2022-KR", "iso2022_kr", "회의 일정"),
        ("iso-2022-jp-2", "iso2022_jp_2", "会議 회의"),
        ("hz-gb-2312", "hz", "会议"),
        ("", "cp1251", "Завтра утром мы встречаемся в библиотеке, чтобы обсудить новый план работы."),
        ("punycode", "ascii", "plain-text"),
        ("utf-7", "utf-7", "Grüße"),
        ("utf-16", "utf-16", "Grüße"),
        ("us-ascii", "utf-8", "Grüße"),
        ("no-such-charset", "utf-8", "Grüße"),
        ("", "utf-8", "Grüße"),
    ],
)
def test_charsets_give_the_same_text_as_utf8(label, codec, text):
    head = f'Content-Type: text/plain; charset="{label}"\nContent-Transfer-Encoding: base64\n\n'
    assert read_text(head.encode() + base64.encodebytes(text.encode(codec))) == text


@pytest.mark.parametrize(
    ("encoding", "body", "text"),
    [
        ("quoted-printable", quopri.encodestring("déjà vu ".encode() * 20), ("déjà vu " * 20).strip()),
        ("quoted-printable", b"hel= \nlo=\t\r\n!", "hello!"),
        ("(a (nested) comment) base64", b"aGk=", "hi"),
        ("base64", b"aGVs bG8g d29y bGQs IGFn YWlu", "hello world, again"),
        ("BASE64", b"aGVsbG8gd29ybGQ", "hello world"),
        ("base64", b"aGVsbG8g\n!!*d29y\nbGQ=\n", "hello world"),
        ("base64", b"aGVsbG8=\nIHdvcmxk\nQ", "hello world"),
        ("base64", b"aGVsbG8=\nposted to the list\n", "hello\nposted to the list"),
        ("base64", b"this was never encoded\n", "this was never encoded"),
        ("8bit; odd", b"plain", "plain"),
    ],
)
def test_transfer_encodings_even_broken(encoding, body, text):
    assert read_text(b"Content-Transfer-Encoding: %b\n\n%b" % (encoding.encode(), body)) == text


@pytest.mark.parametrize(
    ("raw", "decoded"),
    [
        ("=?utf-8?q?caf=C3?= =?UTF-8?q?=A9_au_lait?=", "café au lait"),
        ("Re: =?iso-8859-1?B?R3L832U?= now", "Re: Grüße now"),
        ("=?utf-8*en?q?a?= b =?utf-8?q?c?=", "a b c"),
        ("=?broken", "=?broken"),
    ],
)
def test_encoded_words(raw, decoded):
    assert decode_words(raw) == decoded


def test_parameters_in_sections():
    assert parse_parameters("attachment; filename*1*=e.pdf; filename*0*=utf-8''r%C3%A9sum")["filename"] == "résume.pdf"


@pytest.mark.parametrize(
    "raw",
    [
        b"Content-Type: multipart/mixed; boundary=absent\n\nstill here\n",
        b"Content-Type: multipart/mixed\n\n--other\nContent-Type: text/plain\n\nstill here\n--other--\n",
        b"Content-Type: text/plain\nContent-Type: multipart/mixed; boundary=b\n\n--b\n\nstill here\n--b--\n",
        b"Content-Type: multipart/mixed; boundary=b\n\n--b\n\nstill here\n",
        b"Content-Type: nonsense\n\nstill here\n",
        b"Subject: no blank line\nstill here\n",
        b"\xef\xbb\xbfSubject: mark\n\nstill here\n",
        b"From a@example.org Mon Jan  1 00:00:00 2024\nSubject: x\n\nstill here\n",
        b'Subject: \xff\xfe raw\nTo: "lone\nMessage-ID: <[x]@[y]>\n\nstill here\n',
        b"Content-Type: message/rfc822\n\nSubject: inner\n\nstill here\n",
        b'Content-Type: multipart/mixed; boundary=" a  b"\n\n-- a  b\n\nstill here\n-- a  b--\n',
        b"Content-Type: (a) multipart/mixed (b); boundary=b (c)\n\n--b\n\nstill here\n--b--\n",
        b"Content-Type: multipart/mixed; boundary=b(1)\n\n--b(1)\n\nstill here\n--b(1)--\n",
        b"Content-Type: multipart/mixed; boundary=b\n\n--b--1\n--b\n\nstill here\n--b--\n",
        b"Content-Type: multipart/*; boundary=b\n\n--b\n\nstill here\n--b--\n",
        b"Content-Type: message/partial; number=1\n\nSubject: inner\n\nstill here\n",
        b"  \n\nSubject: after blank lines\n\nstill here\n",
        b"still here",
    ],
)
def test_broken_structure_is_still_read(raw):
    assert read_text(raw) == "still here"
    assert parse_message(raw.replace(b"\n", b"\r\n")) == parse_message(raw)


def test_a_boundary_that_begins_another_does_not_split_it():
    inner = b"Content-Type: multipart/alternative; boundary=sep2\r\n\r\n--sep2\r\n\r\none\r\n--sep2--"
    assert read_text(build_multipart(inner, b"\r\ntwo")).split() == ["one", "two"]


def test_text_behind_a_large_image_is_read_and_the_image_is_not_kept():
    image = (
        b'Content-Type: image/png; name="a.png"\r\nContent-Transfer-Encoding: base64\r\n\r\n' + b"QUJD\r\n" * 500_000
    )
    message = parse_message(build_multipart(image, b"\r\nbehind it"))
    assert [(p.content_type, p.filename, p.text) for p in message.parts] == [
        ("image/png", "a.png", ""),
        ("text/plain", "", "behind it"),
    ]


def test_long_text_is_sampled_at_same_offsets_for_both_line_ends():
    raw = b"Subject: long\n\n" + b"".join(b"line %d\n" % number for number in range(50_000))
    assert len(read_text(raw)) <= mime.MAX_PART_BYTES
    assert read_text(raw) == read_text(raw.replace(b"\n", b"\r\n"))


def test_ciphertext_is_no_text():
    raw = b"\nbefore\n-----BEGIN PGP MESSAGE-----\n\nhQEMA0viagra\n-----END PGP MESSAGE-----\nafter\n"
    assert read_text(raw).split() == ["before", "after"]


def test_pgp_begin_line_does_not_drop_prose():
    assert read_text(b"\n-----BEGIN PGP MESSAGE-----\nstill here\n-----END PGP MESSAGE-----").startswith("still here")


@pytest.mark.parametrize(
    "text",
    ["Très chère Hélène, voilà où ça se passe.", "Perché è così? Però più tardi sarà già lì.", "Señor, ¿qué año?"],
)
def test_unlabelled_western_text_is_not_read_as_central_european(text):
    assert read_text(b"Subject: x\n\n" + text.encode("cp1252")) == text


def test_meta_element_in_plain_text_is_not_obeyed():
    assert read_text("Subject: x\n\n<meta charset=koi8-r> Grüße".encode()).endswith("Grüße")


def test_meta_element_gives_charset():
    assert read_text(b"Content-Type: text/html\n\n<meta charset=koi8-r>" + "да".encode("koi8-r")) == "да"


@pytest.mark.parametrize("codec", ["koi8-r", "utf-8"])
def test_raw_subject_is_utf8_or_in_body_charset(codec):
    raw = "Subject: Скидки\nContent-Type: text/plain; charset=koi8-r\n\n".encode(codec)
    assert extract_content(parse_message(raw)).subject == "Скидки"


def test_invalid_byte_does_not_override_declared_charset():
    assert read_text(b"Content-Type: text/plain; charset=utf-8\n\n\xe9 " + "да".encode()) == "\ufffd да"


def test_links_name_the_real_host():
    raw = b'Content-Type: text/html\n\n<a href="https://bank.example@evil.example/x">http://shown.example/</a>'
    assert extract_content(parse_message(raw)).link_hosts == ["evil.example", "shown.example"]


def test_a_plain_alternative_is_hidden_by_its_html():
    content = extract_content(
        parse_message(build_multipart(b"\r\nplain", b"Content-Type: text/html\r\n\r\n<p>rich", kind="alternative"))
    )
    assert (content.text, content.hidden) == ("rich", "plain")


def test_essential_fields_are_read_beyond_header_limit():
    content = extract_content(
        parse_message(b"X: y\n" * 5000 + b"Subject: late\nContent-Transfer-Encoding: base64\n\naGk=\n")
    )
    assert (content.subject, content.text) == ("late", "hi")


def test_a_bare_cr_reads_as_postfix_would_pass_it_on():
    assert parse_message(b"Subject: a\rb\r\n\r\none\rtwo\r\n") == parse_message(b"Subject: a b\n\none two\n")


@pytest.mark.parametrize("filler", [b"A", b"-"])
def test_a_boundary_is_found_at_any_distance(filler):
    for size in (*range(16_300, 16_400), *range(32_700, 32_780), 100_000):
        attachment = b"Content-Type: image/png\r\n\r\n" + filler * size
        assert [part.text for part in parse_message(build_multipart(attachment, b"\r\nafter")).parts] == ["", "after"]
