"""The sender checks: python -m benchmarks.senders replay|cost|silence. docs/senders.md has the results.

replay: the gain and the cost of the SPF, DKIM and DMARC results that receivers recorded in the modern corpus.
cost: CPU time that the checks add to a scan, beside dkimpy alone.
silence: delivery of 200 concurrent messages through Postfix while the name server is silent. Needs root.
"""

import asyncio
import re
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import dkim

from benchmarks.common import print_machine, print_table
from mailfilter.core.config_file import build_config
from mailfilter.filtering.authentication.dmarc import Disposition, is_aligned
from mailfilter.filtering.authentication.header import parse_results
from mailfilter.filtering.authentication.results import Method, Result
from mailfilter.filtering.authentication.verification import Verification
from mailfilter.filtering.checks import authentication
from mailfilter.filtering.verdict import Label
from mailfilter.services.check import load_resources
from tests.harness import senders
from tests.harness.corpora import unpack_corpus
from tests.harness.daemon import Deployment
from tests.harness.dns import run_nsd, run_silent_server
from tests.harness.postfix import SMTP_MODES, Postfix, build_smtp_settings
from tests.harness.samples import generate_words
from tests.harness.sink import Sink
from tests.harness.system import create_shared_directory
from tests.harness.xclient import POSTFIX_SETTINGS, send_concurrently

# Google records the policy as `p=REJECT`, and Microsoft what it did as `action=oreject`.
RECORDED_DISPOSITION = re.compile(r"dmarc=fail[^;]*?\b(?:p|action)=o?(reject|quarantine)", re.IGNORECASE)


def create_resources(directory, **settings):
    return load_resources(build_config({"state_dir": ".", **settings}, Path(directory)))


async def replay_verification(context, author_domains, _):
    """Stands in for `verify_message`, with the topmost recorded result of each method."""
    verification = Verification([])
    for name, value in context.message.headers:
        if name == "authentication-results":
            known_methods = {entry.method for entry in verification.results}
            # Microsoft omits the authserv-id; a clause that is no result is skipped.
            entries = [entry for entry in parse_results(f"id;{value}") if entry.method not in known_methods]
            verification.results += entries
            if any(entry.method is Method.DMARC for entry in entries) and (match := RECORDED_DISPOSITION.search(value)):
                verification.disposition = Disposition[match[1].upper()]
    passes = [entry for entry in verification.results if entry.result is Result.PASS]
    for domain in author_domains:
        has_pass = any(entry.method is Method.DMARC or is_aligned(entry, domain) for entry in passes)
        (verification.aligned_domains if has_pass else verification.unaligned_domains).add(domain)
    return verification


async def replay_results(directory):
    resources, rows = create_resources(directory, dns={"nameservers": ["127.0.0.1:9"]}), []
    for path in sorted(unpack_corpus("modern").glob("*/*am")):
        messages = [raw for raw in map(Path.read_bytes, path.iterdir()) if re.search(rb"(?mi)^authentication-res", raw)]
        changes = []
        for raw in messages:
            with patch.object(authentication, "verify_message", replay_verification):
                verdicts = [await senders.scan_mail(resources, raw, client) for client in ("", senders.FORGING_CLIENT)]
            changes.append(tuple(verdict.label is Label.SPAM for verdict in verdicts))
        if changes:
            counts = [*map(sum, zip(*changes, strict=True)), changes.count((False, True)), changes.count((True, False))]
            rows.append([f"{path.parent.name}/{path.name}", len(changes), *counts])
    print_table(["Set", "With results", "Tagged without", "Tagged with", "Newly tagged", "No longer tagged"], rows)


async def measure_microseconds(run_once, repetition_count):
    """The CPU time of the fastest of five batches."""
    durations = []
    for _ in range(5):
        started = time.process_time()
        for _ in range(repetition_count):
            await run_once()
        durations.append((time.process_time() - started) / repetition_count * 1e6)
    return min(durations)


async def measure_message_cost(raw, without_checks, with_checks):
    key_record, repetition_count = senders.format_rsa_record().encode(), max(1, min(200, 5_000_000 // len(raw)))

    async def verify_with_dkimpy():
        assert dkim.verify(raw, dnsfunc=lambda name, timeout: key_record)

    assert "DKIM_PASS" in (await senders.scan_mail(with_checks, raw, sender="a@bank.example")).tests
    runs = [
        lambda: senders.scan_mail(without_checks, raw, sender="a@bank.example"),
        lambda: senders.scan_mail(with_checks, raw, sender="a@bank.example"),
        verify_with_dkimpy,
    ]
    return [round(await measure_microseconds(run_once, repetition_count)) for run_once in runs]


async def measure_cost(directory):
    with run_nsd(senders.list_sender_records()) as address:
        without_checks = create_resources(directory, authentication={"enabled": False})
        with_checks = create_resources(directory, dns={"nameservers": [address]}, local_domains=[senders.LOCAL_DOMAIN])
        line, rows = f"    <p>{generate_words('ham', 0)[:70]}</p>\n", []
        for size in (4_000, 42_000, 10_000_000):
            raw = senders.sign_mail(senders.build_mail("a@bank.example", line * (size // len(line))), "bank.example")
            rows.append([f"{size // 1000} KB", *await measure_message_cost(raw, without_checks, with_checks)])
    print_table(["Message", "Scan, µs", "With SPF, DKIM and DMARC, µs", "dkimpy alone, µs"], rows)


def measure_delivery(mode, is_authentication_enabled):
    """The seconds until 200 concurrent messages have been delivered."""
    raw = senders.sign_mail(senders.build_mail("a@bank.example"), "bank.example")
    with create_shared_directory() as directory, run_silent_server() as address, Sink() as sink:
        settings = {"authentication": {"enabled": is_authentication_enabled}, "dns": {"nameservers": [address]}}
        with (
            Deployment(directory, smtp=build_smtp_settings(mode), workers=2, **settings) as deployment,
            Postfix(sink.port, mode, deployment.config, **POSTFIX_SETTINGS) as postfix,
        ):
            return send_concurrently(postfix.port, sink, raw, 200)


def measure_silence():
    rows = [[mode, *(f"{measure_delivery(mode, enabled):.2f}" for enabled in (False, True))] for mode in SMTP_MODES]
    print_table(["Mode", "Without DNS checks, s", "With a silent name server, s"], rows)


def run_benchmark(name):
    print_machine()
    if name == "silence":
        return measure_silence()
    with tempfile.TemporaryDirectory() as directory:
        return asyncio.run({"replay": replay_results, "cost": measure_cost}[name](directory))


if __name__ == "__main__":
    run_benchmark(sys.argv[1])
