"""DNS work outside a scan: queries started at MAIL, and the probes of `doctor`."""

from importlib import import_module
lazy import asyncio

from mailfilter.clients.dns import DnsClient, DnsError, DnsSession, RecordType
from mailfilter.core.config import Config
from mailfilter.core.logging import log_exception
from mailfilter.filtering.checks.dnsbl import BlockLists
from mailfilter.filtering.context import Envelope, Resources
from mailfilter.filtering.origin import Origin, classify_envelope
lazy from mailfilter.filtering.authentication import verification

_PROBE_NAME = "_dmarc.example.org"  # any outcome but a failure shows that the resolver answers
_prefetch_tasks: set[object] = set()  # the event loop holds only weak references to tasks


def preload_libraries(config: Config) -> None:
    """Spare the first message the imports of the SPF and DKIM libraries."""
    if config.authentication.enabled:
        import_module(verification.__name__)
        import_module("aiodns")


def prefetch_dns(resources: Resources, envelope: Envelope) -> None:
    """Start the SPF and block list queries, so that their answers are cached by the end of DATA. Never raises."""
    try:
        config = resources.config
        has_block_lists = config.dnsbl.ip_zones or config.dnsbl.domain_zones
        needs_dns = has_block_lists or config.authentication.enabled
        if needs_dns and classify_envelope(resources, envelope) is Origin.EXTERNAL:
            session = DnsSession(resources.get_instance(DnsClient))
            if has_block_lists:
                hosts = [envelope.sender.rpartition("@")[2]]
                resources.get_instance(BlockLists).start_queries(session, envelope.client_address, hosts)
            if config.authentication.enabled and not verification.is_envelope_cached(session, envelope):
                task = asyncio.create_task(_prefetch_spf(session, envelope))
                _prefetch_tasks.add(task)
                task.add_done_callback(_prefetch_tasks.discard)
    except Exception as error:
        log_exception("scan_error", error)


def diagnose_dns(config: Config) -> list[str]:
    """One sentence for each problem with the resolver or a block list. No query is sent if no check needs DNS."""
    return asyncio.run(_diagnose_dns(config))


async def _prefetch_spf(session: DnsSession, envelope: Envelope) -> None:
    try:
        await verification.verify_envelope(session, envelope)
    except Exception as error:
        log_exception("scan_error", error)


async def _diagnose_dns(config: Config) -> list[str]:
    session, block_lists = DnsSession(DnsClient(config, should_probe=False)), BlockLists(config)
    all_lists = block_lists.ip_lists + block_lists.domain_lists
    for block_list in all_lists:
        block_list.start_queries(session, [])
    problems = []
    if config.authentication.enabled:
        try:
            await session.fetch_records(_PROBE_NAME, RecordType.TXT)
        except DnsError as error:
            resolver = ", ".join(config.dns.nameservers) or "of /etc/resolv.conf"
            problems.append(f"the resolver {resolver} gave {error}, so SPF, DKIM and DMARC add no points")
    for block_list in all_lists:
        try:
            problem = await block_list.diagnose_zone(session)
        except DnsError as error:
            problem = str(error)
        if problem:
            problems.append(f"the block list {block_list.zone} is ignored: {problem}")
    return problems
