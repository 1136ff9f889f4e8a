"""Make near duplicates of corrected messages take their label, without a refit.

One message barely moves a model fitted on thousands, and forcing it to would also move its sender's other mail.
So each correction gets a signature of two samples: the phrases that are not common in the other class, and those of
its first half, since a footer alone may be uncommon. A message of similar size that has most of both matches.
"""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mailfilter.classifier.features import ZONE_BITS, ZONE_MASK, select_range
from mailfilter.classifier.model import Model
from mailfilter.classifier.signatures import PHRASE_COUNT, Signature, SignatureIndex
from mailfilter.classifier.vectorizer import TokenizedMessage
from mailfilter.classifier.weighted_model import WeightedModel
from mailfilter.mail.content import extract_content
from mailfilter.mail.message import Message

MAX_CORRECTIONS = 1000
_SAMPLE_SIZE = 40
_MIN_DISTINCTIVE_PHRASES = 12
_REQUIRED_SHARE = 0.55
_REQUIRED_SHARE_OF_COMMON = 0.9  # where too few phrases are distinctive

type _Phrases = NDArray[np.uint32]


class Correction(NamedTuple):
    is_spam: bool
    sender_key: str
    author_address: str
    phrases: _Phrases
    opening_sample: _Phrases


def build_correction(message: Message, is_spam: bool, sender_key: str = "") -> Correction:
    """Independent of any model, so the caller may cache the result."""
    content = extract_content(message)
    keys = select_range(TokenizedMessage(content).keys, 0, PHRASE_COUNT)
    phrases, zones = keys >> ZONE_BITS, keys & ZONE_MASK
    opening = phrases[zones <= np.median(zones)] if len(keys) else phrases
    return Correction(is_spam, sender_key, content.author.address, phrases, _sample_phrases(opening).copy())


def replace_corrections(model: Model, corrections: Sequence[Correction]) -> Model:
    """`model` with an index of exactly `corrections`, which are ordered newest first."""
    if not isinstance(model, WeightedModel):
        return model
    is_common = np.zeros((2, PHRASE_COUNT), np.uint8)
    if model.common_phrases is not None:
        is_common = np.unpackbits(model.common_phrases, axis=1)
    signatures: list[Signature] = []
    samples: list[_Phrases] = []
    for is_spam, sender_key, author_address, phrases, opening_sample in corrections[:MAX_CORRECTIONS]:
        if not len(phrases):
            continue
        distinctive = phrases.compress(is_common[int(not is_spam)].take(phrases) == 0)
        if len(distinctive) >= _MIN_DISTINCTIVE_PHRASES:
            sample, share = _sample_phrases(distinctive), _REQUIRED_SHARE
        else:
            sample, share = _sample_phrases(phrases), _REQUIRED_SHARE_OF_COMMON
        required_matches = math.ceil(share * len(sample)), math.ceil(_REQUIRED_SHARE * len(opening_sample))
        signatures.append(Signature(is_spam, sender_key, author_address, len(phrases), required_matches))
        samples += sample, opening_sample
    if not signatures:
        return copy.replace(model, corrections=None)
    all_phrases = np.concatenate(samples)
    sample_numbers = np.arange(len(samples), dtype=np.uint32).repeat([len(sample) for sample in samples])
    order = all_phrases.argsort(stable=True)
    return copy.replace(model, corrections=SignatureIndex(signatures, all_phrases[order], sample_numbers[order]))


def _sample_phrases(phrases: _Phrases) -> _Phrases:
    """The phrases are in the order of their hashes, so a stride gives a random sample."""
    return phrases[:: len(phrases) // _SAMPLE_SIZE + 1]
