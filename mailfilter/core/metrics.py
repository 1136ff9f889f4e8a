"""The names and label values of the daemon's metrics, and the interface for recording them."""

from enum import StrEnum, auto
from typing import Protocol


class Counter(StrEnum):
    """A comment lists the labels that a counter takes, in order."""

    MESSAGES = auto()  # Frontend, Label, Action
    SIGNALS = auto()  # SignalName
    ERRORS = auto()  # ErrorKind
    MODEL_RELOADS = auto()  # ReloadResult
    LEARNED = auto()  # spam, ham or forget
    QUARANTINE_WRITES = auto()  # WriteResult
    OUTBOUND_BURSTS = auto()  # BurstKind
    HISTORY_ROWS_DROPPED = auto()
    LOG_LINES_DROPPED = auto()


class Histogram(StrEnum):
    SCAN_SECONDS = auto()
    RELAY_SECONDS = auto()
    SCORE = auto()


class ErrorKind(StrEnum):
    SCAN = auto()
    RELAY = auto()
    SPOOL = auto()
    PROTOCOL = auto()
    REFUSED = auto()
    STORE = auto()
    TRAIN = auto()
    CONFIG = auto()
    WORKER = auto()
    WEB = auto()
    INTERNAL = auto()


class ReloadResult(StrEnum):
    OK = auto()
    FAILED = auto()


class WriteResult(StrEnum):
    OK = auto()
    FAILED = auto()


class BurstKind(StrEnum):
    SPAM = auto()
    RECIPIENTS = auto()


class MetricsRecorder(Protocol):
    def increment_counter(self, counter: Counter, *labels: str, amount: int = 1) -> None: ...

    def count_error(self, kind: ErrorKind) -> None: ...

    def observe_value(self, histogram: Histogram, value: float) -> None: ...
