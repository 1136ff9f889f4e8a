"""The result in words, shared by the terminal output and the HTML report."""

from mailfilter.classifier.scale import REJECT_SCORE
from mailfilter.core.config import Config
from mailfilter.core.config.classifier import HAM_TO_REJECT, SPAM_TO_REJECT
from mailfilter.services.evaluation.metrics import EvaluationMetrics
from mailfilter.services.evaluation.run import Evaluation

THRESHOLD_HEADINGS = ("spam_score", "good mail tagged", "spam missed")

_MAX_USEFUL_UPPER_BOUND = 0.01
_MIN_EXPECTED_RECALL = 0.9


def describe_outcome(metrics: EvaluationMetrics) -> list[str]:
    ham_count, spam_count = metrics.count_messages("ham"), metrics.count_messages("spam")
    tagged_count, missed_count = metrics.confusion["ham"]["spam"], spam_count - metrics.confusion["spam"]["spam"]
    lines = []
    if interval := metrics.false_positive_interval:
        lines.append(
            f"Good mail tagged: {_format_count(tagged_count, ham_count)}; "
            f"at most {interval[1]:.2%}, with 95% confidence."
        )
    if spam_count:
        lines.append(f"Spam missed: {_format_count(missed_count, spam_count)}.")
    return lines


def format_thresholds(metrics: EvaluationMetrics, spam_score: float) -> list[tuple[str, str, str]]:
    return [
        (
            f"{row.spam_score:g}" + (" (current)" if row.spam_score == spam_score else ""),
            _format_count(row.ham_tagged, metrics.count_messages("ham")),
            _format_count(row.spam_missed, metrics.count_messages("spam")),
        )
        for row in metrics.thresholds
    ]


def format_metrics(metrics: EvaluationMetrics) -> dict[str, str]:
    low, high = map(_format_percent, metrics.false_positive_interval or (None, None))
    ranking_error, rejected = metrics.one_minus_auc_percent, metrics.at_reject_score
    return {
        "accuracy": _format_percent(metrics.accuracy),
        "precision": _format_percent(metrics.precision),
        "recall": _format_percent(metrics.recall),
        "false-positive rate": f"{_format_percent(metrics.false_positive_rate)} (95%: {low} to {high})",
        "(1 - AUC)%": "n/a" if ranking_error is None else f"{ranking_error:.3f}",
        f"at {REJECT_SCORE:g} or more": f"{rejected['ham']:,} ham, {rejected['spam']:,} spam",
        "alpha": f"{metrics.alpha:g}",
    }


def suggest_next_steps(evaluation: Evaluation) -> list[str]:
    metrics, info, steps = evaluation.metrics, evaluation.fits[-1].model.info, []
    if metrics.suspect_labels:
        steps.append(
            f"Check the suspect labels ({metrics.suspect_labels:,}): mail that is filed as good but looks like spam. "
            "After `train` has set it aside, label it with `mailfilter review`."
        )
    if info.ham < HAM_TO_REJECT or info.spam < SPAM_TO_REJECT:
        steps.append(
            f"The model was fitted on {info.ham:,} ham and {info.spam:,} spam. "
            f"Add mail until it has {HAM_TO_REJECT:,} and {SPAM_TO_REJECT:,}."
        )
    if step := _suggest_threshold(metrics, evaluation.config):
        steps.append(step)
    elif metrics.recall is not None and metrics.recall < _MIN_EXPECTED_RECALL:
        steps.append("Much spam is missed. Add recent spam, and check that Junk holds no good mail.")
    ham_count = metrics.count_messages("ham")
    if 0 < ham_count < 3 / _MAX_USEFUL_UPPER_BOUND and len(evaluation.splits) == 1:  # the rule of three
        steps.append(f"{ham_count:,} good messages are too few to test on. `--split kfold` tests on all of them.")
    return [*steps, "To use this model, run `mailfilter train` on the same mail."]


def _suggest_threshold(metrics: EvaluationMetrics, config: Config) -> str | None:
    """Only if the false-positive rate exceeds the budget with 95% confidence."""
    budget = config.classifier.false_positive_budget
    if not metrics.false_positive_interval or metrics.false_positive_interval[0] <= budget:
        return None
    allowed_count = budget * metrics.count_messages("ham")
    scores = [row.spam_score for row in metrics.thresholds if row.ham_tagged <= allowed_count]
    remedy = f"; if it is labelled correctly, raise `policy.spam_score` to {scores[0]:g}" if scores else ""
    return f"More good mail is tagged than the budget of {budget:.2%}. Check the highest-scoring ham{remedy}."


def _format_count(count: int, total: int) -> str:
    return f"{count:,} of {total:,} ({count / total:.2%})" if total else "n/a"


def _format_percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{fraction:.2%}"
