"""The syntax of Postfix's parameter values: lists, and the endpoints of filters and milters."""

import re

from mailfilter.core.addresses import Address

_TCP_ENDPOINT = re.compile(r"(?:^|[\s{:,])(?:(\[[^]]*\]|[\w.-]+):)?(\d+)(?=$|[\s,}])")
_UNIX_ENDPOINT = re.compile(r"(?:unix|local):([^\s,}]+)")
_WHITESPACE = " \t\r\n"


def split_list(value: str, separators: str = "," + _WHITESPACE) -> list[str]:
    """Text in braces, which may nest, stays within one item."""
    items, depth = [""], 0
    for character in value:
        depth += (character == "{") - (character == "}")
        if depth <= 0 and character in separators:
            items.append("")
        else:
            items[-1] += character
    return [item for item in items if item]


def split_words(value: str) -> list[str]:
    return split_list(value, _WHITESPACE)


def parse_tcp_endpoints(value: str) -> list[Address]:
    return [
        Address(host.strip("[]") if host not in ("", "inet") else "127.0.0.1", int(port))
        for host, port in _TCP_ENDPOINT.findall(value)
    ]


def parse_socket_paths(value: str) -> list[str]:
    return _UNIX_ENDPOINT.findall(value)


def refers_to(value: str, listener: Address | None) -> bool:
    """Whether a filter, milter or transport value is meant for `listener`, reachable from a chroot or not."""
    if listener is None:
        return False
    if listener.path:
        return any(str(listener.path).endswith(f"/{path.lstrip('/')}") for path in parse_socket_paths(value))
    return any(map(listener.accepts_connections_to, parse_tcp_endpoints(value)))
