"""The problem of fitting a model to a sample."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.data.arrays import show
from thetahat.data.sample import Sample
from thetahat.errors import DataError, Error, require_choice
from thetahat.estimate import doubts, objective
from thetahat.estimate.edges import corner_edges, declared_edges, pinned_edges
from thetahat.estimate.layout import Role, columns_of, layout_for, stack
from thetahat.estimate.problem import FAR, Edge, Problem
from thetahat.estimate.refusals import check_model, without_spread
from thetahat.estimate.starting import repairs, resistant_trends, summarise
from thetahat.families import domains
from thetahat.families.declaration import At, Values
from thetahat.families.model import Model
from thetahat.families.registry import users_families
from thetahat.families.summary import Summary
from thetahat.models.design import Design

WHOLE_CELLS = 150_000  # of a design that is quicker to climb whole than to try on a subsample first
SCOUTED_WORK = 120_000  # rows times entries of the Hessian: below this, a few more passes cost less than a pilot


class Likelihood(Problem):
    """A model's log-likelihood on each group of a sample.

    A parameter is regressed if it is in `designs`, varies by row if the sample has its column, and
    is fixed if the model gives a number or `fixed` gives one for each group. `guess` is the user's start.
    """

    def __init__(
        self,
        model: Model,
        sample: Sample,
        designs: Mapping[str, Design] | None = None,
        fixed: Mapping[str, Array] | None = None,
        guess: Mapping[str, float] | None = None,
        smoothing: Real = 0.0,
    ) -> None:
        self.model, self.sample, self.designs = model, sample, designs or {}
        self.fixed, self.guess, self.smoothing = fixed or {}, guess or {}, smoothing
        layout = self.layout = layout_for(model, tuple(map(self._role, model.parameters)))
        self.family, self.unbounded = model.name, model.unbounded
        if self.designs:
            self.has_rare_rows = any(design.has_rare_rows for design in self.designs.values())
            self.constrained = bool(layout.constraints)
        self.count, self.nobs, self.rows = sample.count, sample.nobs, sample.sizes
        self.names, self.domains = [], []
        self.slots: dict[str, slice] = {}  # each regression's coordinates
        self.size = len(layout.coordinates)
        for name, domain in model.parameters.items():
            if name in self.designs:
                columns = self.designs[name].names
                self.names += [f"{name}.{column}" for column in columns]
                self.domains += [domains.real] * len(columns)
                self.slots[name] = slice(self.size, self.size + len(columns))
                self.size += len(columns)
            elif name in layout.estimated:
                self.names.append(name)
                self.domains.append(domain)
        values = [self.fixed[name] if name in self.fixed else model.given[name] for name in layout.constant]
        self.constants = stack([*values, sample.low, sample.high, smoothing], self.count)
        self.is_probability = model.discrete or (sample.censored and "exact" not in sample.kinds)
        self.kinked = model.kink in layout.estimated
        self.has_poles = model.moving_support and not model.pinned and not self.is_probability
        if model.pinned:
            self.has_interior = not any(certain for _, certain in self.pins())

    def _role(self, name: str) -> Role:
        if name in self.designs:
            return "regressed"
        if f"given:{name}" in self.sample.columns:
            return "column"
        return "constant" if name in self.fixed or name in self.model.given else "free"

    def changed(self, **changes: Any) -> Likelihood:
        """The same problem with some arguments of the constructor replaced."""
        names = ("model", "sample", "designs", "fixed", "guess", "smoothing")
        sibling = type(self)(**{name: getattr(self, name) for name in names} | changes)
        if changes.keys() == {"smoothing"}:
            sibling.small, sibling._summarised, sibling._frame = self.small, self._summarised, self._frame
        return sibling

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.sample, self.designs, self.fixed, self.guess, self.smoothing)

    @cached_property
    def _objective(self) -> objective.Objective:
        return self.sample.total(partial(objective.bind, self.layout, self.constants))

    def evaluate(self, theta: Array, which: Array) -> Array:
        return self._objective(theta, which)

    def row_scores(self, theta: Array) -> tuple[Array, Array]:
        scores = np.empty((self.sample.size, self.size))
        for part in self.sample.parts:
            rows = slice(None) if part.rows is None else part.rows
            scores[rows] = objective.Regression(self.layout, self.constants, part).row_scores(theta)
        return scores, self.sample.columns.get("weights", np.ones(self.sample.size))

    def verify(self) -> None:
        self.sample.verify()
        for family in users_families(self.model):
            family.verify()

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
        fixed = dict(zip(self.layout.constant, columns_of(self.constants), strict=False))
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
        layout, constants = self.layout, columns_of(self.constants[which])
        values = layout.values(columns_of(theta), constants)
        for name in layout.column:
            values[name] = self.small.columns[f"given:{name}"].mean()
        for name, slot in self.slots.items():
            columns = self.small.columns
            mean = theta[:, slot] @ columns[f"design:{name}"].mean(axis=1) + np.mean(columns.get(f"offset:{name}", 0))
            values[name] = self.model.link(name).inverse(mean)
        return At(**values)

    def report(self, theta: Array, which: Array) -> tuple[Array, Array]:
        layout, count = self.layout, len(theta)
        free, scalars = len(layout.free), len(layout.coordinates)
        outputs = layout.chart_kernel.numpy(*columns_of(theta)[:scalars], *columns_of(self.constants[which]))
        if self.model.declares("tidy"):
            tidied = self.model.tidy(self.at(theta, which))
            outputs = (*(tidied.get(name, outputs[i]) for i, name in enumerate(layout.free)), *outputs[free:])
        matrix = stack(outputs, count)
        if not self.slots:
            return matrix[:, :free], matrix[:, free:].reshape(count, free, scalars)
        values, jacobian = np.empty((count, len(self.names))), np.zeros((count, len(self.names), self.size))
        places = [self.names.index(name) for name in layout.free]
        values[:, places], jacobian[:, places, :scalars] = (
            matrix[:, :free],
            matrix[:, free:].reshape(count, free, scalars),
        )
        for name, slot in self.slots.items():
            basis, place = self.designs[name].basis, self.coefficients(name)
            values[:, place], jacobian[:, place, slot] = theta[:, slot] @ basis.T, basis
        return values, jacobian

    def coefficients(self, name: str) -> slice:
        """Where a regressed parameter's coefficients stand among the names."""
        columns = self.designs[name].names
        first = self.names.index(f"{name}.{columns[0]}")
        return slice(first, first + len(columns))

    def locate(self, values: Values, trends: Mapping[str, Array] | None = None) -> Array:
        """The coordinates, for each group, of a guess at every parameter, made after taking out `trends`."""
        layout = self.layout
        scalars = layout.locate(values, columns_of(self.constants))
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
        designs = {name: self.small.columns[f"design:{name}"] for name in self.slots}
        return {name: np.linalg.lstsq(x @ x.T, x.sum(axis=1), rcond=None)[0] for name, x in designs.items()}

    @cached_property
    def _first_guesses(self) -> list[Values]:
        return self.model.starts(self.summary)

    def starts(self) -> Array:
        own = np.array([self.locate(guess) for guess in self._first_guesses])
        return self._guessed(own[0])[None] if self.guess else own

    def _guessed(self, default: Array) -> Array:
        """The user's start, completed by the family's."""
        for name, value in self.guess.items():
            require_choice("parameter in start=", name, self.names)
            if not (domain := self.domains[self.names.index(name)]).contains(value):
                raise DataError(f"start gives {name} the value {show(value)}, but it must be {domain.rule}.")
        theta = self.locate({**self._first_guesses[0], **self.guess})
        values = self.report(default, np.arange(self.count))[0]
        for name, slot in self.slots.items():
            place = self.coefficients(name)
            wanted = [
                self.guess.get(key, value) for key, value in zip(self.names[place], values[:, place].T, strict=True)
            ]
            theta[:, slot] = np.linalg.solve(self.designs[name].basis, stack(wanted, self.count).T).T
        return theta

    def more_starts(self) -> tuple[Array, int | None]:
        guesses = self.model.more_starts(self.summary) + (self._first_guesses if self.guess else [])
        located = [self.locate(guess) for guess in guesses]
        if name := doubts.misled_trend(self):
            for trend, residuals, width in resistant_trends(self.model, self.small, name):
                near = {name: 0.0, **dict.fromkeys(self.layout.scales if width else (), width)}
                summary = self.summary.of(residuals, residuals.min(), residuals.max()).knowing(**near)
                located.append(self.locate(self.model.start(summary) | near, {name: trend}))
        starts = np.array(located).reshape(-1, self.count, self.size)
        swept, coordinates = self.model.swept, self.layout.coordinates
        return starts, coordinates.index(swept) if swept in coordinates else None

    def repairs(self, theta: Array, which: Array) -> Array:
        return repairs(self.layout, theta, self.frame(theta, which)[:, : self.size])

    @cached_property
    def unit(self) -> Real:
        """A natural step for a location: the first guess at the scale."""
        known, scales = {**self._first_guesses[0], **self.summary.known}, self.layout.scales
        unit = known[scales[0]] if scales and "shift" not in known else self.summary.spread()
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
        walls = model.walls(self.summary)
        bounds = [walls.get(name, (-np.inf, np.inf)) for name in layout.coordinates]
        bounds += [(-np.inf, np.inf)] * (self.size - len(bounds))
        return stack([*steps, *(low for low, _ in bounds), *(high for _, high in bounds)], self.count), np.array(reach)

    def frame(self, theta: Array, which: Array) -> Array:
        (frame, reach), size = self._frame, self.size
        frame = frame[which]
        np.maximum(frame[:, size : 2 * size], theta - reach, out=frame[:, size : 2 * size])
        np.minimum(frame[:, 2 * size :], theta + reach, out=frame[:, 2 * size :])
        return frame

    def doubtful(self, theta: Array, which: Array) -> Any:
        return doubts.doubtful(self, theta, which)

    def rugged(self, estimated: Array) -> Array:
        return doubts.rugged(self, estimated)

    def degenerate(self, theta: Array, which: Array, converged: Array) -> Any:
        return doubts.degenerate(self, theta, which, converged)

    def overflows(self, theta: Array, which: Array) -> Any:
        if self.model.swept is None or not self.model.charts:
            return False
        at = self.at(theta, which)
        sizes = [np.abs(np.log(getattr(at, name))) for name in self.layout.scales if name in self.layout.estimated]
        return bool(sizes) and ~(np.max(sizes, axis=0) < 690)

    def irregular(self, theta: Array, which: Array) -> tuple[Any, str]:
        if not self.model.declares("irregular"):
            return False, ""
        return self.model.irregular(self.at(theta, which), self.layout.estimated)

    def may_end_at_edge(self, running: Array) -> bool:
        names = [name for name, runs in zip(self.names, running, strict=True) if runs]
        if not set(names) <= set(self.layout.free):
            return False
        # With only ranges observed, the likelihood levels off as the mass drains to infinity or a point.
        return self.size == 1 or not self.sample.censored or "exact" in self.sample.kinds

    def refusals(self) -> dict[int, Error]:
        check_model(self.layout, self.sample)
        plain = not (self.layout.column or self.slots)
        return without_spread(self.model, self.sample) if plain and self.size + len(self.fixed) > 1 else {}

    @property
    def suits_spacings(self) -> bool:
        sample = self.sample
        if not self.has_poles or self.model.is_mixture or self.slots or self.layout.column or not sample.in_memory:
            return False
        return bool(np.all(sample.columns.get("weights", 1.0) % 1 == 0))

    def pins(self) -> list[tuple[str, bool]]:
        """The estimated ends of the support, and whether each is certain to lie on the data's end."""
        kinds = self.sample.kinds.keys() if self.sample.censored else {"exact"}
        return [
            (name, kinds <= {"exact", "right" if end == "low" else "left"})
            for name, end in self.model.pinned.items()
            if name in self.layout.free
        ]

    def edges(self) -> Sequence[Edge]:
        pinned = pinned_edges(self) if self.model.pinned else []
        if not self.has_interior:
            return pinned
        return pinned + (corner_edges(self) if self.sample.censored else []) + declared_edges(self)

    @property
    def worth_scouting(self) -> bool:
        if self.small is self.sample:
            return False
        if self.slots or self.sample.size * max(self.size, 2) ** 2 >= SCOUTED_WORK:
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
        problem = self.changed(sample=pilot)
        problem._summarised = self._summarised
        return problem

    def subset(self, members: Array) -> Likelihood:
        if len(members) == self.count:
            return self
        fixed = {name: values[members] for name, values in self.fixed.items()}
        smoothing = self.smoothing[members] if np.ndim(self.smoothing) else self.smoothing
        return self.changed(sample=self.sample.groups(members), fixed=fixed, smoothing=smoothing)

    def distribution(self, theta: Array, member: int) -> Model:
        """The model with its holes filled. What varies by row gets a value for each row of the group."""
        at = self.at(theta[None], np.array([member]))
        values: Values = {name: float(np.ravel(value)[0]) for name, value in (vars(at) | self.model.tidy(at)).items()}
        if self.slots or self.layout.column:
            columns, rows = self.sample.columns, slice(*self.sample.offsets[member : member + 2])
            values |= {name: columns[f"given:{name}"][rows] for name in self.layout.column}
            for name, slot in self.slots.items():
                offset = columns[f"offset:{name}"][rows] if f"offset:{name}" in columns else 0.0
                values[name] = self.model.link(name).inverse(theta[slot] @ columns[f"design:{name}"][:, rows] + offset)
        return self.model.replaced(values)
