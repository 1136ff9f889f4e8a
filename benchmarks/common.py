"""What the benchmarks share: isolation, accounting and tables."""

import contextlib
import os
import platform
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.harness.system import find_program


def enter_loopback_namespace():
    """Start again in a network namespace with only loopback: the peers reach out by default."""
    if not os.environ.get("MAILFILTER_OFFLINE"):
        script = 'ip link set lo up && exec "$@"'
        command = ["unshare", "--net", "sh", "-c", script, "sh", sys.executable, *sys.orig_argv[1:]]
        os.execvpe("unshare", command, os.environ | {"MAILFILTER_OFFLINE": "1"})


@contextlib.contextmanager
def mount_new_filesystem(directory, image):
    """A journalled ext4. Without a journal, creating a file costs more the more files were just deleted."""
    subprocess.run(
        [find_program("mkfs.ext4"), "-qE", "lazy_itable_init=0", image, "1G"], capture_output=True, check=True
    )
    subprocess.run(["mount", "-o", "loop", image, directory], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


@contextlib.contextmanager
def run_process(*command):
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def _list_process_trees(pids):
    return [each for pid in pids for each in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True))]


def measure_cpu_seconds(*pids):
    """Of these processes and all their descendants, living or ended."""
    total = 0
    for process in _list_process_trees(pids):
        with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")  # finer than clock ticks
            total += sum(int(path.read_text().split()[0]) for path in threads) / 1e9 + sum(process.cpu_times()[2:4])
    return total


def measure_pss_megabytes(*pids):
    total = 0
    for process in _list_process_trees(pids):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e6


class Cost(NamedTuple):
    wall: float
    cpu: float
    peak_megabytes: float


def measure_command(command, stdin=b"", watch_memory=False):
    """Watching memory takes CPU from the command, so it is off unless asked for."""
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as output:
        source.write(stdin)
        source.seek(0)
        before, started, peak = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter(), 0
        process = subprocess.Popen(list(map(str, command)), stdin=source, stdout=output)
        while watch_memory and process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, measure_pss_megabytes(process.pid))
            time.sleep(0.2)
        assert process.wait() in (0, 1, 2), command  # bogofilter's status is its last verdict
        wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return Cost(wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, peak)


def print_table(headings, rows):
    print()
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def print_machine():
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    processor = models[0].partition(": ")[2] if models else platform.machine()
    print(f"{os.cpu_count()} cores of {processor}, Python {platform.python_version()}")
