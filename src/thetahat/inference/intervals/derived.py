"""Estimates of what follows from the parameters: any function of them, a quantile, a tail, a mean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.alignment import has_rows, index_of, indexed, require_aligned
from thetahat.data.arrays import as_floats, show
from thetahat.data.table import Table
from thetahat.errors import DataError
from thetahat.families import domains
from thetahat.families.distribution import Distribution
from thetahat.families.links import Scale
from thetahat.families.model import Model, univariate
from thetahat.families.multivariate.categorical import Categorical
from thetahat.families.multivariate.joint import Joint
from thetahat.inference.curves import curve_at, curve_of
from thetahat.inference.fit import Fit
from thetahat.inference.intervals.faces import Face
from thetahat.inference.intervals.functions import Function, OfFunction
from thetahat.inference.intervals.methods import chosen_method, interval, one_sided, refitted, tail_share
from thetahat.inference.intervals.quantities import Formula, Quantities
from thetahat.inference.predict import (
    RowParameters,
    filled,
    held_values,
    is_one_row,
    limiting,
    new_rows,
    require_family,
)
from thetahat.inference.sparse_inputs import reads
from thetahat.models.formulas.design import Design
from thetahat.objective.terms.rows import original_rows

NEARLY_INFINITE = 1e12
MOST_CORRECTIONS = 8  # of a quantile by Newton's method, before it is searched for afresh


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A `value` that follows from a fit, with its delta-method standard error `se`. Both may be arrays."""

    name: str
    value: Any
    se: Any
    fit: Fit
    quantities: OfFunction | OfDistribution

    def confint(self, level: float = 0.95, method: str = "auto", side: str = "both") -> tuple[Any, Any]:
        """The confidence interval as (low, high), by the methods of `Fit.confint`."""
        method = chosen_method(self.fit, method)
        tail_share(level, side)
        with np.errstate(all="ignore"):
            job = partial(self._ends, level, method, side)
            ends = self.quantities.following_reads(job) if isinstance(self.quantities, OfFunction) else job()
        return _shaped(ends[0], np.shape(self.value)), _shaped(ends[1], np.shape(self.value))

    def _ends(self, level: float, method: str, side: str) -> Array:
        if method == "bootstrap":
            return _percentiles(self.fit, self.quantities, level, side)
        if isinstance(self.quantities, OfDistribution) and self.quantities.is_count:
            return _count_interval(self.fit, self.quantities, level, method, side)
        return interval(self.fit, self.quantities, self.quantities.se, level, method, side)

    def __float__(self) -> float:
        return float(np.asarray(self.value).item())

    def __repr__(self) -> str:
        text = partial(np.array2string, formatter={"float": "{:.6g}".format})
        return f"{self.name}: {text(np.asarray(self.value))} (standard error {text(np.asarray(self.se))})"


def _shaped(values: Array, shape: tuple[int, ...]) -> Any:
    return values.reshape(shape) if shape else float(values[0])


def derive(fit: Fit, function: Function) -> Estimate:
    """The estimate of a function that takes the parameters by name and returns a number or an array."""
    if not callable(function):
        raise DataError(
            f"derive needs a function of the parameters, such as lambda p: p['scale'] ** 2, not {function!r}."
        )
    return _of_function(fit, "derived", function, may_be_rough=True)


def _of_function(fit: Fit, name: str, function: Function, may_be_rough: bool = False) -> Estimate:
    with np.errstate(all="ignore"):
        found = OfFunction(fit, function, may_be_rough)
    return Estimate(name, _shaped(found.values, found.shape), _shaped(found.se, found.shape), fit, found)


@dataclass(frozen=True)
class _Property:
    """A method of the distribution in some rows, with an argument for each quantity."""

    parameters: RowParameters
    method: str
    rows: Array
    arguments: Array | None
    near: Array | None = None  # the estimates of quantiles that have no formula

    def __call__(self, inputs: Array, index: Array) -> Array:
        dist = self.parameters.distribution(inputs, self.rows[index])
        arguments = () if self.arguments is None else (self.arguments[index],)
        values = None if self.near is None else _corrected(dist, self.near[index], *arguments)
        if values is None:
            values = getattr(dist, self.method)(*arguments)
        return np.where(np.isnan(inputs).any(axis=1), np.nan, values)


def _corrected(dist: Model, x: Array, q: Array) -> Array | None:
    """Quantiles from values near them, or None if they are not near enough. A profile asks for thousands."""
    at, from_below = dist.at, bool(q.max() <= 0.5)
    tail, target = (dist.lower_anywhere, np.log(q)) if from_below else (dist.upper_anywhere, np.log1p(-q))
    for _ in range(MOST_CORRECTIONS):
        reached = tail(x, at)
        x = x + (target - reached) * np.exp(reached - dist.density_anywhere(x, at)) * (1 if from_below else -1)
        if not np.isfinite(x).all():
            break
        if np.abs(reached / target - 1).max() < 1e-8:
            return x
    return None


