import time

import pytest

from mailfilter.filtering.authentication.signatures import SignatureError, SignatureKind, parse_signature

NOW, DAY = int(time.time()), 86400
TAGS = {"v": "1", "a": "rsa-sha256", "d": "bank.example", "s": "rsa", "h": "from", "bh": "AAA=", "b": "AA\r\n\tAA"}


@pytest.mark.parametrize(
    ("changes", "is_valid"),
    [
        ({}, True),
        *(({name: None}, False) for name in TAGS),
        ({"v": "2"}, False),
        ({"a": "rsa-md5"}, False),
        ({"b": "AAA"}, False),
        ({"b": "A*AA"}, False),
        ({"bh": "AAAAA"}, False),
        ({"d": "a@bank.example"}, False),
        ({"i": "a@Mail.Bank.example"}, True),
        ({"i": "@evilbank.example"}, False),
        ({"l": "12"}, True),
        ({"l": "-1"}, False),
        ({"q": "dns/txt"}, True),
        ({"q": "http"}, False),
        ({"t": NOW, "x": NOW + DAY}, True),
        ({"t": NOW + DAY}, False),
        ({"t": "now"}, False),
        ({"x": NOW - DAY}, False),
        ({"t": NOW + 60, "x": NOW}, False),
        ({"z": "a; z=b"}, False),
        ({"z": "a;"}, True),
        ({"z": "a;;"}, False),
        ({"1": "a"}, False),
    ],
    ids=str,
)
def test_signature_tags_are_validated(changes, is_valid):
    value = "; ".join(f"{name} = {text}" for name, text in (TAGS | changes).items() if text is not None).encode()
    if is_valid:
        assert parse_signature(b"DKIM-Signature: " + value, SignatureKind.DKIM).domain == "bank.example"
    else:
        with pytest.raises(SignatureError):
            parse_signature(b"DKIM-Signature: " + value, SignatureKind.DKIM)
