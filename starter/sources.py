"""The mail that the base model is fitted on, without the artefacts that reveal a message's source."""

import hashlib
import mailbox
import os
import random
import re
import tarfile
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mailfilter.classifier.features import RELATIONS, ZONE_BITS, ZONE_MASK, Keys, Zone
from mailfilter.classifier.vectorizer import TokenizedMessage
from mailfilter.core.domains import get_registered_domain
from mailfilter.mail.addresses import parse_address
from mailfilter.mail.content import Content, extract_content
from mailfilter.mail.decoding import decode_words
from mailfilter.mail.mime import parse_message

FOLD_COUNT, HOUSEHOLD_FOLD = 6, 0
_HERE = Path(__file__).parent
_CORPORA_DIRECTORY = Path(os.environ.get("MAILFILTER_CORPORA") or _HERE.parents[1] / "shared" / "corpora")


class Source(NamedTuple):
    path: str  # in an archive, or a directory of mbox files here
    is_spam: bool
    max_count: int
    reference_count: int  # how many of them become reference mail
    fold: int | None = None  # None: by sender domain
    has_headers: bool = True
    weight: float = 1.0


# The honeypot `modern/phishing` is absent: its licence is non-commercial, and it is the test on an unseen source.
SOURCES = (
    Source("modern/household/ham", False, 100, 100, fold=HOUSEHOLD_FOLD),
    Source("modern/household/spam", True, 200, 200, fold=HOUSEHOLD_FOLD),
    Source("modern/advocacy/ham", False, 500, 300, fold=1),
    Source("modern/inbox-spam/spam", True, 1000, 120, fold=1),
    Source("modern/newsletters-fr/ham", False, 200, 200, fold=2, has_headers=False),
    Source("modern/receipts/ham", False, 100, 100, fold=3),
    Source("modern/shipping/ham", False, 100, 100, fold=2),
    Source("modern/templates-html/ham", False, 100, 100, fold=3, has_headers=False),
    Source("modern/templates-allauth/ham", False, 900, 250, fold=4, has_headers=False),
    Source("modern/maintenance/ham", False, 100, 100, fold=4),
    Source("modern/templates-keycloak/ham", False, 700, 250, fold=5, has_headers=False),
    Source("modern/bounces/ham", False, 600, 200),
    Source("modern/lists/ham", False, 1500, 200),
    Source("modern/lists/spam", True, 5000, 600),
    Source("spamassassin/train/ham", False, 1500, 250, weight=0.5),
    Source("spamassassin/train/spam", True, 1000, 80, weight=0.5),
    Source("enron3/train/ham", False, 1000, 150, has_headers=False, weight=0.5),
    Source("enron3/train/spam", True, 400, 0, has_headers=False, weight=0.5),
    Source("ham", False, 1000, 500, has_headers=False),
    Source("spam", True, 1000, 50, has_headers=False),
)

# Recipients, list names and the placeholders of anonymizers.
_ARTEFACT = re.compile(
    r"(?=[abefilmorstv][aeijnorstux9])"  # the first two characters of each alternative: three times faster
    r"(?:intel-gvt-dev|industrypack(?:-devel)?|osst-users|v9fs-developer|linux1394-devel|sourceforge|freedesktop|redacted"
    r"|ajcorrigan88|m?stowe|marcy|baddomain|testuser|(?:suspicious|example)(?=\.\w)|(?-i:Example))",
    re.IGNORECASE,
)
_DOMINANT_OPERATION, _MAX_OF_DOMINANT_OPERATION = b"nooreply@", 100  # it sent three quarters of inbox-spam


class Row(NamedTuple):
    keys: Keys
    source: Source
    fold: int


def read_messages(path: str) -> list[bytes]:
    """In an order that depends only on their content."""
    if "/" in path:
        messages = _read_archive(path.partition("/")[0])[path]
    else:
        mailboxes = [mailbox.mbox(file, create=False) for file in (_HERE / path).glob("*.mbox")]
        messages = [box.get_bytes(key) for box in mailboxes for key in box.iterkeys()]
    return sorted(messages, key=lambda raw: hashlib.sha256(raw).digest())


def load_rows() -> Iterator[Row]:
    for source in SOURCES:
        messages = read_messages(source.path)
        surplus = set([raw for raw in messages if _DOMINANT_OPERATION in raw][_MAX_OF_DOMINANT_OPERATION:])
        for raw in [raw for raw in messages if raw not in surplus][: source.max_count]:
            content = extract_without_artefacts(raw)
            keys = TokenizedMessage(content).keys
            group = get_registered_domain(parse_address(parse_message(raw).get_header("from")).domain).encode() or raw
            fold = zlib.crc32(group) % FOLD_COUNT if source.fold is None else source.fold
            yield Row(keys if source.has_headers else drop_header_features(keys), source, fold)


def extract_without_artefacts(raw: bytes) -> Content:
    """Each artefact becomes a word that is unique to the message, which keeps the relations between its parts."""

    @cache
    def invent_word(artefact: str) -> str:
        generator = random.Random(f"{zlib.crc32(raw)} {artefact}")
        return "".join(generator.choice("bdfgklmnprst") + generator.choice("aeiou") for _ in range(4))

    def remove_artefacts(text: str) -> str:
        return _ARTEFACT.sub(
            lambda match: invent_word(match[0].lower()), text.replace("hxxp", "http").replace("[.]", ".")
        )

    message = parse_message(raw)
    message.headers = [
        (name, remove_artefacts(decode_words(value) if name == "subject" else value))
        for name, value in message.headers
        if not name.startswith(("received", "arc-", "dkim-", "authentication-"))
    ]
    for part in message.parts:
        part.text = remove_artefacts(part.text)
    return extract_content(message)


def drop_header_features(keys: Keys) -> Keys:
    """For a source that kept only the subject and the text."""
    zones = keys & ZONE_MASK
    return keys[np.where(zones == Zone.DENSE, keys >> ZONE_BITS < RELATIONS.start, zones >= Zone.SUBJECT)]


@cache
def _read_archive(name: str) -> dict[str, list[bytes]]:
    messages: dict[str, list[bytes]] = {}
    with tarfile.open(_CORPORA_DIRECTORY / f"{name}.tar.xz") as archive:
        for member in archive:
            if member.name.endswith(".eml") and (file := archive.extractfile(member)):
                messages.setdefault(str(Path(member.name).parent), []).append(file.read())
    return messages
