import bz2
import gzip
import io
import lzma
import random
from compression import zstd

import pytest

from mailfilter.core.errors import InputError
from mailfilter.mail.sources import archives, formats, mbox
from mailfilter.mail.sources.files import FileReader, read_path
from tests.harness.documents import build_zip
from tests.harness.mailboxes import build_emlx, build_mbox, build_tar, write_file, write_files

SEPARATORS = {
    "thunderbird": b"From - Mon Jan 01 10:00:00 2024",
    "bare": b"From ",
    "takeout": b"From 1786543210987654321@xxx Mon Jan 01 10:00:00 +0000 2024",
    "non-ascii": "From jürgen@example.org Mon Jan  1 10:00:00 2024".encode("latin-1"),
}
COMPRESSORS = {"gzip": gzip.compress, "zstd": zstd.compress, "bzip2": bz2.compress, "xz": lzma.compress}
ENCODERS = COMPRESSORS | {
    "plain": bytes,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "utf-16": lambda data: data.decode("latin-1").encode("utf-16"),
}
ARCHIVERS = {"zip": build_zip, "tar": build_tar} | {
    f"tar.{name}": lambda files, compress=compress: compress(build_tar(files)) for name, compress in COMPRESSORS.items()
}
MESSAGE = b"Subject: a\nFrom: pat@example.org\n\ntext\n"


def read_subjects(path, reader=None):
    return [message.parse_message().get_header("subject") for message in (reader or FileReader()).read_path(str(path))]


@pytest.mark.parametrize("separator", SEPARATORS.values(), ids=SEPARATORS)
@pytest.mark.parametrize("encode", ENCODERS.values(), ids=ENCODERS)
def test_reads_mbox(tmp_path, separator, encode):
    body = b"one\n>From quoted\n\nFrom here on we differ\nNote: unquoted\n\n"
    data = b"".join(b"%b\nSubject: %d\n\n%b" % (separator, number, body) for number in range(3))
    path = write_file(tmp_path / "Inbox", encode(data))
    messages = list(read_path(str(path)))
    assert [message.source for message in messages] == [f"{path}#{number}" for number in (1, 2, 3)]
    assert {message.parse_message().parts[0].text for message in messages} == {body.replace(b">", b"").decode().strip()}


@pytest.mark.parametrize("encode", ENCODERS.values(), ids=ENCODERS)
def test_reads_encoded_message_of_any_size(tmp_path, encode):
    large = MESSAGE + random.Random(0).randbytes(100_000).hex().encode()
    write_files(tmp_path, {"cur/1:2,S": encode(MESSAGE), "cur/2:2,S": encode(large)})
    raw_messages = [
        message.raw.removeprefix(b"\xef\xbb\xbf").replace(b"\r", b"") for message in read_path(str(tmp_path))
    ]
    assert raw_messages == [MESSAGE, large]


def test_finds_mbox_separators_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(mbox, "_BLOCK_BYTES", 61)
    data = b"".join(b"From - 10:00\nSubject: %d\n\n%b\n" % (number, b"x" * number) for number in range(500))
    assert len(data) > 2 * formats.HEAD_BYTES
    assert read_subjects(write_file(tmp_path / "m", data)) == [str(number) for number in range(500)]


def test_skips_mail_that_thunderbird_expunged(tmp_path):
    data = build_mbox(b"X-Mozilla-Status: %b\nSubject: %b\n\n" % (status, status) for status in (b"0009", b"0001"))
    assert read_subjects(write_file(tmp_path / "Inbox", data)) == ["0001"]


MAILDIR = {
    "Maildir/cur/1:2,S": b"Subject: a\n\nFrom - 10:00\nSubject: inside\n",
    "Maildir/new/2": gzip.compress(b"Subject: b\n\n"),
    "Maildir/.Lists.dev/cur/3": b"Subject: c\n\n",
    "Maildir/tmp/5": b"Subject: half written",
    "Maildir/cur/6:2,S": b"\x00\x01\x02",
    "Maildir/notes.txt": b"Note: buy milk\n",
    "Maildir/note.msg": b"\xd0\xcf\x11\xe0",
    **dict.fromkeys(("Maildir/dovecot.index", "Maildir/dovecot-uidlist", "Maildir/subscriptions"), b"\x01\x02 3 V1"),
}
MAILDIR_SKIPS = {
    "index or metadata file": 3,
    "not mail: binary data": 1,
    "not mail: text without mail headers": 1,
    "not mail: Outlook .msg or other OLE file": 1,
}


def test_reads_maildir_and_names_other_files(tmp_path):
    write_files(tmp_path, MAILDIR)
    (tmp_path / "loop").symlink_to(tmp_path)
    reader = FileReader()
    assert sorted(read_subjects(tmp_path, reader)) == ["a", "b", "c"]
    assert {reason: count for (_, reason), count in reader.skipped.items()} == MAILDIR_SKIPS


