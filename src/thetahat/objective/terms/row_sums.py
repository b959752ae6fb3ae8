"""The log-likelihood of a sample, with its gradient and Hessian: kernels applied to rows, and added."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from thetahat.aliases import Array
from thetahat.data.sample import Part, Sample
from thetahat.data.ties import collapse_ties
from thetahat.kernels.runners.kernel import BoundSums
from thetahat.kernels.runners.threads import spread
from thetahat.objective.layout import Layout
from thetahat.objective.terms.term import unpack

Objective = Callable[[Array, Array], Array]

PIECE = 32_768  # rows of a regression that one thread adds up
BLOCK = 4096  # rows of a wide design that stay in cache together
WIDE = 20  # columns; a narrower design takes longer blocks
SHORT = 256  # rows whose arithmetic costs less than the calls that would add them up alone
STRIP = 256  # rows in one product: too few for BLAS to start threads, which would fight with ours


def bind(layout: Layout, constants: Array, sample: Sample) -> Objective:
    """The objective of rows that are in memory."""
    if layout.regressed:
        pieces: list[Objective] = [Regression(layout, constants, part) for part in sample.parts]
    else:
        pieces = [_plain(layout, constants, part) for part in sample.parts]
    if len(pieces) == 1:
        return pieces[0]
    return lambda theta, which: np.add.reduce([piece(theta, which) for piece in pieces])


def _plain(layout: Layout, constants: Array, part: Part) -> Objective:
    if layout.model.discrete or part.kind != "exact":
        part = collapse_ties(part)
    weighted = "weights" in part.columns
    columns = [part.columns[name] for name in layout.column_names(part.kind) + ["weights"] * weighted]
    sums = BoundSums(layout.sum_kernel(part.kind, weighted), columns, part.offsets, constants, part.nobs)
    if len(part.nobs) == 1 or part.nobs.all():
        return sums
    # A group with no rows of this kind adds nothing, even where a coefficient of its empty sums is infinite.
    return lambda theta, which: np.where(part.nobs[which, None] > 0, sums(theta, which), 0.0)


def _product(left: Array, right: Array) -> Array:
    """`left @ right.T` in the last two axes. Long rows are multiplied strip by strip, in one call."""
    if left.ndim > 2 or left.shape[1] % STRIP or not 16 < len(left) * len(right) < 2500:
        return left @ right.swapaxes(-1, -2)
    left, right = (matrix.reshape(len(matrix), -1, STRIP) for matrix in (left, right))
    return np.matmul(left.transpose(1, 0, 2), right.transpose(1, 2, 0)).sum(axis=0)


class Regression:
    """The kernel gives derivatives in each row's linear predictors, and BLAS applies the designs, block by block."""

    def __init__(self, layout: Layout, constants: Array, part: Part) -> None:
        self.part, self.constants, self.scalars = part, constants, len(layout.theta)
        self.columns = [part.columns[name] for name in layout.column_names(part.kind)]
        self.designs = [part.columns[f"design:{name}"] for name in layout.regressed]
        self.offsets = [part.columns.get(f"offset:{name}") for name in layout.regressed]
        self.weights, self.sizes = part.columns.get("weights"), np.diff(part.offsets)
        self.kernel = layout.row_kernel(part.kind)
        self.run = self.kernel.runner(len(self.columns[0]))
        ends = np.cumsum([0] + [1] * self.scalars + [len(design) for design in self.designs]).tolist()
        self.slots = [slice(first, last) for first, last in pairwise(ends)]
        self.size = ends[-1]
        self.above = np.arange(self.size)[:, None] <= np.arange(self.size)

    def _inputs(self, theta: Array, rows: slice | Array) -> tuple[list[Array], list[Array]]:
        """The kernel's columns for some rows, and for each slot the matrix, (..., coordinates, rows), that it scales.

        With a row of `theta` for each of many runs, `rows` is a matrix with a row of row numbers for each.
        """
        columns = [column[rows] for column in self.columns]
        matrices = [np.ones_like(columns[0])[..., None, :]] * self.scalars
        for design, offset, slot in zip(self.designs, self.offsets, self.slots[self.scalars :], strict=True):
            matrices.append(design[:, rows] if isinstance(rows, slice) else design.take(rows, axis=1).swapaxes(0, 1))
            predictor = (theta[..., None, slot] @ matrices[-1])[..., 0, :]
            columns.append(predictor if offset is None else predictor + offset[rows])
        return columns, matrices

    def _terms(self, theta: Array, member: int, rows: slice) -> tuple[Array, list[Array]]:
        columns, matrices = self._inputs(theta, rows)
        return self.run(np.concatenate((theta[: self.scalars], self.constants[member])), columns), matrices

    def row_scores(self, theta: Array) -> Array:
        """Each row's gradient in the coordinates."""
        terms, matrices = self._terms(theta, 0, slice(None))
        return np.concatenate([matrix * terms[1 + i] for i, matrix in enumerate(matrices)]).T

    def _accumulate(self, total: Array, terms: Array, matrices: Sequence[Array]) -> None:
        """Add the rows' terms to the value, the gradient and the upper half of the Hessian."""
        value, gradient, hessian = unpack(total, self.size)
        value += terms[0].sum(axis=-1)
        second = iter(terms[1 + len(self.slots) :, ..., None, :])
        for i, (left, slot) in enumerate(zip(matrices, self.slots, strict=True)):
            gradient[..., slot] += (left @ terms[1 + i, ..., None])[..., 0]
            for right, other in zip(matrices[i:], self.slots[i:], strict=True):
                hessian[..., slot, other] += _product(left * next(second), right)

    def _add_piece(self, theta: Array, member: int, first: int) -> Array:
        total, last = np.zeros(1 + self.size + self.size**2), min(first + PIECE, self.part.offsets[member + 1])
        length = BLOCK * min(max(WIDE // self.size, 1), 3)
        for start in range(first, last, length):
            rows = slice(start, min(start + length, last))
            terms, matrices = self._terms(theta, member, rows)
            if self.weights is not None:
                terms *= self.weights[rows]
            self._accumulate(total, terms, matrices)
        return total

    def _add_side_by_side(self, theta: Array, which: Array) -> Array:
        """Many short runs in one call of NumPy. Rows that pad a shorter group count for nothing."""
        steps = np.arange(self.sizes[which].max())
        real = steps < self.sizes[which, None]
        rows = np.where(real, self.part.offsets[which, None] + steps, 0)
        columns, matrices = self._inputs(theta, rows)
        scalars = np.concatenate((theta[:, : self.scalars], self.constants[which]), axis=1)
        terms = np.empty((len(self.kernel.outputs), *rows.shape))
        for j, term in enumerate(self.kernel.numpy(*scalars.T[..., None], *columns)):
            terms[j] = term if self.weights is None else term * self.weights[rows]
        terms[:, ~real], total = 0, np.zeros((len(theta), 1 + self.size + self.size**2))
        self._accumulate(total, terms, matrices)
        return total

    def __call__(self, theta: Array, which: Array) -> Array:
        out, alone = np.zeros((len(theta), 1 + self.size + self.size**2)), list(range(len(theta)))
        if len(theta) > 3 and (together := self.sizes[which] <= SHORT).any():
            short, alone = np.flatnonzero(together), np.flatnonzero(~together).tolist()
            width = 2 * BLOCK // max(self.sizes[which[short]].max(), 1)
            for runs in np.split(short, range(width, len(short), width)):
                out[runs] = self._add_side_by_side(theta[runs], which[runs])
        for k in alone:
            add = partial(self._add_piece, theta[k], which[k])
            first, last = self.part.offsets[which[k] : which[k] + 2].tolist()
            out[k] = add(first) if last - first <= PIECE else sum(spread(add, range(first, last, PIECE)))
        hessian = unpack(out, self.size)[2]
        hessian[:] = np.where(self.above, hessian, hessian.swapaxes(1, 2))
        return out
