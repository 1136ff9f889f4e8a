import contextlib
import os
import random
import shutil
import socket
import tempfile
import time
from pathlib import Path

_allocated_ports = set()


@contextlib.contextmanager
def create_shared_directory():
    """A temporary directory that other users can enter."""
    with tempfile.TemporaryDirectory(prefix="mailfilter-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


def find_program(name):
    extra = ["/usr/sbin", *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin")))]
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *extra]))


def find_free_port():
    """A port that stays free until its server starts: below the ephemeral range, and unique to this xdist worker."""
    worker_index = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    worker_count = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    while True:
        port = random.SystemRandom().randrange(12000 + worker_index, 32000, worker_count)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _allocated_ports:
            _allocated_ports.add(port)
            return port


def wait_until(condition, seconds=60, describe=None):
    """Poll until `condition` returns a true value, and return that value."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {describe() if describe else condition}")
        time.sleep(0.02)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def list_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*")}
