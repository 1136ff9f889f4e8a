"""SPF (RFC 7208) by pyspf, on our DNS client.

pyspf is synchronous, so it reads only cached answers. On a miss the evaluation is abandoned, and it is repeated
once the answer has arrived.
"""

import socket
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import spf

from mailfilter.clients.dns import DnsError, DnsSession, Question, RecordType
from mailfilter.filtering.authentication.results import Result

_MAX_CACHED_TERMS = 10_000
_MAX_PARSED_BYTES = 256 << 10  # over all repetitions; RFC 7208, 3.4 advises 450 for a record
_MAX_CACHED_RESULTS = 10_000
_parsed_terms: dict[str, tuple[Any, ...]] = {}
# By client address and domain, with the hash of each answer that the result depends on.
_cached_results: dict[tuple[str, str], tuple[Result, dict[Question, int]]] = {}


class _CacheMissError(Exception):
    """`args` are the name and the record type."""


class _Query(spf.query):  # type: ignore[misc]
    def __init__(self, session: DnsSession, client_address: str, sender: str, helo: str) -> None:
        super().__init__(client_address, sender, helo)
        self.answer_hashes: dict[Question, int] = {}
        self.has_macros = False
        self._session, self._parsed_bytes = session, 0
        self._client_number = int(self.ipaddr)

    def dns(self, name: str, qtype: str, cnames: object = None, ignore_void: bool = False) -> list[Any]:
        question = name.lower().removesuffix("."), RecordType[qtype]
        if (records := self._session.get_cached_records(*question)) is None:
            raise _CacheMissError(*question)
        self.answer_hashes[question] = hash(records)
        if not records and not ignore_void:
            self.void_lookups += 1
            if self.void_lookups > spf.MAX_VOID_LOOKUPS:
                raise spf.PermError("too many void lookups")
        return [(record,) for record in records] if qtype == RecordType.TXT else list(records)

    def dns_spf(self, domain: str) -> str | None:
        record: str | None = super().dns_spf(domain)
        self._parsed_bytes += len(record or "")
        if self._parsed_bytes > _MAX_PARSED_BYTES:
            raise spf.PermError("records too long")
        self.has_macros |= "%" in (record or "")
        return record

    def get_explanation(self, spec: str) -> None:
        """We never show `exp=` text, so it is not worth a query."""

    def validate_mechanism(self, mech: str) -> tuple[Any, ...]:
        """Most terms are `ip4:` or `ip6:`, which parse alike in every query."""
        if not (term := _parsed_terms.get(mech)):
            term = super().validate_mechanism(mech)
            if term[1] in ("ip4", "ip6"):
                if len(_parsed_terms) >= _MAX_CACHED_TERMS:
                    _parsed_terms.clear()
                _parsed_terms[mech] = term
        return term

    def cidrmatch(self, ipaddrs: Iterable[str], n: int) -> bool:
        host_bits = self.cidrmax - n
        for address in ipaddrs:  # noqa: SIM110  (a generator costs more than the comparison)
            if not (_parse_ip_number(address) ^ self._client_number) >> host_bits:
                return True
        return False


@lru_cache(maxsize=_MAX_CACHED_TERMS)
def _parse_ip_number(address: str) -> int:
    return int.from_bytes(socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address))


async def evaluate_spf(session: DnsSession, client_address: str, local_part: str, domain: str, helo: str) -> Result:
    if "." not in domain or domain.startswith("["):
        return Result.NONE
    if cached := _cached_results.get((client_address, domain)):
        result, answer_hashes = cached
        if answer_hashes == {question: hash(session.get_cached_records(*question)) for question in answer_hashes}:
            return result
    query = _Query(session, client_address, f"{local_part.replace('@', '')}@{domain}", helo)
    result = await _run_query(session, query)
    if result is not Result.TEMPERROR and not query.has_macros:  # a macro can depend on `local_part` and `helo`
        if len(_cached_results) >= _MAX_CACHED_RESULTS:
            _cached_results.clear()
        _cached_results[client_address, domain] = result, query.answer_hashes
    return result


async def _run_query(session: DnsSession, query: _Query) -> Result:
    while True:
        try:
            return Result(query.check()[0])
        except _CacheMissError as miss:
            try:
                await session.fetch_records(*miss.args)
            except DnsError:
                return Result.TEMPERROR
        except Exception:  # pyspf lets errors escape on some malformed records, which must not cancel DKIM and DMARC
            return Result.PERMERROR
