"""The short form of benchmarks/faults.py."""

import subprocess

import pytest

from benchmarks import faults
from tests.harness.requirements import require_programs, skip_or_fail


@pytest.fixture(autouse=True)
def require_postfix_and_mount():
    require_programs("postfix", "unshare", root=True)
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        skip_or_fail("may not mount the small disk that is to fill up")


@pytest.mark.parametrize("mode", faults.MODES)
def test_faults_lose_alter_and_bounce_nothing(mode):
    counts = faults.run_faults(mode, 330, fault_interval=10)
    assert {name: counts[name] for name in faults.FAILURE_COUNTS if counts[name]} == {}
    # A kill or an outage interrupts at most one message on each of Postfix's connections.
    connection_count = 20 if mode == "lmtp" else 10
    assert counts["duplicates"] <= counts["lost replies"] + connection_count * (counts["kills"] + counts["outages"])
    assert counts["unfiltered"] <= (faults.CLIENT_COUNT * counts["kills"] if mode == "milter" else 0)
    assert counts["released"] > 0


@pytest.mark.parametrize("mode", faults.MODES)
def test_graceful_restarts_filter_and_deliver_each_message_once(mode):
    counts = faults.run_faults(mode, 240, fault_interval=40, is_graceful=True)
    assert {name: counts[name] for name in faults.GRACEFUL_FAILURE_COUNTS if counts[name]} == {}
    assert counts["released"] == len(range(0, 240, 7))
