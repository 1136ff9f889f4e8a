"""The CSS declarations that affect visibility, with their values reduced to what the cascade needs."""

from collections.abc import Callable
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

lazy import tinycss2
lazy from tinycss2 import color4

type Token = Any
type Color = tuple[float, float, float, float]  # sRGB and alpha, each from 0 to 1

_MAX_CACHED_CHARS = 300
ROOT_FONT_PIXELS = 16.0
VIEWPORT_WIDTH, VIEWPORT_HEIGHT = 1280.0, 800.0
TRANSPARENT: Color = (0.0, 0.0, 0.0, 0.0)


class Keyword(Enum):
    INHERIT = auto()
    INITIAL = auto()
    UNKNOWN = auto()  # valid, but not computed here: var(), calc() and the like
    CURRENT_COLOR = auto()


class Display(Enum):
    NONE = auto()
    INLINE = auto()
    INLINE_BLOCK = auto()
    BLOCK = auto()
    TABLE = auto()  # a block that grows to fit its content, whatever its height


class Length(NamedTuple):
    pixels: float = 0.0
    ems: float = 0.0
    percent: float = 0.0

    def compute_pixels(self, font_size: float, percentage_base: float) -> float:
        return self.pixels + self.ems * font_size + self.percent * percentage_base / 100


class Declaration(NamedTuple):
    longhands: dict[str, Any]  # empty if it is invalid, or does not affect visibility
    is_important: bool = False


_PIXELS_PER_UNIT = {
    **{"px": 1.0, "pt": 4 / 3, "pc": 16.0, "in": 96.0, "cm": 37.8, "mm": 3.78, "q": 0.945, "rem": ROOT_FONT_PIXELS},
    **dict.fromkeys(("vw", "vmax", "svw", "lvw", "dvw", "vi", "cqw"), VIEWPORT_WIDTH / 100),
    **dict.fromkeys(("vh", "vmin", "svh", "lvh", "dvh", "vb", "cqh"), VIEWPORT_HEIGHT / 100),
    **{"rex": 8.0, "rch": 8.0, "rlh": 19.0},
}
_EMS_PER_UNIT = {"em": 1.0, "ex": 0.5, "ch": 0.5, "cap": 0.7, "ic": 1.0, "lh": 1.2}
_FONT_SIZES = {
    **{"xx-small": Length(9), "x-small": Length(10), "small": Length(13), "medium": Length(16), "large": Length(18)},
    **{"x-large": Length(24), "xx-large": Length(32), "xxx-large": Length(48)},
    **{"smaller": Length(ems=1 / 1.2), "larger": Length(ems=1.2)},
}
_DISPLAY_KEYWORDS = {
    Display.NONE: "none table-column table-column-group",
    Display.INLINE: "inline contents ruby ruby-text",
    Display.INLINE_BLOCK: "inline-block inline-flex inline-grid inline-table -webkit-inline-box",
    Display.BLOCK: "block flex grid flow-root list-item table-caption -webkit-box -webkit-flex",
    Display.TABLE: "table table-row table-cell table-row-group table-header-group table-footer-group",
}
_DISPLAYS = {keyword: display for display, keywords in _DISPLAY_KEYWORDS.items() for keyword in keywords.split()}
_GLOBAL_KEYWORDS = {"inherit": Keyword.INHERIT, "initial": Keyword.INITIAL}
_RESETTING_KEYWORDS = ("unset", "revert", "revert-layer")
_NEUTRAL_KEYWORDS = (
    "none",
    "auto",
    "normal",
    "visible",
    "border-box",
    "padding-box",
    *_GLOBAL_KEYWORDS,
    *_RESETTING_KEYWORDS,
)
_INHERITED_PROPERTIES = ("color", "font", "font-size", "visibility", "line-height", "-webkit-text-fill-color")
_SIZE_KEYWORDS = ("auto", "none", "normal", "fit-content", "min-content", "max-content")
_BACKGROUND_KEYWORDS = """none repeat no-repeat repeat-x repeat-y space round scroll fixed local left right top bottom
    center cover contain auto border-box padding-box content-box text"""
_COMPUTING_FUNCTIONS = ("var", "env", "attr", "if", "calc", "min", "max", "clamp", "color-mix", "light-dark")

