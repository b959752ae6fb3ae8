"""A fit's data, beside the distribution that it should follow."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thetahat.aliases import Array
from thetahat.data.sample import Sample
from thetahat.display.empirical import Empirical, estimate
from thetahat.display.plots.canvas import literal
from thetahat.errors import DataError
from thetahat.families.continuous.far_tails import LOWER
from thetahat.families.continuous.symmetric import Normal
from thetahat.families.model import Model, univariate
from thetahat.inference.fit import Fit
from thetahat.objective.terms.rows import original_rows

PARTITIONED_ROWS = 50_000
LARGEST_RESIDUAL = 40  # a row whose tail probability underflows has an infinite one
FENCE = 5.0  # interquartile ranges from the quartiles, past which values are left off a linear axis


@dataclass(frozen=True)
class Observed:
    """Rows with `lower` < y <= `upper` that are worth `size` independent values. `label` names the axis."""

    lower: Array
    upper: Array
    weights: Array | None
    entry: Array | None
    size: float
    dist: Model
    label: str
    model_label: str

    @cached_property
    def empirical(self) -> Empirical:
        """The distribution of the data with no model."""
        return estimate(self.lower, self.upper, self.weights, self.entry)

    @property
    def complete(self) -> bool:
        """Whether every row is an exact value from the same distribution."""
        return self.empirical.name == "data"

    @cached_property
    def _landmarks(self) -> Array:
        """The least value, the quartiles with the median, and the greatest value."""
        if len(self.empirical.x) > 1 or self.complete:
            return np.append(self.empirical.quantile([0, 0.25, 0.5, 0.75]), self.empirical.end)
        ends = np.concatenate([self.lower, self.upper])
        return np.quantile(ends[np.isfinite(ends)], [0, 0.25, 0.5, 0.75, 1])

    @property
    def least(self) -> float:
        """The least value."""
        return self._landmarks[0]

    @property
    def greatest(self) -> float:
        """The greatest value."""
        return self._landmarks[-1]

    @property
    def fences(self) -> tuple[float, float]:
        """The range of the data, less any tail so long that it would squeeze the rest into one bar."""
        least, first, _, third, greatest = self._landmarks
        reach = FENCE * (third - first)
        if not reach or greatest - least < 4 * reach:
            return least, greatest
        return max(least, first - reach), min(greatest, third + reach)

    @property
    def long_tailed(self) -> bool:
        """Whether the fences leave some data out."""
        return self.fences != (self.least, self.greatest)

    @property
    def wants_log(self) -> bool:
        """Whether the data is positive and covers so many powers of ten that it needs a log axis."""
        return bool(self.least > 0 and self.greatest > 50 * self._landmarks[2] and not self.dist.discrete)

    def span(self, log: bool) -> tuple[float, float]:
        """The limits of an axis for the data."""
        if log:
            return self.least / 1.3, self.greatest * 1.3
        low, high = self.fences
        margin = (high - low) * (0.04 + 2 / self.size) or abs(high) * 0.5 or 1.0
        if self.dist.discrete:
            margin = max(margin, 1.6)
        room = 0.6 if self.dist.discrete else 0.0  # for the bar of a count at an end of the support
        return max(low - margin, self.dist.support.low - room), min(high + margin, self.dist.support.high + room)


def sample_of(fit: Fit) -> Sample:
    """The rows that a fit was made from; of data in partitions, a subsample."""
    if (rows := original_rows(fit.search("A plot").problem)) is None:
        raise DataError("This fit has a likelihood but no rows of data. Plot its 'likelihood', 'contour' or 'history'.")
    if not rows.sample.in_memory:
        return rows.sample.pilot(PARTITIONED_ROWS) or rows.sample
    return rows.sample if rows.sample.count == 1 else rows.sample.groups(np.array([fit.member]))


def varies_by_row(fit: Fit) -> bool:
    """Whether each row has a distribution of its own, by more than a delayed entry."""
    return any(np.ndim(value) for name, value in fit.dist.given.items() if name != LOWER)


def response_label(fit: Fit) -> str:
    """What to call the fitted values."""
    return literal(fit.origin.response)


def finite_residuals(fit: Fit) -> Array:
    """The quantile residuals, within what an axis can show."""
    return np.clip(fit.residuals(), -LARGEST_RESIDUAL, LARGEST_RESIDUAL)


def observe(fit: Fit) -> Observed:
    """The data and the fitted distribution; where rows differ in distribution, the residuals and the normal."""
    sample, dist = sample_of(fit), univariate(fit.dist)
    lower, weights, size = sample.columns["y"], sample.columns.get("weights"), float(sample.nobs[0])
    # A row has one randomised residual whatever its weight, so there a weight adds no more than a survey's does.
    randomised = varies_by_row(fit) and (dist.discrete or sample.censored)
    if weights is not None and (randomised or fit.options.weight_kind == "sampling"):
        size = weights.sum() ** 2 / (weights @ weights)  # Kish's effective size
        weights = weights * (size / weights.sum())
    if varies_by_row(fit):
        residuals = finite_residuals(fit)
        return Observed(residuals, residuals, weights, None, size, Normal(mu=0, sigma=1), "quantile residual", "normal")
    if not sample.censored:
        lower = dist.canonical(lower, dist.at)
    upper = sample.columns.get("upper", lower)
    seen = Observed(lower, upper, weights, None, size, dist, response_label(fit), fit.family)
    if np.ndim(entry := dist.given.get(LOWER, 0)):
        # With delayed entry, the data can only show the distribution beyond the first entry.
        return replace(seen, entry=entry, dist=dist.replaced(dist.given | {LOWER: float(entry.min())}))
    return seen
