"""From starts to the ends of runs: repair impossible starts, then climb, round a kink if there is one."""

from __future__ import annotations

from functools import partial

import numpy as np

from thetahat.aliases import Array
from thetahat.objective.problem import Problem, curvatures, resolution
from thetahat.objective.terms.term import Softening
from thetahat.search.kinks import climb_kinked
from thetahat.search.newton import TIGHT, Runs, newton
from thetahat.search.newton_step import CONSTRAINED, CONVERGED, FLAT, INFEASIBLE, NO_CURVATURE, RUNNING, STALLED, WEAK

SCATTERED = 60  # starts in a cloud
BARRIERS = (1e-2, 1e-4, 1e-6, 1e-8, 1e-10)  # for each row, the weight of the log of its distance from a constraint


def climb(
    problem: Problem,
    starts: Array,
    held: int | None = None,
    flat: float = TIGHT,
    most: int = 100,
    bar: Array | None = None,
) -> Runs:
    """Run from (starts, count, size) coordinates. With `held`, that coordinate waits until the others have settled."""
    theta = starts.reshape(-1, problem.size)
    which = np.arange(len(theta)) % problem.count if problem.count > 1 else np.zeros(len(theta), np.int64)
    if kink := problem.plan.kink:
        return climb_kinked(problem, kink, feasible(problem, theta, which), which, flat, most)
    run = partial(newton, problem, which=which, flat=flat, most=most, bar=bar)
    if held is not None:
        theta = feasible(problem, theta, which)
        frame = problem.plan.frame(theta, which)
        frame[:, held] = 0
        return run(newton(problem, theta, which, frame, flat=1e-3, most=30).theta, radius=0.1)
    runs = run(theta)
    if runs.status.max() == INFEASIBLE:
        runs = run(theta := feasible(problem, theta, which))
    if problem.plan.constrained and len(stopped := np.flatnonzero(np.isin(runs.status, (RUNNING, FLAT, STALLED)))):
        _follow_barrier(problem, runs, stopped, theta[stopped])
    return runs


def _follow_barrier(problem: Problem, runs: Runs, stopped: Array, theta: Array) -> None:
    """Run again from `theta` behind ever weaker barriers, which keep a run from jamming against a constraint."""
    which = runs.which[stopped]
    for weight in BARRIERS:
        inside = newton(problem.softened(Softening(constraints=weight)), theta, which, flat=1e-3 * weight)
        theta = inside.theta
    free = newton(problem, theta, which)
    pressed = (free.status != CONVERGED) & np.isin(inside.status, (CONVERGED, WEAK))
    free.theta[pressed], free.status[pressed] = theta[pressed], CONSTRAINED
    free.sums[pressed] = problem.evaluate(theta, which)[pressed]
    better = free.sums[:, 0] > runs.sums[stopped, 0] - 1e-5 * np.broadcast_to(resolution(problem), problem.count)[which]
    for field in ("theta", "sums", "status"):
        getattr(runs, field)[stopped[better]] = getattr(free, field)[better]


def climb_scattered(problem: Problem, flat: float, bar: Array) -> Runs:
    """Run from a fixed cloud of starts, near and far, round the problem's first start and its others."""
    first, members = problem.plan.starts()[:1], np.arange(problem.count)
    centres = np.concatenate([first, problem.plan.more_starts()[0]])
    count = SCATTERED // 4 if problem.plan.kink or problem.size == 1 else SCATTERED
    rng = np.random.default_rng(0)
    cloud = rng.normal(size=(count, 1, problem.size)) * np.geomspace(0.5, 8, count)[:, None, None]
    centres = np.where(np.arange(count)[:, None, None] % 2, first, centres[rng.integers(len(centres), size=count)])
    starts = centres + cloud * problem.units(first[0], members)
    runs = climb(problem, starts, flat=flat, most=60, bar=bar)
    # A run that lands far along a plateau finds no slope there, and next to no curvature.
    flattest = curvatures(problem, runs.theta, runs.sums, runs.which).min(axis=1)
    least = NO_CURVATURE * np.broadcast_to(resolution(problem), problem.count)[runs.which]
    runs.status[(runs.status == CONVERGED) & (flattest < least)] = FLAT
    # From so far out, a run may stop anywhere. Only a peak is news or, where there are no spikes, a level edge.
    news = (CONVERGED, CONSTRAINED) if problem.plan.unbounded else (CONVERGED, CONSTRAINED, FLAT)
    runs.status[~np.isin(runs.status, news)] = INFEASIBLE
    return runs


def feasible(problem: Problem, theta: Array, which: Array) -> Array:
    """The starts, with each at which the likelihood is zero replaced by the first repair that works."""
    broken = np.flatnonzero(~np.isfinite(problem.evaluate(theta, which).sum(axis=1)))
    if len(broken):
        theta, left = theta.copy(), np.arange(len(broken))
        for tries in problem.plan.repairs(theta[broken], which[broken]):
            works = np.isfinite(problem.evaluate(tries[left], which[broken[left]]).sum(axis=1))
            theta[broken[left[works]]] = tries[left[works]]
            if not len(left := left[~works]):
                break
    return theta
