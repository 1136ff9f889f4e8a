"""Explain a pasted or uploaded message. Nothing is stored, and no DNS query is made."""

from starlette.datastructures import UploadFile
from starlette.responses import Response

from mailfilter.core.errors import InputError
from mailfilter.services.access import parse_scope_name
from mailfilter.web.handlers import PageRequest, Role, Routes, describe_error, parser_lock
lazy from mailfilter.services.explanation import explain_message

MAX_UPLOAD_BYTES = 10 << 20

routes = Routes()


@routes.add_route("GET", "/check", Role.DOMAIN)
def show_check_form(page: PageRequest) -> Response:
    return page.render_page("check.html", pasted="", recipient="", max_bytes=MAX_UPLOAD_BYTES)


@routes.add_route("POST", "/check", Role.DOMAIN, MAX_UPLOAD_BYTES + 4096)
def check_message(page: PageRequest) -> Response:
    upload, pasted, recipient = page.form.get("file"), page.get_text("message"), page.get_text("recipient")
    raw = (upload.file.read() if isinstance(upload, UploadFile) else b"") or pasted.encode()
    values = {"pasted": pasted, "recipient": recipient, "max_bytes": MAX_UPLOAD_BYTES}
    try:
        with parser_lock:
            explanation = explain_message(page.access, raw, parse_scope_name(recipient or page.access.scope or None))
    except InputError as error:
        return page.render_page("check.html", 400, problem=describe_error(page.access, error), **values)
    return page.render_page("check.html", explanation=explanation, **values)
