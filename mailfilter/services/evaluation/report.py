"""One self-contained HTML page. Text from mail is escaped, and the page's policy forbids scripts and fetches."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from mailfilter.classifier.model import Evidence
from mailfilter.classifier.scale import REJECT_SCORE
from mailfilter.core.text import escape_unprintable
from mailfilter.mail.content import Content, extract_content
from mailfilter.services.evaluation import summary
from mailfilter.services.evaluation.charts import Axis, Chart
from mailfilter.services.evaluation.run import Evaluation
from mailfilter.storage.records import LabelledRecord

_SCORE_TICKS = range(-20, 31, 5)
_WORST_MESSAGE_COUNT = 10
_MAX_SUSPECT_COUNT = 10
_STRONGEST_WORD_COUNT = 30
_EVIDENCE_COUNT = 5  # for each class
_MAX_MESSAGES_FOR_WORDS = 2000


def render_report(evaluation: Evaluation, learning_curve: Mapping[int, float]) -> str:
    sizes = ", ".join(f"{count:,} {part}" for part, count in evaluation.metrics.sizes.items())
    outcome = "".join(f'<p class="outcome">{line}</p>' for line in summary.describe_outcome(evaluation.metrics))
    worst_ham, worst_spam = (_render_worst_messages(evaluation, is_spam) for is_spam in (False, True))
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>mailfilter evaluation</title><style>{Path(__file__).with_suffix(".css").read_text()}</style></head>
<body><h1>mailfilter evaluation</h1>
<p>{time.strftime("%Y-%m-%d %H:%M %Z")}. The {evaluation.config.classifier.kind} classifier alone, without sender checks
or lists. Messages: {sizes}.</p>
{outcome}{_render_overview(evaluation)}
<div class="pair">{_render_details(evaluation, learning_curve)}</div>
{_render_section("Worst ham", "The highest scores. Some may be mislabelled.", worst_ham)}
{_render_section("Worst spam", "The lowest scores. Some may be mislabelled.", worst_spam)}
</body></html>
"""


def _render_overview(evaluation: Evaluation) -> str:
    rows = summary.format_thresholds(evaluation.metrics, evaluation.config.policy.spam_score)
    table = _render_table(summary.THRESHOLD_HEADINGS, rows)
    steps = "".join(f"<li>{escape(step)}</li>" for step in summary.suggest_next_steps(evaluation))
    steps = re.sub(r"`(.*?)`", r"<code>\1</code>", steps)
    suspects = [[_render_message(item), cause] for item, cause in evaluation.suspects[:_MAX_SUSPECT_COUNT]]
    caption = f"Filed as good mail, but left out of the fit. Shown: {len(suspects)} of {len(evaluation.suspects):,}."
    return (
        f'<div class="pair">{_render_section("Thresholds", "The effect of another policy.spam_score.", table)}'
        f"{_render_section('What to do next', '', f'<ol>{steps}</ol>')}</div>"
        + _render_section("Suspect labels", caption if suspects else "None found.", _render_table([], suspects))
    )


def _render_details(evaluation: Evaluation, learning_curve: Mapping[int, float]) -> str:
    metrics = evaluation.metrics
    confusion = [[f"true {label}", *map("{:,}".format, row.values())] for label, row in metrics.confusion.items()]
    metrics_table = _render_table([], summary.format_metrics(metrics).items())
    curve_chart = _render_error_curve(Axis.span_decades("messages fitted", learning_curve), learning_curve)
    spam_words, ham_words = _find_strongest_words(evaluation)
    sections = [
        ("Metrics", "Unsure mail is delivered, so it counts as not spam.", metrics_table),
        ("Confusion matrix", "Messages by verdict.", _render_table(["", "ham", "unsure", "spam"], confusion)),
        ("Scores", "Ham is blue, spam orange. The end bars hold all beyond.", _render_histogram(evaluation)),
        ("ROC", "The dot is the current threshold. Zero is drawn on the edge.", _render_roc(evaluation)),
        ("Smoothing", "Cross-validated within the fit. Orange was chosen.", _render_alpha_curve(evaluation)),
        ("Learning curve", "On the validation part. Does more mail help?", curve_chart),
        ("Strongest words for spam", "By total weight in the test mail.", _render_evidence(spam_words)),
        ("Strongest words for ham", "By total weight in the test mail.", _render_evidence(ham_words)),
    ]
    return "".join(_render_section(title, caption, body) for title, caption, body in sections if body)


def _escape_untrusted(text: str) -> str:
    return escape(escape_unprintable(text))


def _render_section(title: str, caption: str, body: str) -> str:
    return f"<section><h2>{title}</h2><p>{caption}</p>{body}</section>\n"


