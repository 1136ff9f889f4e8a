"""The daemon at its limits: python -m benchmarks.limits"""

import asyncio
import contextlib
import multiprocessing
import resource
import threading
import time
import tracemalloc

import numpy as np
import uvloop

from benchmarks.common import measure_pss_megabytes, print_table
from benchmarks.load import open_milter_client, open_smtp_client, open_spamd_client, run_load
from benchmarks.workloads import add_attachment
from mailfilter.classifier.model_file import load_base_model
from mailfilter.mail.content import extract_content
from mailfilter.mail.headers import HeaderEdits, apply_header_edits
from mailfilter.mail.mime import parse_message
from tests.harness.clients import MilterClient, SmtpClient, build_milter_events, encode_milter_packet, encode_smtp_data
from tests.harness.daemon import Deployment
from tests.harness.hostile import HOSTILE
from tests.harness.samples import SAMPLE_HAM, build_message, generate_words
from tests.harness.system import create_shared_directory, find_free_port, is_listening, wait_until


class DiscardServer(asyncio.Protocol):
    """A next hop that is faster than the proxy. On large mail, smtp-sink would be what we measured."""

    def connection_made(self, transport):
        self.transport, self.tail = transport, None
        transport.write(b"220 discard\r\n")

    def data_received(self, data):
        if self.tail is None:
            self.tail = b"" if data.startswith(b"DATA") else None
            self.transport.write(b"250 ok\r\n" if self.tail is None else b"354 go on\r\n")
        elif (tail := (self.tail + data[-5:])[-5:]) == b"\r\n.\r\n":
            self.tail = None
            self.transport.write(b"250 ok\r\n")
        else:
            self.tail = tail


async def serve_discard(port):
    server = await asyncio.get_running_loop().create_server(DiscardServer, "127.0.0.1", port)
    await server.serve_forever()


def measure_large_mail(deployment, listener):
    """20 messages of 50 MB at once, while one client sends small mail."""
    message = add_attachment(SAMPLE_HAM, 50_000_000)
    as_smtp = encode_smtp_data(message)
    as_packets = b"".join(
        encode_milter_packet(*event[:2]) for event in build_milter_events(message)
    ) + encode_milter_packet(b"E")

    def send_large():
        if listener == "smtp":
            with SmtpClient(deployment.get_address(listener)) as client:
                client.begin_message()
                client.socket.sendall(as_smtp)
                accepted.append(client.read_reply().startswith(b"250"))
        else:
            with MilterClient(deployment.get_address(listener)) as client:
                client.flush_packets()
                client.socket.sendall(as_packets)
                accepted.append(client.read_verdict()[-1][0] == b"c")

    def watch_memory():
        while any(sender.is_alive() for sender in senders):
            sizes.append(measure_pss_megabytes(deployment.process.pid))
            time.sleep(0.02)

    accepted, latencies, sizes = [], [], [measure_pss_megabytes(deployment.process.pid)]
    senders = [threading.Thread(target=send_large) for _ in range(20)]
    watcher = threading.Thread(target=watch_memory)
    with (open_smtp_client if listener == "smtp" else open_milter_client)(deployment.get_address(listener)) as send:
        for thread in (*senders, watcher):
            thread.start()
        while watcher.is_alive():
            started = time.perf_counter()
            send(SAMPLE_HAM)
            latencies.append(time.perf_counter() - started)
    assert accepted == [True] * 20
    return f"{max(sizes) - sizes[0]:.0f} MB more; small mail p99 {1000 * np.percentile(latencies, 99):.0f} ms"


def measure_idle_connections(deployment):
    before = measure_pss_megabytes(deployment.process.pid)
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(SmtpClient(deployment.get_address("smtp"))) for _ in range(1000)]
        wait_until(lambda: deployment.read_metric("open_connections") == 1000)
        added_megabytes = measure_pss_megabytes(deployment.process.pid) - before
        working_count = sum(client.send_message(SAMPLE_HAM).startswith(b"250") for client in clients)
    return f"{working_count:,} still work; {added_megabytes:.0f} MB more"


def measure_memory_growth(deployment):
    sizes = []
    for step in range(10):
        for connect, listener in (
            (open_smtp_client, "smtp"),
            (open_milter_client, "milter"),
            (open_spamd_client, "spamd"),
            (open_smtp_client, "smtp"),
        ):
            texts = (
                f'<p style="color:#{step}{n:05}">{generate_words("spam" if n % 2 else "ham", n)} é{n}'
                for n in range(2500)
            )
            html = [
                build_message(text, tag=f"{step}.{n}", extra="Content-Type: text/html\n")
                for n, text in enumerate(texts)
            ]
            run_load(connect, deployment.get_address(listener), html)
        sizes.append(measure_pss_megabytes(deployment.process.pid))
    return f"{sizes[0]:.0f} MB after 10,000; {sizes[4]:.0f} MB after 50,000; {sizes[-1]:.0f} MB at the end"


def print_scaling_table():
    model = load_base_model()

    def process_message(raw):
        model.classify_content(extract_content(parse_message(raw)))
        sum(map(len, apply_header_edits(raw, HeaderEdits([]))))

    def measure_cost(raw):
        tracemalloc.start()
        process_message(raw)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        started = time.perf_counter()
        process_message(raw)
        return f"{len(raw) / 1e6:.1f} MB: {1000 * (time.perf_counter() - started):.1f} ms, {peak / 1e6:.1f} MB"

    shapes = {"attachment": lambda count: add_attachment(SAMPLE_HAM, 50 * count)} | HOSTILE
    print_table(
        ("Shape", "Size: time, Python memory", "Ten times that"),
        ((name, measure_cost(build(100_000)), measure_cost(build(1_000_000))) for name, build in shapes.items()),
    )


def main():
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    print_scaling_table()
    port = find_free_port()
    multiprocessing.get_context("fork").Process(target=lambda: uvloop.run(serve_discard(port)), daemon=True).start()
    with create_shared_directory() as directory:
        wait_until(lambda: is_listening(port))
        with Deployment(directory, workers="auto", smtp={"relay": f"127.0.0.1:{port}"}) as deployment:
            rows = [
                (f"20 messages of 50 MB at once, {name}", measure_large_mail(deployment, name))
                for name in ("smtp", "milter")
            ]
            rows += [
                ("1,000 idle connections", measure_idle_connections(deployment)),
                ("100,000 messages", measure_memory_growth(deployment)),
            ]
    print_table(("Load", "Result"), rows)


if __name__ == "__main__":
    main()
