"""Keep the model file in step with the store.

A change of labels is published at once, as a new index of corrections. The fit that brings it into the weights waits
until the changes pause, and until earlier fits have used no more than their share of a core.
"""

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from mailfilter.classifier.features import FEATURES_VERSION
from mailfilter.classifier.model import ModelInfo
from mailfilter.core.config import Config
from mailfilter.core.errors import UnavailableError
from mailfilter.core.logging import log_event
from mailfilter.core.parallel import Progress, skip_progress
from mailfilter.services.fitting import FitSummary, refit_model
from mailfilter.services.model_comparison import refuse_worse_model
from mailfilter.services.publishing import encode_model_key, is_foreign_model, publish_model, read_installed_info
from mailfilter.storage.connection import open_database
from mailfilter.storage.corpus import Corpus, StoreState
from mailfilter.storage.database import database_exists
from mailfilter.storage.models import ModelSource, StoredModels

_MAX_DELAY_FACTOR = 12  # under steady feedback, a fit starts after this many times `refit_delay_seconds`
_MAX_BACKOFF_SECONDS = 3600
_LOCK_RETRY_SECONDS = 1.0
_MAX_UNFITTED_CHANGES = 20  # with no daemon


class FitFailedError(UnavailableError):
    pass


class Trainer:
    """`serving` describes the model file as the daemon loaded it. `fork` runs a function in a child process and
    returns its PID, so that corrections are published during a fit, and its memory is released afterwards.
    """

    def __init__(self, config: Config, serving: ModelInfo | None, fork: Callable[[Callable[[], None]], int]) -> None:
        self._config, self._fork, self._last_info = config, fork, serving
        self._model_key = encode_model_key(config.classifier)
        self._corpus: Corpus | None = None
        self._published_key: tuple[str, int, int | None] | None = None
        self._is_foreign = False
        self._fit_pid: int | None = None
        self._failure_count = 0
        # On the monotonic clock:
        self._last_change_time = self._retry_time = 0.0
        self._first_change_time = math.inf

    def poll_store(self) -> StoreState | None:
        """Do what is due, and return the store's state. After a MailfilterError, the next call reconnects."""
        try:
            self._reap_fit()
            if self._corpus and self._corpus.database.was_replaced():
                self._close_corpus()
            if not self._corpus and not database_exists(self._config.store):
                return None
            corpus = self._open_corpus()
            state = corpus.get_state()
            if state.revision:
                fitted_revision = StoredModels(corpus.database).get_revision(self._model_key)
                self._publish_changes(corpus, state, fitted_revision)
                if self._is_fit_due(state, fitted_revision):
                    self._start_fit(corpus)
            return state
        except BaseException:
            self._close_corpus()
            raise

    def _publish_changes(self, corpus: Corpus, state: StoreState, fitted_revision: int | None) -> None:
        key = state.id, state.revision, fitted_revision
        if key == self._published_key:
            return
        self._last_change_time = time.monotonic()
        # A file that is unreadable now may be the operator's, half copied.
        fallback = self._last_info if self._config.model_file.exists() else None
        self._last_info = read_installed_info(self._config.model_file) or fallback
        self._is_foreign = is_foreign_model(self._last_info, state.id) or not publish_model(self._config, corpus)
        if self._is_foreign:
            log_event("refit_skipped", reason="the model file comes from another store")
        self._published_key = key

    def _is_fit_due(self, state: StoreState, fitted_revision: int | None) -> bool:
        now = time.monotonic()
        is_fitted = (fitted_revision or 0) >= state.revision
        if is_fitted:  # perhaps by `train`, after the fits here failed
            self._failure_count, self._retry_time = 0, 0.0
        if self._fit_pid or self._is_foreign or is_fitted:
            self._first_change_time = math.inf
            return False
        self._first_change_time = min(self._first_change_time, now)
        if now < self._retry_time:
            return False
        if fitted_revision is None:  # new settings, a new release, or the first mail
            return True
        delay = self._config.learning.refit_delay_seconds
        is_complete = now >= min(self._last_change_time + delay, self._first_change_time + _MAX_DELAY_FACTOR * delay)
        return is_complete and time.time() >= state.next_fit_time

    def _start_fit(self, corpus: Corpus) -> None:
        self._retry_time = time.monotonic() + _LOCK_RETRY_SECONDS
        with corpus.database.acquire_fit_lock(wait=False) as is_free:
            pass
        if is_free:
            self._close_corpus()  # a connection must not cross a fork
            self._fit_pid = self._fork(self._run_fit)

    def _run_fit(self) -> None:
        with open_database(self._config.store) as database, database.acquire_fit_lock(wait=False) as is_acquired:
            corpus = Corpus(database)
            revision = corpus.get_state().revision
            if is_acquired and StoredModels(database).get_revision(self._model_key) != revision:
                log_event("refit_started", revision=revision)
                for digest in refit_within_budget(self._config, corpus).damaged_digests:
                    log_event("record_damaged", digest=digest.hex())

    def _reap_fit(self) -> None:
        if not self._fit_pid:
            return
        pid, wait_status, usage = os.wait4(self._fit_pid, os.WNOHANG)
        if not pid:
            return
        self._fit_pid = None
        if not (status := os.waitstatus_to_exitcode(wait_status)):
            self._failure_count = 0
            return
        self._failure_count += 1
        budget_seconds = (usage.ru_utime + usage.ru_stime) / self._config.learning.refit_cpu_share
        delay = max(min(2**self._failure_count, _MAX_BACKOFF_SECONDS), budget_seconds)
        self._retry_time = time.monotonic() + delay
        reason = f"the fit ended with status {status}"
        if status < 0:  # otherwise the child has recorded its own reason
            reason = f"the fit was killed by signal {-status}; if memory ran out, lower classifier.max_messages"
            with suppress(UnavailableError):
                StoredModels(self._open_corpus().database).set_fit_error(reason)
        raise FitFailedError(f"{reason}; retrying in {delay:.0f} s")

    def _open_corpus(self) -> Corpus:
        self._corpus = self._corpus or Corpus(open_database(self._config.store))
        return self._corpus

    def _close_corpus(self) -> None:
        if self._corpus:
            self._corpus.database.close()
        self._corpus = None


