"""An index of signatures: small samples of a message's words and pairs, by which its near duplicates are found."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from mailfilter.classifier.features import WORDS, ZONE_BITS, Keys, select_range

PHRASE_COUNT = WORDS.stop  # the pairs and the words are the first indices of the table
SAMPLES_PER_SIGNATURE = 2
_MAX_SIZE_RATIO = 2

type _Count = Annotated[int, msgspec.Meta(ge=1, le=1 << 20)]


class Signature(msgspec.Struct, frozen=True, array_like=True, gc=False):
    is_spam: bool
    sender_key: str
    author_address: str
    phrase_count: _Count
    required_matches: tuple[_Count, _Count]  # in each of its samples


class SignatureIndex:
    """`phrases` is sorted. `sample_numbers` says whose each is: signature n has the samples 2n and 2n + 1."""

    def __init__(
        self, signatures: Sequence[Signature], phrases: NDArray[np.uint32], sample_numbers: NDArray[np.uint32]
    ) -> None:
        if len(phrases) != len(sample_numbers) or (phrases[1:] < phrases[:-1]).any():
            raise ValueError("the phrases of the corrections are out of order")
        if (phrases >= PHRASE_COUNT).any() or (sample_numbers >= SAMPLES_PER_SIGNATURE * len(signatures)).any():
            raise ValueError("a phrase or a sample number of the corrections is out of range")
        self.signatures, self.phrases, self.sample_numbers = signatures, phrases, sample_numbers
        self._required_matches = np.array([signature.required_matches for signature in signatures], np.float64)
        self._is_indexed = np.zeros(PHRASE_COUNT, np.bool_)
        self._is_indexed[phrases] = True

    def find_matches(self, keys: Keys) -> list[Signature]:
        """The signatures of which the message is a near duplicate: the closest first, and of equals the newest."""
        all_phrases = select_range(keys, 0, PHRASE_COUNT) >> ZONE_BITS
        phrases = all_phrases.compress(self._is_indexed.take(all_phrases))
        if not len(phrases):
            return []
        starts = self.phrases.searchsorted(phrases)
        counts = self.phrases.searchsorted(phrases, "right") - starts
        ends = counts.cumsum()
        postings = (starts + counts - ends).repeat(counts) + np.arange(ends.item(-1))
        match_counts = np.bincount(self.sample_numbers.take(postings), minlength=self._required_matches.size)
        ratios = match_counts.reshape(self._required_matches.shape) / self._required_matches
        similarities = np.minimum(ratios[:, 0], ratios[:, 1])
        candidates = sorted((similarities >= 1).nonzero()[0].tolist(), key=lambda index: -similarities[index])
        return [
            signature
            for signature in map(self.signatures.__getitem__, candidates)
            if 1 / _MAX_SIZE_RATIO <= signature.phrase_count / len(all_phrases) <= _MAX_SIZE_RATIO
        ]
