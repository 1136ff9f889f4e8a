"""The base model's reference mail: feature keys of varied ham and spam, which take part in every site's fit.

A row has no text, and only those hashed features that several of the base model's messages share. Its weight sums
come from a base model that was fitted without the row's source, so the row behaves as unseen mail does.
"""

from compression import zstd
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from mailfilter.classifier.features import ZONE_BITS, ZONE_COUNT, ZONE_MASK, Keys
from mailfilter.classifier.margins import Floats

REFERENCE_FILE = Path(__file__).with_name("base_reference.bin")


class ReferenceMail(NamedTuple):
    messages: list[Keys]
    is_spam: NDArray[np.bool_]
    folds: NDArray[np.uint8]
    weight_sums: Floats  # by message and zone
    squared_norms: Floats  # likewise; they include the features that were dropped


class _Columns(msgspec.Struct):
    vocabulary_gaps: bytes
    key_counts: bytes
    position_gaps: bytes  # in the vocabulary; by byte plane, since the high bytes compress to almost nothing
    zones: bytes
    is_spam: bytes
    folds: bytes
    zone_sums: bytes


def serialize_reference_mail(reference: ReferenceMail) -> bytes:
    keys = np.concatenate(reference.messages)
    vocabulary, positions = np.unique(keys >> ZONE_BITS, return_inverse=True)
    position_gaps = np.diff(positions, prepend=0) % len(vocabulary)
    columns = _Columns(
        np.diff(vocabulary, prepend=0).astype("<u4").tobytes(),
        np.array([len(keys) for keys in reference.messages], "<u4").tobytes(),
        position_gaps.astype("<u4").view(np.uint8).reshape(-1, 4).T.tobytes(),
        (keys & ZONE_MASK).astype(np.uint8).tobytes(),
        reference.is_spam.tobytes(),
        reference.folds.astype(np.uint8).tobytes(),
        np.array([reference.weight_sums, reference.squared_norms], "<f2").tobytes(),
    )
    return zstd.compress(msgspec.msgpack.encode(columns), 12)


def load_reference_mail() -> ReferenceMail:
    columns = msgspec.msgpack.decode(zstd.decompress(REFERENCE_FILE.read_bytes()), type=_Columns)
    vocabulary = np.frombuffer(columns.vocabulary_gaps, "<u4").cumsum(dtype=np.uint32) << ZONE_BITS
    planes = np.frombuffer(columns.position_gaps, np.uint8).reshape(4, -1)
    position_gaps = np.stack(list(planes), axis=1).view("<u4").ravel()
    keys = vocabulary.take(position_gaps.cumsum(dtype=np.intp) % len(vocabulary))
    keys |= np.frombuffer(columns.zones, np.uint8)
    weight_sums, squared_norms = np.frombuffer(columns.zone_sums, "<f2").astype(np.float32).reshape(2, -1, ZONE_COUNT)
    return ReferenceMail(
        np.split(keys, np.frombuffer(columns.key_counts, "<u4").cumsum()[:-1]),
        np.frombuffer(columns.is_spam, np.bool_),
        np.frombuffer(columns.folds, np.uint8),
        weight_sums,
        squared_norms,
    )
