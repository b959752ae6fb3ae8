"""The pieces of a parameter space on which a likelihood is profiled: its interior, and the limits at its edges."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np

from thetahat.aliases import Array
from thetahat.families.links import Scale
from thetahat.families.model import univariate
from thetahat.objective.plan import Edge
from thetahat.objective.problem import Problem
from thetahat.objective.reparametrisation import Folded
from thetahat.objective.terms.rows import Rows, rows_of
from thetahat.objective.terms.term import unpack
from thetahat.search.climb import feasible
from thetahat.search.verdict.outcomes import AT_LIMIT, Outcomes

if TYPE_CHECKING:
    from thetahat.objective.terms.joint_rows import Anchored

OFF_THE_END = 0.3  # where a folded coordinate starts: at zero nothing depends on it
MOST_DOUBTFUL_ROWS = 1000  # with more, two peaks are seldom within a cutoff of each other
Edges = tuple[Edge, ...]


@dataclass(frozen=True, eq=False)
class Face:
    """One member of a problem, and a high point `origin` from which to explore it.

    `source` names and describes the model; `problem` is the same, or its `Folded` form. `edges` lead
    from the fit's own problem to this one.
    """

    source: Problem
    problem: Problem
    member: int
    origin: Array
    sums: Array
    is_peak: bool
    edges: Edges = ()
    approaches: float = -np.inf  # the height of the best limit at this face's edges

    def which(self, rows: int) -> Array:
        """The `which` argument for this many rows of coordinates."""
        return np.full(rows, self.member)

    def origins(self, rows: int) -> Array:
        """The origin, in each of this many rows."""
        return self.origin[None].repeat(rows, axis=0)

    @property
    def height(self) -> float:
        """The objective at the origin."""
        return self.sums[0]

    @property
    def top(self) -> float:
        """The highest value of the objective on the face, counting its approach to a limit except in a mixture."""
        return self.height if self.source.plan.components else np.fmax(self.height, self.approaches)

    def heights(self, theta: Array) -> Array:
        """The objective at each row of coordinates."""
        return self.problem.value(theta, self.which(len(theta)))

    def on_spike(self, theta: Array) -> Array:
        """Whether each row of coordinates is on a spike of an unbounded likelihood."""
        converged = np.ones(len(theta), bool)
        return converged & self.problem.plan.degenerate(theta, self.which(len(theta)), converged)

    @property
    def is_doubtful(self) -> bool:
        """Whether another peak may matter. Swapped components and other turns of an angle are the same peak."""
        if self.problem.likelihood.rows[self.member] > MOST_DOUBTFUL_ROWS or len(self.folds) or not self.problem.size:
            return False
        if (rows := rows_of(self.source)) is None or self.source.plan.components or rows.model.hints.tidy:
            return False
        if not np.any(self.source.plan.doubtful(self.origin[None], self.which(1))):
            return False
        return len(self.starts) > 1

    @cached_property
    def starts(self) -> Array:
        """Every start that the search for the estimate could have tried."""
        source, size = self.source, self.problem.size
        if (components := source.plan.components) is None:
            starts = np.concatenate([source.plan.starts(), source.plan.more_starts()[0]])[:, self.member]
            return feasible(source, starts, self.which(len(starts)))
        # A mixture's own starts could swap its components, so only what has drifted starts afresh.
        drifted = np.abs(unpack(self.sums, size)[2].diagonal()) * self.frame[:size] ** 2 < 1e-3
        return np.where(drifted, components.plain_start()[self.member], self.origin)[None]

    def moved(self, origin: Array) -> Face:
        """The same face, explored from a point that is no peak."""
        return replace(self, origin=origin, sums=self.problem.evaluate(origin[None], self.which(1))[0], is_peak=False)

    @property
    def folds(self) -> Array:
        """The coordinates that are ends of the support."""
        parameters = self.problem.parameters
        return parameters.places if isinstance(parameters, Folded) else np.empty(0, int)

    @cached_property
    def frame(self) -> Array:
        """The solver's units and walls around the origin."""
        return self.problem.plan.frame(self.origin[None], self.which(1))[0]

    @cached_property
    def axes(self) -> Array:
        """Columns that are each about one standard error long, and at most about one unit where the face is flat."""
        size = self.problem.size
        unit = self.frame[:size]
        information = -unpack(self.sums, size)[2] * unit * unit[:, None]
        curvatures, directions = np.linalg.eigh(np.nan_to_num(information))
        return unit[:, None] * directions / np.sqrt(np.maximum(np.abs(curvatures), 1.0))

    @cached_property
    def curved(self) -> Array:
        """The coordinates to difference for the curvature of the named values, if their own links do not give it."""
        if (rows := rows_of(self.source)) is None or not (rows.layout.is_charted or len(self.folds)):
            return np.empty(0, int)
        return np.arange(rows.parameters.curved)

    @cached_property
    def links(self) -> Scale:
        """The scale on which each named value is about linear in the coordinates."""
        return Scale.of(self.source.parameters.domains)

    def report(self, theta: Array) -> tuple[Array, Array]:
        """The named values and their Jacobian. An angle is not wrapped, so that it moves without a jump."""
        values, jacobian = self.problem.parameters.report(theta, self.which(len(theta)))
        for place, coordinate, turns in self._angles:
            values[:, place] = theta[:, coordinate] + turns
        return values, jacobian

    @cached_property
    def _angles(self) -> list[tuple[int, int, float]]:
        """For each angle: its place among the names, its coordinate, and what whole turns add to that."""
        if (rows := rows_of(self.source)) is None or not rows.parameters.angles:
            return []
        names, tidied = rows.parameters.names, rows.parameters.tidied(self.origin[None], self.which(1))
        return [
            (names.index(name), j, tidied[name] - self.origin[j])
            for j, name in enumerate(rows.layout.coordinates)
            if name in tidied and rows.layout.linear[j]
        ]

    def carried(self, values: Array) -> Array:
        """The fit's own named values, for rows of this face's."""
        for edge in reversed(self.edges):
            values = edge.carry(values, None, self.which(len(values)))[0]
        return values


