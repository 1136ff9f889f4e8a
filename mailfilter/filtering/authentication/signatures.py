"""Parse and verify one DKIM-Signature, ARC-Message-Signature or ARC-Seal (RFC 6376, 8301, 8463 and 8617).

dkimpy parses and validates the tags, and `cryptography` verifies the signature.
"""

import hashlib
import re
from binascii import a2b_base64
from enum import Enum
from functools import lru_cache

import dkim
import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_der_public_key
from dkim.util import InvalidTagValueList, parse_tag_value

from mailfilter.clients.dns import DnsError, DnsSession, RecordType
from mailfilter.core.domains import normalize_domain
from mailfilter.filtering.authentication.canonicalization import Canonicalization, SignedMessage, canonicalize_fields
from mailfilter.filtering.authentication.results import Result

_MAX_FIELD_BYTES = 8192
_MAX_KEY_RECORD_BYTES = 4096
_MAX_KEY_RECORDS = 3
_MIN_RSA_BITS, _MAX_RSA_BITS = 1024, 8192
_MAX_RSA_EXPONENT = 1 << 32  # the time to verify grows with it
_WHITESPACE = b" \t\r\n"
_SIGNATURE_TAG = re.compile(rb"((?:\A[^:]*+:|;)\s*+b\s*+=)[^;]*+")
_PADDING, _SHA256 = PKCS1v15(), SHA256()


class SignatureKind(Enum):
    """The value lists the mandatory tags."""

    DKIM = (b"v", b"a", b"b", b"bh", b"d", b"h", b"s")
    ARC_MESSAGE = (b"i", b"a", b"b", b"bh", b"d", b"h", b"s")
    ARC_SEAL = (b"i", b"a", b"b", b"cv", b"d", b"s")


class SignatureError(Exception):
    def __init__(self, result: Result, reason: str) -> None:
        self.result, self.reason = result, reason


class Signature(msgspec.Struct, frozen=True, gc=False):
    field: bytes
    tags: dict[bytes, bytes]
    domain: str
    key_name: str
    signed_names: list[bytes]
    header_canonicalization: Canonicalization
    body_canonicalization: Canonicalization


class _PublicKey(msgspec.Struct, frozen=True, gc=False):
    key: RSAPublicKey | Ed25519PublicKey
    algorithm: bytes
    forbids_subdomains: bool


def parse_signature(field: bytes, kind: SignatureKind) -> Signature:
    """Raises SignatureError."""
    if len(field) > _MAX_FIELD_BYTES:
        raise SignatureError(Result.POLICY, "signature too long")
    try:
        tags = parse_tag_value(field.partition(b":")[2])
        for name in (b"b", b"bh", b"h"):
            if name in tags:
                tags[name] = tags[name].translate(None, _WHITESPACE)
        dkim.validate_signature_fields(tags, kind.value, arc=kind is not SignatureKind.DKIM)
        default = b"simple" if kind is SignatureKind.DKIM else b"relaxed/relaxed"
        for_header, _, for_body = tags.get(b"c", default).lower().partition(b"/")
        domain = normalize_domain(tags[b"d"].decode())
        return Signature(
            field,
            tags,
            domain,
            f"{normalize_domain(tags[b's'].decode())}._domainkey.{domain}",
            tags.get(b"h", b"").lower().split(b":"),
            Canonicalization(for_header),
            Canonicalization(for_body or b"simple"),
        )
    except InvalidTagValueList, dkim.DKIMException, ValueError, IndexError:
        raise SignatureError(Result.PERMERROR, "malformed or expired signature") from None


async def verify_message_signature(session: DnsSession, message: SignedMessage, signature: Signature) -> None:
    """Raises SignatureError. The body is hashed only once the header's signature has verified."""
    await verify_fields(session, signature, message.select_fields(signature.signed_names))
    body_hash = await message.hash_body(signature.body_canonicalization)
    if int(signature.tags.get(b"l") or body_hash.length) < body_hash.length:
        raise SignatureError(Result.POLICY, "body longer than l tag")  # anyone could have appended the rest
    if body_hash.digest != _decode_base64(signature.tags[b"bh"]):
        raise SignatureError(Result.FAIL, "body hash mismatch")


async def verify_fields(session: DnsSession, signature: Signature, fields: list[bytes]) -> None:
    """Raises SignatureError unless `signature` signs `fields`, followed by its own field."""
    if signature.tags[b"a"] == b"rsa-sha1":
        raise SignatureError(Result.POLICY, "SHA-1 is obsolete")
    try:
        records = await session.fetch_records(signature.key_name, RecordType.TXT)
    except DnsError:
        raise SignatureError(Result.TEMPERROR, "no answer from DNS") from None
    records = tuple(record for record in records[:_MAX_KEY_RECORDS] if len(record) <= _MAX_KEY_RECORD_BYTES)
    public_key = next(filter(None, map(_parse_public_key, records)), None)
    if not public_key or public_key.algorithm != signature.tags[b"a"]:
        raise SignatureError(Result.PERMERROR, "no usable key")
    _, at_sign, identity_domain = signature.tags.get(b"i", b"").rpartition(b"@")
    if public_key.forbids_subdomains and at_sign and identity_domain.lower() != signature.tags[b"d"].lower():
        raise SignatureError(Result.PERMERROR, "key forbids subdomains")
    own_field = _SIGNATURE_TAG.sub(rb"\1", signature.field, count=1)
    data = canonicalize_fields([*fields, own_field], signature.header_canonicalization)
    try:
        if isinstance(public_key.key, RSAPublicKey):
            public_key.key.verify(_decode_base64(signature.tags[b"b"]), data, _PADDING, _SHA256)
        else:
            public_key.key.verify(_decode_base64(signature.tags[b"b"]), hashlib.sha256(data).digest())
    except InvalidSignature:
        raise SignatureError(Result.FAIL, "signature mismatch") from None


def _decode_base64(text: bytes) -> bytes:
    try:
        return a2b_base64(text + b"==")
    except ValueError:
        return b""


@lru_cache(maxsize=2048)
def _parse_public_key(record: bytes) -> _PublicKey | None:
    """None for a key that is malformed, revoked, weak or meant for another use."""
    try:
        tags = parse_tag_value(record)
        key_type, key_data = tags.get(b"k", b"rsa"), _decode_base64(tags.get(b"p", b""))
        key = Ed25519PublicKey.from_public_bytes(key_data) if key_type == b"ed25519" else load_der_public_key(key_data)
    except InvalidTagValueList, ValueError, UnsupportedAlgorithm:
        return None

    def split_tag(name: bytes, default: bytes) -> set[bytes]:
        return set(tags.get(name, default).translate(None, _WHITESPACE).lower().split(b":"))

    if key_type == b"rsa" and isinstance(key, RSAPublicKey):
        if not _MIN_RSA_BITS <= key.key_size <= _MAX_RSA_BITS or key.public_numbers().e > _MAX_RSA_EXPONENT:
            return None
    elif key_type != b"ed25519" or not isinstance(key, Ed25519PublicKey):
        return None
    is_for_mail = tags.get(b"v", b"DKIM1") == b"DKIM1" and split_tag(b"s", b"*") & {b"*", b"email"}
    if not is_for_mail or b"sha256" not in split_tag(b"h", b"sha256"):
        return None
    return _PublicKey(key, key_type + b"-sha256", b"s" in split_tag(b"t", b""))
