"""Functions of the parameters, with their derivatives in the named values and in a solver's coordinates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.scanning import blocks
from thetahat.families.links import Scale
from thetahat.inference.intervals.faces import Face
from thetahat.inference.sparse_inputs import Inputs, SparseInputs, reads
from thetahat.numerics.covariance import Covariance
from thetahat.numerics.differences import Slopes, central_differences
from thetahat.objective.named_values import curvature

STEP = 0.01  # of a finite difference, in standard errors
ROUGH = 2e-4  # the relative error of a gradient is about the square of its roughness
FEW_COORDINATES = 6  # with more, differences in all of them cost too many points
TINY = 1e-300
BLOCK = 16_384  # quantities whose differences stay in cache together


def _inputs(matrix: Inputs, named: Array) -> Array:
    """Each matrix times its row of named values."""
    if isinstance(matrix, SparseInputs):
        return matrix.paired(named)
    if np.isfinite(named).all():
        return np.einsum("...ij,...j->...i", matrix, named)
    # A value at an edge is infinite, and must not spoil the inputs that leave it out.
    return np.where(matrix != 0, matrix * named[:, None], 0.0).sum(axis=2)


@dataclass(frozen=True)
class Formula:
    """Quantity `i` is `function(inputs, i)`, where its few inputs are `matrix[i] @ named values`.

    Without a `function`, it is its one input. Differences are taken in the inputs, so their cost
    does not grow with the number of a regression's coefficients.
    """

    matrix: Inputs
    function: Callable[[Array, Array], Array] | None = None
    of_distribution: bool = False  # whether it depends on the distribution alone, however that is named

    def __call__(self, named: Array, index: Array) -> Array:
        """Quantity `index[r]` at each row r of named values."""
        inputs = _inputs(self.matrix[index], named)
        return inputs[:, 0] if self.function is None else self.function(inputs, index)

    def slopes(self, inputs: Array, index: Array, steps: Array, second: bool) -> Slopes:
        """The derivatives in the inputs, by differences. An input with no step counts as fixed."""
        rows, function = len(inputs), self.function
        if function is None:
            return Slopes(inputs[:, 0], np.ones((rows, 1)), np.zeros((rows, 1, 1)), np.zeros(rows))
        return central_differences(
            lambda points: function(points, np.resize(index, len(points))), inputs, steps, second
        )

    def delta(self, named: Array, cov: Array | Covariance) -> tuple[Array, Array]:
        """Every quantity and its delta-method standard error, which is NaN if it depends on a value that has none."""
        count, lacking = len(self.matrix), np.isnan(cov.diagonal())
        is_compact = isinstance(cov, Covariance) and isinstance(self.matrix, SparseInputs)
        known = cov if is_compact else np.nan_to_num(np.asarray(cov))
        values, errors = np.empty((2, count))
        for rows in blocks(count, BLOCK):
            values[rows], errors[rows] = self._delta(rows, named, known, lacking)
        return values, errors

    def _delta(self, rows: slice, named: Array, cov: Array | Covariance, lacking: Array) -> tuple[Array, Array]:
        matrix, index = self.matrix[rows], np.arange(*rows.indices(len(self.matrix)))
        inputs = _inputs(matrix, named[None])
        if isinstance(matrix, SparseInputs):
            among = matrix.covariances(cov)
        else:
            columns = matrix.transpose(1, 2, 0)
            among = np.einsum("ipr,jpr->ijr", cov @ columns, columns)
        steps = STEP * np.sqrt(np.abs(among.diagonal()))
        if (lacking := reads(matrix, lacking)).any():
            steps = np.where(lacking, STEP * (1e-3 * np.abs(inputs) + 1e-9), steps)
        value, gradient, _, roughness = self.slopes(inputs, index, steps, False)
        # An error that is large beside its estimate makes a step that leaves the domain or the linear range.
        rough = np.flatnonzero(~(roughness < ROUGH) & np.isfinite(value))
        for shrink in (8, 64, 512, 4096):
            if not len(rough):
                break
            finer = self.slopes(inputs[rough], index[rough], steps[rough] / shrink, False)
            gradient[rough], rough = finer.gradient, rough[~(finer.roughness < ROUGH)]
        se = np.sqrt(np.abs(np.einsum("ir,ijr,jr->r", gradient.T, among, gradient.T)))
        unknown = (lacking & ((gradient != 0) | ~np.isfinite(inputs))).any(axis=1) | ~np.isfinite(value)
        return value, np.where(unknown, np.nan, se)


@dataclass(frozen=True)
class Measure:
    """Quantities on their link scale, as functions of a face's coordinates."""

    face: Face
    formula: Formula
    scale: Scale

    def moved(self, origin: Array) -> Measure:
        """The same quantities, explored from another point."""
        return Measure(self.face.moved(origin), self.formula, self.scale)

    def values(self, theta: Array, index: Array) -> Array:
        """Quantity `index[r]` at each row r of coordinates."""
        return self.scale.forward(self._unlinked(theta, index), index)[0]

    def _unlinked(self, theta: Array, index: Array) -> Array:
        return self.formula(self._named(theta), index)

    def _named(self, theta: Array) -> Array:
        """The named values. Far along a chart one can leave the range of a double, and then names no distribution."""
        named = self.face.report(theta)[0]
        if self._follows_chart:
            named[(self.face.links.low == 0) & ((named < TINY) | (named > 1 / TINY))] = np.nan
        return named

    @cached_property
    def _follows_chart(self) -> bool:
        """Whether the quantities are smoother in the coordinates than in the named values, which lie on a ridge."""
        return self.formula.of_distribution and len(self.face.curved) > 0 and not len(self.face.folds)

    def table(self, theta: Array, index: Array) -> Array:
        """Each of the quantities `index` (down) at each row of coordinates (across)."""
        named, every = self._named(theta), index.repeat(len(theta))
        values = self.formula(np.tile(named, (len(index), 1)), every)
        return self.scale.forward(values, every)[0].reshape(len(index), len(theta))

    def slopes(self, theta: Array, index: Array, second: bool = False) -> tuple[Array, Array, Any]:
        """The values, their gradients and, if `second`, their Hessians."""
        by_coordinates = self._follows_chart and self.face.problem.size <= FEW_COORDINATES
        value, gradient, hessian = (self._in_coordinates if by_coordinates else self._by_chain)(theta, index, second)
        linked, first, bend = self.scale.forward(value, index)
        if not second:
            return linked, first[:, None] * gradient, None
        hessian = first[:, None, None] * (hessian + hessian.transpose(0, 2, 1)) / 2
        hessian += bend[:, None, None] * gradient[:, None] * gradient[:, :, None]
        return linked, first[:, None] * gradient, hessian

    def _in_coordinates(self, theta: Array, index: Array, second: bool) -> tuple[Array, Array, Any]:
        steps = np.broadcast_to(STEP * np.linalg.norm(self.face.axes, axis=1), theta.shape)
        return Formula(self.formula.matrix, self._unlinked).slopes(theta, index, steps, second)[:3]

    def _by_chain(self, theta: Array, index: Array, second: bool) -> tuple[Array, Array, Any]:
        face, matrix = self.face, np.asarray(self.formula.matrix[index])
        named, jacobian = face.report(theta)
        chain, steps = matrix @ jacobian, np.empty(0)
        if self.formula.function is not None:
            steps = STEP * np.linalg.norm(chain @ face.axes, axis=2)
        value, slope, bend, _ = self.formula.slopes((matrix @ named[:, :, None])[:, :, 0], index, steps, second)
        gradient = (slope[:, None] @ chain)[:, 0]
        if not second:
            return value, gradient, None
        hessian = chain.transpose(0, 2, 1) @ bend @ chain
        if len(face.curved):
            weights = (slope[:, None] @ matrix)[:, 0]
            hessian += curvature(face.problem.parameters, theta, face.which(len(theta)), weights)
        else:
            _, straight, bent = face.links.forward(named)
            weights = np.nan_to_num((slope[:, None] @ matrix)[:, 0] * bent / straight)
            hessian -= (jacobian.transpose(0, 2, 1) * weights[:, None]) @ jacobian
        return value, gradient, hessian

    def spread(self, theta: Array, index: Array) -> Array:
        """How far each quantity moves over one standard error."""
        return np.linalg.norm(self.slopes(theta, index)[1] @ self.face.axes, axis=1)


