"""From a message to its feature keys.

The header fields and the text are joined in one buffer, so that a few NumPy calls hash all of them.
"""

from bisect import bisect_left
from string import ascii_lowercase, ascii_uppercase, digits

import numpy as np
from numpy.typing import NDArray

from mailfilter.classifier.features import (
    DOUBTFUL_SEGMENT_COUNT,
    HEADER_WORDS,
    INTERCEPT,
    LENGTHS,
    NGRAMS,
    PAIRS,
    RELATIONS,
    SEGMENT_COUNT,
    WORDS,
    ZONE_BITS,
    ZONE_COUNT,
    ZONE_MASK,
    Keys,
    Zone,
)
from mailfilter.classifier.header_fields import encode_fields, select_headers
from mailfilter.classifier.normalization import normalize_text
from mailfilter.classifier.relations import Relation, find_relations
from mailfilter.mail.content import Content

MAX_TEXT_BYTES = 16_000
_MAX_DOUBTFUL_BYTES = 8000
_MAX_SUBJECT_CHARS = 200
_MAX_WORD_BYTES = 48  # as reported; a word is hashed by its first 16
_NGRAM_HEAD_BYTES, _NGRAM_TAIL_BYTES = 2000, 800
_MIN_SEGMENT_BYTES = 64
_WINDOW_COUNT = 4

_LOWER_CASE = bytes.maketrans(f"{ascii_uppercase}{digits}".encode(), f"{ascii_lowercase}{'0' * 10}".encode())
_WORD_BYTES = bytes(byte if byte >= 128 or chr(byte).isalnum() else 0 for byte in _LOWER_CASE)
_PREFIX_MASKS = np.array([[255] * count + [0] * (16 - count) for count in range(17)], np.uint8).view("<u8")
_ZONES = np.arange(ZONE_COUNT, dtype=np.uint8)
_LENGTH_BOUNDS = np.geomspace(25, 6400, len(LENGTHS) - 1).tolist()
_DENSE_KEYS = [index << ZONE_BITS for index in (INTERCEPT, *LENGTHS)]
_RELATION_KEYS = [RELATIONS[relation] << ZONE_BITS for relation in Relation]

# Zero-dimensional arrays, since NumPy converts a Python number anew in every call.
_HEAD_MULTIPLIER, _TAIL_MULTIPLIER, _MIX_MULTIPLIER, _MIX_SHIFT = (
    np.array(number, np.uint64) for number in (0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93, 29)
)
_NGRAM_MULTIPLIER, _NGRAM_SHIFT, _ZONE_SHIFT, _ZONE_MASK = (
    np.array(number, np.uint32) for number in (0x9E3779B1, 33 - len(NGRAMS).bit_length(), ZONE_BITS, ZONE_MASK)
)


def _build_key_layout(text_family: range) -> NDArray[np.uint32]:
    """For each zone, a mask and a pattern: `hash & mask ^ pattern` is the key. Each header zone has its own salt."""
    layout = []
    for zone in range(ZONE_COUNT):
        family, salt = (text_family, 0) if zone >= Zone.SUBJECT_TEXT else (HEADER_WORDS, zone * 21_911)
        layout.append(((len(family) - 1) << ZONE_BITS, family[salt] << ZONE_BITS | zone))
    return np.array(layout, np.uint32).T


_KEY_LAYOUTS = np.stack([_build_key_layout(WORDS), _build_key_layout(PAIRS)], axis=1)
_NGRAM_PATTERNS = _build_key_layout(NGRAMS)[1].copy()


