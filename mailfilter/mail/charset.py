"""Bytes to text, for bodies and headers alike."""

import encodings.aliases
import re
from functools import lru_cache

import webencodings
lazy from turbohtml import detect

WESTERN_CHARSET = "iso-8859-15"  # the hint for text that is too short for detection

# Python's codecs, for the charsets that mail uses and the WHATWG label table lacks or disables.
_CODEC_NAMES = {name for name in encodings.aliases.aliases.values() if not name.endswith("_codec")}
_CODEC_NAMES -= {"ascii", "mbcs", "rot_13"}
_SUPERSET_CODECS = {"gbk": "gb18030", "iso2022_jp": "iso2022_jp_ext", "utf-8": "utf-8-sig", "utf-16-le": "utf-16"}
_CHARSET_LABEL = re.compile(rb"""(?:charset|\sencoding) ?= ?["']?([\w-]{1,40})""", re.IGNORECASE)
_LABEL_SEARCH_BYTES = 32 << 10
_NO_CHARSET_LABELS = frozenset({"", "ascii", "us-ascii"})


def decode_text(data: bytes, charset: str = "", *, hint: str = "") -> str:
    """Decode as `charset`, with U+FFFD for invalid bytes, as a mail client does. Never raises.

    If `charset` names no encoding, it is detected. `hint` overrules a result other than Unicode.
    """
    codec = _get_codec(charset)
    if not (codec or data.isascii()):
        detected = detect.detect(data.replace(b"<", b" ")).encoding or ""  # it would obey a <meta> in plain text too
        codec = (not detected.startswith("UTF") and _get_codec(hint)) or _get_codec(detected)
    text = data.decode(codec or "cp1252", "replace")
    # UTF-7 alone can produce a lone surrogate, which cannot be encoded again.
    return text.encode("utf-8", "replace").decode() if codec == "utf_7" else text


def find_charset_label(data: bytes) -> str:
    """The first label in a header block, a `<meta>` element or an XML declaration."""
    match = _CHARSET_LABEL.search(data, 0, _LABEL_SEARCH_BYTES)
    return match[1].decode() if match else ""


@lru_cache(maxsize=256)
def _get_codec(charset: str) -> str | None:
    """Labels come from the sender, so only text encodings are looked up: never `punycode` or `unicode_escape`."""
    charset = charset.lower()
    if charset in _NO_CHARSET_LABELS or not charset.isascii():
        return None
    encoding = webencodings.lookup(charset)
    if encoding and encoding.name not in ("replacement", "x-user-defined"):
        return _SUPERSET_CODECS.get(encoding.codec_info.name, encoding.codec_info.name)
    name = encodings.normalize_encoding(charset.removeprefix("x-").replace("windows-", "cp"))
    name = encodings.aliases.aliases.get(name, name)
    if name not in _CODEC_NAMES:
        return None
    return _SUPERSET_CODECS.get(name, name)
