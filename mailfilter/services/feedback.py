"""One person's correction, from the control socket, Dovecot, the command line or the web console."""

import math
import os
import time
from functools import lru_cache
from mmap import mmap
from pathlib import Path
from typing import NamedTuple

from mailfilter.classifier.model import ModelInfo
from mailfilter.core.config import Config
from mailfilter.core.errors import InputError, RefusedError, UnavailableError
from mailfilter.core.feedback import FEEDBACK_TIMEOUT_SECONDS, FeedbackAction, FeedbackEffect, FeedbackResult
from mailfilter.core.logging import log_event
from mailfilter.core.metrics import Counter, MetricsRecorder
from mailfilter.core.users import get_user_name
from mailfilter.mail.message import Message
from mailfilter.mail.mime import find_header_start, read_headers
from mailfilter.mail.sources.restore import restore_original
from mailfilter.services.personal_feedback import (
    ScannedCopy,
    apply_label_changes,
    find_copy_by_id,
    find_copy_of_message,
    is_personal_opinion,
)
from mailfilter.services.publishing import describe_lost_store, is_foreign_model, read_installed_info
from mailfilter.storage.batches import MIN_TIME_STEP
from mailfilter.storage.connection import open_database
from mailfilter.storage.corpus import Corpus
from mailfilter.storage.database import Database, database_exists
from mailfilter.storage.history import History
from mailfilter.storage.labels import Label
from mailfilter.storage.records import Delivery, Record

_SECONDS_PER_DAY = 86400
_MAX_USER_CHARS = 200


class Feedback(NamedTuple):
    """The message is given by `raw`, `record` or `history_id`. UNDO may give none, and then applies to all."""

    action: FeedbackAction
    user: str
    raw: bytes | mmap | None = None
    caller_uid: int | None = None  # the socket's peer or the file's owner; None if `user` is authenticated
    is_trusted_caller: bool = False  # the caller may speak for any user but root
    is_operator: bool = False  # the caller has established that `user` administers the site
    history_id: str = ""
    record: Record | None = None
    created: float = math.inf  # when the user acted, if the feedback has waited in a queue


class _Authority(NamedTuple):
    account: str  # whose daily cap and whose vote the correction uses
    is_capped: bool
    is_operator: bool


def record_feedback(config: Config, feedback: Feedback, deadline: float | None = None) -> FeedbackResult:
    """Return once the change is durable. Raise UnavailableError when `time.monotonic()` passes `deadline`."""
    if not feedback.user:
        raise InputError("feedback needs a user name")
    deadline = deadline or time.monotonic() + FEEDBACK_TIMEOUT_SECONDS
    if time.monotonic() >= deadline:
        raise UnavailableError("timed out while earlier feedback was waiting for the store")
    installed = _read_model_info(config)
    if not database_exists(config.store):
        _require_store_of_model(config, installed, None)
    with open_database(config.store, deadline) as database:
        corpus = Corpus(database)
        store_id = corpus.get_state().id
        _require_store_of_model(config, installed, store_id)
        record, copy = _resolve_message(config, database, feedback)
        with corpus.lock_for_writing():
            if record:
                (record,) = corpus.adopt_original_digests([record])
            if feedback.action in (FeedbackAction.FORGET, FeedbackAction.UNDO):
                result = _delete_labels(corpus, feedback, record, installed.store_revision if installed else 0)
            else:
                assert record
                result = _add_label(config, corpus, feedback, record, copy)
    if is_foreign_model(installed, store_id) and result.effect is FeedbackEffect.SHARED:
        return result._replace(effect=FeedbackEffect.DEFERRED)
    return result


def report_feedback(metrics: MetricsRecorder, feedback: Feedback, result: FeedbackResult) -> None:
    """Count and log feedback that the daemon has recorded."""
    label = FeedbackAction.FORGET if feedback.action is FeedbackAction.UNDO else feedback.action
    metrics.increment_counter(Counter.LEARNED, label, amount=result.changed_count)
    raw = feedback.raw or b""
    log_event(
        "lesson",
        label=feedback.action,
        user=feedback.user,
        message_id=Message(read_headers(raw, find_header_start(raw), len(raw))[0], []).get_header("message-id"),
        changed=result.changed_count,
        effect=result.effect,
    )


def sanitize_user_name(name: str) -> str:
    return name.replace("\0", "")[:_MAX_USER_CHARS] or "unknown"


def _resolve_message(
    config: Config, database: Database, feedback: Feedback
) -> tuple[Record | None, ScannedCopy | None]:
    """The message as the store keeps it, and what the history knows of its delivery."""
    raw, copy = bytes(feedback.raw or b""), None
    if feedback.history_id:
        copy = find_copy_by_id(config, database, feedback.history_id, feedback.user)
        if not (raw := raw or History(database).load_raw(copy.entry.id) or b""):
            raise InputError(_describe_missing_text(copy, feedback))
    if not raw:
        if not feedback.record and feedback.action is not FeedbackAction.UNDO:
            raise InputError(f"{feedback.action} needs a message")
        return feedback.record, None
    record = Record.from_raw(restore_original(raw, config.policy.list_subject_tags()), original=raw)
    if copy := copy or find_copy_of_message(config, database, record.get_raw() or raw, feedback.user):
        entry = copy.entry
        delivery = Delivery(entry.sender, tuple(entry.recipients), entry.details.client_address, entry.details.tests)
        record = record.with_delivery(delivery)
    return record, copy


