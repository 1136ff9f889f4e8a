"""Where a message came from, which decides the network checks that apply, and its one DNS session."""

import re
from enum import Enum, auto
from functools import lru_cache

from mailfilter.clients.dns import DnsClient, DnsSession
from mailfilter.core.config import Config
from mailfilter.core.networks import Networks, parse_ip_address
from mailfilter.filtering.context import Envelope, Resources, ScanContext
from mailfilter.filtering.signal import Signal, SignalName

# RFC 3848. Postfix writes the client's HELO name on the first line only.
_AUTHENTICATED_HOP = re.compile(r"\n\tby \S+ \([^()\n]*\) with (?:E|UTF8)SMTPS?A\b")


class DnsSignal(SignalName):
    DNS_TEMPERROR = auto(), 0.0, "A DNS query failed or timed out, so a check was skipped"


class Origin(Enum):
    UNKNOWN = auto()  # no client address: no DNS query
    SUBMISSION = auto()  # from a user who logged in: no DNS query
    TRUSTED = auto()  # from `trusted_networks`: DKIM and ARC only
    EXTERNAL = auto()


class _ClientClassifier:
    def __init__(self, config: Config) -> None:
        self._trusted_networks = Networks(config.trusted_networks)
        self.classify_address = lru_cache(maxsize=4096)(self._classify_address)

    def _classify_address(self, client_address: str) -> Origin:
        if not parse_ip_address(client_address):
            return Origin.UNKNOWN
        return Origin.TRUSTED if client_address in self._trusted_networks else Origin.EXTERNAL


def classify_envelope(resources: Resources, envelope: Envelope) -> Origin:
    if envelope.login:
        return Origin.SUBMISSION
    return resources.get_instance(_ClientClassifier).classify_address(envelope.client_address)


def get_origin(context: ScanContext) -> Origin:
    if not (origin := context.get_result(Origin)):
        origin = classify_envelope(context.resources, context.envelope)
        if context.envelope.is_proxied:  # XFORWARD carries no login, but the MTA's Received header shows one
            received = next((value for name, value in context.message.headers if name == "received"), "")
            origin = Origin.SUBMISSION if _AUTHENTICATED_HOP.search(received) else origin
        context.set_result(origin)
    return origin


def get_dns_session(context: ScanContext) -> DnsSession:
    """Its deadline runs from the first call."""
    if not (session := context.get_result(DnsSession)):
        context.set_result(session := DnsSession(context.resources.get_instance(DnsClient)))
    return session


def report_dns_failure(context: ScanContext) -> list[Signal]:
    """DNS_TEMPERROR, if a query has failed and no earlier check has said so."""
    if get_dns_session(context).has_failed and all(
        signal.name is not DnsSignal.DNS_TEMPERROR for signal in context.signals
    ):
        return [context.create_signal(DnsSignal.DNS_TEMPERROR)]
    return []
