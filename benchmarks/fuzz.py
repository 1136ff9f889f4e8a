"""Mutation fuzzing: python -m benchmarks.fuzz TARGET [SECONDS [SEED]]

The inputs that cost the most CPU time are mutated further. An input that raises, or that exceeds the time limit of a
scan, is saved and ends the run. Keep each finding as a test.
"""

import functools
import random
import sys
import tempfile
import time
import zlib

from benchmarks.scan_cost import MAX_SCAN_SECONDS, load_default_resources, measure_scan
from mailfilter.mail.reduction import reduce_message
from mailfilter.mail.smtp_data import stuff_dots
from tests.harness.clients import build_milter_events, encode_milter_packet, encode_smtp_data
from tests.harness.evasions import BURIED_SPAM, HIDDEN_HAM, HIDING_TEMPLATES
from tests.harness.hostile import HOSTILE, HTML
from tests.harness.readers import read_data, read_milter, read_spamd, split_at_offsets
from tests.harness.samples import SAMPLE_HAM

MAX_INPUT_BYTES = 1 << 20
SLOW_INPUT_COUNT = 20
SPAMD_REQUEST = b"cuts..CHECK SPAMC/1.5\r\nUser: a\r\n"

get_resources = functools.cache(load_default_resources)


def read_with_any_split(read, data):
    """The first six bytes give the offsets at which the rest is split."""
    offsets, data = [int.from_bytes(data[start : start + 2]) for start in (0, 2, 4)], data[6:]
    result = read([data] if data else [])
    assert read(split_at_offsets(data, offsets)) == result
    return result


def check_smtp_data(data):
    if result := read_with_any_split(read_data, data):
        wire_data = b"".join(stuff_dots([result[0]]))
        assert read_data([wire_data]) == (result[0], b"")
        assert not set(b"\r\n") & set(wire_data.replace(b"\r\n", b""))


def check_mail(data):
    """Returns the CPU seconds of the scan."""
    seconds, verdict = measure_scan(get_resources(), data)
    assert "SCAN_ERROR" not in verdict.tests
    reduce_message(data)
    if seconds > MAX_SCAN_SECONDS:  # a first import or a busy machine does not repeat
        seconds = min(measure_scan(get_resources(), data)[0] for _ in range(3))
    assert seconds <= MAX_SCAN_SECONDS, f"the scan took {seconds:.3f} s"
    return seconds


def build_mail_seeds():
    entities = [build_entity("spam text", "ham text") for build_entity in (HIDDEN_HAM | BURIED_SPAM).values()]
    entities += [HTML + template.encode() for template in HIDING_TEMPLATES.values()]
    return [
        raw
        for raw in entities + [build(count) for build in HOSTILE.values() for count in (3, 500)]
        if 0 < len(raw) < 20_000
    ]


TARGETS = {
    "data": (check_smtp_data, lambda: [b"cuts.." + encode_smtp_data(SAMPLE_HAM + b".\r\n\n.\n")]),
    "milter": (
        functools.partial(read_with_any_split, read_milter),
        lambda: [b"cuts.." + b"".join(encode_milter_packet(*event[:2]) for event in build_milter_events(SAMPLE_HAM))],
    ),
    "spamd": (
        functools.partial(read_with_any_split, read_spamd),
        lambda: [
            SPAMD_REQUEST + b"Content-length: 2\r\n\r\nhi",
            SPAMD_REQUEST + b"Compress: zlib\r\n\r\n" + zlib.compress(SAMPLE_HAM),
        ],
    ),
    "mail": (check_mail, build_mail_seeds),
}


def mutate_input(data, seeds, generator):
    """Replace a few spans with nothing, random bytes, a span of a seed, or many copies of a span."""
    for _ in range(generator.randint(1, 4)):
        start = generator.randint(0, len(data))
        end = start + generator.choice((0, 1, 2, 5, 12, 40))
        seed = generator.choice(seeds)
        seed_span = seed[generator.randrange(len(seed)) :][: generator.choice((3, 10, 40, 200))]
        repeat_count = generator.choice((2, 30, 1000, 20_000))
        replacement = generator.choice(
            (
                b"",
                generator.randbytes(1),
                seed_span,
                seed_span,
                data[start:end] * repeat_count,
                seed_span[:20] * repeat_count,
            )
        )
        data = (data[:start] + replacement + data[end:])[:MAX_INPUT_BYTES]
    return data


def main(target, seconds=180, seed=0):
    check_input, build_seeds = TARGETS[target]
    seeds, generator = build_seeds(), random.Random(seed)
    slow_inputs, run_count = [(0.0, seeds[0])], 0
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        parent = generator.choice(slow_inputs)[1] if generator.random() < 0.05 else generator.choice(seeds)
        data = mutate_input(parent, seeds, generator)
        try:
            result = check_input(data)
        except Exception as error:
            with tempfile.NamedTemporaryFile(prefix="mailfilter-fuzz-", delete=False) as file:
                file.write(data)
            error.add_note(f"input {run_count} is saved as {file.name}")
            raise
        run_count += 1
        if isinstance(result, float):
            slow_inputs = sorted([*slow_inputs, (result, data)], reverse=True)[:SLOW_INPUT_COUNT]
    print(
        f"{run_count} inputs, no finding"
        + (f"; slowest scan {slow_inputs[0][0] * 1000:.0f} ms" if target == "mail" else "")
    )


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nTARGET is one of: {', '.join(TARGETS)}")
    main(sys.argv[1], *map(int, sys.argv[2:]))
