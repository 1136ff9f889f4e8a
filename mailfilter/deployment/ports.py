"""Find out whether a TCP port can be bound, and which process holds it."""

import errno
import socket
from contextlib import suppress

import psutil

from mailfilter.core.addresses import Address


def resolve_bind_address(address: Address) -> tuple[socket.AddressFamily, Address]:
    """The numeric address that the daemon binds: IPv4, if the host name has both families."""
    family, _, _, _, target = min(socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM))
    return family, Address(str(target[0]), address.port)


def is_port_bound(address: Address) -> bool:
    try:
        family, numeric = resolve_bind_address(address)
        socket.create_server((numeric.host, numeric.port), family=family).close()
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False


def find_listening_command(address: Address) -> str:
    """The command line of the process that listens on `address`; empty if there is none, or it is not visible."""
    with suppress(psutil.Error, OSError):  # the service unit hides /proc/net from the web console
        for connection in psutil.net_connections("tcp"):
            is_listening = connection.status == psutil.CONN_LISTEN and connection.pid and connection.laddr
            if is_listening and Address(*connection.laddr).accepts_connections_to(address):
                return " ".join(psutil.Process(connection.pid).cmdline())
    return ""
