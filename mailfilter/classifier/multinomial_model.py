"""Scoring with the textbook classifier."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np
from numpy.typing import NDArray

from mailfilter.classifier.model import Classification, FeatureGroup, Label, Model, ModelInfo, Terms
from mailfilter.classifier.scale import SPAM_SCORE, Scale
from mailfilter.mail.content import Content

_TIE_TOLERANCE = 1e-9
_WORD = re.compile(r"\w+")


def extract_words(content: Content) -> list[str]:
    text = f"{content.subject} {content.text} {content.doubtful_text} {content.hidden}"
    return " ".join(_WORD.findall(text)).lower().split()


@dataclass(frozen=True, eq=False)
class MultinomialModel(Model):
    """The score is 5 plus the posterior log-odds."""

    info: ModelInfo
    vocabulary: dict[str, int]
    log_odds: NDArray[np.float64]
    prior_log_odds: float
    scale: Scale = field(default=Scale(typical_ham=-10, spam=0, reject=10), init=False)

    def __post_init__(self) -> None:
        if len(self.vocabulary) != len(self.log_odds):
            raise ValueError(f"{len(self.vocabulary)} words have {len(self.log_odds)} weights")

    def classify_content(self, content: Content) -> Classification:
        return _MultinomialClassification(self, extract_words(content))

    def score_terms(self, messages: Sequence[Terms]) -> NDArray[np.float64]:
        return np.array([_MultinomialClassification(self, cast(str, words).split()).score for words in messages])

    def get_label(self, score: float, spam_score: float = SPAM_SCORE) -> Label:
        return "unsure" if abs(score - spam_score) < _TIE_TOLERANCE else "spam" if score > spam_score else "ham"


class _MultinomialClassification(Classification):
    def __init__(self, model: MultinomialModel, words: list[str]) -> None:
        self._words = [word for word in words if word in model.vocabulary]
        self._indices = np.array([model.vocabulary[word] for word in self._words], np.intp)
        self._log_odds = model.log_odds.take(self._indices)
        self.contributions = [
            (FeatureGroup.BASELINE, SPAM_SCORE + model.prior_log_odds),
            (FeatureGroup.TEXT_WORDS, float(self._log_odds.sum())),
        ]

    def compute_word_points(self) -> tuple[NDArray[np.float64], Callable[[int], str]]:
        _, inverse, counts = np.unique(self._indices, return_inverse=True, return_counts=True)
        return self._log_odds * counts[inverse], self._words.__getitem__
