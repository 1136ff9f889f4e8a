"""The computed style of an element, reduced to whether its text can be read."""

import re
from enum import IntEnum
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace
from turbohtml import Element

from mailfilter.mail.html.values import (
    EFFECT_PROPERTIES,
    GEOMETRY_PROPERTIES,
    INDENT_PROPERTIES,
    OFFSET_PROPERTIES,
    OUTLINE_PROPERTIES,
    ROOT_FONT_PIXELS,
    VIEWPORT_WIDTH,
    Color,
    Display,
    Keyword,
    Length,
    parse_declaration,
)

# Each pair holds the value below which text is hidden, and the value below which it is doubtful.
_FONT_PIXELS = 3.0, 6.0
_CONTRAST_RATIO = 1.1, 1.4
_CLIPPED_PIXELS = 3.0, 40.0
_MIN_CHANNEL_DIFFERENCE = 0.25  # colors of equal luminance can still differ in hue
_MIN_OPACITY = 0.02
_OFFSCREEN_PIXELS = 500.0
_MIN_LINE_PIXELS = 3.0
_MIN_LETTER_SPACING_EMS = -0.3

_BLACK: Color = (0.0, 0.0, 0.0, 1.0)
_WHITE: Color = (1.0, 1.0, 1.0, 1.0)
_DEFAULT_STYLES = {
    "display:none": "head template meta link base datalist rp area desc metadata",
    "display:block": """html body div p h1 h2 h3 h4 h5 h6 ul ol li dl dd dt br hr center blockquote pre address article
        aside section header footer main nav figure figcaption form fieldset legend caption details summary menu dir
        hgroup search xmp listing plaintext option optgroup text""",
    "display:table": "table thead tbody tfoot tr td th",
    "display:inline-block": "img button input select textarea marquee",
    "font-size:smaller": "small sub sup",
    "font-size:larger": "big",
    "background:yellow;color:black": "mark",
}
DEFAULT_STYLES = {tag: style for style, tags in _DEFAULT_STYLES.items() for tag in tags.split()}
# Their text is fallback content, or is displayed after a click or by some clients only.
DOUBTFUL_TAGS = frozenset({"video", "audio", "canvas", "select", "textarea", "dialog", "meter", "progress", "svg"})
PRESENTATIONAL_ATTRIBUTES = ("hidden", "popover", "bgcolor", "background", "color", "text", "size")
_BOX_PROPERTIES = GEOMETRY_PROPERTIES | EFFECT_PROPERTIES | {"position"}
_BACKDROP_PROPERTIES = OUTLINE_PROPERTIES | {"background-color", "background-image"}
_BACKGROUND_TAGS = ("body", "table", "thead", "tbody", "tfoot", "tr", "td", "th", "marquee")
_NON_HEX_DIGIT = re.compile("[^0-9a-fA-F]")
_SHORT_HEX_COLOR = re.compile("#[0-9a-fA-F]{3}")


class Visibility(IntEnum):
    VISIBLE = 0
    DOUBTFUL = 1
    HIDDEN = 2


