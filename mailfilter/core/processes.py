"""Settings of the calling process."""

import gc
import os
import signal
import sys
lazy import ctypes

_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def set_parent_death_signal(parent: int) -> None:
    """An orphan would keep sockets and locks from the next start."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def tune_memory_allocation() -> None:
    gc.set_threshold(50_000)  # a message makes hundreds of objects, and they are freed without it
    # glibc would give each message's buffers back to the kernel, and fault them in again for the next.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_TRIM_THRESHOLD, 4 << 20)
        mallopt(_M_MMAP_THRESHOLD, 1 << 20)
