"""Match the style sheets of a document to its elements, and cascade the declarations for each."""

import re
from functools import lru_cache
from operator import itemgetter
from typing import cast

from turbohtml import Document, Element

from mailfilter.mail.html.budget import CHARS_PER_STEP, StyleBudget
from mailfilter.mail.html.media import evaluate_media_queries
from mailfilter.mail.html.selectors import SelectorMatcher, parse_selectors
from mailfilter.mail.html.style import Style, Visibility, compute_style, mark_doubtful
from mailfilter.mail.html.stylesheet import MAX_CACHED_CHARS, Block, Rule, split_declarations, split_rules
from mailfilter.mail.html.values import Display

# The blocks of the rules that match one element, by rising precedence, each with whether it is certain to apply.
type MatchedRules = tuple[tuple[Block, bool], ...]
# The parent's style, the declarations of the user agent and of attributes, the rules, and the style attribute.
type StyleKey = tuple[Style, str, MatchedRules, str]

_STEPS_PER_STYLE = 25
_MAX_CACHED_RULES = 10
# A selector list is skipped unparsed if each selector starts with a class or an id that the document does not use.
_FIRST_NAME = re.compile(r"(?:^|,)[^,.#\[(\\]*+(?:[.#]([\w-]++)(?!\\|[^\0-\x7f]))?")


def match_rules(document: Document, element_count: int, budget: StyleBudget) -> dict[Element, MatchedRules]:
    """For each element that a rule matches. Raises BudgetExceededError."""
    rules = _collect_rules(document, budget)
    if not rules:
        return {}
    has_id_selector = any("#" in rule.selectors for rule in rules)
    joined_values = " ".join(cast(list[str], document.xpath("//@class | //@id" if has_id_selector else "//@class")))
    budget.charge_steps(len(joined_values) // CHARS_PER_STEP)
    names = {"", *joined_values.lower().split()}
    matcher = SelectorMatcher(document, element_count, len(joined_values), budget)
    matches = []
    for rule in rules:
        if names.isdisjoint(_FIRST_NAME.findall(rule.selectors.lower())):
            continue
        block = split_declarations(rule.declarations)
        if not (block.general or block.geometry):
            continue
        budget.charge_parsing([rule.selectors])
        for selector in parse_selectors(rule.selectors):
            budget.charge_steps(1)
            if selector.required_names <= names and (nodes := matcher.find_matches(selector)):
                budget.charge_steps(len(nodes) * (1 + (len(block.general) + len(block.geometry)) // 20))
                matches.append((selector.specificity, (block, rule.is_certain and selector.is_certain), nodes))
    matched_rules: dict[Element, list[tuple[Block, bool]]] = {}
    for _, entry, nodes in sorted(matches, key=itemgetter(0)):
        for node in nodes:
            matched_rules.setdefault(node, []).append(entry)
    return {node: tuple(entries) for node, entries in matched_rules.items()}


def _collect_rules(document: Document, budget: StyleBudget) -> list[Rule]:
    rules: list[Rule] = []
    for sheet in document.iter_elements("style"):
        applies: bool | None = (sheet.attr("type") or "text/css").lower() == "text/css"
        if applies and (media := sheet.attr("media")):
            budget.charge_parsing([media])
            applies = evaluate_media_queries(media)
        if applies is not False:
            rules += split_rules(sheet.text, bool(applies), budget)
    # Of identical rules only the last can win.
    return list(reversed(dict.fromkeys(reversed(rules))))


class StyleResolver:
    def __init__(self, budget: StyleBudget) -> None:
        self.styles: dict[StyleKey, tuple[Style, Display]] = {}  # those resolved so far
        self._budget = budget

    def resolve_style(self, key: StyleKey) -> tuple[Style, Display]:
        """Raises BudgetExceededError."""
        parent, defaults, rules, inline_style = key
        is_cacheable = len(inline_style) <= MAX_CACHED_CHARS and len(rules) <= _MAX_CACHED_RULES
        select_sources = _select_cached_sources if is_cacheable else _select_sources
        sources, possible_sources = select_sources(defaults, rules, inline_style)
        all_sources = possible_sources or sources
        split_steps = len(inline_style) // CHARS_PER_STEP + inline_style.count(";")
        self._budget.charge_steps(_STEPS_PER_STYLE + len(all_sources) + split_steps)
        self._budget.charge_parsing(all_sources)
        compute = _compute_cached_style if is_cacheable else compute_style
        result = compute(parent, sources)
        if possible_sources:
            result = _merge_outcomes(result, compute(parent, possible_sources))
        self.styles[key] = result
        return result


def _select_sources(defaults: str, rules: MatchedRules, inline_style: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The declarations that certainly apply, by rising precedence. If a rule is uncertain, also all that may apply."""
    first, last = split_declarations(defaults), split_declarations(inline_style)
    certain_blocks = [block for block, is_certain in rules if is_certain]
    sources = _join_blocks([first, *certain_blocks, last])
    if len(certain_blocks) == len(rules):
        return sources, ()
    return sources, _join_blocks([first, *(block for block, _ in rules), last])


_select_cached_sources = lru_cache(maxsize=4096)(_select_sources)
_compute_cached_style = lru_cache(maxsize=4096)(compute_style)


def _join_blocks(blocks: list[Block]) -> tuple[str, ...]:
    sources: list[str] = []
    needs_geometry = False
    for block in blocks:
        sources += block.general
        needs_geometry |= block.needs_geometry
    if needs_geometry:
        for block in blocks:
            sources += block.geometry
    return tuple(sources)


def _merge_outcomes(certain: tuple[Style, Display], possible: tuple[Style, Display]) -> tuple[Style, Display]:
    """The text is doubtful if it may be unreadable, and the uncertain rules decide that."""
    (style, display), (possible_style, possible_display) = certain, possible
    if (display is Display.NONE) != (possible_display is Display.NONE):
        return mark_doubtful(style), Display.BLOCK
    if possible_style != style and max(style.visibility, possible_style.visibility) > Visibility.VISIBLE:
        return mark_doubtful(style), display
    return certain
