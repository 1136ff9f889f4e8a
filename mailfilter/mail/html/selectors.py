"""Selectors: tinycss2 tokenizes them, and turbohtml matches each compound.

Combinators are resolved here, in linear time. A backtracking matcher is exponential in their number.
"""

from functools import cached_property, lru_cache
from typing import NamedTuple

from turbohtml import Document, Element, Node, SelectorSyntaxError
lazy import tinycss2

from mailfilter.mail.html.budget import StyleBudget
from mailfilter.mail.html.values import Token

_MAX_CACHED_CHARS = 500
_ID_WEIGHT, _CLASS_WEIGHT, _TYPE_WEIGHT = 1 << 20, 1 << 10, 1
_COMBINATORS = (">", "+", "~")
_DESCENDANT = " "
_STATIC_PSEUDO_CLASSES = ("root", "empty", "first-child", "last-child", "only-child", "checked", "link", "any-link")
_INACTIVE_PSEUDO_CLASSES = (
    *("hover", "active", "focus", "focus-within", "focus-visible", "visited", "target"),
    *("before", "after", "selection", "placeholder", "marker", "first-letter"),
)
_NATIVE_CHARS_PER_STEP = 200
_NATIVE_STEPS_PER_STEP = 8  # turbohtml tests an element several times faster than Python visits one


class Selector(NamedTuple):
    compounds: tuple[tuple[str, str], ...]  # each after its combinator, from left to right
    specificity: int
    required_names: frozenset[str]  # lower-case classes and ids
    is_certain: bool  # if not, it matches a superset of the elements that a browser would match


def parse_selectors(source: str) -> tuple[Selector, ...]:
    """Without the selectors that match nothing in a page at rest. One invalid selector invalidates the list."""
    return (_parse_cached_selectors if len(source) <= _MAX_CACHED_CHARS else _parse_selectors)(source)


def _parse_selectors(source: str) -> tuple[Selector, ...]:
    groups: list[list[Token]] = [[]]
    for token in tinycss2.parse_component_value_list(source, skip_comments=True):
        if token == ",":
            groups.append([])
        else:
            groups[-1].append(token)
    try:
        selectors = [_parse_selector(tokens) for tokens in groups]
    except ValueError, RecursionError:
        return ()
    # Browsers drop the whole list if they do not know one of its pseudo-classes.
    is_certain = all(selector is None or selector.is_certain for selector in selectors)
    return tuple(selector._replace(is_certain=is_certain) for selector in selectors if selector)


_parse_cached_selectors = lru_cache(maxsize=2048)(_parse_selectors)


def _parse_selector(tokens: list[Token]) -> Selector | None:
    compounds: list[tuple[str, str]] = []
    names = set()
    specificity = 0
    combinator, compound = _DESCENDANT, ""
    is_certain = is_active = True
    remaining_tokens = iter(tokens)
    for token in remaining_tokens:
        if token.type == "whitespace" or token in _COMBINATORS:
            if compound:
                compounds.append((combinator, compound))
                combinator, compound = _DESCENDANT, ""
            if token.type != "whitespace":
                if combinator != _DESCENDANT or not compounds:
                    raise ValueError(f"combinator {token.value!r} has no left operand")
                combinator = token.value
        elif token == ".":
            name = next(remaining_tokens, token)
            if name.type != "ident":
                raise ValueError(f"expected a class name, got {name.type}")
            names.add(name.lower_value)
            compound += f".{name.serialize()}"
            specificity += _CLASS_WEIGHT
        elif token.type == "hash" and token.is_identifier:
            names.add(token.value.lower())
            compound += token.serialize()
            specificity += _ID_WEIGHT
        elif token.type == "[] block":
            compound += token.serialize()
            specificity += _CLASS_WEIGHT
        elif not compound and (token.type == "ident" or token == "*"):
            compound = token.serialize()
            specificity += _TYPE_WEIGHT * (token.type == "ident")
        elif token == ":":
            pseudo = next(remaining_tokens, token)
            pseudo = next(remaining_tokens, token) if pseudo == ":" else pseudo
            keyword = pseudo.lower_value if pseudo.type == "ident" else ""
            is_active &= keyword not in _INACTIVE_PSEUDO_CLASSES
            is_certain &= keyword in _STATIC_PSEUDO_CLASSES
            compound = (compound or "*") + (f":{keyword}" if keyword in _STATIC_PSEUDO_CLASSES else "")
            specificity += _CLASS_WEIGHT
        else:
            raise ValueError(f"unexpected {token.type} in a selector")
    if compound:
        compounds.append((combinator, compound))
    elif combinator != _DESCENDANT or not compounds:
        raise ValueError("expected a compound selector at the end")
    return Selector(tuple(compounds), specificity, frozenset(names), is_certain) if is_active else None


class SelectorMatcher:
    def __init__(self, document: Document, element_count: int, class_char_count: int, budget: StyleBudget) -> None:
        self._budget = budget
        self._document = document
        self._search_steps = 10 + element_count // _NATIVE_STEPS_PER_STEP + class_char_count // _NATIVE_CHARS_PER_STEP
        self._compound_matches: dict[str, list[Element]] = {}

    @cached_property
    def _markup_size(self) -> int:
        return len(self._document.html)

    def find_matches(self, selector: Selector) -> list[Element]:
        """Raises BudgetExceededError."""
        nodes: list[Element] = []
        for combinator, compound in selector.compounds:
            candidates = self._find_compound_matches(compound)
            self._budget.charge_steps(1 + len(candidates))
            nodes = self._filter_related(candidates, combinator, nodes) if nodes else candidates
            if not nodes:
                break
        return nodes

    def _find_compound_matches(self, compound: str) -> list[Element]:
        if compound not in self._compound_matches:
            self._budget.charge_steps(self._search_steps * (1 + len(compound) // 40))
            if "*=" in compound or "~=" in compound:  # these scan each attribute value
                self._budget.charge_steps(self._markup_size * len(compound) // (10 * _NATIVE_CHARS_PER_STEP))
            try:
                self._compound_matches[compound] = self._document.select(compound)
            except SelectorSyntaxError:
                self._compound_matches[compound] = []
        return self._compound_matches[compound]

    def _filter_related(self, candidates: list[Element], combinator: str, left: list[Element]) -> list[Element]:
        """The candidates that `combinator` relates to a node in `left`. Each node is visited once."""
        results: dict[Node | None, bool] = dict.fromkeys(left, True)
        is_transitive = combinator in (_DESCENDANT, "~")
        is_sibling = combinator in ("+", "~")
        matches = []
        for candidate in candidates:
            path = []
            node = candidate.previous_sibling if is_sibling else candidate.parent
            while node is not None and node not in results and (is_transitive or not isinstance(node, Element)):
                path.append(node)
                node = node.previous_sibling if is_sibling else node.parent
            is_match = results.get(node, False)
            if path:
                self._budget.charge_steps(len(path))
                results.update(dict.fromkeys(path, is_match))
            if is_match:
                matches.append(candidate)
        return matches
