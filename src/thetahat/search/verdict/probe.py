"""Look into runs that did not settle: is it an edge, a ridge of equal estimates, or a spike?"""

from __future__ import annotations

import numpy as np

from thetahat.aliases import Array
from thetahat.numerics.arrowhead import Arrowhead
from thetahat.objective.problem import Problem, resolution
from thetahat.objective.terms.term import gradient_of, hessian_of
from thetahat.search.climb import climb
from thetahat.search.newton import Runs, newton
from thetahat.search.newton_step import CONVERGED, ESCAPED, FLAT, RUNNING, STALLED, WEAK
from thetahat.search.verdict.outcomes import AT_LIMIT, DRIFTED, PEAK, RIDGE, RUNAWAY, UNSETTLED, Outcomes

TIE = 1e-7  # log-likelihoods closer than this are equal
LEVEL = 1e-9  # curvatures below this share of the greatest are equally level
PLATEAU = 0.1  # the most that hundreds of steps gain on the way to a limit
# Distances from the first start, in units: a run is far out; it is surely at an edge.
FAR_OUT, AT_EDGE = 8, 15


def persist(problem: Problem, found: Outcomes) -> Runs:
    """Continue from where the best runs stopped, and name the fate of those that are far out and still not done."""
    first = climb(problem, found.theta[None], most=300)
    first.heading = np.where(first.heading.any(axis=1, keepdims=True), first.heading, found.heading)
    # A run that is still going after the second stretch has not levelled off: it follows a narrow curved ridge.
    for statuses, most in (((RUNNING, STALLED), 200), ((RUNNING,), 3000)):
        if len(open_ended := np.flatnonzero(np.isin(first.status, statuses))):
            some = problem.subset(open_ended)
            last = climb(some, first.theta[open_ended][None], most=most)
            first.status[open_ended] = _fate(some, last, last.sums[:, 0] - first.sums[open_ended, 0])
            first.theta[open_ended], first.sums[open_ended] = last.theta, last.sums
    # A run that was creeping along, and has gained next to nothing since, is on a plateau and not on a spike. It
    # goes back to where it was, since further out it has only run into a wall or into rounding.
    lost = (first.status == ESCAPED) | problem.plan.degenerate(first.theta, first.which, first.status == CONVERGED)
    gain = (first.sums[:, 0] - found.sums[:, 0]) / resolution(problem)
    level = lost & (found.status == RUNNING) & (gain < PLATEAU)
    # So does one that had levelled off, and has only been knocked down by the rounding of a corner.
    level |= (found.status == FLAT) & (gain < -PLATEAU)
    first.theta[level], first.sums[level], first.status[level] = found.theta[level], found.sums[level], FLAT
    first.heading[level] = found.heading[level]
    return first


def _fate(problem: Problem, runs: Runs, gain: Array) -> Array:
    """The status of runs that have had all their time, and made this gain in the last stretch of it."""
    start, scale = problem.plan.starts()[0], resolution(problem)
    unit = problem.units(start, runs.which)
    travelled = (runs.theta - start) / unit
    far = (np.abs(travelled).max(axis=1) > FAR_OUT) & np.isin(runs.status, (RUNNING, STALLED))
    level = far & (gain < 1e-4 * scale)
    # Stuck with the slope still steep the way it came, a run has used up the floating-point numbers on a spike.
    slope = (gradient_of(runs.sums, problem.size) * unit * travelled).sum(axis=1) / np.linalg.norm(travelled, axis=1)
    spike = level & (np.abs(slope) > 0.1 * scale) & (runs.status == STALLED)
    spike |= far & (gain > 0.1 * scale) & bool(problem.plan.unbounded)
    return np.where(spike & (not problem.likelihood.is_probability), ESCAPED, np.where(level, FLAT, runs.status))


