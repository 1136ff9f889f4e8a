"""A linear SVM with squared hinge loss, solved by Newton steps (Keerthi and DeCoste, 2005).

scikit-learn's LinearSVC has no margin offset, which a fit on top of the base model needs, and it copies its input
at 16 bytes an entry. Here all folds share binary sparse blocks of 4 bytes an entry, with the scales beside them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Vector = NDArray[Any]

_MAX_NEWTON_STEPS = 15
_MAX_CONJUGATE_GRADIENT_STEPS = 8
_GRADIENT_TOLERANCE = 1e-6  # of the squared gradient, relative to the first
_RESIDUAL_TOLERANCE = 0.02
_STEP_LENGTHS = (1, 0.5, 0.25, 0.1)
_MAX_COPIED_ENTRIES = 12_000_000


class Block(NamedTuple):
    matrix: Any  # a SciPy CSR array
    rows: NDArray[np.intp]  # the indices of its rows in the design matrix
    column_scales: Vector


class DesignMatrix(NamedTuple):
    """The scaled sparse blocks, followed by the dense columns."""

    blocks: Sequence[Block]
    row_scales: Vector
    dense: Vector
    sparse_width: int

    def multiply_vector(self, weights: Vector) -> Vector:
        product = np.zeros_like(self.row_scales)
        for matrix, rows, column_scales in self.blocks:
            product[rows] = matrix @ (column_scales * weights[: self.sparse_width])
        product *= self.row_scales
        product += self.dense @ weights[self.sparse_width :]
        return product

    def multiply_transposed(self, values: Vector) -> Vector:
        product, scaled = np.zeros(self.sparse_width + self.dense.shape[1], np.float32), self.row_scales * values
        for matrix, rows, column_scales in self.blocks:
            product[: self.sparse_width] += column_scales * (matrix.T @ scaled[rows])
        product[self.sparse_width :] = values @ self.dense
        return product

    def drop_inactive_rows(self, is_active: Vector) -> DesignMatrix:
        """Returns the matrix unchanged where the copy would take too much memory."""
        selections = [np.flatnonzero(is_active[block.rows]) for block in self.blocks]
        pairs = list(zip(self.blocks, selections, strict=True))
        if sum(np.diff(block.matrix.indptr)[rows].sum() for block, rows in pairs) > _MAX_COPIED_ENTRIES:
            return self
        blocks = [
            Block(block.matrix[rows], block.rows[rows], block.column_scales) for block, rows in pairs if len(rows)
        ]
        return self._replace(blocks=blocks)


def solve_svm(design: DesignMatrix, is_spam: Vector, costs: Vector, offsets: Vector) -> Vector:
    """The weights w that minimize |w|²/2 + sum(costs * max(0, 1 - y * (offsets + design @ w))²)."""
    targets, costs = np.where(is_spam, 1, -1).astype(np.float32), costs.astype(np.float32)
    weights = np.zeros(design.sparse_width + design.dense.shape[1], np.float32)
    margins = offsets.astype(np.float32)

    def compute_loss(weights: Vector, margins: Vector) -> float:
        return float(weights @ weights / 2 + costs @ np.maximum(1 - targets * margins, 0) ** 2)

    first_gradient_norm = 0.0
    for _ in range(_MAX_NEWTON_STEPS):
        curvatures = 2 * costs * (targets * margins <= 1)
        active = design.drop_inactive_rows(curvatures > 0)
        gradient = weights + active.multiply_transposed(curvatures * (margins - targets))
        first_gradient_norm = first_gradient_norm or float(gradient @ gradient)
        if gradient @ gradient <= _GRADIENT_TOLERANCE * first_gradient_norm:
            break
        step = _solve_newton_step(active, curvatures, gradient)
        del active
        change = design.multiply_vector(step)
        length = min(_STEP_LENGTHS, key=lambda length: compute_loss(weights + length * step, margins + length * change))
        weights += length * step
        margins += length * change
    return weights


def _solve_newton_step(design: DesignMatrix, curvatures: Vector, gradient: Vector) -> Vector:
    """A few conjugate gradient steps towards `hessian @ step = -gradient`."""
    step = np.zeros_like(gradient)
    residual = -gradient
    direction = residual.copy()
    residual_norm = first_residual_norm = residual @ residual
    for _ in range(_MAX_CONJUGATE_GRADIENT_STEPS):
        hessian_product = design.multiply_transposed(curvatures * design.multiply_vector(direction))
        hessian_product += direction
        length = residual_norm / (direction @ hessian_product)
        step += length * direction
        residual -= length * hessian_product
        residual_norm, previous_norm = residual @ residual, residual_norm
        if residual_norm < _RESIDUAL_TOLERANCE * first_residual_norm:
            break
        direction *= residual_norm / previous_norm
        direction += residual
    return step
