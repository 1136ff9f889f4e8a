"""Numbered mail through real Postfix while everything around the filter fails: python -m benchmarks.faults

It needs root and Debian's postfix. The exit status is 1 if any message is lost, altered or bounced, or if a graceful
run leaves one unfiltered or delivers one twice.
"""

import argparse
import contextlib
import json
import os
import random
import re
import signal
import subprocess
import sys
import threading
from collections import Counter
from functools import partial
from itertools import batched

from benchmarks.common import print_table
from mailfilter.filtering.checks.gtube import GTUBE_STRING
from tests.harness.activation import SocketUnit
from tests.harness.clients import SmtpClient, send_message
from tests.harness.daemon import Deployment
from tests.harness.postfix import SMTP_MODES, Postfix, build_smtp_settings, strip_added_headers
from tests.harness.samples import build_message, build_sample, generate_words, write_corpus
from tests.harness.sink import DISCONNECT, STALL, Sink
from tests.harness.system import create_shared_directory, find_free_port, wait_until

MODES = (*SMTP_MODES, "lmtp")
CLIENT_COUNT = 4
DISK_MEGABYTES = 128
RECIPIENTS = (b"b@example.test", b"c@example.test")
RELAY_STEPS = ("CONNECT", "XFORWARD", "MAIL", "RCPT", "DATA", "DOT", "AFTER_DOT")
FAILURE_COUNTS = ("lost", "altered", "bounced", "internal errors")
GRACEFUL_FAILURE_COUNTS = (*FAILURE_COUNTS, "duplicates", "unfiltered")


def build_numbered_message(number):
    """Every seventh is to be quarantined, and every hundredth is large enough to be spooled."""
    body = generate_words("spam" if number % 3 == 0 else "ham", number) + "\n.\n..dots\nGrüße\n"
    body += f"{GTUBE_STRING}\n" if number % 7 == 0 else ""
    return build_message(body + ("spooled " * 9 + "\n") * (10_000 if number % 100 == 0 else 0), tag=f"n{number}")


