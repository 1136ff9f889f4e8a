"""The sections that configure a listening socket."""

from typing import Annotated, Literal

from msgspec import Meta

from mailfilter.core.addresses import Address
from mailfilter.core.config.base import Seconds, Section


class Listener(Section, frozen=True):
    listen: Address | None = None
    socket_mode: int = 0o666  # as open as a loopback port; the socket's directory can narrow it
    socket_group: str | None = None

    def __post_init__(self) -> None:
        if not 0o600 <= self.socket_mode <= 0o777:
            raise ValueError("write socket_mode in octal with a leading zero and no quotes, such as 0660")


class Smtp(Listener, frozen=True):
    listen: Address | None = Address("127.0.0.1", 10025)
    relay: Address = Address("127.0.0.1", 10026)
    mode: Literal["after_queue", "before_queue"] = "after_queue"
    allow_bounces: bool = False
    relay_timeout: Seconds = 90.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.listen and self.listen.accepts_connections_to(self.relay):
            raise ValueError(f"relay is the listen address ({self.relay}), so mail would loop")

    @property
    def may_reject(self) -> bool:
        return self.mode == "before_queue" or self.allow_bounces


class Lmtp(Listener, frozen=True):
    relay: Address | None = None
    allow_bounces: bool = False
    relay_timeout: Seconds = 90.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.listen and not self.relay:
            raise ValueError("listen is set, so relay must name the LMTP server that delivers the mail")
        if self.listen and self.relay and self.listen.accepts_connections_to(self.relay):
            raise ValueError(f"relay is the listen address ({self.relay}), so mail would loop")


class Milter(Listener, frozen=True):
    scan_authenticated: bool = False


class Spamd(Listener, frozen=True):
    socket_mode: int = 0o660
    allow_tcp_tell: bool = False


class Metrics(Listener, frozen=True):
    listen: Address | None = Address("127.0.0.1", 9725)


class Web(Listener, frozen=True):
    socket_mode: int = 0o660
    url: Annotated[str, Meta(pattern=r"^https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?/?\Z")] | None = None