class Style(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """What an element passes on to its children. None stands for a value that is unknown."""

    visibility: Visibility = Visibility.VISIBLE  # of the element's own text, from all the other fields
    font_size: float | None = ROOT_FONT_PIXELS
    color: Color | None = _BLACK
    fill_color: Color | None = None  # overrides `color` if set
    background: Color | None = _WHITE  # composited, so opaque
    has_unknown_backdrop: bool = False  # a background image, a shadow or an outline
    opacity: float = 1.0
    is_box_visible: bool = True  # the visibility property
    has_collapsed_lines: bool = False
    is_doubtful: bool = False  # for the whole subtree


def convert_presentational_attributes(element: Element) -> str:
    """The declarations that attributes such as `bgcolor` stand for."""
    tag, attributes = element.tag, element.attrs
    declarations = ["display:none"] if "hidden" in attributes or "popover" in attributes else []
    if tag in _BACKGROUND_TAGS:
        if value := element.attr("bgcolor"):
            declarations.append(f"background-color:{_convert_legacy_color(value[:128])}")
        if element.attr("background"):
            declarations.append("background-image:url(x)")
    if tag in ("font", "body") and (value := element.attr("color" if tag == "font" else "text")):
        declarations.append(f"color:{_convert_legacy_color(value[:128])}")
    if tag == "font" and (element.attr("size") or "").strip(" +-")[:1].isdigit():
        declarations.append("font-size:small")  # each of the seven sizes is readable
    return ";".join(declarations)


@lru_cache(maxsize=512)
def _convert_legacy_color(value: str) -> str:
    """The HTML standard's rules for parsing a legacy color value, under which any string is a color."""
    value = value.strip()
    if (value.isalpha() or _SHORT_HEX_COLOR.fullmatch(value)) and parse_declaration(f"color:{value}").longhands:
        return "none" if value.lower() == "transparent" else value
    digits = _NON_HEX_DIGIT.sub("0", value.removeprefix("#")) or "0"
    width = -(-len(digits) // 3)
    channels = [digits.ljust(3 * width, "0")[start : start + width][-8:] for start in range(0, 3 * width, width)]
    while len(channels[0]) > 2 and all(channel[0] == "0" for channel in channels):
        channels = [channel[1:] for channel in channels]
    return "#" + "".join(channel[:2].zfill(2) for channel in channels)


def compute_style(parent: Style, sources: tuple[str, ...]) -> tuple[Style, Display]:
    """`sources` holds the declarations for one element, by rising precedence."""
    values: dict[str, Any] = {}
    important_values: dict[str, Any] = {}
    for longhands, is_important in map(parse_declaration, sources):
        (important_values if is_important else values).update(longhands)
    values |= important_values
    return _apply_values(parent, values)


def mark_doubtful(style: Style) -> Style:
    return replace(style, is_doubtful=True, visibility=Visibility.DOUBTFUL)


def _apply_values(parent: Style, values: dict[str, Any]) -> tuple[Style, Display]:
    font_size, color, fill_color = parent.font_size, parent.color, parent.fill_color
    if "font-size" in values:
        font_size = _compute_font_size(font_size, values["font-size"])
    if "color" in values:
        color = _compute_color(values["color"], color, _BLACK)
    if (fill_value := values.get("-webkit-text-fill-color")) and fill_value is not Keyword.INHERIT:
        fill_color = fill_value if isinstance(fill_value, tuple) else None
    background, has_backdrop = parent.background, parent.has_unknown_backdrop
    if not _BACKDROP_PROPERTIES.isdisjoint(values):
        background, has_backdrop = _compute_background(parent, values, color)
    opacity = values.get("opacity", 1.0)
    visibility_value = values.get("visibility", Keyword.INHERIT)
    is_box_visible = parent.is_box_visible if visibility_value is Keyword.INHERIT else bool(visibility_value)
    line_height = values.get("line-height", Keyword.INHERIT)
    has_collapsed_lines = parent.has_collapsed_lines and line_height is Keyword.INHERIT
    if isinstance(line_height, Length):
        has_collapsed_lines = line_height.compute_pixels(ROOT_FONT_PIXELS, ROOT_FONT_PIXELS) < _MIN_LINE_PIXELS

    display = values.get("display", Display.INLINE)
    is_doubtful = parent.is_doubtful or Keyword.UNKNOWN in (display, opacity, visibility_value, fill_value)
    if not isinstance(display, Display):
        display = Display.BLOCK if display is Keyword.INHERIT else Display.INLINE
    if display is Display.INLINE and (values.get("float") is True or values.get("position") in ("absolute", "fixed")):
        display = Display.BLOCK
    opacity = parent.opacity * (opacity if isinstance(opacity, float) else 1.0)
    if not _BOX_PROPERTIES.isdisjoint(values):
        box_visibility = _get_box_visibility(values, display, ROOT_FONT_PIXELS if font_size is None else font_size)
        is_doubtful |= box_visibility is Visibility.DOUBTFUL
        if box_visibility is Visibility.HIDDEN:
            display = Display.NONE
    if opacity < _MIN_OPACITY:
        display = Display.NONE

    if is_doubtful:
        visibility = Visibility.DOUBTFUL
    elif not is_box_visible or (font_size is not None and font_size < _FONT_PIXELS[0]):
        visibility = Visibility.HIDDEN
    else:
        visibility = _get_color_visibility(fill_color or color, background, opacity, has_backdrop)
        if has_collapsed_lines or font_size is None or font_size < _FONT_PIXELS[1]:
            visibility = max(visibility, Visibility.DOUBTFUL)
    style = Style(
        visibility,
        font_size,
        color,
        fill_color,
        background,
        has_backdrop,
        opacity,
        is_box_visible,
        has_collapsed_lines,
        is_doubtful,
    )
    return style, display


def _compute_font_size(parent_size: float | None, value: Length | Keyword) -> float | None:
    if not isinstance(value, Length):
        return parent_size if value is Keyword.INHERIT else ROOT_FONT_PIXELS if value is Keyword.INITIAL else None
    if parent_size is None:
        return None if value.ems or value.percent else value.pixels
    return min(value.compute_pixels(parent_size, parent_size), 10_000.0)


def _compute_color(value: Color | Keyword, inherited: Color | None, initial: Color) -> Color | None:
    if isinstance(value, tuple):
        return value
    return None if value is Keyword.UNKNOWN else initial if value is Keyword.INITIAL else inherited


def _compute_background(parent: Style, values: dict[str, Any], color: Color | None) -> tuple[Color | None, bool]:
    background, has_backdrop = parent.background, parent.has_unknown_backdrop
    for layer in values.get("background-color"), values.get("background-image"):
        if layer is Keyword.CURRENT_COLOR:
            layer = color or Keyword.UNKNOWN
        if layer is True:
            has_backdrop = True
        elif layer is Keyword.UNKNOWN:
            background = None
        elif isinstance(layer, tuple) and layer[3] == 1:
            background, has_backdrop = layer, False
        elif isinstance(layer, tuple) and background:
            background = _blend_colors(layer, background, layer[3])
    return background, has_backdrop or any(map(values.get, OUTLINE_PROPERTIES))


def _blend_colors(top: Color, bottom: Color, alpha: float) -> Color:
    red, green, blue = [top[index] * alpha + bottom[index] * (1 - alpha) for index in range(3)]
    return red, green, blue, 1.0


def _get_box_visibility(values: dict[str, Any], display: Display, font_size: float) -> Visibility:
    """From the position and size of the box, which no descendant in the normal flow can undo."""

    def get_pixels(name: str, default: float) -> float:
        value = values.get(name)
        return value.compute_pixels(font_size, VIEWPORT_WIDTH) if isinstance(value, Length) else default

    visibility = Visibility.VISIBLE
    position = values.get("position", "static")
    offset_names = INDENT_PROPERTIES if position == "static" else INDENT_PROPERTIES + OFFSET_PROPERTIES
    for name in values.keys() & offset_names:
        offset = get_pixels(name, 0.0)
        if name in ("left", "top") and offset <= -VIEWPORT_WIDTH:
            return Visibility.HIDDEN
        if offset <= -_OFFSCREEN_PIXELS or offset >= VIEWPORT_WIDTH or values[name] is Keyword.UNKNOWN:
            visibility = Visibility.DOUBTFUL
    if display in (Display.BLOCK, Display.INLINE_BLOCK) and (values.get("overflow-x") or values.get("overflow-y")):
        for axis in ("height", "width"):
            size = min(get_pixels(axis, VIEWPORT_WIDTH), get_pixels(f"max-{axis}", VIEWPORT_WIDTH))
            size = max(size, get_pixels(f"min-{axis}", 0.0))
            if size < _CLIPPED_PIXELS[0]:
                return Visibility.HIDDEN
            if size < _CLIPPED_PIXELS[1] or Keyword.UNKNOWN in (values.get(axis), values.get(f"max-{axis}")):
                visibility = Visibility.DOUBTFUL
    if (
        position in ("absolute", "fixed")  # another box may cover it
        or get_pixels("letter-spacing", 0.0) < _MIN_LETTER_SPACING_EMS * font_size
        or any(values[name] for name in values.keys() & EFFECT_PROPERTIES)
    ):
        return Visibility.DOUBTFUL
    return visibility


@lru_cache(maxsize=2048)
def _get_color_visibility(
    color: Color | None, background: Color | None, opacity: float, has_unknown_backdrop: bool
) -> Visibility:
    if color is None or background is None:
        return Visibility.DOUBTFUL
    color = _blend_colors(color, background, color[3] * opacity)
    darker, lighter = sorted((_get_luminance(color), _get_luminance(background)))
    contrast_ratio = (lighter + 0.05) / (darker + 0.05)  # WCAG 2
    if contrast_ratio >= _CONTRAST_RATIO[1]:
        return Visibility.VISIBLE
    differs_in_hue = max(abs(color[index] - background[index]) for index in range(3)) >= _MIN_CHANNEL_DIFFERENCE
    if contrast_ratio >= _CONTRAST_RATIO[0] or differs_in_hue or has_unknown_backdrop:
        return Visibility.DOUBTFUL
    return Visibility.HIDDEN


def _get_luminance(color: Color) -> float:
    return float(0.2126 * color[0] ** 2.2 + 0.7152 * color[1] ** 2.2 + 0.0722 * color[2] ** 2.2)
