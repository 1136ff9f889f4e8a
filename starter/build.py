"""Rebuild the base model and its reference mail: python -m starter.build"""

import copy
from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from mailfilter.classifier.calibration import estimate_reference_threshold, fit_scale
from mailfilter.classifier.features import DENSE, INTERCEPT, LENGTHS, ZONE_BITS, ZONE_MASK, Zone
from mailfilter.classifier.hyperparameters import HYPERPARAMETERS, Hyperparameters
from mailfilter.classifier.margins import compute_inverse_norms, compute_margins, sum_messages_by_zone
from mailfilter.classifier.model import ModelInfo
from mailfilter.classifier.model_file import BASE_MODEL_FILE, serialize_model
from mailfilter.classifier.nbsvm import TrainingSet, count_document_frequencies
from mailfilter.classifier.reference import REFERENCE_FILE, ReferenceMail, serialize_reference_mail
from mailfilter.classifier.weighted import Base
from mailfilter.classifier.weighted_model import WeightedModel, quantize_weights
from mailfilter.core.config.classifier import ClassifierSettings
from starter.sources import FOLD_COUNT, Row, drop_header_features, load_rows

# These fields describe a corpus and not its spam: each has its own recipients, and some had fields removed.
SOURCE_SPECIFIC_ZONES = (Zone.TO, Zone.LIST, Zone.HEADERS, Zone.MAILER, Zone.PART, Zone.MESSAGE_ID)
# A feature in fewer messages is not shipped: it says little about other mail, and could identify a message.
MIN_DOCUMENT_FREQUENCY = 3
# Half of the ham has no headers. This share of the spam loses its own, or headers as such would count as spam.
HEADER_DROPOUT = 0.2
TYPICAL_SOURCE_SIZE = 500
BASE_PARAMETERS = copy.replace(HYPERPARAMETERS, cost=2.0, pooling_scale=0.0)


class BaseBuilder:
    """Fits one model without each fold, which gives every row the weight sums of a model that never saw it."""

    def __init__(self, rows: Sequence[Row], parameters: Hyperparameters = BASE_PARAMETERS) -> None:
        self.rows, self._parameters = rows, parameters
        self.is_spam = np.array([row.source.is_spam for row in rows])
        self.folds = np.array([row.fold for row in rows], np.uint8)
        messages = [row.keys for row in rows]
        self._is_shared = count_document_frequencies(messages) >= MIN_DOCUMENT_FREQUENCY
        self._is_shared[DENSE.start :] = True
        self.weight_sums, self.squared_norms = sum_messages_by_zone(messages, np.zeros(len(self._is_shared)))
        is_used = self._is_shared.copy()
        is_used[LENGTHS.start : LENGTHS.stop] = False  # each source has its own typical length
        is_used_zone = ~np.isin(np.arange(ZONE_MASK + 1), SOURCE_SPECIFIC_ZONES)
        is_stripped = self.is_spam & (np.random.default_rng(0).random(len(rows)) < HEADER_DROPOUT)
        training = [
            drop_header_features(keys) if strip else keys for keys, strip in zip(messages, is_stripped, strict=True)
        ]
        inverse_norms = compute_inverse_norms(sum_messages_by_zone(training, self._is_shared)[1])
        training = [keys[is_used_zone[keys & ZONE_MASK] & is_used[keys >> ZONE_BITS]] for keys in training]
        self._training_set = TrainingSet(training, self.is_spam, inverse_norms)
        # A source counts by the square root of its size.
        sizes = Counter(row.source for row in rows)
        self._costs = parameters.cost * np.array(
            [row.source.weight * (TYPICAL_SOURCE_SIZE / sizes[row.source]) ** 0.5 for row in rows]
        )
        self._fold_weights = [self._fit_weights(self.folds != fold) for fold in range(FOLD_COUNT)]
        for fold, weights in enumerate(self._fold_weights):
            is_in_fold = self.folds == fold
            self.weight_sums[is_in_fold] = sum_messages_by_zone(list(compress(messages, is_in_fold)), weights)[0]

    def build_base(self, excluded_fold: int | None = None) -> Base:
        is_included = self.folds != excluded_fold
        weights = self._fit_weights(is_included) if excluded_fold is None else self._fold_weights[excluded_fold].copy()
        reference = self._select_reference_mail(is_included)
        settings, is_ham = ClassifierSettings(), ~reference.is_spam
        budget = settings.false_positive_budget
        span_penalty = HYPERPARAMETERS.span_penalties[0]
        ham_peaks = compute_margins(reference.weight_sums, reference.squared_norms, span_penalty).peak[is_ham]
        shift = HYPERPARAMETERS.usual_threshold - estimate_reference_threshold(ham_peaks, budget)
        weights[INTERCEPT] += shift
        reference.weight_sums[:, Zone.DENSE] += shift
        margins = compute_margins(reference.weight_sums, reference.squared_norms, span_penalty)
        scale = fit_scale(margins, reference.is_spam, np.zeros_like(is_ham), budget, HYPERPARAMETERS)
        info = ModelInfo(settings, self._parameters.alpha, ham=0, spam=0, vocabulary=0, starter_share=1.0)
        return Base(WeightedModel(info, scale, quantize_weights(weights)), reference)

    def _fit_weights(self, is_member: NDArray[np.bool_]) -> NDArray[np.float32]:
        return self._training_set.fit_weights(self._costs * is_member, np.zeros(len(is_member)), self._parameters)

    def _select_reference_mail(self, is_included: NDArray[np.bool_]) -> ReferenceMail:
        counts: Counter[object] = Counter()
        indices = []
        for index, row in enumerate(self.rows):
            counts[row.source] += 1
            if is_included[index] and counts[row.source] <= row.source.reference_count:
                indices.append(index)
        messages = [keys[self._is_shared[keys >> ZONE_BITS]] for keys in (self.rows[index].keys for index in indices)]
        columns = (self.is_spam, self.folds, self.weight_sums, self.squared_norms)
        return ReferenceMail(messages, *(column[indices] for column in columns))


def write_base(base: Base) -> None:
    assert base.reference
    files = {BASE_MODEL_FILE: serialize_model(base.model), REFERENCE_FILE: serialize_reference_mail(base.reference)}
    for path, data in files.items():
        print(f"wrote {path.name}: {path.write_bytes(data) / 1e6:.1f} MB")


if __name__ == "__main__":
    write_base(BaseBuilder(list(load_rows())).build_base())
