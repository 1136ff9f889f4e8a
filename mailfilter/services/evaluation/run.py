"""Fit as `train` does on one part of the mail, and score the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from mailfilter.classifier.fit import FitResult, fit_model
from mailfilter.classifier.model import Model
from mailfilter.classifier.ranking import compute_ranking_error
from mailfilter.classifier.samples import Sample, get_labels, score_samples
from mailfilter.core.config import Config
from mailfilter.core.parallel import Progress
from mailfilter.services.evaluation.metrics import EvaluationMetrics, compute_metrics
from mailfilter.services.evaluation.splits import Indices, Split, SplitOptions, make_splits
from mailfilter.services.fitting import build_samples
from mailfilter.storage.records import LabelledRecord

_LEARNING_CURVE_FRACTIONS = (1 / 64, 1 / 16, 1 / 4, 1)


class SuspectCause(StrEnum):
    FLAGGED = "marked as spam by a filter"
    OUT_OF_FOLD = "scores as certain spam"


@dataclass(frozen=True)
class Evaluation:
    config: Config
    mail: Sequence[LabelledRecord]
    samples: Sequence[Sample]  # parallel to `mail`
    splits: list[Split]
    fits: list[FitResult]  # one for each split
    test_indices: Indices
    is_spam: NDArray[np.bool_]  # parallel to `test_indices`, as `scores` is
    scores: NDArray[np.float64]
    suspects: list[tuple[LabelledRecord, SuspectCause]]
    metrics: EvaluationMetrics

    def get_scoring_model(self, index: int) -> Model:
        return next(fit.model for split, fit in zip(self.splits, self.fits, strict=True) if index in split.test)


def evaluate_classifier(
    config: Config,
    mail: Sequence[LabelledRecord],
    test_mail: Sequence[LabelledRecord],
    options: SplitOptions,
    progress: Progress,
) -> Evaluation:
    """Without `test_mail`, part of `mail` is tested. Every message of `test_mail` is tested, suspect or not."""
    suspects = {item.record.digest: (item, SuspectCause.FLAGGED) for item in mail if item.is_suspect}
    mail = [*(item for item in mail if not item.is_suspect), *test_mail]
    samples = build_samples(mail, config.classifier.kind, progress)
    splits = make_splits(samples, len(test_mail), options)
    fits, split_scores = [], []
    for split in progress(splits, "Fitting", len(splits)):
        indices = _select_newest(samples, [*split.train, *split.validation], config.classifier.max_messages)
        fit = fit_model([samples[index] for index in indices], config.classifier)
        for item in (mail[indices[position]] for position in fit.suspect_indices):
            suspects[item.record.digest] = item, SuspectCause.OUT_OF_FOLD
        fits.append(fit)
        split_scores.append(score_samples(fit.model, [samples[index] for index in split.test]))
    test_indices, scores = np.concatenate([split.test for split in splits]), np.concatenate(split_scores)
    is_spam = get_labels(samples)[test_indices]
    sizes = {"train": len(split.train), "validation": len(split.validation), "test": len(test_indices)}
    metrics = compute_metrics(scores, is_spam, fit.model, config.policy.spam_score, sizes, len(suspects))
    return Evaluation(config, mail, samples, splits, fits, test_indices, is_spam, scores, [*suspects.values()], metrics)


def compute_learning_curve(evaluation: Evaluation, seed: int, progress: Progress) -> dict[int, float]:
    """The ranking error on the validation samples, by the number of messages fitted."""
    split, samples, settings = evaluation.splits[-1], evaluation.samples, evaluation.config.classifier
    train = np.random.default_rng(seed).permutation(_select_newest(samples, [*split.train], settings.max_messages))
    validation = [samples[index] for index in split.validation]
    sizes = sorted({round(len(train) * fraction) for fraction in _LEARNING_CURVE_FRACTIONS} - {0})
    curve = {}
    for size in progress(sizes, "Fitting the learning curve", len(sizes)):
        model = fit_model([samples[index] for index in train[:size].tolist()], settings).model
        curve[size] = compute_ranking_error(score_samples(model, validation), get_labels(validation))
    return curve


def _select_newest(samples: Sequence[Sample], indices: list[int], count_per_class: int) -> list[int]:
    """Apply `classifier.max_messages`, as a fit from the store does."""
    newest_first = sorted(indices, key=lambda index: (-samples[index].sent, samples[index].key))
    ham, spam = ([index for index in newest_first if samples[index].is_spam == label] for label in (False, True))
    return ham[:count_per_class] + spam[:count_per_class]
