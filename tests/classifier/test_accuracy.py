"""A floor under each headline figure of docs/accuracy.md, measured as benchmarks/accuracy.py does."""

import numpy as np
import pytest

from benchmarks.accuracy import (
    DEFAULTS,
    OLDER_SETS,
    POOLED_SETS,
    Benchmark,
    Result,
    compute_geometric_mean,
    is_modern_ham,
    score_mail,
)
from mailfilter.classifier.model_file import load_base_model
from mailfilter.classifier.scale import REJECT_SCORE
from tests.harness.requirements import require_corpora

BOGOFILTER_GEOMETRIC_MEAN = 0.462
SAMPLED_FOLDS = (0, 1)  # each costs a fit; these hold the household and advocacy mail, which looks most like spam


@pytest.fixture(scope="module")
def benchmark():
    require_corpora()
    return Benchmark()


def test_untrained(benchmark):
    results = benchmark.measure_untrained()
    assert results["phishing"].recall >= 0.40
    assert results["list spam"].recall >= 0.75
    assert results["household"].recall >= 0.40
    assert results["household"].false_positive_rate <= 0.01
    assert results["other modern ham"].false_positive_rate <= 0.0015


@pytest.mark.parametrize(("name", "min_site_recall"), [("list-2020", 0.9), ("enron1", 0.7)])
def test_site_with_narrow_ham(benchmark, name, min_site_recall):
    ham = benchmark.score_held_out(
        lambda fold: benchmark.fit_on_set(name, DEFAULTS, fold), is_modern_ham, SAMPLED_FOLDS
    )
    assert ham.false_positive_rate <= 0.005
    assert ham.scores.max() < REJECT_SCORE
    model = benchmark.fit_on_set(name, DEFAULTS)
    assert benchmark.measure_phishing(model).recall >= 0.9 * benchmark.measure_phishing(load_base_model()).recall
    assert score_mail(model, benchmark.list_messages(name, "test")).recall >= min_site_recall


def test_household(benchmark):
    result = benchmark.measure_household()
    assert result.ranking_error_percent <= 0.9
    assert result.recall >= 0.85
    assert result.false_positive_rate <= 0.01


def test_older_sets(benchmark):
    results = {name: benchmark.measure_older_set(name) for name in OLDER_SETS}
    pooled = Result.concatenate_results(results[name] for name in POOLED_SETS)
    assert compute_geometric_mean(results.values()) <= BOGOFILTER_GEOMETRIC_MEAN / 3.8
    assert pooled.false_positive_rate <= 0.0025
    assert pooled.recall >= 0.91


def test_visible_ham_in_front_of_spam(benchmark):
    assert np.concatenate([benchmark.measure_padded_set(name, spam_stride=3) for name in OLDER_SETS]).mean() >= 0.85
