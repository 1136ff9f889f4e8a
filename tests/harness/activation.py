"""What systemd does for a socket unit: it holds the listeners, and passes them to each start of the daemon."""

import socket
import sys
from contextlib import ExitStack

from tests.harness.daemon import PROGRAM

_LAUNCHER = """
import fcntl, os, sys
sources = [fcntl.fcntl(int(number), fcntl.F_DUPFD_CLOEXEC, 500) for number in sys.argv[1].split(",")]
os.closerange(3, 500)
for index, source in enumerate(sources):
    os.dup2(source, 3 + index)
os.execve(sys.argv[2], sys.argv[2:], os.environ | {"LISTEN_PID": str(os.getpid()), "LISTEN_FDS": str(len(sources))})
"""


class SocketUnit(ExitStack):
    """Pass `start_options` to `Deployment.start_daemon`."""

    def __init__(self, addresses):
        super().__init__()
        descriptors = [self.enter_context(_create_listener(address)).fileno() for address in addresses]
        program = [sys.executable, "-S", "-c", _LAUNCHER, ",".join(map(str, descriptors)), *PROGRAM]
        self.start_options = {"program": program, "pass_fds": descriptors}


def _create_listener(address):
    if address.path:
        return socket.create_server(str(address.path), family=socket.AF_UNIX)
    return socket.create_server((address.host, address.port), backlog=1024)
