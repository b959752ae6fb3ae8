"""Newton's method cannot land on a corner of the density, so the corner is rounded off and sharpened by stages."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.objective.plan import Kink
from thetahat.objective.problem import Problem
from thetahat.objective.terms.term import Softening
from thetahat.search.newton import Runs, newton
from thetahat.search.newton_step import CONVERGED, ESCAPED, INFEASIBLE, RUNNING, WEAK

WIDTHS = (0.2, 0.02, 1e-3, 3e-5, 1e-6, 3e-8, 1e-9)  # of a rounded kink, in units of the scale
MOST_MOVES = 30  # of the window of values that are tried, while the best value lies in its outer half


def climb_kinked(problem: Problem, kink: Kink, theta: Array, which: Array, flat: float, most: int) -> Runs:
    """The ends of runs from feasible starts."""
    if kink.is_smooth(theta, which).all():
        runs = newton(problem.softened(Softening(kink=WIDTHS[-1] * kink.unit)), theta, which, flat=flat, most=12)
        if np.all((runs.status == CONVERGED) & kink.is_smooth(runs.theta, which)):
            return runs
    trail: list[Any] = []
    frame, widest = problem.plan.frame(theta, which), kink.widest_rounding(theta, which)
    heading, smooth = np.zeros_like(theta), np.zeros(len(theta), bool)
    for width in WIDTHS:
        waiting = (smooth | (width > widest)) & (width > WIDTHS[-1])
        if waiting.all():
            continue
        stage = frame.copy()
        stage[waiting, : problem.size] = 0
        runs = newton(problem.softened(Softening(kink=width * kink.unit)), theta, which, stage, flat=flat, most=most)
        # A run that falls into one value's spike may still have a peak on another value, so it is held back.
        theta, trail = np.where((runs.status == ESCAPED)[:, None], theta, runs.theta), trail + runs.trail
        heading = np.where(runs.heading.any(axis=1, keepdims=True), runs.heading, heading)
        smooth = kink.is_smooth(theta, which)
    runs = replace(runs, trail=trail, heading=heading)
    # Just past a corner, the density is still pointed enough for Newton's steps to hop across a value for ever.
    hopping = (runs.status == RUNNING) & (np.abs(heading) < 1e-3 * frame[:, : problem.size]).all(axis=1)
    sharp = np.flatnonzero((~smooth | hopping | (runs.status == ESCAPED)) & (runs.status != INFEASIBLE))
    for move in range(MOST_MOVES):
        if not len(sharp):
            break
        settled, outer = _settle(problem, kink, theta[sharp], which[sharp], first=not move)
        runs.theta[sharp], runs.sums[sharp], runs.status[sharp] = settled.theta, settled.sums, settled.status
        trail.append((runs.theta.copy(), runs.sums[:, 0].copy()))
        theta, sharp = runs.theta, sharp[outer]
    return runs


def _settle(problem: Problem, kink: Kink, theta: Array, which: Array, first: bool) -> tuple[Runs, Array]:
    """Hold the location at each value that is chosen, fit the rest with the kink sharp, and keep the best.

    Also says where a better value may lie close by the best.
    """
    count = len(theta)
    tries, outer = theta[None], np.zeros((1, count), bool)
    if (place := kink.place) is not None:
        values, further = kink.candidates(theta[:, place], which, first)
        tries, outer = tries.repeat(len(values) + 1, axis=0), np.vstack([further, further.all(axis=0)])
        tries[:-1, :, place] = values
    starts, members = tries.reshape(-1, problem.size), np.tile(which, len(tries))
    frame = problem.plan.frame(starts, members)
    frame[:, kink.held] = 0
    runs = newton(problem, starts, members, frame, radius=0.3)
    height = np.where((runs.status == CONVERGED) | (runs.status == WEAK), runs.sums[:, 0], -np.inf)
    best = height.reshape(-1, count).argmax(axis=0) * count + np.arange(count)
    settled = Runs(runs.theta[best], runs.sums[best], runs.status[best], runs.heading[best], which)
    return settled, outer.ravel()[best] & (height[best] > -np.inf)
