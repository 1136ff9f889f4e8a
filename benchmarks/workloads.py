"""The mail that the speed benchmarks send, in wire format."""

import base64
import random
import re
import zlib

import dkim
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from mailfilter.mail.content import extract_content
from mailfilter.mail.mime import parse_message
from tests.harness import corpora

CLIENT_ADDRESS = "192.0.2.1"
# The modern sets that hold whole messages. `phishing` is left out, as mail that nothing was tuned on.
_MODERN_SETS = ("household", "lists", "inbox-spam", "advocacy", "receipts", "shipping", "maintenance", "bounces")
_KEY_COUNT = 40
_REPLACED_HEADERS = re.compile(rb"(?im)^(?:dkim-signature|arc-[\w-]+|from):.*\n(?:[ \t].*\n)*")


def load_corpus_mail(name, half="test"):
    return _load_shuffled([path for path, _ in corpora.list_messages(name, half)])


def load_modern_mail(names=_MODERN_SETS, count_per_set=250):
    directory, generator = corpora.unpack_corpus("modern"), random.Random(0)
    path_lists = [sorted((directory / name).glob("*/*.eml")) for name in names]
    return _load_shuffled([p for paths in path_lists for p in generator.sample(paths, min(len(paths), count_per_set))])


def _load_shuffled(paths):
    random.Random(0).shuffle(paths)
    return [corpora.to_wire_format(path.read_bytes()) for path in paths]


def sign_mail(mail):
    """Give each message an aligned RSA-2048 signature. Returns the mail, and the DNS records that authenticate it.

    Each From domain is replaced by one under `.example`, so that senders repeat as often as in the original mail.
    """
    keys = [_generate_key() for _ in range(_KEY_COUNT)]
    signed_mail, records = [], set()
    for raw in mail:
        number = zlib.crc32(extract_content(parse_message(raw)).author.domain.encode())
        domain, (private_key, public_key) = f"sender{number}.example", keys[number % _KEY_COUNT]
        head, blank_line, body = raw.partition(b"\r\n\r\n")
        head = _REPLACED_HEADERS.sub(b"", head + b"\r\n") + f"From: Sender <news@{domain}>".encode()
        raw = head + blank_line + body
        try:
            signature = dkim.sign(raw, b"s1", domain.encode(), private_key, canonicalize=(b"relaxed", b"relaxed"))
        except dkim.MessageFormatError:
            continue
        signed_mail.append(f"Return-Path: <bounces@{domain}>\r\n".encode() + signature + raw)
        records |= {
            (f"s1._domainkey.{domain}", "TXT", f"v=DKIM1; k=rsa; p={public_key}"),
            (domain, "TXT", f"v=spf1 ip4:198.51.100.0/24 ip4:{CLIENT_ADDRESS} -all"),
            (f"_dmarc.{domain}", "TXT", "v=DMARC1; p=quarantine"),
        }
    return signed_mail, sorted(records)


def _generate_key():
    key = rsa.generate_private_key(65537, 2048)
    private_format, public_format = serialization.PrivateFormat, serialization.PublicFormat
    private_key = key.private_bytes(
        serialization.Encoding.PEM, private_format.TraditionalOpenSSL, serialization.NoEncryption()
    )
    public_key = key.public_key().public_bytes(serialization.Encoding.DER, public_format.SubjectPublicKeyInfo)
    return private_key, base64.b64encode(public_key).decode()


def add_attachment(message, size):
    head, _, body = message.partition(b"\r\n\r\n")
    attachment = base64.encodebytes(random.Random(size).randbytes(size * 57 // 78)).replace(b"\n", b"\r\n")
    head = head.replace(b"\r\nContent-", b"\r\nX-Content-")
    return (
        b'%b\r\nContent-Type: multipart/mixed; boundary="=_next_part_5c1f0e"\r\n\r\n--=_next_part_5c1f0e\r\n\r\n%b\r\n'
        b"--=_next_part_5c1f0e\r\nContent-Type: image/jpeg; name=scan.jpg\r\n"
        b"Content-Transfer-Encoding: base64\r\n\r\n%b--=_next_part_5c1f0e--\r\n"
    ) % (head, body, attachment)


def write_tenfold_corpus(mail, directory):
    """Ten copies of each message, each with a third of its words spelled in a way of its own."""
    for index in range(10):
        for path, _ in mail:
            head, blank_line, body = path.read_bytes().partition(b"\n\n")
            words = body.split(b" ")
            words[index % 3 :: 3] = [word + b"abcdefghij"[index : index + 1] for word in words[index % 3 :: 3]]
            target = directory / path.parent.name / f"{index}-{path.name}"
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(head.replace(b"\nSubject:", b"\nSubject: %d" % index) + blank_line + b" ".join(words))
    return directory
