"""Scoring with the `weighted` classifier: one table of weights, in which the base model's and the site's are summed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import NDArray

from mailfilter.classifier.features import DENSE, RELATIONS, TABLE_SIZE, ZONE_BITS, ZONE_MASK, Keys, Zone
from mailfilter.classifier.hyperparameters import HYPERPARAMETERS
from mailfilter.classifier.margins import (
    SPANS,
    WHOLE_SPAN_COUNT,
    Floats,
    compute_span_margins,
    sum_by_zone,
    sum_messages_by_zone,
)
from mailfilter.classifier.model import Classification, FeatureGroup, Label, Model, ModelInfo, Terms
from mailfilter.classifier.scale import MAX_UNTRAINED_SCORE, SPAM_SCORE, UNSURE_WIDTH, Scale
from mailfilter.classifier.signatures import SignatureIndex
from mailfilter.classifier.vectorizer import TokenizedMessage
from mailfilter.mail.content import Content

WEIGHT_UNIT = 2**-12  # the table holds 16-bit multiples of this
_FIRST_TEXT_ZONE = int(Zone.TEXT)
_GROUP_ZONES = (
    (FeatureGroup.SENDER_WORDS, slice(Zone.FROM, Zone.TO)),
    (FeatureGroup.HEADER_WORDS, slice(Zone.TO, Zone.PART)),
    (FeatureGroup.STRUCTURE, slice(Zone.PART, Zone.LINK)),
    (FeatureGroup.LINK_HOSTS, slice(Zone.LINK, Zone.SUBJECT)),
    (FeatureGroup.SUBJECT_WORDS, slice(Zone.SUBJECT, Zone.TEXT)),
)


def quantize_weights(weights: Floats) -> NDArray[np.int16]:
    limit = np.iinfo(np.int16).max
    return np.rint(weights / WEIGHT_UNIT).clip(-limit, limit).astype("<i2")


@dataclass(frozen=True, eq=False)
class WeightedModel(Model):
    info: ModelInfo
    scale: Scale
    weights: NDArray[np.int16]
    # For ham and for spam, one bit for each word and pair: whether several of the site's messages have it.
    common_phrases: NDArray[np.uint8] | None = None
    corrections: SignatureIndex | None = None

    def __post_init__(self) -> None:
        if len(self.weights) != TABLE_SIZE:
            raise ValueError(f"expected {TABLE_SIZE} weights, got {len(self.weights)}")

    def classify_content(self, content: Content) -> WeightedClassification:
        return WeightedClassification(self, TokenizedMessage(content))

    def score_terms(self, messages: Sequence[Terms]) -> Floats:
        weight_sums, squared_norms = sum_messages_by_zone(cast(Sequence[Keys], messages), self.weights)
        scores = self.scale.compute_scores(weight_sums * WEIGHT_UNIT, squared_norms)
        return scores if self.info.may_tag else np.minimum(scores, MAX_UNTRAINED_SCORE)

    def get_label(self, score: float, spam_score: float = SPAM_SCORE) -> Label:
        return "spam" if score >= spam_score else "unsure" if score >= spam_score - UNSURE_WIDTH else "ham"


class WeightedClassification(Classification):
    def __init__(self, model: WeightedModel, tokenized: TokenizedMessage) -> None:
        self.tokenized, self._weights = tokenized, model.weights
        weight_sums, squared_norms = sum_by_zone(tokenized.keys, model.weights)
        weight_sums *= WEIGHT_UNIT
        margins = compute_span_margins(weight_sums, squared_norms, model.scale.span_penalty)
        sums, norms, scale = weight_sums.tolist(), squared_norms.tolist(), model.scale
        span_index = int(margins.argmax())
        if sums[0] + margins.item(span_index) < scale.spam:
            span_index = int(margins.item(1) > margins.item(0))
        self._span = span = SPANS[span_index]

        slope = scale.get_slope(sums[0] + margins.item(span_index))
        squared_norm = sum(norms[:_FIRST_TEXT_ZONE]) + sum(norms[span.start : span.stop])
        self._points_per_weight = factor = slope * (HYPERPARAMETERS.norm_floor + squared_norm) ** -0.5
        text_group, text_sum = FeatureGroup.TEXT_WORDS, sum(sums[span.start : span.stop])
        if span_index >= WHOLE_SPAN_COUNT:
            text_group, text_sum = FeatureGroup.PASSAGE_WORDS, text_sum - scale.span_penalty
        relation_weights, points_per_unit = model.weights[RELATIONS.start : DENSE.stop].tolist(), slope * WEIGHT_UNIT
        relations = [(relation, points_per_unit * relation_weights[relation]) for relation in tokenized.relations]
        baseline = SPAM_SCORE + slope * (sums[0] - scale.spam) - sum([points for _, points in relations])
        self.contributions = [
            (FeatureGroup.BASELINE, baseline),
            (text_group, factor * text_sum),
            *[(group, factor * sum(sums[zones])) for group, zones in _GROUP_ZONES],
            *relations,
        ]
        if not model.info.may_tag:
            self.contributions[0] = FeatureGroup.BASELINE, baseline - max(self.score - MAX_UNTRAINED_SCORE, 0)

    def compute_word_points(self) -> tuple[Floats, Callable[[int], str]]:
        word_keys = self.tokenized.word_keys
        zones = word_keys & ZONE_MASK
        is_scored = (zones < _FIRST_TEXT_ZONE) | (zones >= self._span.start) & (zones < self._span.stop)
        points = self._weights.take(word_keys >> ZONE_BITS) * (self._points_per_weight * WEIGHT_UNIT)
        return points * is_scored, self.tokenized.get_word
