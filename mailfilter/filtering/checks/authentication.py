"""Who sent the message, by SPF, DKIM, DMARC and ARC. Shares AuthenticationResults with later checks."""

import copy
from enum import auto

from mailfilter.core.domains import get_registered_domain, normalize_domain
from mailfilter.filtering.authentication.dmarc import Disposition, is_aligned
from mailfilter.filtering.authentication.header import read_trusted_results
from mailfilter.filtering.authentication.results import AuthenticationResults, Method, MethodResult, Result
from mailfilter.filtering.context import ScanContext
from mailfilter.filtering.origin import Origin, get_dns_session, get_origin, report_dns_failure
from mailfilter.filtering.sent_mail import is_copy_of_sent, list_relay_domains
from mailfilter.filtering.signal import Signal, SignalName
from mailfilter.mail.addresses import MAX_FROM_HEADERS, parse_address_strictly, parse_addresses_leniently
from mailfilter.storage.contact_replica import ContactReplica
from mailfilter.storage.contacts import FactKind
lazy from mailfilter.filtering.authentication.list_changes import was_signed_before_list
lazy from mailfilter.filtering.authentication.verification import verify_message

_MAX_AUTHOR_DOMAINS = 5
_DISPOSITION_WEIGHTS = {Disposition.REJECT: 1.0, Disposition.QUARANTINE: 0.6, Disposition.NONE: 0.15}
_UNKNOWN_LIST_WEIGHT = 0.75  # too little to establish a forgery, so the content decides
_VERIFIED_ORIGINS = (Origin.EXTERNAL, Origin.TRUSTED)


class AuthenticationSignal(SignalName):
    SPF_PASS = auto(), -0.1, "The envelope sender's domain authorizes the sending server"
    SPF_FAIL = auto(), 1.5, "The envelope sender's domain forbids the sending server"
    SPF_SOFTFAIL = auto(), 0.75, "The envelope sender's domain discourages the sending server"
    DKIM_PASS = auto(), -0.1, "A DKIM signature is valid"
    DKIM_FAIL = auto(), 0.5, "The message has DKIM signatures, and none is valid"
    DMARC_PASS = auto(), -0.1, "The From domain has a DMARC policy, and sent the message"
    DMARC_FAIL = auto(), 6.0, "The From domain has a DMARC policy, and nothing shows that it sent the message"
    ARC_PASS = auto(), -0.1, "A trusted forwarder sealed the message"


_SIGNAL_NAMES = {
    (Method.SPF, Result.PASS): AuthenticationSignal.SPF_PASS,
    (Method.SPF, Result.FAIL): AuthenticationSignal.SPF_FAIL,
    (Method.SPF, Result.SOFTFAIL): AuthenticationSignal.SPF_SOFTFAIL,
    (Method.DKIM, Result.PASS): AuthenticationSignal.DKIM_PASS,
    (Method.DKIM, Result.FAIL): AuthenticationSignal.DKIM_FAIL,
    (Method.DKIM, Result.PERMERROR): AuthenticationSignal.DKIM_FAIL,
    (Method.DMARC, Result.PASS): AuthenticationSignal.DMARC_PASS,
    (Method.DMARC, Result.FAIL): AuthenticationSignal.DMARC_FAIL,
    (Method.ARC, Result.PASS): AuthenticationSignal.ARC_PASS,
}
_FAILURE_NAMES = frozenset(name for name in AuthenticationSignal if name.default_points > 0)


async def run_check(context: ScanContext) -> list[Signal]:
    """Suspends only to wait for DNS or to hash a large body, which both need a client address."""
    config = context.resources.config
    has_client = config.authentication.enabled and context.envelope.client_address
    is_verified = has_client and get_origin(context) in _VERIFIED_ORIGINS
    if not (is_verified or config.lists.authserv_ids):
        return []
    headers = context.message.headers
    from_values = [value for name, value in headers if name == "from"]
    authors = _parse_authors(from_values)
    author_domains = list(dict.fromkeys([author.rpartition("@")[2] for author in authors]))[:_MAX_AUTHOR_DOMAINS]
    results = []
    if config.lists.authserv_ids:
        results = read_trusted_results(headers, config.lists.authserv_ids, config.authentication.trusted_methods)
    if is_verified:
        verification = await verify_message(context, author_domains, results)
        results += verification.results
        aligned_domains, unaligned_domains = verification.aligned_domains, verification.unaligned_domains
    else:
        passes = [entry for entry in results if entry.result is Result.PASS]
        aligned_domains = {domain for domain in author_domains if any(is_aligned(entry, domain) for entry in passes)}
        unaligned_domains = set()
    # With several authors, a reader may be shown another than the one that was authenticated.
    sender_key = authors[0] if aligned_domains and len(authors) == len(from_values) == 1 else ""
    domains = {entry.domain for entry in results if entry.result is Result.PASS and entry.method is not Method.ARC}
    domains |= aligned_domains
    domains.discard("")
    authentication = AuthenticationResults(tuple(results), frozenset(domains), sender_key, frozenset(unaligned_domains))
    context.set_result(authentication)
    if not is_verified:
        return []
    signals = _create_signals(context, verification.results, sender_key)
    if not _FAILURE_NAMES.isdisjoint([signal.name for signal in signals]):
        weight = await _compute_failure_weight(context, authentication)
        signals = [_weight_signal(signal, weight, verification.disposition) for signal in signals]
    return signals + report_dns_failure(context)


def _create_signals(context: ScanContext, results: list[MethodResult], sender_key: str) -> list[Signal]:
    names = dict.fromkeys([_SIGNAL_NAMES.get((entry.method, entry.result)) for entry in results])
    if AuthenticationSignal.DKIM_PASS in names:
        names.pop(AuthenticationSignal.DKIM_FAIL, None)
    if not sender_key:
        names.pop(AuthenticationSignal.DMARC_PASS, None)
    return [context.create_signal(name) for name in names if name]


def _weight_signal(signal: Signal, failure_weight: float, disposition: Disposition) -> Signal:
    if signal.name is AuthenticationSignal.DMARC_FAIL:
        failure_weight *= _DISPOSITION_WEIGHTS[disposition]
    return copy.replace(signal, points=signal.points * failure_weight) if signal.name in _FAILURE_NAMES else signal


def _parse_authors(from_values: list[str]) -> list[str]:
    if len(from_values) == 1 and (address := parse_address_strictly(from_values[0])):
        return [address]
    return [address for value in from_values[:MAX_FROM_HEADERS] for address in parse_addresses_leniently(value)]


async def _compute_failure_weight(context: ScanContext, authentication: AuthenticationResults) -> float:
    """Forwarding breaks SPF, and a list's changes break DKIM. Anyone can add a List-Id, so it excuses little."""
    if authentication.sender_key or is_copy_of_sent(context, authentication):
        return 0.0
    list_id = context.message.get_header("list-id")[-500:].rpartition("<")[2].rstrip(">")
    list_domain = get_registered_domain(normalize_domain(list_id))
    if list_domain not in list_relay_domains(authentication):
        return 1.0
    if (FactKind.DOMAIN, list_domain) in context.resources.get_instance(ContactReplica):
        return 0.0
    is_genuine = await was_signed_before_list(get_dns_session(context), context.raw, authentication.unaligned_domains)
    return 0.0 if is_genuine else _UNKNOWN_LIST_WEIGHT
