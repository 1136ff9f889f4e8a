"""The ASGI application."""

from pathlib import Path
from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mailfilter.core.config import Config
from mailfilter.services.logins import find_console_url
from mailfilter.web.handlers import render_http_error
from mailfilter.web.jobs import BackgroundJob
from mailfilter.web.routes import check, history, lists, login, models, overview, quarantine, review, thresholds

_SCREENS = (login, overview, history, quarantine, review, lists, thresholds, models, check)
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class SecurityHeadersMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS)
                headers["Cache-Control"] = "no-cache" if scope["path"].startswith("/static/") else "no-store"
            await send(message)

        await self._app(scope, receive, send_with_headers)


def create_app(config: Config, config_path: Path | None = None) -> Starlette:
    static_files = Mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app = Starlette(
        routes=[*(route for screen in _SCREENS for route in screen.routes), static_files],
        middleware=[
            Middleware(SecurityHeadersMiddleware),
            Middleware(TrustedHostMiddleware, allowed_hosts=_list_allowed_hosts(config), www_redirect=False),
        ],
        exception_handlers={HTTPException: render_http_error},
    )
    app.state.config, app.state.config_path = config, config_path
    app.state.diagnostics, app.state.rollback = BackgroundJob(), BackgroundJob()
    return app


def _list_allowed_hosts(config: Config) -> list[str]:
    """The port is not compared, so an SSH tunnel works."""
    host = urlsplit(find_console_url(config) or "").hostname or "localhost"
    return ["localhost", "127.0.0.1", "[::1]", f"[{host}]" if ":" in host else host]
