"""DNS block lists (RFC 5782) for the client address, and for sender and link domains.

A listing counts only while the list's test entries are right, so a dead or refusing list cannot flag all mail.
"""

import copy
import time
from enum import auto
from typing import NamedTuple

from mailfilter.clients.dns import DnsError, DnsSession, RecordType
from mailfilter.core.config import Config
from mailfilter.core.config.sender import DnsblZone
from mailfilter.core.domains import get_registered_domain, normalize_domain
from mailfilter.core.logging import log_event
from mailfilter.core.networks import Networks, parse_ip_address
from mailfilter.filtering.context import ScanContext
from mailfilter.filtering.origin import Origin, get_dns_session, get_origin, report_dns_failure
from mailfilter.filtering.signal import Signal, SignalName

MAX_QUERIED_DOMAINS = 15
_LOG_INTERVAL_SECONDS = 3600
_LISTING_CODES = Networks(["127.0.0.0/8"])
_REFUSAL_CODES = Networks(["127.0.0.0/31", "127.255.255.0/24"])  # what lists answer to a resolver that they block


class DnsblSignal(SignalName):
    DNSBL_LISTED = auto(), 4.0, "The sending server is on a DNS block list"
    URIBL_LISTED = auto(), 4.0, "The domain of the sender or of a link is on a DNS block list"


class BlockList:
    def __init__(self, settings: str | DnsblZone, signal_name: DnsblSignal) -> None:
        settings = DnsblZone(settings) if isinstance(settings, str) else settings
        self.zone, self.weight, self.signal_name = normalize_domain(settings.zone), settings.weight, signal_name
        self._return_codes = Networks(settings.return_codes) if settings.return_codes else _LISTING_CODES
        is_ip_list = signal_name is DnsblSignal.DNSBL_LISTED
        self._test_keys = ("2.0.0.127", "1.0.0.127") if is_ip_list else (settings.test_domain.lower(), "invalid")
        self._next_log_time = 0.0

    def start_queries(self, session: DnsSession, keys: list[str]) -> None:
        for key in (*self._test_keys, *keys):
            session.start_query(f"{key}.{self.zone}", RecordType.A)

    async def find_listing(self, session: DnsSession, keys: list[str]) -> tuple[str, str] | None:
        """The first of `keys` that is listed, and its return code."""
        for key in keys:
            try:
                codes = [code for code in await self._query_codes(session, key) if code in self._return_codes]
                if codes and not (problem := await self.diagnose_zone(session)):
                    return key, codes[0]
            except DnsError:
                continue
            if codes and time.monotonic() >= self._next_log_time:
                self._next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS
                log_event("dnsbl_ignored", zone=self.zone, reason=problem)
        return None

    async def diagnose_zone(self, session: DnsSession) -> str:
        """What is wrong with the test entries; empty if nothing is. Raises DnsError."""
        listed_key, unlisted_key = self._test_keys
        if codes := await session.fetch_records(f"{unlisted_key}.{self.zone}", RecordType.A):
            return f"it answers {codes[0]} for {unlisted_key}, which must never be listed"
        if not await self._query_codes(session, listed_key):
            return f"it does not list its test entry {listed_key}"
        return ""

    async def _query_codes(self, session: DnsSession, key: str) -> list[str]:
        codes = await session.fetch_records(f"{key}.{self.zone}", RecordType.A)
        return [code for code in codes if code in _LISTING_CODES and code not in _REFUSAL_CODES]


class BlockLists:
    def __init__(self, config: Config) -> None:
        self.ip_lists = [BlockList(zone, DnsblSignal.DNSBL_LISTED) for zone in config.dnsbl.ip_zones]
        self.domain_lists = [BlockList(zone, DnsblSignal.URIBL_LISTED) for zone in config.dnsbl.domain_zones]
        self._local_domains = {get_registered_domain(normalize_domain(domain)) for domain in config.local_domains}

    def start_queries(
        self, session: DnsSession, client_address: str, hosts: list[str]
    ) -> list[tuple[BlockList, list[str]]]:
        """Each list, with the keys that it was asked about."""
        lookups = [(block_list, [_reverse_address(client_address)]) for block_list in self.ip_lists]
        if self.domain_lists:
            names = (host for host in hosts if "." in host and not host.rpartition(".")[2].isdigit())
            domains = dict.fromkeys(get_registered_domain(normalize_domain(name)) for name in names)
            keys = [domain for domain in domains if domain not in self._local_domains][:MAX_QUERIED_DOMAINS]
            lookups += [(block_list, keys) for block_list in self.domain_lists]
        for block_list, keys in lookups:
            block_list.start_queries(session, keys)
        return lookups


class _StartedLookups(NamedTuple):
    lookups: list[tuple[BlockList, list[str]]]


def start_queries(context: ScanContext) -> list[Signal]:
    """Runs before any check that waits, since that one may use up the deadline."""
    settings = context.resources.config.dnsbl
    if (settings.ip_zones or settings.domain_zones) and get_origin(context) is Origin.EXTERNAL:
        envelope, content = context.envelope, context.content
        hosts = [envelope.sender.rpartition("@")[2], content.author.domain, *content.link_hosts]
        block_lists, session = context.resources.get_instance(BlockLists), get_dns_session(context)
        context.set_result(_StartedLookups(block_lists.start_queries(session, envelope.client_address, hosts)))
    return []


async def run_check(context: ScanContext) -> list[Signal]:
    """At most one signal of each name: that of the list with the highest weight."""
    if not (started := context.get_result(_StartedLookups)):
        return []
    signals: dict[DnsblSignal, Signal] = {}
    for block_list, keys in sorted(started.lookups, key=lambda lookup: -lookup[0].weight):
        name = block_list.signal_name
        if name not in signals and (listing := await block_list.find_listing(get_dns_session(context), keys)):
            key, code = listing
            subject = context.envelope.client_address if name is DnsblSignal.DNSBL_LISTED else key
            signal = context.create_signal(name, f"{subject} is listed in {block_list.zone} ({code})")
            signals[name] = copy.replace(signal, points=signal.points * block_list.weight)
    return [*signals.values(), *report_dns_failure(context)]


def _reverse_address(client_address: str) -> str:
    address = parse_ip_address(client_address.partition("%")[0])
    assert address  # the origin is EXTERNAL
    return address.reverse_pointer.rsplit(".", 2)[0]
