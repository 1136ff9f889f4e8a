"""Untrusted text, made safe to display."""


def escape_unprintable(text: str) -> str:
    """Replace control and text direction characters with their escape sequences."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
