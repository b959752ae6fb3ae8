"""Weigh the ends of runs against each other and against the limits, for each member of a batch."""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.objective.problem import Problem, is_singular, resolution
from thetahat.search.newton import Runs
from thetahat.search.newton_step import CONSTRAINED, CONVERGED, ESCAPED, FLAT, INFEASIBLE, STALLED, WEAK
from thetahat.search.verdict.outcomes import AT_LIMIT, CERTAIN, IMPOSSIBLE, PEAK, UNBOUNDED, UNSETTLED, Outcomes
from thetahat.search.verdict.probe import TIE, probe

HOPELESS = 6.0  # a deficit on a subsample that the whole sample will not make up


def judge(problem: Problem, batches: list[Runs], heights: Array, rough: bool) -> tuple[Outcomes, Array]:
    """The best account of each member, and where it calls for more starts. `heights` has a row for each limit."""
    count, runs = problem.count, batches[0] if len(batches) == 1 else Runs.joined(batches)
    _unmask_false_peaks(problem, runs)
    value, settled = runs.sums[:, 0], runs.status == CONVERGED
    spike = problem.plan.degenerate(runs.theta, runs.which, settled)
    tie = TIE * resolution(problem) * (1e5 if rough else 1)
    plain = len(value) == count and spike is False and settled.all()
    if plain and not (len(heights) and (heights + tie >= value).any()):
        found = Outcomes(problem, np.full(count, PEAK), runs.theta, runs.sums, value, runs.heading)
        found.source, found.leads = (runs, 0), runs.theta
        return found, ~settled

    # Each run has settled on a peak, is on a spike of an unbounded likelihood, is still moving, or never started.
    spike = spike | (runs.status == ESCAPED)
    settled = (settled | (runs.status == WEAK) | (runs.status == CONSTRAINED)) & ~spike
    if problem.plan.has_poles:
        sharp = ~settled & is_singular(problem, runs.theta, runs.sums, runs.which, 1e9)
        spike = spike | (sharp & (sharp.any() and problem.plan.near_pole(runs.theta, runs.which)))
    moving = ~settled & ~spike & (runs.status != INFEASIBLE)
    peak, mover, spiker = (
        _Best(np.where(mask, value, -np.inf), count, 1e-2 * tie) for mask in (settled, moving, spike)
    )
    limit = _Best(heights if len(heights) else np.full(count, -np.inf), count, tie)

    # A limit counts only if something leads to it: otherwise the way inward is uphill, to a spike.
    shortfall, slack = limit.height - value.reshape(-1, count), 0.05 * resolution(problem)
    reached = ((shortfall > -slack) & (shortfall < slack + 1e-3 * problem.likelihood.nobs)).any(axis=0)
    bounded = np.where(spiker.exists, not problem.plan.unbounded, problem.likelihood.is_probability)
    at_limit = limit.exists & (peak.exists | mover.exists | reached | bounded)
    if problem.plan.unbounded and not problem.plan.components:
        # Where the natural start climbs past a limit to a spike, that limit is a poor account of the data.
        overtaken = ~peak.exists & spike[:count] & (value[:count] > np.maximum(limit.height, mover.height) + slack)
        at_limit, mover.exists = at_limit & ~overtaken, mover.exists & ~(overtaken & limit.exists)
    at_limit &= limit.height >= np.maximum(peak.height, mover.height - 100 * tie) - tie
    at_peak = ~at_limit & peak.exists & (peak.height >= mover.height - 10 * tie)

    unfinished = np.where(mover.exists, UNSETTLED, np.where(spiker.exists, UNBOUNDED, IMPOSSIBLE))
    kind = np.where(at_limit, AT_LIMIT, np.where(at_peak, PEAK, unfinished))
    from_peak = at_peak | (at_limit & (peak.height >= mover.height))
    chosen = np.where(from_peak, peak.index, np.where(mover.exists, mover.index, spiker.index))
    chosen = chosen * count + np.arange(count)
    height = np.where(at_limit, limit.height, value[chosen])
    found = Outcomes(problem, kind, runs.theta[chosen], runs.sums[chosen], height, runs.heading[chosen])
    found.limit, found.status = limit.index, runs.status[chosen]
    if count == 1:
        found.leads = _leads(runs, settled | moving, chosen[0], HOPELESS * resolution(problem))
        found.source = [(batch, run) for batch in batches for run in range(len(batch.theta))][chosen[0]]
    suspect = (at_peak & (found.status == WEAK)) | (at_limit & (np.abs(height - value[chosen]) < 1e-4 * tie))
    if not rough and suspect.any():
        probe(problem, found)
    return found, ~at_peak & ~(at_limit & reached)


class _Best:
    """The highest of each member's candidates, and its index. Among equals, the first is kept."""

    def __init__(self, heights: Array, count: int, tie: Any) -> None:
        table = heights.reshape(-1, count)
        self.height = table.max(axis=0)
        self.index, self.exists = (table >= self.height - tie).argmax(axis=0), self.height > -np.inf


def _unmask_false_peaks(problem: Problem, runs: Runs) -> None:
    """Take back the convergence of runs that only rounding has stopped."""
    if problem.likelihood.is_probability:
        certain = runs.sums[:, 0].reshape(-1, problem.count) > -CERTAIN * resolution(problem)
        runs.status[certain.ravel() & (runs.status == CONVERGED)] = FLAT
    if problem.plan.has_poles:
        # Against a pole the curvature is so great that a steep slope promises no gain.
        slope = runs.sums[:, 1 : 1 + problem.size] * problem.units(runs.theta, runs.which)
        if (steep := np.abs(slope).max(axis=1) > 0.01 * problem.likelihood.nobs[runs.which]).any():
            runs.status[steep & np.isin(runs.status, (CONVERGED, WEAK))] = STALLED


def _leads(runs: Runs, usable: Array, chosen: int, margin: float) -> Array:
    """The distinct ends of runs that could be the best on more data."""
    leads: list[int] = []
    value = runs.sums[:, 0]
    for run in [chosen, *np.argsort(-value)]:
        if (
            usable[run]
            and value[run] > value[chosen] - margin
            and all(abs(value[run] - value[k]) > 0.02 * margin for k in leads)
        ):
            leads.append(run)
    return runs.theta[leads[:3]]
