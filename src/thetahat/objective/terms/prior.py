"""The log of a prior, in the parameters as they are named."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from thetahat.aliases import Array
from thetahat.objective.named_values import curvature, transposed
from thetahat.objective.problem import Problem
from thetahat.objective.terms.prior_densities import Density
from thetahat.objective.terms.rows import rows_of
from thetahat.objective.terms.term import Softening, Term, pack


class Stop(NamedTuple):
    """A value, for each member, at which the name in `place` can come to rest. `side` is 1, -1, or 0 at a corner."""

    place: int
    at: Array
    side: int  # the direction of the values that are allowed
    cause: str


@dataclass(eq=False, repr=False)
class Prior(Term):
    """The sum of some `densities`, for the names of `base`. That of a name which is held adds a constant."""

    base: Problem
    densities: Sequence[Density]
    moved: Mapping[str, float] = field(default_factory=dict)  # values that have left the names, in a limit
    share: float = 1.0  # of the prior, for a subsample
    rounding: float = 0.0  # of each corner, in spreads
    barrier: float = 0.0  # the weight of the barrier before each wall

    def __post_init__(self) -> None:
        self.parameters, self.count = self.base.parameters, self.base.count
        self.places = {name: place for place, name in enumerate(self.parameters.names)}
        self.believed = {name: (density, i) for density in self.densities for i, name in enumerate(density.names)}
        self.has_corners = bool(self.stops)

    def softened(self, softening: Softening) -> Self:
        if softening.prior_corners is None:
            return self
        return replace(self, rounding=softening.prior_corners, barrier=softening.prior_walls or 0.0)

    def held(self, name: str, which: Array) -> Array:
        """The value of a name that has a density but is not estimated here."""
        known = {**getattr(self.base.likelihood.model, "given", {}), **self.parameters.held, **self.moved}
        return np.broadcast_to(known[name], self.count)[which]

    def in_names(self, values: Array, which: Array) -> tuple[Array, Array, Array]:
        """The log prior for each row of named values, with its gradient and Hessian in them."""
        rows, size = values.shape
        total, slopes, bends = np.zeros(rows), np.zeros((rows, size)), np.zeros((rows, size, size))
        for density in self.densities:
            columns = [values[:, self.places[n]] if n in self.places else self.held(n, which) for n in density.names]
            value, slope, bend = density(np.column_stack(columns), self.rounding)
            own = [i for i, name in enumerate(density.names) if name in self.places]
            places = np.array([self.places[density.names[i]] for i in own], int)
            total += value
            slopes[:, places], bends[:, places[:, None], places] = slope[:, own], bend[:, own][:, :, own]
        return self.share * total, self.share * slopes, self.share * bends

    def value(self, theta: Array, which: Array) -> Array:
        return self.in_names(self.parameters.report(theta, which)[0], which)[0]

    def evaluate(self, theta: Array, which: Array) -> Array:
        values, jacobian = self.parameters.report(theta, which)
        value, slopes, bends = self.in_names(values, which)
        for place, at, side, _ in self.stops if self.barrier else ():
            if side:
                # The barrier levels off far from its wall, so that it cannot push a value to infinity.
                room = side * (values[:, place] - at[which])
                far = room + self.reach[place][which]
                value += self.barrier * np.log(room / far)
                slopes[:, place] += self.barrier * side * (1 / room - 1 / far)
                bends[:, place, place] += self.barrier * (1 / far**2 - 1 / room**2)
        hessian = transposed(jacobian) @ bends @ jacobian + curvature(self.parameters, theta, which, slopes)
        return pack(value, (slopes[:, None] @ jacobian)[:, 0], hessian)

    @cached_property
    def walls(self) -> list[Stop]:
        """The ends that the data and the prior set within each name's domain."""
        walls, rows = [], rows_of(self.base)
        pinned = dict(rows.pins()) if rows else {}
        for name, place in self.places.items():
            if rows and name in pinned:
                end = rows.model.pinned[name]
                walls.append(Stop(place, getattr(rows.sample, end), -1 if end == "low" else 1, "data"))
            if name in self.believed:
                (density, i), domain = self.believed[name], self.parameters.domains[place]
                for side, at, power in zip((1, -1), density.ends[:, i], density.powers[:, i], strict=True):
                    if domain.low < at < domain.high:
                        walls.append(Stop(place, np.full(self.count, at), side, "zero" if power > 0 else "prior"))
        return walls

    @cached_property
    def stops(self) -> list[Stop]:
        """Where a maximum can lie although the slope there is not zero."""
        corners = [
            Stop(self.places[name], np.full(self.count, density.corners[i]), 0, "prior")
            for name, (density, i) in self.believed.items()
            if name in self.places and self.parameters.domains[self.places[name]].contains(density.corners[i])
        ]
        return [wall for wall in self.walls if wall.cause != "zero" and np.isfinite(wall.at).all()] + corners

    @cached_property
    def ranges(self) -> Array:
        """(2, count, names): the ends between which the domain, the prior and the data let each name lie."""
        domains = self.parameters.domains
        ends = np.array([[d.low for d in domains], [d.high for d in domains]], float)
        ends = np.repeat(ends[:, None], self.count, axis=1)
        for place, at, side, _ in self.walls:
            end = int(side < 0)
            ends[end, :, place] = side * np.maximum(side * ends[end, :, place], side * at)
        return ends

    @cached_property
    def reach(self) -> Array:
        """(names, count): a natural step in each name."""
        theta, members = self.base.plan.starts()[0], np.arange(self.count)
        unit = self.base.units(theta, members)[:, None]
        return np.linalg.norm(self.parameters.report(theta, members)[1] * unit, axis=2).T


def prior_of(problem: Problem) -> Prior | None:
    """A problem's prior, if it has one."""
    return next((penalty for penalty in problem.penalties if isinstance(penalty, Prior)), None)
