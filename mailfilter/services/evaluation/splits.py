"""Stratified splits into training, validation and test samples."""

from collections.abc import Sequence
from enum import StrEnum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mailfilter.classifier.samples import Sample, get_labels
from mailfilter.core.errors import InputError

type Indices = NDArray[np.intp]

_HELD_OUT_FRACTION = 0.1
_MIN_KFOLD_CLASS_SIZE = 4


class SplitMethod(StrEnum):
    RANDOM = auto()
    TIME = auto()
    KFOLD = auto()


class SplitOptions(NamedTuple):
    method: SplitMethod
    fold_count: int
    seed: int


class Split(NamedTuple):
    """The tested model is fitted on `train` and `validation`; the learning curve is measured on `validation`."""

    train: Indices
    validation: Indices
    test: Indices


def make_splits(samples: Sequence[Sample], given_test_count: int, options: SplitOptions) -> list[Split]:
    """The last `given_test_count` samples are the user's own test set."""
    count, labels = len(samples) - given_test_count, get_labels(samples)
    order = np.array(sorted(range(count), key=lambda index: samples[index].key), np.intp)
    if options.method is SplitMethod.TIME:
        order = order[np.argsort([samples[index].sent for index in order.tolist()], kind="stable")]
    else:
        order = np.random.default_rng(options.seed).permutation(order)
    if given_test_count:
        train, validation = _hold_out(labels, order, part_count=1)
        return [Split(train, validation, np.arange(count, len(samples)))]
    if options.method is not SplitMethod.KFOLD:
        return [Split(*_hold_out(labels, order, part_count=2))]
    classes = _group_by_class(labels, order, max(options.fold_count, _MIN_KFOLD_CLASS_SIZE))
    splits = []
    for fold in range(options.fold_count):
        test = np.concatenate([members[fold :: options.fold_count] for members in classes])
        train, validation = _hold_out(labels, order[~np.isin(order, test)], part_count=1)
        splits.append(Split(train, validation, test))
    return splits


def _group_by_class(labels: NDArray[np.bool_], order: Indices, min_count: int) -> list[Indices]:
    ham, spam = (order[labels[order] == is_spam] for is_spam in (False, True))
    if min(len(ham), len(spam)) < min_count:
        raise InputError(f"this split needs {min_count} each of ham and spam; there are {len(ham)} and {len(spam)}")
    return [ham, spam]


def _hold_out(labels: NDArray[np.bool_], order: Indices, part_count: int) -> list[Indices]:
    """The remainder, then `part_count` parts from the end of each class."""
    parts_by_class = []
    for members in _group_by_class(labels, order, part_count + 1):
        size = max(round(len(members) * _HELD_OUT_FRACTION), 1)
        parts_by_class.append(np.split(members, [len(members) - size * step for step in range(part_count, 0, -1)]))
    return [np.concatenate(parts) for parts in zip(*parts_by_class, strict=True)]
