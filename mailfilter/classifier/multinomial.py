"""Fit the textbook form: P(w|c) = (N_wc + alpha) / (N_c + alpha * V), with class priors."""

import copy
import math
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import cast

import numpy as np

from mailfilter.classifier.model import ModelInfo
from mailfilter.classifier.multinomial_model import MultinomialModel
from mailfilter.classifier.ranking import compute_ranking_error
from mailfilter.classifier.samples import (
    FOLD_COUNT,
    FitResult,
    Sample,
    assign_folds,
    compute_validation_metrics,
    get_labels,
    score_samples,
)
from mailfilter.core.config.classifier import ClassifierSettings

MAX_VOCABULARY = 500_000
MAX_WORD_CHARS = 100


def fit_multinomial(samples: Sequence[Sample], settings: ClassifierSettings) -> FitResult:
    """Alpha is validated on the newest fold, so only that fold has out-of-fold scores."""
    labels, is_newest = get_labels(samples), assign_folds(samples) == FOLD_COUNT - 1
    older_counts, newest = _WordCounts(list(compress(samples, ~is_newest))), list(compress(samples, is_newest))
    scores_by_alpha = {
        alpha: score_samples(older_counts.build_model(settings, alpha), newest) for alpha in settings.alphas
    }
    errors = {alpha: compute_ranking_error(scores, labels[is_newest]) for alpha, scores in scores_by_alpha.items()}
    alpha = min(errors, key=lambda alpha: (errors[alpha], -alpha))  # of equals, the smoothest
    scores = np.full(len(samples), np.nan)
    scores[is_newest] = scores_by_alpha[alpha]
    model = _WordCounts(samples).build_model(settings, alpha)
    info = copy.replace(model.info, validation=compute_validation_metrics(scores, labels))
    return FitResult(copy.replace(model, info=info), scores, [], errors)


class _WordCounts:
    def __init__(self, samples: Sequence[Sample]) -> None:
        by_class: tuple[Counter[str], Counter[str]] = Counter(), Counter()
        for sample in samples:
            by_class[sample.is_spam].update(cast(str, sample.terms).split())
        most_common = (by_class[0] + by_class[1]).most_common(MAX_VOCABULARY)
        words = sorted(word for word, _ in most_common if len(word) <= MAX_WORD_CHARS)
        self._vocabulary = {word: index for index, word in enumerate(words)}
        self._counts = np.array([[counts[word] for word in words] for counts in by_class], np.float64)
        self._spam_count = int(get_labels(samples).sum())
        self._ham_count = len(samples) - self._spam_count

    def build_model(self, settings: ClassifierSettings, alpha: float) -> MultinomialModel:
        info = ModelInfo(settings, alpha, self._ham_count, self._spam_count, len(self._vocabulary))
        if not (self._ham_count and self._spam_count):  # one class says nothing about the other: all is a tie
            return MultinomialModel(info, self._vocabulary, np.zeros(len(self._vocabulary)), 0.0)
        smoothed = self._counts + alpha
        in_ham, in_spam = np.log(smoothed / smoothed.sum(axis=1, keepdims=True))
        return MultinomialModel(info, self._vocabulary, in_spam - in_ham, math.log(self._spam_count / self._ham_count))
