"""The pieces of a parameter space on which a likelihood is profiled: its interior, and the limits at its edges."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.estimate.climb import feasible
from thetahat.estimate.likelihood import Likelihood
from thetahat.estimate.outcomes import AT_LIMIT, Outcomes
from thetahat.estimate.problem import Edge, Problem, unpack
from thetahat.estimate.underlying import likelihood_of
from thetahat.families.declaration import Values
from thetahat.inference.scale import Scale

OFF_THE_END = 0.3  # where a folded coordinate starts: at zero nothing depends on it
MOST_DOUBTFUL_ROWS = 1000  # with more, two peaks are seldom within a cutoff of each other


class Folded(Problem):
    """A problem with each end of the support at `ends + steps * u^2`.

    The data's end is a cliff, on which Newton's method cannot stand. In `u` it is a smooth peak at zero.
    """

    def __init__(self, inner: Problem, places: Array, ends: Array, steps: Array) -> None:
        self.inner, self.places, self.ends, self.steps = inner, places, ends, steps
        self.size, self.count, self.nobs, self.rows = inner.size, inner.count, inner.nobs, inner.rows

    def _unfold(self, theta: Array) -> tuple[Array, Array]:
        moved, slopes = theta.copy(), np.ones_like(theta)
        moved[:, self.places] = self.ends + self.steps * theta[:, self.places] ** 2
        slopes[:, self.places] = 2 * self.steps * theta[:, self.places]
        return moved, slopes

    def evaluate(self, theta: Array, which: Array) -> Array:
        moved, slopes = self._unfold(theta)
        value, gradient, hessian = unpack(self.inner.evaluate(moved, which), self.size)
        hessian = hessian * slopes[:, None] * slopes[:, :, None]
        hessian[:, self.places, self.places] += 2 * self.steps * gradient[:, self.places]
        return np.column_stack([value, gradient * slopes, hessian.reshape(len(theta), -1)])

    def report(self, theta: Array, which: Array) -> tuple[Array, Array]:
        moved, slopes = self._unfold(theta)
        values, jacobian = self.inner.report(moved, which)
        return values, jacobian * slopes[:, None]

    def frame(self, theta: Array, which: Array) -> Array:
        frame = self.inner.frame(self._unfold(theta)[0], which)
        for part, value in enumerate((1.0, -np.inf, np.inf)):
            frame[:, part * self.size + self.places] = value
        return frame


@dataclass(frozen=True, eq=False)
class Face:
    """One member of a problem, and a high point `origin` from which to explore it.

    `source` names and describes the model; `problem` is the same, or its `Folded` form. `edges` lead
    from the fit's own problem to this one.
    """

    source: Any
    problem: Problem
    member: int
    origin: Array
    sums: Array
    is_peak: bool
    edges: tuple[Edge, ...] = ()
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
        """How high the face rises, at the origin or on the way to a limit. A mixture's way there is not followed."""
        is_mixture = (likelihood := self.likelihood) is not None and likelihood.model.is_mixture
        return self.height if is_mixture else np.fmax(self.height, self.approaches)

    def heights(self, theta: Array) -> Array:
        """The objective at each row of coordinates."""
        return self.problem.evaluate(theta, self.which(len(theta)))[:, 0]

    def on_spike(self, theta: Array) -> Array:
        """Whether each row of coordinates is on a spike of an unbounded likelihood."""
        converged = np.ones(len(theta), bool)
        return converged & self.problem.degenerate(theta, self.which(len(theta)), converged)

    @property
    def likelihood(self) -> Likelihood | None:
        """The likelihood of a family that lies behind this face, without any prior."""
        return likelihood_of(self.source)

    @property
    def is_doubtful(self) -> bool:
        """Whether another peak may matter. Swapped components and other turns of an angle are the same peak."""
        if self.problem.rows[self.member] > MOST_DOUBTFUL_ROWS or len(self.folds) or not self.problem.size:
            return False
        if (likelihood := self.likelihood) is None or likelihood.model.is_mixture:
            return False
        if not np.any(self.source.doubtful(self.origin[None], self.which(1))) or self._tidied:
            return False
        return len(self.starts) > 1

    @cached_property
    def starts(self) -> Array:
        """Every start that the search for the estimate could have tried."""
        source, size = self.source, self.problem.size
        likelihood: Any = self.likelihood
        if likelihood is None or not likelihood.model.is_mixture:
            starts = np.concatenate([source.starts(), source.more_starts()[0]])[:, self.member]
            return feasible(source, starts, self.which(len(starts)))
        # A mixture's own starts could swap its components, so only what has drifted starts afresh.
        drifted = np.abs(unpack(self.sums, size)[2].diagonal()) * self.frame[:size] ** 2 < 1e-3
        return np.where(drifted, likelihood.locate(likelihood.plain_guess)[self.member], self.origin)[None]

    def moved(self, origin: Array) -> Face:
        """The same face, explored from a point that is no peak."""
        return replace(self, origin=origin, sums=self.problem.evaluate(origin[None], self.which(1))[0], is_peak=False)

    @property
    def folds(self) -> Array:
        """The coordinates that are ends of the support."""
        return self.problem.places if isinstance(self.problem, Folded) else np.empty(0, int)

    @cached_property
    def frame(self) -> Array:
        """The solver's units and walls around the origin."""
        return self.problem.frame(self.origin[None], self.which(1))[0]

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
        if (likelihood := self.likelihood) is None or not (likelihood.model.charts or len(self.folds)):
            return np.empty(0, int)
        return np.arange(len(likelihood.layout.coordinates))

    @cached_property
    def links(self) -> Scale:
        """The scale on which each named value is about linear in the coordinates."""
        return Scale.of(self.source.domains)

    def report(self, theta: Array) -> tuple[Array, Array]:
        """The named values and their Jacobian. An angle is not wrapped, so that it moves without a jump."""
        values, jacobian = self.problem.report(theta, self.which(len(theta)))
        for place, coordinate, turns in self._angles:
            values[:, place] = theta[:, coordinate] + turns
        return values, jacobian

    @cached_property
    def _tidied(self) -> Values:
        """The angles at the origin, on the turn of the circle that the fit reports."""
        if (likelihood := self.likelihood) is None or not likelihood.model.declares("tidy"):
            return {}
        return likelihood.model.tidy(likelihood.at(self.origin[None], self.which(1)))

    @cached_property
    def _angles(self) -> list[tuple[int, int, float]]:
        """For each angle: its place among the names, its coordinate, and what whole turns add to that."""
        if not self._tidied:
            return []
        names, layout = self.source.names, self.source.layout
        return [
            (names.index(name), j, self._tidied[name] - self.origin[j])
            for j, name in enumerate(layout.coordinates)
            if name in self._tidied and layout.linear[j]
        ]

    def carried(self, values: Array) -> Array:
        """The fit's own named values, for rows of this face's."""
        for edge in reversed(self.edges):
            values = edge.carry(values, np.zeros((len(values), *[values.shape[1]] * 2)), self.which(len(values)))[0]
        return values


