"""What every route does around its handler: the session, the role, the CSRF token and error pages."""

import re
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from enum import IntEnum
from functools import partial
from typing import Any

import anyio.from_thread
import msgspec
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from mailfilter.core.errors import InputError, MailfilterError, RefusedError
from mailfilter.core.logging import log_event, log_exception
from mailfilter.services.access import Access, NotFoundError, open_access
from mailfilter.services.logins import find_session_scope
from mailfilter.services.quarantine import count_held
from mailfilter.web.cookies import (
    NOTICE_COOKIE,
    SESSION_COOKIE,
    Notice,
    has_valid_signature,
    read_notice,
    sign_text,
    write_notice,
)
from mailfilter.web.templating import render_template

MAX_FORM_BYTES = 64 << 10
_CSRF_TEXT = "csrf"
_STATUS_BY_ERROR = {NotFoundError: 404, InputError: 400, RefusedError: 403, MailfilterError: 503}
# The PDF library is not thread-safe, and one parse at a time bounds the memory.
parser_lock: AbstractContextManager[Any] = threading.Lock()


class Role(IntEnum):
    RECIPIENT = 1
    DOMAIN = 2
    OPERATOR = 3


class PageRequest(msgspec.Struct):
    """A request with a valid session."""

    http: Request
    access: Access
    form: FormData

    @property
    def role(self) -> Role:
        return Role.OPERATOR if self.access.is_operator else Role.RECIPIENT if self.access.is_recipient else Role.DOMAIN

    def get_text(self, name: str, default: str = "") -> str:
        """From the form of a POST, or else from the URL."""
        value = (self.form if self.http.method == "POST" else self.http.query_params).get(name)
        return value.strip() or default if isinstance(value, str) else default

    def get_value[Value](self, name: str, value_type: type[Value], default: Value | None = None) -> Value:
        """A number or an enum member. Without `default`, the parameter is required."""
        if not (text := self.get_text(name)) and default is not None:
            return default
        try:
            if text.lower().lstrip("+-").startswith(("nan", "inf")):
                raise msgspec.ValidationError
            return msgspec.convert(text, value_type, strict=False)
        except msgspec.ValidationError:
            raise InputError(f"the parameter {name} has the invalid value {text[:100]!r}") from None

    def render_page(self, template: str, status_code: int = 200, /, **values: object) -> Response:
        response = render_template(
            template,
            status_code,
            request=self.http,
            access=self.access,
            csrf_token=sign_text(self.http, _CSRF_TEXT),
            notice=read_notice(self.http),
            held_count=count_held(self.access),
            **values,
        )
        if NOTICE_COOKIE in self.http.cookies:
            response.delete_cookie(NOTICE_COOKIE)
        return response

    def redirect_back(self, default_path: str, notice: Notice) -> Response:
        """To the local path in the form's `next` field."""
        path = self.get_text("next")
        response = RedirectResponse(path if re.fullmatch(r"/[a-z][!-~]*", path) else default_path, 303)
        write_notice(self.http, response, notice)
        return response

    def log_change(self, action: str, target: str) -> None:
        log_change(self.http, self.access.scope, action, target)


type Handler = Callable[[PageRequest], Response]


class Routes(list[Route]):
    def add_route(
        self, method: str, path: str, role: Role = Role.RECIPIENT, max_body_bytes: int = MAX_FORM_BYTES
    ) -> Callable[[Handler], Handler]:
        """The handler runs in a thread, for a session with at least `role`."""

        def register_handler(handler: Handler) -> Handler:
            endpoint = partial(handle_errors, partial(_handle_request, handler, role, max_body_bytes))
            self.append(Route(path, endpoint, methods=[method], name=handler.__name__, max_body_size=max_body_bytes))
            return handler

        return register_handler


def log_change(request: Request, scope: str, action: str, target: str = "") -> None:
    client = request.client.host if request.client else ""
    log_event("audit", scope=scope or "operator", action=action, target=target, client=client)


def require_same_origin(request: Request) -> None:
    if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise HTTPException(403, "This request came from another site.")


def handle_errors(handler: Callable[[Request], Response], request: Request) -> Response:
    """The reason for an outage can name the store and its host, so it goes to the log only."""
    try:
        return handler(request)
    except HTTPException, ClientDisconnect:
        raise
    except (MailfilterError, OSError) as error:
        log_event("web_failed", reason=error)
        raise HTTPException(
            503, "The console cannot reach its store. Mail is not affected. Try again shortly."
        ) from None
    except Exception as error:
        log_exception("internal_error", error)
        raise HTTPException(500, "The console failed on this request. Mail is not affected.") from None


def describe_error(access: Access, error: MailfilterError) -> str:
    if not (access.is_operator or isinstance(error, InputError | RefusedError)):
        log_event("web_failed", reason=error)
        return "This cannot be done right now. Try again later, or ask your mail administrator."
    text = str(error)
    return f"{text[:1].upper() if text.partition(' ')[0].isalpha() else text[:1]}{text[1:]}."


def render_http_error(_request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return render_template("error.html", error.status_code, status=error.status_code, text=error.detail)


def _handle_request(handler: Handler, role: Role, max_body_bytes: int, request: Request) -> Response:
    config, session_token = request.app.state.config, request.cookies.get(SESSION_COOKIE)
    if not session_token:
        return render_template("login.html", 401)
    with open_access(config) as site_access:
        if (scope := find_session_scope(site_access.database, session_token)) is None:
            return render_template("login.html", 401)
        page = PageRequest(request, site_access.narrow_scope(scope), FormData())
        try:
            if page.role < role:
                raise RefusedError("this page is outside your access")
            if request.method == "POST":
                require_same_origin(request)
                page.form = anyio.from_thread.run(_read_form, request, max_body_bytes)
                if not has_valid_signature(request, _CSRF_TEXT, page.get_text("csrf_token")):
                    raise RefusedError("the form has expired; go back, reload the page and try again")
            return handler(page)
        except MailfilterError as error:
            status = next(status for kind, status in _STATUS_BY_ERROR.items() if isinstance(error, kind))
            return page.render_page("error.html", status, status=status, text=describe_error(page.access, error))
        finally:
            anyio.from_thread.run(page.form.close)


async def _read_form(request: Request, max_body_bytes: int) -> FormData:
    return await request.form(max_files=1, max_fields=200, max_part_size=max_body_bytes)
