"""Fit the `weighted` classifier: the base model's weights, plus a correction learned from the site's mail.

The base model's margins are the SVM's offsets. Its reference mail takes part with a loss unless its ham scores
lower than before and its spam higher, so a site's narrow ham cannot turn all other mail into spam, nor its
spam hide other spam.
"""

import copy
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from mailfilter.classifier.calibration import fit_scale, select_span_penalty
from mailfilter.classifier.features import TABLE_SIZE, ZONE_COUNT, Keys, Zone
from mailfilter.classifier.hyperparameters import Hyperparameters
from mailfilter.classifier.margins import Floats, Margins, compute_inverse_norms, compute_margins, sum_messages_by_zone
from mailfilter.classifier.model import ModelInfo
from mailfilter.classifier.nbsvm import TrainingSet, count_document_frequencies
from mailfilter.classifier.reference import ReferenceMail
from mailfilter.classifier.samples import (
    FOLD_COUNT,
    FitResult,
    Sample,
    assign_folds,
    compute_validation_metrics,
    get_labels,
)
from mailfilter.classifier.signatures import PHRASE_COUNT
from mailfilter.classifier.weighted_model import WEIGHT_UNIT, WeightedModel, quantize_weights
from mailfilter.core.config.classifier import HAM_TO_TAG, ClassifierSettings

_NO_REFERENCE_MAIL = ReferenceMail([], np.zeros(0, np.bool_), np.zeros(0, np.uint8), *np.zeros((2, 0, ZONE_COUNT)))


class Base(NamedTuple):
    model: WeightedModel
    reference: ReferenceMail | None  # None with `starter: false`, where the model has no weights


def fit_weighted(
    samples: Sequence[Sample], settings: ClassifierSettings, base: Base, parameters: Hyperparameters
) -> FitResult:
    if settings.alpha != "auto":
        parameters = copy.replace(parameters, alpha=settings.alpha)
    labels = get_labels(samples)
    spam_count = int(labels.sum())
    info = ModelInfo(settings, parameters.alpha, len(samples) - spam_count, spam_count, vocabulary=0)
    if not (base.reference or (info.ham and info.spam)):
        return FitResult(copy.replace(base.model, info=info), np.full(len(samples), np.nan), [], {})

    problem = _Problem(samples, base, parameters)
    is_site, is_spam = np.arange(len(problem.is_spam)) < len(samples), problem.is_spam
    weight_sums, squared_norms = problem.cross_validate(), problem.squared_norms
    margins = compute_margins(weight_sums, squared_norms, parameters.span_penalties[-1])
    is_kept = ~_find_suspects(samples, margins, is_site, is_spam, parameters)
    is_ham, budget = is_kept & ~is_spam, settings.false_positive_budget
    span_penalty = select_span_penalty(weight_sums[is_ham], squared_norms[is_ham], is_site[is_ham], budget, parameters)
    margins = compute_margins(weight_sums, squared_norms, span_penalty)
    kept_margins = Margins(margins.whole[is_kept], margins.peak[is_kept], span_penalty)
    scale = fit_scale(kept_margins, is_spam[is_kept], is_site[is_kept], budget, parameters)
    site_weights = problem.fit_site_weights(is_kept, _limit_correction_gains(samples, margins, parameters))
    weights = quantize_weights(base.model.weights * np.float32(WEIGHT_UNIT) + site_weights)

    scores, is_kept = scale.convert_margins(margins)[is_site], is_kept[is_site]
    validation = compute_validation_metrics(scores[is_kept], labels[is_kept])
    info = copy.replace(
        info,
        vocabulary=int(np.count_nonzero(weights)),
        starter_share=problem.measure_base_share(site_weights) if base.reference else 0.0,
        validation=validation,
    )
    model = WeightedModel(info, scale, weights, _find_common_phrases(list(compress(samples, is_kept))))
    alpha_errors = {parameters.alpha: validation.ranking_error} if validation else {}
    return FitResult(model, scores, np.flatnonzero(~is_kept).tolist(), alpha_errors)


