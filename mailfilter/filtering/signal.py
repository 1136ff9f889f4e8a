"""What a check returns: a name, points and a description."""

from enum import Enum, StrEnum, auto
from typing import Any, Self

import msgspec


class SignalKind(Enum):
    TEST = auto()  # adds its points, and is named in `tests=`
    CONTRIBUTION = auto()  # a share of the classifier's score: adds its points, and is not named in `tests=`
    OVERRIDE = auto()  # replaces all other signals; the first one in pipeline order applies


class SignalName(StrEnum):
    """Each check declares a subclass, with members of the form `NAME = auto(), default_points, description[, kind]`."""

    default_points: float
    description: str
    kind: SignalKind

    def __new__(cls, name: str, default_points: float, description: str, kind: SignalKind = SignalKind.TEST) -> Self:
        member = str.__new__(cls, name)
        member._value_ = name
        member.default_points, member.description, member.kind = default_points, description, kind
        return member

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[Any]) -> str:
        return name


class Signal(msgspec.Struct, frozen=True, gc=False):
    name: SignalName
    points: float
    description: str
    may_reject: bool = True  # False keeps the message from being rejected or quarantined, whatever its score


class ScanStatus(SignalName):
    SCAN_ERROR = auto(), 0.0, "A check failed on this message, and added no points"
    UNTRAINED = auto(), 0.0, "There is no model yet, or it knows too little ham to tag anything"
    UNSURE = auto(), 0.0, "The score is too close to the threshold to call"


def list_signal_names() -> list[SignalName]:
    """Complete once `filtering.pipeline` has been imported."""
    return [name for names in SignalName.__subclasses__() for name in names]
