"""The verdict: one search decides, for every member of a batch, whether there is an estimate and what it is.

The best interior peak is compared with the limits at the edges. Where no run settles, or the family
may have other peaks, more starts are tried. A run that levels off while it still moves is probed,
to tell an edge from a ridge of equally good estimates.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import Error
from thetahat.estimate.climb import climb
from thetahat.estimate.newton import TIGHT, Runs, grain, newton
from thetahat.estimate.newton_step import CONVERGED, ESCAPED, FLAT, INFEASIBLE, RUNNING, STALLED, WEAK
from thetahat.estimate.outcomes import (
    AT_LIMIT,
    CERTAIN,
    DRIFTED,
    IMPOSSIBLE,
    OVERFLOWED,
    PEAK,
    REFUSED,
    RIDGE,
    RUNAWAY,
    UNBOUNDED,
    UNSETTLED,
    Outcomes,
)
from thetahat.estimate.problem import Edge, Problem, unpack

TIE = 1e-7  # log-likelihoods closer than this are equal
HOPELESS = 6.0  # a deficit on a subsample that the whole sample will not make up
Limits = list[tuple[Edge, Outcomes]]


def search(problem: Problem, starts: Array | None = None, rough: bool = False) -> Outcomes:
    """The outcome for each member. `starts`, (starts, count, size), replaces the problem's own first starts.

    A `rough` search is one on a subsample, which only has to come near.
    """
    refused = problem.refusals()
    if len(refused) == problem.count:
        return Outcomes.empty(problem, REFUSED, refused)
    edges = list(problem.edges())
    if starts is None and problem.has_interior and (pilot := problem.pilot()) is not None:
        leads, hopeful = _scout(pilot, edges)
        if leads is not None:
            found = _search(problem, leads, hopeful, refused, rough, scouted=True)
            if found.kind[0] in (PEAK, AT_LIMIT) or len(hopeful) == len(edges):
                return found
            starts = leads
    return _search(problem, starts, edges, refused, rough, scouted=False)


def _search(
    problem: Problem, starts: Array | None, edges: list[Edge], refused: dict[int, Error], rough: bool, scouted: bool
) -> Outcomes:
    limits = [(edge, search(edge.problem, rough=rough)) for edge in edges]
    if not problem.has_interior:
        found = Outcomes.empty(problem, AT_LIMIT, refused)
        found.limits, found.limit[:], found.value = limits, 0, limits[0][1].value
        return found
    if not problem.size:
        return Outcomes.at(problem, np.empty((problem.count, 0)))
    flat = 1e-3 if rough else 1e-6 if limits else TIGHT
    runs = [climb(problem, problem.starts() if starts is None else starts, flat=flat)]
    heights = np.array([limit.heights() for _, limit in limits]).reshape(len(limits), problem.count)
    found, unsure = _judge(problem, runs, heights, rough)
    if not scouted:
        unsure = unsure | problem.doubtful(found.theta, np.arange(problem.count))
    if refused:
        found.kind[list(refused)], unsure[list(refused)], found.refused = REFUSED, False, refused
    if unsure.any():
        members = np.flatnonzero(unsure)
        some = problem.subset(members)
        runs = runs if some is problem else [runs[0].of(members, problem.count)]
        found.update(members, _search_harder(some, runs, heights[:, members], flat, rough, starts is not None))
    if (overflows := problem.overflows(found.theta, np.arange(problem.count))) is not False and not rough:
        found.kind[overflows & (found.kind == PEAK)] = OVERFLOWED
    found.limits = limits
    return found


def _scout(pilot: Problem, edges: list[Edge]) -> tuple[Array | None, list[Edge]]:
    """Starts for the whole sample from a search of a subsample, and the edges that are still worth a look."""
    small = search(pilot, rough=True)
    if small.kind[0] not in (PEAK, AT_LIMIT) or not len(small.leads):
        return None, edges
    margin = HOPELESS * grain(pilot)
    if len(small.limits) == len(edges):
        behind = [-np.inf < limit.value[0] < small.value[0] - margin for _, limit in small.limits]
        edges = [edge for edge, hopeless in zip(edges, behind, strict=True) if not hopeless]
    return small.leads[:, None], edges


def _search_harder(
    problem: Problem, runs: list[Runs], heights: Array, flat: float, rough: bool, own_too: bool
) -> Outcomes:
    starts, held = problem.more_starts()
    if len(starts):
        runs = [*runs, climb(problem, starts, held, flat)]
    if own_too:
        runs = [*runs, climb(problem, problem.starts(), flat=flat)]
    found, _ = _judge(problem, runs, heights, rough)
    if rough or not (found.kind == UNSETTLED).any():
        return found
    # Give the best unfinished run of each member all the time it needs.
    again = _persist(problem, found)
    for earlier in runs:
        superseded = (
            (earlier.status != CONVERGED) & (earlier.status < ESCAPED) & (found.kind == UNSETTLED)[earlier.which]
        )
        earlier.status = np.where(superseded & (earlier.status != WEAK), INFEASIBLE, earlier.status)
    path = found.path()
    found, _ = _judge(problem, [*runs, again], heights, rough)
    if problem.count == 1 and found.source is not None and found.source[0] is again:
        found.earlier = path
    _probe(problem, found)
    return found


def _persist(problem: Problem, found: Outcomes) -> Runs:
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


def _judge(problem: Problem, batches: list[Runs], heights: Array, rough: bool) -> tuple[Outcomes, Array]:
    """The best account of each member that these runs and limits give, and where it calls for more starts."""
    count, runs = problem.count, batches[0]
    if len(batches) > 1:
        runs = Runs.joined(batches)
    value, settled = runs.sums[:, 0], runs.status == CONVERGED
    if (
        problem.is_probability
        and (certain := settled & (value.reshape(-1, count) > -CERTAIN * grain(problem)).ravel()).any()
    ):
        runs.status[certain], settled = FLAT, settled & ~certain  # such a peak is rounding noise
    if problem.has_poles:
        # Against a pole the curvature is so great that a steep slope promises no gain.
        slope = runs.sums[:, 1 : 1 + problem.size] * problem.frame(runs.theta, runs.which)[:, : problem.size]
        if (steep := np.abs(slope).max(axis=1) > 0.01 * problem.nobs[runs.which]).any():
            runs.status[steep & np.isin(runs.status, (CONVERGED, WEAK))], settled = STALLED, settled & ~steep
    spike = problem.degenerate(runs.theta, runs.which, settled)
    tie = TIE * grain(problem) * (1e5 if rough else 1)
    if (
        len(value) == count
        and spike is False
        and settled.all()
        and not (len(heights) and (heights + tie >= value).any())
    ):
        found = Outcomes(problem, np.full(count, PEAK), runs.theta, runs.sums, value, runs.heading)
        found.source, found.leads = (runs, 0), runs.theta
        return found, ~settled
    spike = spike | (runs.status == ESCAPED)
    settled = (settled | (runs.status == WEAK)) & ~spike
    if problem.has_poles:
        spike = spike | (~settled & _is_singular(problem, runs))
    loose = ~settled & ~spike & (runs.status != INFEASIBLE)

    def best(mask: Array) -> tuple[Array, Array]:
        table = np.where(mask, value, -np.inf).reshape(-1, count)
        top = table.max(axis=0)
        # Among equal optima, the first start's is the one to keep.
        return (table >= top - 1e-2 * tie).argmax(axis=0) * count + np.arange(count), top

    (peak_run, peak), (loose_run, moving), (spike_run, spiked) = best(settled), best(loose), best(spike)
    limit = heights.argmax(axis=0) if len(heights) else np.zeros(count, int)
    edge = heights.max(axis=0, initial=-np.inf)
    if len(heights):
        limit = (heights >= edge - tie).argmax(axis=0)
    # A limit counts only if something leads to it: otherwise the way inward is uphill, to a spike.
    shortfall, close = edge - value.reshape(-1, count), 0.05 * grain(problem) + 1e-3 * problem.nobs
    near = (shortfall > -0.05 * grain(problem)) & (shortfall < close)
    approached = (peak > -np.inf) | (moving > -np.inf) | near.any(axis=0)
    approached |= (spiked > -np.inf) & (not problem.unbounded)
    approached |= (spiked == -np.inf) & problem.is_probability
    at_limit = approached & (edge > -np.inf) & (edge >= np.maximum(peak, moving - 100 * tie) - tie)
    at_peak = ~at_limit & (peak > -np.inf) & (peak >= moving - 10 * tie)
    chosen = np.where(
        at_peak | (at_limit & (peak >= moving)), peak_run, np.where(moving > -np.inf, loose_run, spike_run)
    )
    kind = np.where(moving > -np.inf, UNSETTLED, np.where(spiked > -np.inf, UNBOUNDED, IMPOSSIBLE))
    kind = np.where(at_limit, AT_LIMIT, np.where(at_peak, PEAK, kind))
    found = Outcomes(
        problem,
        kind,
        runs.theta[chosen],
        runs.sums[chosen],
        np.where(at_limit, edge, value[chosen]),
        runs.heading[chosen],
    )
    found.limit, found.status = limit, runs.status[chosen]
    if count == 1:
        found.leads = _leads(runs, settled | loose, chosen[0], HOPELESS * grain(problem))
        run = chosen[0]
        for batch in batches:
            if run < len(batch.theta):
                found.source = batch, run
                break
            run -= len(batch.theta)
    weak = at_peak & (found.status == WEAK)
    if not rough and (weak | (at_limit & (np.abs(edge - value[chosen]) < 1e-4 * tie))).any():
        _probe(problem, found)
    return found, ~(at_peak | at_limit) | (at_limit & ~near.any(axis=0))


def _is_singular(problem: Problem, runs: Runs) -> Array:
    """Whether each run has pressed an end of the support against a value, where the curvature has no bound."""
    unit = problem.frame(runs.theta, runs.which)[:, : problem.size]
    curvature = np.diagonal(unpack(runs.sums, problem.size)[2], axis1=1, axis2=2) * unit**2
    return np.abs(curvature).max(axis=1) > 1e9 * problem.nobs[runs.which] / problem.rows[runs.which]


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


def _probe(problem: Problem, found: Outcomes) -> None:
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
    probe = newton(problem, theta + along * back[:, None], members, frame)
    ahead = newton(problem, theta - along * 0.5 * np.sign(back)[:, None], members, frame, most=20).sums[:, 0]
    scale: Any = np.broadcast_to(grain(problem), problem.count)[members]
    loss = found.value[members] - probe.sums[:, 0]
    # A run that is stuck on a corner has levelled off too, but loses on both sides.
    cornered = np.isfinite(ahead) & (found.value[members] - ahead > 1e-3 * scale)
    for row, member in enumerate(members.tolist()):
        if abs(loss[row]) < TIE * scale[row]:
            found.kind[member], found.heading[member] = RIDGE, probe.theta[row] - theta[row]
        elif found.kind[member] == UNSETTLED and loss[row] > 0 and not cornered[row]:
            found.kind[member] = DRIFTED if problem.may_end_at_edge(found.running(member) != 0) else RUNAWAY
