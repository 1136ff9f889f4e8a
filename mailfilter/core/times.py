"""Times as people type and read them."""

import re
import time
from datetime import datetime, timedelta

from mailfilter.core.errors import InputError

_DURATION = re.compile(r"(\d{1,4}(?:\.\d+)?) ?(s|sec|second|m|min|minute|h|hour|d|day|w|week)s?(?: ago)?")
_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def parse_start_time(text: str) -> float:
    """The Unix time that `2h`, `3 days`, `today`, `yesterday` or an ISO 8601 date names. The default zone is local."""
    phrase = text.strip().lower()
    if match := _DURATION.fullmatch(phrase):
        return time.time() - float(match[1]) * _SECONDS_BY_UNIT[match[2][0]]
    if phrase in ("today", "yesterday"):
        midnight = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0)
        return (midnight - timedelta(days=phrase == "yesterday")).timestamp()
    try:
        return datetime.fromisoformat(phrase.upper()).timestamp()
    except ValueError, OverflowError:
        raise InputError(
            f"expected a time such as 2h, 3d, 1w, yesterday, 2027-01-31 or 2027-01-31T08:00, got {text[:100]!r}"
        ) from None


def format_local_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp))


def format_utc_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(timestamp))
