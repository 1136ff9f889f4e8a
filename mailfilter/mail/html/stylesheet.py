"""Style sheets and style attributes.

The patterns here only find where rules and declarations end. tinycss2 parses each selector, query and declaration,
and the results are cached, since mail repeats them far more often than it repeats a whole sheet.
"""

import re
from functools import lru_cache

import msgspec

from mailfilter.mail.html.budget import StyleBudget
from mailfilter.mail.html.media import evaluate_media_queries
from mailfilter.mail.html.values import GEOMETRY_PROPERTIES, PROPERTY_NAMES, SIZE_PROPERTIES

MAX_CACHED_CHARS = 1000
_STEPS_PER_BRACE = 5

_STRING = r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
_URL = r"""\((?<=[uU][rR][lL]\()(?!\s*+["'])(?:[^)\\]++|\\.)*+\)?"""
_COMMENT = re.compile(rf"""((?:[^"'(\\/]++|{_STRING}|{_URL}|\\.)++)|/\*(?:[^*]++|\*(?!/))*+(?:\*/)?""", re.DOTALL)
_PARENTHESES = rf"""{_URL}|\((?:[^()"'\\]++|{_STRING}|\\.|{_URL}|\([^()]*+\)?)*+\)?"""
_BRACKETS = rf"""\[(?:[^\]"'\\]++|{_STRING}|\\.)*+\]?"""
_OPAQUE = rf"{_STRING}|{_PARENTHESES}|{_BRACKETS}|\\.?"
_DECLARATION = re.compile(rf"""\s*+(([\w-]*+)(?:[^;"'(\[\\]++|{_OPAQUE})*+);*+""", re.DOTALL)
_DELIMITER = re.compile(rf"""((?:[^{{}}"'(\[\\]++|{_OPAQUE})*+)([{{}}]|\Z)""", re.DOTALL)
_STATEMENTS = re.compile(rf"""(?:\s++|<!--|-->|@(?:[^;"'(\[\\]++|{_OPAQUE})*+;)*+""", re.DOTALL)
_AT_RULE = re.compile(r"@([\w-]*+)(.*)", re.DOTALL)
# An image's address does not affect visibility. A gradient with dozens of stops is a row of pixels.
_IMAGE = re.compile(r"url\([^()]*+\)|linear-gradient\([^()]{300,}+\)")
_READABLE_LINE_HEIGHT = re.compile(r"line-height: ?(?:[1-9]\d(?:\.\d++)?p[xt]|[12]\d\d%|[12](?:\.\d++)?(?:em)?) ?")
_OPAQUE_START = re.compile(r"""["'(\[\\]""")
_SIMPLE_DECLARATION = re.compile(r"\s*+(([\w-]*+)[^;]*+);*+")
_SMALL_OFFSET = re.compile(
    r"[\w-]++\s*+:(?:\s*+(?:\d{1,3}+(?:\.\d++)?+p[xt]|\d?+(?:\.\d++)?+r?em|0|auto|normal|!important))++\s*+"
)
_UNEVALUATED_GROUP_RULES = ("supports", "layer", "container", "scope", "")


class Block(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """The unparsed declarations that can affect visibility."""

    general: tuple[str, ...]
    geometry: tuple[str, ...]  # most are harmless sizes and margins, which need no parsing
    needs_geometry: bool


class Rule(msgspec.Struct, frozen=True, gc=False):
    selectors: str
    declarations: str
    is_certain: bool  # False inside a condition that is not evaluated


def split_rules(source: str, is_certain: bool, budget: StyleBudget) -> list[Rule]:
    """The style rules that may apply to a desktop screen, in order."""
    source = _remove_comments(source)
    budget.charge_steps(_STEPS_PER_BRACE * (1 + source.count("{") + source.count("}")))
    rules = []
    # For each open block: whether its rules apply (None if unknown), and its selectors if it is a style rule.
    stack: list[tuple[bool | None, str]] = [(is_certain or None, "")]
    for text, delimiter in _DELIMITER.findall(source):
        applies, selectors = stack[-1]
        if selectors and applies is not False:
            rules.append(Rule(selectors, text, bool(applies)))
        if delimiter != "{":
            if len(stack) > 1:
                stack.pop()
        elif applies is False:
            stack.append((False, ""))
        elif selectors:  # CSS nesting: the inner selectors alone match a superset
            prelude = text.rpartition(";")[2].strip()
            stack.append((None, selectors if prelude.startswith(("@", "&")) else prelude.lstrip(">+~")))
        else:
            stack.append(_open_block(text, applies, budget))
    return rules


def _open_block(text: str, applies: bool | None, budget: StyleBudget) -> tuple[bool | None, str]:
    statements = _STATEMENTS.match(text)
    assert statements
    prelude = text[statements.end() :].rstrip()
    at_rule = _AT_RULE.match(prelude)
    if not at_rule:
        return applies, prelude
    name = at_rule[1].lower()
    if name == "media":
        budget.charge_parsing([at_rule[2]])
        matches = evaluate_media_queries(at_rule[2])
        return applies if matches else matches, ""
    return None if name in _UNEVALUATED_GROUP_RULES or "\\" in prelude else False, ""


def split_declarations(source: str) -> Block:
    """Of a rule's block or a style attribute."""
    return _split_cached_declarations(source) if len(source) <= MAX_CACHED_CHARS else _split_declarations(source)


def _split_declarations(source: str) -> Block:
    source = _remove_comments(source.lower())
    general, geometry = [], []
    needs_geometry = False
    for text, name in (_DECLARATION if _OPAQUE_START.search(source) else _SIMPLE_DECLARATION).findall(source):
        if name in GEOMETRY_PROPERTIES:
            geometry.append(text)
            needs_geometry = needs_geometry or not (name in SIZE_PROPERTIES or _SMALL_OFFSET.fullmatch(text))
        elif name == "line-height" and _READABLE_LINE_HEIGHT.fullmatch(text):
            general.append("line-height:normal")  # equivalent here, and a cache hit
        elif name in PROPERTY_NAMES:
            general.append(_IMAGE.sub("url(x)", text) if "(" in text else text)
        elif "\\" in text:  # the name may be escaped
            general.append(text)
            needs_geometry = True
    return Block(tuple(general), tuple(geometry), needs_geometry)


_split_cached_declarations = lru_cache(maxsize=4096)(_split_declarations)


def _remove_comments(source: str) -> str:
    return _COMMENT.sub(lambda match: match[1] or " ", source) if "/*" in source else source
