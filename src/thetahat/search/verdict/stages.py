"""The verdict: one search decides, for every member of a batch, whether there is an estimate and what it is.

`judge` compares the best interior peak with the limits at the edges. Members that it leaves in doubt
go through further stages: the family's other starts, starts scattered all round, and a long last climb.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import Error
from thetahat.objective.plan import Edge
from thetahat.objective.problem import Problem, resolution
from thetahat.search.climb import climb, climb_scattered
from thetahat.search.newton import TIGHT, Runs
from thetahat.search.newton_step import FLAT, INFEASIBLE, RUNNING, STALLED
from thetahat.search.verdict.judge import HOPELESS, judge
from thetahat.search.verdict.outcomes import AT_LIMIT, DRIFTED, OVERFLOWED, PEAK, REFUSED, UNSETTLED, Outcomes
from thetahat.search.verdict.probe import persist, probe

ROUGH = 1e-3  # the gain at which a run on a subsample is flat
NEAR_LIMIT = 0.5  # in log-likelihood


def search(problem: Problem, starts: Array | None = None, rough: bool = False) -> Outcomes:
    """The outcome for each member. `starts`, (starts, count, size), replaces the problem's own first starts.

    A `rough` search is one on a subsample, which only has to come near.
    """
    refused = problem.plan.refusals()
    if len(refused) == problem.count:
        return Outcomes.empty(problem, REFUSED, refused)
    edges = list(problem.plan.edges())
    if (
        starts is None
        and problem.plan.has_interior
        and problem.plan.pilot_first()
        and (pilot := problem.plan.pilot()) is not None
    ):
        leads, hopeful = _search_pilot(pilot, edges)
        if leads is not None:
            found = _search(problem, leads, hopeful, refused, rough, piloted=True)
            if found.kind[0] in (PEAK, AT_LIMIT) or len(hopeful) == len(edges):
                return found
            starts = leads
    return _search(problem, starts, edges, refused, rough, piloted=False)


def _search_pilot(pilot: Problem, edges: list[Edge]) -> tuple[Array | None, list[Edge]]:
    """Starts for the whole sample from a search of a subsample, and the edges that are still worth a look."""
    small = search(pilot, rough=True)
    if small.kind[0] not in (PEAK, AT_LIMIT) or not len(small.leads):
        return None, edges
    margin = HOPELESS * resolution(pilot)
    if len(small.limits) == len(edges):
        behind = [-np.inf < limit.value[0] < small.value[0] - margin for _, limit in small.limits]
        edges = [edge for edge, hopeless in zip(edges, behind, strict=True) if not hopeless]
    return small.leads[:, None], edges


def _search(
    problem: Problem, starts: Array | None, edges: list[Edge], refused: dict[int, Error], rough: bool, piloted: bool
) -> Outcomes:
    limits = [(edge, search(edge.problem, rough=rough)) for edge in edges]
    if not problem.plan.has_interior:
        found = Outcomes.empty(problem, AT_LIMIT, refused)
        found.limits, found.limit[:], found.value = limits, 0, limits[0][1].value
        return found
    if not problem.size:
        return Outcomes.at(problem, np.empty((problem.count, 0)))
    flat = ROUGH if rough else 1e-6 if limits else TIGHT
    heights, bar = _to_beat(problem, limits)
    runs = [climb(problem, problem.plan.starts() if starts is None else starts, flat=flat, bar=bar)]
    found, unsure = judge(problem, runs, heights, rough)
    everyone = np.arange(problem.count)
    if not piloted:
        unsure = unsure | problem.plan.doubtful(found.theta, everyone)
    if refused:
        found.kind[list(refused)], unsure[list(refused)], found.refused = REFUSED, False, refused
    if unsure.any():
        further = _FurtherSearch(problem, runs, heights, bar, flat, rough, tried_own=starts is None)
        further.revisit(found, unsure, _FurtherSearch.with_more_starts)
    if (overflows := problem.plan.overflows(found.theta, everyone)) is not False and not rough:
        # A scale may leave the range on its way to an edge, but a weight that does so takes its component with it.
        needed = (found.kind == PEAK) | ((found.kind == DRIFTED) & bool(problem.plan.components))
        found.kind[overflows & needed] = OVERFLOWED
    found.limits = limits
    return found


def _to_beat(problem: Problem, limits: list[tuple[Edge, Outcomes]]) -> tuple[Array, Array]:
    """Each limit's height for each member, and the height below which no peak can matter."""
    if not limits:
        return np.empty((0, problem.count)), np.full(problem.count, -np.inf)
    heights = np.array([limit.heights() for _, limit in limits])
    # Runs near a smooth limit must be followed closely, since a peak just above it may lie just inside it.
    margins = [[NEAR_LIMIT * edge.problem.plan.has_interior] for edge, _ in limits]
    return heights, (heights - np.multiply(margins, resolution(problem))).max(axis=0)


