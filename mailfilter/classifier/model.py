"""What the two kinds of model have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from mailfilter.classifier.features import FEATURES_VERSION, Keys
from mailfilter.classifier.relations import Relation
from mailfilter.classifier.scale import SPAM_SCORE, Scale
from mailfilter.core.config.classifier import HAM_TO_REJECT, HAM_TO_TAG, SPAM_TO_REJECT, ClassifierSettings
from mailfilter.mail.content import Content

Label = Literal["spam", "unsure", "ham"]
type Terms = Keys | str  # for `multinomial`, the words with spaces between


class ValidationMetrics(msgspec.Struct, frozen=True):
    """Of the site's samples, each scored by a fit that excluded its fold, at the default threshold."""

    ham_count: int
    spam_count: int
    false_positive_count: int
    false_negative_count: int
    ranking_error: float  # 1 - ROC AUC


class ModelInfo(msgspec.Struct, frozen=True):
    settings: ClassifierSettings
    alpha: float
    ham: int  # the site's own messages
    spam: int
    vocabulary: int
    starter_share: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0  # of the margins of the site's messages
    features_version: int = FEATURES_VERSION
    created: float = 0.0
    store_id: str = ""
    store_revision: int = 0  # of the weights
    corrections_revision: int = 0  # of the near-duplicate index
    validation: ValidationMetrics | None = None

    @property
    def may_reject(self) -> bool:
        return self.ham >= HAM_TO_REJECT and self.spam >= SPAM_TO_REJECT

    @property
    def may_tag(self) -> bool:
        if self.settings.kind == "multinomial":
            return bool(self.ham and self.spam)
        return bool(self.starter_share or (self.spam and self.ham >= HAM_TO_TAG))


class FeatureGroup(Enum):
    """The parts of a score, besides the relations."""

    BASELINE = auto()
    SENDER_WORDS = auto()
    HEADER_WORDS = auto()
    STRUCTURE = auto()
    LINK_HOSTS = auto()
    SUBJECT_WORDS = auto()
    TEXT_WORDS = auto()
    PASSAGE_WORDS = auto()  # in place of TEXT_WORDS, where one span of the text decided

    __hash__ = object.__hash__  # Enum's own is a Python function, and each scan looks up every group


class Evidence(NamedTuple):
    token: str
    weight: float  # in points of score; above zero for spam


class Classification(ABC):
    """One model's result for one message."""

    contributions: list[tuple[FeatureGroup | Relation, float]]  # in points; they sum to the score

    @property
    def score(self) -> float:
        return sum(points for _, points in self.contributions)

    @abstractmethod
    def compute_word_points(self) -> tuple[NDArray[np.floating[Any]], Callable[[int], str]]:
        """The points of each word, and a function from an index of that array to the word."""

    def list_evidence(self, spam_count: int, ham_count: int) -> list[Evidence]:
        """The strongest words each way, from the spammiest down."""
        points, get_word = self.compute_word_points()
        order = points.argsort()
        points_by_word: dict[str, float] = {}
        for indices, sign, count in ((order[::-1], 1, spam_count), (order, -1, ham_count)):
            limit = len(points_by_word) + count
            for index in indices:
                if len(points_by_word) >= limit or sign * (word_points := points.item(index)) <= 0:
                    break
                points_by_word.setdefault(get_word(index), word_points)
        return sorted(map(Evidence._make, points_by_word.items()), key=lambda evidence: -evidence.weight)


class Model(ABC):
    info: ModelInfo
    scale: Scale

    @abstractmethod
    def classify_content(self, content: Content) -> Classification: ...

    @abstractmethod
    def score_terms(self, messages: Sequence[Terms]) -> NDArray[np.floating[Any]]:
        """The scores that `classify_content` gives, for many messages."""

    @abstractmethod
    def get_label(self, score: float, spam_score: float = SPAM_SCORE) -> Label: ...

    def find_evidence(self, content: Content, spam_count: int, ham_count: int) -> list[Evidence]:
        return self.classify_content(content).list_evidence(spam_count, ham_count)
