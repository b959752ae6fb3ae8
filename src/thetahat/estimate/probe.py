"""Look into runs that did not settle: is it an edge, a ridge of equal estimates, or a spike?"""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat.estimate.climb import climb
from thetahat.estimate.newton import Runs, grain, newton
from thetahat.estimate.newton_step import ESCAPED, FLAT, RUNNING, STALLED, WEAK
from thetahat.estimate.outcomes import (
    AT_LIMIT,
    DRIFTED,
    PEAK,
    RIDGE,
    RUNAWAY,
    UNSETTLED,
    Outcomes,
)
from thetahat.estimate.problem import Problem, unpack

TIE = 1e-7  # log-likelihoods closer than this are equal
FAR_OUT = 15  # units from the start, beyond which a run is at an edge however sharp its surroundings are


def persist(problem: Problem, found: Outcomes) -> Runs:
    """Continue from where the best runs stopped. One that is far out and has all but stopped gaining is flat."""
    first = climb(problem, found.theta[None], most=300)
    first.heading = np.where(first.heading.any(axis=1, keepdims=True), first.heading, found.heading)
    if len(open_ended := np.flatnonzero((first.status == RUNNING) | (first.status == STALLED))):
        some = problem.subset(open_ended)
        last = climb(some, first.theta[open_ended][None], most=200)
        start = some.starts()[0]
        unit = some.frame(start, last.which)[:, : some.size]
        travelled = (last.theta - start) / unit
        stuck = (np.abs(travelled).max(axis=1) > 8) & np.isin(last.status, (RUNNING, STALLED))
        stuck &= last.sums[:, 0] - first.sums[open_ended, 0] < 1e-4 * grain(some)
        # Stuck with the slope still steep the way it came, it has run out of floating-point numbers on a spike.
        slope = (last.sums[:, 1 : 1 + some.size] * unit * travelled).sum(axis=1) / np.linalg.norm(travelled, axis=1)
        spike = (np.abs(slope) > 0.1 * grain(some)) & (last.status == STALLED) & (not some.is_probability)
        first.status[open_ended] = np.where(stuck, np.where(spike, ESCAPED, FLAT), last.status)
        first.theta[open_ended], first.sums[open_ended] = last.theta, last.sums
    return first


def probe(problem: Problem, found: Outcomes) -> None:
    """Tell apart the runs that ended level: step back along the flattest direction, and see if anything is lost."""
    level = ((found.kind == UNSETTLED) & (found.status == FLAT)) | ((found.kind == PEAK) & (found.status == WEAK))
    # A run that reaches a limit's height exactly may have done so without going there.
    exactly = np.abs(found.value - found.sums[:, 0]) < 1e-4 * TIE * grain(problem)
    if not problem.ridges_are_limits:
        level |= (found.kind == AT_LIMIT) & exactly & ((found.status == FLAT) | (found.status == WEAK))
    if not len(members := np.flatnonzero(level)):
        return
    theta, size, rows = found.theta[members], problem.size, np.arange(len(members))
    frame = problem.frame(theta, members)
    unit = frame[:, :size].copy()
    hessian = unpack(found.sums[members], size)[2] * unit[:, None] * unit[:, :, None]
    curvatures, axes = np.linalg.eigh(hessian)
    flattest = axes[rows, :, np.abs(curvatures).argmin(axis=1)]
    heading = found.heading[members] / unit
    travelled = (theta - problem.starts()[0][members]) / unit
    drifting = (np.abs((heading * flattest).sum(axis=1)) > 0.3 * np.linalg.norm(heading, axis=1)) | (
        np.abs(curvatures).max(axis=1) < 1e-5
    )
    direction = np.where((drifting & heading.any(axis=1))[:, None], heading, flattest)
    held = np.abs(direction).argmax(axis=1)
    # The last step may have been a correction backwards; a long journey shows the true way.
    long = (np.abs(travelled) > 4) & (np.abs(heading) > 1e-3)
    found.heading[members] = np.where(long, np.copysign(np.maximum(np.abs(heading), 1), travelled), heading) * unit
    distance = np.abs(travelled[rows, held])
    back = np.maximum(distance - np.minimum(0.3 * distance, 2), 0.5) * np.where(travelled[rows, held] < 0, 1, -1)
    frame[rows, held], frame[:, size : 2 * size], frame[:, 2 * size :] = 0, -np.inf, np.inf
    along = unit * direction / direction[rows, held][:, None]
    behind = newton(problem, theta + along * back[:, None], members, frame)
    ahead = newton(problem, theta - along * 0.5 * np.sign(back)[:, None], members, frame, most=20).sums[:, 0]
    scale: Any = np.broadcast_to(grain(problem), problem.count)[members]
    loss = found.value[members] - behind.sums[:, 0]
    # A run that is stuck on a corner has levelled off too, but loses on both sides.
    cornered = (
        np.isfinite(ahead) & (found.value[members] - ahead > 1e-3 * scale) & ((distance < FAR_OUT) | problem.has_poles)
    )
    for row, member in enumerate(members.tolist()):
        if abs(loss[row]) < TIE * scale[row]:
            found.kind[member], found.heading[member] = RIDGE, behind.theta[row] - theta[row]
        elif found.kind[member] == UNSETTLED and loss[row] > 0 and not cornered[row]:
            found.kind[member] = DRIFTED if problem.may_end_at_edge(found.running(member) != 0) else RUNAWAY