def faces(outcomes: Outcomes, member: int, floor: float, edges: Edges = ()) -> Iterator[Face]:
    """The faces that rise above `floor`, beginning with the one that holds the estimate."""
    problem, limits, approaches = outcomes.problem, list(outcomes.limits), -np.inf
    if is_at_data_end(outcomes, member):
        inner, further = outcomes, edges
        while is_at_data_end(inner, member):
            edge, inner = inner.limits[inner.limit[member]]
            further = (*further, edge)
        yield _at_data_end(problem, inner, member, edges)
        yield from _of_limits(inner.limits, member, floor, further)
        return
    if outcomes.kind[member] == AT_LIMIT:
        edge, limit = limits.pop(outcomes.limit[member])
        yield from faces(limit, member, floor, (*edges, edge))
        if edge.problem.size == problem.size:
            return  # the limit is the whole family, in coordinates that have no cliff
        approaches = outcomes.value[member]
    theta, own = outcomes.theta[member], None
    if problem.parameters.empty.any():
        own = _reopened(problem, theta)
    elif np.isfinite(theta).all():
        is_peak = outcomes.interior()[member]
        own = Face(problem, problem, member, theta, outcomes.sums[member], is_peak, edges, approaches)
    if own and own.top > floor:
        yield own
    yield from _of_limits(limits, member, floor, edges)


def is_at_data_end(outcomes: Outcomes, member: int) -> bool:
    """Whether an estimate puts an end of the support on an end of the data."""
    return outcomes.kind[member] == AT_LIMIT and outcomes.limits[outcomes.limit[member]][0].at_data_end


def _of_limits(limits: list[tuple[Edge, Outcomes]], member: int, floor: float, edges: Edges) -> Iterator[Face]:
    for edge, limit in limits:
        if limit.heights()[member] > floor:
            yield from faces(limit, member, floor, (*edges, edge))


def _reopened(problem: Problem, theta: Array) -> Face:
    """The face on which probabilities that are estimated as zero, and so have no coordinate, can rise."""
    opened = cast("Anchored", problem.likelihood).opened(theta, barely=True).problem
    origin = np.zeros(opened.size)
    return Face(opened, opened, 0, origin, opened.evaluate(origin[None], np.zeros(1, int))[0], False)


def _at_data_end(problem: Problem, inner: Outcomes, member: int, edges: Edges) -> Face:
    """The face on which the ends of the support that lie on the data are free to move away from it."""
    model, held = univariate(problem.likelihood.model), inner.problem.parameters.held
    coordinates = cast(Rows, problem.likelihood).layout.coordinates
    names = [name for name in coordinates if name in held]
    places, which = np.array([coordinates.index(name) for name in names]), np.array([member])
    links = [model.parameters[name].link for name in names]
    ends = np.array([link.forward(held[name][member]) for name, link in zip(names, links, strict=True)])
    outward = np.array([-1.0 if model.pinned[name] == "low" else 1.0 for name in names])
    # Rounding in a link must not put the end inside the data.
    ends += outward * [4e-16 * (1 + abs(e)) * (link.name != "identity") for e, link in zip(ends, links, strict=True)]
    theta = np.empty(problem.size)
    theta[places], theta[np.delete(np.arange(problem.size), places)] = ends, inner.theta[member]
    slopes = np.abs(problem.evaluate(theta[None], which)[0, 1 + places])
    fallback = problem.plan.frame(theta[None], which)[0, places] / problem.likelihood.nobs[member]
    steps = outward * np.where((slopes > 0) & (slopes < np.inf), 1 / slopes, fallback)
    theta[places] = OFF_THE_END
    folded = Folded(problem, places, ends, steps).problem(theta[None])
    return Face(problem, folded, member, theta, folded.evaluate(theta[None], which)[0], False, edges)
