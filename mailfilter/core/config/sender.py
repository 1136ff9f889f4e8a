"""The `dns`, `authentication`, `dnsbl` and `outbound` sections."""

from contextlib import suppress
from enum import StrEnum, auto
from ipaddress import ip_address
from typing import Annotated, Literal

from msgspec import Meta

from mailfilter.core.addresses import Address
from mailfilter.core.config.base import Count, Seconds, Section, validate_networks
from mailfilter.core.domains import normalize_domain

DEFAULT_TRUSTED_NETWORKS = ("127.0.0.0/8", "::1/128", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")
_DNS_PORT = 53


def validate_domains(key: str, domains: tuple[str, ...]) -> None:
    for domain in domains:
        labels = normalize_domain(domain).split(".")
        if not all(label.isascii() and label.replace("-", "").replace("_", "").isalnum() for label in labels):
            raise ValueError(f"{key}: expected a domain such as example.org, got {domain!r}")


def parse_nameserver(text: str) -> Address:
    """An IP address, with or without a port."""
    with suppress(ValueError):
        return Address(str(ip_address(text)), _DNS_PORT)
    with suppress(ValueError):
        address = Address.parse_text(text)
        return Address(str(ip_address(address.host)), address.port or _DNS_PORT)
    raise ValueError(f"nameservers: expected an IP address such as 127.0.0.1 or 127.0.0.1:53, got {text!r}")


class Dns(Section, frozen=True):
    nameservers: tuple[str, ...] = ()
    timeout: Annotated[float, Meta(gt=0, le=60)] = 3.0

    def __post_init__(self) -> None:
        for nameserver in self.nameservers:
            parse_nameserver(nameserver)


class Authentication(Section, frozen=True):
    enabled: bool = True
    authserv_id: str | None = None
    trusted_arc_sealers: tuple[str, ...] = ()
    # Stock OpenDKIM removes forged `dkim` results only, so a sender can write any other under its id.
    trusted_methods: tuple[Literal["dkim", "spf", "dmarc"], ...] = ("dkim",)

    def __post_init__(self) -> None:
        validate_domains("trusted_arc_sealers", self.trusted_arc_sealers)
        if self.authserv_id is not None:
            validate_domains("authserv_id", (self.authserv_id,))


class DnsblZone(Section, frozen=True):
    zone: str
    return_codes: tuple[str, ...] = ()  # addresses or networks; empty means every code that is not an error
    weight: Annotated[float, Meta(gt=0, le=1)] = 1.0  # the fraction of the signal's points that a listing adds
    test_domain: str = "test"  # what a working domain list always lists (RFC 5782, 5)

    def __post_init__(self) -> None:
        validate_domains("zone", (self.zone,))
        validate_domains("test_domain", (self.test_domain,))
        validate_networks(self.return_codes)


class Dnsbl(Section, frozen=True):
    ip_zones: tuple[str | DnsblZone, ...] = ()
    domain_zones: tuple[str | DnsblZone, ...] = ()

    def __post_init__(self) -> None:
        for key, zones in (("ip_zones", self.ip_zones), ("domain_zones", self.domain_zones)):
            validate_domains(key, tuple(zone for zone in zones if isinstance(zone, str)))


class OutboundAction(StrEnum):
    LOG = auto()
    HOLD = auto()
    DEFER = auto()


class Outbound(Section, frozen=True):
    action: OutboundAction = OutboundAction.LOG
    window_seconds: Seconds = 3600.0
    spam_limit: Count = 3
    recipient_limit: Count = 1000
    contact_retention_days: Annotated[int, Meta(ge=0, le=36500)] = 365
