"""The log of a prior, in the parameters as they are named."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.numerics.arrowhead import Arrowhead
from thetahat.objective.model_parameters import ModelParameters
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

    def _in_names(self, values: Array, which: Array) -> tuple[Array, Array, Array]:
        """The log prior for each row of named values, its gradient in them, and its Hessian's `_entries`."""
        total, slopes, bends = np.zeros(len(values)), np.zeros(values.shape), []
        for density in self.densities:
            columns = [values[:, self.places[n]] if n in self.places else self.held(n, which) for n in density.names]
            value, slope, bend = density(np.column_stack(columns), self.rounding)
            own = [i for i, name in enumerate(density.names) if name in self.places]
            total += value
            slopes[:, [self.places[density.names[i]] for i in own]] = slope[:, own]
            bends.append(bend[:, own][:, :, own].reshape(len(values), -1))
        return self.share * total, self.share * slopes, self.share * np.hstack([slopes[:, :0], *bends])

    @cached_property
    def _entries(self) -> tuple[Array, Array]:
        """The row and column of each entry of the Hessian in the names that a density gives."""
        groups = [[self.places[name] for name in density.names if name in self.places] for density in self.densities]
        rows, columns = np.array([(i, j) for group in groups for i in group for j in group], int).reshape(-1, 2).T
        return rows, columns

    def value(self, theta: Array, which: Array) -> Array:
        return self._in_names(self.parameters.named(theta, which), which)[0]

    def evaluate(self, theta: Array, which: Array) -> Array:
        parameters = self.parameters
        values, jacobian = (
            (parameters.named(theta, which), None) if parameters.levels else parameters.report(theta, which)
        )
        value, slopes, entries = self._in_names(values, which)
        diagonal = np.zeros(values.shape)
        for place, at, side, _ in self.stops if self.barrier else ():
            if side:
                # The barrier levels off far from its wall, so that it cannot push a value to infinity.
                room = side * (values[:, place] - at[which])
                far = room + self.reach[place][which]
                value += self.barrier * np.log(room / far)
                slopes[:, place] += self.barrier * side * (1 / room - 1 / far)
                diagonal[:, place] += self.barrier * (1 / far**2 - 1 / room**2)
        if jacobian is None:
            return np.array(list(map(self._with_levels, theta, which, value, slopes, entries, diagonal)))
        bends = np.where(np.eye(values.shape[1], dtype=bool), diagonal[:, None], 0.0)
        bends[(slice(None), *self._entries)] += entries
        hessian = transposed(jacobian) @ bends @ jacobian + curvature(parameters, theta, which, slopes)
        return pack(value, (slopes[:, None] @ jacobian)[:, 0], hessian)

    def _with_levels(
        self, theta: Array, member: int, value: float, slopes: Array, entries: Array, diagonal: Array
    ) -> Array:
        """The chain rule at one point, in sparse matrices."""
        parameters = cast(ModelParameters, self.parameters)
        jacobian, curved, size = parameters.jacobian(theta, member), parameters.curved, len(slopes)
        bends = scipy.sparse.coo_array((entries, self._entries), (size, size)) + scipy.sparse.diags_array(diagonal)
        hessian = Arrowhead.from_sparse((jacobian.T @ bends @ jacobian).tocsr(), self._levels)
        free = theta[None, :curved], np.array([member]), slopes[None, parameters.free_places]
        hessian.border[:curved, :curved] += curvature(parameters.free, *free)[0]
        return np.concatenate([[value], slopes @ jacobian, hessian.entries()])

    @property
    def _levels(self) -> int:
        """The size of the Hessian's diagonal block. It has none if a density joins the factor's formula to others."""
        parameters = cast(ModelParameters, self.parameters)
        place = parameters.places[list(parameters.slots)[-1]]
        rows, columns = self._entries
        joined = (rows != columns) & (rows >= place.start) & (rows < place.stop)
        return 0 if joined.any() else parameters.levels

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
        unit = self.base.units(theta, members)
        if self.parameters.levels:
            return np.sqrt([self.parameters.jacobian(theta[b], b) ** 2 @ unit[b] ** 2 for b in range(self.count)]).T
        return np.linalg.norm(self.parameters.report(theta, members)[1] * unit[:, None], axis=2).T


def prior_of(problem: Problem) -> Prior | None:
    """A problem's prior, if it has one."""
    return next((penalty for penalty in problem.penalties if isinstance(penalty, Prior)), None)
