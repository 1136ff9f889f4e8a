"""The session cookie, the CSRF token derived from it, and the notice that a redirect carries."""

import base64
import hmac

import msgspec
from starlette.requests import Request
from starlette.responses import Response

SESSION_COOKIE, NOTICE_COOKIE = "mailfilter_session", "mailfilter_notice"
_MAX_NOTICE_CHARS = 500


class Notice(msgspec.Struct, array_like=True):
    text: str
    is_warning: bool = False
    undo_path: str = ""  # a POST there with `undo_fields` reverts the change
    undo_fields: dict[str, str] = {}


def set_cookie(request: Request, response: Response, name: str, value: str, max_age: int) -> None:
    """SameSite is Lax, because a session begins with a link in a mail client."""
    is_secure = (request.app.state.config.web.url or "").startswith("https:")
    response.set_cookie(name, value, max_age, secure=is_secure, httponly=True, samesite="lax")


def sign_text(request: Request, text: str) -> str:
    session_token = request.cookies.get(SESSION_COOKIE, "")
    return hmac.digest(session_token.encode(), text.encode(), "sha256").hex()


def has_valid_signature(request: Request, text: str, signature: str) -> bool:
    return hmac.compare_digest(sign_text(request, text).encode(), signature.encode(errors="replace"))


def write_notice(request: Request, response: Response, notice: Notice) -> None:
    notice.text = notice.text[:_MAX_NOTICE_CHARS]
    payload = base64.urlsafe_b64encode(msgspec.msgpack.encode(notice)).decode()
    set_cookie(request, response, NOTICE_COOKIE, f"{payload}.{sign_text(request, payload)}", 60)


def read_notice(request: Request) -> Notice | None:
    payload, _, signature = request.cookies.get(NOTICE_COOKIE, "").partition(".")
    if not has_valid_signature(request, payload, signature):
        return None
    return msgspec.msgpack.decode(base64.urlsafe_b64decode(payload), type=Notice)