class Quantities:
    """Some numbers that depend on a fit's parameters. `values` holds their estimates."""

    values: Array
    scale: Scale
    has_poles = False  # whether the link of one can be infinite for parameters that are not at an edge
    has_plateaus = False  # whether one can be level around the estimates, and still move further off
    may_be_rough = False  # whether one can jump, or be undefined in part of the region

    def measure(self, face: Face) -> Measure:
        """The quantities as functions of a face's coordinates."""
        return Measure(face, self.on(face), self.scale)

    def on(self, face: Face) -> Formula:
        """The quantities as functions of a face's named values."""
        raise NotImplementedError


class OfParameters(Quantities):
    """Quantities that a `Formula` gives from the fit's own named values."""

    def __init__(self, formula: Formula, values: Array, scale: Scale) -> None:
        self.formula, self.values, self.scale = formula, values, scale

    def on(self, face: Face) -> Formula:
        if not face.edges:
            return self.formula
        named = face.report(face.origin[None])[0]
        nudged = named + np.diag(1e-3 * np.abs(named[0]) + 1e-9)
        depends = face.carried(nudged) != face.carried(named)
        used = (np.asarray(self.formula.matrix) != 0).any(axis=1) @ depends.T
        # Each quantity reads only the limit's values on which it depends, padded to a common number.
        places = np.argsort(~used, axis=1, kind="stable")[:, : max(used.sum(axis=1).max(), 1)]
        if not named.size:
            return Formula(np.zeros((len(used), 0, 0)), lambda u, index: self.formula(face.carried(u), index))

        def function(inputs: Array, index: Array) -> Array:
            rows = named.repeat(len(inputs), axis=0)
            np.put_along_axis(rows, places[index], inputs, axis=1)
            return self.formula(face.carried(rows), index)

        return Formula(np.eye(named.size)[places], function)
