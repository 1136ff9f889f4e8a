"""How well scores rank spam above ham."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def compute_ranking_error(scores: NDArray[np.floating[Any]], is_spam: NDArray[np.bool_]) -> float:
    """1 - ROC AUC: the share of (ham, spam) pairs in the wrong order, a tie counting half.

    Every fit calls this, and importing sklearn.metrics for it would cost more than a small fit does.
    """
    ham, spam = np.sort(scores[~is_spam]), scores[is_spam]
    if not len(ham) or not len(spam):
        return 0.5
    below = (ham.searchsorted(spam, "left") + ham.searchsorted(spam, "right")) / 2
    return float(1 - below.mean() / len(ham))
