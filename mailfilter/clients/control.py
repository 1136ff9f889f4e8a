"""The client of the daemon's control socket."""

from mailfilter.core import spamd_codec as codec
from mailfilter.core.addresses import Address, connect_socket
from mailfilter.core.config import Config
from mailfilter.core.errors import RefusedError, UnavailableError
from mailfilter.core.feedback import FEEDBACK_TIMEOUT_SECONDS

_TIMEOUT_SECONDS = FEEDBACK_TIMEOUT_SECONDS + 1  # so that the daemon's own reason arrives first


class DaemonUnreachableError(UnavailableError):
    pass


def send_control_request(
    config: Config, command: str, headers: dict[str, object], body: bytes = b""
) -> tuple[dict[str, str], bytes]:
    """Return the reply's headers and body. Requests are idempotent, so a missing reply counts as no daemon."""
    request_head = codec.format_head(f"{command} SPAMC/1.5", headers | {"Content-length": len(body)})
    try:
        with connect_socket(Address(path=config.control_socket), _TIMEOUT_SECONDS) as connection:
            connection.sendall(request_head + body)
            with connection.makefile("rb") as stream:
                reply = stream.read()
    except OSError as error:
        raise DaemonUnreachableError(f"no daemon at {config.control_socket}: {error.strerror or 'timed out'}") from None
    head, _, body = reply.partition(b"\r\n\r\n")
    status_line, reply_headers = codec.parse_head(head)
    if status_line.count(" ") < 2:
        raise DaemonUnreachableError(f"the daemon at {config.control_socket} closed the connection")
    _, code, text = status_line.split(" ", 2)
    if code != "0":
        raise RefusedError(text) if code == str(codec.EX_NOPERM) else UnavailableError(text)
    return reply_headers, body
