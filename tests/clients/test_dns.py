import asyncio
import threading
import time

import dns.message
import pytest

from mailfilter.clients import dns as dns_client
from mailfilter.clients.dns import DnsError, DnsSession, RecordType
from mailfilter.filtering.pipeline import run_without_io
from tests.harness.dns import ScriptedServer, create_client, create_session, format_name, run_nsd, run_silent_server
from tests.harness.requirements import require_programs
from tests.harness.system import wait_until

LONG_TEXT = "x" * 3000  # needs TCP


@pytest.fixture(scope="module")
def address():
    require_programs("nsd")
    records = [("alias.test", "CNAME", "host.test."), ("long.test", "TXT", LONG_TEXT)]
    for name in ("host.test", "a+b=c.test"):
        records += [(name, "A", "192.0.2.1"), (name, "AAAA", "2001:db8::1")]
        records += [(name, "MX", "10 mx.test."), (name, "TXT", "y" * 300)]
    with run_nsd(records, ["broken.test"]) as address:
        yield address


@pytest.mark.parametrize("name", ["host.test", "alias.test", "a+b=c.test"])
async def test_resolves_each_record_type(address, name):
    session = create_session(address)
    assert [await session.fetch_records(name, record_type) for record_type in RecordType] == [
        ("192.0.2.1",),
        ("2001:db8::1",),
        ((10, "mx.test"),),
        (),
        (b"y" * 300,),
    ]


async def test_truncated_answer_is_retried_over_tcp(address):
    assert await create_session(address).fetch_records("long.test", RecordType.TXT) == (LONG_TEXT.encode(),)


@pytest.mark.parametrize("name", ["absent.test", "a+b.test", "", "a..test", "a" * 64 + ".test", "a\0.test", "é.test"])
async def test_absent_or_invalid_name_has_no_records(address, name):
    session = create_session(address)
    assert (await session.fetch_records(name, RecordType.A), session.has_failed) == ((), False)


@pytest.mark.parametrize("name", ["a.broken.test", "a+b.broken.test"])
async def test_server_failure_raises(address, name):
    session = create_session(address)
    with pytest.raises(DnsError):
        await session.fetch_records(name, RecordType.A)
    assert session.has_failed


async def test_concurrent_and_repeated_questions_send_one_query():
    with ScriptedServer(dns.message.make_response) as server:
        client = create_client(server.address)
        await asyncio.gather(*(DnsSession(client).fetch_records("a.test", RecordType.A) for _ in range(20)))
        await DnsSession(client).fetch_records("a.test", RecordType.A)
    assert server.questions == [("a.test", "A")]


async def test_cached_answer_expires_with_its_ttl(address, monkeypatch):
    client = create_client(address)
    await DnsSession(client).fetch_records("host.test", RecordType.A)
    now = time.monotonic()
    with monkeypatch.context() as patch:
        for elapsed_seconds, expected in ((250, ("192.0.2.1",)), (301, None)):
            patch.setattr(time, "monotonic", lambda elapsed=elapsed_seconds: now + elapsed)
            assert DnsSession(client).get_cached_records("host.test", RecordType.A) == expected


async def test_no_query_is_sent_after_the_deadline():
    with ScriptedServer(lambda request: None) as server:
        session = create_session(server.address, timeout=0.1)
        for name in ("first.test", "second.test"):
            with pytest.raises(DnsError):
                await session.fetch_records(name, RecordType.A)
    assert {name for name, _ in server.questions if name.endswith(".test")} == {"first.test"}


async def test_silent_resolver_is_not_waited_for_until_it_answers_again():
    silent_suffixes = [""]

    def answer_query(request):
        is_silent = format_name(request.question[0].name).endswith(tuple(silent_suffixes))
        return None if is_silent else dns.message.make_response(request)

    with ScriptedServer(answer_query) as server:
        client = create_client(server.address, timeout=1)
        with pytest.raises(DnsError):
            await DnsSession(client).fetch_records("first.test", RecordType.A)
        await asyncio.to_thread(wait_until, lambda: client.is_resolver_silent)
        with pytest.raises(DnsError):
            run_without_io(DnsSession(client).fetch_records("second.test", RecordType.A))
        silent_suffixes[:] = ["slow.test"]
        await asyncio.to_thread(wait_until, lambda: not client.is_resolver_silent)
        with pytest.raises(DnsError):
            await DnsSession(client).fetch_records("slow.test", RecordType.A)
        assert await DnsSession(client).fetch_records("third.test", RecordType.A) == ()


async def test_waiting_session_returns_when_the_resolver_is_found_silent(monkeypatch):
    monkeypatch.setattr(dns_client, "_PROBE_DELAY_SHARE", 0.001)
    monkeypatch.setattr(dns_client, "_PROBE_TIMEOUT_SHARE", 0.001)
    with run_silent_server() as address:
        session = create_session(address, timeout=60)
        for name in ("first.test", "second.test"):
            with pytest.raises(DnsError):
                await asyncio.wait_for(session.fetch_records(name, RecordType.A), 30)


async def test_busy_event_loop_does_not_make_the_resolver_silent(monkeypatch):
    monkeypatch.setattr(dns_client, "_PROBE_TIMEOUT_SHARE", 0.001)

    def answer_query(request):
        if format_name(request.question[0].name) == "slow.test":
            return None
        threading.Event().wait(0.12)  # a few iterations of the busy loop
        return dns.message.make_response(request)

    with ScriptedServer(answer_query) as server:
        client = create_client(server.address, timeout=1)
        query = asyncio.create_task(DnsSession(client).fetch_records("slow.test", RecordType.A))
        while not query.done():
            assert not client.is_resolver_silent
            threading.Event().wait(0.05)  # each iteration of the loop outlasts the probe's timeout
            await asyncio.sleep(0)
    assert isinstance(query.exception(), DnsError)
    assert any(name.endswith(".invalid") for name, _ in server.questions)


async def test_session_limits_its_queries(address, monkeypatch):
    monkeypatch.setattr(dns_client, "MAX_SESSION_QUERIES", 2)
    session = create_session(address)
    assert [await session.fetch_records(f"{index}.test", RecordType.A) for index in range(2)] == [(), ()]
    with pytest.raises(DnsError):
        await session.fetch_records("host.test", RecordType.A)


async def test_cache_evicts_its_oldest_entries(address, monkeypatch):
    monkeypatch.setattr(dns_client, "_MAX_CACHE_BYTES", 4000)
    client = create_client(address)
    for index in range(30):
        await DnsSession(client).fetch_records(f"{index}.test", RecordType.A)
    assert [DnsSession(client).get_cached_records(name, RecordType.A) for name in ("0.test", "29.test")] == [None, ()]


def test_client_serves_successive_event_loops():
    with run_silent_server() as address:
        client = create_client(address, timeout=0.05)
        for _ in range(2):
            with pytest.raises(DnsError):
                asyncio.run(DnsSession(client).fetch_records("a.test", RecordType.A))
