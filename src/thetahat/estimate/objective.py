"""The log-likelihood of a sample, with its gradient and Hessian: kernels applied to rows, and added."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from thetahat.aliases import Array
from thetahat.data.sample import Part, Sample, collapse_ties
from thetahat.estimate.layout import Layout
from thetahat.kernels.kernel import BoundSums
from thetahat.kernels.threads import spread

Objective = Callable[[Array, Array], Array]

PIECE = 32_768  # rows of a regression that one thread adds up
BLOCK = 4096  # rows that stay in cache together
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
    """`left @ right.T`, as one call that multiplies strip by strip."""
    if left.shape[1] % STRIP or not 16 < len(left) * len(right) < 2500:
        return left @ right.T
    left, right = (matrix.reshape(len(matrix), -1, STRIP) for matrix in (left, right))
    return np.matmul(left.transpose(1, 0, 2), right.transpose(1, 2, 0)).sum(axis=0)


class Regression:
    """The kernel gives derivatives in each row's linear predictors, and BLAS applies the designs, block by block."""

    def __init__(self, layout: Layout, constants: Array, part: Part) -> None:
        self.part, self.constants, self.scalars = part, constants, len(layout.theta)
        self.columns = [part.columns[name] for name in layout.column_names(part.kind)]
        self.designs = [part.columns[f"design:{name}"] for name in layout.regressed]
        self.offsets = [part.columns.get(f"offset:{name}") for name in layout.regressed]
        self.run = layout.row_kernel(part.kind).runner(len(self.columns[0]))
        ends = np.cumsum([0] + [1] * self.scalars + [len(design) for design in self.designs])
        self.slots = [slice(first, last) for first, last in zip(ends[:-1], ends[1:], strict=True)]
        self.size = int(ends[-1])

    def row_terms(self, theta: Array, member: int, rows: slice) -> Array:
        """The kernel's outputs for some rows."""
        predictors = []
        for design, offset, slot in zip(self.designs, self.offsets, self.slots[self.scalars :], strict=True):
            predictor = theta[slot] @ design[:, rows]
            predictors.append(predictor if offset is None else predictor + offset[rows])
        scalars = np.concatenate((theta[: self.scalars], self.constants[member]))
        return self.run(scalars, [*(column[rows] for column in self.columns), *predictors])

    def _matrices(self, rows: slice) -> Sequence[Array]:
        ones = np.ones((1, rows.stop - rows.start))
        return [ones] * self.scalars + [design[:, rows] for design in self.designs]

    def row_scores(self, theta: Array) -> Array:
        """Each row's gradient in the coordinates."""
        rows = slice(0, len(self.columns[0]))
        terms = self.row_terms(theta, 0, rows)
        return np.concatenate([matrix * terms[1 + i] for i, matrix in enumerate(self._matrices(rows))]).T

    def _blocks(self, first: int, last: int) -> Iterator[slice]:
        return (slice(start, min(start + BLOCK, last)) for start in range(first, last, BLOCK))

    def _add(self, theta: Array, member: int, first: int, last: int) -> Array:
        total = np.zeros(1 + self.size + self.size**2)
        gradient, hessian = total[1 : 1 + self.size], total[1 + self.size :].reshape(self.size, self.size)
        weights = self.part.columns.get("weights")
        for rows in self._blocks(first, last):
            terms = self.row_terms(theta, member, rows)
            if weights is not None:
                terms *= weights[rows]
            total[0] += terms[0].sum()
            matrices, second = self._matrices(rows), iter(terms[1 + len(self.slots) :])
            for i, (left, slot) in enumerate(zip(matrices, self.slots, strict=True)):
                gradient[slot] += left @ terms[1 + i]
                for right, other in zip(matrices[i:], self.slots[i:], strict=True):
                    hessian[slot, other] += _product(left * next(second), right)
        hessian[:] = np.triu(hessian) + np.triu(hessian, 1).T
        return total

    def __call__(self, theta: Array, which: Array) -> Array:
        out = np.zeros((len(theta), 1 + self.size + self.size**2))
        for k, member in enumerate(which):
            first, last = map(int, self.part.offsets[member : member + 2])

            def piece(start: int, k: int = k, member: int = member, last: int = last) -> Array:
                return self._add(theta[k], member, start, min(start + PIECE, last))

            out[k] += sum(spread(piece, range(first, last, PIECE)))
        return out
