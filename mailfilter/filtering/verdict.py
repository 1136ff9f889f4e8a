"""The sum of a message's signals, and the headers that report it."""

import re
from enum import StrEnum, auto
from operator import attrgetter

import msgspec

from mailfilter import __version__
from mailfilter.classifier.model import Evidence
from mailfilter.filtering.signal import Signal, SignalName

_MAX_STARS = 50
_MAX_REPORTED_SIGNALS = 4
_MIN_REPORTED_POINTS = 0.1
_UNSAFE_IN_DESCRIPTION = re.compile(r"[^ -<>-~]")  # `=` could begin an encoded word
_UNSAFE_IN_TOKEN = re.compile(r"[^\w:-]", re.ASCII)


class Label(StrEnum):
    HAM = auto()
    UNSURE = auto()
    SPAM = auto()


class Verdict(msgspec.Struct, frozen=True, gc=False):
    label: Label
    score: float  # the sum of the points of `signals`
    required: float
    probability: float
    tests: tuple[SignalName, ...]
    signals: tuple[Signal, ...] = ()
    evidence: tuple[Evidence, ...] = ()

    @property
    def may_reject(self) -> bool:
        return all(signal.may_reject for signal in self.signals)

    @property
    def shown_score(self) -> str:
        """Mail that is not spam never appears to reach the threshold: Exim compares the two numbers."""
        if self.label is Label.SPAM:
            return f"{self.score:.1f}"
        return f"{min(round(self.score, 1), round(self.required, 1) - 0.1) + 0.0:.1f}"

    @property
    def test_names(self) -> str:
        return ",".join(self.tests) or "none"

    def format_headers(self) -> list[tuple[str, str]]:
        """SpamAssassin's layout. Values are ASCII and fold with a bare LF."""
        is_spam, score = self.label is Label.SPAM, self.shown_score
        status = f"score={score} required={self.required:.1f} tests={self.test_names} version={__version__}"
        headers = [
            ("X-Spam-Status", f"Yes, {status}" if is_spam else f"No, {status}"),
            ("X-Spam-Level", "*" * min(int(self.score if is_spam else float(score)), _MAX_STARS)),
        ]
        if is_spam:
            headers.append(("X-Spam-Flag", "YES"))
        if self.label is not Label.HAM:
            headers.append(("X-Spam-Report", "\n\t".join(self.format_report())))
        return headers

    def format_report(self) -> list[str]:
        """The signals that add most to the score, then the strongest words, in ASCII."""
        lines = [f"probability={self.probability:.3f} tests={self.test_names}"]
        lines += [
            f"* {signal.points:+.1f} {signal.name} {_escape_text(signal.description, _UNSAFE_IN_DESCRIPTION, 100)}"
            for signal in sorted(self.signals, key=attrgetter("points"), reverse=True)[:_MAX_REPORTED_SIGNALS]
            if signal.points >= _MIN_REPORTED_POINTS
        ]
        return lines + [
            f"* {weight:+.1f} {_escape_text(token, _UNSAFE_IN_TOKEN, 60)}" for token, weight in self.evidence
        ]


def _escape_text(text: str, unsafe_pattern: re.Pattern[str], max_chars: int) -> str:
    return unsafe_pattern.sub(lambda match: f"\\u{ord(match[0]):04x}", text)[:max_chars]
