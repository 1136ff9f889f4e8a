"""The CPU time of a whole scan of each costly shape, at two sizes: python -m benchmarks.scan_cost [SHAPE...]"""

import os
import sys
import tempfile
import time
from pathlib import Path

from mailfilter.core.config_file import build_config
from mailfilter.mail.mime import parse_message
from mailfilter.services.check import check_message, load_resources
from tests.harness.documents import build_pdf
from tests.harness.evasions import join_parts
from tests.harness.hostile import HOSTILE
from tests.harness.samples import SAMPLE_HAM

MAX_SCAN_SECONDS = 0.25
COUNTS = (20_000, 1_000_000)
PDF_HEADER = b"Content-Type: application/pdf\r\n\r\n"


def load_default_resources():
    """Default settings and the base model, after the imports that a worker makes only once."""
    with tempfile.TemporaryDirectory() as directory:
        resources = load_resources(build_config({"state_dir": directory}, Path(directory)))
    html = b"Content-Type: text/html\r\n\r\n<a href=//\xe9.example style=color:red>www.example.org</a>"
    for raw in SAMPLE_HAM, html, PDF_HEADER + build_pdf("text"):
        measure_scan(resources, raw)
    return resources


def measure_scan(resources, raw):
    """The CPU seconds of this process and its PDF reader, and the verdict."""

    def get_cpu_seconds():
        times = os.times()
        return time.process_time() + times.children_user + times.children_system

    start = get_cpu_seconds()
    verdict = check_message(resources, parse_message(raw), raw=raw)
    return get_cpu_seconds() - start, verdict


def build_slow_pdf(count):
    return PDF_HEADER + build_pdf("text", repeat_count=count)


def build_combined_message(count):
    """The costliest shapes whose budgets are separate."""
    html = HOSTILE["combinators"](count).replace(b"<b>x", b"<b> ")  # no words, so that the PDF is read
    return join_parts("x", html, build_slow_pdf(count), HOSTILE["encoded file names"](count))


def main():
    resources = load_default_resources()
    shapes = HOSTILE | {"PDF operators": build_slow_pdf, "combined": build_combined_message}
    durations = []
    for name in sys.argv[1:] or shapes:
        cells = []
        for count in COUNTS:
            raw = shapes[name](count)
            seconds, verdict = measure_scan(resources, raw)
            assert "SCAN_ERROR" not in verdict.tests, name
            durations.append(seconds)
            cells.append(f"{len(raw) / 1e6:6.2f} MB {seconds * 1000:5.0f} ms")
        print(f"{name:32}", *cells, sep="   ", flush=True)
    print(f"slowest: {max(durations) * 1000:.0f} ms")
    sys.exit(max(durations) > MAX_SCAN_SECONDS)


if __name__ == "__main__":
    main()
