"""An asynchronous, caching DNS client. One message's queries share a DnsSession: one deadline, one query limit."""

import os
import re
import time
from collections.abc import Awaitable
from enum import StrEnum
from typing import Any
lazy import asyncio

import msgspec
lazy import aiodns
lazy import pycares
lazy from dns import asyncresolver
lazy from dns.exception import DNSException
lazy from dns.name import Name
lazy from dns.nameserver import Do53Nameserver
lazy from dns.resolver import NXDOMAIN, NoAnswer

from mailfilter.core.config import Config
from mailfilter.core.config.sender import parse_nameserver
from mailfilter.core.logging import log_event

MAX_SESSION_QUERIES = 200
_MAX_PENDING_QUERIES = 10_000
_MAX_CACHE_BYTES = 8 << 20
_ENTRY_OVERHEAD_BYTES = 400
_RECORD_OVERHEAD_BYTES = 60
_MIN_TTL_SECONDS = 10  # so that an answer prefetched at MAIL lasts until the end of DATA
_MAX_TTL_SECONDS = 3600
_NEGATIVE_TTL_SECONDS = 60
_FAILURE_TTL_SECONDS = 2
_PROBE_DELAY_SHARE, _PROBE_TIMEOUT_SHARE = 1 / 12, 1 / 3  # of `dns.timeout`
_PROBE_WAIT_COUNT = 10  # several short waits, so that one stall of the event loop does not time a probe out
_TRY_COUNT = 4  # c-ares shortens its first timeouts to suit a fast resolver, which a slow zone then outlasts

_is_valid_name = re.compile(r"(?=.{1,253}\Z)(?:[ -\-/-\[\]-~]{1,63}(?:\.(?!\Z)|\Z))+").fullmatch
_is_host_name = re.compile(r"[a-z0-9_.-]+").fullmatch


class RecordType(StrEnum):
    A = "A"
    AAAA = "AAAA"
    MX = "MX"
    PTR = "PTR"
    TXT = "TXT"


type Question = tuple[str, RecordType]  # the name is in lower case, without a trailing dot
type Records = tuple[Any, ...]  # str for A, AAAA and PTR, bytes for TXT, (preference, host) for MX
type _Outcome = tuple[Records | None, int]  # None after a failure; the TTL in seconds

_ABSENT: _Outcome = (), _NEGATIVE_TTL_SECONDS
_FAILED: _Outcome = None, _FAILURE_TTL_SECONDS


class DnsError(Exception):
    """A timeout, a server failure or an exceeded limit: the answer is unknown."""


class _CacheEntry(msgspec.Struct, frozen=True, gc=False):
    records: Records | None  # None after a failure
    expiry_time: float
    size: int