# Effects that can make text unreadable in ways that only a layout engine could decide.
EFFECT_PROPERTIES = frozenset(
    """transform -webkit-transform scale rotate translate zoom filter -webkit-filter clip clip-path -webkit-clip-path
    mask mask-image -webkit-mask -webkit-mask-image mix-blend-mode content-visibility contain animation-name
    animation -webkit-animation -webkit-text-security font-size-adjust inset all""".split()  # noqa: SIM905
)
# Effects that can make text readable although its color has no contrast.
OUTLINE_PROPERTIES = frozenset(
    {"text-shadow", "background-clip", "-webkit-background-clip", "-webkit-text-stroke", "-webkit-text-stroke-width"}
)
OFFSET_PROPERTIES = ("left", "top", "right", "bottom")
INDENT_PROPERTIES = ("margin-left", "margin-top", "text-indent")
SIZE_PROPERTIES = frozenset({"height", "max-height", "min-height", "width", "max-width", "min-width"})
GEOMETRY_PROPERTIES = SIZE_PROPERTIES | {
    *OFFSET_PROPERTIES,
    *INDENT_PROPERTIES,
    "margin",
    "letter-spacing",
    "overflow",
    "overflow-x",
    "overflow-y",
}


def parse_length(token: Token) -> Length | None:
    """A bare number counts as pixels, as in quirks mode."""
    if token.type == "dimension":
        if token.lower_unit in _EMS_PER_UNIT:
            return Length(ems=_clamp_number(token.value) * _EMS_PER_UNIT[token.lower_unit])
        scale = _PIXELS_PER_UNIT.get(token.lower_unit)
        return Length(_clamp_number(token.value) * scale) if scale else None
    if token.type == "percentage":
        return Length(percent=_clamp_number(token.value))
    return Length(_clamp_number(token.value)) if token.type == "number" else None


def _clamp_number(number: float) -> float:
    return max(-1e9, min(number, 1e9))


def _get_keyword(token: Token) -> str:
    return token.lower_value if token.type == "ident" else ""


def _parse_color(token: Token) -> Color | Keyword | None:
    try:
        color = color4.parse_color(token)
        if color is None:
            return Keyword.UNKNOWN if token.type == "function" else _parse_system_color(token)
        if isinstance(color, str):
            return Keyword.CURRENT_COLOR
        srgb = color if color.space == "srgb" else color.to("srgb")
        red, green, blue, alpha = (max(0.0, min(channel or 0.0, 1.0)) for channel in srgb)
    except NotImplementedError, ArithmeticError, ValueError, IndexError, TypeError:
        return Keyword.UNKNOWN
    return red, green, blue, alpha


def _parse_system_color(token: Token) -> Color | None:
    keyword = _get_keyword(token)
    if keyword in ("canvas", "window", "field", "buttonface", "background", "menu", "highlighttext", "threedface"):
        return 1.0, 1.0, 1.0, 1.0
    return (0.0, 0.0, 0.0, 1.0) if keyword in ("canvastext", "windowtext", "fieldtext", "buttontext") else None


def _parse_size(token: Token) -> Length | Keyword | None:
    length = parse_length(token)
    if length:
        return length if min(length) >= 0 else None
    return Keyword.INITIAL if _get_keyword(token) in _SIZE_KEYWORDS else None


def _parse_offset(token: Token) -> Length | Keyword | None:
    return Keyword.INITIAL if _get_keyword(token) in _SIZE_KEYWORDS else parse_length(token)


def _parse_font_size(token: Token) -> Length | None:
    length = _FONT_SIZES.get(_get_keyword(token)) or parse_length(token)
    return length if length and min(length) >= 0 else None


def _parse_line_height(token: Token) -> Length | Keyword | None:
    return Length(ems=_clamp_number(token.value)) if token.type == "number" else _parse_size(token)


def _parse_opacity(token: Token) -> float | None:
    scale = {"number": 1, "percentage": 100}.get(token.type)
    return max(0.0, min(_clamp_number(token.value) / scale, 1.0)) if scale else None


def _build_keyword_parser(values: dict[str, Any]) -> Callable[[Token], Any]:
    return lambda token: values.get(_get_keyword(token))


_parse_overflow = _build_keyword_parser(
    {"visible": False} | dict.fromkeys(("hidden", "clip", "scroll", "auto", "overlay"), True)
)
_LONGHAND_PARSERS: dict[str, Callable[[Token], Any]] = {
    "display": _build_keyword_parser(_DISPLAYS),
    "visibility": _build_keyword_parser({"visible": True, "hidden": False, "collapse": False}),
    "position": _build_keyword_parser({name: name for name in ("static", "relative", "sticky", "absolute", "fixed")}),
    "float": _build_keyword_parser({"none": False, "left": True, "right": True}),
    "opacity": _parse_opacity,
    "font-size": _parse_font_size,
    "line-height": _parse_line_height,
    **dict.fromkeys(("overflow-x", "overflow-y"), _parse_overflow),
    **dict.fromkeys(("color", "background-color", "-webkit-text-fill-color"), _parse_color),
    **dict.fromkeys(SIZE_PROPERTIES, _parse_size),
    **dict.fromkeys((*OFFSET_PROPERTIES, *INDENT_PROPERTIES, "letter-spacing"), _parse_offset),
}
_SHORTHANDS = {
    "background": ("background-color", "background-image"),
    "background-image": ("background-image",),
    "font": ("font-size", "line-height"),
    "margin": ("margin-top", "margin-left"),
    "overflow": ("overflow-x", "overflow-y"),
}
PROPERTY_NAMES = frozenset({*_LONGHAND_PARSERS, *_SHORTHANDS, *EFFECT_PROPERTIES, *OUTLINE_PROPERTIES})


