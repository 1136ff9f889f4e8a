"""Fingerprints of the messages that workers were scanning when they died, in shared memory."""

import mmap

_TABLE_SIZE = 8191


class PoisonMessages:
    def __init__(self, slot_count: int) -> None:
        fingerprints = memoryview(mmap.mmap(-1, 8 * (slot_count + _TABLE_SIZE))).cast("Q")
        self._scanning, self._table = fingerprints[:slot_count], fingerprints[slot_count:]

    def get_tracker(self, slot: int) -> WorkerPoisonTracker:
        return WorkerPoisonTracker(self._scanning[slot : slot + 1], self._table)

    def record_worker_exit(self, slot: int) -> None:
        if fingerprint := self._scanning[slot]:
            self._table[fingerprint % _TABLE_SIZE] = fingerprint
            self._scanning[slot] = 0


class WorkerPoisonTracker:
    def __init__(self, scanning: memoryview, table: memoryview) -> None:
        self._scanning, self._table = scanning, table

    def mark_scanning(self, fingerprint: int) -> None:
        self._scanning[0] = fingerprint

    def is_poison_message(self, fingerprint: int) -> bool:
        return self._table[fingerprint % _TABLE_SIZE] == fingerprint
