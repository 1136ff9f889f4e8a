import numpy as np
import pytest

from mailfilter.classifier.calibration import fit_scale, select_span_penalty
from mailfilter.classifier.features import ZONE_COUNT, Zone
from mailfilter.classifier.hyperparameters import HYPERPARAMETERS
from mailfilter.classifier.margins import Margins

HAM_COUNT, BUDGET = 1000, 0.001


@pytest.mark.parametrize(
    ("segment_sum", "site_count", "expected_penalty"),
    [(0, 500, 1), (2, 500, 2), (6, 500, 4), (0, 3, 4), (0, HAM_COUNT, 4)],
)
def test_span_penalty_is_the_lowest_that_keeps_the_threshold(segment_sum, site_count, expected_penalty):
    """The whole text of each ham has the weight sum 0, and its first segment has `segment_sum`."""
    weight_sums = np.zeros((HAM_COUNT, ZONE_COUNT))
    weight_sums[:, Zone.TEXT : Zone.TEXT + 2] = segment_sum, -segment_sum
    squared_norms, is_site = np.ones_like(weight_sums), np.arange(HAM_COUNT) < site_count
    assert select_span_penalty(weight_sums, squared_norms, is_site, BUDGET, HYPERPARAMETERS) == expected_penalty


@pytest.mark.parametrize(("ham_margin", "expected_distance"), [(0.0, 0.5), (-5.0, 1.5)])
def test_slope_of_the_scale_is_bounded(ham_margin, expected_distance):
    is_spam = np.arange(HAM_COUNT + 100) >= HAM_COUNT
    whole = np.where(is_spam, 1.0, ham_margin)
    scale = fit_scale(Margins(whole, whole, 2.0), is_spam, np.zeros_like(is_spam), BUDGET, HYPERPARAMETERS)
    assert scale.spam - scale.typical_ham == pytest.approx(expected_distance)
    assert scale.span_penalty == 2.0
