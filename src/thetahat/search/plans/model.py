"""The search plan of a model on a sample: its starts, its frame and its edges, from what the family declares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.data.arrays import show
from thetahat.data.sample import Sample
from thetahat.errors import DataError, Error, require_choice
from thetahat.families.hints import At, Values
from thetahat.families.model import Model
from thetahat.families.summary import Summary
from thetahat.models.formulas.design import Design
from thetahat.models.predictors import least_squares, linear_predictor
from thetahat.objective.layout import columns_of, stack
from thetahat.objective.model_parameters import ModelParameters
from thetahat.objective.plan import FAR, Edge, Flags, SearchPlan
from thetahat.objective.problem import Problem
from thetahat.objective.terms.rows import Rows
from thetahat.search.plans import doubts
from thetahat.search.plans.edges import corner_edges, declared_edges, pinned_edges
from thetahat.search.plans.guesses import repairs, resistant_trends, summarise
from thetahat.search.plans.kink import LocationKink
from thetahat.search.plans.refusals import check_model, without_spread

WHOLE_CELLS = 150_000  # of a design that is quicker to climb whole than to try on a subsample first
PILOT_WORK = 120_000  # rows times entries of the Hessian: below this, a few more passes cost less than a pilot


class ModelSearch:
    """Works out the plan as the search asks for it. `fixed` holds parameters for each group; `guess` is the user's."""

    def __init__(
        self,
        model: Model,
        sample: Sample,
        designs: Mapping[str, Design] | None = None,
        fixed: Mapping[str, Array] | None = None,
        guess: Mapping[str, float] | None = None,
    ) -> None:
        self.model, self.sample, self.designs = model, sample, designs or {}
        self.fixed, self.guess, self.hints = fixed or {}, guess or {}, model.hints
        parameters = self.parameters = ModelParameters(model, sample, self.designs, self.fixed)
        self.layout, self.slots, self.size = parameters.layout, parameters.slots, parameters.size
        self.likelihood, self.count = Rows(parameters, sample), sample.count
        self.has_poles = model.moving_support and not model.pinned and not self.likelihood.is_probability
        self.has_interior = not (model.pinned and any(certain for _, certain in self.likelihood.pins()))

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("model", "sample", "designs", "fixed", "guess")}

    def changed(self, **changes: Any) -> Self:
        """The same search with some arguments of the constructor replaced."""
        return type(self)(**self._arguments() | changes)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(self._arguments().values())

    @property
    def problem(self) -> Problem:
        """The model's log-likelihood on each group of the sample."""
        return Problem(self.parameters, self.likelihood, self.plan())

    def plan(self) -> SearchPlan:
        """All that the search is told."""
        return SearchPlan(
            self.starts,
            self.more_starts,
            self.frame,
            self.repairs,
            has_closed_form=self.has_closed_form,
            doubtful=partial(doubts.doubtful, self),
            rugged=partial(doubts.rugged, self),
            degenerate=partial(doubts.degenerate, self),
            overflows=self.overflows,
            irregular=self.irregular,
            may_end_at_edge=self.may_end_at_edge,
            refusals=self.refusals,
            edges=self.edges,
            pilot=self.pilot,
            pilot_first=self.pilot_first,
            subset=self._subset,
            variant=self._variant,
            kink=LocationKink(self) if self.layout.kink else None,
            has_interior=self.has_interior,
            has_poles=self.has_poles,
            near_pole=self.near_pole,
            has_rare_rows=any(design.has_rare_rows for design in self.designs.values()),
            constrained=bool(self.layout.constraints),
            noisy=self.layout.noisy,
            unbounded=self.hints.unbounded,
            suits_spacings=self.suits_spacings,
        )

    @property
    def has_closed_form(self) -> bool:
        """Whether the family's start is the estimate here."""
        if not self.hints.closed_form or self.sample.censored or self.slots or self.guess:
            return False
        return all(self.model.parameters[name].role == "data" for name in self.layout.column)

    def _variant(self, **changes: Any) -> Problem:
        return self.changed(**changes).problem

    def _subset(self, members: Array) -> Problem:
        return self.subset(members).problem

    @cached_property
    def small(self) -> Sample:
        """The sample, or a subsample of a large one."""
        short = self.slots and self.sample.in_memory and self.sample.size * self.size < WHOLE_CELLS
        if short and doubts.has_one_peak(self.model, self.slots):
            return self.sample
        # Many coefficients need more rows for the whole sample to finish in three passes.
        wide = min(self.sample.size // 24, 2048 * self.size) if self.slots else 0
        return self.sample.pilot(max(1024, 128 * self.size, wide)) or self.sample

    @cached_property
    def _summarised(self) -> tuple[Summary, dict[str, Array]]:
        fixed = dict(zip(self.layout.constant, columns_of(self.parameters.constants), strict=False))
        return summarise(self.layout, self.small, fixed)

    @property
    def summary(self) -> Summary:
        """What the family's starts are computed from."""
        return self._summarised[0]

    @property
    def trends(self) -> dict[str, Array]:
        """For a regression whose trend was taken out of the summary, that trend's coordinates."""
        return self._summarised[1]

    def summarise_all(self) -> bool:
        """Base the starts on every row, if they can all be laid side by side."""
        self.small = self.sample.about_median()
        return len(self.summary.x) == self.small.sizes.max()

    def at(self, theta: Array, which: Array) -> At:
        """The parameters at some coordinates; for one that varies by row, a typical value."""
        layout, values = self.layout, self.parameters.common(theta, which)
        for name in layout.column:
            values[name] = self._mean_row[f"given:{name}"][0]
        for name, slot in self.slots.items():
            values[name] = self.model.link(name).inverse(linear_predictor(name, theta[:, slot], self._mean_row)[:, 0])
        return At(**values)

    @cached_property
    def _mean_row(self) -> dict[str, Array]:
        return {key: column.mean(axis=-1, keepdims=True) for key, column in self.small.columns.items()}

    def locate(self, values: Values, trends: Mapping[str, Array] | None = None) -> Array:
        """The coordinates, for each group, of a guess at every parameter, made after taking out `trends`."""
        layout = self.layout
        scalars = layout.locate(values, columns_of(self.parameters.constants))
        theta = stack(scalars + [0.0] * (self.size - len(layout.coordinates)), self.count)
        for name, slot in self.slots.items():
            trends, level = trends or self.trends, self.model.link(name).forward(values[name])
            if not np.isfinite(level).all():
                level = np.nan_to_num(level, posinf=5, neginf=-5)
            if name not in trends:
                level = level - np.mean(self.small.columns.get(f"offset:{name}", 0.0))
            theta[:, slot] = np.multiply.outer(level, self._constants_of_designs[name]) + trends.get(name, 0.0)
        if not np.isfinite(np.add.reduce(theta, axis=None)):
            theta = np.nan_to_num(theta, posinf=5, neginf=-5)  # a guess on an edge; the solver will go back there
        return theta

    @cached_property
    def _constants_of_designs(self) -> dict[str, Array]:
        """For each regression, the coordinates that come nearest to a predictor of 1 in every row."""
        ones = np.ones(self.small.size)
        return {name: least_squares(self.small.columns[f"design:{name}"], ones) for name in self.slots}

    @cached_property
    def _first_guesses(self) -> list[Values]:
        return self.hints.starts(self.summary)

    def starts(self) -> Array:
        own = np.array([self.locate(guess) for guess in self._first_guesses])
        return self._guessed(own[0])[None] if self.guess else own

    def _guessed(self, default: Array) -> Array:
        """The user's start, completed by the family's."""
        names = self.parameters.names
        domains = dict(zip(names, self.parameters.domains, strict=True))
        for name, value in self.guess.items():
            require_choice("parameter in start=", name, domains)
            if not (domain := domains[name]).contains(value):
                raise DataError(f"start gives {name} the value {show(value)}, but it must be {domain.rule}.")
        theta = self.locate({**self._first_guesses[0], **self.guess})
        values = self.parameters.named(default, np.arange(self.count))
        for name, slot in self.slots.items():
            place = self.parameters.places[name]
            wanted = [self.guess.get(key, value) for key, value in zip(names[place], values[:, place].T, strict=True)]
            theta[:, slot] = self.designs[name].coordinates_of(stack(wanted, self.count))
        return theta

    def more_starts(self) -> tuple[Array, int | None]:
        guesses = self.hints.more_starts(self.summary) + (self._first_guesses if self.guess else [])
        located = [self.locate(guess) for guess in guesses]
        if name := doubts.misled_trend(self):
            for trend, residuals, width in resistant_trends(self.model, self.small, name):
                near = {name: 0.0, **dict.fromkeys(self.layout.scales if width else (), width)}
                summary = self.summary.of(residuals, residuals.min(), residuals.max()).knowing(**near)
                located.append(self.locate(self.hints.start(summary) | near, {name: trend}))
        starts = np.array(located).reshape(-1, self.count, self.size)
        swept, coordinates = self.hints.swept, self.layout.coordinates
        return starts, coordinates.index(swept) if swept in coordinates else None

    def repairs(self, theta: Array, which: Array) -> Array:
        return repairs(self.layout, theta, self.frame(theta, which)[:, : self.size])

    @cached_property
    def unit(self) -> Real:
        """A natural step for a location: the first guess at the scale."""
        known, scales = {**self._first_guesses[0], **self.summary.known}, self.layout.scales
        unit = known[scales[0]] if scales and not self.hints.threshold else self.summary.spread()
        if self.trends:  # the residuals of an exact fit are rounding, and no guide to a scale that a prior sets
            low, high = self.sample.low[0], self.sample.high[0]
            unit = high - low if unit < 1e-14 * max(abs(low), abs(high)) else unit
        return np.where((unit > 0) & (unit < np.inf), unit, 1.0)[()] if np.ndim(unit) or not 0 < unit < np.inf else unit

    @cached_property
    def _frame(self) -> tuple[Array, Array]:
        """The frame with walls measured from the start, and the walls that stand still."""
        layout, model = self.layout, self.model
        located, linear = list(layout.located), list(layout.linear)
        for name, slot in self.slots.items():
            direct = model.link(name).name == "identity" and model.parameters[name].role != "shape"
            located += [direct] * (slot.stop - slot.start)
            linear += [True] * (slot.stop - slot.start)
        reach = [np.inf if straight else FAR for straight in linear]
        steps = [self.unit if flag else 1.0 for flag in located]
        walls = self.hints.walls(self.summary)
        bounds = [walls.get(name, (-np.inf, np.inf)) for name in layout.coordinates]
        bounds += [(-np.inf, np.inf)] * (self.size - len(bounds))
        return stack([*steps, *(low for low, _ in bounds), *(high for _, high in bounds)], self.count), np.array(reach)

    def frame(self, theta: Array, which: Array) -> Array:
        (frame, reach), size = self._frame, self.size
        frame = frame[which]
        np.maximum(frame[:, size : 2 * size], theta - reach, out=frame[:, size : 2 * size])
        np.minimum(frame[:, 2 * size :], theta + reach, out=frame[:, 2 * size :])
        return frame

    def overflows(self, theta: Array, which: Array) -> Flags:
        if self.hints.swept is None or not self.hints.charts:
            return False
        at = self.at(theta, which)
        sizes = [np.abs(np.log(getattr(at, name))) for name in self.layout.scales if name in self.layout.estimated]
        return bool(sizes) and ~(np.max(sizes, axis=0) < 690)

    def near_pole(self, theta: Array, which: Array) -> Flags:
        if self.slots or self.model.mixture or any(self.model.parameters[n].role != "data" for n in self.layout.column):
            return True  # each row, or each component, has ends of its own
        low, high = self.model.untruncated.ends(self.at(theta, which))
        gap = np.minimum(self.sample.low[which] - low, high - self.sample.high[which])
        return ~(gap > np.broadcast_to(self.summary.spread(), self.count)[which])

    def irregular(self, theta: Array, which: Array) -> tuple[Flags, str]:
        if self.hints.irregular is None:
            return False, ""
        return self.hints.irregular(self.at(theta, which), self.layout.estimated)

    def may_end_at_edge(self, running: Array) -> bool:
        names = [name for name, runs in zip(self.parameters.names, running, strict=True) if runs]
        if not set(names) <= set(self.layout.free):
            return False
        # With only ranges observed, the likelihood levels off as the mass drains to infinity or a point.
        return self.size == 1 or not self.sample.censored or "exact" in self.sample.kinds

    def refusals(self) -> dict[int, Error]:
        check_model(self.layout, self.sample)
        plain = not (self.layout.column or self.slots)
        return without_spread(self.model, self.sample) if plain and self.size + len(self.fixed) > 1 else {}

    def suits_spacings(self) -> bool:
        sample = self.sample
        if not self.has_poles or self.model.mixture or self.parameters.by_row or not sample.in_memory:
            return False
        return bool(np.all(sample.columns.get("weights", 1.0) % 1 == 0))

    def edges(self) -> Sequence[Edge]:
        pinned = pinned_edges(self) if self.model.pinned else []
        if not self.has_interior:
            return pinned
        return pinned + (corner_edges(self) if self.sample.censored else []) + declared_edges(self)

    def pilot_first(self) -> bool:
        if self.small is self.sample:
            return False
        if self.slots or self.sample.size * max(self.size, 2) ** 2 >= PILOT_WORK:
            return True
        weighted = "weights" in self.sample.columns
        return any(self.layout.sum_kernel(kind, weighted).main.costly for kind in self.sample.kinds)

    def pilot(self) -> Problem | None:
        if self.small is self.sample or (self.model.discrete and not self.slots and not self.layout.column):
            return None
        pilot = self.small
        plain = not (self.slots or self.layout.column)
        if self.model.moving_support and plain and np.isfinite([pilot.low, pilot.high]).all():
            # With both ends of the data in it, the pilot's maximum is possible for every row.
            ends = {key: pilot.columns[key].copy() for key in ("y", "upper") if key in pilot.columns}
            rows = [ends.get("upper", ends["y"]).argmin(), ends["y"].argmax()]
            for values in ends.values():
                values[rows] = pilot.low[0], pilot.high[0]
            pilot = Sample({**pilot.columns, **ends})
        search = self.changed(sample=pilot)
        search._summarised = self._summarised
        return search.problem

    def subset(self, members: Array) -> Self:
        """The search of some groups."""
        if len(members) == self.count:
            return self
        fixed = {name: values[members] for name, values in self.fixed.items()}
        return self.changed(sample=self.sample.groups(members), fixed=fixed)
