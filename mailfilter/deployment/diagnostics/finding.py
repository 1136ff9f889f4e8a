"""The result of one diagnostic check."""

from enum import StrEnum
from typing import NamedTuple

SETUP_FIX = "run `mailfilter setup --apply`"


class Severity(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAULT = "fault"


class Finding(NamedTuple):
    severity: Severity
    text: str
    fix: str = ""
