"""The state of the model, the store and the daemon: one schema for STATUS, `status`, `doctor` and the web console."""

import time
from collections.abc import Iterator
from enum import StrEnum

import msgspec

from mailfilter.classifier.features import FEATURES_VERSION
from mailfilter.classifier.model import ModelInfo
from mailfilter.classifier.model_file import load_model
from mailfilter.clients.control import send_control_request
from mailfilter.core.config import Config
from mailfilter.core.config.classifier import HAM_TO_REJECT, HAM_TO_TAG, SPAM_TO_REJECT
from mailfilter.core.errors import MailfilterError
from mailfilter.core.store_address import redact_store_address
from mailfilter.services.publishing import FOREIGN_MODEL_TEXT, describe_lost_store, is_foreign_model
from mailfilter.storage.connection import open_database
from mailfilter.storage.corpus import Corpus
from mailfilter.storage.database import database_exists

_MAX_CLASS_RATIO = 20
_TIMEOUT_SECONDS = 20


class Component(StrEnum):
    MODEL = "model"
    STORE = "store"
    DAEMON = "daemon"
    FIT = "fit"


class NoticeKind(StrEnum):
    FOREIGN_MODEL = "foreign_model"
    STORE_LOST = "store_lost"
    OUTDATED_MODEL = "outdated_model"
    TOO_LITTLE_TRAINING = "too_little_training"
    IMBALANCED_CLASSES = "imbalanced_classes"
    REJECT_BLOCKED_BY_SETTING = "reject_blocked_by_setting"
    REJECT_NEEDS_TRAINING = "reject_needs_training"


class Notice(msgspec.Struct, frozen=True):
    kind: NoticeKind
    text: str


class DaemonStatus(msgspec.Struct):
    pid: int
    workers: int
    listeners: dict[str, str]
    model: ModelInfo | None


class StoreStatus(msgspec.Struct):
    id: str
    revision: int
    changed: float
    ham: int
    spam: int
    corrections_by_user: dict[str, int] = msgspec.field(name="lessons_by_user")
    suspect_count: int
    next_fit_time: float


class Status(msgspec.Struct):
    model_file: str
    store_name: str
    model: ModelInfo | None = None
    store: StoreStatus | None = None
    daemon: DaemonStatus | None = None
    problems: dict[Component, str] = {}  # why a component could not be read, or why the last fit failed
    notices: list[Notice] = []
    notes: list[str] = []  # the texts of `notices`

    @property
    def serving_model(self) -> ModelInfo | None:
        return self.daemon.model if self.daemon else self.model


def collect_status(config: Config) -> Status:
    status = Status(str(config.model_file), redact_store_address(config.store))
    readers = {Component.MODEL: _read_model, Component.STORE: _read_store, Component.DAEMON: _query_daemon}
    for component, read in readers.items():
        try:
            read(config, status)
        except (MailfilterError, OSError, msgspec.DecodeError) as error:
            status.problems[component] = str(error)
    status.notices = [*_find_model_notices(config, status), *find_reject_blockers(config, status.serving_model)]
    status.notes = [notice.text for notice in status.notices]
    return status


def find_training_shortfall(info: ModelInfo) -> Notice | None:
    counts = f"{info.ham:,} ham and {info.spam:,} spam"
    if not info.may_tag:
        text = f"with {counts} the model tags nothing: it needs at least {HAM_TO_TAG} ham and some spam"
        return Notice(NoticeKind.TOO_LITTLE_TRAINING, text)
    if max(info.ham, info.spam) > _MAX_CLASS_RATIO * (min(info.ham, info.spam) + 1):
        text = f"{counts} is imbalanced: train on more {'ham' if info.ham < info.spam else 'spam'}"
        return Notice(NoticeKind.IMBALANCED_CLASSES, text)
    return None


def find_reject_blockers(config: Config, info: ModelInfo | None) -> list[Notice]:
    """Each reason why a `reject_score` that is set cannot act."""
    if config.policy.reject_score is None:
        return []
    reasons = []
    if config.policy.dry_run:
        reasons.append("policy.dry_run is on")
    if config.smtp.listen and not config.smtp.may_reject:
        reasons.append(
            "the SMTP proxy runs after the queue, where a 550 bounces to a forged sender, so it tags instead "
            "(smtp.allow_bounces is false)"
        )
    if not (config.smtp.listen or config.milter.listen):
        reasons.append("only the SMTP proxy and the milter can reject, and both are off")
    blockers = [(NoticeKind.REJECT_BLOCKED_BY_SETTING, reason) for reason in reasons]
    if not (info and info.may_reject):
        reason = (
            f"the model needs {HAM_TO_REJECT} ham and {SPAM_TO_REJECT} spam of this site's own, "
            f"and has {info.ham if info else 0} and {info.spam if info else 0}"
        )
        blockers.append((NoticeKind.REJECT_NEEDS_TRAINING, reason))
    return [Notice(kind, f"reject_score cannot act: {reason}") for kind, reason in blockers]


def _find_model_notices(config: Config, status: Status) -> Iterator[Notice]:
    if not (info := status.model):
        return
    if Component.STORE not in status.problems and is_foreign_model(info, status.store.id if status.store else None):
        problem = describe_lost_store(config, info)
        yield Notice(NoticeKind.STORE_LOST if problem else NoticeKind.FOREIGN_MODEL, problem or FOREIGN_MODEL_TEXT)
    if info.features_version != FEATURES_VERSION:
        text = "the model file is from an older release, and is not used until it has been refitted"
        yield Notice(NoticeKind.OUTDATED_MODEL, text)
    elif shortfall := find_training_shortfall(info):
        yield shortfall


def _read_model(config: Config, status: Status) -> None:
    if config.model_file.exists():
        status.model = load_model(config.model_file).info


def _read_store(config: Config, status: Status) -> None:
    if not database_exists(config.store):
        return
    with open_database(config.store, time.monotonic() + _TIMEOUT_SECONDS) as database, database.open_transaction(False):
        corpus = Corpus(database)
        state = corpus.get_state()
        status.store = StoreStatus(
            *(state.id, state.revision, state.changed),
            *corpus.count_messages(),
            corpus.count_corrections_by_user(),
            len(corpus.list_suspects()),
            state.next_fit_time,
        )
    if state.fit_error:
        status.problems[Component.FIT] = f"the last fit failed: {state.fit_error}"


def _query_daemon(config: Config, status: Status) -> None:
    status.daemon = msgspec.json.decode(send_control_request(config, "STATUS", {})[1], type=DaemonStatus)
