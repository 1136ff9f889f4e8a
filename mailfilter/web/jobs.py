"""Work that takes seconds and much memory, in a process of its own: diagnostics and refits."""

import os
import pickle
import pkgutil
import subprocess
import sys
import threading
import time
from typing import Any

from mailfilter.core.errors import MailfilterError
from mailfilter.core.processes import set_parent_death_signal


class BackgroundJob:
    """Runs one call at a time, and keeps the outcome of the last."""

    def __init__(self) -> None:
        self.result: Any = None
        self.error = ""
        self.finished_time = 0.0
        self._lock = threading.Lock()

    @property
    def is_running(self) -> bool:
        return self._lock.locked()

    def start_call(self, function_name: str, *arguments: object) -> bool:
        """`function_name` is `module:function`. Return False if a call is running."""
        request = pickle.dumps((os.getpid(), function_name, arguments))
        if is_started := self._lock.acquire(blocking=False):
            threading.Thread(target=self._wait_for_process, args=(request,), daemon=True).start()
        return is_started

    def _wait_for_process(self, request: bytes) -> None:
        try:
            command = [sys.executable, "-P", "-m", __name__]
            output = subprocess.run(command, input=request, stdout=subprocess.PIPE, check=True).stdout
            self.result, self.error = pickle.loads(output)
        except (OSError, subprocess.CalledProcessError) as error:
            self.result, self.error = None, str(error)
        finally:
            self.finished_time = time.time()
            self._lock.release()


def _run_requested_call() -> None:
    parent_pid, function_name, arguments = pickle.load(sys.stdin.buffer)
    set_parent_death_signal(parent_pid)
    os.nice(10)  # scans come first
    try:
        outcome = pkgutil.resolve_name(function_name)(*arguments), ""
    except (MailfilterError, OSError) as error:
        outcome = None, str(error)
    pickle.dump(outcome, sys.stdout.buffer)


if __name__ == "__main__":
    _run_requested_call()
