"""A `train` run: add labelled mail to the store as one batch, fit, and publish, or else change nothing."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from enum import StrEnum
from types import MappingProxyType
from typing import NamedTuple

from mailfilter.core.config import Config
from mailfilter.core.errors import InputError
from mailfilter.core.parallel import Progress, skip_progress
from mailfilter.services.fitting import Candidate, FitSummary, fit_candidate, publish_candidate, record_candidate
from mailfilter.services.model_comparison import refuse_worse_model
from mailfilter.services.publishing import load_fitted_model
from mailfilter.storage import batches
from mailfilter.storage.batches import Batch, StagedMail, open_batch
from mailfilter.storage.connection import open_database
from mailfilter.storage.corpus import Corpus
from mailfilter.storage.database import database_exists
from mailfilter.storage.models import ModelSource
from mailfilter.storage.records import LabelledRecord, Record


class TrainingResult(NamedTuple):
    read_count: int  # distinct messages
    changed_count: int  # new or relabelled
    overruled_count: int  # that keep the other label, which a person gave them
    suspect_count: int  # "ham" that is set aside for `review`
    fit: FitSummary | None  # None in a dry run


class SuspectReason(StrEnum):
    FLAGGED = "another filter flagged it"
    SCORED_AS_SPAM = "it scores as certain spam"


class Suspect(NamedTuple):
    record: Record
    source: str
    reason: SuspectReason


def train_model(
    config: Config,
    messages: Iterable[LabelledRecord],
    *,
    description: str = "",
    dry_run: bool = False,
    force: bool = False,
    allow_ham_only: bool = False,
    source_states: Mapping[str, str] = MappingProxyType({}),
    progress: Progress = skip_progress,
) -> TrainingResult:
    """`description` names the sources. If they change nothing, the fit is skipped; with none, it always runs.

    `source_states` is read after `messages` is exhausted, and undone with the batch.
    """
    allow_ham_only &= config.classifier.uses_starter  # the base model supplies the spam
    with closing(StagedMail()) as staged:
        staged.extend(messages)
        result = TrainingResult(staged.count_messages(), 0, 0, 0, None)
        if dry_run:
            return _preview_batch(config, staged, result)
        if not database_exists(config.store):  # a run that fails must not leave an empty store
            _require_classes(*staged.count_classes(), allow_ham_only)
        with open_database(config.store) as database, database.acquire_fit_lock(wait=True):
            corpus = Corpus(database)
            with open_batch(corpus) as batch:
                result = _fill_batch(corpus, batch, staged, result)
                _require_classes(*corpus.count_messages(include_pending=True), allow_ham_only)
                may_skip_fit = description and not force
                summary = commit_unchanged_batch(config, corpus, batch, source_states) if may_skip_fit else None
                if not summary:
                    candidate = fit_candidate(config, corpus, progress, include_pending=True)
                    if not force:
                        refuse_worse_model(config, corpus, candidate, has_batch=bool(batch.changed_count))
                    source = ModelSource.TRAIN if batch.changed_count else ModelSource.REFIT
                    summary = commit_batch(config, corpus, batch, candidate, source, description, source_states)
            return result._replace(suspect_count=len(corpus.list_suspects()), fit=summary)


def commit_batch(
    config: Config,
    corpus: Corpus,
    batch: Batch,
    candidate: Candidate,
    source: ModelSource,
    description: str,
    source_states: Mapping[str, str],
) -> FitSummary:
    """Commit `batch` and publish `candidate`, which was fitted with it. The caller holds the fit lock."""
    with corpus.lock_for_writing():
        is_current = corpus.get_state().revision == candidate.state.revision  # else feedback came during the fit
        batch.commit(source_states)
        if is_current:
            candidate = candidate._replace(state=corpus.get_state())
        record_candidate(corpus, candidate, source, description)
    return publish_candidate(config, corpus, candidate, replace_foreign=True)


def commit_unchanged_batch(
    config: Config, corpus: Corpus, batch: Batch, source_states: Mapping[str, str]
) -> FitSummary | None:
    """Commit `batch` if a fit would only reproduce the model file. Otherwise return None."""
    state = corpus.get_state()
    model = None if batch.changed_count or batch.replaced_count else load_fitted_model(config, state.id)
    if not model or model.info.store_revision != state.revision:
        return None
    with corpus.lock_for_writing():
        batch.commit(source_states)
    return FitSummary(model.info, is_published=True, damaged_digests=[])


def read_source_states(config: Config) -> dict[str, str]:
    if not database_exists(config.store):
        return {}
    with open_database(config.store) as database:
        return batches.read_source_states(Corpus(database))


def list_suspects(config: Config) -> Iterator[Suspect]:
    if not database_exists(config.store):
        return
    with open_database(config.store) as database:
        corpus = Corpus(database)
        for label in corpus.list_suspects():
            if (record := corpus.find_records([label.digest]).get(label.digest)) and not record.is_damaged():
                reason = SuspectReason.FLAGGED if label.is_suspect else SuspectReason.SCORED_AS_SPAM
                yield Suspect(record, label.source, reason)


def _preview_batch(config: Config, staged: StagedMail, result: TrainingResult) -> TrainingResult:
    result = result._replace(suspect_count=staged.count_suspects())
    if not database_exists(config.store):
        return result._replace(changed_count=result.read_count)
    with open_database(config.store) as database:
        corpus = Corpus(database)
        return _fill_batch(corpus, Batch(corpus, dry_run=True), staged, result)


def _fill_batch(corpus: Corpus, batch: Batch, staged: StagedMail, result: TrainingResult) -> TrainingResult:
    corrections = {label.digest: label.is_spam for label in corpus.list_corrections()}
    overruled_count = 0
    for page in staged.iterate_pages():
        for record, item in zip(batch.add_training_page(page), page, strict=True):
            overruled_count += corrections.get(record.digest, item.is_spam) != item.is_spam
    return result._replace(changed_count=batch.changed_count, overruled_count=overruled_count)


def _require_classes(ham_count: int, spam_count: int, allow_ham_only: bool) -> None:
    if not (ham_count or spam_count):
        raise InputError("nothing to train on: give --mailbox, --ham and --spam, or --labelled")
    if not (ham_count and (spam_count or allow_ham_only)):
        present, missing = ("spam", "ham") if spam_count else ("ham", "spam")
        raise InputError(f"there would be only {present} to learn from, and a model needs both; add --{missing}")
