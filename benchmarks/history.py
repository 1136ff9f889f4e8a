"""Searches, commands, console pages and recording, with 1,000,000 history rows: python -m benchmarks.history

The cost of recording needs the corpora. --postgresql starts a private server, and uses it as the store.
"""

import argparse
import asyncio
import contextlib
import random
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import psutil

from benchmarks.common import measure_command, print_machine, print_table
from mailfilter.filtering.context import Envelope
from mailfilter.filtering.policy import Action
from mailfilter.mail.addresses import Address
from mailfilter.mail.spool import Spool
from mailfilter.services.access import open_access
from mailfilter.services.check import load_resources
from mailfilter.services.history import find_entries, search_history
from mailfilter.services.quarantine import iterate_held
from mailfilter.services.recorder import HistoryRecorder
from mailfilter.services.scan import ScanService
from mailfilter.services.scan_rows import RowBuilder, create_scan_summary
from mailfilter.storage.history import History
from mailfilter.storage.history_query import Query
from mailfilter.storage.history_rows import Row
from mailfilter.storage.quarantine import Quarantine
from tests.harness import corpora
from tests.harness.daemon import Deployment
from tests.harness.postgresql import Postgresql
from tests.harness.samples import generate_words
from tests.harness.system import find_free_port, wait_until
from tests.harness.traffic import Traffic

RECIPIENTS = [f"user{index}@customer{index % 12}.example" for index in range(300)]
BATCH_SIZE = 1000  # the messages that a busy worker scans between two writes
PARTS = ("searches", "commands", "pages", "recording")


def generate_sender(generator):
    """Return the From address and the envelope sender. Half of the latter are unique, as in bulk mail."""
    domain = f"sender{int(generator.paretovariate(0.3)) % 50_000}.example"
    author = f"{generator.choice(('news', 'billing', 'info', 'kim.lee'))}@{domain}"
    return author, author if generator.random() < 0.5 else f"bounce-{generator.getrandbits(48):x}@mail.{domain}"


def fill_history(config, row_count):
    """Spread over 13 days: 70% ham, 2% unsure, 23% tagged and 5% held."""
    traffic, generator, now = Traffic(config), random.Random(1), time.time()
    scores = [generator.uniform(-8, 3) for _ in range(70)] + [3.5, 4.5] + [5 + step / 4 for step in range(23)]
    results = [traffic.create_result(score=score) for score in scores]
    results += [traffic.create_result(score=15.0, action=Action.QUARANTINE) for _ in range(5)]
    row_builder = RowBuilder(config)
    subjects = [generate_words("ham", seed, 7) for seed in range(5000)]
    with open_access(config, creates_store=True) as access:
        for start in range(0, row_count, 10_000):
            rows = []
            with access.database.open_transaction(writing=True):
                for index in range(start, min(start + 10_000, row_count)):
                    result = generator.choice(results)
                    content, envelope, action = result.context.content, result.context.envelope, result.decision.action
                    author, envelope.sender = generate_sender(generator)
                    content.author, content.subject = Address("Customer Service", author), generator.choice(subjects)
                    result.id, result.message_id = f"{index:012x}", f"<{generator.getrandbits(64)}@example.org>"
                    result.recipients, envelope.queue_id = [generator.choice(RECIPIENTS)], f"Q{index:09X}"
                    timestamp = now - (1 - index / row_count) * 13 * 86400
                    rows += row_builder.build_rows(create_scan_summary(result, action, timestamp))
                    if action is Action.QUARANTINE:
                        Quarantine(access.database).add_message([Row(*rows[-1])], [result.context.raw])
                History(access.database).add_rows(rows, [])
        if access.database.is_shared:
            access.database.execute("VACUUM ANALYZE")  # autovacuum would have run in 13 days


def measure_milliseconds(function, read_cpu_seconds=time.process_time):
    """The median wall time and CPU time."""
    samples = []
    for _ in range(5):
        wall, cpu = time.perf_counter(), read_cpu_seconds()
        function()
        samples.append((time.perf_counter() - wall, read_cpu_seconds() - cpu))
    return [f"{statistics.median(seconds) * 1000:.0f}" for seconds in zip(*samples, strict=True)]


def measure_searches(config):
    queries = {
        "frequent sender": Query(sender="news@sender1.example"),
        "rare sender": Query(sender="billing@sender40000.example"),
        "part of a sender, no match": Query(sender="acme"),
        "unknown sender": Query(sender="nobody@sender1.example"),
        "rare sender domain": Query(sender="sender40000.example"),
        "recipient": Query(recipient=RECIPIENTS[7]),
        "unknown recipient": Query(recipient="nobody@customer1.example"),
        "part of a recipient, no match": Query(recipient="nobody"),
        "sender and recipient, no match": Query(sender="acme", recipient=RECIPIENTS[7]),
        "subject, no match": Query(subject="invoice"),
        "frequent sender and subject, no match": Query(sender="news", subject="invoice"),
    }

    def run_service(service):
        with open_access(config) as access:
            service(access)

    services = {name: lambda access, query=query: search_history(access, query, 50) for name, query in queries.items()}
    services["oldest queue ID"] = lambda access: find_entries(access, "Q000000000")
    services["Message-ID, no match"] = lambda access: History(access.database).find_by_message_id("<none@example.org>")
    rows = [
        (name, *measure_milliseconds(lambda service=service: run_service(service)))
        for name, service in services.items()
    ]
    print_table(("Search", "ms", "CPU, ms"), rows)


