"""Small charts as inline SVG, with no script."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

_WIDTH, _HEIGHT = 480, 270
_LEFT, _RIGHT, _TOP, _BOTTOM = 54, 456, 22, 226


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: Sequence[float]  # the first and last are its ends
    is_log: bool = False

    @classmethod
    def span_decades(cls, title: str, values: Iterable[float]) -> Axis:
        powers = [math.log10(value) for value in values if value > 0] or [0.0]
        low = math.floor(min(powers))
        return cls(title, [10.0**power for power in range(low, max(math.ceil(max(powers)), low + 1) + 1)], True)

    def get_fraction(self, value: float) -> float:
        """A value off the axis is drawn at its end."""
        scale = math.log if self.is_log else float
        low, high = self.ticks[0], self.ticks[-1]
        return (scale(min(max(value, low), high)) - scale(low)) / (scale(high) - scale(low))


class Chart:
    def __init__(self, x_axis: Axis, y_axis: Axis) -> None:
        self._x_axis, self._y_axis = x_axis, y_axis
        self._shapes: list[str] = []
        for tick in x_axis.ticks:
            self._add_text(self._map_x(tick), _BOTTOM + 16, f"{tick:,g}")
        for tick in y_axis.ticks:
            self._shapes.append(f'<path class="grid" d="M{_LEFT} {self._map_y(tick)}H{_RIGHT}"/>')
            self._add_text(_LEFT - 6, self._map_y(tick) + 4, f"{tick:,g}", 'text-anchor="end"')
        self._add_text((_LEFT + _RIGHT) / 2, _HEIGHT - 6, x_axis.title)
        self._add_text(-(_TOP + _BOTTOM) / 2, 11, y_axis.title, 'text-anchor="middle" transform="rotate(-90)"')

    def add_line(self, points: Iterable[tuple[float, float]]) -> None:
        path = " ".join(dict.fromkeys(f"{self._map_x(x)},{self._map_y(y)}" for x, y in points))
        self._shapes.append(f'<polyline points="{path}"/>')

    def add_dot(self, x: float, y: float, is_highlighted: bool = False) -> None:
        style = 'class="spam" r="5"' if is_highlighted else 'class="ham" r="3"'
        self._shapes.append(f'<circle {style} cx="{self._map_x(x)}" cy="{self._map_y(y)}"/>')

    def add_bar(self, start: float, end: float, height: float, css_class: str) -> None:
        left, top = self._map_x(start), self._map_y(height)
        size = f'width="{self._map_x(end) - left:.1f}" height="{_BOTTOM - top:.1f}"'
        self._shapes.append(f'<rect class="{css_class}" x="{left}" y="{top}" {size}/>')

    def add_threshold(self, x: float, name: str) -> None:
        self._shapes.append(f'<path class="threshold" d="M{self._map_x(x)} {_TOP - 4}V{_BOTTOM}"/>')
        self._add_text(self._map_x(x), _TOP - 9, name)

    def render_svg(self) -> str:
        title = escape(f"{self._y_axis.title} by {self._x_axis.title}")
        return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{title}">{"".join(self._shapes)}</svg>'

    def _map_x(self, value: float) -> float:
        return round(_LEFT + self._x_axis.get_fraction(value) * (_RIGHT - _LEFT), 1)

    def _map_y(self, value: float) -> float:
        return round(_BOTTOM - self._y_axis.get_fraction(value) * (_BOTTOM - _TOP), 1)

    def _add_text(self, x: float, y: float, text: str, style: str = 'text-anchor="middle"') -> None:
        self._shapes.append(f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>')
