"""The solvers that a user can ask for by name. Each takes one problem near its maximum and records its path."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.errors import DataError
from thetahat.numerics.arrowhead import require_dense
from thetahat.objective.problem import Problem
from thetahat.objective.terms.term import gradient_of

Path = list[tuple[Array, float]]
_ONLY = np.zeros(1, np.int64)
MOST_GRID_DIMENSIONS = 4


def _value_and_slope(problem: Problem, theta: Array) -> tuple[float, Array]:
    sums = problem.evaluate(theta[None], _ONLY)[0]
    value, gradient = sums[0], gradient_of(sums, problem.size)
    return (float(value), gradient) if np.isfinite(value + gradient.sum()) else (-np.inf, np.zeros_like(theta))


def _units(problem: Problem, start: Array) -> Array:
    return problem.units(start[None], _ONLY)[0]


def bfgs(problem: Problem, start: Array) -> Path:
    """SciPy's quasi-Newton method, on the mean log-likelihood in natural units."""
    if problem.parameters.levels:
        require_dense(problem.size, "solver='bfgs', unlike solver='auto',")
    unit, nobs = _units(problem, start), problem.likelihood.nobs[0]
    path = [(start, _value_and_slope(problem, start)[0])]

    def loss(scaled: Array) -> tuple[float, Array]:
        value, gradient = _value_and_slope(problem, start + scaled * unit)
        return min((path[0][1] - value) / nobs, 1e100), -gradient * unit / nobs

    def record(intermediate_result: scipy.optimize.OptimizeResult) -> None:
        path.append((start + intermediate_result.x * unit, path[0][1] - intermediate_result.fun * nobs))

    scipy.optimize.minimize(
        loss, np.zeros_like(start), jac=True, method="BFGS", callback=record, options={"gtol": 1e-7}
    )
    return path


def gradient(problem: Problem, start: Array) -> Path:
    """Steepest ascent, with a step that grows while it works and halves when it does not."""
    unit, nobs = _units(problem, start), problem.likelihood.nobs[0]
    (value, slope), theta, rate = _value_and_slope(problem, start), start, 0.1
    path = [(theta, value)]
    for _ in range(5000):
        direction = slope * unit / nobs
        steepness = float(direction @ direction)
        if steepness < 1e-13 or rate < 1e-14:
            break
        rate = min(rate, 2 / np.sqrt(steepness))
        trial = theta + rate * direction * unit
        new_value, new_slope = _value_and_slope(problem, trial)
        if new_value - value > 0.3 * rate * steepness * nobs:
            theta, value, slope, rate = trial, new_value, new_slope, rate * 1.5
            path.append((theta, value))
        else:
            rate /= 2
    return path


def grid(problem: Problem, start: Array) -> Path:
    """The best point of a grid, which moves while that point is on its rim and shrinks otherwise."""
    if problem.size > MOST_GRID_DIMENSIONS:
        raise DataError(
            f"A grid search takes at most {MOST_GRID_DIMENSIONS} parameters, and this model has {problem.size}. "
            "Use solver='auto'."
        )
    lattice = np.array(list(product(np.linspace(-1, 1, 11 if problem.size < 3 else 5), repeat=problem.size)))
    theta, reach, unit = start, 3.0, _units(problem, start)
    path = [(theta, _value_and_slope(problem, theta)[0])]
    for _ in range(300):
        points = theta + reach * lattice * unit
        values = np.nan_to_num(problem.evaluate(points, np.zeros(len(points), np.int64))[:, 0], nan=-np.inf)
        best = values.argmax()
        if better := values[best] > path[-1][1]:
            theta = points[best]
            path.append((theta, float(values[best])))
        if not better or np.abs(lattice[best]).max() < 1:
            reach *= 0.4
        if reach < 1e-6:
            break
    return path


SOLVERS: dict[str, Callable[[Problem, Array], Path]] = {"bfgs": bfgs, "gradient": gradient, "grid": grid}
