"""Totals from the daily counts. A message counts once for each recipient, and a deferred attempt does not count."""

from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

import msgspec

from mailfilter.core.config.policy import parse_scope
from mailfilter.filtering.recipients import PolicyResolver
from mailfilter.services.access import Access
from mailfilter.storage.history import History
from mailfilter.storage.history_query import Query
from mailfilter.storage.history_rows import BINS_PER_POINT, DAY_SECONDS, MAX_SCORE_BIN, Correction

MAX_PREVIEW_SCORE = (MAX_SCORE_BIN - 1) / BINS_PER_POINT
_DEFER = "defer"


class Totals(msgspec.Struct):
    messages: int = 0
    ham: int = 0
    unsure: int = 0
    spam: int = 0
    quarantined: int = 0
    rejected: int = 0
    rescues: int = 0  # spam verdicts that someone corrected to ham
    misses: int = 0  # other verdicts that someone corrected to spam

    @property
    def catch_rate(self) -> float | None:
        """The share of known spam that got a spam verdict."""
        caught_count = self.spam - self.rescues
        return caught_count / (caught_count + self.misses) if caught_count + self.misses else None

    def add_rows(self, verdict: str, action: str, correction: str, row_count: int) -> None:
        self.messages += row_count
        setattr(self, verdict, getattr(self, verdict) + row_count)
        self.quarantined += row_count * (action == "quarantine")
        self.rejected += row_count * (action == "reject")
        self.rescues += row_count * (verdict == "spam" and correction == Correction.HAM)
        self.misses += row_count * (verdict != "spam" and correction == Correction.SPAM)


class Comparison(msgspec.Struct):
    """Our verdicts in a dry run against the other filter's."""

    both_spam: int = 0
    neither_spam: int = 0
    only_ours_spam: int = 0
    only_other_spam: int = 0


class ScoreBin(NamedTuple):
    score: float  # the lower bound
    spam_count: int
    other_count: int

    @property
    def row_count(self) -> int:
        return self.spam_count + self.other_count


class ThresholdPreview(NamedTuple):
    current: float
    proposed: float
    bins: list[ScoreBin]
    newly_spam_count: int
    no_longer_spam_count: int
    query: Query  # finds the messages whose verdict would change


def sum_by_week_and_domain(access: Access, since: float) -> dict[tuple[date, str], Totals]:
    """Weeks start on Monday, UTC. Outbound mail has the empty domain."""
    return _sum_totals(access, since, lambda day, domain: (day - timedelta(days=day.weekday()), domain))


def sum_by_day(access: Access, since: float) -> dict[date, Totals]:
    return _sum_totals(access, since, lambda day, _: day)


def sum_by_domain(access: Access, since: float) -> dict[str, Totals]:
    return _sum_totals(access, since, lambda _, domain: domain)


def add_totals(parts: list[Totals]) -> Totals:
    return Totals(*map(sum, zip(*map(msgspec.structs.astuple, parts), strict=True)))


def compare_filters(access: Access, since: float) -> Comparison:
    counts: Counter[tuple[bool, bool]] = Counter()
    rows = History(access.database).count_rows(access.scope, since, "verdict, other_verdict")
    for verdict, other_verdict, row_count in rows:
        if other_verdict:
            counts[verdict == "spam", other_verdict == "spam"] += row_count
    return Comparison(counts[True, True], counts[False, False], counts[True, False], counts[False, True])


def preview_threshold(access: Access, proposed: float | None, since: float) -> ThresholdPreview:
    """What another spam_score for the caller's scope would have done, to the nearest half point.

    Mail that was judged by the different spam_score of a narrower override is left out.
    """
    scope, overrides = access.scope, access.config.policy.overrides
    current = PolicyResolver(access.config).resolve_policy(scope if "@" in scope else scope and f"@{scope}").spam_score
    proposed = min(max(current if proposed is None else proposed, 1 / BINS_PER_POINT), MAX_PREVIEW_SCORE)
    proposed = round(proposed * BINS_PER_POINT) / BINS_PER_POINT
    excluded = {
        override.spam_score
        for name, override in overrides.items()
        if scope in ("", parse_scope(name).partition("@")[2]) and isinstance(override.spam_score, float)
    } - {current}
    since = since // DAY_SECONDS * DAY_SECONDS
    counts: Counter[tuple[int, bool]] = Counter()
    rows = History(access.database).count_rows(scope, since, "score_bin, verdict, required")
    for score_bin, verdict, required, row_count in rows:
        if required not in excluded:
            counts[score_bin, verdict == "spam"] += row_count
    bins = [
        ScoreBin(index / BINS_PER_POINT, counts[index, True], counts[index, False]) for index in range(MAX_SCORE_BIN)
    ]
    return ThresholdPreview(
        current,
        proposed,
        bins,
        sum(each.other_count for each in bins if each.score >= proposed),
        sum(each.spam_count for each in bins if each.score < proposed),
        Query(since=since, changes_at=proposed, excluded_thresholds=tuple(excluded)),
    )


def _sum_totals[Key: (str, date, tuple[date, str])](
    access: Access, since: float, get_key: Callable[[date, str], Key]
) -> dict[Key, Totals]:
    totals: defaultdict[Key, Totals] = defaultdict(Totals)
    rows = History(access.database).count_rows(access.scope, since, "day, domain, verdict, action, correction")
    for day, domain, verdict, action, correction, row_count in rows:
        if action != _DEFER:
            key = get_key(datetime.fromtimestamp(day * DAY_SECONDS, UTC).date(), domain)
            totals[key].add_rows(verdict, action, correction, row_count)
    return {key: totals[key] for key in sorted(totals)}
