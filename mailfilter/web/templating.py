"""Jinja2, set up so that every printed value is HTML-escaped, with control and direction characters made visible."""

import re
import time
from collections.abc import Mapping
from datetime import date
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse

from mailfilter import __version__
from mailfilter.core.text import escape_unprintable
from mailfilter.core.times import format_utc_time
from mailfilter.services.history import describe_outcome

_SPACES = re.compile("[\t\xa0\u2002-\u200a\u202f\u3000]")


def render_template(name: str, status_code: int = 200, /, **values: object) -> HTMLResponse:
    return HTMLResponse(_environment.get_template(name).render(values), status_code)


def build_url(path: str, parameters: Mapping[str, object], **changes: object) -> str:
    """Empty parameters are left out."""
    query = urlencode({key: value for key, value in {**parameters, **changes}.items() if value not in (None, "")})
    return f"{path}?{query}" if query else path


def _reveal_unprintable(value: object) -> object:
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return escape_unprintable(_SPACES.sub(" ", value))


def _format_textarea(text: str) -> Markup:
    """For the user's own input, which must come back unchanged."""
    return escape(text)


def _format_code_spans(text: str) -> Markup:
    """Text between backticks becomes code."""
    parts = escape_unprintable(text).split("`")
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part for index, part in enumerate(parts)
    )


def _format_time(timestamp: float) -> Markup:
    moment = time.localtime(timestamp)
    day = "Today" if date(*moment[:3]) == date.today() else time.strftime("%b %-d", moment)
    return Markup('<time datetime="{}" title="{}">{}, {}</time>').format(
        format_utc_time(timestamp), time.strftime("%Y-%m-%d %H:%M:%S %Z", moment), day, time.strftime("%H:%M", moment)
    )


def _format_count(count: int, noun: str = "") -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}" if noun else f"{count:,}"


def _format_points(points: float, sign: str = "") -> str:
    return f"{points:{sign}z.1f}".replace("-", "−")


def _format_share(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


_environment = Environment(
    loader=PackageLoader("mailfilter.web"),
    autoescape=True,
    finalize=_reveal_unprintable,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals |= {"build_url": build_url, "version": __version__}
_environment.filters |= {
    "textarea": _format_textarea,
    "code": _format_code_spans,
    "time": _format_time,
    "number": _format_count,
    "points": _format_points,
    "share": _format_share,
    "outcome": describe_outcome,
}
