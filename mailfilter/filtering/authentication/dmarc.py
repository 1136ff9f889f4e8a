"""DMARC (RFC 7489): find a domain's policy, and test identifier alignment."""

from enum import IntEnum
from functools import lru_cache

import msgspec

from mailfilter.clients.dns import DnsSession, RecordType
from mailfilter.core.domains import get_registered_domain
from mailfilter.filtering.authentication.results import Method, MethodResult

_MAX_RECORD_BYTES = 4096


class Disposition(IntEnum):
    NONE = 0
    QUARANTINE = 1
    REJECT = 2


class DmarcPolicy(msgspec.Struct, frozen=True, gc=False):
    disposition: Disposition = Disposition.NONE
    strict_methods: frozenset[Method] = frozenset()


def start_policy_queries(session: DnsSession, domain: str) -> None:
    for name in _list_policy_names(domain):
        session.start_query(name, RecordType.TXT)


async def fetch_policy(session: DnsSession, domain: str) -> DmarcPolicy | None:
    """The policy of `domain`, or else of its organizational domain. Raises DnsError."""
    for index, name in enumerate(_list_policy_names(domain)):
        policies = [
            policy
            for record in await session.fetch_records(name, RecordType.TXT)
            if len(record) <= _MAX_RECORD_BYTES and (policy := _parse_policy(record, index > 0))
        ]
        if policies:
            return policies[0] if len(policies) == 1 else None
    return None


def is_aligned(entry: MethodResult, author_domain: str, policy: DmarcPolicy | None = None) -> bool:
    """Whether `entry`, whatever its result, is about the author's domain. Relaxed unless `policy` is strict."""
    if entry.domain == author_domain:
        return True
    if entry.method is Method.DMARC or (policy and entry.method in policy.strict_methods):
        return False
    return get_registered_domain(entry.domain) == get_registered_domain(author_domain)


def _list_policy_names(domain: str) -> tuple[str, ...]:
    organization = get_registered_domain(domain)
    return (f"_dmarc.{domain}",) if organization == domain else (f"_dmarc.{domain}", f"_dmarc.{organization}")


@lru_cache(maxsize=2048)
def _parse_policy(record: bytes, is_for_subdomain: bool) -> DmarcPolicy | None:
    version, *terms = "".join(record.decode(errors="replace").upper().split()).split(";")
    if version != "V=DMARC1":
        return None
    tags = dict(term.partition("=")[::2] for term in terms)
    disposition = Disposition.__members__.get(tags.get("P", ""), Disposition.NONE)
    if is_for_subdomain:
        disposition = Disposition.__members__.get(tags.get("SP", ""), disposition)
    # A domain that samples or tests its policy expects some of its own mail to fail. A score must not be random,
    # so all of its failures get the next milder disposition.
    if tags.get("PCT", "100") != "100" or tags.get("T") == "Y":
        disposition = Disposition(max(disposition - 1, 0))
    alignment_tags = {Method.SPF: "ASPF", Method.DKIM: "ADKIM"}
    return DmarcPolicy(disposition, frozenset(method for method, tag in alignment_tags.items() if tags.get(tag) == "S"))