def refit_within_budget(config: Config, corpus: Corpus, progress: Progress = skip_progress) -> FitSummary:
    """Refit after feedback, and postpone the next such fit so that they use `learning.refit_cpu_share` of a core.

    The caller holds the fit lock. Raises WorseModelError.
    """
    start_seconds = sum(os.times()[:4])  # of this process and its children
    validate = partial(refuse_worse_model, config, corpus, has_batch=False)
    try:
        return refit_model(config, corpus, ModelSource.FEEDBACK, progress=progress, validate=validate)
    finally:
        pause_seconds = (sum(os.times()[:4]) - start_seconds) / config.learning.refit_cpu_share
        StoredModels(corpus.database).set_next_fit_time(time.time() + pause_seconds)


def update_model_without_daemon(config: Config, requires_refit: bool, progress: Progress) -> FitSummary | None:
    """Publish the corrections. Refit too if they cannot take effect otherwise, or if many have accumulated."""
    with open_database(config.store) as database:
        corpus, previous = Corpus(database), read_installed_info(config.model_file)
        if not publish_model(config, corpus):
            return None
        info, state = read_installed_info(config.model_file), corpus.get_state()
        fitted_revision = StoredModels(database).get_revision(encode_model_key(config.classifier))
        is_in_effect = info and info.may_tag and info.corrections_revision >= state.revision
        # The store has no model for this release and these settings, although it had one or has the mail for one.
        is_unfitted = fitted_revision is None and (
            (previous and previous.store_revision) or sum(corpus.count_messages()) >= _MAX_UNFITTED_CHANGES
        )
        has_backlog = state.revision - (fitted_revision or 0) >= _MAX_UNFITTED_CHANGES
        if requires_refit or is_unfitted or not is_in_effect or (has_backlog and time.time() >= state.next_fit_time):
            with database.acquire_fit_lock(wait=True):
                return refit_within_budget(config, corpus, progress)
        return None


def refit_outdated_model(config: Config, info: ModelInfo) -> None:
    """Replace the model file of an older release, unless it is foreign or another process is fitting."""
    if info.features_version != FEATURES_VERSION and database_exists(config.store):
        with open_database(config.store) as database, database.acquire_fit_lock(wait=False) as is_acquired:
            corpus = Corpus(database)
            if is_acquired and not is_foreign_model(info, corpus.get_state().id):
                refit_model(config, corpus, ModelSource.REFIT, "after an upgrade")