def test_reads_mail_whose_name_resembles_a_metadata_file(tmp_path):
    files = dict.fromkeys(("dovecot", "dovecot-news", "subscriptions"), build_mbox([MESSAGE] * 2))
    files |= {"courier-delivery.eml": MESSAGE, "dovecot.index.cache": MESSAGE, "courierimapuiddb": MESSAGE}
    for path in (write_files(tmp_path / "mail", files), write_file(tmp_path / "mail.zip", build_zip(files))):
        assert read_subjects(path) == ["a"] * 7


@pytest.mark.parametrize("build_archive", ARCHIVERS.values(), ids=ARCHIVERS)
def test_reads_archive_like_directory(tmp_path, build_archive):
    reader = FileReader()
    assert read_subjects(write_file(tmp_path / "backup", build_archive(MAILDIR)), reader) == ["a", "b", "c"]
    assert {reason: count for (_, reason), count in reader.skipped.items()} == MAILDIR_SKIPS


def test_reads_apple_mail_without_its_property_list_or_attachments(tmp_path):
    data = "INBOX.mbox/0A1B-2C/Data"
    write_files(tmp_path, {f"{data}/Messages/1.emlx": build_emlx(MESSAGE), f"{data}/Attachments/1/2/a.eml": MESSAGE})
    assert [(message.raw, message.mailbox.name) for message in read_path(str(tmp_path))] == [
        (MESSAGE, f"{tmp_path}/INBOX.mbox")
    ]


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (None, "No such file"),
        (b"", "no messages"),
        *((compress(MESSAGE * 99)[:-9], f"damaged {name}") for name, compress in COMPRESSORS.items()),
        (build_zip({"a.eml": MESSAGE})[:-30], "damaged zip"),
        (build_tar({"a.eml": MESSAGE * 99})[:1500], "damaged tar"),
        (build_zip({"word/document.xml": b"<xml/>"}), "no messages.*text without mail headers"),
        (b"\xd0\xcf\x11\xe0" + bytes(99), "Outlook .msg"),
        (b"!BDN" + bytes(99), "Outlook .pst"),
        (b"%PDF-1.7\nSubject: a\n", "PDF"),
        (b"\x89PNG\r\n\x1a\n", "binary data"),
        (gzip.compress(bytes(99)), "binary data"),
        (b"ham\tsee you\nspam\twin\n", "text without mail headers"),
        ("Content-Type: text/plain; charset=latin1\n\né".encode("utf-16"), "UTF-16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_names_the_cause(tmp_path, content, expected_error):
    if content is not None:
        write_file(tmp_path / "mail", content)
    with pytest.raises(InputError, match=expected_error):
        read_subjects(tmp_path / "mail")


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"Dovecot-LZ4\r*\x9b\xc5", "LZ4"),
        (b"CRYPTED\x03\x07\x02", "encrypted"),
        (b"2 M1e C6b3eb5ae\n\x01\x02N", "dbox"),
    ],
)
def test_refuses_dovecot_formats_even_beside_readable_mail(tmp_path, content, name):
    with pytest.raises(InputError, match=f"{name}.*doveadm:"):
        read_subjects(write_files(tmp_path, {"cur/1": MESSAGE, "cur/2": content}))


def test_standard_input_may_be_compressed_but_not_binary():
    (message,) = FileReader().read_standard_input(io.BytesIO(zstd.compress(MESSAGE)))
    assert message.raw == MESSAGE
    with pytest.raises(InputError, match="binary data"):
        list(FileReader().read_standard_input(io.BytesIO(bytes(99))))


@pytest.mark.parametrize("envelope", [b"", b"From - 10:00\n"])
def test_limits_decompressed_message_size(tmp_path, monkeypatch, envelope):
    monkeypatch.setattr(formats, "MAX_MESSAGE_BYTES", 2 << 20)
    with pytest.raises(InputError, match="larger than 2 MB"):
        read_subjects(write_file(tmp_path / "bomb.gz", gzip.compress(envelope + MESSAGE + bytes(20 << 20))))


@pytest.mark.parametrize("encode", [bytes, bz2.compress])
def test_limits_archive_expansion(tmp_path, monkeypatch, encode):
    monkeypatch.setattr(archives, "MIN_EXPANSION_LIMIT_BYTES", 2 << 20)
    path = write_file(tmp_path / "bomb.zip", build_zip({"a.eml": encode(MESSAGE + bytes(4 << 20))}))
    with pytest.raises(InputError, match="expands to more than 2 MB"):
        read_subjects(path)


@pytest.mark.parametrize("pattern", ["lists", "Lists/*", "dev", ".Lists.*", "*/Maildir/.Lists.dev"])
def test_exclude_patterns_match_levels_and_paths(tmp_path, pattern):
    for path in (write_files(tmp_path / "mail", MAILDIR), write_file(tmp_path / "mail.zip", build_zip(MAILDIR))):
        assert read_subjects(path, FileReader([pattern])) == ["a", "b"]
