"""The directory in which config/dovecot/queue-feedback leaves corrections, whether or not the daemon runs.

A file holds `spam` or `ham`, NUL, the login, NUL and the message. Its name starts with a dot until it is complete.
It is deleted only after the store has committed it, and recording it twice changes nothing.
"""

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mailfilter.core.config import Config
from mailfilter.core.errors import InputError, MailfilterError, RefusedError, UnavailableError
from mailfilter.core.feedback import FeedbackAction, FeedbackResult
from mailfilter.core.files import make_directory
from mailfilter.core.logging import log_event, log_exception
from mailfilter.services.feedback import Feedback, record_feedback, sanitize_user_name

_DIRECTORY_MODE = 0o1730  # the group may add files, but neither list them nor delete another user's
_ABANDONED_FILE_SECONDS = 3600
_ACTIONS = {b"spam": FeedbackAction.SPAM, b"ham": FeedbackAction.HAM}


class FeedbackQueue:
    def __init__(self, config: Config) -> None:
        self._config, self._directory = config, config.state_dir / "feedback"

    def create_directory(self) -> None:
        """An existing directory keeps its owner and mode. Raises OSError."""
        make_directory(self._config.state_dir)
        with suppress(FileExistsError):
            self._directory.mkdir(0o700)
            self._directory.chmod(_DIRECTORY_MODE)

    def flush_to_store(
        self,
        report_result: Callable[[Feedback, FeedbackResult], None] = lambda *_: None,
        max_seconds: float = math.inf,
    ) -> bool:
        """Record the files, oldest first. Return whether some remain after `max_seconds`.

        A failure of the store raises MailfilterError and keeps the file. A malformed or refused one is deleted.
        """
        try:
            paths, deadline = self._list_complete_files(), time.monotonic() + max_seconds
            for path in paths:
                if time.monotonic() > deadline:
                    return True
                with suppress(FileNotFoundError):  # another process has recorded it
                    self._record_file(path, report_result)
                    path.unlink()
        except OSError as error:
            raise UnavailableError(f"feedback queue {error.filename or self._directory}: {error.strerror}") from None
        return False

    def _list_complete_files(self) -> list[Path]:
        timed_paths = []
        for path in self._directory.iterdir() if self._directory.exists() else ():
            with suppress(FileNotFoundError):
                modified_time = path.lstat().st_mtime
                if not path.is_file(follow_symlinks=False):
                    continue
                if not path.name.startswith("."):
                    timed_paths.append((modified_time, path))
                elif modified_time < time.time() - _ABANDONED_FILE_SECONDS:
                    path.unlink()
        return [path for _, path in sorted(timed_paths)]

    def _record_file(self, path: Path, report_result: Callable[[Feedback, FeedbackResult], None]) -> None:
        try:
            feedback = self._read_file(path)
        except InputError as error:
            log_event("lesson_failed", reason=error)
            return
        try:
            report_result(feedback, record_feedback(self._config, feedback))
        except RefusedError as error:
            log_event("lesson_failed", label=feedback.action, user=feedback.user, reason=error)
        except MailfilterError:
            raise
        except Exception as error:  # one message must not block the queue
            log_exception("internal_error", error)

    def _read_file(self, path: Path) -> Feedback:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status, max_bytes = os.fstat(file.fileno()), self._config.limits.message_bytes
            if status.st_size > max_bytes:
                raise InputError(f"{path} exceeds limits.message_bytes: size={status.st_size}, limit={max_bytes}")
            match file.read(status.st_size).split(b"\0", 2):
                case [label, login, raw] if label in _ACTIONS and raw:
                    user, created = sanitize_user_name(login.decode(errors="replace")), status.st_mtime
                    return Feedback(_ACTIONS[label], user, raw, status.st_uid, is_trusted_caller=True, created=created)
        raise InputError(f"{path}: expected spam or ham, a login and a message, separated by NUL")
