import re

from mailfilter.filtering import pipeline  # noqa: F401  (importing it declares every signal)
from mailfilter.filtering.signal import SignalKind, list_signal_names
from tests.harness.corpora import ROOT

RECOMMENDED_REJECT_SCORE = 15


def test_page_lists_every_signal_with_its_default_points():
    rows = re.findall(r"(?m)^\| `(\w+)` \|(?: (-?[\d.]+) \|)?", (ROOT / "docs/signals.md").read_text())
    documented = sorted((name, float(points or 0)) for name, points in rows)
    assert documented == sorted((str(name), name.default_points) for name in list_signal_names())


def test_only_an_override_reaches_the_reject_score_alone():
    points = [name.default_points for name in list_signal_names() if name.kind is not SignalKind.OVERRIDE]
    assert max(points) < RECOMMENDED_REJECT_SCORE
