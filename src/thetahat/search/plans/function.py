"""The search plan of a log-likelihood that the user wrote, from the user's start and the function's own curvature."""

from __future__ import annotations

from functools import partial

import numpy as np

from thetahat.aliases import Array
from thetahat.objective.plan import FAR, Flags, plan_from, regular
from thetahat.objective.problem import Problem
from thetahat.objective.terms.function import FunctionLikelihood
from thetahat.objective.terms.term import unpack
from thetahat.search.newton import newton
from thetahat.search.newton_step import RUNNING

UNBOUNDED = "Check the function's sign and its normalising terms, bound or fix that parameter, or give a prior."


def function_problem(likelihood: FunctionLikelihood) -> Problem:
    """The problem of maximising the function."""
    plan = plan_from(likelihood.first[None])._replace(
        more_starts=partial(_more_starts, likelihood),
        frame=partial(_frame, likelihood),
        degenerate=partial(_degenerate, likelihood),
        may_end_at_edge=partial(_may_end_at_edge, likelihood),
        irregular=regular if likelihood.traced else partial(_irregular, likelihood),
        unbounded=UNBOUNDED,
    )
    return Problem(likelihood.parameters, likelihood, plan)


def _frame(likelihood: FunctionLikelihood, theta: Array, which: Array) -> Array:
    unit, reach = np.ones_like(theta), np.where(likelihood.linear, np.inf, FAR)
    if likelihood.traced:
        _, slope, hessian = unpack(likelihood.traced(theta) / likelihood.rows[0], likelihood.size)
        exact = (np.abs(np.diagonal(hessian, axis1=1, axis2=2)) + slope**2 * likelihood.by_row) ** -0.5
        if np.isfinite(exact[:, likelihood.linear]).all():
            return np.concatenate([np.where(likelihood.linear, exact, 1.0), theta - reach, theta + reach], axis=1)
    for row, point in zip(unit, theta, strict=True):
        stencil = likelihood.around(point)
        for j in np.flatnonzero(likelihood.linear).tolist():
            bend = np.abs(stencil.bend(j, j).mean()) + (stencil.slope(j) ** 2).mean() * likelihood.by_row
            row[j] = np.fmin(bend**-0.5, 1e3 * stencil.axis(j)[0])
    return np.concatenate([unit, theta - reach, theta + reach], axis=1)


def _more_starts(likelihood: FunctionLikelihood) -> tuple[Array, int | None]:
    """Where short climbs lead, each in the units of the place that it starts from; then points near the start."""
    problem, which, theta = function_problem(likelihood), np.zeros(1, int), likelihood.first[None]
    unit = _frame(likelihood, theta, which)[0, : likelihood.size]
    for _ in range(12):
        run = newton(problem, theta, which, most=10)
        theta = run.theta
        if run.status[0] != RUNNING:
            break
    return np.r_[
        theta[None], likelihood.first + unit * np.random.default_rng(0).normal(size=(2, 1, likelihood.size))
    ], None


def _degenerate(likelihood: FunctionLikelihood, theta: Array, which: Array, converged: Array) -> Flags:
    spike, first = np.zeros(len(theta), bool), likelihood.at_start.sum()
    for row in np.flatnonzero(~converged):
        stencil = likelihood.around(theta[row])
        # Either the value has run away, or the peak has become narrower than a double can resolve.
        value, axes = stencil.value.sum(), map(stencil.axis, range(likelihood.size))
        narrow = any(-np.inf < max(below.sum(), above.sum()) < -likelihood.rows[0] for _, _, below, above, _ in axes)
        spike[row] = value > 1e9 * (1 + abs(first)) or (narrow and value > max(first, 0))
    return spike


def _may_end_at_edge(likelihood: FunctionLikelihood, running: Array) -> bool:
    return not (running & likelihood.linear).any()


def _irregular(likelihood: FunctionLikelihood, theta: Array, which: Array) -> tuple[Flags, str]:
    rough = np.zeros(len(theta), bool)
    for row, point in enumerate(theta):
        stencil = likelihood.around(point)
        for i in range(likelihood.size if np.isfinite(stencil.value.sum()) else 0):
            far_below, below, above, far_above = (change.sum() for change in stencil.axis(i)[1:])
            rough[row] |= abs((far_below + far_above) / (4 * (below + above)) - 1) > 0.02
            # Between two corners the function is straight, and promises a range that it does not keep.
            if likelihood.linear[i] and (bend := -stencil.bend(i, i).sum()) > 0:
                move = 0.01 / np.sqrt(bend) * (np.arange(likelihood.size) == i)
                loss = sum((stencil.value - likelihood.terms(*(point + way * move))).sum() for way in (-1, 1))
                rough[row] |= loss > 1e-3 + 1e-12 * np.abs(stencil.value).sum()
    return rough if rough.any() else False, "the function has corners or noise, so its curvature is not defined"
