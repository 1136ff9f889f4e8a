"""Media queries, evaluated for a desktop screen with a light color scheme."""

import operator
from functools import lru_cache

lazy import tinycss2

from mailfilter.mail.html.values import ROOT_FONT_PIXELS, VIEWPORT_HEIGHT, VIEWPORT_WIDTH, Token, parse_length

MAX_QUERY_CHARS = 400

_NUMERIC_FEATURES = {
    **dict.fromkeys(("width", "device-width"), VIEWPORT_WIDTH),
    **dict.fromkeys(("height", "device-height"), VIEWPORT_HEIGHT),
    **{"device-pixel-ratio": 1.0, "color": 8.0, "monochrome": 0.0},
}
_KEYWORD_FEATURES = {
    **{"orientation": "landscape", "prefers-color-scheme": "light", "hover": "hover", "pointer": "fine"},
    **{"prefers-reduced-motion": "no-preference", "forced-colors": "none"},
}
_PREFIX_OPERATORS = {"min-": ">=", "max-": "<="}
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}


def evaluate_media_queries(source: str) -> bool | None:
    """Whether the query list matches, or None if that is unknown."""
    return _evaluate_query_list(source) if len(source) <= MAX_QUERY_CHARS else None


@lru_cache(maxsize=512)
def _evaluate_query_list(source: str) -> bool | None:
    queries: list[list[Token]] = [[]]
    for token in tinycss2.parse_component_value_list(source, skip_comments=True):
        if token == ",":
            queries.append([])
        elif token.type != "whitespace":
            queries[-1].append(token)
    return True if queries == [[]] else _combine_results([_evaluate_query(query) for query in queries], True)


def _combine_results(results: list[bool | None], deciding_value: bool) -> bool | None:
    """Three-valued `or` if `deciding_value` is True, else `and`."""
    if deciding_value in results:
        return deciding_value
    return None if None in results else not deciding_value


def _evaluate_query(tokens: list[Token]) -> bool | None:
    keywords = [token.lower_value for token in tokens if token.type == "ident"]
    results = [keyword in ("screen", "all") for keyword in keywords if keyword not in ("only", "not", "and", "or")]
    terms: list[bool | None] = [*results]
    terms += [_evaluate_feature(t.content) if t.type == "() block" else False for t in tokens if t.type != "ident"]
    result = _combine_results(terms, "or" in keywords) if terms else False
    return not result if "not" in keywords and result is not None else result


def _evaluate_feature(tokens: list[Token]) -> bool | None:
    tokens = [token for token in tokens if token.type != "whitespace"]
    if len(tokens) < 3 or tokens[0].type != "ident":
        return None
    name, value = tokens[0].lower_value.removeprefix("-webkit-"), tokens[-1]
    comparison = "".join(token.serialize() if token.type == "literal" else "?" for token in tokens[1:-1])
    if name in _KEYWORD_FEATURES and value.type == "ident":
        return bool(value.lower_value == _KEYWORD_FEATURES[name])
    if comparison == ":":
        comparison = _PREFIX_OPERATORS.get(name[:4], "=")
        name = name if comparison == "=" else name[4:]
    length = parse_length(value)
    if name not in _NUMERIC_FEATURES or comparison not in _COMPARISONS or not length:
        return None
    return bool(_COMPARISONS[comparison](_NUMERIC_FEATURES[name], length.compute_pixels(ROOT_FONT_PIXELS, 0)))