@dataclass(eq=False)
class OfDistribution(Quantities):
    """Quantity `i` is `method(arguments[i])` of the fitted distribution in row `rows[i]` of `table`."""

    fit: Fit
    method: str
    table: Table | None
    rows: Array
    arguments: Array | None

    def __post_init__(self) -> None:
        law, model = limiting(self.fit), univariate(self.fit.model)
        self._near: Array | None = None
        domain = domains.unit if self.method == "sf" else model.support
        self.scale, self.is_count = Scale.common(domain, len(self.rows)), self.method == "quantile" and model.discrete
        self.has_poles = self.method == "mean" or (self.method == "sf" and model.moving_support)
        formula = self._formula(law.model, law.designs, law.labels)
        self.values, self.se = formula.delta(law.vector, law.stored_cov)
        if law.status == "boundary":
            self._mend_at_edges(law, formula)
        if self.method == "sf" and univariate(law.model).moving_support and not model.discrete and law.free:
            # Beyond the estimated end of the support the slope is zero, but the end itself is uncertain.
            self.se[(self.values == 0) | (self.values == 1)] = np.nan
        if self.is_count:
            self.se = np.full(len(self.rows), np.nan)  # a step function has no slope
        elif self.method == "quantile" and (model.is_truncated or not model.declares("inverse")):
            self._near = self.values

    def _mend_at_edges(self, law: Fit, formula: Formula) -> None:
        """Where the estimates at their edges do not make a distribution, take the values of the limiting one."""
        inside, index = np.array(list({**law.params, **filled(law)}.values())), np.arange(len(self.rows))
        if not (edges := np.count_nonzero(inside != law.vector)):
            return
        near = formula(inside[None], index)
        # Several values at their edges do not say how they came there.
        undefined = np.isnan(self.values) | (edges > 1)
        if self.method != "sf":  # a search of an undefined CDF still ends on some number
            assert isinstance(formula.function, _Property)
            tail = Formula(formula.matrix, replace(formula.function, method="sf", arguments=near))
            undefined |= np.isnan(tail(law.vector[None], index))
        self.values[undefined] = near[undefined]

    def _formula(
        self,
        model: Distribution,
        designs: Mapping[str, Design],
        names: Sequence[str],
        held: Mapping[str, float] | None = None,
    ) -> Formula:
        parameters = RowParameters.of(univariate(model), designs, names, self.table, held)
        in_order = np.array_equal(self.rows, np.arange(len(parameters.matrix)))  # which spares a large copy
        matrix = parameters.matrix if in_order else parameters.matrix[self.rows]
        function = _Property(parameters, self.method, self.rows, self.arguments, self._near)
        return Formula(matrix, function, of_distribution=True)

    @cached_property
    def formula(self) -> Formula:
        """The quantities as functions of the fit's own named values."""
        return self._formula(self.fit.model, self.fit.designs, self.fit.labels)

    def on(self, face: Face) -> Formula:
        source = face.source
        law = original_rows(source) or limiting(self.fit)
        return self._formula(law.model, law.designs, source.parameters.names, held_values(source, face.member))


def _of_distribution(fit: Fit, method: str, name: str, argument: Any, at: Any) -> Estimate:
    require_family(fit, method)
    table = None if at is None else new_rows(at, "at=")
    require_aligned({f"the values of {method}": argument, "at=": table})
    single = table is None or is_one_row(at) or (isinstance(at, Mapping) and not any(map(has_rows, at.values())))
    rows = np.array(0) if single or table is None else np.arange(len(table))
    try:
        shape = np.broadcast_shapes(rows.shape, np.shape(argument))
    except ValueError:
        raise DataError(
            f"{method} has {np.size(argument)} values and at= has {rows.size} rows. Give one value, one for each row, "
            "or a column of values such as [[0.1], [0.9]] to get each of them at every row."
        ) from None
    arguments = None if argument is None else np.broadcast_to(argument, shape).flatten()
    with np.errstate(all="ignore"):
        found = OfDistribution(fit, method, table, np.broadcast_to(rows, shape).ravel(), arguments)
    return Estimate(name, _shaped(found.values, shape), _shaped(found.se, shape), fit, found)


def _named(method: str, argument: Array) -> str:
    return method if argument.ndim else f"{method}({show(argument[()])})"


def quantile(fit: Fit, q: Any, at: Any) -> Estimate:
    """The value below which the share `q` of the distribution lies."""
    levels = as_floats(q, "q")
    if not levels.size or not (valid := (levels > 0) & (levels < 1)).all():
        found = show(levels[~valid].flat[0]) if levels.size else "empty"
        raise DataError(f"q is {found}, but must be between 0 and 1: 0.1 for a B10 life, 0.99 for a 100-year level.")
    return _of_distribution(fit, "quantile", _named("quantile", levels), indexed(levels, index_of(q)), at)


