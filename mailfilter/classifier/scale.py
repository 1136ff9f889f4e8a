"""From margins to scores that mean the same in every model."""

import math

import msgspec
import numpy as np

from mailfilter.classifier.hyperparameters import HYPERPARAMETERS
from mailfilter.classifier.margins import Floats, Margins, compute_margins

TYPICAL_HAM_SCORE = -5.0
SPAM_SCORE = 5.0
REJECT_SCORE = 15.0
UNSURE_WIDTH = 2.5
MAX_UNTRAINED_SCORE = 4.9


class Scale(msgspec.Struct, frozen=True):
    """The margins that score -5, 5 and 15, and the log-odds of spam as a line over the score."""

    typical_ham: float
    spam: float
    reject: float
    odds_slope: float = 1.0
    odds_at_spam: float = 0.0
    span_penalty: float = HYPERPARAMETERS.span_penalties[-1]  # the margins above hold for this penalty only

    def __post_init__(self) -> None:
        if not -1e6 < self.typical_ham < self.spam - 0.01 < self.reject - 0.02 < 1e6:
            raise ValueError(
                f"expected typical_ham < spam < reject, got {self.typical_ham}, {self.spam}, {self.reject}"
            )
        if not (0 < self.odds_slope < 1e6 and abs(self.odds_at_spam) < 1e6):
            raise ValueError(f"odds_slope {self.odds_slope} or odds_at_spam {self.odds_at_spam} is out of range")
        if not 0 <= self.span_penalty < 1e6:
            raise ValueError(f"span_penalty {self.span_penalty} is out of range")

    def get_slope(self, margin: float) -> float:
        """Points for each unit of margin, on the side of the threshold where `margin` lies."""
        if margin < self.spam:
            return (SPAM_SCORE - TYPICAL_HAM_SCORE) / (self.spam - self.typical_ham)
        return (REJECT_SCORE - SPAM_SCORE) / (self.reject - self.spam)

    def convert_margins(self, margins: Margins) -> Floats:
        """The scores. A span counts in place of the whole text only where it reaches the threshold."""
        excess = np.where(margins.peak >= self.spam, margins.peak, margins.whole) - self.spam
        slopes = np.where(excess < 0, self.get_slope(-math.inf), self.get_slope(math.inf))
        scores: Floats = SPAM_SCORE + excess * slopes
        return scores

    def compute_scores(self, weight_sums: Floats, squared_norms: Floats) -> Floats:
        """From the sums of each message and zone."""
        return self.convert_margins(compute_margins(weight_sums, squared_norms, self.span_penalty))

    def estimate_probability(self, score: float) -> float:
        log_odds = self.odds_at_spam + self.odds_slope * (score - SPAM_SCORE)
        return 1 / (1 + math.exp(min(-log_odds, 700)))