def parse_declaration(source: str) -> Declaration:
    """The result is shared, and must not be modified."""
    return (_parse_cached_declaration if len(source) <= _MAX_CACHED_CHARS else _parse_declaration)(source)


def _parse_declaration(source: str) -> Declaration:
    node = tinycss2.parse_one_declaration(source, skip_comments=True)
    if node.type != "declaration" or node.lower_name not in PROPERTY_NAMES:
        return Declaration({})
    tokens = [token for token in node.value if token.type != "whitespace"]
    values = _parse_values(node.lower_name, tokens) if tokens else {}
    return Declaration({} if None in values.values() else values, node.important)


_parse_cached_declaration = lru_cache(maxsize=8192)(_parse_declaration)


def _parse_values(name: str, tokens: list[Token]) -> dict[str, Any]:
    keyword = _get_keyword(tokens[0]) if len(tokens) == 1 else ""
    if name in EFFECT_PROPERTIES or name in OUTLINE_PROPERTIES:
        if name == "zoom" and _is_unit_zoom(tokens[0]):
            return {name: False}
        is_zero_width = name.startswith("-webkit-text-stroke") and parse_length(tokens[0]) == Length()
        return {name: not (keyword in _NEUTRAL_KEYWORDS or is_zero_width)}
    longhands = _SHORTHANDS.get(name, (name,))
    if keyword in _RESETTING_KEYWORDS:
        keyword = "inherit" if name in _INHERITED_PROPERTIES else "initial"
    if keyword in _GLOBAL_KEYWORDS:
        return dict.fromkeys(longhands, _GLOBAL_KEYWORDS[keyword])
    if any(token.type == "function" and token.lower_name in _COMPUTING_FUNCTIONS for token in tokens):
        return dict.fromkeys(longhands, Keyword.UNKNOWN)
    match name:
        case "background" | "background-image":
            values = _parse_background(tokens)
            return {longhand: values.get(longhand) for longhand in longhands}
        case "font":
            return _parse_font(tokens)
        case "margin":
            left_index = (0, 1, 1, 3)[min(len(tokens), 4) - 1]
            return {"margin-top": _parse_offset(tokens[0]), "margin-left": _parse_offset(tokens[left_index])}
        case "overflow":
            return {"overflow-x": _parse_overflow(tokens[0]), "overflow-y": _parse_overflow(tokens[-1])}
        case "display" if len(tokens) == 2 and _get_keyword(tokens[0]) in ("block", "inline"):
            return {name: Display.BLOCK if _get_keyword(tokens[0]) == "block" else Display.INLINE_BLOCK}
    return {name: _LONGHAND_PARSERS[name](tokens[0]) if len(tokens) == 1 else None}


def _is_unit_zoom(token: Token) -> bool:
    return (_parse_opacity(token) or 0) >= 0.75


def _parse_background(tokens: list[Token]) -> dict[str, Any]:
    """The image is False if there is none, the mean color of a gradient, or True for any other."""
    values: dict[str, Any] = {"background-color": TRANSPARENT, "background-image": False}
    for token in tokens:
        function_name = token.lower_name if token.type == "function" else ""
        if function_name.endswith("gradient"):
            arguments = [argument for argument in token.arguments if argument.type in ("hash", "ident", "function")]
            stops = [color for color in map(_parse_color, arguments) if isinstance(color, tuple)]
            values["background-image"] = (
                tuple(sum(channel) / len(stops) for channel in zip(*stops, strict=True)) or True
            )
        elif token.type == "url" or function_name in ("url", "image-set"):
            values["background-image"] = True
        elif color := _parse_color(token):
            values["background-color"] = color
        elif not (parse_length(token) or token in (",", "/") or _get_keyword(token) in _BACKGROUND_KEYWORDS.split()):
            return {}
    return values


def _parse_font(tokens: list[Token]) -> dict[str, Any]:
    """The size follows the style and the weight, and a family must follow it."""
    for index, token in enumerate(tokens[:-1]):
        is_weight = token.type == "number" and token.value != 0
        if not is_weight and (size := _parse_font_size(token)):
            if tokens[index + 1] != "/":
                return {"font-size": size, "line-height": Keyword.INITIAL}
            line_height = _parse_line_height(tokens[index + 2]) if index + 3 < len(tokens) else None
            return {"font-size": size, "line-height": line_height}
    return {}
