"""A likelihood with a log prior added, in the parameters as they are named.

A prior can stop the climb where no Newton step can land: at an end of its support, or on a corner.
So can the data, at a pinned end. A path of softened problems finds which of these stops bind, and
the problem with those values held becomes an edge, which the verdict compares with the interior.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.data.arrays import show
from thetahat.errors import DataError, Error, NoMaximum, require_choice
from thetahat.estimate.climb import climb, feasible
from thetahat.estimate.firth import Firth
from thetahat.estimate.likelihood import Likelihood
from thetahat.estimate.named import curvature, independent, locate, pack, transposed
from thetahat.estimate.priors import Term, read_prior
from thetahat.estimate.problem import Edge, Problem
from thetahat.estimate.restricted import Restricted
from thetahat.estimate.wrapped import Wrapped

SOFTNESS = (0.1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)  # the weight of a barrier, and the width of a rounded corner


def penalise(problem: Problem, prior: Any) -> Problem:
    """The problem whose maximum is the posterior mode under `prior`, or Firth's estimate for "firth"."""
    if isinstance(prior, str):
        require_choice("prior", prior, ("firth",))
        return Firth(problem)
    with np.errstate(all="ignore"):
        return Penalised(problem, prior, read_prior(prior, problem))


class Stop(NamedTuple):
    """A value, for each member, at which the name in `place` can come to rest. `side` is 1, -1, or 0 at a corner."""

    place: int
    at: Array
    side: int  # the direction of the values that are allowed
    cause: str


