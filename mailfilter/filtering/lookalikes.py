"""Keys under which names and domains that a reader would confuse are equal. They are hashed into the store."""

import re
import unicodedata
from contextlib import suppress
from functools import lru_cache

from mailfilter.classifier.normalization import fold_unicode

_MIN_MISSPELLED_LABEL_CHARS = 6  # shorter names have too many honest neighbours
_MAX_LABEL_CHARS = 63
_MAX_NAME_CHARS = 200
_ASCII_CONFUSABLES = str.maketrans("01iøłđ", "ollold", "-")
_REMARK = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|<[^<>]*>")
_WORD = re.compile(r"[^\W_]{2,}")
# A name with one of these words is a role, which many unrelated senders share.
_ROLE_WORDS = frozenset(
    """account accounting accounts admin billing contact customer department desk help helpdesk human info mail
    notification notifications office reply sales service services support team""".split()  # noqa: SIM905
)


@lru_cache(maxsize=4096)
def list_spelling_keys(registered_domain: str) -> tuple[str, ...]:
    """Two domains share a key if they look alike, or do so once a letter is deleted from either or from both."""
    label, _, suffix = registered_domain.partition(".")
    label = label[:_MAX_LABEL_CHARS]
    if label.startswith("xn--"):
        with suppress(UnicodeError):
            label = label[4:].encode().decode("punycode")
    letters = _fold_letters(label).translate(_ASCII_CONFUSABLES)
    variants = [letters]
    if len(letters) >= _MIN_MISSPELLED_LABEL_CHARS:
        variants += [letters[:index] + letters[index + 1 :] for index in range(len(letters))]
    suffix = "com" if suffix in ("co", "cm", "om") else suffix
    return tuple(dict.fromkeys(f"{_merge_letter_pairs(variant)}.{suffix}" for variant in variants))


def get_name_key(display_name: str) -> str:
    """Equal for `Jane Doe`, `Doe, Jane` and `Jane M. Doe (CEO)`; empty unless it could identify one person."""
    words = _WORD.findall(_fold_letters(_REMARK.sub(" ", display_name[:_MAX_NAME_CHARS])))
    if len(words) < 2 or not _ROLE_WORDS.isdisjoint(words):
        return ""
    return " ".join(sorted(_merge_letter_pairs(" ".join(words).translate(_ASCII_CONFUSABLES)).split()))


def _fold_letters(text: str) -> str:
    """In lower case, without accents, and with Latin letters in place of those that look like them."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", text)
    return fold_unicode("".join(letter for letter in decomposed if not unicodedata.combining(letter))).lower()


def _merge_letter_pairs(text: str) -> str:
    return text.replace("rn", "m").replace("vv", "w")