class DnsClient:
    """Opens no socket before its first query, so it may be created before a fork or outside an event loop."""

    def __init__(self, config: Config, *, should_probe: bool = True) -> None:
        self.timeout = config.dns.timeout
        self._should_probe = should_probe
        self._silence: asyncio.Future[None] | None = None  # done while the resolver is silent
        self._probe_task: asyncio.Task[None] | None = None
        self._nameservers = list(map(parse_nameserver, config.dns.nameservers))
        self._resolver: aiodns.DNSResolver | None = None
        self._cache: dict[Question, _CacheEntry] = {}
        self._cache_bytes = 0
        self._pending: dict[Question, asyncio.Task[None]] = {}

    @property
    def is_resolver_silent(self) -> bool:
        return bool(self._silence and self._silence.done() and self._silence.get_loop().is_running())

    def get_cached_entry(self, question: Question) -> _CacheEntry | None:
        entry = self._cache.get(question)
        return entry if entry and entry.expiry_time > time.monotonic() else None

    def start_query(self, question: Question) -> asyncio.Task[None] | None:
        """A task that caches the outcome and never raises, or None if too many queries are pending."""
        loop = asyncio.get_running_loop()
        if self._resolver is None or self._resolver.loop is not loop:
            self._pending.clear()
            self._silence = loop.create_future()
            nameservers = list(map(str, self._nameservers))
            self._resolver = aiodns.DNSResolver(nameservers, loop, timeout=self.timeout / 3, tries=_TRY_COUNT)
        if question not in self._pending and len(self._pending) < _MAX_PENDING_QUERIES:
            is_host_name = _is_host_name(question[0])
            query = self._query_host_name(self._resolver, question) if is_host_name else self._query_any_name(question)
            self._pending[question] = asyncio.Task(self._cache_outcome(question, query), loop=loop, eager_start=True)
            self._pending[question].add_done_callback(lambda _: self._pending.pop(question, None))
        return self._pending.get(question)

    async def wait_for_query(self, task: asyncio.Task[None], deadline: float) -> None:
        """Also returns once the resolver is found silent.

        After the queue, Postfix sends only a few messages at a time, so a whole timeout for each would back mail up.
        """
        assert self._resolver and self._silence
        if not (task.done() or self._silence.done()):
            await asyncio.wait([task], timeout=min(deadline - time.monotonic(), self.timeout * _PROBE_DELAY_SHARE))
        if not (task.done() or self._silence.done()):
            if self._should_probe and (not self._probe_task or self._probe_task.done()):
                self._probe_task = asyncio.create_task(self._probe_resolver(self._resolver, self._silence))
            timeout = deadline - time.monotonic()
            await asyncio.wait([task, self._silence], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)

    async def _probe_resolver(self, resolver: aiodns.DNSResolver, silence: asyncio.Future[None]) -> None:
        """Find out whether a slow answer is the fault of its zone, which a sender may control, or of the resolver."""
        while not await self._send_probe(resolver):
            if not silence.done():
                silence.set_result(None)
                log_event("resolver_silent")
        if silence.done():
            self._silence = resolver.loop.create_future()
            log_event("resolver_recovered")

    async def _send_probe(self, resolver: aiodns.DNSResolver) -> bool:
        """Whether the query ended in time. No cache holds a random name, and `invalid` needs no recursion."""
        probe = asyncio.create_task(self._query_host_name(resolver, (f"{os.urandom(8).hex()}.invalid", RecordType.A)))
        for _ in range(_PROBE_WAIT_COUNT):
            await asyncio.wait([probe], timeout=self.timeout * _PROBE_TIMEOUT_SHARE / _PROBE_WAIT_COUNT)
            if probe.done():
                return True
        return False

    async def _query_host_name(self, resolver: aiodns.DNSResolver, question: Question) -> _Outcome:
        try:
            answer = (await resolver.query_dns(*question)).answer
        except asyncio.CancelledError:  # the event loop is closing, and c-ares must not call into it afterwards
            resolver.cancel()
            raise
        except aiodns.error.DNSError as error:
            return _ABSENT if error.args[0] in (aiodns.error.ARES_ENOTFOUND, aiodns.error.ARES_ENODATA) else _FAILED
        type_code = aiodns.query_type_map[question[1]]  # an answer also holds the CNAME records that led to it
        records = tuple(_extract_value(record.data) for record in answer if record.type == type_code)
        return records, min((record.ttl for record in answer), default=_NEGATIVE_TTL_SECONDS)

    async def _query_any_name(self, question: Question) -> _Outcome:
        """c-ares refuses a name with characters such as `+` and `=`, which SPF macros produce. dnspython is slower."""
        try:
            resolver = asyncresolver.Resolver(configure=not self._nameservers)
            if self._nameservers:
                resolver.nameservers = [Do53Nameserver(server.host, server.port) for server in self._nameservers]
            answer = await resolver.resolve(Name([*question[0].split("."), ""]), question[1], lifetime=self.timeout)
        except NXDOMAIN, NoAnswer:
            return _ABSENT
        except DNSException, OSError:
            return _FAILED
        return tuple(_extract_value(record) for record in answer), answer.chaining_result.minimum_ttl

    async def _cache_outcome(self, question: Question, query: Awaitable[_Outcome]) -> None:
        records, ttl = await query
        ttl = ttl if records is None else min(max(ttl, _MIN_TTL_SECONDS), _MAX_TTL_SECONDS)
        size = _ENTRY_OVERHEAD_BYTES + sum(_RECORD_OVERHEAD_BYTES + len(record) for record in records or ())
        if replaced := self._cache.pop(question, None):
            self._cache_bytes -= replaced.size
        self._cache[question] = _CacheEntry(records, time.monotonic() + ttl, size)
        self._cache_bytes += size
        if self._cache_bytes > _MAX_CACHE_BYTES:
            for oldest in list(self._cache)[: len(self._cache) // 4]:
                self._cache_bytes -= self._cache.pop(oldest).size


class DnsSession:
    def __init__(self, client: DnsClient) -> None:
        self.has_failed = False
        self._client = client
        self._deadline = time.monotonic() + client.timeout
        self._answers: dict[Question, Records] = {}  # so that one message sees one answer, whatever its TTL
        self._queries: dict[Question, asyncio.Task[None] | None] = {}

    def get_cached_records(self, name: str, record_type: RecordType) -> Records | None:
        """None if only `fetch_records` can tell. A name that DNS cannot hold has no records."""
        question = name, record_type
        if (records := self._answers.get(question)) is not None:
            return records
        if not (entry := self._client.get_cached_entry(question)):
            return None if _is_valid_name(name) else ()
        if entry.records is not None:
            self._answers[question] = entry.records
        return entry.records

    def start_query(self, name: str, record_type: RecordType) -> None:
        """Send the query now, unless its outcome is cached, so that a later `fetch_records` waits less."""
        question = name, record_type
        if self.get_cached_records(name, record_type) is not None or self._client.get_cached_entry(question):
            return
        is_allowed = len(self._queries) < MAX_SESSION_QUERIES and time.monotonic() < self._deadline
        if is_allowed and question not in self._queries and not self._client.is_resolver_silent:
            self._queries[question] = self._client.start_query(question)

    async def fetch_records(self, name: str, record_type: RecordType) -> Records:
        """Empty if there are no such records. Suspends only on a cache miss; raises DnsError."""
        if (records := self.get_cached_records(name, record_type)) is None:
            self.start_query(name, record_type)
            if task := self._queries.get((name, record_type)):
                await self._client.wait_for_query(task, self._deadline)
            if (records := self.get_cached_records(name, record_type)) is None:
                self.has_failed = True
                raise DnsError(f"no answer to {record_type} {name}")
        return records


def _extract_value(data: Any) -> object:
    """From a record of pycares or of dnspython."""
    match data:
        case pycares.TXTRecordData():
            return data.data
        case pycares.MXRecordData():
            return data.priority, data.exchange
        case pycares.PTRRecordData():
            return data.dname
        case pycares.ARecordData() | pycares.AAAARecordData():
            return data.addr
    match data.rdtype.name:
        case RecordType.TXT:
            return b"".join(data.strings)
        case RecordType.MX:
            return data.preference, data.exchange.to_text(omit_final_dot=True)
    return data.to_text()
