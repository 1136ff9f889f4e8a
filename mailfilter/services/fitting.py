"""Fit a model on the store's mail. Every function that takes a `Corpus` expects its caller to hold the fit lock."""

import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import suppress
from typing import NamedTuple

import msgspec

from mailfilter.classifier.model import ModelInfo
from mailfilter.classifier.model_file import deserialize_model, serialize_model
from mailfilter.classifier.samples import FitResult, Sample, extract_terms
from mailfilter.core.config import Config
from mailfilter.core.errors import UnavailableError
from mailfilter.core.parallel import Progress, map_in_parallel, skip_progress
from mailfilter.services.publishing import encode_model_key, publish_model
from mailfilter.storage.corpus import Corpus, StoreState
from mailfilter.storage.models import ModelFigures, ModelSource, StoredModels
from mailfilter.storage.records import LabelledRecord
lazy from mailfilter.classifier.fit import fit_model


class Candidate(NamedTuple):
    """A fitted model that is not published yet."""

    result: FitResult
    samples: list[Sample]
    state: StoreState  # when the samples were read
    damaged_digests: list[bytes]


class FitSummary(NamedTuple):
    info: ModelInfo
    is_published: bool  # False if a model file from another store was kept
    damaged_digests: list[bytes]


def build_samples(mail: Iterable[LabelledRecord], kind: str, progress: Progress = skip_progress) -> list[Sample]:
    def build_batch(batch: list[LabelledRecord]) -> list[Sample]:
        return [
            Sample(record.digest, is_spam, record.sent, corrected, extract_terms(record.parse_message(), kind))
            for record, is_spam, _, _, corrected in batch
        ]

    samples = map_in_parallel(build_batch, mail, lambda item: len(item.record.body))
    return list(progress(samples, "Finding features", len(mail) if isinstance(mail, Sized) else None))


def fit_candidate(config: Config, corpus: Corpus, progress: Progress, include_pending: bool = False) -> Candidate:
    damaged_digests: list[bytes] = []

    def iterate_intact() -> Iterator[LabelledRecord]:
        for item in corpus.iterate_newest(config.classifier.max_messages, include_pending):
            if item.record.is_damaged():
                damaged_digests.append(item.record.digest)
            else:
                yield item

    with corpus.database.open_transaction(writing=False):
        state = corpus.get_state()
        samples = build_samples(iterate_intact(), config.classifier.kind, progress)
    (result,) = (fit_model(each, config.classifier) for each in progress([samples], "Fitting", None))
    return Candidate(result, samples, state, damaged_digests)


def record_candidate(corpus: Corpus, candidate: Candidate, source: ModelSource, description: str = "") -> None:
    """Add it to the list of models, and keep the labels that it doubts. The caller holds `lock_for_writing`."""
    info = candidate.result.model.info
    figures = ModelFigures(info.ham, info.spam)
    if (validation := info.validation) and validation.ham_count and validation.spam_count:
        figures = msgspec.structs.replace(
            figures,
            false_positive_rate=validation.false_positive_count / validation.ham_count,
            false_negative_rate=validation.false_negative_count / validation.spam_count,
            ranking_error=float(validation.ranking_error),
        )
    StoredModels(corpus.database).add_version(source, description, candidate.state.revision, figures)
    corpus.replace_suspects(candidate.samples[index].key for index in candidate.result.suspect_indices)


def publish_candidate(config: Config, corpus: Corpus, candidate: Candidate, replace_foreign: bool) -> FitSummary:
    model, state = candidate.result.model, candidate.state
    info = msgspec.structs.replace(model.info, created=time.time(), store_id=state.id, store_revision=state.revision)
    data = serialize_model(model, info)
    # The file comes first: the copy in the store marks the work as done.
    is_published = publish_model(config, corpus, deserialize_model(data), replace_foreign)
    if is_published:
        StoredModels(corpus.database).save_data(encode_model_key(config.classifier), state.revision, data)
    return FitSummary(info, is_published, candidate.damaged_digests)


def refit_model(
    config: Config,
    corpus: Corpus,
    source: ModelSource,
    description: str = "",
    progress: Progress = skip_progress,
    replace_foreign: bool = False,
    validate: Callable[[Candidate], None] = lambda _: None,
) -> FitSummary:
    """Fit and publish. `validate` may refuse the candidate by raising. A failure's reason is kept for `status`."""
    try:
        candidate = fit_candidate(config, corpus, progress)
        validate(candidate)
        summary = publish_candidate(config, corpus, candidate, replace_foreign)
    except Exception as error:
        with suppress(UnavailableError):
            StoredModels(corpus.database).set_fit_error(str(error) or type(error).__name__)
        raise
    if summary.is_published:
        with corpus.lock_for_writing():
            record_candidate(corpus, candidate, source, description)
    return summary