@dataclass(eq=False, repr=False)
class Penalised(Wrapped):
    """`base` plus the log of `prior`, which `terms` spell out. The prior of a name that is held adds a constant."""

    base: Any
    prior: Any
    terms: Sequence[Term]
    moved: Mapping[str, float] | None = None  # values that have left the names, in a limit of the family
    share: float = 1.0  # of the prior, for a subsample
    softness: float = 0.0
    barrier: bool = False

    def __post_init__(self) -> None:
        Wrapped.__init__(self, self.base)
        self.places = {name: place for place, name in enumerate(self.names)}
        self.believed = {name: (term, i) for term in self.terms for i, name in enumerate(term.names)}
        pins = self.base.pins() if isinstance(self.base, Likelihood) else []
        self.pinned = [name for name, _ in pins]
        self.forced = [name for name, certain in pins if certain and name not in self.believed]
        self.has_interior = not self.forced if pins else self.base.has_interior

    def changed(self, **changes: Any) -> Penalised:
        """The same prior on a likelihood with some arguments replaced."""
        return replace(self, base=self.base.changed(**changes))

    def softened(self, softness: float, barrier: bool = True) -> Penalised:
        """The same problem with its corners rounded and, if asked, a barrier before each wall."""
        return replace(self, softness=softness, barrier=barrier)

    def subset(self, members: Array) -> Penalised:
        return self if len(members) == self.count else replace(self, base=self.base.subset(members))

    def pilot(self) -> Problem | None:
        if self.stops or (small := self.base.pilot()) is None:
            return None
        return replace(self, base=small, share=self.share * float(small.nobs[0] / self.nobs[0]))

    @property
    def has_corners(self) -> bool:
        return bool(self.stops)

    def _held(self, name: str, which: Array) -> Array:
        known = {**getattr(getattr(self.base, "model", None), "given", {}), **getattr(self.base, "fixed", {})}
        return np.broadcast_to({**known, **(self.moved or {})}[name], self.count)[which]

    def log_prior(self, values: Array, which: Array) -> tuple[Array, Array, Array]:
        """The log prior for each row of named values, with its gradient and Hessian in them."""
        rows, size = values.shape
        total, slopes, bends = np.zeros(rows), np.zeros((rows, size)), np.zeros((rows, size, size))
        for term in self.terms:
            columns = [values[:, self.places[n]] if n in self.places else self._held(n, which) for n in term.names]
            value, slope, bend = term(np.column_stack(columns), self.softness)
            own = [i for i, name in enumerate(term.names) if name in self.places]
            places = np.array([self.places[term.names[i]] for i in own], int)
            total += value
            slopes[:, places], bends[:, places[:, None], places] = slope[:, own], bend[:, own][:, :, own]
        return self.share * total, self.share * slopes, self.share * bends

    def evaluate(self, theta: Array, which: Array) -> Array:
        values, jacobian = self.report(theta, which)
        value, slopes, bends = self.log_prior(values, which)
        for place, at, side, _ in self.stops if self.barrier else ():
            if side:
                # The barrier levels off far from its wall, so that it cannot push a value to infinity.
                room = side * (values[:, place] - at[which])
                far = room + self._reach[place][which]
                value += self.softness * np.log(room / far)
                slopes[:, place] += self.softness * side * (1 / room - 1 / far)
                bends[:, place, place] += self.softness * (1 / far**2 - 1 / room**2)
        hessian = transposed(jacobian) @ bends @ jacobian + curvature(self.base, theta, which, slopes)
        return self.base.evaluate(theta, which) + pack(value, (slopes[:, None] @ jacobian)[:, 0], hessian)

    def loglik(self, theta: Array, which: Array, value: Array) -> Array:
        return self.base.loglik(theta, which, value - self.log_prior(self.report(theta, which)[0], which)[0])

    @cached_property
    def ranges(self) -> Array:
        """(2, count, names): the ends between which the domain, the prior and the data let each name lie."""
        ends = np.array([[d.low for d in self.domains], [d.high for d in self.domains]], float)
        ends = np.repeat(ends[:, None], self.count, axis=1)
        for place, at, side, _ in self._walls:
            end = int(side < 0)
            ends[end, :, place] = side * np.maximum(side * ends[end, :, place], side * at)
        return ends

    @cached_property
    def _walls(self) -> list[Stop]:
        walls = []
        for name, place in self.places.items():
            if name in self.pinned:
                end = self.model.pinned[name]
                walls.append(Stop(place, getattr(self.sample, end), -1 if end == "low" else 1, "data"))
            if name in self.believed:
                (term, i), domain = self.believed[name], self.domains[place]
                for side, at, power in zip((1, -1), term.ends[:, i], term.powers[:, i], strict=True):
                    if domain.low < at < domain.high:
                        walls.append(Stop(place, np.full(self.count, at), side, "zero" if power > 0 else "prior"))
        return walls

    @cached_property
    def stops(self) -> list[Stop]:
        """Where a maximum can lie although the slope there is not zero."""
        corners = [
            Stop(self.places[name], np.full(self.count, term.corners[i]), 0, "prior")
            for name, (term, i) in self.believed.items()
            if name in self.places and self.domains[self.places[name]].contains(term.corners[i])
        ]
        return [wall for wall in self._walls if wall.cause != "zero" and np.isfinite(wall.at).all()] + corners

    @cached_property
    def _reach(self) -> Array:
        """(names, count): a natural step in each name."""
        theta, members = self.base.starts()[0], np.arange(self.count)
        unit = self.frame(theta, members)[:, None, : self.size]
        return np.linalg.norm(self.report(theta, members)[1] * unit, axis=2).T

    def refusals(self) -> dict[int, Error]:
        refused = self.base.refusals()
        if self.terms:  # a prior can give an estimate where the likelihood has none
            refused = {member: error for member, error in refused.items() if not isinstance(error, NoMaximum)}
        for member, place in np.argwhere(self.ranges[0] >= self.ranges[1]) if self._walls else ():
            low, high = self.ranges[:, member, place]
            refused[member] = DataError(
                f"The prior rules out the data: together they need {self.names[place]} above {show(low)} and below "
                f"{show(high)}. Widen the prior, or check the data."
            )
        return refused

    def _moved_to(self, theta: Array, wanted: Mapping[int, Real]) -> Array:
        """Coordinates, one row for each member in turn, with some names changed and the others as they were."""
        which = np.arange(len(theta)) % self.count
        values, jacobian = self.report(theta, which)
        for place, value in wanted.items():
            values[:, place] = value
        places = independent(jacobian[0], list(wanted))
        moved = locate(self.base, places, values[:, places], theta, which)
        if len(places) < len(self.names):  # probabilities that cannot stay as they were
            places = [place for place in places if place in wanted]
            moved = np.where(np.isnan(moved), locate(self.base, places, values[:, places], theta, which), moved)
        return np.where(np.isnan(moved), theta, moved)

    def _allowed(self, starts: Array) -> Array:
        """The starts, with each value that the prior rules out moved inside its range."""
        if not self._walls or not starts.size:
            return starts
        theta = starts.reshape(-1, self.size)
        which = np.arange(len(theta)) % self.count
        values, wanted = self.report(theta, which)[0], {}
        for place in {wall.place for wall in self._walls}:
            (low, high), value = self.ranges[:, which, place], values[:, place]
            believed = self.believed.get(self.names[place])
            margin = np.minimum((high - low) / 4, self._reach[place][which])
            margin = np.minimum(margin, believed[0].spread[believed[1]]) if believed else margin
            wanted[place] = np.where(value <= low, low + margin, np.where(value >= high, high - margin, value))
        return self._moved_to(theta, wanted).reshape(starts.shape)

    @cached_property
    def _approach(self) -> tuple[Array, Array]:
        """The end of the path of softened problems, and for each member the stops that it closes in on."""
        members = np.arange(self.count)
        starts = np.concatenate([self._allowed(self.base.starts()), self._prior_starts()])
        runs = climb(self.softened(SOFTNESS[0]), starts, flat=1e-4)
        best = runs.sums[:, 0].reshape(-1, self.count).argmax(axis=0)
        theta, gaps = runs.theta[best * self.count + members], []
        for softness in SOFTNESS[1:]:
            theta = climb(self.softened(softness), theta[None], flat=1e-4 * softness).theta
            values = self.report(theta, members)[0]
            gaps.append(np.column_stack([np.abs(values[:, stop.place] - stop.at) for stop in self.stops]))
        touching = np.column_stack([1e-11 * self._reach[stop.place] + 1e-14 * np.abs(stop.at) for stop in self.stops])
        return theta, gaps[-1] <= np.maximum(0.5 * gaps[-2], touching)

    def starts(self) -> Array:
        return self._approach[0][None] if self.stops else self._allowed(self.base.starts())

    def inner_start(self) -> Array:
        """For a lone problem, coordinates that are clear of every wall."""
        return feasible(self, self._allowed(self.base.starts())[0], np.zeros(1, int))[0]

    def _prior_starts(self) -> Array:
        """With every name at the middle of its prior; then with one name at each peak of a mixture."""
        middles = {
            self.places[n]: term.typical[1, i]
            for n, (term, i) in self.believed.items()
            if n in self.places and (np.abs(term.typical[1, i] - term.ends[:, i]) > 1e6 * term.margins[:, i]).all()
        }
        usable = {p: middle for p, middle in middles.items() if self.domains[p].low < middle < self.domains[p].high}
        theta = self.base.starts()[0]
        starts = [self._moved_to(theta, usable) if usable else theta]
        for name, (term, _) in self.believed.items():
            if (place := self.places.get(name)) is not None:
                starts += [self._moved_to(theta, {place: at}) for at in term.peaks if self.domains[place].contains(at)]
        return self._allowed(np.array(starts))

    def more_starts(self) -> tuple[Array, int | None]:
        starts, held = self.base.more_starts()
        return np.concatenate([self._allowed(starts), self._prior_starts()]), held

    def repairs(self, theta: Array, which: Array) -> Array:
        return np.concatenate([self.base.repairs(theta, which), self._prior_starts()[:, which]])

    def doubtful(self, theta: Array, which: Array) -> Any:
        """Where the prior and the data disagree, each may hold a peak of its own."""
        doubt, values = self.base.doubtful(theta, which), self.report(theta, which)[0]
        for name, (term, i) in self.believed.items():
            if name in self.places:
                apart = np.abs(values[:, self.places[name]] - term.typical[1, i]) > 1.5 * term.spread[i]
                doubt = doubt | apart | bool(term.peaks)
        return doubt

    def edges(self) -> Sequence[Edge]:
        if self.forced:
            stop = next(stop for stop in self._walls if self.names[stop.place] == self.forced[0])
            return [self._holding([stop])]
        edges = []
        for binding in np.unique(self._approach[1], axis=0) if self.stops else ():
            if binding.any():
                edges.append(self._holding(list(compress(self.stops, binding))))
        limits = [self._in_limit(edge) for edge in self.base.edges() if not edge.at_data_end]
        return edges + [edge for edge in limits if edge is not None]

    def _holding(self, stops: Sequence[Stop]) -> Edge:
        held, base = {self.names[stop.place]: stop.at for stop in stops}, self.base
        inner: Problem
        if isinstance(base, Restricted):
            inner = Restricted(base.whole, {**base.fixed, **held}, base.lift(self._approach[0], np.arange(self.count)))
        elif isinstance(base, Likelihood) and held.keys() <= set(base.layout.free) and len(self.names) == self.size:
            inner = base.changed(fixed={**base.fixed, **held}, guess=None)
        elif self.kinked:
            raise DataError(
                f"The mode has {', '.join(held)} on an end or corner of its prior, which cannot be combined with the "
                f"corner of {self.family}. Use a smooth, unbounded prior, such as a normal or a Student t."
            )
        else:
            inner = Restricted(base, held, self._approach[0])
        by_prior = ", ".join(self.names[stop.place] for stop in stops if stop.cause == "prior")
        note = f"The mode lies on an end or corner of the prior of {by_prior}, where there is no standard error."
        carry = partial(_carry_held, [self.places[name] for name in inner.names], held, self.names)
        return Edge(replace(self, base=inner), carry, not by_prior, note if by_prior else "")

    def _in_limit(self, edge: Edge) -> Edge | None:
        """A limit of the family, with the prior carried over; None where the prior is not finite and positive there."""
        inner = edge.problem
        # Two sets of marked values show which names the limit keeps, and where it sends the others.
        marks = np.sqrt(np.arange(2, 2 + len(inner.names)) * np.pi) * [[0.01], [0.02]]
        carried = edge.carry(marks, np.zeros((2, len(inner.names), len(inner.names))), np.zeros(2, int))[0]
        moved, terms = dict(self.moved or {}), []
        for term in self.terms:
            names = list(term.names)
            for i, name in enumerate(term.names):
                if name not in self.places:
                    names[i] = f"held {name}"
                    if np.ptp(value := self._held(name, np.arange(self.count))):
                        return None
                    moved[names[i]] = value[0]
                    continue
                first, second = carried[:, self.places[name]]
                if first in marks[0]:
                    names[i] = inner.names[list(marks[0]).index(first)]
                    continue
                settles = first == second and np.isfinite(first) and term.ends[0, i] <= first <= term.ends[1, i]
                if not settles or term.powers[:, i][term.ends[:, i] == first].any():
                    return None
                names[i] = f"held {name}"
                moved[names[i]] = first
            terms.append(term.on(names))
        return replace(edge, problem=replace(self, base=inner, terms=terms, moved=moved))


def _carry_held(
    kept: list[int], held: Mapping[str, Array], names: Sequence[str], values: Array, cov: Array, members: Array
) -> tuple[Array, Array]:
    whole, whole_cov = np.empty((len(values), len(names))), np.full((len(values), len(names), len(names)), np.nan)
    whole[:, kept], whole_cov[np.ix_(range(len(values)), kept, kept)] = values, cov
    for name, at in held.items():
        whole[:, names.index(name)] = at[members]
    return whole, whole_cov
