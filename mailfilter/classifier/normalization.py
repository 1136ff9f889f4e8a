"""Unicode normalization: map text that looks alike to one form, and separate the characters of unspaced scripts."""

import re
import unicodedata

_CONFUSABLE_TO_LATIN = dict(
    zip(
        "аеорсухіјѕһԁԛԝАВЕКМНОРСТУХІЈЅαεικνορτυχΑΒΕΖΗΙΚΜΝΟΡΤΥΧɑɡıᴀʙᴄᴅᴇɢʜɪᴊᴋʟᴍɴᴏᴘʀꜱᴛᴜᴠᴡʏᴢꜰ",
        "aeopcyxijshdqwABEKMHOPCTYXIJSaeikvoptuxABEZHIKMNOPTYXagiabcdeghijklmnoprstuvwyzf",
        strict=True,
    )
)
_TO_LATIN = str.maketrans(_CONFUSABLE_TO_LATIN)
_TO_LOWER = str.maketrans({letter: letter.casefold() for letter in _CONFUSABLE_TO_LATIN})
_CONFUSABLES = "".join(_CONFUSABLE_TO_LATIN)
_find_confusable = re.compile(f"[{_CONFUSABLES}]").search
_COULD_BE_LATIN = re.compile(rf"\b(?=[A-Za-z\d]*[{_CONFUSABLES}])[A-Za-z\d{_CONFUSABLES}]+\b")
_find_latin = re.compile("[A-Za-z]").search
_NON_ASCII = re.compile(r"([^\x00-\x7f][^\x00-\x7f]*)")
# Thai, Lao, Myanmar, Khmer, kana and Han: with each character a word, word pairs become bigrams.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\U00020000-\U0003ffff]")
_INVISIBLE = re.compile("[\u0300-\u036f\u115f\u1160\u180b-\u180f\u20d0-\u20ff\ufe00-\ufe0f\ufffd]")
_MAX_CACHED_REPLACEMENTS = 50_000
_SPACE_RUN = re.compile(rb"  ++")
_CONTROLS_TO_SPACE = bytes.maketrans(bytes(range(32)), b" " * 32)


class _Replacements(dict[int, str]):
    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if category in ("Cf", "Cs") or _INVISIBLE.match(character):
            replacement = ""
        elif category[0] in "PZC":
            replacement = "'" if character in "‘’" else " "
        elif category[0] == "S" or _UNSPACED.match(character):
            replacement = f" {character} "
        else:
            replacement = character if character in _CONFUSABLE_TO_LATIN else character.casefold()
        if len(self) < _MAX_CACHED_REPLACEMENTS:
            self[code] = replacement
        return replacement


_REPLACEMENTS = _Replacements({code: chr(code) for code in range(128)})


def normalize_text(text: str) -> bytes:
    """Folded, in UTF-8, with single spaces."""
    text = text.replace("\xa0", " ")  # often all that is not ASCII
    folded = (text if text.isascii() else fold_unicode(text)).encode()
    return _SPACE_RUN.sub(b" ", folded.translate(_CONTROLS_TO_SPACE)).strip()


def fold_unicode(text: str) -> str:
    """Replace styled letters and confusables, drop invisible marks, and lower the case of non-ASCII letters."""
    # Most such text is nearly all ASCII, so the other runs are extracted, folded in one call, and reinserted.
    pieces = _NON_ASCII.split(unicodedata.normalize("NFC", text))
    if len(pieces) == 1:
        return pieces[0]
    non_ascii_text = unicodedata.normalize("NFKC", "\0".join(pieces[1::2])).translate(_REPLACEMENTS)
    pieces[1::2] = non_ascii_text.split("\0")
    return (
        _replace_confusables("".join(pieces)).translate(_TO_LOWER)
        if _find_confusable(non_ascii_text)
        else "".join(pieces)
    )


def _replace_confusables(text: str) -> str:
    """A word of confusables alone is kept as Russian or Greek, unless `text` is mostly Latin."""
    mostly_latin = len(text.translate(_TO_LATIN).encode()) < 1.1 * len(text)

    def replace_word(word: re.Match[str]) -> str:
        return word[0].translate(_TO_LATIN) if mostly_latin or _find_latin(word[0]) else word[0]

    return _COULD_BE_LATIN.sub(replace_word, text)