@dataclass
class _FurtherSearch:
    """The runs made so far for some members in doubt. `heights` has a row for each limit."""

    problem: Problem
    runs: list[Runs]
    heights: Array
    bar: Array
    flat: float
    rough: bool
    tried_own: bool  # whether the problem's own first starts are among the runs

    def revisit(self, found: Outcomes, where: Array, stage: Callable[[_FurtherSearch], Outcomes]) -> None:
        """Put some members through a further stage, and update `found` with what comes of it."""
        if len(members := np.flatnonzero(where)):
            some = self.problem.subset(members)
            runs = [batch if some is self.problem else batch.of(members, self.problem.count) for batch in self.runs]
            bar = np.where(found.kind == PEAK, np.maximum(self.bar, found.value), self.bar)[members]
            further = replace(self, problem=some, runs=runs, heights=self.heights[:, members], bar=bar)
            found.update(members, stage(further))

    def _judged(self) -> Outcomes:
        return judge(self.problem, self.runs, self.heights, self.rough)[0]

    def with_more_starts(self) -> Outcomes:
        """The outcomes once the family's other starts have been tried, and whatever they then call for."""
        problem = self.problem
        starts, held = problem.plan.more_starts()
        if len(starts) and not problem.plan.pilot_first() and (pilot := problem.plan.pilot()) is not None:
            trial = judge(pilot, [climb(pilot, starts, held, ROUGH)], self.heights[:0], rough=True)[0]
            starts, held = (trial.leads[:, None], None) if trial.kind[0] == PEAK else (starts, held)
        if len(starts):
            self.runs.append(climb(problem, starts, held, self.flat, bar=self.bar))
        if not self.tried_own:
            self.runs.append(climb(problem, problem.plan.starts(), flat=self.flat, bar=self.bar))
        found = self._judged()
        if not self.rough:
            rugged = problem.plan.rugged(found.kind <= AT_LIMIT)
            self.revisit(found, (found.kind == UNSETTLED) & ~rugged, _FurtherSearch._with_patience)
            self.revisit(found, rugged, _FurtherSearch._with_scatter)
        return found

    def _with_scatter(self) -> Outcomes:
        self.runs.append(climb_scattered(self.problem, self.flat, self.bar))
        found = self._judged()
        self.revisit(found, found.kind == UNSETTLED, _FurtherSearch._with_patience)
        return found

    def _with_patience(self) -> Outcomes:
        """Give each member's best unfinished run all the time it needs, and look into where it ends."""
        before = self._judged()
        for batch in self.runs:
            batch.status = np.where(np.isin(batch.status, (RUNNING, FLAT, STALLED)), INFEASIBLE, batch.status)
        self.runs.append(again := persist(self.problem, before))
        found = self._judged()
        if found.source is not None and found.source[0] is again:
            found.earlier = before.path()
        probe(self.problem, found)
        return found
