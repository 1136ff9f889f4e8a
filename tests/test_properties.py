import math
import re
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mailfilter.mail.headers import HeaderEdits, apply_header_edits
from mailfilter.mail.mime import parse_message
from mailfilter.mail.smtp_data import stuff_dots
from mailfilter.storage.records import Record
from tests.harness.clients import encode_milter_packet, encode_smtp_data
from tests.harness.readers import read_data, read_milter, read_spamd, split_at_offsets


def generate_token_bytes(*tokens):
    return st.lists(st.sampled_from(tokens) | st.binary(max_size=4), max_size=40).map(b"".join)


SPLIT_OFFSETS = st.lists(st.integers(0, 10_000), max_size=30)
LINES = generate_token_bytes(b"\r\n", b"\r\n", b"\r", b"\n", b".", b" ", b"A: b", b"X-Spam-Flag:", b"x-spam-level :")
MAIL = generate_token_bytes(
    *(b"\n", b"\n", b"\r\n", b"Subject: ", b"From: ", b"Date: 1 Jan 99999 1:1 +9999", b"--b\n", b"--b--", b"+2AA-"),
    *(b"Content-Type: text/html\n", b"Content-Type: multipart/mixed; boundary=b\n", b"Content-Type: message/rfc822\n"),
    *(b"Content-Type: text/plain; charset=utf-7\n", b"Content-Transfer-Encoding: base64\n", b"; name*0*=utf-7''"),
    *(b"=?utf-7?q?", b"=?utf-16?b?", b"?=", b"<p style='", b"color:#fff", b"font-size:0", b"'>", b"<style>.a{", b"}"),
    *(b"<frameset>", b"&#xd800;", b"\xef\xb7\xba", b"Authentication-Results: mx; dkim=pass ", b"(", b'"', b"http://"),
)


@pytest.fixture
def scan_message(create_scanner):
    return create_scanner(lists={"authserv_ids": ["mx"], "allow": {"domains": ["a.test"]}})


@given(MAIL)
def test_any_bytes_get_a_verdict_and_can_be_stored(scan_message, raw):
    verdict = scan_message(raw, explain=True)
    assert math.isfinite(verdict.score)
    assert "SCAN_ERROR" not in verdict.tests
    assert all(value.isascii() for _, value in verdict.format_headers())
    assert Record.from_raw(raw).parse_message().parts == parse_message(raw).parts


@pytest.mark.parametrize("raw", [b"Content-Type: text/plain; charset=utf-7\n\n+2AA-", b"Subject: =?utf-7?q?+2AA-?=\n"])
def test_scans_and_stores_a_lone_surrogate(scan_message, raw):
    assert "SCAN_ERROR" not in scan_message(raw).tests
    assert Record.from_raw(raw).parse_message().parts == parse_message(raw).parts


@given(LINES, SPLIT_OFFSETS)
def test_relayed_bytes_are_the_received_ones_but_for_the_documented_edits(message, offsets):
    message += b"\r\n"
    received, rest = read_data(split_at_offsets(encode_smtp_data(message) + b"QUIT", offsets))
    assert rest == b"QUIT"
    relayed = b"".join(
        stuff_dots(split_at_offsets(b"".join(apply_header_edits(received, HeaderEdits([("Ours", "1")]))), offsets))
    )

    lines = [line.removesuffix(b"\r").replace(b"\r", b" ") for line in message.split(b"\n")[:-1]]
    expected, is_in_header, is_removed = [b"Ours: 1"], True, False
    if lines[0][:1] in (b" ", b"\t"):
        expected.append(b"")
    for line in lines:
        is_in_header &= bool(line)
        if line[:1] not in (b" ", b"\t"):
            is_removed = is_in_header and re.match(rb"(?i)x-spam-(flag|level)[ \t]*:", line)
        if not is_removed:
            expected.append(line)
    assert relayed == encode_smtp_data(b"".join(line + b"\r\n" for line in expected))


@given(LINES, SPLIT_OFFSETS)
def test_result_is_independent_of_chunking_for_data(data, offsets):
    data += b"\r\n.\r\n"
    assert (
        read_data(split_at_offsets(data, offsets))
        == read_data([data])
        == read_data(split_at_offsets(data, range(len(data))))
    )


@given(
    generate_token_bytes(
        encode_milter_packet(b"L", b"a\0b\0"),
        encode_milter_packet(b"E"),
        encode_milter_packet(b"B", bytes(300)),
        b"\0\0\0",
    ),
    SPLIT_OFFSETS,
)
def test_result_is_independent_of_chunking_for_milter_packets(data, offsets):
    assert read_milter(split_at_offsets(data, offsets)) == read_milter([data])


@given(
    generate_token_bytes(b"\r\n", b"Content-length: 9\r\n", b"Compress: zlib\r\n\r\n" + zlib.compress(bytes(600_000))),
    SPLIT_OFFSETS,
)
def test_result_is_independent_of_chunking_for_a_spamd_request(data, offsets):
    data = b"CHECK SPAMC/1.5\r\n" + data
    assert read_spamd(split_at_offsets(data, offsets)) == read_spamd([data])