class _Problem:
    """The site's samples, followed by the reference mail."""

    def __init__(self, samples: Sequence[Sample], base: Base, parameters: Hyperparameters) -> None:
        reference, site_labels = base.reference or _NO_REFERENCE_MAIL, get_labels(samples)
        site_messages = [cast(Keys, sample.terms) for sample in samples]
        site_sums, site_norms = sum_messages_by_zone(site_messages, base.model.weights)
        self._parameters, self._site_count = parameters, len(samples)
        self._messages = site_messages + reference.messages
        self.is_spam = np.concatenate((site_labels, reference.is_spam))
        self._folds = np.concatenate((assign_folds(samples), reference.folds % FOLD_COUNT))
        self._base_sums = np.concatenate((site_sums * WEIGHT_UNIT, reference.weight_sums))
        self.squared_norms = np.concatenate((site_norms, reference.squared_norms))
        self._inverse_norms = compute_inverse_norms(self.squared_norms)
        self._training_set = TrainingSet(self._messages, self.is_spam, self._inverse_norms)

        self._offsets = self._sum_zones(self._base_sums)
        # The site's weights add variance to the margins of other mail. Unless the reference ham falls to offset
        # that, the threshold must rise to meet the budget, and the site's own spam is missed.
        site_share = len(samples) / len(self._messages)
        spam_gain, ham_drop = parameters.reference_spam_gain * site_share, parameters.reference_ham_drop * site_share
        self._offsets[len(samples) :] = np.where(reference.is_spam, 1 - spam_gain, ham_drop - 1)
        # The square root of the imbalance: the rarer class counts for more, but cannot dominate.
        class_sizes = np.where(site_labels, site_labels.sum(), (~site_labels).sum())
        site_costs = parameters.cost * np.sqrt(len(samples) / 2 / class_sizes)
        self._costs = np.concatenate((site_costs, np.full(len(reference.messages), parameters.reference_cost)))

    def fit_site_weights(self, is_member: NDArray[np.bool_], extra_offsets: Floats | float = 0.0) -> Floats:
        if not is_member[: self._site_count].any():
            return np.zeros(TABLE_SIZE, np.float32)
        return self._training_set.fit_weights(self._costs * is_member, self._offsets + extra_offsets, self._parameters)

    def cross_validate(self) -> Floats:
        """The weight sums of each message and zone, from a fit without the message's fold."""
        weight_sums = self._base_sums.copy()
        for fold in range(FOLD_COUNT):
            is_in_fold = self._folds == fold
            weights = self.fit_site_weights(~is_in_fold)
            weight_sums[is_in_fold] += sum_messages_by_zone(list(compress(self._messages, is_in_fold)), weights)[0]
        return weight_sums

    def measure_base_share(self, site_weights: Floats) -> float:
        site_sums = sum_messages_by_zone(self._messages[: self._site_count], site_weights)[0]
        base_total = float(np.abs(self._offsets[: self._site_count]).sum()) + 1e-6
        return base_total / (base_total + float(np.abs(self._sum_zones(site_sums)).sum()))

    def _sum_zones(self, weight_sums: Floats) -> Floats:
        """The margins of the first messages, over all their zones."""
        hashed_sums = weight_sums[:, Zone.DENSE + 1 :].sum(axis=1)
        margins: Floats = weight_sums[:, Zone.DENSE] + hashed_sums * self._inverse_norms[: len(weight_sums)]
        return margins


def _find_suspects(
    samples: Sequence[Sample],
    margins: Margins,
    is_site: NDArray[np.bool_],
    is_spam: NDArray[np.bool_],
    parameters: Hyperparameters,
) -> NDArray[np.bool_]:
    """Site ham that scores as typical spam does. A person's correction always stands."""
    is_suspect = np.zeros(len(is_spam), np.bool_)
    if min((is_site & is_spam).sum(), (is_site & ~is_spam).sum()) >= HAM_TO_TAG:
        is_suspect[: len(samples)] = [not (sample.is_spam or sample.corrected) for sample in samples]
        is_suspect &= margins.whole > parameters.suspect_margin
    return is_suspect


def _limit_correction_gains(samples: Sequence[Sample], margins: Margins, parameters: Hyperparameters) -> Floats:
    """Offsets with which no correction must move further than `max_correction_gain` from its out-of-fold margin.

    The near-duplicate index already labels its copies. Forcing the weights to do so would load its rarest features,
    such as its sender, and so flip that sender's other mail too.
    """
    offsets = np.zeros_like(margins.whole)
    for index, sample in enumerate(samples):
        if sample.corrected:
            sign = 1 if sample.is_spam else -1
            offsets[index] = sign * max(1 - sign * margins.whole[index] - parameters.max_correction_gain, 0)
    return offsets


def _find_common_phrases(samples: Sequence[Sample]) -> NDArray[np.uint8]:
    by_class = [[cast(Keys, sample.terms) for sample in samples if sample.is_spam == label] for label in (False, True)]
    return np.array([np.packbits(count_document_frequencies(messages)[:PHRASE_COUNT] > 1) for messages in by_class])
