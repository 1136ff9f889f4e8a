"""The sd_notify and sd_listen_fds protocols. Outside systemd they do nothing."""

import os
import socket
from contextlib import suppress

_FIRST_INHERITED_DESCRIPTOR = 3


def send_notification(state: str) -> None:
    name = os.environ.get("NOTIFY_SOCKET")
    if name:
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.setblocking(False)
            channel.sendto(state.encode(), "\0" + name[1:] if name.startswith("@") else name)


def get_watchdog_timeout() -> float:
    """In seconds; 0 if the watchdog is off."""
    return int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6


def take_inherited_listeners() -> list[socket.socket]:
    """The listening stream sockets of socket activation. A second call returns none."""
    pid, descriptor_count = os.environ.pop("LISTEN_PID", ""), os.environ.pop("LISTEN_FDS", "")
    if pid != str(os.getpid()) or not descriptor_count.isdecimal():
        return []
    listeners = []
    for descriptor in range(_FIRST_INHERITED_DESCRIPTOR, _FIRST_INHERITED_DESCRIPTOR + int(descriptor_count)):
        with suppress(OSError):  # not a socket
            os.set_inheritable(descriptor, False)
            listener = socket.socket(fileno=descriptor)
            if listener.type == socket.SOCK_STREAM and listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                listeners.append(listener)
            else:
                listener.close()
    return listeners
