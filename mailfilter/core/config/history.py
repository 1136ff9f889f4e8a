"""The `history` and `quarantine` sections."""

from typing import Annotated

from msgspec import Meta

from mailfilter.core.addresses import Address
from mailfilter.core.config.base import Count, Section


class HistorySettings(Section, frozen=True):
    retention_days: Annotated[float, Meta(ge=0, le=3650)] = 14
    max_rows: Count = 2_000_000
    max_text_bytes: Annotated[int, Meta(ge=0)] = 1 << 30


class QuarantineSettings(Section, frozen=True):
    retention_days: Annotated[float, Meta(gt=0, le=3650)] = 30
    relay: Address | None = None
    max_rejected_bytes: Annotated[int, Meta(ge=0)] = 1 << 30
    digest_sender: Annotated[str, Meta(pattern=r"^[^@\s<>]+@[^@\s<>]+\Z")] | None = None
