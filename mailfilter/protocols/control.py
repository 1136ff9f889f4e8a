"""The control API: feedback and status, for `learn`, `status` and `spamc -L`.

On the wire it is spamd's TELL, with two additions: STATUS, and `Scope: user` on a TELL that removes.
"""

import asyncio
import socket
import struct
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import msgspec

from mailfilter.core import spamd_codec as codec
from mailfilter.core.config import Config
from mailfilter.core.errors import MailfilterError, RefusedError, UnavailableError
from mailfilter.core.feedback import FEEDBACK_TIMEOUT_SECONDS, FeedbackAction, FeedbackResult
from mailfilter.core.logging import log_event
from mailfilter.core.metrics import ErrorKind, MetricsRecorder
from mailfilter.mail.mime import RawMessage
from mailfilter.services.feedback import Feedback, record_feedback, report_feedback, sanitize_user_name
from mailfilter.services.status import DaemonStatus

_MAX_PENDING_FEEDBACK = 200
_FEEDBACK_THREAD_COUNT = 4
_PEER_CREDENTIALS = struct.Struct("iII")  # struct ucred: pid, uid, gid


class ControlHandler:
    def __init__(self, config: Config, metrics: MetricsRecorder, get_status: Callable[[], DaemonStatus]) -> None:
        self._config, self._metrics, self._get_status = config, metrics, get_status
        # Not the loop's default executor: a store that hangs must not delay a name look-up.
        self._executor = ThreadPoolExecutor(_FEEDBACK_THREAD_COUNT)
        self._pending_count = 0

    def format_status_reply(self) -> bytes:
        body = msgspec.json.encode(self._get_status())
        return codec.format_success({"Content-length": len(body)}) + body

    async def handle_tell(self, headers: dict[str, str], raw: RawMessage, caller_uid: int | None) -> bytes:
        """The spamd reply. Raises SpamdError for a malformed request."""
        action = _parse_feedback_action(headers)
        if not raw and action is not FeedbackAction.UNDO:
            raise codec.SpamdError("TELL without a message")
        user = sanitize_user_name(headers.get("user", ""))
        try:
            result = await self._submit_feedback(Feedback(action, user, raw=raw or None, caller_uid=caller_uid))
        except MailfilterError as error:
            code = codec.EX_NOPERM if isinstance(error, RefusedError) else codec.EX_TEMPFAIL
            return codec.format_failure(code, str(error))
        name = "DidSet" if action in (FeedbackAction.SPAM, FeedbackAction.HAM) else "DidRemove"
        changes = {name: "local", "Changed": result.changed_count} if result.changed_count else {}
        return codec.format_success({**changes, "Effect": result.effect})

    async def _submit_feedback(self, feedback: Feedback) -> FeedbackResult:
        """Returns once the feedback is durable. Raises MailfilterError."""
        deadline, loop = time.monotonic() + FEEDBACK_TIMEOUT_SECONDS, asyncio.get_running_loop()
        self._pending_count += 1
        try:
            if self._pending_count > _MAX_PENDING_FEEDBACK:
                raise UnavailableError(f"feedback queue is full: limit={_MAX_PENDING_FEEDBACK}")
            result = await loop.run_in_executor(self._executor, record_feedback, self._config, feedback, deadline)
        except MailfilterError as error:
            if isinstance(error, UnavailableError):
                self._metrics.count_error(ErrorKind.STORE)
            log_event("lesson_failed", label=feedback.action, user=feedback.user, reason=error)
            raise
        finally:
            self._pending_count -= 1
        report_feedback(self._metrics, feedback, result)
        return result


def get_peer_uid(transport: asyncio.BaseTransport) -> int | None:
    """As the kernel reports it for a Unix socket; None over TCP."""
    connection = transport.get_extra_info("socket")
    if connection.family != socket.AF_UNIX:
        return None
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
    return int(_PEER_CREDENTIALS.unpack(credentials)[1])


def _parse_feedback_action(headers: dict[str, str]) -> FeedbackAction:
    if "local" in headers.get("remove", ""):
        return FeedbackAction.UNDO if headers.get("scope") == "user" else FeedbackAction.FORGET
    if "local" in headers.get("set", "") and headers.get("message-class") in ("spam", "ham"):
        return FeedbackAction(headers["message-class"])
    raise codec.SpamdError("TELL needs Remove: local, or Set: local with a Message-class")
