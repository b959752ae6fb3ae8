"""Between a problem's coordinates and its named values, to second order. Priors live on the named side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.families.links import Scale
from thetahat.numerics.differences import change_along
from thetahat.objective.parameters import Parameters
from thetahat.objective.problem import Problem
from thetahat.objective.terms.term import unpack

STEP = 1e-5  # of a central difference; a coordinate with units is linear, and any step is exact for it


def transposed(matrices: Array) -> Array:
    """Each of a stack of matrices, transposed."""
    return matrices.swapaxes(-1, -2)


def inverted(matrices: Array) -> Array:
    """The inverse of each of a stack of square matrices, and NaN for a singular one."""
    usable = (np.abs(np.linalg.slogdet(matrices)[1]) < np.inf)[:, None, None]
    return np.where(usable, np.linalg.inv(np.where(usable, matrices, np.eye(matrices.shape[1]))), np.nan)


def independent(matrix: Array, first: Sequence[int] = ()) -> list[int]:
    """As many independent rows as there are, trying those in `first` before the others."""
    if matrix.shape[0] == matrix.shape[1]:
        return list(dict.fromkeys([*first, *range(len(matrix))]))
    matrix = matrix / np.maximum(np.abs(matrix).max(axis=0, initial=0), 1e-300)
    basis = np.empty((0, matrix.shape[1]))
    chosen: list[int] = []
    for row in dict.fromkeys([*first, *range(len(matrix))]):
        rest = matrix[row] - matrix[row] @ basis.T @ basis
        if len(chosen) < matrix.shape[1] and np.linalg.norm(rest) > 1e-10 * np.linalg.norm(matrix[row]):
            basis = np.vstack([basis, rest / np.linalg.norm(rest)])
            chosen.append(row)
    return chosen


def curvature(parameters: Parameters, theta: Array, which: Array, weights: Array) -> Array:
    """The Hessian, in the coordinates, of a weighted sum of the named values. It differences their exact Jacobian."""
    rows, size = theta.shape
    hessian = np.zeros((rows, size, size))
    if curved := parameters.curved:
        moves = np.eye(size)[:curved, None] * np.maximum(STEP, 1e-12 * np.abs(theta))

        def gradients(points: Array) -> Array:
            jacobians = parameters.report(points.reshape(-1, size), np.tile(which, curved))[1]
            return np.einsum("jrnk,rn->rjk", jacobians.reshape(curved, rows, -1, size), weights)

        hessian[:, :curved] = change_along(gradients, theta, moves) / moves.sum(axis=2).T[:, :, None]
    return (hessian + transposed(hessian)) / 2


def locate(
    parameters: Parameters, places: Sequence[int], values: Array, start: Array, which: Array, moving: Any = None
) -> Array:
    """The coordinates at which the names in `places` have these values, or NaN where there are none.

    Only the coordinates in `moving` leave `start`, if it is given. Newton's method runs on the scale
    of each name's link, where one step is usually exact.
    """
    scale, places = Scale.of([parameters.domains[place] for place in places]), list(places)
    moving = list(range(parameters.size)) if moving is None else moving
    target, turning = scale.forward(values)[0], [parameters.names[place] in parameters.angles for place in places]
    theta, step, gap = start.copy(), np.zeros_like(start), np.full(len(start), np.inf)
    left = np.flatnonzero(np.isfinite(target).all(axis=1))
    for _ in range(80):
        if not len(left):
            break
        trial = theta[left] + step[left]
        reached, jacobian = parameters.report(trial, which[left])
        line, slope, _ = scale.forward(reached[:, places])
        jacobian = jacobian[:, places][:, :, moving] * slope[:, :, None]
        miss = target[left] - line
        miss[:, turning] -= 2 * np.pi * np.round(miss[:, turning] / (2 * np.pi))
        rounding = (
            np.abs(line) + np.abs(reached[:, places]) * slope + (np.abs(jacobian * trial[:, None, moving])).sum(2)
        )
        miss[np.abs(miss) <= 2e-15 * rounding] = 0
        distance = np.abs(miss).max(axis=1)
        better = distance < gap[left]
        step[left[~better]] /= 4
        improved = left[better]
        theta[improved], gap[improved] = trial[better], distance[better]
        square = len(places) == len(moving)
        back = inverted(jacobian[better]) if square else np.linalg.pinv(np.nan_to_num(jacobian[better]))
        step[np.ix_(improved, moving)] = (back @ miss[better, :, None])[:, :, 0]
        left = left[(np.abs(step[left]) > 1e-15 * np.abs(theta[left])).any(axis=1)]
    theta[~(gap <= 1e-7 * np.maximum(np.abs(target).max(axis=1), 1)) | np.isinf(gap)] = np.nan
    return theta


def in_names(problem: Problem, places: Sequence[int], theta: Array) -> tuple[Array, Array, Array]:
    """A lone problem's value, gradient and Hessian in the independent names at `places`."""
    which, places = np.zeros(len(theta), int), list(places)
    value, gradient, hessian = unpack(problem.evaluate(theta, which), problem.size)
    back = inverted(problem.parameters.report(theta, which)[1][:, places])
    weights = np.zeros((len(theta), len(problem.parameters.names)))
    weights[:, places] = (gradient[:, None] @ back)[:, 0]
    return (
        value,
        weights[:, places],
        transposed(back) @ (hessian - curvature(problem.parameters, theta, which, weights)) @ back,
    )
