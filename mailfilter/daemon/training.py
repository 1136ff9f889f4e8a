"""The trainer's process. It records queued feedback, publishes corrections, and runs each fit in a child process."""

import os
import time
from collections.abc import Callable
from functools import partial

from mailfilter.classifier.model import ModelInfo
from mailfilter.core.config import Config
from mailfilter.core.errors import MailfilterError
from mailfilter.core.logging import log_event
from mailfilter.core.metrics import ErrorKind, MetricsRecorder
from mailfilter.daemon.children import fork_child
from mailfilter.services.feedback import report_feedback
from mailfilter.services.feedback_queue import FeedbackQueue
from mailfilter.services.trainer import FitFailedError, Trainer

_POLL_SECONDS, _MAX_RETRY_SECONDS = 0.1, 5.0
_MAX_FLUSH_SECONDS = 0.5  # between two publications, while the queue has a backlog
_NICENESS, _EXTRA_FIT_NICENESS = 1, 2


def run_trainer(
    config: Config,
    serving: ModelInfo | None,
    metrics: MetricsRecorder,
    publish_store_state: Callable[[int, float], None],
) -> None:
    os.nice(_NICENESS)
    trainer, queue = Trainer(config, serving, _fork_fit), FeedbackQueue(config)
    try:
        queue.create_directory()
    except OSError as error:
        log_event("notice", text=f"cannot create the feedback queue {error.filename}: {error.strerror}")
    interval = _POLL_SECONDS
    while True:
        try:
            if state := trainer.poll_store():
                publish_store_state(state.revision, state.changed)
            has_backlog = queue.flush_to_store(partial(report_feedback, metrics), _MAX_FLUSH_SECONDS)
            interval = _POLL_SECONDS
            if has_backlog:
                continue
        except FitFailedError as error:
            metrics.count_error(ErrorKind.TRAIN)
            log_event("train_failed", reason=error)
        except MailfilterError as error:
            metrics.count_error(ErrorKind.STORE)
            log_event("store_failed", reason=error)
            interval = min(2 * interval, _MAX_RETRY_SECONDS)
        time.sleep(interval)


def _fork_fit(run_fit: Callable[[], None]) -> int:
    def run_child() -> None:
        os.nice(_EXTRA_FIT_NICENESS)
        run_fit()

    return fork_child(run_child)