def faces(outcomes: Outcomes, member: int, floor: float, edges: tuple[Edge, ...] = ()) -> Iterator[Face]:
    """The faces that rise above `floor`, beginning with the one that holds the estimate."""
    limits = list(outcomes.limits)
    own = []
    if outcomes.kind[member] == AT_LIMIT:
        edge, limit = best = limits.pop(outcomes.limit[member])
        if edge.at_data_end:
            yield _at_data_end(outcomes, member, edges)
            while limit.kind[member] == AT_LIMIT and limit.limits[limit.limit[member]][0].at_data_end:
                edges, (edge, limit) = (*edges, edge), limit.limits[limit.limit[member]]
            for further, beyond in limit.limits:
                if beyond.heights()[member] > floor:
                    yield from faces(beyond, member, floor, (*edges, edge, further))
            return
        yield from faces(best[1], member, floor, (*edges, edge))
        if edge.problem.size == outcomes.problem.size:
            return  # the limit is the whole family, in coordinates that have no cliff
    if hasattr(outcomes.problem, "empty") and outcomes.problem.empty().any():
        own = [_reopened(outcomes.problem, outcomes.theta[member])]
    elif np.isfinite(outcomes.theta[member]).all():
        problem, is_peak = outcomes.problem, outcomes.interior()[member]
        approaches = outcomes.value[member] if outcomes.kind[member] == AT_LIMIT else -np.inf
        own = [
            Face(problem, problem, member, outcomes.theta[member], outcomes.sums[member], is_peak, edges, approaches)
        ]
    yield from (face for face in own if face.top > floor)
    for edge, limit in limits:
        if limit.heights()[member] > floor:
            yield from faces(limit, member, floor, (*edges, edge))


