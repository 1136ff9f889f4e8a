"""The types that configuration sections are built from."""

from ipaddress import ip_network
from typing import Annotated

from msgspec import Meta, Struct

Score = Annotated[float, Meta(ge=-1e6, le=1e6)]
Count = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0, le=86400)]


def validate_networks(networks: tuple[str, ...]) -> None:
    for network in networks:
        ip_network(network, strict=False)


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass
