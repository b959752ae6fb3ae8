"""The log-likelihood of a sample, with its gradient and Hessian: kernels applied to rows, and added."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import accumulate, combinations_with_replacement, pairwise
from typing import Any, NamedTuple

import numpy as np

from thetahat.aliases import Array, Sparse
from thetahat.data.sample import Part, Sample
from thetahat.data.ties import collapse_ties
from thetahat.kernels.runners.kernel import BoundSums
from thetahat.kernels.runners.threads import spread
from thetahat.models.formulas.coded import Block, CodedMatrix, add_product, side_by_side
from thetahat.objective.layout import Layout
from thetahat.objective.terms.term import gradient_of

Objective = Callable[[Array, Array], Array]

PIECE = 32_768  # rows of a regression that one thread adds up
BLOCK = 4096  # rows of a wide design that stay in cache together
WIDE = 20  # columns; a narrower design takes longer blocks
SHORT = 256  # rows whose arithmetic costs less than the calls that would add them up alone
LONG = 3 * BLOCK  # rows past which BLAS would start threads for even the thinnest product
STRIP = 256  # rows in one product: too few for BLAS to start threads, which would fight with ours


def bind(layout: Layout, slots: Mapping[str, slice], constants: Array, sample: Sample) -> Objective:
    """The objective of rows that are in memory. `slots` has the coordinates of each regression."""
    if layout.regressed:
        pieces: list[Objective] = [Regression(layout, slots, constants, part) for part in sample.parts]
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
    if left.shape[-1] > LONG and len(left) * len(right) <= 16:
        return np.einsum("...ir,...jr->...ij", left, right)
    if left.ndim > 2 or left.shape[1] % STRIP or not 16 < len(left) * len(right) < 2500:
        return left @ right.swapaxes(-1, -2)
    left, right = (matrix.reshape(len(matrix), -1, STRIP) for matrix in (left, right))
    return np.matmul(left.transpose(1, 0, 2), right.transpose(1, 2, 0)).sum(axis=0)


class _Slots(NamedTuple):
    """The coordinates in stretches: one for each free parameter, and one for each piece of each design."""

    slots: list[slice]
    inputs: list[int]  # for each, the kernel's input that it moves
    order: list[int]  # in which they stand among the coordinates
    pairs: list[tuple[int, int, int]]  # those of the Hessian's upper half, and the kernel's output for their product
    above: Array  # which entries of the Hessian's dense corner are in its upper half


@lru_cache(maxsize=64)
def _slots(scalars: int, designs: tuple[tuple[int, ...], ...], border: int) -> _Slots:
    """For designs that are each given as the first coordinate and the widths of the pieces."""
    slots, inputs, count = [slice(i, i + 1) for i in range(scalars)], list(range(scalars)), scalars + len(designs)
    for i, design in enumerate(designs, scalars):
        slots += [slice(*ends) for ends in pairwise(accumulate(design))]
        inputs += [i] * (len(design) - 1)
    order = sorted(range(len(slots)), key=lambda k: (slots[k].start, slots[k].stop))
    seconds = {frozenset(pair): k for k, pair in enumerate(combinations_with_replacement(range(count), 2), 1 + count)}
    pairs = [(i, j, seconds[frozenset((inputs[i], inputs[j]))]) for i, j in combinations_with_replacement(order, 2)]
    return _Slots(slots, inputs, order, pairs, ~np.tri(border, k=-1, dtype=bool))


class Regression:
    """The kernel gives derivatives in each row's linear predictors, and BLAS applies the designs, block by block."""

    def __init__(self, layout: Layout, slots: Mapping[str, slice], constants: Array, part: Part) -> None:
        self.part, self.constants, self.scalars = part, constants, len(layout.theta)
        self.columns = [part.columns[name] for name in layout.column_names(part.kind)]
        self.regressions: list[tuple[Any, Array | None, slice]] = [
            (part.columns[f"design:{name}"], part.columns.get(f"offset:{name}"), slots[name])
            for name in layout.regressed
        ]
        self.weights, self.sizes = part.columns.get("weights"), np.diff(part.offsets)
        self.kernel = layout.row_kernel(part.kind)
        self.run = self.kernel.runner(len(self.columns[0]))
        self.size, self.levels, self.is_coded = self.scalars + sum(len(one[0]) for one in self.regressions), 0, False
        designs = []
        for design, _, slot in self.regressions:
            if coded := isinstance(design, CodedMatrix):
                self.is_coded, self.levels = True, len(design.blocks[-1]) if slot.stop == self.size else self.levels
            designs.append((slot.start, *map(len, design.pieces if coded else [design])))
        border = self.size - self.levels
        self.slots, self.inputs, self.order, self.pairs, self.above = _slots(self.scalars, tuple(designs), border)
        self.width = 1 + self.size + border * self.size + self.levels
        # A piece has at least as many rows as sums, so that the sums of all the pieces take no more room than a column.
        self.piece = max(PIECE, self.width) if self.is_coded else PIECE
        self.length = PIECE if self.is_coded else min(BLOCK * max(WIDE // max(self.size, 1), 1), LONG)

    def _inputs(self, theta: Array, rows: slice | Array) -> tuple[list[Array], list[Any]]:
        """The kernel's columns for some rows, and for each slot the matrix, (..., coordinates, rows), that it scales.

        With a row of `theta` for each of many runs, `rows` is a matrix with a row of row numbers for each.
        """
        columns = [column[rows] for column in self.columns]
        matrices: list[Any] = [np.ones_like(columns[0])[..., None, :]] * self.scalars
        for design, offset, slot in self.regressions:
            some = design[:, rows] if isinstance(rows, slice) else design.take(rows, axis=1).swapaxes(0, 1)
            matrices += some.pieces if isinstance(some, CodedMatrix) else [some]
            predictor = (theta[..., None, slot] @ some)[..., 0, :]
            columns.append(predictor if offset is None else predictor + offset[rows])
        return columns, matrices

    def _terms(self, theta: Array, member: int, rows: slice) -> tuple[Array, list[Any]]:
        columns, matrices = self._inputs(theta, rows)
        return self.run(np.concatenate((theta[: self.scalars], self.constants[member])), columns), matrices

    def row_scores(self, theta: Array) -> Array | Sparse:
        """Each row's gradient in the coordinates. It is sparse if a design has codes."""
        terms, matrices = self._terms(theta, 0, slice(None))
        scores = [matrices[k] * terms[1 + self.inputs[k]] for k in self.order]
        return side_by_side(scores) if self.is_coded else np.concatenate(scores).T

    def _border(self, sums: Array) -> Array:
        """A view of the Hessian's full rows."""
        return sums[..., 1 + self.size : self.width - self.levels].reshape(*sums.shape[:-1], len(self.above), self.size)

    def _accumulate(self, total: Array, terms: Array, matrices: Sequence[Any]) -> None:
        """Add the rows' terms to the value, the gradient and the upper half of the Hessian."""
        gradient, border = gradient_of(total, self.size), self._border(total)
        total[..., 0] += terms[0].sum(axis=-1)
        for matrix, slot, i in zip(matrices, self.slots, self.inputs, strict=True):
            slopes = terms[1 + i]
            if type(matrix) is Block:
                gradient[slot] += matrix.totals(slopes)
            elif self.is_coded:
                gradient[slot] += np.einsum("pr,r->p", matrix, slopes)
            else:
                gradient[..., slot] += (matrix @ slopes[..., None])[..., 0]
        for i, j, second in self.pairs:
            left, right, entries = matrices[i], matrices[j], border[..., self.slots[i], self.slots[j]]
            if type(left) is not Block and type(right) is not Block:
                entries += _product(left * terms[second, ..., None, :], right)
            elif self.levels and i == self.order[-1]:
                total[-self.levels :] += left.totals(left.values * terms[second])
            else:
                add_product(entries, left, terms[second], right)

    def _add_piece(self, theta: Array, member: int, first: int) -> Array:
        total, last = np.zeros(self.width), min(first + self.piece, self.part.offsets[member + 1])
        for start in range(first, last, self.length):
            rows = slice(start, min(start + self.length, last))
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
        terms[:, ~real], total = 0, np.zeros((len(theta), self.width))
        self._accumulate(total, terms, matrices)
        return total

    def __call__(self, theta: Array, which: Array) -> Array:
        out, alone = np.zeros((len(theta), self.width)), list(range(len(theta)))
        if len(theta) > 3 and not self.is_coded and (together := self.sizes[which] <= SHORT).any():
            short, alone = np.flatnonzero(together), np.flatnonzero(~together).tolist()
            width = 2 * BLOCK // max(self.sizes[which[short]].max(), 1)
            for runs in np.split(short, range(width, len(short), width)):
                out[runs] = self._add_side_by_side(theta[runs], which[runs])
        for k in alone:
            add = partial(self._add_piece, theta[k], which[k])
            first, last = self.part.offsets[which[k] : which[k] + 2].tolist()
            out[k] = add(first) if last - first <= self.piece else sum(spread(add, range(first, last, self.piece)))
        corner = self._border(out)[..., : len(self.above)]
        corner[:] = np.where(self.above, corner, corner.swapaxes(1, 2))
        return out
