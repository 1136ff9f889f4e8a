"""The choices that `setup` offers."""

from enum import StrEnum


class IntegrationMode(StrEnum):
    """How Postfix passes inbound mail to mailfilter."""

    MILTER = "milter"
    AFTER_QUEUE = "after-queue"
    BEFORE_QUEUE = "before-queue"
    LMTP = "lmtp"

    @property
    def smtp_mode(self) -> str | None:
        """The value of `smtp.mode`, or None if this mode does not use the SMTP proxy."""
        return self.replace("-", "_") if self in (self.AFTER_QUEUE, self.BEFORE_QUEUE) else None


class Migration(StrEnum):
    """What to do about another spam filter."""

    SHADOW = "shadow"
    REPLACE = "replace"
