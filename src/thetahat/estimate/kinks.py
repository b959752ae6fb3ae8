"""Newton's method cannot land on a corner of the density, so the corner is rounded off and sharpened by stages.

A kinked problem is a `Likelihood`, or one that wraps a `Likelihood` and shares its attributes.
"""

from __future__ import annotations

from collections.abc import Callable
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
MOST_MOVES = 30  # of that window, while the best value lies in its outer half
MOST_WORK = 2_000_000  # rows times values tried, along the whole of a truncated sample

Chooser = Callable[["Likelihood", Array, Array], tuple[Array, Array]]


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
    sharp = np.flatnonzero((~smooth | hopping | (runs.status == ESCAPED)) & (runs.status != INFEASIBLE))
    for move in range(MOST_MOVES):
        if not len(sharp):
            break
        # Truncation lets the likelihood rise and fall from value to value, so it is first sampled all along.
        choose = _all_along if problem.model.is_truncated and not move else _nearest
        settled, outer = _settle(problem, theta[sharp], which[sharp], choose)
        runs.theta[sharp], runs.sums[sharp], runs.status[sharp] = settled.theta, settled.sums, settled.status
        trail.append((runs.theta.copy(), runs.sums[:, 0].copy()))
        theta, sharp = runs.theta, sharp[outer]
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


def _nearest(problem: Likelihood, centres: Array, which: Array) -> tuple[Array, Array]:
    """The distinct values nearest to each centre, and which of them are in the further half."""
    lone = problem.count == 1
    values = np.sort(problem.sample.near(centres, NEIGHBOURS)[:, None] if lone else problem.summary.x[:, which], axis=0)
    reach = min(NEIGHBOURS if len(values) < 50_000 else 2, len(values))
    distance = np.where(np.diff(values, axis=0, prepend=-np.inf) == 0, np.inf, np.abs(values - centres))
    rows = np.argpartition(distance, reach - 1, axis=0)[:reach]
    nearest, gaps = (np.take_along_axis(part, rows, axis=0) for part in np.broadcast_arrays(values, distance))
    return nearest, (gaps > np.median(gaps, axis=0)) & (reach < len(values))


def _all_along(problem: Likelihood, centres: Array, which: Array) -> tuple[Array, Array]:
    """All the values, or as many as there is time for, evenly spread. Each calls for a closer look."""
    values = np.sort(problem.summary.x.reshape(-1, problem.count)[:, which], axis=0)
    affordable = MOST_WORK // (int(problem.rows.max()) * np.bincount(which).max())
    values = values[np.linspace(0, len(values) - 1, min(max(affordable, NEIGHBOURS), len(values))).astype(int)]
    return values, np.ones(values.shape, bool)


def _settle(problem: Likelihood, theta: Array, which: Array, choose: Chooser) -> tuple[Runs, Array]:
    """Hold the location at each value that is chosen, fit the rest with the kink sharp, and keep the best.

    Also says where a better value may lie close by the best.
    """
    kink, count, coordinates = str(problem.model.kink), len(theta), problem.layout.coordinates
    tries, outer = theta[None], np.zeros((1, count), bool)
    if kink not in problem.slots:
        place = coordinates.index(kink)
        values, further = choose(problem, theta[:, place], which)
        tries, outer = tries.repeat(len(values) + 1, axis=0), np.vstack([further, further.all(axis=0)])
        tries[:-1, :, place] = values
    starts, members = tries.reshape(-1, problem.size), np.tile(which, len(tries))
    frame = problem.frame(starts, members)
    for name in problem.layout.estimated.intersection([kink, *problem.model.kinks]):
        frame[:, problem.slots.get(name) or coordinates.index(name)] = 0
    runs = newton(problem, starts, members, frame, radius=0.3)
    height = np.where((runs.status == CONVERGED) | (runs.status == WEAK), runs.sums[:, 0], -np.inf)
    best = height.reshape(-1, count).argmax(axis=0) * count + np.arange(count)
    settled = Runs(runs.theta[best], runs.sums[best], runs.status[best], runs.heading[best], which)
    return settled, outer.ravel()[best] & (height[best] > -np.inf)
