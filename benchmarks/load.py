"""Bounded load from several clients at once."""

import contextlib
import functools
import re
import threading
import time
from typing import NamedTuple

import numpy as np

from benchmarks.common import measure_cpu_seconds
from tests.harness.clients import (
    LmtpClient,
    MilterClient,
    SmtpClient,
    build_milter_events,
    encode_milter_packet,
    send_spamd_request,
)

NO_REPLIES = 0x8C080  # to MAIL, RCPT, headers and body


@functools.cache
def _encode_milter_packets(message, flags):
    """Encoded once, so that the client takes little of the machine."""
    return_path = re.match(rb"Return-Path: <(.*)>", message)
    events = build_milter_events(message, return_path[1] if return_path else b"a@example.org")
    return b"".join(
        encode_milter_packet(command, data) for command, data, not_sent, _ in events if not flags & not_sent
    )


@contextlib.contextmanager
def open_milter_client(address):
    def send_one_message(message):
        with MilterClient(address) as client:
            assert client.flags & NO_REPLIES == NO_REPLIES
            assert client.finish_message(_encode_milter_packets(message, client.flags))[-1][0] in b"ac"
            client.flush_packets(encode_milter_packet(b"A") + encode_milter_packet(b"Q"))

    yield send_one_message


@contextlib.contextmanager
def open_smtp_client(address):
    with SmtpClient(address) as client:

        def send_one_message(message):
            reply = client.send_message(message)
            assert reply.startswith(b"250"), reply

        yield send_one_message
        client.send_command(b"QUIT")


@contextlib.contextmanager
def open_lmtp_client(address):
    with LmtpClient(address) as client:

        def send_one_message(message):
            (reply,) = client.send_message(message)
            assert reply.startswith(b"250"), reply

        yield send_one_message


@contextlib.contextmanager
def open_spamd_client(address):
    def send_one_message(message):
        assert b"\r\nSpam: " in send_spamd_request(address, b"CHECK", message)

    yield send_one_message


class Load(NamedTuple):
    cpu_ms: float  # for each message
    per_second: float


def run_load(open_client, address, mail, pids=(), clients=8):
    queue, failures = iter(mail), []

    def run_client():
        try:
            with open_client(address) as send:
                for message in queue:
                    send(message)
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=run_client) for _ in range(clients)]
    cpu, started = measure_cpu_seconds(*pids), time.perf_counter()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    wall, cpu = time.perf_counter() - started, measure_cpu_seconds(*pids) - cpu
    if failures:
        raise failures[0]
    return Load(1000 * cpu / len(mail), len(mail) / wall)


def run_alternately(runs, **contenders):
    """Run each contender in turn, several times over, and give the median of each figure."""
    results = {name: [] for name in contenders}
    for _ in range(runs):
        for name, run in contenders.items():
            results[name].append(run())
    return {name: type(each[0])(*np.median(each, axis=0)) for name, each in results.items()}
