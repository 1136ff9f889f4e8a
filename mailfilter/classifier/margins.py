"""From a message's keys and the weight table to its margin:

    margin = sum(dense weights) + sum(hashed weights) / sqrt(norm_floor + squared_norm)

The margin is also taken over each span of consecutive text segments, with the header fields and a penalty, so that
ham placed around a spam does not hide it. The functions work on one message, or on a leading axis of messages.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mailfilter.classifier.features import (
    FAMILY_OF_PAGE,
    FAMILY_SCALES,
    PAGE_BITS,
    ZONE_BITS,
    ZONE_COUNT,
    ZONE_MASK,
    Keys,
    Zone,
)
from mailfilter.classifier.hyperparameters import HYPERPARAMETERS

type Floats = NDArray[np.floating[Any]]

# The first two spans are the whole text, without and with the doubtful text. They have no penalty.
_WHOLE_SPANS = [range(Zone.TEXT, Zone.DOUBTFUL_TEXT), range(Zone.TEXT, ZONE_COUNT)]
SPANS = _WHOLE_SPANS + [
    range(start, stop) for start in range(Zone.TEXT, ZONE_COUNT) for stop in range(start + 1, ZONE_COUNT + 1)
]
WHOLE_SPAN_COUNT = len(_WHOLE_SPANS)

_STARTS, _STOPS = np.array([(span.start, span.stop) for span in SPANS]).T
_ZONES = np.arange(ZONE_COUNT)[:, None]
_IS_IN_SPAN = ((_ZONES >= _STARTS) & (_ZONES < _STOPS) | (_ZONES > Zone.DENSE) & (_ZONES < Zone.TEXT)).astype(
    np.float32
)
_SQUARED_SCALE_OF_PAGE = np.append(FAMILY_SCALES[FAMILY_OF_PAGE] ** 2, 0)
_BATCH_SIZE = 256


class Margins(NamedTuple):
    """Of many messages."""

    whole: Floats
    peak: Floats  # the highest of all spans
    span_penalty: float  # the one with which `peak` was computed


def sum_by_zone(keys: Keys, weights: NDArray[Any]) -> tuple[Floats, Floats]:
    """The sum of the weights, and the squared norm, of each zone."""
    indices = keys.astype(np.intp)
    zones = indices & ZONE_MASK
    indices >>= ZONE_BITS
    weight_sums = np.bincount(zones, weights.take(indices), ZONE_COUNT)
    indices >>= PAGE_BITS
    return weight_sums, np.bincount(zones, _SQUARED_SCALE_OF_PAGE.take(indices), ZONE_COUNT)


def sum_messages_by_zone(messages: Sequence[Keys], weights: NDArray[Any]) -> tuple[Floats, Floats]:
    sums = np.empty((2, len(messages), ZONE_COUNT), np.float32)
    for index, keys in enumerate(messages):
        sums[0, index], sums[1, index] = sum_by_zone(keys, weights)
    return sums[0], sums[1]


@lru_cache
def build_span_penalties(span_penalty: float) -> Floats:
    """For each of SPANS."""
    return np.where(np.arange(len(SPANS)) < WHOLE_SPAN_COUNT, 0, span_penalty).astype(np.float32)


def compute_span_margins(weight_sums: Floats, squared_norms: Floats, span_penalty: float) -> Floats:
    """For each of SPANS, without the dense weights."""
    margins: Floats = weight_sums.astype(np.float32) @ _IS_IN_SPAN
    norms = squared_norms.astype(np.float32) @ _IS_IN_SPAN
    norms += HYPERPARAMETERS.norm_floor
    margins -= build_span_penalties(span_penalty)
    margins /= np.sqrt(norms, out=norms)
    return margins


def compute_margins(weight_sums: Floats, squared_norms: Floats, span_penalty: float) -> Margins:
    whole, peak = np.tile(weight_sums[:, Zone.DENSE].astype(np.float64), (2, 1))
    for batch in map(list, batched(range(len(whole)), _BATCH_SIZE, strict=False)):
        span_margins = compute_span_margins(weight_sums[batch], squared_norms[batch], span_penalty)
        whole[batch] += span_margins[:, :WHOLE_SPAN_COUNT].max(axis=1)
        peak[batch] += span_margins.max(axis=1)
    return Margins(whole, peak, span_penalty)


def compute_inverse_norms(squared_norms: Floats) -> Floats:
    """Of whole messages."""
    inverse_norms: Floats = (squared_norms.sum(axis=1) + HYPERPARAMETERS.norm_floor) ** -0.5
    return inverse_norms