def probe(problem: Problem, found: Outcomes) -> None:
    """Tell apart the runs that ended level: step back along the flattest direction, and see if anything is lost."""
    if not len(members := np.flatnonzero(_ended_level(problem, found))):
        return
    theta, size, rows = found.theta[members], problem.size, np.arange(len(members))
    frame, unit = problem.plan.frame(theta, members), found.units(members)
    frame[:, :size] = unit
    heading, travelled = found.heading[members] / unit, (theta - problem.plan.starts()[0][members]) / unit
    direction = _level_direction(hessian_of(found.sums[members], size), unit, heading)

    # Hold the coordinate that leads, most of the way back and then a little further on, and refit the rest.
    held = np.abs(direction).argmax(axis=1)
    distance, way = np.abs(travelled[rows, held]), np.where(travelled[rows, held] < 0, -1, 1)
    onward = unit * direction * (way / direction[rows, held])[:, None]
    back = np.maximum(distance - np.minimum(0.3 * distance, 2), 0.5)
    logarithm = np.isfinite(frame[rows, size + held] + frame[rows, 2 * size + held])  # only those have two walls
    further = np.where(logarithm, 0.5, np.maximum(0.3 * distance, 0.5))
    frame[rows, held], frame[:, size : 2 * size], frame[:, 2 * size :] = 0, -np.inf, np.inf
    behind = newton(problem, theta - onward * back[:, None], members, frame)
    ahead = newton(problem, theta + onward * further[:, None], members, frame, most=20)
    scale = np.broadcast_to(resolution(problem), problem.count)[members]
    loss, loss_ahead = ((found.value[members] - runs.sums[:, 0]) / scale for runs in (behind, ahead))
    # A run that is stuck on a corner has levelled off too, but loses on both sides.
    cornered = np.isfinite(loss_ahead) & (loss_ahead > 1e-3) & ((distance < AT_EDGE) | problem.plan.has_poles)
    # So does one on a peak with no curvature, but there the slope is zero.
    blunt = cornered & (np.abs(gradient_of(found.sums[members], size) * unit).max(axis=1) < 1e-4 * scale)
    # The run's own last step may have been a correction across the ridge. The step ahead shows its course or,
    # where that fell off the ridge, the part of the level direction along which it has already come far.
    journey = np.where((np.abs(travelled) > FAR_OUT / 2) & (np.abs(onward / unit) > 1e-3), np.sign(travelled), 0) * unit
    on_ridge = (np.abs(loss_ahead) < 1e-3) | ~journey.any(axis=1)
    course = np.where(on_ridge[:, None], ahead.theta - theta, journey)
    # Far enough along a plateau the slope rounds to zero, and the run passes for a peak.
    on_plateau = (found.kind[members] == PEAK) & (np.abs(loss_ahead) < TIE) & (distance > FAR_OUT / 2)
    for row, member in enumerate(members.tolist()):
        if abs(loss[row]) < TIE:
            found.kind[member], found.heading[member] = RIDGE, behind.theta[row] - theta[row]
        elif loss[row] > 0 and blunt[row] and found.kind[member] == UNSETTLED:
            found.kind[member] = PEAK
        elif (found.kind[member] == UNSETTLED or on_plateau[row]) and loss[row] > 0 and not cornered[row]:
            found.heading[member] = course[row]
            found.kind[member] = DRIFTED if problem.plan.may_end_at_edge(found.running(member) != 0) else RUNAWAY


def _ended_level(problem: Problem, found: Outcomes) -> Array:
    flat, weak = found.status == FLAT, found.status == WEAK
    level = ((found.kind == UNSETTLED) & flat) | ((found.kind == PEAK) & weak)
    if problem.plan.components:
        return level
    # A run that reaches a limit's height exactly may have done so without going there.
    exactly = np.abs(found.value - found.sums[:, 0]) < 1e-4 * TIE * resolution(problem)
    return level | ((found.kind == AT_LIMIT) & exactly & (flat | weak))


def _level_direction(hessian: Arrowhead, unit: Array, heading: Array) -> Array:
    """The way that a run was drifting or, if it was not, the direction of least curvature. Both are in units."""
    if hessian.diagonal.size:
        each = [Arrowhead(*parts).information(own) for *parts, own in zip(*hessian, unit, strict=True)]
        curvatures = np.array([information.whole_diagonal() for information in each])
        flattest = np.array(list(map(_flattest, each, heading)))
    else:
        curvatures, axes = np.linalg.eigh(hessian.border * unit[:, None] * unit[:, :, None])
        flattest = axes[np.arange(len(axes)), :, np.abs(curvatures).argmin(axis=1)]
    along_it = np.abs((heading * flattest).sum(axis=1)) > 0.3 * np.linalg.norm(heading, axis=1)
    drifting = (along_it | (np.abs(curvatures).max(axis=1) < 1e-5)) & heading.any(axis=1)
    return np.where(drifting[:, None], heading, flattest)


def _flattest(information: Arrowhead, heading: Array) -> Array:
    """A direction of least curvature, by inverse iteration. Of several that are level, it keeps the heading's mix."""
    shift = LEVEL * np.abs(information.whole_diagonal()).max()
    rows = len(information.border)
    shifted = Arrowhead(information.border + shift * np.eye(rows, len(heading)), information.diagonal + shift)
    # A run never moves along an axis that is exactly level, so its heading alone would not lead there.
    axis = heading + 1e-6 * (np.linalg.norm(heading) or 1) * np.random.default_rng(0).normal(size=len(heading))
    for _ in range(4):
        axis = shifted.solve(axis)
        axis /= np.linalg.norm(axis)
    return axis
