"""Firth's penalty: half the log determinant of the information about a regression's coefficients."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.sample import Sample
from thetahat.errors import DataError
from thetahat.kernels.graph import as_node, second_order, substitute, symbol
from thetahat.kernels.runners.kernel import RowKernel
from thetahat.models.predictors import linear_predictor
from thetahat.numerics.differences import central_differences
from thetahat.objective.layout import Layout
from thetahat.objective.named_values import inverted
from thetahat.objective.problem import Problem
from thetahat.objective.terms.rows import rows_of
from thetahat.objective.terms.term import Term, pack, unpack

BLOCK_ENTRIES = 2**20  # of the largest array that a block of rows makes
STEP = 2e-3  # of a difference, in the coordinates' natural units
MOST_COEFFICIENTS = 300  # each Newton step costs the rows times their number cubed
MOST_DIFFERENCED = 40  # coordinates; each Newton step then costs their number squared in passes over the data


class Firth(Term):
    """The penalty for the regression in `base`.

    A generalised linear model with nothing else to estimate uses the expected information, and
    exact derivatives. Any other regression uses the observed information, and differences of it.
    """

    def __init__(self, base: Problem) -> None:
        rows = rows_of(base)
        if not (rows and rows.designs):
            raise DataError(
                "prior='firth' is for a regression, and this model has no formula. Write one ('y ~ 1' will do), or "
                "give a distribution for each parameter."
            )
        self.base, self.rows, self.layout, self.size = base, rows, rows.layout, base.size
        if self.layout.kink:
            raise DataError(f"{rows.family} has a corner, so Firth's penalty is not defined. Give normal priors.")
        plain = len(rows.designs) == 1 and not self.layout.free and not rows.sample.censored
        self.exact = plain and self.layout.regressed[0] == rows.model.hints.linear_in_y
        if self.size > (most := MOST_COEFFICIENTS if self.exact else MOST_DIFFERENCED):
            raise DataError(
                f"Firth's penalty for this {rows.family} model is limited to {most} parameters, and it has "
                f"{self.size}. Give normal priors to the coefficients that run away."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Firth, (self.base,)

    def evaluate(self, theta: Array, which: Array) -> Array:
        penalty = self._exact if self.exact else self._differenced
        return np.array([penalty(*run) for run in zip(theta, which, strict=True)])

    @cached_property
    def _add(self) -> Callable[..., Array]:
        return self.rows.sample.total(partial(_Sums, self.layout, self.rows.constants))

    def _exact(self, theta: Array, member: int) -> Array:
        size = self.size
        try:
            root = np.linalg.cholesky(self._add(theta, member, None))
        except np.linalg.LinAlgError:
            return np.full(1 + size + size**2, np.nan)
        gradient, hessian, third = np.split(self._add(theta, member, inverted(root[None])[0]), [1, 1 + size], axis=1)
        copies = 2 - np.eye(size)[np.triu_indices(size)]
        hessian = hessian - (third * copies) @ third.T
        return pack(np.log(root.diagonal()).sum()[None], gradient.T / 2, hessian[None] / 2)[0]

    def _differenced(self, theta: Array, member: int) -> Array:
        size, first = self.size, len(self.layout.coordinates)
        step = STEP * self.base.units(theta[None], np.array([member]))[0] / self._spans

        def penalty(points: Array) -> Array:
            hessians = unpack(self.base.evaluate(points, np.full(len(points), member)), size)[2]
            sign, logarithm = np.linalg.slogdet(-hessians[:, first:, first:])
            return np.where(sign > 0, logarithm / 2, np.nan)

        return pack(*central_differences(penalty, theta[None], step[None], second=True)[:3])[0]

    @cached_property
    def _spans(self) -> Array:
        """The most that a unit of each coordinate moves any row's linear predictor."""
        spans = np.ones(self.size)
        small = self.rows.sample.pilot() or self.rows.sample
        for name, slot in self.rows.parameters.slots.items():
            spans[slot] = np.abs(small.columns[f"design:{name}"]).max(axis=1)
        return spans


class _Sums:
    """The sums over rows that the exact penalty needs."""

    def __init__(self, layout: Layout, constants: Array, sample: Sample) -> None:
        self.layout, self.constants, self.sample = layout, constants, sample

    def _blocks(self, theta: Array, member: int) -> Iterator[tuple[Array, Array]]:
        """The design, and each row's information with two derivatives in its linear predictor."""
        columns, (name,), kernel = self.sample.columns, self.layout.regressed, _weight_kernel(self.layout)
        first, last = self.sample.offsets[member : member + 2]
        block = max(BLOCK_ENTRIES // max(len(theta) ** 2, 64), 16)
        for start in range(first, last, block):
            some = {key: column[..., start : min(start + block, last)] for key, column in columns.items()}
            eta = linear_predictor(name, theta, some)
            given = [some[f"given:{other}"] for other in self.layout.column]
            terms = np.array(np.broadcast_arrays(eta, *kernel.numpy(*self.constants[member], *given, eta))[1:])
            yield np.asarray(some[f"design:{name}"]), terms * some.get("weights", 1.0)

    def __call__(self, theta: Array, member: int, whiten: Array | None) -> Array:
        """The information; or, given its inverse root, the sums for the log determinant's derivatives, side by side."""
        total: Any = 0.0
        i, j = np.triu_indices(len(theta))
        for design, (weight, slope, bend) in self._blocks(theta, member):
            if whiten is None:
                total = total + (design * weight) @ design.T
                continue
            white = whiten @ design
            leverage = (white * white).sum(axis=0)
            second, third = (design * (bend * leverage)) @ design.T, (design * slope) @ (white[i] * white[j]).T
            total = total + np.column_stack([design @ (slope * leverage), second, third])
        return total


@lru_cache(maxsize=64)
def _weight_kernel(layout: Layout) -> RowKernel:
    """A row's expected information about its linear predictor, with two derivatives."""
    model, y, eta = layout.model, symbol("y"), symbol(f"eta:{layout.regressed[0]}")
    bend = second_order(as_node(model.log_density(y, layout.at)), [eta])[2]
    # The curvature is linear in the value, so its mean is its value at the mean.
    weight = substitute([-bend], {y: model.moments(layout.at)[0]})[0]  # type: ignore[index]
    given = [symbol(f"given:{name}") for name in layout.column]
    return RowKernel(second_order(weight, [eta]), layout.constants, [*given, eta])
