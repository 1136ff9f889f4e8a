"""The layout of the `weighted` classifier's features.

A message is a sorted array of keys, one for each distinct feature: `index << ZONE_BITS | zone`. The index addresses
the weight table. The zone is the first header field or text segment in which the feature occurs.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from mailfilter.classifier.hyperparameters import HYPERPARAMETERS

# Raise this with any change to the keys of a message, and rebuild the base model. Older models are then refitted.
FEATURES_VERSION = 4

type Keys = NDArray[np.uint32]

# Each hashed family has a range of indices whose size is a power of two that divides its start.
PAGE_BITS = 18
PAIRS = range(0, 4 << PAGE_BITS)
WORDS = range(PAIRS.stop, 6 << PAGE_BITS)
NGRAMS = range(WORDS.stop, 7 << PAGE_BITS)
HEADER_WORDS = range(NGRAMS.stop, 8 << PAGE_BITS)
HASHED_FAMILIES = (PAIRS, WORDS, NGRAMS, HEADER_WORDS)
# The dense features are not hashed, and not divided by the message's norm.
DENSE = range(HEADER_WORDS.stop, HEADER_WORDS.stop + 64)
INTERCEPT = DENSE.start
LENGTHS = range(INTERCEPT + 1, INTERCEPT + 15)
RELATIONS = range(LENGTHS.stop, DENSE.stop)
TABLE_SIZE = DENSE.stop

FAMILY_OF_PAGE = np.repeat(np.arange(len(HASHED_FAMILIES)), [len(family) >> PAGE_BITS for family in HASHED_FAMILIES])
FAMILY_SCALES = np.array([HYPERPARAMETERS.pair_scale, 1, HYPERPARAMETERS.ngram_scale, HYPERPARAMETERS.header_scale])

SEGMENT_COUNT, DOUBTFUL_SEGMENT_COUNT = 26, 8
ZONE_BITS = 6
ZONE_MASK = (1 << ZONE_BITS) - 1


class Zone(IntEnum):
    DENSE = 0
    FROM = 1
    REPLY_TO = 2
    MESSAGE_ID = 3
    TO = 4
    LIST = 5
    MAILER = 6
    HEADERS = 7  # the order of the field names
    PART = 8
    LINK = 9
    SUBJECT = 10
    SUBJECT_TEXT = 11  # the subject again, in the families of the text
    TEXT = 12  # the first of SEGMENT_COUNT segments
    DOUBTFUL_TEXT = TEXT + SEGMENT_COUNT  # the first of DOUBTFUL_SEGMENT_COUNT


ZONE_COUNT = Zone.DOUBTFUL_TEXT + DOUBTFUL_SEGMENT_COUNT


def select_range(keys: Keys, start: int, stop: int) -> Keys:
    """The keys with `start <= index < stop`."""
    first, last = keys.searchsorted(np.array((start << ZONE_BITS, stop << ZONE_BITS), np.uint32)).tolist()
    return keys[first:last]