def measure_commands(deployment):
    """Each in a new process, so the times include Python's start."""
    recipient, domain = RECIPIENTS[7], RECIPIENTS[7].partition("@")[2]
    with open_access(deployment.config) as access:
        held_id = next(iterate_held(access, Query())).id
    commands = (
        "history --limit 50 --json",
        f"history --to {recipient} --json",
        "history --from sender40000.example --json",
        "explain 000000000001",
        "explain Q000000001",
        "report",
        f"report --domain {domain}",
        "report --compare --json",
        "quarantine list --limit 50 --json",
        "quarantine list --subject invoice --json",
        f"quarantine show {held_id}",
    )
    rows = []
    for command in commands:
        costs = [measure_command(deployment.build_command(*command.split())) for _ in range(3)]
        wall, cpu, _ = map(statistics.median, zip(*costs, strict=True))
        rows.append((f"`{command}`", f"{wall * 1000:.0f}", f"{cpu * 1000:.0f}"))
    print_table(("Command", "ms", "CPU, ms"), rows)


def fetch_page(opener, url):
    with opener.open(url) as response:
        response.read()


def measure_pages(deployment):
    recipient, domain = RECIPIENTS[7], RECIPIENTS[7].partition("@")[2]
    shared_paths = ("/", "/history", "/history?from=acme", "/history?verdict=missed", "/quarantine", "/review")
    searches = ("from=nobody@sender1.example", f"to={recipient}", "to=nobody", "from=news&subject=invoice")
    operator_paths = (
        *("/history/000000000001", "/history/Q000000001", "/quarantine?subject=invoice", "/thresholds?score=3"),
        *("/lists", f"/policy?recipient={recipient}", "/models"),
    )
    paths_by_login = {
        (): (*shared_paths, *(f"/history?{each}" for each in searches), *operator_paths),
        ("--domain", domain): (*shared_paths, "/thresholds?score=3"),
        ("--recipient", recipient): shared_paths,
    }
    rows = []
    with deployment:
        (web_process,) = map(psutil.Process, deployment.list_pids("web"))
        for login, paths in paths_by_login.items():
            opener = build_opener(ProxyHandler({}), HTTPCookieProcessor())
            url, _, query = deployment.run_command("web", "login", *login).out.strip().partition("/login?")
            opener.open(f"{url}/login", query.encode()).close()
            wait_until(lambda: not web_process.children())  # the diagnostics that the first overview starts
            for path in paths:
                times = measure_milliseconds(
                    partial(fetch_page, opener, url + path), lambda: sum(web_process.cpu_times()[:2])
                )
                rows.append((login[0][2:] if login else "operator", path, *times))
        memory = web_process.memory_full_info().uss / 1e6
    print_table(("Session", "Page", "ms", "CPU, ms"), rows)
    print(f"The console's private memory: {memory:.0f} MB")


async def measure_recording(config, corpus):
    """Process CPU time of `scan_message` against that of `record` and `synchronize_state`."""
    generator, recorder = random.Random(2), HistoryRecorder(config)
    metrics = mock.NonCallableMock(
        observe=lambda *_: None, mark_scanning=lambda _: None, is_poison_message=lambda _: False
    )
    service = ScanService(load_resources(config), metrics, metrics)
    messages = [corpora.to_wire_format(path.read_bytes()) for path, _ in corpora.list_messages(corpus, "test")]
    seconds = {"scan": 0.0, "queue": 0.0, "write": 0.0}
    recorder.synchronize_state()
    for _ in range(5):
        for raw in generator.choices(messages, k=BATCH_SIZE):
            spool = Spool(len(raw))
            spool.write(raw)
            envelope = Envelope(sender=generate_sender(generator)[1], recipients=[generator.choice(RECIPIENTS)])
            started = time.process_time()
            result = await service.scan_message(spool, envelope, frozenset())
            seconds["scan"] += time.process_time() - started
            result.message_id = f"<{generator.getrandbits(64)}@example.org>"
            scanned = time.process_time()
            recorder.enqueue_result(result, result.decision.action)
            seconds["queue"] += time.process_time() - scanned
        started = time.process_time()
        recorder.synchronize_state()
        seconds["write"] += time.process_time() - started
    recorder.close()
    ratio = (seconds["queue"] + seconds["write"]) / seconds["scan"]
    return corpus, *(f"{value / (5 * BATCH_SIZE) * 1e6:.0f}" for value in seconds.values()), f"{ratio:.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--postgresql", action="store_true")
    parser.add_argument("--directory", type=Path, help="keep the SQLite store here, and reuse it")
    arguments = parser.parse_args()
    parts = arguments.parts or PARTS
    print_machine()
    with contextlib.ExitStack() as stack:
        settings = {"store": stack.enter_context(Postgresql()).create_database()} if arguments.postgresql else {}
        deployment = Deployment(arguments.directory or stack.enter_context(tempfile.TemporaryDirectory()), **settings)
        if arguments.postgresql or not Path(deployment.config.store).exists():
            fill_history(deployment.config, arguments.rows)
        if "searches" in parts:
            measure_searches(deployment.config)
        if "commands" in parts:
            measure_commands(deployment)
        if "pages" in parts:
            deployment.update_config(web={"listen": f"127.0.0.1:{find_free_port()}"})
            measure_pages(deployment)
        if "recording" in parts:
            rows = [asyncio.run(measure_recording(deployment.config, name)) for name in ("spamassassin", "list-2020")]
            print_table(("Corpus", "Scan, µs", "Queue, µs", "Write, µs", "Ratio"), rows)


if __name__ == "__main__":
    main()
