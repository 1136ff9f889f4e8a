"""The `store` setting: a file, or a PostgreSQL URL whose password must never be shown."""

import re
lazy from urllib.parse import unquote

_PASSWORD = re.compile(r"(?<=[?&])((?:ssl)?password=)([^&]*)|(://[^:/?]*:)(?!\d+(?:/[^@?]*)?\?\w+=)([^?]*|.*)(?=@)")


def is_postgresql(store: str) -> bool:
    return store.startswith(("postgresql://", "postgres://"))


def redact_store_address(store: str) -> str:
    return _PASSWORD.sub(lambda match: f"{match[1] or match[3]}***", store) if is_postgresql(store) else store


def redact_passwords(text: str, store: str) -> str:
    """The driver's errors quote the URL, and split a password that holds an unescaped @ or /."""
    for match in _PASSWORD.finditer(store):
        password = match[2] or match[4] or ""
        for secret in filter(None, (password, unquote(password), *re.findall("[^@/:?]{3,}", password))):
            text = text.replace(secret, "***")
    return text