class TokenizedMessage:
    """The features of one message, and the words that they stand for."""

    keys: Keys
    word_keys: Keys  # one for each word, in order, with repeats
    relations: list[Relation]

    def __init__(self, content: Content) -> None:
        headers = select_headers(content)
        subject = normalize_text(content.subject[:_MAX_SUBJECT_CHARS])
        text = _sample_text(content.text, MAX_TEXT_BYTES)
        doubtful_text = _sample_text(content.doubtful_text, _MAX_DOUBTFUL_BYTES) if content.doubtful_text else b""
        fields = [*encode_fields(content, headers), subject, subject]
        zone_lengths = [len(field) + 1 for field in fields] + _split_length(len(text), SEGMENT_COUNT)
        zones = _ZONES.repeat(zone_lengths + _split_length(len(doubtful_text) + 1, DOUBTFUL_SEGMENT_COUNT))
        joined = b" ".join([*fields, text, doubtful_text])
        text_start = len(joined) - len(subject) - len(text) - len(doubtful_text) - 3

        self._buffer = buffer = joined.translate(_WORD_BYTES) + bytes(16)
        is_in_word = np.frombuffer(buffer, np.uint8).astype(np.bool_)
        edges = (is_in_word[1:] != is_in_word[:-1]).nonzero()[0] + 1
        self._starts, self._ends = starts, ends = edges[::2].copy(), edges[1::2]
        word_and_pair_keys = _hash_words_and_pairs(buffer, starts, ends - starts, zones.take(starts))
        self.word_keys = word_and_pair_keys[0]

        visible_end = len(joined) - len(doubtful_text) - 1
        self.relations = find_relations(content, headers, joined[text_start:visible_end].lower())
        dense_keys = _DENSE_KEYS[: bisect_left(_LENGTH_BOUNDS, visible_end - text_start) + 2]
        dense_keys += [_RELATION_KEYS[relation] for relation in self.relations]
        head_end = text_start + _NGRAM_HEAD_BYTES
        ngram_keys = _hash_ngrams(joined[text_start:head_end], zones[text_start:])
        key_arrays = [word_and_pair_keys, ngram_keys, np.array(dense_keys, np.uint32)]
        if visible_end > head_end:
            tail_start = max(head_end, visible_end - _NGRAM_TAIL_BYTES)
            key_arrays.append(_hash_ngrams(joined[tail_start:visible_end], zones[tail_start:]))
        self.keys = _drop_repeats(np.concatenate(key_arrays, axis=None))

    def get_word(self, word_index: int) -> str:
        """A word of a header field has the field's name in front: `from:bank`."""
        start = self._starts.item(word_index)
        end = min(self._ends.item(word_index), start + _MAX_WORD_BYTES)
        word, zone = self._buffer[start:end].decode("utf-8", "ignore"), self.word_keys.item(word_index) & ZONE_MASK
        return word if zone >= Zone.SUBJECT_TEXT else f"{Zone(zone).name.lower().replace('_', '-')}:{word}"


def _sample_text(text: str, max_bytes: int) -> bytes:
    if len(text) > max_bytes:
        text = " ".join(_select_windows(" ".join(text.split()), max_bytes))
    return b" ".join(_select_windows(normalize_text(text), max_bytes))


def _select_windows[Text: (str, bytes)](text: Text, max_length: int) -> list[Text]:
    """All of `text` if it fits, or else evenly spaced windows that include its start and its end."""
    if len(text) <= max_length:
        return [text]
    length = max_length // _WINDOW_COUNT - 1
    starts = [(len(text) - length) * index // (_WINDOW_COUNT - 1) for index in range(_WINDOW_COUNT)]
    return [text[start : start + length] for start in starts]


def _split_length(length: int, segment_count: int) -> list[int]:
    """The byte counts of the segments of a text."""
    segment_bytes = max(_MIN_SEGMENT_BYTES, length // segment_count + 1)
    full_count, rest = divmod(length, segment_bytes)
    return [segment_bytes] * full_count + [rest] + [0] * (segment_count - full_count - 1)


def _hash_words_and_pairs(
    buffer: bytes, starts: NDArray[np.intp], lengths: NDArray[np.intp], zones: NDArray[np.uint8]
) -> Keys:
    """Two rows: the key of each word, and that of its pair with the word before."""
    windows: NDArray[np.void] = np.ndarray((len(buffer) - 15,), "V16", buffer, 0, (1,))
    halves = windows[starts].view("<u8")
    halves &= _PREFIX_MASKS.take(lengths, axis=0, mode="clip").ravel()
    hashes = np.zeros((2, len(starts)), np.uint64)
    words, pairs = hashes[0], hashes[1]
    np.multiply(halves[::2], _HEAD_MULTIPLIER, words)
    words += halves[1::2] * _TAIL_MULTIPLIER
    words ^= words >> _MIX_SHIFT
    words *= _MIX_MULTIPLIER
    np.multiply(words[:-1], _HEAD_MULTIPLIER, pairs[1:])
    pairs += words
    layouts = _KEY_LAYOUTS.take(zones, axis=2, mode="clip")
    keys: Keys = hashes.view("<u4")[:, 1::2] & layouts[0]
    keys ^= layouts[1]
    return keys


def _hash_ngrams(text: bytes, zones: NDArray[np.uint8]) -> Keys:
    """One key for every four consecutive bytes, in the zone of the last."""
    count = max(len(text) - 3, 0)
    keys: Keys = np.ndarray((count,), "<u4", text.translate(_LOWER_CASE), 0, (1,)).copy()
    keys *= _NGRAM_MULTIPLIER
    keys >>= _NGRAM_SHIFT
    keys <<= _ZONE_SHIFT
    keys ^= _NGRAM_PATTERNS.take(zones[3 : count + 3])
    return keys


def _drop_repeats(keys: Keys) -> Keys:
    """Each index once, with its first zone."""
    keys.sort()
    is_first = np.empty(len(keys), np.bool_)
    is_first[0] = True
    np.greater(keys[1:] ^ keys[:-1], _ZONE_MASK, out=is_first[1:])
    return keys.compress(is_first)
