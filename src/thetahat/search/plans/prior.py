"""The search for a posterior mode, or for Firth's estimate.

A prior can stop the climb where no Newton step can land: at an end of its support, or on a corner.
So can the data, at a pinned end. A path of softened problems finds which of these stops bind, and
the problem with those values held becomes an edge, which the verdict compares with the interior.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.data.arrays import show
from thetahat.errors import DataError, Error, NoMaximum, require_choice
from thetahat.objective.model_parameters import ModelParameters
from thetahat.objective.named_values import independent, locate
from thetahat.objective.plan import Edge, Flags, never
from thetahat.objective.problem import Problem
from thetahat.objective.reparametrisation import Held
from thetahat.objective.terms.firth import Firth
from thetahat.objective.terms.prior import Prior, Stop
from thetahat.objective.terms.prior_densities import read_prior
from thetahat.objective.terms.rows import rows_of
from thetahat.objective.terms.term import Softening
from thetahat.search.climb import climb, feasible
from thetahat.search.plans.edges import carry_held

SOFTNESS = (0.1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)  # the weight of a barrier, and the width of a rounded corner


def penalise(problem: Problem, prior: Any) -> Problem:
    """The problem whose maximum is the posterior mode under `prior`, or Firth's estimate for "firth"."""
    if isinstance(prior, str):
        require_choice("prior", prior, ("firth",))
        return _with_firth(problem)
    with np.errstate(all="ignore"):
        return PriorSearch(Prior(problem, read_prior(prior, problem))).problem


def _with_firth(base: Problem) -> Problem:
    plan = base.plan.carried(_with_firth)._replace(has_closed_form=False, suits_spacings=never)
    return base.penalised(Firth(base), plan)


