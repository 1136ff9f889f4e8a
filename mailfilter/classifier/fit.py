"""From labelled samples to a model. The same samples, in any order, give the same model."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mailfilter.classifier.hyperparameters import HYPERPARAMETERS, Hyperparameters
from mailfilter.classifier.margins import Floats, sum_messages_by_zone
from mailfilter.classifier.model import Model
from mailfilter.classifier.model_file import create_untrained_model, load_base_model
from mailfilter.classifier.multinomial import fit_multinomial
from mailfilter.classifier.reference import load_reference_mail
from mailfilter.classifier.samples import FitResult, Sample
from mailfilter.classifier.weighted import Base, fit_weighted
from mailfilter.classifier.weighted_model import WEIGHT_UNIT, WeightedModel
from mailfilter.core.config.classifier import ClassifierSettings

__all__ = ["FitResult", "fit_model", "score_reference_mail"]


def fit_model(
    samples: Sequence[Sample],
    settings: ClassifierSettings,
    base: Base | None = None,
    parameters: Hyperparameters = HYPERPARAMETERS,
) -> FitResult:
    """`base` replaces the base model in the package."""
    order = sorted(range(len(samples)), key=lambda index: samples[index].key)
    samples = [samples[index] for index in order]
    if settings.kind == "multinomial":
        result = fit_multinomial(samples, settings)
    else:
        if not settings.starter:
            base = Base(create_untrained_model(settings), None)
        result = fit_weighted(samples, settings, base or Base(load_base_model(), load_reference_mail()), parameters)
    return result._replace(
        out_of_fold_scores=result.out_of_fold_scores[np.argsort(order)],
        suspect_indices=sorted(order[index] for index in result.suspect_indices),
    )


def score_reference_mail(model: Model) -> tuple[Floats, NDArray[np.bool_]]:
    """The scores and the labels of the base model's reference mail. Both are empty for a `multinomial` model."""
    if not isinstance(model, WeightedModel):
        return np.zeros(0), np.zeros(0, np.bool_)
    reference = load_reference_mail()
    weight_sums = sum_messages_by_zone(reference.messages, model.weights)[0] * WEIGHT_UNIT
    return model.scale.compute_scores(weight_sums, reference.squared_norms), reference.is_spam
