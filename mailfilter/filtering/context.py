"""What a check is given: one message, how it arrived, and the resources of the process."""

from collections.abc import Callable
from typing import Any, Protocol

import msgspec

from mailfilter.classifier.model import Model
from mailfilter.core.config import Config
from mailfilter.filtering.recipients import PolicyResolver, RecipientPolicy
from mailfilter.filtering.signal import Signal, SignalName
from mailfilter.mail.content import Content
from mailfilter.mail.message import Message
from mailfilter.mail.mime import RawMessage


class Envelope(msgspec.Struct, gc=False, kw_only=True):
    """Values that the front end does not know are empty."""

    frontend: str = ""
    client_address: str = ""
    client_name: str = ""
    helo: str = ""
    login: str = ""  # the SASL user name
    sender: str = ""
    recipients: list[str] = []
    queue_id: str = ""
    is_proxied: bool = False  # through the SMTP or LMTP proxy, so the topmost Received header is the MTA's own
    is_truncated: bool = False  # `ScanContext.raw` is only the beginning of the message
    peer_address: str = ""  # our own socket's peer; for the log only, since it is the MTA and not the client


class Synchronized(Protocol):
    """A resource that mirrors the store or a file in memory."""

    def synchronize_state(self) -> None:
        """Blocks. A worker calls it every second from a background thread, and `check` calls it once."""


class Resources:
    """State that outlives a scan: the configuration, the model, and each check's own indexes and clients."""

    def __init__(self, config: Config, model: Model | None) -> None:
        self.config = config
        self.model = model  # replaced by a reload; a scan uses the one that it began with
        self.policies = PolicyResolver(config)
        self._instances: dict[object, Any] = {}

    def get_instance[Instance](self, factory: Callable[[Config], Instance]) -> Instance:
        """`factory(config)`, called on first use."""
        if factory not in self._instances:
            self._instances[factory] = factory(self.config)
        instance: Instance = self._instances[factory]
        return instance


class ScanContext(msgspec.Struct):
    raw: RawMessage  # empty for a table's row
    message: Message
    content: Content
    envelope: Envelope
    resources: Resources
    model: Model | None
    policy: RecipientPolicy  # the site's; in a recipient check, that recipient's
    recipient: str = ""  # set in a recipient check
    signals: list[Signal] = []  # those of the checks that have run
    results: dict[type, Any] = {}

    def create_signal(self, name: SignalName, description: str = "", may_reject: bool = True) -> Signal:
        """With the points that `signal_scores` gives `name`, or else its default points."""
        points = self.resources.config.signal_scores.get(name, name.default_points)
        return Signal(name, points, description or name.description, may_reject)

    def set_result(self, result: object) -> None:
        """Share `result` with later checks, which ask for it by its type."""
        self.results[type(result)] = result

    def get_result[Result](self, result_type: type[Result]) -> Result | None:
        return self.results.get(result_type)
