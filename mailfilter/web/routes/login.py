"""Exchange a login link for a session, and end it."""

from functools import partial

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from mailfilter.services.access import open_access
from mailfilter.services.logins import SESSION_SECONDS, end_session, find_login_scope, start_session
from mailfilter.web.cookies import SESSION_COOKIE, set_cookie
from mailfilter.web.handlers import PageRequest, Routes, handle_errors, log_change, require_same_origin
from mailfilter.web.templating import render_template

routes = Routes()


async def open_login_link(request: Request) -> Response:
    token = request.query_params.get("token", "")
    if request.method == "POST":
        require_same_origin(request)
        async with request.form(max_files=0) as form:
            token = str(form.get("token", token))
    return await run_in_threadpool(handle_errors, partial(_log_in, token), request)


def _log_in(token: str, request: Request) -> Response:
    """A link with a scope is sent by mail, where scanners open it. So only a POST uses it up."""
    with open_access(request.app.state.config) as access:
        scope = find_login_scope(access.database, token)
        if scope is not None and request.method not in (("POST",) if scope else ("POST", "GET")):
            return render_template("login.html", scope=scope or "the operator", token=token)
        if scope is None or not (session_token := start_session(access.database, token)):
            return render_template("login.html", 401, has_expired=bool(token))
    log_change(request, scope, "login")
    response = RedirectResponse("/quarantine" if "@" in scope else "/", 303)
    set_cookie(request, response, SESSION_COOKIE, session_token, SESSION_SECONDS)
    return response


routes.append(Route("/login", open_login_link, methods=["GET", "POST"], max_body_size=1024))


@routes.add_route("POST", "/logout")
def log_out(page: PageRequest) -> Response:
    end_session(page.access.database, page.http.cookies[SESSION_COOKIE])
    log_change(page.http, page.access.scope, "logout")
    response = RedirectResponse("/login", 303)
    response.delete_cookie(SESSION_COOKIE)
    return response