class FaultRun(contextlib.ExitStack):
    """client -> Postfix -> mailfilter -> an unreliable next hop -> Postfix again -> the final sink

    Over LMTP, the next hop delivers to the final sink itself. Released mail goes to a sink of its own.
    """

    def __init__(self, mode, seed):
        super().__init__()
        self.mode, self.random, self.counts = mode, random.Random(seed), Counter()
        self.pending_fault = self.release_process = None
        self.kills_release = False
        try:
            self._start_servers()
        except BaseException:
            self.close()
            raise

    def _start_servers(self):
        directory = self.enter_context(create_shared_directory())
        self.disk = directory / "state"
        self.disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK_MEGABYTES}m", "tmpfs", self.disk], check=True)
        self.callback(subprocess.run, ["umount", "--lazy", self.disk], check=True)
        self.final_sink = self.enter_context(Sink())
        self.release_sink = self.enter_context(Sink(script=self.kill_release_before_reply))
        self.next_hop = self.enter_context(Sink(script=self.inject_relay_fault, deliver=self.forward_delivery))
        next_hop_address = f"127.0.0.1:{self.next_hop.port}"
        self.deployment = Deployment(
            directory,
            workers=2,
            smtp=build_smtp_settings(self.mode) | {"relay_timeout": 2},
            lmtp={"listen": f"127.0.0.1:{find_free_port()}", "relay": next_hop_address, "relay_timeout": 2},
            # The second recipient's threshold gives it a copy of its own over LMTP.
            policy={"quarantine_score": 500, "overrides": {RECIPIENTS[1].decode(): {"spam_score": 7}}},
        )
        self.deployment.train_corpus(write_corpus(directory / "mail", 100, 100))
        self.model_bytes = self.deployment.model_file.read_bytes()
        self.postfix = self.enter_context(Postfix(self.final_sink.port, self.mode, self.deployment.config))
        self.reinjection_address = self.deployment.config.smtp.relay
        release_address = f"127.0.0.1:{self.release_sink.port}"
        self.deployment.update_config(smtp={"relay": next_hop_address}, quarantine={"relay": release_address})
        self.socket_unit = self.enter_context(SocketUnit(map(self.deployment.get_address, ("smtp", "milter", "lmtp"))))
        self.callback(self.deployment.kill_daemon)
        self.start_daemon()

    def start_daemon(self):
        self.deployment.start_daemon(environment={"TMPDIR": str(self.disk)}, **self.socket_unit.start_options)

    def inject_relay_fault(self, step, _data):
        fault = self.pending_fault
        if not fault or fault[0] != step:
            return None
        self.pending_fault = None
        self.counts["lost replies"] += step == "AFTER_DOT"
        return fault[1]

    def forward_delivery(self, delivery):
        if self.mode == "lmtp":
            return self.final_sink.deliveries.append(delivery)
        return send_message(self.reinjection_address, delivery.content, to=delivery.recipients)

    def kill_release_before_reply(self, step, _data):
        if step == "AFTER_DOT" and self.kills_release:
            self.kills_release = False
            self.counts["lost replies"] += 1
            self.release_process.kill()
            return DISCONNECT
        return None

    def kill_worker(self):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.random.choice(wait_until(lambda: self.deployment.list_pids("worker"))), signal.SIGKILL)
        self.counts["kills"] += 1

    def kill_daemon(self):
        self.deployment.kill_daemon()
        self.counts["kills"] += 1
        self.start_daemon()

    def restart_gracefully(self):
        assert self.deployment.stop_daemon() == 0
        self.start_daemon()

    def reload_config(self):
        self.deployment.reload_config(policy={"spam_score": self.random.uniform(4, 6)})

    def interrupt_next_hop(self):
        """It stops with messages in flight, and restarts after a few failed connections."""
        initial_count = len(self.deployment.read_events("relay_failed"))
        self.counts["outages"] += 1
        self.next_hop.stop_server()
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: len(self.deployment.read_events("relay_failed")) > initial_count + 2, seconds=0.3)
        self.next_hop.start_server()

    def schedule_relay_fault(self, step, action):
        self.pending_fault = step, action
        if step in ("CONNECT", "EHLO", "LHLO"):
            self.counts["outages"] += 1
            self.next_hop.disconnect_clients()

    def truncate_model(self, kept_fraction):
        with contextlib.suppress(OSError):  # the disk may be full
            self.deployment.model_file.unlink(missing_ok=True)
            if kept_fraction:
                self.deployment.model_file.write_bytes(self.model_bytes[: int(kept_fraction * len(self.model_bytes))])

    def toggle_full_disk(self):
        filler = self.disk / "filler"
        if filler.exists():
            filler.unlink()
        else:
            with contextlib.suppress(OSError):
                filler.write_bytes(bytes((DISK_MEGABYTES + 1) << 20))
        result = self.deployment.run_command("learn", "spam", stdin=build_sample("spam", self.random.random()), ok=None)
        assert result.returncode in (0, 75), result.err

    def list_held_ids(self, ok=None):
        output = self.deployment.run_command("quarantine", "list", "--json", ok=ok).out
        return [json.loads(line)["id"] for line in output.splitlines()]

    def release_some_mail(self, is_killed=False):
        """It may fail, on a full disk or on a message whose earlier release was killed."""
        if identifiers := self.list_held_ids()[:3]:
            command = self.deployment.build_command("quarantine", "release", *identifiers)
            self.kills_release = is_killed
            self.release_process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            self.release_process.wait(120)
            self.kills_release = False

    def release_all_mail(self):
        self.restart_gracefully()  # a stopping worker moves its held mail to the store
        for identifiers in batched(self.list_held_ids(ok=True), 500, strict=False):
            self.deployment.run_command("quarantine", "release", "--force", *identifiers)

    def iterate_faults(self, is_graceful):
        """Endless, and each fault occurs once before any is repeated."""
        faults = [self.restart_gracefully, self.reload_config, self.release_some_mail]
        if not is_graceful:
            faults += [self.kill_worker, self.kill_daemon, self.interrupt_next_hop, self.toggle_full_disk] * 2
            faults += [partial(self.release_some_mail, is_killed=True)]
            faults += [partial(self.truncate_model, fraction) for fraction in (0, 0.5, 1)]
            for step in (*RELAY_STEPS, "LHLO" if self.mode == "lmtp" else "EHLO"):
                faults += [partial(self.schedule_relay_fault, step, how) for how in (DISCONNECT, b"451 4.3.0 not now")]
            faults += [partial(self.schedule_relay_fault, step, STALL) for step in ("RCPT", "DOT")]
        while True:
            yield from self.random.sample(faults, len(faults))

    def send_until_final_reply(self, number):
        """As a remote server would."""
        message = build_numbered_message(number)

        def try_delivery():
            with contextlib.suppress(OSError), SmtpClient(self.postfix.port) as client:
                reply = client.send_message(message, to=RECIPIENTS)
                self.counts["bounced"] += reply.startswith(b"5")
                return reply.startswith((b"2", b"5"))
            return False

        wait_until(try_delivery, seconds=300)
        self.counts["accepted"] += 1

    def send_mail_under_faults(self, message_count, fault_interval, is_graceful):
        permits, numbers = threading.Semaphore(fault_interval), iter(range(message_count))

        def run_client():
            for number in numbers:
                permits.acquire()  # faults take time, so the clients are throttled to their rate
                self.send_until_final_reply(number)

        clients = [threading.Thread(target=run_client, daemon=True) for _ in range(CLIENT_COUNT)]
        for thread in clients:
            thread.start()
        faults = self.iterate_faults(is_graceful)
        for sent_count in range(0, message_count, fault_interval):
            permits.release(fault_interval)
            target_count = sent_count + fault_interval // 2
            with contextlib.suppress(TimeoutError):  # a full disk can defer large mail until a later step
                wait_until(lambda count=target_count: self.counts["accepted"] >= count, 0.5 + fault_interval / 100)
            next(faults)()
            self.counts["faults"] += 1
            self.postfix.run_program("postqueue", "-f")
        self.pending_fault = None
        (self.disk / "filler").unlink(missing_ok=True)
        for thread in clients:
            thread.join()
        self.postfix.drain_queue(600)
        self.release_all_mail()

    def audit_deliveries(self, message_count):
        """A message counts as lost if either recipient lacks it, and as a duplicate for each further delivery."""
        counts, copy_counts = self.counts, Counter()
        released, unfiltered = set(), set()
        for sink in (self.final_sink, self.release_sink):
            for delivery in sink.deliveries:
                if any(command.startswith(b"MAIL FROM:<>") for command in delivery.commands):
                    counts["bounced"] += 1
                    continue
                number = int(re.search(rb"<n(\d+)@", delivery.content)[1])
                copy_counts.update((number, recipient) for recipient in delivery.recipients)
                counts["altered"] += strip_added_headers(delivery.content) != build_numbered_message(number)
                if sink is self.release_sink:
                    released.add(number)
                elif b"X-Spam-Status" not in delivery.content:
                    unfiltered.add(number)
        for number in range(message_count):
            deliveries = [copy_counts[number, recipient] for recipient in RECIPIENTS]
            counts["lost"] += min(deliveries) == 0
            counts["duplicates"] += max(max(deliveries) - 1, 0)
        counts["sent"], counts["released"], counts["unfiltered"] = message_count, len(released), len(unfiltered)
        counts["quarantine failures"] = len(self.deployment.read_events("quarantine_failed"))
        counts["internal errors"] = len(self.deployment.read_events("internal_error"))
        return counts


def run_faults(mode, message_count, fault_interval, is_graceful=False, seed=0):
    with FaultRun(mode, seed) as run:
        run.send_mail_under_faults(message_count, fault_interval, is_graceful)
        return run.audit_deliveries(message_count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=6000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    message_count = -(-arguments.messages // len(MODES))
    columns = ("sent", "faults", "lost", "altered", "bounced", "released", "quarantine failures", "duplicates")
    columns += ("kills", "outages", "lost replies", "unfiltered", "internal errors")
    rows, has_failed = [], False
    for is_graceful in (False, True):
        for mode in MODES:
            counts = run_faults(mode, message_count // (4 if is_graceful else 1), 50, is_graceful, arguments.seed)
            rows.append([f"{mode}, graceful" if is_graceful else mode, *(f"{counts[name]:,}" for name in columns)])
            has_failed |= any(counts[name] for name in (GRACEFUL_FAILURE_COUNTS if is_graceful else FAILURE_COUNTS))
    print_table(("Run", *map(str.capitalize, columns)), rows)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
