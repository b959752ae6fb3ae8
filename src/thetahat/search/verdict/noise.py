"""Peaks that are only rounding noise, which numerical derivatives find where a function has levelled off.

A t written as a difference of `gammaln`s has them from about ten million degrees of freedom. The way there is
walked again, a unit at a time, and the search ends at the last place where the gains still shrink evenly.
"""

from __future__ import annotations

import numpy as np

from thetahat.aliases import Array
from thetahat.objective.problem import Problem
from thetahat.objective.terms.term import unpack
from thetahat.search.newton import Runs, newton
from thetahat.search.verdict.outcomes import DRIFTED, PEAK, RUNAWAY, Outcomes

UNDER_WAY = 4  # units from the start, short of which there is no room for three gains
LONGEST_WALK = 60  # in units, beyond which a coordinate is no logarithm, and is walked in growing steps
MISMATCH = 2.0  # the factor by which a true peak's loss may differ from what its curvature promises
EVEN = 0.25  # how much the ratio of successive gains may change on the way to a limit
LEVEL = 0.05  # the gain over one unit from which a function has not levelled off
LOUDEST = 1.0  # the most that noise is taken to have added; a walk that ends lower has taken another way


def retreat_from_noise(found: Outcomes) -> None:
    """End each run that went on into noise at the edge that it was heading for."""
    problem, members = found.problem, np.arange(found.problem.count)
    ended = found.kind == PEAK
    for member in np.flatnonzero(found.kind == DRIFTED).tolist():  # noise also spoils the errors at an edge
        ended[member] = np.count_nonzero(found.running(member)) == 1
    if not problem.size or not ended.any():
        return
    starts = problem.plan.starts()[0]
    units = problem.units(starts, members)
    travelled = (found.theta - starts) / units
    far = np.abs(travelled) > UNDER_WAY
    strides = units * np.where(np.abs(travelled) < LONGEST_WALK, 1, np.abs(travelled) / 2)  # of a walk, at its end
    for member in np.flatnonzero(ended & far.any(axis=1)).tolist():
        for leader in _suspects(found, member, strides[member], far[member]):
            stops = starts[member, leader] + units[member, leader] * _stops(travelled[member, leader])
            last = _walk(problem, member, starts[member], leader, stops)
            if last and last.sums[0, 0] > found.value[member] - LOUDEST:
                _end_at(found, member, last)
                break


def _suspects(found: Outcomes, member: int, unit: Array, far: Array) -> list[int]:
    """The far coordinates along which, alone or on the flattest axis, the peak is not what its curvature says."""
    problem, theta = found.problem, found.theta[member]
    value, _, hessian = unpack(found.sums[member], problem.size)
    curvature = -hessian * np.outer(unit, unit)
    axes = np.vstack([np.eye(problem.size)[far], np.linalg.eigh(curvature)[1][:, 0]])
    suspects = []
    for axis in axes:
        if (leader := int(np.abs(axis * far).argmax())) in suspects or abs(axis[leader] * far[leader]) < 0.1:
            continue
        bend = axis @ curvature @ axis
        reach = 0.5 / np.sqrt(max(bend, 1.0))  # half a unit, or half a standard error
        sides = problem.evaluate(theta + np.outer([-reach, reach], axis * unit), np.full(2, member))[:, 0]
        if not 1 / MISMATCH < (value - sides).sum() / (bend * reach**2) < MISMATCH:
            suspects.append(leader)
    return suspects


def _stops(travelled: float) -> Array:
    """The distances, in units, at which to stop on the way."""
    length = abs(travelled)
    return np.sign(travelled) * (np.arange(1, length) if length < LONGEST_WALK else np.exp(np.arange(np.log(length))))


def _walk(problem: Problem, member: int, start: Array, leader: int, stops: Array) -> Runs | None:
    """Hold one coordinate at each stop and refit the rest. The last that gains evenly, if the function levels off."""
    which, theta, heading = np.array([member]), start[None], np.zeros_like(start)
    heights: list[float] = []
    last = None
    for stop in stops:
        trial = theta + heading
        trial[0, leader] = stop
        frame = problem.plan.frame(trial, which)
        frame[0, leader] = 0
        run = newton(problem, trial, which, frame, most=20)
        heading = run.theta[0] - theta[0] if heights else heading
        theta, run.heading = run.theta, heading[None]
        heights.append(run.sums[0, 0])
        if _levels_off(np.diff(heights[-4:])):
            last = run
        elif last:
            break
    return last


def _levels_off(gains: Array) -> bool:
    """Whether three gains shrink by about the same factor, to almost nothing."""
    if len(gains) < 3 or not 0 < gains[2] < min(gains[1], LEVEL) or not gains[1] < gains[0]:
        return False
    return bool(abs(gains[2] * gains[0] / gains[1] ** 2 - 1) < EVEN)


def _end_at(found: Outcomes, member: int, run: Runs) -> None:
    edge = Outcomes(found.problem, np.array([DRIFTED]), run.theta, run.sums, run.sums[:, 0], run.heading)
    edge.source, edge.earlier = found.source, found.earlier
    found.update(np.array([member]), edge)
    if not found.problem.plan.may_end_at_edge(found.running(member) != 0):
        found.kind[member] = RUNAWAY
