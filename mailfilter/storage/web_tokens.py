"""Login links and sessions of the console. Only a token's digest is stored, and no export contains it."""

import hashlib
import secrets
import time
from enum import StrEnum, auto

from mailfilter.storage.database import Database


class TokenKind(StrEnum):
    LOGIN = auto()
    SESSION = auto()


class WebTokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create_token(self, kind: TokenKind, scope: str, lifetime_seconds: float) -> str:
        token, expires = secrets.token_urlsafe(24), time.time() + lifetime_seconds
        self._database.modify_rows(
            "INSERT INTO web_tokens VALUES (?, ?, ?, ?)", _hash_token(token), kind, scope, expires
        )
        return token

    def find_scope(self, kind: TokenKind, token: str) -> str | None:
        """None if `token` is unknown or has expired."""
        query = "SELECT scope FROM web_tokens WHERE digest = ? AND kind = ? AND expires > ?"
        found = self._database.execute(query, _hash_token(token), kind, time.time())
        return str(found[0][0]) if found else None

    def delete_token(self, token: str) -> bool:
        """Of concurrent callers, one gets True."""
        return bool(self._database.modify_rows("DELETE FROM web_tokens WHERE digest = ?", _hash_token(token)))


def _hash_token(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