def _reopened(problem: Any, theta: Array) -> Face:
    """The face on which probabilities that are estimated as zero, and so have no coordinate, can rise."""
    from thetahat.estimate.blocks import SharesBlock
    from thetahat.estimate.joint import JointLikelihood, LabelLikelihood

    total = problem.nobs[0] if isinstance(problem, LabelLikelihood) else problem.weights @ problem.x.sum(axis=0)
    trace = 1e-3 / problem.empty().sum() / max(total, 1)

    def lifted(block: Any, values: Any) -> Mapping[str, Array]:
        p = values["p"] + trace * block.empty * values["p"][block.cells].sum()
        p[block.cells] *= 1 - trace * block.empty.sum()
        return {"p": p}

    opened: Any = copy.copy(problem)
    if isinstance(problem, LabelLikelihood):
        opened.block = SharesBlock(lifted(problem.block, problem.block.values(theta)), (), problem.moving)
        opened.size = opened.block.size
    else:
        weights, parts = problem.estimate(theta)
        anchor = weights, [lifted(block, part) for block, part in zip(problem.blocks, parts, strict=True)]
        opened = JointLikelihood(problem.model, problem.x, problem.weights, anchor)
    origin = np.zeros(opened.size)
    return Face(opened, opened, 0, origin, opened.evaluate(origin[None], np.zeros(1, int))[0], False)


def _at_data_end(outcomes: Outcomes, member: int, edges: tuple[Edge, ...]) -> Face:
    """The face on which the ends of the support that lie on the data are free to move away from it."""
    problem: Any = outcomes.problem
    inner: Any = outcomes
    while inner.kind[member] == AT_LIMIT and inner.limits[inner.limit[member]][0].at_data_end:
        inner = inner.limits[inner.limit[member]][1]
    names = [name for name in problem.layout.coordinates if name not in inner.problem.layout.coordinates]
    places, which = np.array([problem.layout.coordinates.index(name) for name in names]), np.array([member])
    links = [problem.model.parameters[name].link for name in names]
    ends = np.array([link.forward(inner.problem.fixed[name][member]) for name, link in zip(names, links, strict=True)])
    outward = np.array([-1.0 if problem.model.pinned[name] == "low" else 1.0 for name in names])
    # Rounding in a link must not put the end inside the data.
    ends += outward * [4e-16 * (1 + abs(e)) * (link.name != "identity") for e, link in zip(ends, links, strict=True)]
    theta = np.empty(problem.size)
    theta[places], theta[np.delete(np.arange(problem.size), places)] = ends, inner.theta[member]
    slopes = np.abs(problem.evaluate(theta[None], which)[0, 1 + places])
    fallback = problem.frame(theta[None], which)[0, places] / problem.nobs[member]
    folded = Folded(problem, places, ends, outward * np.where((slopes > 0) & (slopes < np.inf), 1 / slopes, fallback))
    theta[places] = OFF_THE_END
    return Face(problem, folded, member, theta, folded.evaluate(theta[None], which)[0], False, edges)