def sf(fit: Fit, t: Any, at: Any) -> Estimate:
    """The probability of a value above `t`."""
    limits = as_floats(t, "t")
    if not limits.size or np.isnan(limits).any():
        raise DataError(
            "t is empty or missing (NaN), but must hold the values whose chance of being exceeded you want."
        )
    return _of_distribution(fit, "sf", _named("sf", limits), indexed(limits, index_of(t)), at)


def mean(fit: Fit, at: Any) -> Estimate:
    """The mean of the distribution; for `fit_curve`, the height of the curve at the values `at`."""
    if curve := curve_of(fit):
        return _of_function(fit, "mean", partial(curve_at, curve, x=at))
    if isinstance(fit.model, Joint) and at is None:
        fit.dist.mean()  # labels that are not numbers have none
        return _of_function(fit, "mean", partial(_joint_mean, fit.dist))
    return _of_distribution(fit, "mean", "mean", None, at)


def _joint_mean(dist: Distribution, params: Mapping[str, Any]) -> Any:
    values = {name: params[name] for name in params if not name.startswith("cov")}  # each input read costs time
    if isinstance(dist, Categorical):  # a step in one probability leaves a total that a distribution would refuse
        return np.array([(dist.given | values)[name] for name in dist.parameters]) @ np.array(dist.labels, float)
    return dist.replaced(dist.given | values).mean()


def _off_edges(estimates: Array, fit: Fit, for_distribution: bool) -> Array:
    """Refits with one parameter at an edge moved just inside: a huge df is as good as an infinite one.

    Two leave their ratio unknown, and so make no distribution.
    """
    vanished = (estimates == 0) & [for_distribution and d.low == 0 and not d.has_low for d in fit.domains]
    at_edge = vanished | np.isinf(estimates)
    typical = np.where(np.isfinite(estimates), estimates, 0).mean(axis=0)
    inside = np.where(vanished, np.where(typical > 0, typical, 1), 0) / NEARLY_INFINITE
    inside = np.where(np.isinf(estimates), np.sign(estimates) * NEARLY_INFINITE, inside)
    lone = at_edge.sum(axis=1, keepdims=True) == 1
    return np.where(at_edge, np.where(lone, inside, np.nan if for_distribution else estimates), estimates)


def _percentiles(fit: Fit, quantities: OfFunction | OfDistribution, level: float, side: str) -> Array:
    """The bootstrap's percentile interval. NaN for what rests on an estimate at an edge, where it does not hold."""
    refits, count = refitted(fit), len(quantities.values)
    estimates = _off_edges(refits.centred, fit, isinstance(quantities, OfDistribution))
    values = np.array([quantities.formula(estimates, np.full(len(estimates), i)) for i in range(count)])
    if (undefined := np.isnan(values).mean(axis=1).max()) > tail_share(level, side) / 2:
        raise DataError(
            f"The quantity is undefined in {undefined:.1%} of the bootstrap's refits, which is too many to leave out. "
            "Use method='profile'."
        )
    ends = np.array([refits.interval(row[~np.isnan(row)], level, side) for row in values]).T
    on_edge = reads(quantities.formula.matrix, ~refits.valid).any(axis=1) & np.isnan(quantities.se)
    return one_sided(np.where(on_edge, np.nan, ends), quantities.scale, side)


def _count_interval(fit: Fit, counts: OfDistribution, level: float, method: str, side: str) -> Array:
    """A count's q quantile is at most k if and only if sf(k) <= 1 - q, so search k with the intervals of sf."""
    assert counts.arguments is not None
    ends, tail = np.array([counts.values, counts.values]), 1 - counts.arguments
    for end, way in ((0, -1), (1, 1)):
        # `ends` is within the interval and `beyond` is not; the step doubles until there is a `beyond`.
        beyond, step = np.full(len(tail), way * np.inf), 1.0
        left = np.flatnonzero(np.isfinite(ends[end]) & (side != ("upper", "lower")[end]))
        while len(left) and step < 2.0**53:
            near, far = ends[end, left], beyond[left]
            tried = np.where(np.isinf(far), near + way * step, np.floor((near + far) / 2))
            tails = replace(counts, method="sf", rows=counts.rows[left], arguments=tried - end)
            bounds = interval(fit, tails, tails.se, level, method, side)
            bound = np.where(tried - end < counts.scale.low[left], 1.0, bounds[end])
            possible = (bound > tail[left]) if end else (bound <= tail[left])
            ends[end, left], beyond[left] = np.where(possible, tried, near), np.where(possible, far, tried)
            ends[end, left[np.isnan(bound)]] = np.nan
            left = left[np.abs(beyond[left] - ends[end, left]) > 1]
            step *= 2 if np.isinf(beyond[left]).any() else 1
        ends[end, left] = way * np.inf
    return one_sided(ends, counts.scale, side)
