"""Whether a candidate model is clearly worse than the one that serves.

On the site's mail, no message is scored by a model that was fitted on it: the candidate's scores are out of fold,
and so are the serving model's figures for the mail that it knows. New mail moves the boundaries of the folds, which
can change those figures by itself, so a difference between them must be confirmed on a holdout set.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from mailfilter.classifier.model import Model, ValidationMetrics
from mailfilter.classifier.model_file import load_initial_model
from mailfilter.classifier.ranking import compute_ranking_error
from mailfilter.classifier.samples import (
    FOLD_COUNT,
    Sample,
    assign_folds,
    compute_validation_metrics,
    get_labels,
    score_samples,
)
from mailfilter.classifier.scale import SPAM_SCORE
from mailfilter.core.config import Config
from mailfilter.core.config.classifier import ClassifierSettings
from mailfilter.core.errors import RefusedError
from mailfilter.services.fitting import Candidate
from mailfilter.services.publishing import load_fitted_model
from mailfilter.storage.corpus import Corpus
lazy from mailfilter.classifier.fit import fit_model, score_reference_mail

type Scores = NDArray[np.floating]

_MIN_CLASS_SIZE = 20
_MIN_Z_SCORE = 3
_MAX_FALSE_POSITIVE_INCREASE, _MAX_FALSE_NEGATIVE_INCREASE = 0.02, 0.3
_MAX_KNOWN_ERROR_INCREASE, _MAX_NEW_ERROR_INCREASE = 0.05, 0.15  # of the ranking error, on known and on new mail
_MAX_CLEAN_RANKING_ERROR, _INVERTED_RANKING_ERROR = 0.05, 0.85
_MAX_LOW_NEW_SPAM_SHARE, _MAX_LOW_SPAM_SHARE = 0.05, 0.02  # below the median ham: of the new spam, and of all spam


class WorseModelError(RefusedError):
    pass


def refuse_worse_model(config: Config, corpus: Corpus, candidate: Candidate, has_batch: bool) -> None:
    """Raise WorseModelError. `has_batch` says whether the candidate includes the pending labels of a `train` run."""
    serving: Model | None
    if serving := load_fitted_model(config, candidate.state.id):
        old_labels = corpus.read_deciding_labels(serving.info.store_revision)
    elif has_batch and (serving := load_initial_model(config.classifier)):
        old_labels = corpus.read_deciding_labels()
    else:
        return
    if regressions := _find_regressions(serving, candidate, old_labels):
        remedy = "Nothing was changed. Check the labels with --dry-run, or publish it anyway with --force"
        if not has_batch:
            remedy = (
                "The weights were kept. Undo wrong corrections with `mailfilter learn forget --user NAME` and run "
                "`mailfilter train`, or accept them with `mailfilter train --force`"
            )
        reasons = "; ".join(regressions)
        raise WorseModelError(f"the new model is clearly worse than the serving one: {reasons}. {remedy}")


def _find_regressions(serving: Model, candidate: Candidate, old_labels: Mapping[bytes, bool]) -> list[str]:
    """One clause for each. `old_labels` are those that `serving` was fitted on."""
    model, samples, scores = candidate.result.model, candidate.samples, candidate.result.out_of_fold_scores.copy()
    if len(missing := np.flatnonzero(np.isnan(scores))):  # this can only favour the candidate
        scores[missing] = score_samples(model, [samples[index] for index in missing])
    is_old = np.array([sample.key in old_labels for sample in samples], np.bool_)
    was_spam = np.array([old_labels[sample.key] for sample in samples if sample.key in old_labels], np.bool_)
    # Corrections are the serving model's mistakes, so they say nothing about how well it ranks new mail.
    is_new = ~is_old & np.array([not sample.corrected for sample in samples], np.bool_)
    regressions = list(_compare_on_new_mail(serving, list(compress(samples, is_new)), scores[is_new]))
    regressions += _detect_mislabelled_ham(serving, samples, scores, old_labels)
    reversed_count = int((get_labels(samples)[is_old] != was_spam).sum())
    if reversed_count > max(len(was_spam) / 2, _MIN_CLASS_SIZE):
        regressions.append(f"it reverses the label of {reversed_count / len(was_spam):.0%} of the store's mail")
    if model.info.settings.uses_starter:  # without it, a site has chosen to ignore other people's mail
        regressions += _compare_on_reference_mail(serving, model)
    metrics = compute_validation_metrics(scores[is_old], was_spam)
    if not regressions and any(_compare_error_rates(serving.info.validation, metrics)):
        regressions += _compare_on_holdout(samples, old_labels, model.info.settings)
    return regressions


def _detect_mislabelled_ham(
    serving: Model, samples: Sequence[Sample], scores: Scores, old_labels: Mapping[bytes, bool]
) -> Iterator[str]:
    """Half of any ham that is labelled as spam scores below the median ham, and almost no spam does.

    The error rates hide such labels, since the threshold moves to keep the false-positive budget.
    """
    is_ham = np.array([not (sample.is_spam or sample.corrected) for sample in samples], np.bool_)
    is_new_spam = np.array([sample.is_spam and not old_labels.get(sample.key) for sample in samples], np.bool_)
    new_count, spam_count = int(is_new_spam.sum()), int(get_labels(samples).sum())
    if min(int(is_ham.sum()), new_count) < _MIN_CLASS_SIZE:
        return
    is_low = scores[is_new_spam] < np.median(scores[is_ham])
    # The candidate can learn to tell that ham by its recipient or its period, which the serving model has not.
    if serving.info.store_revision and _is_reliable(serving.info.validation):
        ham, new_spam = (list(compress(samples, mask)) for mask in (is_ham, is_new_spam))
        is_unseen = np.array([sample.key not in old_labels for sample in new_spam], np.bool_)
        is_low |= is_unseen & (score_samples(serving, new_spam) < np.median(score_samples(serving, ham)))
    low_count = int(is_low.sum())
    if low_count > max(_MIN_CLASS_SIZE, _MAX_LOW_NEW_SPAM_SHARE * new_count, _MAX_LOW_SPAM_SHARE * spam_count):
        yield (
            f"{low_count:,} of the {new_count:,} messages newly labelled as spam score below the median ham, "
            "so much of that mail seems to be ham"
        )


def _is_reliable(validation: ValidationMetrics | None) -> bool:
    if not validation or min(validation.ham_count, validation.spam_count) < _MIN_CLASS_SIZE:
        return False
    return validation.ranking_error <= _MAX_CLEAN_RANKING_ERROR


def _compare_on_holdout(
    samples: Sequence[Sample], old_labels: Mapping[bytes, bool], settings: ClassifierSettings
) -> Iterator[str]:
    """Fit without and with the new labels, and score both models on the newest fold of the store's earlier mail."""
    old_samples = [sample._replace(is_spam=old_labels[sample.key]) for sample in samples if sample.key in old_labels]
    holdout = list(compress(old_samples, assign_folds(old_samples) == FOLD_COUNT - 1))
    holdout_keys = {sample.key for sample in holdout}
    models = (
        fit_model([sample for sample in each if sample.key not in holdout_keys], settings).model
        for each in (old_samples, samples)
    )
    old, new = (compute_validation_metrics(score_samples(each, holdout), get_labels(holdout)) for each in models)
    return _compare_error_rates(old, new)


