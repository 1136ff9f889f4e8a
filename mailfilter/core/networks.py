"""Sets of IP networks."""

from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_MAX_ADDRESS_CHARS = 64


class Networks:
    """A look-up costs one set operation for each prefix length in use, however many networks there are."""

    def __init__(self, networks: Iterable[str]) -> None:
        self._numbers_by_mask: dict[tuple[int, int], set[int]] = {}  # the key is the IP version and the netmask
        for text in networks:
            network = ip_network(text, strict=False)
            key = network.version, int(network.netmask)
            self._numbers_by_mask.setdefault(key, set()).add(int(network.network_address))

    def __contains__(self, client: str) -> bool:
        if not (self._numbers_by_mask and (address := parse_ip_address(client))):
            return False
        number = int(address)
        return any(
            version == address.version and number & mask in numbers
            for (version, mask), numbers in self._numbers_by_mask.items()
        )


def parse_ip_address(text: str) -> IPv4Address | IPv6Address | None:
    """An IPv4-mapped address gives the IPv4 address."""
    return _parse_ip_address(text) if len(text) <= _MAX_ADDRESS_CHARS else None


@lru_cache(maxsize=4096)
def _parse_ip_address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address
