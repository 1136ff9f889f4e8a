"""Fit the Scale to out-of-fold margins."""

import copy
import math

import numpy as np
from numpy.typing import NDArray

from mailfilter.classifier.hyperparameters import Hyperparameters
from mailfilter.classifier.margins import Floats, Margins, compute_margins
from mailfilter.classifier.scale import SPAM_SCORE, Scale
from mailfilter.core.config.classifier import HAM_TO_TAG

_USUAL_BUDGET = 0.001
_MIN_HAM_DISTANCE, _MAX_HAM_DISTANCE = 0.5, 1.5  # from typical ham to the threshold: they bound the scale's slope
# The slope and the intercept of the log-odds where there is little mail, and the precision of that prior.
_ODDS_PRIOR, _ODDS_PRECISION = np.array([0.5, 1.0]), np.diag([4.0, 0.25])
_MIN_ODDS_SLOPE = 0.05


def estimate_reference_threshold(ham_peaks: Floats, budget: float) -> float:
    """The mean of the highest `2 * budget` of the margins: near the quantile for `budget`, and steadier."""
    return float(np.sort(ham_peaks)[-math.ceil(2 * budget * len(ham_peaks)) :].mean())


def estimate_site_threshold(ham_peaks: Floats, budget: float, parameters: Hyperparameters) -> float:
    """The quantile for `budget` would rest on a few messages, or on none.

    So a lower quantile is extended to it, and the result is shrunk towards the threshold that is usual across corpora.
    """
    tail_fraction = max(budget, parameters.tail_fraction)
    tail_start = float(np.quantile(ham_peaks, 1 - tail_fraction))
    measured = tail_start + parameters.margin_per_decade * math.log10(tail_fraction / budget)
    usual = parameters.usual_threshold + parameters.margin_per_decade * math.log10(_USUAL_BUDGET / budget)
    usual_weight = parameters.usual_threshold_weight / (2 * parameters.usual_threshold_weight + len(ham_peaks) * budget)
    return max(tail_start, usual_weight * usual + (1 - usual_weight) * measured)


def _estimate_threshold(
    ham_peaks: Floats, is_site: NDArray[np.bool_], budget: float, parameters: Hyperparameters
) -> float:
    """The threshold meets `budget` both on the site's ham and on the reference ham, which is the rest."""
    return max(
        parameters.small_sample_penalty / math.sqrt(len(ham_peaks)),
        estimate_site_threshold(ham_peaks[is_site], budget, parameters) if is_site.any() else 0,
        estimate_reference_threshold(ham_peaks[~is_site], budget) if not is_site.all() else 0,
    )


def select_span_penalty(
    ham_weight_sums: Floats,
    ham_squared_norms: Floats,
    is_site: NDArray[np.bool_],
    budget: float,
    parameters: Hyperparameters,
) -> float:
    """The lowest of `span_penalties` that raises the threshold by `span_tolerance` at most.

    It is the highest unless both kinds of ham can test it. Only the site's ham has the site's header fields, which
    dominate a short span. Only the reference threshold measures the far tail, since the site's is extrapolated.
    """
    if is_site.all() or is_site.sum() < HAM_TO_TAG:
        return parameters.span_penalties[-1]
    thresholds = {}
    for penalty in parameters.span_penalties:
        ham_peaks = compute_margins(ham_weight_sums, ham_squared_norms, penalty).peak
        thresholds[penalty] = _estimate_threshold(ham_peaks, is_site, budget, parameters)
    max_threshold = min(thresholds.values()) + parameters.span_tolerance
    return min(penalty for penalty, threshold in thresholds.items() if threshold <= max_threshold)


def fit_scale(
    margins: Margins,
    is_spam: NDArray[np.bool_],
    is_site: NDArray[np.bool_],
    budget: float,
    parameters: Hyperparameters,
) -> Scale:
    threshold = _estimate_threshold(margins.peak[~is_spam], is_site[~is_spam], budget, parameters)
    ham_distance = threshold - float(np.median(margins.whole[~is_spam]))
    scale = Scale(
        typical_ham=threshold - min(max(ham_distance, _MIN_HAM_DISTANCE), _MAX_HAM_DISTANCE),
        spam=threshold,
        reject=max(
            threshold + parameters.reject_above_threshold,
            float(margins.peak[~is_spam].max()) + parameters.reject_above_ham,
        ),
        span_penalty=margins.span_penalty,
    )
    slope, intercept = _fit_log_odds(scale.convert_margins(margins) - SPAM_SCORE, is_spam)
    return copy.replace(scale, odds_slope=max(slope, _MIN_ODDS_SLOPE), odds_at_spam=intercept)


def _fit_log_odds(scores: Floats, is_spam: NDArray[np.bool_]) -> tuple[float, float]:
    """Platt scaling by Newton steps: a logistic regression on smoothed labels, with a prior."""
    spam_count, ham_count = is_spam.sum(), (~is_spam).sum()
    targets = np.where(is_spam, (spam_count + 1) / (spam_count + 2), 1 / (ham_count + 2))
    inputs = np.column_stack((scores, np.ones(len(scores))))
    line = np.zeros(2)
    for _ in range(20):
        predictions = (1 + np.tanh(inputs @ line / 2)) / 2
        hessian = inputs.T @ (inputs * (predictions * (1 - predictions))[:, None]) + _ODDS_PRECISION
        line -= np.linalg.solve(hessian, inputs.T @ (predictions - targets) + _ODDS_PRECISION @ (line - _ODDS_PRIOR))
    return float(line[0]), float(line[1])
