"""The linear algebra of a Newton step for many coordinates, whose sums stay in an array and go to LAPACK."""

from __future__ import annotations

import numpy as np

from thetahat.aliases import Array
from thetahat.objective.terms.term import gradient_of, hessian_of
from thetahat.search import newton_step as steps

WIDE = 120  # coordinates, from which LAPACK is quicker than the loops even when they are compiled


@steps.solve.register(np.ndarray)
def _solve(sums: Array, frame: list[float], damping: float, factor: object, step: list[float]) -> float:
    size, unit = len(step), np.array(frame[: len(step)])
    found, pivot = hessian_of(sums, size).information(unit, damping).solve_definite(gradient_of(sums, size) * unit)
    step[:] = found.tolist()
    return pivot


@steps.measure.register(np.ndarray)
def _measure(sums: Array, frame: list[float], damping: float, step: list[float]) -> tuple[float, float]:
    return steps.measure(sums[: 1 + len(step)].tolist(), frame, damping, step)


@steps.steepness.register(np.ndarray)
def _steepness(sums: Array, frame: list[float], size: int) -> tuple[float, float]:
    unit = np.array(frame[:size])
    border, diagonal = hessian_of(sums, size).information(unit)
    bend = 2 * np.abs(border).sum() + np.abs(diagonal).sum()
    return float(np.abs(gradient_of(sums, size) * unit).sum()), float(bend)


@steps.is_finite.register(np.ndarray)
def _is_finite(sums: Array) -> bool:
    return bool(np.isfinite(sums.sum()))


@steps.keep.register(np.ndarray)
def _keep(sums: Array, best: Array) -> None:
    best[:] = sums
