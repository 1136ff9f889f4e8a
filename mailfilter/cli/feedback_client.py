"""Send feedback through the running daemon, or else write it to the store."""

import os
import time
from typing import Self

import click

from mailfilter.cli.shared import print_note, show_progress
from mailfilter.clients.control import DaemonUnreachableError, send_control_request
from mailfilter.core.config import Config
from mailfilter.core.errors import UnavailableError
from mailfilter.core.feedback import FEEDBACK_TIMEOUT_SECONDS, FeedbackAction, FeedbackEffect, FeedbackResult
from mailfilter.core.store_address import redact_store_address
from mailfilter.core.users import get_user_name
lazy from mailfilter.cli.model_output import print_fit_summary
lazy from mailfilter.services.feedback import Feedback, record_feedback
lazy from mailfilter.services.model_comparison import WorseModelError
lazy from mailfilter.services.publishing import FOREIGN_MODEL_TEXT
lazy from mailfilter.services.trainer import update_model_without_daemon
lazy from mailfilter.storage.records import Record


class FeedbackClient:
    """If no daemon is running, leaving the `with` block updates the model file."""

    def __init__(self, config: Config, user: str | None) -> None:
        if user is not None and not (user.strip() and user.isprintable()):
            raise click.UsageError("--user needs a name")
        self._config, self._user = config, (user or get_user_name(os.geteuid())).strip()
        self._daemon_error: DaemonUnreachableError | None = None
        self._has_used_daemon = self._has_changed_store = self._requires_refit = self._is_deferred = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_deferred:
            print_note(f"stored, but not in effect: {FOREIGN_MODEL_TEXT}")
        elif self._has_changed_store and not self._is_daemon_running():
            try:
                if summary := update_model_without_daemon(self._config, self._requires_refit, show_progress):
                    print_fit_summary(self._config, summary)
            except WorseModelError as error:  # the corrections themselves are stored and in effect
                print_note(str(error))

    @property
    def route(self) -> str:
        store = f"store {redact_store_address(self._config.store)}"
        return f"{store}, through the daemon" if self._has_used_daemon else store

    def send_feedback(
        self, action: FeedbackAction, raw: bytes = b"", record: Record | None = None, history_id: str = ""
    ) -> FeedbackResult:
        """A `record` or `history_id` comes from the store, so its feedback goes straight there."""
        deadline = time.monotonic() + FEEDBACK_TIMEOUT_SECONDS
        result = None if record or history_id or self._daemon_error else self._send_to_daemon(action, raw)
        if result is None:
            if self._daemon_error and time.monotonic() >= deadline:
                raise self._daemon_error
            feedback = Feedback(action, self._user, raw, os.geteuid(), history_id=history_id, record=record)
            try:
                result = record_feedback(self._config, feedback, deadline)
            except UnavailableError as error:
                raise UnavailableError(f"{self._daemon_error}; {error}" if self._daemon_error else str(error)) from None
            self._has_changed_store |= bool(result.changed_count)
            self._requires_refit |= result.requires_refit
        self._is_deferred |= result.effect is FeedbackEffect.DEFERRED
        return result

    def _send_to_daemon(self, action: FeedbackAction, raw: bytes) -> FeedbackResult | None:
        headers: dict[str, object] = {"User": self._user}
        if action in (FeedbackAction.SPAM, FeedbackAction.HAM):
            headers |= {"Set": "local", "Message-class": action}
        else:
            headers |= {"Remove": "local", "Scope": "user" if action is FeedbackAction.UNDO else "message"}
        try:
            reply, _ = send_control_request(self._config, "TELL", headers, raw)
        except DaemonUnreachableError as error:
            self._daemon_error = error
            return None
        self._has_used_daemon = True
        return FeedbackResult(int(reply.get("changed", 0)), FeedbackEffect(reply.get("effect", FeedbackEffect.SHARED)))

    def _is_daemon_running(self) -> bool:
        if self._daemon_error:
            return False
        try:
            send_control_request(self._config, "PING", {})
        except UnavailableError:
            return False
        return True
