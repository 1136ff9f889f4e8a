"""Labelled messages, reduced to what a fit needs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mailfilter.classifier.margins import Floats
from mailfilter.classifier.model import Model, Terms, ValidationMetrics
from mailfilter.classifier.multinomial_model import extract_words
from mailfilter.classifier.ranking import compute_ranking_error
from mailfilter.classifier.scale import SPAM_SCORE
from mailfilter.classifier.vectorizer import TokenizedMessage
from mailfilter.mail.content import extract_content
from mailfilter.mail.message import Message

FOLD_COUNT = 3


class Sample(NamedTuple):
    key: bytes  # orders the samples, so that the order of learning has no effect
    is_spam: bool
    sent: float  # 0 when unknown
    corrected: float  # when a person corrected it, or 0
    terms: Terms


class FitResult(NamedTuple):
    model: Model
    out_of_fold_scores: Floats  # in the order of the samples; NaN where there is none
    suspect_indices: list[int]  # ham samples that were excluded because they score as certain spam
    alpha_errors: dict[float, float]  # the validation ranking error of each alpha that was tried


def extract_terms(message: Message, kind: str) -> Terms:
    content = extract_content(message)
    return TokenizedMessage(content).keys if kind == "weighted" else " ".join(extract_words(content))


def get_labels(samples: Sequence[Sample]) -> NDArray[np.bool_]:
    return np.array([sample.is_spam for sample in samples], np.bool_)


def score_samples(model: Model, samples: Sequence[Sample]) -> Floats:
    return model.score_terms([sample.terms for sample in samples])


def assign_folds(samples: Sequence[Sample]) -> NDArray[np.intp]:
    """Cut each class into periods: mail drifts, so random folds would overstate the accuracy."""

    def get_sort_key(index: int) -> tuple[float, int]:
        sample = samples[index]
        # Without a date, the lowest key is a min-hash that keeps near duplicates in one fold.
        return sample.sent, 0 if isinstance(sample.terms, str) else sample.terms.item(0)

    labels = get_labels(samples)
    folds = np.zeros(len(samples), np.intp)
    for is_spam in (False, True):
        members = sorted(np.flatnonzero(labels == is_spam).tolist(), key=get_sort_key)
        folds[members] = np.arange(len(members)) * FOLD_COUNT // max(len(members), 1)
    return folds


def compute_validation_metrics(scores: Floats, is_spam: NDArray[np.bool_]) -> ValidationMetrics | None:
    """Over the samples that have a score. Returns None unless both classes are among them."""
    scores, is_spam = scores[~np.isnan(scores)], is_spam[~np.isnan(scores)]
    if is_spam.all() or not is_spam.any():
        return None
    is_tagged = scores >= SPAM_SCORE
    counts = (int(mask.sum()) for mask in (~is_spam, is_spam, is_tagged & ~is_spam, ~is_tagged & is_spam))
    return ValidationMetrics(*counts, ranking_error=compute_ranking_error(scores, is_spam))  # type: ignore[misc]