class PriorSearch:
    """The plan of a prior's `base`, with starts that the prior allows and the edges that it adds."""

    def __init__(self, prior: Prior) -> None:
        self.prior, self.base, self.parameters = prior, prior.base, prior.parameters
        self.count, self.size = self.base.count, self.base.size
        self.pins = rows.pins() if (rows := rows_of(self.base)) else []
        self.forced = [name for name, certain in self.pins if certain and name not in prior.believed]

    @property
    def problem(self) -> Problem:
        """The base with the prior."""
        plan = self.base.plan.carried(self._on)._replace(
            starts=self.starts,
            more_starts=self.more_starts,
            repairs=self.repairs,
            has_closed_form=False,
            doubtful=self.doubtful,
            refusals=self.refusals,
            edges=self.edges,
            pilot=self.pilot,
            has_interior=not self.forced if self.pins else self.base.plan.has_interior,
            suits_spacings=never,
        )
        return self.base.penalised(self.prior, plan)

    def _on(self, base: Problem, **changes: Any) -> Problem:
        """Another problem with this prior."""
        return PriorSearch(replace(self.prior, base=base, **changes)).problem

    def pilot(self) -> Problem | None:
        """The base's pilot, with its share of the prior."""
        if self.prior.stops or (small := self.base.plan.pilot()) is None:
            return None
        return self._on(small, share=self.prior.share * float(small.likelihood.nobs[0] / self.base.likelihood.nobs[0]))

    def refusals(self) -> dict[int, Error]:
        """The base's, less those that the prior mends; and the members whose data the prior rules out."""
        refused, ranges = self.base.plan.refusals(), self.prior.ranges
        if self.prior.densities:  # a prior can give an estimate where the likelihood has none
            refused = {member: error for member, error in refused.items() if not isinstance(error, NoMaximum)}
        for member, place in np.argwhere(ranges[0] >= ranges[1]) if self.prior.walls else ():
            low, high = ranges[:, member, place]
            refused[member] = DataError(
                f"The prior rules out the data: together they need {self.parameters.names[place]} above {show(low)} "
                f"and below {show(high)}. Widen the prior, or check the data."
            )
        return refused

    def _moved_to(self, theta: Array, wanted: Mapping[int, Real]) -> Array:
        """Coordinates, one row for each member in turn, with some names changed and the others as they were."""
        parameters, which = self.parameters, np.arange(len(theta)) % self.count
        values = parameters.named(theta, which)
        for place, value in wanted.items():
            values[:, place] = value
        if parameters.levels and isinstance(parameters, ModelParameters):
            moved = parameters.locate(values, which)
            return np.where(np.isfinite(moved), moved, theta)
        places = independent(parameters.jacobian(theta[0], 0), list(wanted))
        moved = locate(parameters, places, values[:, places], theta, which)
        if len(places) < len(parameters.names):  # probabilities that cannot stay as they were
            places = [place for place in places if place in wanted]
            moved = np.where(np.isnan(moved), locate(parameters, places, values[:, places], theta, which), moved)
        return np.where(np.isnan(moved), theta, moved)

    def _allowed(self, starts: Array) -> Array:
        """The starts, with each value that the prior rules out moved inside its range."""
        prior = self.prior
        if not prior.walls or not starts.size:
            return starts
        theta = starts.reshape(-1, self.size)
        which = np.arange(len(theta)) % self.count
        values, wanted = self.parameters.named(theta, which), {}
        for place in {wall.place for wall in prior.walls}:
            (low, high), value = prior.ranges[:, which, place], values[:, place]
            believed = prior.believed.get(self.parameters.names[place])
            margin = np.minimum((high - low) / 4, prior.reach[place][which])
            margin = np.minimum(margin, believed[0].spread[believed[1]]) if believed else margin
            wanted[place] = np.where(value <= low, low + margin, np.where(value >= high, high - margin, value))
        return self._moved_to(theta, wanted).reshape(starts.shape)

    def _softened(self, softness: float) -> Problem:
        return self.problem.softened(Softening(prior_corners=softness, prior_walls=softness))

    @cached_property
    def _approach(self) -> tuple[Array, Array]:
        """The end of the path of softened problems, and for each member the stops that it closes in on."""
        members, stops = np.arange(self.count), self.prior.stops
        starts = np.concatenate([self._allowed(self.base.plan.starts()), self._prior_starts()])
        runs = climb(self._softened(SOFTNESS[0]), starts, flat=1e-4)
        best = runs.sums[:, 0].reshape(-1, self.count).argmax(axis=0)
        theta, gaps = runs.theta[best * self.count + members], []
        for softness in SOFTNESS[1:]:
            theta = climb(self._softened(softness), theta[None], flat=1e-4 * softness).theta
            values = self.parameters.named(theta, members)
            gaps.append(np.column_stack([np.abs(values[:, stop.place] - stop.at) for stop in stops]))
        touching = np.column_stack([1e-11 * self.prior.reach[stop.place] + 1e-14 * np.abs(stop.at) for stop in stops])
        return theta, gaps[-1] <= np.maximum(0.5 * gaps[-2], touching)

    def starts(self) -> Array:
        """The base's starts or, where something can stop the climb, the end of the approach to it."""
        return self._approach[0][None] if self.prior.stops else self._allowed(self.base.plan.starts())

    def inner_start(self) -> Array:
        """For a lone problem, coordinates that are clear of every wall."""
        return feasible(self.problem, self._allowed(self.base.plan.starts())[0], np.zeros(1, int))[0]

    def _prior_starts(self) -> Array:
        """With every name at the middle of its prior; then with one name at each peak of a mixture."""
        domains, middles, peaks = self.parameters.domains, {}, []
        for name, (density, i) in self.prior.believed.items():
            if (place := self.prior.places.get(name)) is None:
                continue
            middle = density.typical[1, i]
            clear_of_ends = (np.abs(middle - density.ends[:, i]) > 1e6 * density.margins[:, i]).all()
            if clear_of_ends and domains[place].low < middle < domains[place].high:
                middles[place] = middle
            peaks += [{place: at} for at in density.peaks if domains[place].contains(at)]
        theta = self.base.plan.starts()[0]
        starts = [self._moved_to(theta, wanted) if wanted else theta for wanted in (middles, *peaks)]
        return self._allowed(np.array(starts))

    def more_starts(self) -> tuple[Array, int | None]:
        """The base's, and the prior's own."""
        starts, held = self.base.plan.more_starts()
        return np.concatenate([self._allowed(starts), self._prior_starts()]), held

    def repairs(self, theta: Array, which: Array) -> Array:
        """The base's, and the prior's own starts."""
        return np.concatenate([self.base.plan.repairs(theta, which), self._prior_starts()[:, which]])

    def doubtful(self, theta: Array, which: Array) -> Flags:
        """Where the prior and the data disagree, each may hold a peak of its own."""
        doubt, values = self.base.plan.doubtful(theta, which), self.parameters.named(theta, which)
        for name, (density, i) in self.prior.believed.items():
            if name in self.prior.places:
                apart = np.abs(values[:, self.prior.places[name]] - density.typical[1, i]) > 1.5 * density.spread[i]
                doubt = doubt | apart | bool(density.peaks)
        return doubt

    def edges(self) -> Sequence[Edge]:
        """Those at which some stops bind, and the base's limits that the prior allows."""
        prior = self.prior
        if self.forced:
            stop = next(stop for stop in prior.walls if stop.place == prior.places[self.forced[0]])
            return [self._holding([stop])]
        edges = []
        for binding in np.unique(self._approach[1], axis=0) if prior.stops else ():
            if binding.any():
                edges.append(self._holding(list(compress(prior.stops, binding))))
        limits = [self._in_limit(edge) for edge in self.base.plan.edges() if not edge.at_data_end]
        return edges + [edge for edge in limits if edge is not None]

    def _holding(self, stops: Sequence[Stop]) -> Edge:
        parameters, names, rows = self.parameters, self.parameters.names, rows_of(self.base)
        held = {names[stop.place]: stop.at for stop in stops}
        if isinstance(parameters, Held):
            near = parameters.lift(self._approach[0], np.arange(self.count))
            inner = Held(parameters.whole, {**parameters.values, **held}, near).restricted()
        elif rows and held.keys() <= set(rows.layout.free) and len(names) == self.size:
            inner = self.base.variant(fixed={**parameters.held, **held}, guess=None)
        elif self.base.plan.kink:
            raise DataError(
                f"The mode has {', '.join(held)} on an end or corner of its prior, which cannot be combined with the "
                f"corner of {self.base.likelihood.family}. Use a smooth, unbounded prior, such as a normal or a "
                "Student t."
            )
        else:
            inner = Held(self.base, held, self._approach[0]).restricted()
        by_prior = ", ".join(names[stop.place] for stop in stops if stop.cause == "prior")
        note = f"The mode lies on an end or corner of the prior of {by_prior}, where there is no standard error."
        carry = partial(carry_held, names, inner.parameters.names, held)
        return Edge(self._on(inner), carry, not by_prior, note if by_prior else "")

    def _in_limit(self, edge: Edge) -> Edge | None:
        """A limit of the family, with the prior carried over; None where the prior is not finite and positive there."""
        prior, inner = self.prior, edge.problem.parameters.names
        # Two sets of marked values show which names the limit keeps, and where it sends the others.
        marks = np.sqrt(np.arange(2, 2 + len(inner)) * np.pi) * [[0.01], [0.02]]
        carried = edge.carry(marks, None, np.zeros(2, int))[0]
        moved, densities, marked = dict(prior.moved), [], dict(zip(marks[0], inner, strict=True))
        for density in prior.densities:
            names = list(density.names)
            for i, name in enumerate(density.names):
                if name not in prior.places:
                    names[i] = f"held {name}"
                    if np.ptp(value := prior.held(name, np.arange(self.count))):
                        return None
                    moved[names[i]] = value[0]
                    continue
                first, second = carried[:, prior.places[name]]
                if first in marked:
                    names[i] = marked[first]
                    continue
                settles = first == second and np.isfinite(first) and density.ends[0, i] <= first <= density.ends[1, i]
                if not settles or density.powers[:, i][density.ends[:, i] == first].any():
                    return None
                names[i] = f"held {name}"
                moved[names[i]] = first
            densities.append(density.on(names))
        return replace(edge, problem=self._on(edge.problem, densities=densities, moved=moved))
