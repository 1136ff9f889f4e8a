"""ARC (RFC 8617): validate a chain, and read what its trusted sealers recorded."""

import re
from collections.abc import Container
from typing import NamedTuple

from mailfilter.clients.dns import DnsSession, RecordType
from mailfilter.filtering.authentication.canonicalization import SignedMessage
from mailfilter.filtering.authentication.header import parse_results
from mailfilter.filtering.authentication.results import Method, MethodResult, Result
from mailfilter.filtering.authentication.signatures import (
    Signature,
    SignatureError,
    SignatureKind,
    parse_signature,
    verify_fields,
    verify_message_signature,
)
from mailfilter.mail.header_fields import MAX_VALUE_CHARS

MAX_ARC_SETS = 10  # RFC 8617 allows 50, and each costs a query and a verification
_RESULTS_INSTANCE = re.compile(rb"[^:]*+:\s*+i\s*+=\s*+(\d{1,2})\s*+;")


class ArcSet(NamedTuple):
    results_field: bytes
    message_signature: Signature
    seal: Signature


async def evaluate_arc(
    session: DnsSession, message: SignedMessage, trusted_sealers: Container[str]
) -> tuple[MethodResult, list[MethodResult]]:
    """The chain's result, and what was recorded by the trusted sealers that no other sealer followed.

    A chain whose last sealer is not in `trusted_sealers` could prove nothing, so it is not verified.
    """
    sealer = ""
    try:
        chain = _parse_chain(message)
        if not chain or (sealer := chain[-1].seal.domain) not in trusted_sealers:
            return MethodResult(Method.ARC, Result.NONE), []
        await _verify_chain(session, message, chain)
    except SignatureError as error:
        result = Result.TEMPERROR if error.result is Result.TEMPERROR else Result.FAIL
        return MethodResult(Method.ARC, result, sealer, error.reason), []
    recorded_results = []
    for arc_set in reversed(chain):
        if arc_set.seal.domain not in trusted_sealers:
            break
        if len(arc_set.results_field) <= MAX_VALUE_CHARS:
            recorded_results += parse_results(arc_set.results_field.partition(b";")[2].decode(errors="replace"))
    return MethodResult(Method.ARC, Result.PASS, sealer), recorded_results


def _parse_chain(message: SignedMessage) -> list[ArcSet]:
    """From the first sealer to the last. Raises SignatureError unless the sets are complete and consecutive."""
    names = (b"arc-authentication-results", b"arc-message-signature", b"arc-seal")
    results_fields, signature_fields, seal_fields = (message.fields.get(name, []) for name in names)
    if not len(results_fields) == len(signature_fields) == len(seal_fields) <= MAX_ARC_SETS:
        raise SignatureError(Result.FAIL, "incomplete or too long a chain")
    results = {match[1]: field for field in results_fields if (match := _RESULTS_INSTANCE.match(field))}
    signatures = _index_signatures(signature_fields, SignatureKind.ARC_MESSAGE)
    seals = _index_signatures(seal_fields, SignatureKind.ARC_SEAL)
    instances = [b"%d" % (index + 1) for index in range(len(seal_fields))]
    try:
        return [ArcSet(results[instance], signatures[instance], seals[instance]) for instance in instances]
    except KeyError:
        raise SignatureError(Result.FAIL, "instances are not consecutive") from None


def _index_signatures(fields: list[bytes], kind: SignatureKind) -> dict[bytes, Signature]:
    signatures = (parse_signature(field, kind) for field in fields)
    return {signature.tags[b"i"]: signature for signature in signatures}


async def _verify_chain(session: DnsSession, message: SignedMessage, chain: list[ArcSet]) -> None:
    for index, (_, message_signature, seal) in enumerate(chain):
        if seal.tags[b"cv"] != (b"pass" if index else b"none"):
            raise SignatureError(Result.FAIL, "unexpected cv tag")
        if b"h" in seal.tags or b"arc-seal" in message_signature.signed_names:
            raise SignatureError(Result.FAIL, "forbidden h tag")
        session.start_query(seal.key_name, RecordType.TXT)
    if len(message.fields.get(b"from", ())) > 1:
        raise SignatureError(Result.FAIL, "several From headers")
    await verify_message_signature(session, message, chain[-1].message_signature)
    sealed_fields: list[bytes] = []
    for results_field, message_signature, seal in chain:
        sealed_fields += results_field, message_signature.field
        await verify_fields(session, seal, sealed_fields)
        sealed_fields.append(seal.field)
