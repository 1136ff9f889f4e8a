"""Single-use login links, and the sessions that they are exchanged for."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from mailfilter.core.config import Config
from mailfilter.core.errors import ConfigError
from mailfilter.storage.database import Database
from mailfilter.storage.web_tokens import TokenKind, WebTokens

SESSION_SECONDS = 12 * 3600


def find_console_url(config: Config) -> str | None:
    """Without a trailing slash. None if the console is off, or has no address that a browser can open."""
    if config.web.url:
        return config.web.url.rstrip("/")
    listen = config.web.listen
    if not (listen and listen.port):
        return None
    return f"http://localhost:{listen.port}" if listen.host in ("0.0.0.0", "::") else f"http://{listen}"


def is_console_remotely_reachable(config: Config) -> bool:
    """Whether its URL can work on a recipient's machine."""
    host = urlsplit(find_console_url(config) or "").hostname or "localhost"
    try:
        return not ip_address(host).is_loopback
    except ValueError:
        return host != "localhost"


def create_login_link(config: Config, database: Database, scope: str, lifetime_seconds: float) -> str:
    if not (url := find_console_url(config)):
        raise ConfigError("the console has no address: set web.listen to host:port, or set web.url")
    return f"{url}/login?token={WebTokens(database).create_token(TokenKind.LOGIN, scope, lifetime_seconds)}"


def find_login_scope(database: Database, login_token: str) -> str | None:
    """Does not use the token up."""
    return WebTokens(database).find_scope(TokenKind.LOGIN, login_token)


def start_session(database: Database, login_token: str) -> str | None:
    """Use `login_token` up, and return a session token."""
    tokens = WebTokens(database)
    with database.open_transaction(writing=True):
        scope = tokens.find_scope(TokenKind.LOGIN, login_token)
        if scope is None or not tokens.delete_token(login_token):
            return None
        return tokens.create_token(TokenKind.SESSION, scope, SESSION_SECONDS)


def find_session_scope(database: Database, session_token: str) -> str | None:
    return WebTokens(database).find_scope(TokenKind.SESSION, session_token)


def end_session(database: Database, session_token: str) -> None:
    WebTokens(database).delete_token(session_token)