def _render_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Cells are HTML already."""
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table>{head and f'<tr>{head}</tr>'}{body}</table>"


def _render_evidence(evidence: Iterable[Evidence]) -> str:
    return ", ".join(
        f'<bdi class="{"spam" if weight > 0 else "ham"}">{_escape_untrusted(token)}</bdi>' for token, weight in evidence
    )


def _render_message(item: LabelledRecord) -> str:
    content = _extract_content(item)
    subject, excerpt = content.subject[:120], " ".join(content.text[:2000].split())[:200]
    subject, excerpt, source = map(_escape_untrusted, (subject, excerpt, item.source))
    return f"<b><bdi>{subject}</bdi></b> <bdi>{excerpt}</bdi><small>{source}</small>"


def _extract_content(item: LabelledRecord) -> Content:
    return extract_content(item.record.parse_message())


def _render_histogram(evaluation: Evaluation) -> str:
    edges = np.arange(_SCORE_TICKS[0], _SCORE_TICKS[-1] + 1)
    scores = np.clip(evaluation.scores, edges[0], edges[-1])
    counts = {
        "ham": np.histogram(scores[~evaluation.is_spam], edges)[0],
        "spam": np.histogram(scores[evaluation.is_spam], edges)[0],
    }
    chart = Chart(Axis("score", _SCORE_TICKS), Axis.span_decades("messages", [0.5, *counts["ham"], *counts["spam"]]))
    for label, heights in counts.items():
        for edge, height in zip(edges.tolist(), heights, strict=False):
            if height:
                chart.add_bar(edge, edge + 1, float(height), label)
    chart.add_threshold(evaluation.config.policy.spam_score, "tag")
    chart.add_threshold(REJECT_SCORE, "safe to reject")
    return chart.render_svg()


def _render_roc(evaluation: Evaluation) -> str:
    ham, spam = (np.sort(evaluation.scores[evaluation.is_spam == label]) for label in (False, True))
    thresholds = np.append(np.unique(evaluation.scores), [np.inf, evaluation.config.policy.spam_score])
    tagged = 100 * (len(ham) - ham.searchsorted(thresholds)) / max(len(ham), 1)
    missed = 100 * spam.searchsorted(thresholds) / max(len(spam), 1)
    limits = [50 / len(evaluation.scores), 100]
    chart = Chart(Axis.span_decades("ham tagged, %", limits), Axis.span_decades("spam missed, %", limits))
    chart.add_line(zip(tagged[:-1], missed[:-1], strict=True))
    chart.add_dot(tagged[-1], missed[-1], is_highlighted=True)
    return chart.render_svg()


def _render_alpha_curve(evaluation: Evaluation) -> str:
    errors = dict(sorted(evaluation.fits[-1].alpha_errors.items()))
    if not errors:
        return ""
    axis = Axis("alpha", list(errors), is_log=True) if len(errors) > 1 else Axis.span_decades("alpha", errors)
    return _render_error_curve(axis, errors, highlighted_x=evaluation.metrics.alpha)


def _render_error_curve(axis: Axis, errors: Mapping[Any, float], highlighted_x: float | None = None) -> str:
    points = [(x, 100 * error) for x, error in errors.items()]
    chart = Chart(axis, Axis.span_decades("(1 - AUC)%", [y for _, y in points]))
    chart.add_line(points)
    for x, y in points:
        chart.add_dot(x, y, is_highlighted=x == highlighted_x)
    return chart.render_svg()


def _find_strongest_words(evaluation: Evaluation) -> tuple[list[Evidence], list[Evidence]]:
    """For spam, and for ham."""
    model, indices = evaluation.fits[-1].model, evaluation.splits[-1].test
    totals: defaultdict[str, float] = defaultdict(float)
    for index in indices[:: len(indices) // _MAX_MESSAGES_FOR_WORDS + 1]:
        content = _extract_content(evaluation.mail[index])
        for token, weight in model.find_evidence(content, _EVIDENCE_COUNT, _EVIDENCE_COUNT):
            totals[token] += weight
    ranked = sorted(map(Evidence._make, totals.items()), key=lambda item: -abs(item.weight))
    spam_words, ham_words = ([item for item in ranked if sign * item.weight > 0] for sign in (1, -1))
    return spam_words[:_STRONGEST_WORD_COUNT], ham_words[:_STRONGEST_WORD_COUNT]


def _render_worst_messages(evaluation: Evaluation, is_spam: bool) -> str:
    positions = np.flatnonzero(evaluation.is_spam == is_spam)
    worst_first = positions[np.argsort(evaluation.scores[positions] * (1 if is_spam else -1))]
    rows = []
    for position in worst_first[:_WORST_MESSAGE_COUNT]:
        index = evaluation.test_indices[position]
        item, model = evaluation.mail[index], evaluation.get_scoring_model(index)
        evidence = model.find_evidence(_extract_content(item), _EVIDENCE_COUNT, _EVIDENCE_COUNT)
        rows.append([f"{evaluation.scores[position]:.1f}", _render_message(item), _render_evidence(evidence)])
    return _render_table(["score", "message", "evidence"], rows)
