"""Liveness and health of each worker, as monotonic timestamps in shared memory. 0 means none."""

import mmap
import time


class Heartbeats:
    def __init__(self, slot_count: int) -> None:
        timestamps = memoryview(mmap.mmap(-1, 2 * 8 * slot_count)).cast("d")
        self.loop_times = timestamps[:slot_count]  # when the worker's event loop last ran its timer
        self.probe_times = timestamps[slot_count:]  # when the worker last scored the probe message

    def count_scoring_workers(self, max_age_seconds: float) -> int:
        now = time.monotonic()
        return sum(bool(probe_time) and now - probe_time < max_age_seconds for probe_time in self.probe_times)

    def clear_slot(self, slot: int) -> None:
        self.loop_times[slot] = self.probe_times[slot] = 0
