"""Run SPF, DKIM, ARC and DMARC on one message. Importing this module loads their libraries."""

import msgspec

from mailfilter.clients.dns import DnsError, DnsSession, RecordType
from mailfilter.core.domains import normalize_domain
from mailfilter.filtering.authentication import dmarc
from mailfilter.filtering.authentication.arc import evaluate_arc
from mailfilter.filtering.authentication.canonicalization import SignedMessage
from mailfilter.filtering.authentication.dkim import DkimVerifier
from mailfilter.filtering.authentication.results import Method, MethodResult, Result
from mailfilter.filtering.authentication.spf import evaluate_spf
from mailfilter.filtering.context import Envelope, ScanContext
from mailfilter.filtering.origin import Origin, get_dns_session, get_origin

_REASON_BY_DISPOSITION = {disposition: f"p={disposition.name.lower()}" for disposition in dmarc.Disposition}


class Verification(msgspec.Struct, gc=False):
    results: list[MethodResult]
    aligned_domains: set[str] = set()
    unaligned_domains: set[str] = set()  # a From domain in neither set could not be evaluated fully
    disposition: dmarc.Disposition = dmarc.Disposition.NONE  # the strictest that a failing From domain asks for


def get_spf_domain(envelope: Envelope) -> str:
    return normalize_domain(envelope.sender.rpartition("@")[2] or envelope.helo)


async def verify_envelope(session: DnsSession, envelope: Envelope) -> MethodResult:
    local_part, domain = envelope.sender.rpartition("@")[0], get_spf_domain(envelope)
    result = await evaluate_spf(session, envelope.client_address, local_part, domain, envelope.helo)
    return MethodResult(Method.SPF, result, domain)


async def verify_message(
    context: ScanContext, author_domains: list[str], outside_results: list[MethodResult]
) -> Verification:
    session, envelope = get_dns_session(context), context.envelope
    is_external = get_origin(context) is Origin.EXTERNAL
    message = SignedMessage(context.raw)
    # These queries go out before the first wait, so a slow domain of the sender's choice cannot starve them.
    verifier = DkimVerifier(session, message, author_domains[0] if author_domains else "")
    if is_external or b"dkim-signature" in message.fields:
        for domain in author_domains:
            dmarc.start_policy_queries(session, domain)
    results = [await verify_envelope(session, envelope)] if is_external else []
    if not envelope.is_truncated:
        results += await verifier.verify_signatures()
    evidence = results + outside_results
    sealers = context.resources.config.authentication.trusted_arc_sealers
    if sealers and b"arc-seal" in message.fields and not envelope.is_truncated:
        arc_result, sealed_results = await evaluate_arc(session, message, set(map(normalize_domain, sealers)))
        results.append(arc_result)
        evidence += [entry for entry in sealed_results if entry.result is Result.PASS]
    verification = Verification(results)
    for domain in author_domains:
        await _evaluate_dmarc(session, verification, domain, evidence, is_external and not envelope.is_truncated)
    return verification


def is_envelope_cached(session: DnsSession, envelope: Envelope) -> bool:
    return session.get_cached_records(get_spf_domain(envelope), RecordType.TXT) is not None


async def _evaluate_dmarc(
    session: DnsSession, verification: Verification, domain: str, evidence: list[MethodResult], is_complete: bool
) -> None:
    """`is_complete` says that both SPF and DKIM ran, without which the lack of a pass shows nothing."""
    # An error counts only where an answer could have brought a pass: a forger controls the DNS of the rest.
    related = [entry for entry in evidence if dmarc.is_aligned(entry, domain)]
    passes = [entry for entry in related if entry.result is Result.PASS]
    if not (passes or is_complete):
        return
    policy, result = None, Result.NONE
    try:
        policy = await dmarc.fetch_policy(session, domain)
    except DnsError:
        result = Result.TEMPERROR
    if policy and policy.strict_methods:
        passes = [entry for entry in passes if dmarc.is_aligned(entry, domain, policy)]
    if passes:
        verification.aligned_domains.add(domain)
        result = Result.PASS if policy else result
    elif result is Result.TEMPERROR or any(entry.result is Result.TEMPERROR for entry in related):
        result = Result.TEMPERROR
    elif is_complete:
        verification.unaligned_domains.add(domain)
        if policy:
            result, verification.disposition = Result.FAIL, max(verification.disposition, policy.disposition)
    reason = _REASON_BY_DISPOSITION[policy.disposition] if policy else ""
    verification.results.append(MethodResult(Method.DMARC, result, domain, reason))
