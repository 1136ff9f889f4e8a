"""The limits on the CSS work for one message. A cache hit is charged like a miss, so results are repeatable."""

from collections.abc import Collection

MAX_STEPS = 100_000  # of about half a microsecond
CHARS_PER_STEP = 8  # of text that a pattern splits
MAX_PARSED_CHARS = 25_000  # of the distinct texts that tinycss2 parses


class BudgetExceededError(Exception):
    """The HTML costs more than one message may use."""


class StyleBudget:
    def __init__(self) -> None:
        self._remaining_steps = MAX_STEPS
        self._remaining_chars = MAX_PARSED_CHARS
        self._charged_sources: set[str] = set()

    def charge_steps(self, step_count: int) -> None:
        self._remaining_steps -= step_count
        if self._remaining_steps < 0:
            raise BudgetExceededError

    def charge_parsing(self, sources: Collection[str]) -> None:
        """Call before tinycss2 parses any of `sources`."""
        if not self._charged_sources.issuperset(sources):
            new_sources = set(sources) - self._charged_sources
            self._charged_sources |= new_sources
            self._remaining_chars -= sum(map(len, new_sources))
        if self._remaining_chars < 0:
            raise BudgetExceededError
