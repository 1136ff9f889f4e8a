"""The configuration's keys, types and defaults. docs/configuration.md describes each key."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from mailfilter.core.addresses import Address
from mailfilter.core.config.base import Count, Score, Seconds, Section, validate_networks
from mailfilter.core.config.classifier import ClassifierSettings
from mailfilter.core.config.history import HistorySettings, QuarantineSettings
from mailfilter.core.config.learning import Learning
from mailfilter.core.config.listeners import Listener, Lmtp, Metrics, Milter, Smtp, Spamd, Web
from mailfilter.core.config.policy import Lists, Policy
from mailfilter.core.config.sender import (
    DEFAULT_TRUSTED_NETWORKS,
    Authentication,
    Dns,
    Dnsbl,
    Outbound,
    validate_domains,
)

SYSTEM_CONFIG = Path("/etc/mailfilter/mailfilter.yaml")
SYSTEM_STATE_DIR = Path("/var/lib/mailfilter")
SYSTEM_CONTROL_SOCKET = Path("/run/mailfilter/control.sock")
MAX_WORKERS = 64


class Limits(Section, frozen=True):
    message_bytes: Count = 512 << 20
    recipients: Count = 10_000
    connections: Count = 2000
    idle_seconds: Seconds = 3600.0
    scan_seconds: Seconds = 10.0


class Config(Section, frozen=True, kw_only=True):
    state_dir: Path
    model_file: Path
    control_socket: Path
    store: str
    workers: Literal["auto"] | Annotated[int, Meta(ge=1, le=MAX_WORKERS)] = "auto"
    client_networks: tuple[str, ...] = ("127.0.0.0/8", "::1/128")
    local_domains: tuple[str, ...] = ()
    trusted_networks: tuple[str, ...] = DEFAULT_TRUSTED_NETWORKS
    dns: Dns = Dns()
    authentication: Authentication = Authentication()
    dnsbl: Dnsbl = Dnsbl()
    outbound: Outbound = Outbound()
    classifier: ClassifierSettings = ClassifierSettings()
    signal_scores: dict[str, Score] = field(default_factory=dict)
    policy: Policy = Policy()
    lists: Lists = Lists()
    smtp: Smtp = Smtp()
    milter: Milter = Milter()
    spamd: Spamd = Spamd()
    lmtp: Lmtp = Lmtp()
    web: Web = Web()
    metrics: Metrics = Metrics()
    history: HistorySettings = HistorySettings()
    quarantine: QuarantineSettings = QuarantineSettings()
    learning: Learning = Learning()
    limits: Limits = Limits()

    def __post_init__(self) -> None:
        validate_networks(self.client_networks + self.trusted_networks)
        validate_domains("local_domains", self.local_domains)
        for name, listener in self.get_listeners().items():
            if (
                name != "smtp"
                and self.smtp.listen
                and listener.listen
                and listener.listen.accepts_connections_to(self.smtp.relay)
            ):
                raise ValueError(f"smtp.relay is our own {name} listener ({self.smtp.relay})")

    def get_listeners(self) -> dict[str, Listener]:
        """Those that are on."""
        listeners = {
            "smtp": self.smtp,
            "milter": self.milter,
            "spamd": self.spamd,
            "lmtp": self.lmtp,
            "metrics": self.metrics,
            "web": self.web,
            "control": Listener(Address(path=self.control_socket), socket_mode=0o660),
        }
        return {name: listener for name, listener in listeners.items() if listener.listen}
