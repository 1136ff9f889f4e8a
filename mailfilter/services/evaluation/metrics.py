"""Error rates of test scores. The field names are the keys of `evaluate --json`."""

from collections import Counter

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from mailfilter.classifier.model import Model
from mailfilter.classifier.ranking import compute_ranking_error
from mailfilter.classifier.scale import REJECT_SCORE

_THRESHOLDS = (3.0, 4.0, 5.0, 6.0, 8.0, 10.0, REJECT_SCORE)


class ThresholdErrors(msgspec.Struct):
    spam_score: float
    ham_tagged: int
    spam_missed: int


class EvaluationMetrics(msgspec.Struct):
    """Unsure mail is delivered, so it counts as a negative."""

    confusion: dict[str, dict[str, int]]  # by true label, then by verdict
    accuracy: float
    precision: float | None
    recall: float | None
    false_positive_rate: float | None
    false_positive_interval: tuple[float, float] | None  # 95%, Clopper-Pearson
    one_minus_auc_percent: float | None
    at_reject_score: dict[str, int]
    alpha: float
    sizes: dict[str, int]
    thresholds: list[ThresholdErrors]
    suspect_labels: int

    def count_messages(self, true_label: str) -> int:
        return sum(self.confusion[true_label].values())


def compute_metrics(
    scores: NDArray[np.float64],
    is_spam: NDArray[np.bool_],
    model: Model,
    spam_score: float,
    sizes: dict[str, int],
    suspect_count: int,
) -> EvaluationMetrics:
    scores_by_label = {"ham": scores[~is_spam], "spam": scores[is_spam]}
    ham_count, spam_count = map(len, scores_by_label.values())

    def count_verdicts(true_label: str, threshold: float) -> dict[str, int]:
        counts = Counter(str(model.get_label(score, threshold)) for score in scores_by_label[true_label].tolist())
        return {verdict: counts[verdict] for verdict in ("ham", "unsure", "spam")}

    confusion = {label: count_verdicts(label, spam_score) for label in scores_by_label}
    false_positives, true_positives = confusion["ham"]["spam"], confusion["spam"]["spam"]
    positives = true_positives + false_positives
    return EvaluationMetrics(
        confusion=confusion,
        accuracy=(ham_count - false_positives + true_positives) / len(scores),
        precision=true_positives / positives if positives else None,
        recall=true_positives / spam_count if spam_count else None,
        false_positive_rate=false_positives / ham_count if ham_count else None,
        false_positive_interval=_compute_interval(false_positives, ham_count) if ham_count else None,
        one_minus_auc_percent=100 * compute_ranking_error(scores, is_spam) if ham_count and spam_count else None,
        at_reject_score={label: int((values >= REJECT_SCORE).sum()) for label, values in scores_by_label.items()},
        alpha=model.info.alpha,
        sizes=sizes,
        thresholds=[
            ThresholdErrors(
                score, count_verdicts("ham", score)["spam"], spam_count - count_verdicts("spam", score)["spam"]
            )
            for score in sorted({*_THRESHOLDS, spam_score})
        ],
        suspect_labels=suspect_count,
    )


def _compute_interval(error_count: int, count: int) -> tuple[float, float]:
    low = float(betaincinv(error_count, count - error_count + 1, 0.025)) if error_count else 0.0
    high = float(betaincinv(error_count + 1, count - error_count, 0.975)) if error_count < count else 1.0
    return low, high
