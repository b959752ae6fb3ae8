"""The verdict: one search decides, for every member of a batch, whether there is an estimate and what it is.

`judge` compares the best interior peak with the limits at the edges. Where no run settles, or the
family may have other peaks, more starts are tried. `probe` then looks into runs that still have not.
"""

from __future__ import annotations

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import Error
from thetahat.estimate.climb import climb
from thetahat.estimate.judge import HOPELESS, judge
from thetahat.estimate.newton import TIGHT, Runs, grain
from thetahat.estimate.newton_step import CONVERGED, ESCAPED, INFEASIBLE, WEAK
from thetahat.estimate.outcomes import (
    AT_LIMIT,
    OVERFLOWED,
    PEAK,
    REFUSED,
    UNSETTLED,
    Outcomes,
)
from thetahat.estimate.probe import persist, probe
from thetahat.estimate.problem import Edge, Problem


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
    found, unsure = judge(problem, runs, heights, rough)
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
    found, _ = judge(problem, runs, heights, rough)
    if rough or not (found.kind == UNSETTLED).any():
        return found
    # Give the best unfinished run of each member all the time it needs.
    again = persist(problem, found)
    for earlier in runs:
        superseded = (
            (earlier.status != CONVERGED) & (earlier.status < ESCAPED) & (found.kind == UNSETTLED)[earlier.which]
        )
        earlier.status = np.where(superseded & (earlier.status != WEAK), INFEASIBLE, earlier.status)
    path = found.path()
    found, _ = judge(problem, [*runs, again], heights, rough)
    if problem.count == 1 and found.source is not None and found.source[0] is again:
        found.earlier = path
    probe(problem, found)
    return found