def _describe_missing_text(copy: ScannedCopy, feedback: Feedback) -> str:
    cause = "it expired to keep within history.max_text_bytes, or was never stored"
    if copy.entry.verdict == "ham":
        cause = "for privacy, the text of mail that was delivered as ham is never kept"
    label = FeedbackAction.FORGET if feedback.action is FeedbackAction.UNDO else feedback.action
    alternative = ", or move it to Junk in Dovecot" if label is FeedbackAction.SPAM else ""
    return (
        f"the history has no text of {feedback.history_id}: {cause}. "
        f"Save the message from the recipient's mailbox and run `mailfilter learn {label} FILE`{alternative}"
    )


def _add_label(
    config: Config, corpus: Corpus, feedback: Feedback, record: Record, copy: ScannedCopy | None
) -> FeedbackResult:
    is_spam, authority, now = feedback.action is FeedbackAction.SPAM, _resolve_authority(config, feedback), time.time()
    corrections = [label for label in corpus.find_labels_of([record.digest]) if label.user_name]
    own = next((label for label in corrections if label.user_name == feedback.user), None)
    if own and (own.is_spam == corrections[-1].is_spam == is_spam or feedback.created <= own.created <= now):
        if repaired_count := corpus.add_records([record]):
            corpus.increment_revision()
        return FeedbackResult(repaired_count, _get_effect(corpus, own))
    created = min(feedback.created, now)
    if corrections and corrections[-1].created >= now:  # another node's clock is ahead
        created = corrections[-1].created + MIN_TIME_STEP
    label = Label(record.digest, feedback.user, created, int(is_spam), authority.account)
    if authority.is_capped:
        _enforce_daily_cap(corpus, label, config.learning.daily_cap)
    if copy:
        recipient = "" if authority.is_operator else copy.recipient
        label = label._replace(recipient=recipient, sender_key=copy.entry.sender_key, history_id=copy.entry.id)
    is_personal = is_personal_opinion(corpus.database, label)
    label = label._replace(is_personal=int(is_personal), revision=corpus.increment_revision())
    corpus.add_records([record])
    corpus.add_labels([label])
    apply_label_changes(corpus, [label, own] if own else [label])
    return FeedbackResult(1, _get_effect(corpus, label))


def _get_effect(corpus: Corpus, label: Label) -> FeedbackEffect:
    is_personal = label.is_personal and not corpus.has_consensus(label.sender_key)
    return FeedbackEffect.PERSONAL if is_personal else FeedbackEffect.SHARED


def _enforce_daily_cap(corpus: Corpus, label: Label, cap: int) -> None:
    account, user = label.account, label.user_name
    if corpus.count_recent_corrections(account, label.created - _SECONDS_PER_DAY, label.digest) >= cap:
        hint = "" if account == user else "; to let it speak for other users, add it to learning.trusted_callers"
        raise RefusedError(f"{account!r} has reached the daily cap of {cap} corrections (learning.daily_cap){hint}")


def _delete_labels(corpus: Corpus, feedback: Feedback, record: Record | None, fitted_revision: int) -> FeedbackResult:
    criteria: dict[str, object] = {"digest = ?": record.digest} if record else {}
    if feedback.action is FeedbackAction.UNDO:
        criteria["user_name = ?"] = feedback.user
    if labels := corpus.delete_labels(" AND ".join(criteria), *criteria.values()):
        corpus.increment_revision()
        apply_label_changes(corpus, labels)
    was_fitted = any(label.revision <= fitted_revision for label in labels)
    return FeedbackResult(len({label.digest for label in labels}), requires_refit=was_fitted)


def _resolve_authority(config: Config, feedback: Feedback) -> _Authority:
    """A user name is only a claim. It counts as far as the caller's system account vouches for it."""
    user, uid = feedback.user, feedback.caller_uid
    if feedback.is_operator:
        return _Authority(user, is_capped=False, is_operator=True)
    caller = None if uid is None else get_user_name(uid)
    is_administrator = uid in (0, os.geteuid())
    is_trusted = uid is None or is_administrator or feedback.is_trusted_caller
    if not (is_trusted or caller == user or caller in config.learning.trusted_callers):
        return _Authority(caller or user, is_capped=True, is_operator=False)
    is_uncapped = user in config.learning.uncapped_users and (user != "root" or uid == 0)
    return _Authority(user, not is_uncapped, is_operator=is_uncapped or (is_administrator and caller == user))


def _require_store_of_model(config: Config, installed: ModelInfo | None, store_id: str | None) -> None:
    if installed and is_foreign_model(installed, store_id) and (problem := describe_lost_store(config, installed)):
        raise UnavailableError(problem)


def _read_model_info(config: Config) -> ModelInfo | None:
    try:
        status = config.model_file.stat()
    except OSError:
        return None
    return _read_cached_info(config.model_file, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=1)
def _read_cached_info(path: Path, _signature: tuple[int, ...]) -> ModelInfo | None:
    return read_installed_info(path)
