"""Newton's method cannot land on a corner of the density, so the corner is rounded off and sharpened by stages.

A kinked problem is a `Likelihood`, or one that wraps a `Likelihood` and shares its attributes.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.aliases import Array
from thetahat.estimate.newton import Runs, newton
from thetahat.estimate.newton_step import CONVERGED, ESCAPED, INFEASIBLE, RUNNING, WEAK

if TYPE_CHECKING:
    from thetahat.estimate.likelihood import Likelihood

WIDTHS = (0.2, 0.02, 1e-3, 3e-5, 1e-6, 3e-8, 1e-9)  # of a rounded kink, in units of the scale
NEIGHBOURS = 24  # values on which a kink is tried


def climb_kinked(problem: Likelihood, theta: Array, which: Array, flat: float, most: int) -> Runs:
    """The ends of runs from feasible starts."""
    if _is_smooth(problem, theta, which).all():
        runs = newton(_rounded(problem, WIDTHS[-1]), theta, which, flat=flat, most=12)
        if np.all((runs.status == CONVERGED) & _is_smooth(problem, runs.theta, which)):
            return runs
    trail: list[Any] = []
    frame, widest = problem.frame(theta, which), _widest_rounding(problem, theta, which)
    heading, smooth = np.zeros_like(theta), np.zeros(len(theta), bool)
    for width in WIDTHS:
        waiting = (smooth | (width > widest)) & (width > WIDTHS[-1])
        if waiting.all():
            continue
        stage = frame.copy()
        stage[waiting, : problem.size] = 0
        runs = newton(_rounded(problem, width), theta, which, stage, flat=flat, most=most)
        # A run that falls into one value's spike may still have a peak on another value, so it is held back.
        theta, trail = np.where((runs.status == ESCAPED)[:, None], theta, runs.theta), trail + runs.trail
        heading = np.where(runs.heading.any(axis=1, keepdims=True), runs.heading, heading)
        smooth = _is_smooth(problem, theta, which)
    runs = replace(runs, trail=trail, heading=heading)
    # Just past a corner, the density is still pointed enough for Newton's steps to hop across a value for ever.
    hopping = (runs.status == RUNNING) & (np.abs(heading) < 1e-3 * frame[:, : problem.size]).all(axis=1)
    if len(sharp := np.flatnonzero((~smooth | hopping | (runs.status == ESCAPED)) & (runs.status != INFEASIBLE))):
        settled = _settle(problem, theta[sharp], which[sharp])
        runs.theta[sharp], runs.sums[sharp], runs.status[sharp] = settled.theta, settled.sums, settled.status
        trail.append((runs.theta, runs.sums[:, 0]))
    return runs


def _is_smooth(problem: Likelihood, theta: Array, which: Array) -> Array:
    return np.zeros(len(theta), bool) | problem.model.is_smooth(problem.at(theta, which))


def _rounded(problem: Likelihood, width: float) -> Likelihood:
    return problem.changed(smoothing=width * problem.unit * np.ones(problem.count))


def _widest_rounding(problem: Likelihood, theta: Array, which: Array) -> Array:
    """The first stage that each start takes part in. A wider one would draw it away from its own peak."""
    start, sample, scales = problem.at(theta, which), problem.sample, problem.layout.scales
    centre, low, high = getattr(start, str(problem.model.kink)), sample.low[which], sample.high[which]
    on_data = (centre >= low) & (centre <= high) | (low >= high) | bool(problem.guess or problem.slots)
    width = getattr(start, scales[0]) / np.broadcast_to(problem.unit, problem.count)[which] if scales else 1.0
    return np.where(on_data, width, 1e-5)


def _settle(problem: Likelihood, theta: Array, which: Array) -> Runs:
    """Hold the location at each value nearby, fit the rest with the kink sharp, and keep the best."""
    kink, count, coordinates = str(problem.model.kink), len(theta), problem.layout.coordinates
    tries = theta[None]
    if kink not in problem.slots:
        place, lone = coordinates.index(kink), problem.count == 1
        values = problem.sample.near(theta[:, place], NEIGHBOURS)[:, None] if lone else problem.summary.x[:, which]
        reach = min(NEIGHBOURS if len(values) < 50_000 else 2, len(values))
        values = np.sort(values, axis=0)
        repeated = np.diff(values, axis=0, prepend=-np.inf) == 0  # or ties would crowd out every other value
        distance = np.where(repeated, np.inf, np.abs(values - theta[:, place]))
        nearest = np.argpartition(distance, reach - 1, axis=0)[:reach]
        tries = np.repeat(tries, reach + 1, axis=0)
        tries[:-1, :, place] = np.take_along_axis(np.broadcast_to(values, (len(values), count)), nearest, axis=0)
    starts, members = tries.reshape(-1, problem.size), np.tile(which, len(tries))
    frame = problem.frame(starts, members)
    for name in problem.layout.estimated.intersection([kink, *problem.model.kinks]):
        frame[:, problem.slots.get(name) or coordinates.index(name)] = 0
    runs = newton(problem, starts, members, frame, radius=0.3)
    height = np.where((runs.status == CONVERGED) | (runs.status == WEAK), runs.sums[:, 0], -np.inf)
    best = height.reshape(-1, count).argmax(axis=0) * count + np.arange(count)
    return Runs(runs.theta[best], runs.sums[best], runs.status[best], runs.heading[best], which)
