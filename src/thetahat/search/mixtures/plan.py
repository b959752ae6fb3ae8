"""The likelihood of a mixture of single numbers: where to start, which peaks count, and which edges to try."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import show
from thetahat.data.condensed import bumps, condense
from thetahat.data.sample import Sample
from thetahat.data.scanning import Scan
from thetahat.errors import DataError, Error, NotIdentified
from thetahat.families.continuous.far_tails import LOWER, UPPER
from thetahat.families.hints import Values
from thetahat.families.model import Model
from thetahat.families.spikes import FEW, counted, spiked
from thetahat.models.composites.components import numbered, relabellings, sorting, unnumbered
from thetahat.models.composites.mixture import Mixture
from thetahat.models.composites.mixture_hints import MixtureHints, holds
from thetahat.models.formulas.design import Design
from thetahat.models.predictors import mixed, stacked
from thetahat.objective.layout import columns_of, stack
from thetahat.objective.plan import Edge, SearchPlan, never, no_pilot
from thetahat.objective.problem import Problem
from thetahat.search.mixtures.em import expect
from thetahat.search.mixtures.empty_component import without
from thetahat.search.mixtures.screening import Screening, screen
from thetahat.search.mixtures.starts import MANY_PEAKS, inherited, merged, refitted, screened
from thetahat.search.plans import doubts
from thetahat.search.plans.edges import declared_edges
from thetahat.search.plans.guesses import stand_ins
from thetahat.search.plans.model import ModelSearch

CONDENSED_FROM = 1500  # rows
CELLS = 2**18  # rows times runs that are judged at once
LEAST_WEIGHT = 1e-150  # its variance is about its square
TINY_WEIGHT = (
    "a weight that is too small for a floating-point number, since almost all of another component lies outside the "
    "limits. Truncate each component instead: th.Mixture(th.Truncated(...), th.Truncated(...))."
)
LEAST_WIDTH = 1e-9  # a width, over the size of the values, below which their rounding shows


class MixtureSearch(ModelSearch):
    """`seed` drives the search for starts. A limit takes them from `heir_of`: a problem and its coordinates.
    A lone problem that has lost a component adds some from the `fuller` one.

    Where a prior tells like components apart, `labels` has a number for each, equal for those that it treats alike.
    """

    heir_of: tuple[MixtureSearch, Array] | None = None
    fuller: tuple[MixtureSearch, Array] | None = None

    def __init__(
        self,
        model: Model,
        sample: Sample,
        designs: Mapping[str, Design] | None = None,
        fixed: Mapping[str, Array] | None = None,
        guess: Mapping[str, float] | None = None,
        seed: int = 0,
        labels: tuple[int, ...] = (),
    ) -> None:
        super().__init__(model, sample, designs, fixed, guess)
        self.seed, self.labels = seed, labels

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"seed": self.seed, "labels": self.labels}

    def plan(self) -> SearchPlan:
        plan = super().plan()
        if self.limits:
            # As a component leaves the limits, the log of a weight moves as the square of its distance from them.
            plan = plan._replace(overflow=TINY_WEIGHT, least_pace=1e-3)
        return plan._replace(
            doubtful=never,  # the starts come from a search of their own
            rugged=never,
            degenerate=self.degenerate,
            pilot=no_pilot,
            components=self,
            noisy=False,
        )

    def subset(self, members: Array) -> Self:
        some = super().subset(members)
        if some is not self and self.heir_of:
            some.heir_of = self.heir_of[0].subset(members), self.heir_of[1][members]
        return some

    @cached_property
    def mixture(self) -> Mixture:
        """The model, or the mixture that it truncates or inflates."""
        return self.model.mixture

    @cached_property
    def component_hints(self) -> MixtureHints:
        """Starts and limits from those of the components."""
        return MixtureHints(self.mixture)

    @cached_property
    def limits(self) -> dict[str, Any]:
        """The limits at which the mixture is truncated as a whole."""
        return {name: self.model.given[name] for name in (LOWER, UPPER) if name in self.model.given}

    def before_truncation(self, theta: Array) -> Array:
        """Starts whose weights are shares of the observed rows, with the weights that would give those shares."""
        if not self.limits:
            return theta
        mixture, moved = self.mixture, theta.copy()
        chances = stack(
            mixture.log_chances_seen(self.model, self.at(theta, np.arange(len(theta)) % self.count)), len(theta)
        )
        *others, last = [j for j, name in enumerate(mixture.weight_names) if name in self.layout.free] or [0]
        for j in others:
            odds = np.nan_to_num(chances[:, last] - chances[:, j], posinf=0, neginf=0)
            moved[:, self.parameters.coordinates_of(mixture.weight_names[j]).start] += odds
        return moved

    @cached_property
    def active(self) -> list[int]:
        """The components whose weight is not fixed at zero."""
        return [
            j
            for j, name in enumerate(self.mixture.weight_names)
            if not np.array_equal(self.model.given.get(name, 1), 0)
        ]

    @cached_property
    def kinds(self) -> list[Hashable]:
        """Equal for components that could change places, with no change to the likelihood."""
        kinds: list[Hashable] = []
        components = self.mixture.components
        for j, (component, name) in enumerate(zip(components, self.mixture.weight_names, strict=True)):
            weight = self.model.given.get(name, "free")
            own = self.mixture.implied or unnumbered(self.fixed, j) or name in self.fixed
            kinds.append(j if own else (components.index(component), weight))
        return kinds

    @property
    def alike(self) -> bool:
        """Whether all the components could change places."""
        return len(set(self.kinds)) == 1

    @cached_property
    def shrinks(self) -> Array:
        """Which components can make the likelihood infinite by closing in on a value."""
        flags = []
        for j, family in enumerate(self.mixture.children):
            roles = [family.parameters[name].role for name in unnumbered(dict.fromkeys(self.layout.estimated), j)]
            at_zero = family.support.has_low and (self.sample.low == family.support.low).any()
            located = any(domain.role == "location" for domain in family.parameters.values())
            flags.append(len(roles) > 1 or ("scale" in roles and located) or (bool(roles) and at_zero))
        return np.array(flags) & (not self.likelihood.is_probability)

    @property
    def positive(self) -> bool:
        """Whether every component lives above zero."""
        return self.mixture.support.low == 0 and not self.hints.threshold

    @cached_property
    def counted(self) -> Array:
        """The rows that each member stands for."""
        weights = self.sample.columns.get("weights") if type(self.sample) is Sample else None
        return counted(self.sample.nobs, self.sample.sizes, 1.0 if weights is None else weights.min())

    @property
    def exact_steps(self) -> bool:
        """Whether each family's own start is its M step."""
        plain = not (self.sample.censored or self.layout.column or self.slots) and self.model is self.mixture
        return plain and all(own.closed_form for own in self.component_hints.own)

    @property
    def suits_plain_em(self) -> bool:
        """Whether the M step falls apart into a fit of each component, on rows that are in memory."""
        return self.model is self.mixture and type(self.sample) is Sample

    @property
    def plain_guess(self) -> Values:
        """A guess at every parameter, from equal slices of the sample."""
        return self._first_guesses[0]

    def plain_start(self) -> Array:
        """For each member, the start from equal slices of its sample."""
        return self.locate(self.plain_guess)

    @property
    def stand_ins(self) -> Array:
        """A plausible value for each row."""
        return stand_ins(self.sample.columns, self.model.support)

    @cached_property
    def abridged(self) -> Sample | None:
        """For a large sample, a subsample or its values condensed into cells."""
        sample = self.sample
        if type(sample) is not Sample or sample.count > 1 or sample.columns.keys() - {"y", "weights"}:
            return sample.pilot(max(2048, 128 * self.size))
        if sample.size < CONDENSED_FROM:
            return None
        values, weights = condense(sample.columns["y"], sample.columns.get("weights"), self.model.discrete)
        return Sample({"y": values, "weights": weights}, scanned=Scan(sample.low[0], sample.high[0], None))

    @cached_property
    def small(self) -> Sample:
        """The rows that are searched. Equal ones are merged, so that weights and repeats lead to the same peak."""
        sample = self.abridged or self.sample
        if sample.count > 1:
            return sample
        merged = sample.distinct()
        return sample if merged.size == sample.size and len(sample.columns) == 1 else merged

    @cached_property
    def trial(self) -> MixtureSearch:
        """The same problem on the small sample."""
        if self.small is self.sample:
            return self
        trial = self.changed(sample=self.small)
        trial.small, trial._summarised, trial.counted = self.small, self._summarised, self.counted
        trial.heir_of = self.heir_of
        return trial

    def refusals(self) -> dict[int, Error]:
        refused = super().refusals()
        for j in sorted(set(range(self.mixture.k)) - set(self.active)):
            if idle := numbered(unnumbered(dict.fromkeys(sorted(self.layout.estimated)), j), j):
                error = NotIdentified(
                    f"With weight_{j + 1} fixed at 0, the data says nothing about {', '.join(idle)}. Leave that "
                    "component out, or fix its parameters."
                )
                return dict.fromkeys(range(self.count), error)
        spliced = self.model is self.mixture and self.model.is_truncated
        if spliced and self.sample.in_memory and (stray := self._in_no_component()).any():
            gap = DataError(
                f"The value {show(self.sample.columns['y'][stray.argmax()])} lies between the limits of no component, "
                "each of which holds lower < y <= upper. Widen a limit, or leave that value out."
            )
            members = self.sample.offsets.searchsorted(np.flatnonzero(stray), "right") - 1
            refused |= dict.fromkeys(members.tolist(), gap)
        if self.model.discrete and not (self.slots or self.layout.column):
            given = self.model.given
            most = float(np.max(self.model.ends(self.at(self.plain_start(), np.arange(self.count)))[1]))
            if self.size > most - self.model.support.low and not given.keys() - self.mixture.parameters.keys():
                error = NotIdentified(
                    f"Counts up to {most:g} cannot tell apart the {self.size} free values of "
                    f"{', '.join(self.parameters.names)}. Use fewer components, or fix some parameters."
                )
                return dict.fromkeys(range(self.count), error)
        return refused

    def held_by(self, j: int) -> Array:
        """Which rows can have come from component j. A censored one is taken to be able to."""
        component, columns = self.mixture.components[j], self.sample.columns
        known = {name: value for name, value in component.given.items() if isinstance(value, float)}
        known |= {key.removeprefix("given:"): column for key, column in unnumbered(columns, j).items()}
        return holds(component, columns["y"], known) | (columns["y"] != columns.get("upper", columns["y"]))

    def _in_no_component(self) -> Array:
        return ~np.any([self.held_by(j) for j in range(self.mixture.k)], axis=0)

    def _sliced_starts(self) -> Array:
        """The starts that take no search, from slices of the sorted values."""
        others = self.component_hints.more_starts(self.summary) if len(self.active) > 1 else []
        guesses = [self.plain_guess, *(self.plain_guess | guess for guess in others)]
        return np.array([self.before_truncation(self.locate(guess)) for guess in guesses])

    def _own_starts(self) -> Array:
        if self.heir_of:
            parent, theta = self.heir_of
            each = np.arange(self.count)[:, None]
            return np.vstack([inherited(self.subset(b).trial, parent.subset(b), theta[b]) for b in each])[None]
        if self.count > 1 or len(self.active) == 1:
            return self._sliced_starts()
        rng, trial = np.random.default_rng(self.seed), self.trial
        whole = self if self.abridged and type(self.sample) is Sample else trial
        starts = [] if self.slots else [screened(trial, rng, bumps(np.sort(whole.stand_ins)))]
        if not self.exact_steps and not self.hints.threshold:
            starts.append(refitted(trial, rng, (5 if self.slots else 3) * len(self.active)))
        if self.slots:
            starts.append(self._sliced_starts()[:, 0])
        if self.fuller:
            starts.append(merged(trial, *self.fuller))
        return np.concatenate(starts or [self.plain_start()])[:, None]

    @cached_property
    def raw_starts(self) -> Array:
        """The user's start, if any, and then our own."""
        own = self._own_starts()
        return np.concatenate([self._guessed(own[0])[None], own]) if self.guess else own

    @cached_property
    def _screening(self) -> Screening:
        return screen(self)

    def starts(self) -> Array:
        # The user's start may point to a feature that the small sample has lost.
        own = self.raw_starts[: int(bool(self.guess and self.abridged))]
        starts = np.concatenate([own, self._screening.starts])
        if not self.labels:
            return starts
        theta = starts.reshape(-1, self.size)
        moved = [
            self.permuted(theta, np.tile(order, (len(theta), 1))) for order in relabellings(self.kinds, self.labels)
        ]
        return np.reshape(moved, (-1, self.count, self.size))

    def more_starts(self) -> tuple[Array, int | None]:
        return self.raw_starts[: 2 * self.mixture.k + 2], None

    def overflows(self, theta: Array, which: Array) -> Any:
        if not self.limits:
            return super().overflows(theta, which)
        at, free = self.at(theta, which), set(self.mixture.weight_names).intersection(self.layout.free)
        return np.any([getattr(at, name) < LEAST_WEIGHT for name in free], axis=0)

    def frame(self, theta: Array, which: Array) -> Array:
        """Each location steps in units of its own component's largest scale."""
        frame, at = super().frame(theta, which), self.at(theta, which)
        for j, family in enumerate(self.mixture.children):
            roles = numbered({name: domain.role for name, domain in family.parameters.items()}, j)
            scales = [getattr(at, name) for name, role in roles.items() if role == "scale"]
            for name in self.layout.estimated.intersection(roles) if scales else ():
                if roles[name] == "location" and self.model.link(name).name == "identity":
                    scale, place = np.reshape(reduce(np.maximum, scales), (-1, 1)), self.parameters.coordinates_of(name)
                    frame[:, place] = np.where((scale > 1e-150) & (scale < np.inf), scale, frame[:, place])
        return frame

    def _expectations(
        self, theta: Array, which: Array
    ) -> Iterator[tuple[slice, dict[str, Array], Array, Array, Array]]:
        """The E step on the small sample, for some runs at a time. Short groups are padded with rows of no weight."""
        sample = self.small
        height = int(sample.sizes.max())
        for first in range(0, len(theta), step := max(CELLS // height, 1)):
            some = slice(first, first + step)
            members = which[some] if self.count > 1 else which[:1]
            rows = sample.offsets[members, None] + np.minimum(np.arange(height), sample.sizes[members, None] - 1)
            columns = {key: column[..., rows] for key, column in sample.columns.items()}
            scale = (self.counted / sample.nobs)[members, None] * (np.arange(height) < sample.sizes[members, None])
            columns["weights"] = columns.get("weights", 1.0) * scale
            yield some, columns, *expect(self, theta[some], which[some], columns)

    def _spare(self, logs: Array, weights: Array, shares: Array) -> Array:
        """For each run and component, whether it has all but vanished or has become a copy of an earlier one."""
        found = np.broadcast_to(weights.max(axis=2) < np.log(1e-3 / self.counted.max()), logs.shape[:2]).copy()
        for later, j in enumerate(self.active):
            for i in self.active[:later]:
                differs = ~(np.abs(logs[:, i] - logs[:, j]) < 2e-3) & (shares[:, i] + shares[:, j] > 1e-3)
                found[:, j] |= ~differs.any(axis=1)
        return found

    def degenerate(self, theta: Array, which: Array, converged: Array) -> Any:
        if not self.shrinks.any():
            return False
        found = np.zeros(len(theta), bool) | doubts.degenerate(self, theta, which, converged)
        for some, columns, logs, weights, shares in self._expectations(theta, which):
            # The way inward from a component that could shrink, but is spare, leads only to a spike.
            found[some] |= (self._spare(logs, weights, shares) & self.shrinks).any(axis=1)
            held, due = ((part * columns["weights"][:, None]).sum(axis=2) for part in (shares, np.exp(weights)))
            if self.model is self.mixture:
                # A component with weight but no rows has become too narrow for floating-point numbers to hit.
                found[some] |= (~(held > 1e-6 * due) & self.shrinks).any(axis=1)
            # An interval counts as a value with its mean density; an open one says nothing of a component's width.
            length = (columns.get("upper", columns["y"]) - columns["y"])[:, None]
            logs = np.where(length < np.inf, logs - np.log(np.where(length > 0, length, 1.0)), 0.0)
            x, counts = stand_ins(columns, self.model.support), columns["weights"] * (length[:, 0] < np.inf)
            # Rounding keeps a run from settling on a few values that agree in most of their digits.
            fine = ((logs + np.log(np.abs(x))[:, None]).max(axis=2) > -np.log(LEAST_WIDTH)) & (held < FEW)
            found[some] |= (fine & self.shrinks).any(axis=1) & ~converged[some]
            found[some] |= self._interpolates(columns, x, np.where(counts[:, None] > 0, shares, 0.0))
            mean_weights = np.broadcast_to(np.exp(weights).mean(axis=2), logs.shape[:2])
            found[some] |= spiked(x, counts, logs, mean_weights, shares, self.shrinks, self.positive, self.slopes)
        return found

    @cached_property
    def slopes(self) -> Array:
        """For each component, the coefficients of its formulas beyond one for each."""
        slots = (unnumbered(self.slots, j).values() for j in range(self.mixture.k))
        return np.array([sum(slot.stop - slot.start - 1 for slot in own) for own in slots])

    def _interpolates(self, columns: Mapping[str, Array], x: Array, shares: Array) -> Array:
        """For each run, whether a regressed component holds no more distinct rows than it has parameters."""
        found = np.zeros(len(shares), bool)
        for j in np.flatnonzero(self.shrinks).tolist():
            if slots := unnumbered(self.slots, j):
                # Unless two rows are equal, a sum of their cells in no simple ratio tells them apart.
                cells = stacked([columns[f"design:{name}_{j + 1}"] for name in slots])
                keys = x + mixed(cells) * np.max(self.unit)
                held = np.sort(np.where(shares[:, j] > 0.5, keys, np.nan), axis=1)
                distinct = (np.diff(held, axis=1, prepend=-np.inf) > 0).sum(axis=1)
                found |= (distinct > 0) & (distinct <= self.slopes[j] + len(slots) + 1)
        return found

    def order(self, theta: Array, which: Array) -> Array:
        """For each run, the order that puts like components by their medians."""
        kinds = list(zip(self.kinds, self.labels, strict=True)) if self.labels else self.kinds
        return sorting(stack(self.mixture.medians(self.at(theta, which)), len(theta)), kinds)

    def permuted(self, theta: Array, order: Array) -> Array:
        """The coordinates of the same mixtures with their components in another order."""
        moved, mixture = theta.copy(), self.mixture
        shared = [name for name in mixture.weight_names if name in self.layout.free]
        log_odds = np.zeros(order.shape)
        for name in shared[:-1]:
            log_odds[:, mixture.weight_names.index(name)] = theta[:, self.parameters.coordinates_of(name).start]
        log_odds = np.take_along_axis(log_odds, order, 1)[:, [mixture.weight_names.index(name) for name in shared]]
        for name, column in zip(shared[:-1], columns_of(log_odds - log_odds[:, -1:]), strict=False):
            moved[:, self.parameters.coordinates_of(name).start] = column
        for j, source in set(zip(np.tile(np.arange(mixture.k), len(order)), order.ravel(), strict=True)):
            for name in unnumbered(dict.fromkeys([*self.layout.coordinates, *self.slots]), j) if j != source else ():
                runs = order[:, j] == source
                moved[runs, self.parameters.coordinates_of(f"{name}_{j + 1}")] = theta[
                    runs, self.parameters.coordinates_of(f"{name}_{source + 1}")
                ]
        return moved

    def edges(self) -> Sequence[Edge]:
        """Those that the best run of some member is heading for, and the components' limits if they are few."""
        edges = declared_edges(self) if self.model is not self.mixture else []
        if not self.size:
            return edges
        if (screening := self._screening).unsettled.any() or not self.shrinks.all():
            edges += self._edges_ahead(screening)
        return edges + self._searched_limits()

    def _edges_ahead(self, screening: Screening) -> list[Edge]:
        theta, members = screening.theta, np.arange(self.count)
        spare = np.concatenate([self._spare(*step[2:]) for step in self._expectations(theta, members)])
        free = np.array([name in self.layout.free for name in self.mixture.weight_names])
        spare &= free
        # A run that has not settled may be too slow to show which component it can do without.
        suspect = spare.any(axis=0) | (free & ~self.shrinks & screening.unsettled.any())
        edges = [
            without(self, max(j for j in self.active if self.kinds[j] == kind))
            for kind in dict.fromkeys(self.kinds[j] for j in np.flatnonzero(suspect))
        ]
        for edge in edges if self.count == 1 and not self.hints.threshold else ():
            mixture_search(edge.problem).fuller = self, theta
        pace = np.abs(screening.heading / self.frame(theta, members)[:, : self.size])[
            screening.unsettled & ~spare.any(axis=1)
        ]
        fastest = {self.layout.coordinates[i] for i in pace.argmax(axis=1) if i < len(self.layout.coordinates)}
        for j in range(self.mixture.k) if self.model is self.mixture else ():
            for edge in (
                declared_edges(self, self.component_hints.limits_of(j)) if unnumbered(dict.fromkeys(fastest), j) else ()
            ):
                mixture_search(edge.problem).heir_of = self, theta
                edges.append(edge)
        return edges

    def _searched_limits(self) -> list[Edge]:
        """For a small pair, each limit with a search of its own, since it may have peaks that no run here has seen."""
        small = self.count == 1 and self.counted[0] <= MANY_PEAKS and len(self.active) == 2
        if not small or self.heir_of or self.model is not self.mixture:
            return []
        edges, only = [], np.zeros(1, np.int64)
        for j in self.active:
            for edge in declared_edges(self, self.component_hints.limits_of(j)):
                inner = mixture_search(edge.problem)
                if inner.size and not inner.refusals():
                    medians = stack(inner.mixture.medians(inner.at(inner._screening.theta, only)), 1)
                    if (sorting(medians, self.kinds) == np.arange(self.mixture.k)).all():
                        edges.append(edge)
        return edges


def mixture_search(problem: Problem) -> MixtureSearch:
    """The search behind the plan of a mixture of single numbers."""
    assert isinstance(problem.plan.components, MixtureSearch)
    return problem.plan.components
