"""The naive Bayes-weighted linear model: each feature is scaled by its IDF and log-odds, and an SVM fits the weights.

A feature's weight is its own coefficient plus that of its pool: the features of its family that occur in about as
much ham and as much spam. A rare feature cannot show how reliable it is, but its pool can.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from mailfilter.classifier.features import (
    DENSE,
    FAMILY_OF_PAGE,
    FAMILY_SCALES,
    HASHED_FAMILIES,
    HEADER_WORDS,
    PAGE_BITS,
    TABLE_SIZE,
    ZONE_BITS,
    Keys,
)
from mailfilter.classifier.hyperparameters import Hyperparameters
from mailfilter.classifier.svm import Block, DesignMatrix, Vector, solve_svm

_BLOCK_ENTRIES = 4_000_000
_MAX_SORTED_COUNT = 30_000  # NumPy sorts 16-bit integers in linear time
_BAND_OF_COUNT = np.array([0, 1, 2, 2, 3], np.int32)  # none, one, two or three, more
_BAND_COUNT = 4
_POOL_COUNT = len(HASHED_FAMILIES) * _BAND_COUNT**2


def count_document_frequencies(messages: Sequence[Keys]) -> NDArray[np.int32]:
    """For each index of the weight table, the number of messages that have it."""
    counts = np.zeros(TABLE_SIZE, np.int32)
    for keys in messages:
        np.add.at(counts, keys >> ZONE_BITS, np.int32(1))
    return counts


class _Frequencies(NamedTuple):
    """For some features, the numbers of ham and spam messages that have each."""

    families: Vector
    in_ham: Vector
    in_spam: Vector
    ham_count: int
    spam_count: int

    def leave_one_out(self, is_spam: bool, feature_count: int) -> _Frequencies:
        """Of the first `feature_count` features."""
        return self._replace(
            families=self.families[:feature_count],
            in_ham=np.maximum(self.in_ham[:feature_count] - (not is_spam), 0),
            in_spam=np.maximum(self.in_spam[:feature_count] - is_spam, 0),
        )

    def compute_scales(self, parameters: Hyperparameters) -> Vector:
        """IDF * sqrt(1 + |log-odds|), or 0 for a feature that no message has."""
        total, log_count = self.in_ham + self.in_spam, np.float32(np.log(self.ham_count + self.spam_count + 1) + 1)
        spam_rate, ham_rate = self.in_spam / max(self.spam_count, 1), self.in_ham / max(self.ham_count, 1)
        # Robinson's smoothing, on counts as they would be with classes of equal size.
        as_spam = total * (spam_rate / np.maximum(spam_rate + ham_rate, 1e-12))
        log_odds = np.log((parameters.alpha / 2 + as_spam) / (parameters.alpha / 2 + (total - as_spam)))
        idf = (log_count - np.log1p(total)) * (2 / log_count)
        idf[self.families == HASHED_FAMILIES.index(HEADER_WORDS)] **= parameters.header_idf_power
        scales: Vector = FAMILY_SCALES.astype(np.float32).take(self.families) * idf * np.sqrt(1 + np.abs(log_odds))
        return scales * (total > 0)

    def assign_pools(self) -> Vector:
        ham_bands, spam_bands = (
            _BAND_OF_COUNT.take(counts.astype(np.intp), mode="clip") for counts in (self.in_ham, self.in_spam)
        )
        pools: Vector = (self.families * _BAND_COUNT + ham_bands) * _BAND_COUNT + spam_bands
        return pools


class TrainingSet:
    """Which features each message has, in a form that all folds of a fit share."""

    def __init__(self, messages: Sequence[Keys], is_spam: NDArray[np.bool_], inverse_norms: Vector) -> None:
        self._is_spam, self._row_scales = is_spam, inverse_norms.astype(np.float32)
        counts = count_document_frequencies(messages)[: DENSE.start]
        indices = np.flatnonzero(counts)
        # The most frequent features come first, so that the entries of a vector that are in most use share cache lines.
        self._indices = indices[np.argsort(-counts[indices].clip(max=_MAX_SORTED_COUNT).astype(np.int16), stable=True)]
        self._families = FAMILY_OF_PAGE.take(self._indices >> PAGE_BITS).astype(np.int32)
        column_of_index = np.zeros(TABLE_SIZE, np.int32)
        column_of_index[self._indices] = np.arange(len(indices))
        column_of_index[DENSE.start :] = len(indices) + np.arange(len(DENSE))
        # A feature of one message has no scale when that message is left out, so it needs no column in the SVM.
        self._column_count = int(np.count_nonzero(counts > 1))
        self._row_of_singleton = np.zeros(len(indices) - self._column_count, np.intp)
        self._dense = np.zeros((len(messages), len(DENSE)), np.float32)
        key_counts = np.array([len(keys) for keys in messages], np.intp)
        ones = np.ones(_BLOCK_ENTRIES + key_counts.max(initial=0), np.float32)
        self._blocks: list[tuple[Any, NDArray[np.intp], bool]] = []
        for rows, label in _split_into_blocks(is_spam, key_counts):
            columns = column_of_index[np.concatenate([messages[row] for row in rows]) >> ZONE_BITS]
            columns, offsets = self._extract_unshared_entries(rows, columns, np.append(0, key_counts[rows].cumsum()))
            matrix = sparse.csr_array((ones[: len(columns)], columns, offsets), (len(rows), self._column_count))
            self._blocks.append((matrix, rows, label))

    def fit_weights(self, costs: Vector, offsets: Vector, parameters: Hyperparameters) -> NDArray[np.float32]:
        """The weight table to add to the one that gave `offsets`. Messages whose cost is 0 take no part."""
        frequencies = self._count_frequencies(costs > 0)
        scales = frequencies.compute_scales(parameters)
        # On average a message's scaled vector has the norm that `margins` assumes from its families alone.
        totals = frequencies.in_ham + frequencies.in_spam
        unit = np.float32(np.sqrt(totals @ FAMILY_SCALES[self._families] ** 2 / max(totals @ scales**2, 1e-9)))
        dense_scales = np.full(len(DENSE), parameters.relation_scale, np.float32)
        dense_scales[0] = parameters.intercept_scale

        # New mail is scored with counts that it had no part in. The SVM must see each message that way too,
        # or it would rely on the features that only this message has.
        left_out = [frequencies.leave_one_out(is_spam, self._column_count) for is_spam in (False, True)]
        class_scales = [unit * each.compute_scales(parameters) for each in left_out]
        class_pools = [each.assign_pools() for each in left_out]
        pool_sums = np.zeros((len(costs), _POOL_COUNT), np.float32)
        for matrix, rows, is_spam in self._blocks:
            pool_sums[rows] = _sum_by_pool(matrix, class_scales[is_spam], class_pools[is_spam])
        pool_sums *= parameters.pooling_scale * self._row_scales[:, None]

        blocks = [Block(matrix, rows, class_scales[is_spam]) for matrix, rows, is_spam in self._blocks]
        dense = np.hstack((pool_sums, self._dense * dense_scales))
        design = DesignMatrix(blocks, self._row_scales, dense, self._column_count)
        solution = solve_svm(design, self._is_spam, costs, offsets)
        own, pooled, dense_weights = np.split(solution, [self._column_count, -len(DENSE)])
        weights = np.zeros(TABLE_SIZE, np.float32)
        coefficients = parameters.pooling_scale * pooled.take(frequencies.assign_pools())
        coefficients[: self._column_count] += own
        weights[self._indices] = unit * scales * coefficients
        weights[DENSE.start :] = dense_scales * dense_weights
        return weights

    def _extract_unshared_entries(self, rows: Vector, columns: Vector, offsets: Vector) -> tuple[Vector, Vector]:
        """Record the singletons and the dense features of a CSR block. Returns its other columns and their offsets."""
        positions = np.flatnonzero(columns >= self._column_count)
        entry_rows, entry_columns = rows[offsets.searchsorted(positions, "right") - 1], columns[positions]
        is_dense = entry_columns >= len(self._indices)
        self._dense[entry_rows[is_dense], entry_columns[is_dense] - len(self._indices)] = 1
        self._row_of_singleton[entry_columns[~is_dense] - self._column_count] = entry_rows[~is_dense]
        return np.delete(columns, positions), (offsets - positions.searchsorted(offsets)).astype(np.int32)

    def _count_frequencies(self, is_member: Vector) -> _Frequencies:
        counts = np.zeros((2, len(self._indices)), np.float32)
        for matrix, rows, is_spam in self._blocks:
            counts[int(is_spam), : self._column_count] += matrix.T @ is_member[rows].astype(np.float32)
        is_class_member = np.array([is_member & ~self._is_spam, is_member & self._is_spam])
        counts[:, self._column_count :] = is_class_member[:, self._row_of_singleton]
        return _Frequencies(self._families, counts[0], counts[1], *is_class_member.sum(axis=1).tolist())


def _split_into_blocks(is_spam: Vector, entry_counts: Vector) -> Iterator[tuple[NDArray[np.intp], bool]]:
    """Rows of one class, with about _BLOCK_ENTRIES entries at most."""
    for label in (False, True):
        rows = np.flatnonzero(is_spam == label)
        block_numbers = entry_counts[rows].cumsum() // _BLOCK_ENTRIES
        for number in np.unique(block_numbers):
            yield rows[block_numbers == number], label


def _sum_by_pool(matrix: Any, scales: Vector, pools: Vector) -> Vector:
    """For each row and pool, the sum of the scales of its features. `toarray` adds up duplicate entries."""
    entries = scales[matrix.indices], pools[matrix.indices], matrix.indptr
    sums: Vector = sparse.csr_array(entries, (matrix.shape[0], _POOL_COUNT)).toarray()
    return sums
