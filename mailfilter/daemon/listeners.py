"""The listening sockets.

The supervisor owns them, so connections wait in the backlog while workers restart. Those inherited from systemd
outlive the supervisor too, so they are never closed on a reload, and their paths are never unlinked.
"""

import errno
import grp
import os
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mailfilter.core.addresses import Address, shorten_socket_path
from mailfilter.core.config import Config
from mailfilter.core.config.listeners import Listener
from mailfilter.core.errors import UnavailableError
from mailfilter.core.files import make_directory
from mailfilter.core.logging import log_event
from mailfilter.core.metrics import ErrorKind, MetricsRecorder

BACKLOG = 1024
_MILTER_SEGMENT_BYTES = 8000


class _OpenListener(NamedTuple):
    socket: socket.socket
    path: Path | None
    is_inherited: bool


class Listeners:
    def __init__(self, inherited_sockets: list[socket.socket], metrics: MetricsRecorder) -> None:
        self._inherited_sockets, self._metrics = inherited_sockets, metrics
        self._by_name: dict[str, _OpenListener] = {}
        self._by_address: dict[str, _OpenListener] = {}

    def get_sockets(self) -> dict[str, socket.socket]:
        return {name: listener.socket for name, listener in self._by_name.items()}

    def get_addresses(self) -> dict[str, str]:
        """As bound: a configured port 0 has become a real one."""
        return {
            name: str(Address(path=listener.path) if listener.path else _get_bound_address(listener.socket))
            for name, listener in self._by_name.items()
        }

    def apply_config(self, config: Config) -> None:
        """Open the new listeners and close the obsolete ones; or raise UnavailableError, and keep the old set."""
        by_address: dict[str, _OpenListener] = {}
        by_name: dict[str, _OpenListener] = {}
        # The console goes last, so that it cannot take an address from a mail listener.
        for name, settings in sorted(config.get_listeners().items(), key=lambda item: item[0] == "web"):
            address = settings.listen
            assert address
            key = str(address) if address.port or address.path else f"{name} {address}"
            try:
                listener = self._by_address.get(key) or self._open_listener(name, address)
                if listener.socket in (other.socket for other in by_name.values()):
                    raise OSError("another of our listeners has the same address")
                by_address[key] = listener
                _configure_listener(name, listener, settings)
                by_name[name] = listener
            except (OSError, UnicodeError) as error:
                reason = f"cannot listen on {address} ({name}): {getattr(error, 'strerror', None) or error}"
                if name != "web":
                    _close_listeners(listener for key, listener in by_address.items() if key not in self._by_address)
                    raise UnavailableError(reason) from None
                self._metrics.count_error(ErrorKind.WEB)
                log_event("web_failed", reason=reason)
        _close_listeners(listener for key, listener in self._by_address.items() if key not in by_address)
        self._by_address, self._by_name = by_address, by_name
        for unused_socket in set(self._inherited_sockets) - set(self.get_sockets().values()):
            log_event("notice", text=f"no listener is configured for the inherited {_get_bound_address(unused_socket)}")

    def close_all_except(self, *names: str) -> None:
        """In a child: a duplicate left open would keep accepting connections that nobody serves."""
        for name in set(self._by_name) - set(names):
            self._by_name.pop(name).socket.close()

    def close_all(self) -> None:
        _close_listeners(self._by_address.values())
        self._by_address, self._by_name = {}, {}

    def _open_listener(self, name: str, address: Address) -> _OpenListener:
        if address.path:
            for inherited in self._inherited_sockets:
                if (path := _get_bound_address(inherited).path) and path.resolve() == address.path.resolve():
                    return _OpenListener(inherited, address.path, is_inherited=True)
            return _OpenListener(_bind_unix_socket(address.path), address.path, is_inherited=False)
        candidates = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
        same_port = [each for each in self._inherited_sockets if 0 < _get_bound_address(each).port == address.port]
        for inherited in same_port:
            if any(inherited.getsockname()[:2] == candidate[4][:2] for candidate in candidates):
                return _OpenListener(inherited, None, is_inherited=True)
        # Of the addresses behind a name such as localhost, Postfix tries IPv4 by default.
        family, _, _, _, target = min(candidates)
        try:
            return _OpenListener(socket.create_server(target, family=family, backlog=BACKLOG), None, False)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or not same_port:
                raise
        actual_address = _get_bound_address(same_port[0])
        log_event("notice", text=f"{name}.listen is {address}, but the socket unit holds {actual_address}; using that")
        return _OpenListener(same_port[0], None, is_inherited=True)


def limit_segment_size(listener: socket.socket) -> None:
    """For each message, Postfix fills new buffers of eight segments: on loopback, half a megabyte."""
    with suppress(OSError):  # some systems allow it only once connected
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _MILTER_SEGMENT_BYTES)


def _get_bound_address(listener: socket.socket) -> Address:
    name = listener.getsockname()
    if listener.family == socket.AF_UNIX:
        return Address(path=Path(os.fsdecode(name).replace("\0", "@")))
    return Address(*name[:2])


def _bind_unix_socket(path: Path) -> socket.socket:
    make_directory(path.parent)
    with shorten_socket_path(path) as name:
        if path.is_socket():
            with socket.socket(socket.AF_UNIX) as probe:
                probe.settimeout(1)
                if probe.connect_ex(name) == 0:
                    raise OSError("another daemon is using it")
            path.unlink()
        listener = socket.socket(socket.AF_UNIX)
        try:
            listener.bind(name)
            path.chmod(0o600)
            listener.listen(BACKLOG)
        except OSError:
            listener.close()
            raise
    return listener


def _configure_listener(name: str, listener: _OpenListener, settings: Listener) -> None:
    if not listener.path:
        if name == "milter":
            limit_segment_size(listener.socket)
        return
    try:
        if settings.socket_group:
            os.chown(listener.path, -1, grp.getgrnam(settings.socket_group).gr_gid)
        listener.path.chmod(settings.socket_mode)
    except KeyError:
        raise OSError(f"there is no group {settings.socket_group!r}") from None
    except OSError as error:
        if not listener.is_inherited:
            raise
        log_event("notice", text=f"{listener.path} keeps the permissions of the socket unit: {error.strerror}")


def _close_listeners(listeners: Iterable[_OpenListener]) -> None:
    for listener in listeners:
        if not listener.is_inherited:
            listener.socket.close()
            if listener.path:
                with suppress(OSError):
                    listener.path.unlink()
