"""Counters, histograms and gauges in memory that the daemon's processes share.

Each process adds only to the row of its own slot, so nothing needs a lock. A row outlives its process, so
counters never decrease. Nothing here uses a disk.
"""

import mmap
from bisect import bisect_left
from enum import StrEnum, auto
from itertools import product

from mailfilter.core.metrics import BurstKind, Counter, ErrorKind, Histogram, ReloadResult, WriteResult
from mailfilter.filtering.policy import Action
from mailfilter.filtering.signal import SignalKind, list_signal_names
from mailfilter.filtering.verdict import Label
from mailfilter.services.scan import Frontend


class Gauge(StrEnum):
    """A gauge's value is its sum over all rows."""

    OPEN_CONNECTIONS = auto()
    MODEL_LOAD_FAILING = auto()
    MODEL_CREATED = auto()
    MODEL_HAM = auto()
    MODEL_SPAM = auto()
    MODEL_REVISION = auto()
    STORE_REVISION = auto()
    STORE_CHANGED = auto()


LABEL_VALUES: dict[Counter, dict[str, list[str]]] = {
    Counter.MESSAGES: {"frontend": [*Frontend], "verdict": [*Label], "action": [*Action]},
    Counter.SIGNALS: {"name": [name for name in list_signal_names() if name.kind is not SignalKind.CONTRIBUTION]},
    Counter.ERRORS: {"kind": [*ErrorKind]},
    Counter.MODEL_RELOADS: {"result": [*ReloadResult]},
    Counter.LEARNED: {"label": ["spam", "ham", "forget"]},
    Counter.QUARANTINE_WRITES: {"result": [*WriteResult]},
    Counter.OUTBOUND_BURSTS: {"kind": [*BurstKind]},
    Counter.HISTORY_ROWS_DROPPED: {},
    Counter.LOG_LINES_DROPPED: {},
}
_DURATION_BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0)
BUCKET_BOUNDS = {
    Histogram.SCAN_SECONDS: _DURATION_BOUNDS,
    Histogram.RELAY_SECONDS: _DURATION_BOUNDS,
    Histogram.SCORE: (-10.0, -5.0, -2.5, 0.0, 2.5, 5.0, 7.5, 10.0, 15.0, 20.0, 100.0),
}

# A histogram has the column of its sum, followed by one column for each bucket.
_COLUMNS: list[tuple[str, object]] = [
    *((counter, labels) for counter, values in LABEL_VALUES.items() for labels in product(*values.values())),
    *((name, part) for name, bounds in BUCKET_BOUNDS.items() for part in ((), *range(len(bounds) + 1))),
    *((gauge, ()) for gauge in Gauge),
]
_COLUMN_INDEXES = {column: index for index, column in enumerate(_COLUMNS)}


class MetricsRow:
    """The MetricsRecorder of one process."""

    def __init__(self, cells: memoryview[float]) -> None:
        self._cells = cells

    def increment_counter(self, counter: Counter, *labels: str, amount: int = 1) -> None:
        self._cells[_COLUMN_INDEXES[counter, labels]] += amount

    def count_error(self, kind: ErrorKind) -> None:
        self.increment_counter(Counter.ERRORS, kind)

    def count_dropped_log_line(self) -> None:
        self.increment_counter(Counter.LOG_LINES_DROPPED)

    def observe_value(self, histogram: Histogram, value: float) -> None:
        sum_index = _COLUMN_INDEXES[histogram, ()]
        self._cells[sum_index] += value
        self._cells[sum_index + 1 + bisect_left(BUCKET_BOUNDS[histogram], value)] += 1

    def set_gauge(self, gauge: Gauge, value: float) -> None:
        self._cells[_COLUMN_INDEXES[gauge, ()]] = value

    def clear_gauges(self) -> None:
        for gauge in Gauge:
            self.set_gauge(gauge, 0)


class SharedMetrics:
    def __init__(self, slot_count: int) -> None:
        self._cells = memoryview(mmap.mmap(-1, 8 * slot_count * len(_COLUMNS))).cast("d")

    def get_row(self, slot: int) -> MetricsRow:
        return MetricsRow(self._cells[slot * len(_COLUMNS) : (slot + 1) * len(_COLUMNS)])

    def compute_total(self, metric: Counter | Histogram | Gauge, key: tuple[str, ...] | int = ()) -> float:
        """`key` is a counter's labels or a histogram's bucket index. Without it, a histogram gives its sum."""
        return sum(self._cells[_COLUMN_INDEXES[metric, key] :: len(_COLUMNS)])