def _compare_on_reference_mail(serving: Model, model: Model) -> Iterator[str]:
    """Missing more is no fault by itself: spam-like ham needs a higher threshold. With labels that conflict, it is."""
    if not (validation := model.info.validation) or validation.ranking_error <= _MAX_CLEAN_RANKING_ERROR:
        return
    results = map(score_reference_mail, (serving, model))
    old_rate, rate = (float((scores[is_spam] < SPAM_SCORE).mean()) for scores, is_spam in results)
    if (
        min(validation.ham_count, validation.spam_count) >= _MIN_CLASS_SIZE
        and rate > old_rate + _MAX_FALSE_NEGATIVE_INCREASE
    ):
        yield (
            f"it misses {rate:.0%} of the built-in reference spam, against {old_rate:.0%} before, "
            "because much of the ham and spam look alike"
        )


def _compare_on_new_mail(serving: Model, samples: list[Sample], scores: Scores) -> Iterator[str]:
    is_spam = get_labels(samples)
    if min(is_spam.sum(), (~is_spam).sum()) < _MIN_CLASS_SIZE:
        return
    old_error = compute_ranking_error(score_samples(serving, samples), is_spam)
    if old_error > _INVERTED_RANKING_ERROR:
        yield f"the labels look swapped: the serving model puts their ham above their spam in {old_error:.0%} of pairs"
    elif (error := compute_ranking_error(scores, is_spam)) > old_error + _MAX_NEW_ERROR_INCREASE:
        yield f"it puts the new ham above the new spam in {error:.0%} of pairs, against {old_error:.0%} before"


def _compare_error_rates(old: ValidationMetrics | None, new: ValidationMetrics | None) -> Iterator[str]:
    """The increase of a rate must be large, and significant in a two-proportion z-test."""
    if not (old and new):
        return
    is_large = min(old.ham_count, old.spam_count) >= 5 * _MIN_CLASS_SIZE
    if is_large and new.ranking_error > old.ranking_error + _MAX_KNOWN_ERROR_INCREASE:
        yield f"it misorders {new.ranking_error:.1%} of the store's ham and spam pairs, against {old.ranking_error:.1%}"
    ham_counts = [(each.false_positive_count, each.ham_count) for each in (old, new)]
    spam_counts = [(each.false_negative_count, each.spam_count) for each in (old, new)]
    half_recall = (1 - old.false_negative_count / max(old.spam_count, 1)) / 2
    for verb, noun, ((old_errors, old_total), (errors, total)), max_increase in (
        ("tags", "ham", ham_counts, _MAX_FALSE_POSITIVE_INCREASE),
        ("misses", "spam", spam_counts, min(_MAX_FALSE_NEGATIVE_INCREASE, half_recall)),
    ):
        if min(total, old_total) < _MIN_CLASS_SIZE:
            continue
        rate, old_rate, pooled_rate = (
            errors / total,
            old_errors / old_total,
            (errors + old_errors) / (total + old_total),
        )
        standard_error = math.sqrt(pooled_rate * (1 - pooled_rate) * (1 / total + 1 / old_total))
        if rate - old_rate > max(max_increase, _MIN_Z_SCORE * standard_error):
            yield f"it {verb} {rate:.1%} of the {noun} already in the store, against {old_rate:.1%} before"
