"""The `learning` section."""

from typing import Annotated

from msgspec import Meta

from mailfilter.core.config.base import Count, Section


class Learning(Section, frozen=True):
    daily_cap: Count = 500
    uncapped_users: tuple[str, ...] = ("root",)
    trusted_callers: tuple[str, ...] = ("vmail", "dovecot", "mail")
    refit_delay_seconds: Annotated[float, Meta(ge=0, le=3600)] = 5.0
    refit_cpu_share: Annotated[float, Meta(gt=0, le=100)] = 0.1
