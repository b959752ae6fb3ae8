"""Goodness of fit, with p-values from refitted simulations, so that they allow for the estimation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from thetahat.aliases import Array
from thetahat.data.sample import Sample
from thetahat.errors import DataError, NoMaximum
from thetahat.families.hints import At
from thetahat.families.model import Model, univariate
from thetahat.inference.fit import Fit
from thetahat.inference.resampling import distances
from thetahat.inference.resampling.refits import Recipe, undebiased
from thetahat.inference.resampling.simulation import (
    Replicates,
    count_quantiles,
    is_common,
    require_replicates,
    simulate,
)
from thetahat.text import aligned, counted, number, printable, probability

TITLES = {"ks": "Kolmogorov-Smirnov", "cvm": "Cramer-von Mises", "ad": "Anderson-Darling", "chi2": "chi-squared"}
SETTLED = 4000  # exact, continuous values by which the statistics have reached their limiting laws
LEAST_EXPECTED = 5


class Statistic(NamedTuple):
    """A distance between the data and the fit, and the chance of one as large if the family is right."""

    statistic: float
    pvalue: float


@dataclass(frozen=True, repr=False)
class GoodnessOfFit:
    """Four tests of a fit. The p-values come from `refits` simulated samples; `failed` others had no estimate."""

    family: str
    ks: Statistic
    cvm: Statistic
    ad: Statistic
    chi2: Statistic
    refits: int
    failed: int
    notes: tuple[str, ...]

    def table(self) -> Any:
        """A data frame with a row for each test."""
        import pandas

        return pandas.DataFrame([getattr(self, name) for name in TITLES], index=pandas.Index(TITLES, name="test"))

    def __repr__(self) -> str:
        rows = [["", "statistic", "p-value"]]
        for name, title in TITLES.items():
            statistic, pvalue = getattr(self, name)
            rows.append([title, number(statistic), probability(pvalue)])
        heading = f"Goodness of fit of {printable(self.family)}, from {counted(self.refits, 'simulated refit')}"
        return "\n".join([heading, "", *aligned(rows), *self.notes])


@dataclass(frozen=True)
class Yardstick:
    """Measures samples of `nobs` rows against their fits. `edges` are the ends of the classes of counts."""

    recipe: Recipe
    nobs: float
    cells: int
    edges: Array | None

    @classmethod
    def of(cls, recipe: Recipe, dist: Model) -> Yardstick:
        """The measure for a sample and its fitted distribution."""
        sample = recipe.sample
        nobs = float(sample.nobs[0])
        if not recipe.frequencies and "weights" in sample.columns:
            nobs = nobs**2 / float(sample.columns["weights"] @ sample.columns["weights"])
        classed = dist.discrete and is_common(dist) and not sample.censored
        return cls(recipe, nobs, distances.cell_count(nobs), _class_edges(dist, nobs) if classed else None)

    def refitted(self, replicates: Replicates) -> Array:
        """The four distances of each replicate from its own fit; NaN where it has none."""
        result = np.full((replicates.count, len(TITLES)), np.nan)
        for members, model, at in self.recipe.distributions(replicates):
            result[members] = self.measure(replicates, members, model, at)
        return result

    def measure(self, replicates: Replicates, members: Array, model: Model, at: At) -> Array:
        """The four distances of some replicates from the distributions with these parameters."""
        y, share = model.canonical(replicates.column("y")[members], at), None
        if "weights" in replicates:
            share = replicates.column("weights")[members]
            share = share / share.sum(axis=1, keepdims=True)
        if not model.discrete and "upper" not in replicates:
            return distances.of_points(*_ordered_tails(model, at, y, share), self.nobs, self.cells)
        upper = model.canonical(replicates.column("upper")[members], at) if "upper" in replicates else y
        share = np.full(y.shape, 1 / y.shape[1]) if share is None else share
        first, last = (np.exp(model.lower_anywhere(end, at)) for end in (y - (model.discrete & (y == upper)), upper))
        result = distances.of_ranges(first, last, share, self.nobs, self.cells)
        if self.edges is not None:
            below = np.exp(model.lower_anywhere(self.edges + np.zeros((len(y), 1)), at))
            result[:, 3] = distances.of_classes(y, share, self.edges, below, self.nobs)
        return result


def _ordered_tails(model: Model, at: At, y: Array, share: Array | None) -> tuple[Array, Array, Array | None]:
    lower = model.lower_anywhere(y, at)
    if share is None and lower.max() < -1e-9:
        lower = np.sort(lower, axis=1)
        return lower, np.log(-np.expm1(lower)), None
    upper = model.upper_anywhere(y, at)  # far out, the lower tail has lost the digits of this one
    order = (lower - upper).argsort(axis=1) + np.arange(len(y))[:, None] * y.shape[1]
    return lower.take(order), upper.take(order), None if share is None else share.take(order)


def _class_edges(dist: Model, nobs: float) -> Array:
    """The last count of each class but the top one, with neighbours pooled until each class expects five rows."""
    least = LEAST_EXPECTED / nobs
    levels = np.concatenate([np.arange(1, 100) / 100, *(abs(end - least * 2.0 ** np.arange(30)) for end in (0, 1))])
    counts = np.unique(count_quantiles(dist, levels[(levels > 1e-12) & (levels < 1 - 1e-12)]))
    counts = np.union1d(counts - 1, counts)
    edges, reached = [], 0.0
    for count, below in zip(counts, dist.cdf(counts), strict=True):
        if min(below - reached, 1 - below) >= least:
            edges.append(count)
            reached = below
    return np.array(edges)


def _own_rows(sample: Sample, dist: Model) -> Replicates:
    """The data as a batch of one. Counts become a frequency table, since their CDFs are costly."""
    if not (dist.discrete and sample.columns.keys() <= {"y", "weights"}):
        return Replicates(sample.columns, {}, 1)
    values, index = np.unique(sample.columns["y"], return_inverse=True)
    return Replicates({"y": values, "weights": np.bincount(index, sample.columns.get("weights")) * 1.0}, {}, 1)


def _enough_rows(recipe: Recipe, dist: Model) -> int | None:
    """How many rows a simulated sample needs, if the data has more than that."""
    sample = recipe.sample
    if dist.discrete or dist.mixture or not (is_common(dist) and recipe.frequencies) or recipe.options.prior:
        return None
    exact = sample.kinds.get("exact", [0.0])[0]
    return round(SETTLED * sample.nobs[0] / exact) if exact > SETTLED else None


def gof(fit: Fit, n: int = 1000, seed: Any = 0) -> GoodnessOfFit:
    """Compare the data's distances from the fit with those of `n` simulated samples from their own fits."""
    if not isinstance(fit.model, Model):
        advice = "Look at fit.residuals()" if fit.model is None else "Fit and test one column of numbers at a time"
        raise DataError(f"A goodness-of-fit test needs a CDF, and {fit.family} has none. {advice}.")
    n, fit = require_replicates(n), undebiased(fit)
    recipe = Recipe.of(fit, "A goodness-of-fit test").near(fit)
    sample, dist, notes = recipe.sample, univariate(fit.dist), []
    if sample.nobs[0] <= fit.free and recipe.frequencies:
        raise DataError(f"A fit of {counted(fit.free, 'parameter')} to {counted(fit.nobs, 'row')} cannot be tested.")
    if fit.clusters is not None:
        raise DataError(
            "A goodness-of-fit test takes the rows to be independent, and these are in clusters. Look at fit.plot()."
        )
    size = _enough_rows(recipe, dist)
    with np.errstate(all="ignore"):
        yardstick = Yardstick.of(recipe, dist)
        observed = yardstick.measure(_own_rows(sample, dist), np.zeros(1, int), dist, dist.at)[0]
    smaller = replace(yardstick, nobs=size or yardstick.nobs)
    null = simulate(recipe.source(fit, size), n, seed, smaller.refitted, "Goodness of fit", recipe.most)
    null = null[~np.isnan(null).any(axis=1)]
    if len(null) < n / 2:
        raise NoMaximum(
            f"{n - len(null):,} of {n:,} simulated samples had no estimate, too many for a p-value. Use a simpler "
            "model, or look at fit.plot()."
        )
    if size:
        # Stephens's scaling gives the Kolmogorov-Smirnov distance one law at every size.
        null[:, 0] *= (np.sqrt(size) + 0.12) / (np.sqrt(sample.nobs[0]) + 0.12)
        notes.append(f"The simulated samples have {size:,} rows, by which the statistics' laws have settled.")
    if len(null) < n:
        notes.append(f"Left out for having no estimate: {counted(n - len(null), 'simulated sample')}.")
    if not dist.discrete and not sample.censored and is_common(dist) and _tied_share(recipe) > 0.5:
        notes.append("Most values are tied, which alone counts against a density. Give rounded values as ranges.")
    # Counts repeat a statistic exactly, and rounding must not break such a tie.
    pvalues = (1 + (null >= observed - 1e-7 * (1 + observed)).sum(axis=0)) / (1 + len(null))
    ks, cvm, ad, chi2 = map(Statistic, observed.tolist(), pvalues.tolist())
    return GoodnessOfFit(fit.family, ks, cvm, ad, chi2, len(null), n - len(null), tuple(notes))


def _tied_share(recipe: Recipe) -> float:
    sample = recipe.sample
    return 1 - len(np.unique(sample.columns["y"])) / (sample.nobs[0] if recipe.frequencies else sample.size)
