"""From starts to the ends of runs: repair impossible starts, then climb, round a kink if there is one."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.estimate.newton import TIGHT, Runs, newton
from thetahat.estimate.newton_step import CONVERGED, ESCAPED, FLAT, INFEASIBLE, RUNNING, WEAK
from thetahat.estimate.problem import Problem

WIDTHS = (0.2, 0.02, 1e-3, 3e-5, 1e-6, 3e-8, 1e-9)  # of a rounded kink, in units of the scale
NEIGHBOURS = 24  # values on which a kink is tried
SCATTERED = 60  # starts in a cloud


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
    if problem.kinked:
        return _climb_kinked(problem, feasible(problem, theta, which), which, flat, most)
    run = partial(newton, problem, which=which, flat=flat, most=most, bar=bar)
    if held is not None:
        theta = feasible(problem, theta, which)
        frame = problem.frame(theta, which)
        frame[:, held] = 0
        return run(newton(problem, theta, which, frame, flat=1e-3, most=30).theta, radius=0.1)
    runs = run(theta)
    return run(feasible(problem, theta, which)) if runs.status.max() == INFEASIBLE else runs


def climb_scattered(problem: Problem, flat: float, bar: Array) -> Runs:
    """Run from a fixed cloud of starts, near and far, round the problem's first start and its others."""
    first, members = problem.starts()[:1], np.arange(problem.count)
    centres = np.concatenate([first, problem.more_starts()[0]])
    count = SCATTERED // 4 if problem.kinked or problem.size == 1 else SCATTERED
    rng = np.random.default_rng(0)
    cloud = rng.normal(size=(count, 1, problem.size)) * np.geomspace(0.5, 8, count)[:, None, None]
    centres = np.where(np.arange(count)[:, None, None] % 2, first, centres[rng.integers(len(centres), size=count)])
    starts = centres + cloud * problem.frame(first[0], members)[:, : problem.size]
    runs = climb(problem, starts, flat=flat, most=60, bar=bar)
    # From so far out, a run may stop anywhere. Only a peak is news or, where there are no spikes, a level edge.
    runs.status[(runs.status != CONVERGED) & ((runs.status != FLAT) | bool(problem.unbounded))] = INFEASIBLE
    return runs


def feasible(problem: Problem, theta: Array, which: Array) -> Array:
    """The starts, with each at which the likelihood is zero replaced by the first repair that works."""
    broken = np.flatnonzero(~np.isfinite(problem.evaluate(theta, which).sum(axis=1)))
    if len(broken):
        theta, left = theta.copy(), np.arange(len(broken))
        for tries in problem.repairs(theta[broken], which[broken]):
            works = np.isfinite(problem.evaluate(tries[left], which[broken[left]]).sum(axis=1))
            theta[broken[left[works]]] = tries[left[works]]
            if not len(left := left[~works]):
                break
    return theta


def _rounded(problem: Any, width: float) -> Problem:
    return problem.changed(smoothing=width * problem.unit * np.ones(problem.count))


def _climb_kinked(problem: Any, theta: Array, which: Array, flat: float, most: int) -> Runs:
    """Newton's method cannot land on a corner, so round the corner off and sharpen it by stages."""
    if np.all(problem.model.is_smooth(problem.at(theta, which))):
        runs = newton(_rounded(problem, WIDTHS[-1]), theta, which, flat=flat, most=12)
        if np.all((runs.status == CONVERGED) & problem.model.is_smooth(problem.at(runs.theta, which))):
            return runs
    trail: list[Any] = []
    frame, heading, smooth = problem.frame(theta, which), np.zeros_like(theta), np.zeros(len(theta), bool)
    # A start beyond the data is on no corner, and a wide rounding would only draw it away from its own peak.
    start, sample = problem.at(theta, which), problem.sample
    centre = getattr(start, problem.model.kink)
    among = (centre >= sample.low[which]) & (centre <= sample.high[which]) | (sample.low >= sample.high)[which]
    among |= bool(problem.guess or problem.slots)
    # Nor does a start take part in a stage that would blur it away.
    scales = problem.layout.scales
    sharpness = getattr(start, scales[0]) / np.broadcast_to(problem.unit, problem.count)[which] if scales else 1.0
    widest = np.where(among, sharpness, 1e-5)
    for width in WIDTHS:
        if width > WIDTHS[-1] and np.all(smooth):
            continue
        stage = frame.copy()
        if width > WIDTHS[-1]:
            stage[smooth | (width > widest), : problem.size] = 0  # a run that has left the corner needs no stages
        runs = newton(_rounded(problem, width), theta, which, stage, flat=flat, most=most)
        # A run that falls into one value's spike may still have a peak on another value, so it is held back.
        theta, trail = np.where((runs.status == ESCAPED)[:, None], theta, runs.theta), trail + runs.trail
        heading = np.where(runs.heading.any(axis=1, keepdims=True), runs.heading, heading)
        smooth = np.broadcast_to(problem.model.is_smooth(problem.at(theta, which)), len(theta))
    runs = replace(runs, trail=trail, heading=heading)
    # Just past a corner, the density is still pointed enough for Newton's steps to hop across a value for ever.
    hopping = (runs.status == RUNNING) & (np.abs(heading) < 1e-3 * frame[:, : problem.size]).all(axis=1)
    if len(sharp := np.flatnonzero((~smooth | hopping | (runs.status == ESCAPED)) & (runs.status != INFEASIBLE))):
        settled = _settle_on_kink(problem, theta[sharp], which[sharp])
        runs.theta[sharp], runs.sums[sharp], runs.status[sharp] = settled.theta, settled.sums, settled.status
        trail.append((runs.theta, runs.sums[:, 0]))
    return runs


def _settle_on_kink(problem: Any, theta: Array, which: Array) -> Runs:
    """Hold the location at each value nearby, fit the rest with the kink sharp, and keep the best."""
    kink, count = problem.model.kink, len(theta)
    place = problem.slots.get(kink) or problem.layout.coordinates.index(kink)
    tries = theta[None]
    if kink not in problem.slots:
        lone = problem.count == 1
        values = problem.sample.near(theta[:, place], NEIGHBOURS)[:, None] if lone else problem.summary.x[:, which]
        reach = min(NEIGHBOURS if len(values) < 50_000 else 2, len(values))
        nearest = np.argpartition(np.abs(values - theta[:, place]), reach - 1, axis=0)[:reach]
        tries = np.repeat(tries, reach + 1, axis=0)
        tries[:-1, :, place] = np.take_along_axis(np.broadcast_to(values, (len(values), count)), nearest, axis=0)
    starts, members = tries.reshape(-1, problem.size), np.tile(which, len(tries))
    frame = problem.frame(starts, members)
    for name in problem.layout.estimated.intersection(getattr(problem.model, "kinks", [kink])):
        frame[:, problem.slots.get(name) or problem.layout.coordinates.index(name)] = 0
    runs = newton(problem, starts, members, frame, radius=0.3)
    height = np.where((runs.status == CONVERGED) | (runs.status == WEAK), runs.sums[:, 0], -np.inf)
    best = height.reshape(-1, count).argmax(axis=0) * count + np.arange(count)
    return Runs(runs.theta[best], runs.sums[best], runs.status[best], runs.heading[best], which)
