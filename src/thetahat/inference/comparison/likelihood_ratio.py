"""Two or more fits to the same data: the likelihood-ratio test, and information criteria."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array, Real
from thetahat.data.sample import Sample
from thetahat.errors import DataError, NoMaximum, NotConverged, require_choice
from thetahat.families.model import Model
from thetahat.families.multivariate.categorical import Categorical
from thetahat.inference.comparison.criteria import CRITERIA, Comparison
from thetahat.inference.comparison.nesting import Place, place_at, place_of
from thetahat.inference.fit import Fit
from thetahat.inference.resampling.refits import Plan, Recipe, attempt, one_by_one
from thetahat.inference.resampling.simulation import Replicates, require_replicates, simulate
from thetahat.objective.terms.rows import is_partitioned
from thetahat.text import counted, number, probability

SLOW_BATCH = 128  # replicates in a step: the models that need simulation are the slow ones to fit
TIED = 1e-6  # a statistic this small is zero


@dataclass(frozen=True, repr=False)
class LikelihoodRatio:
    """Twice the gain in log-likelihood from `df` more parameters, and the chance of as much if they are not needed.

    `method` is where the p-value comes from: "chi2", "chi2_mixture" (the null is on an edge) or "bootstrap".
    """

    statistic: float
    df: int
    pvalue: float
    method: str
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        figures = f"statistic {number(self.statistic)}, df {self.df}, p-value {probability(self.pvalue)}"
        return "\n".join([f"Likelihood-ratio test: {figures}", *self.notes])


def tail_probability(statistic: Real, df: int, on_edge: bool) -> Real:
    """The chi-squared tail. On an edge, half of all samples gain nothing from one of the parameters."""
    tail = scipy.special.chdtrc(df, np.maximum(statistic, 0))
    if not on_edge:
        return tail
    fewer = scipy.special.chdtrc(df - 1, np.maximum(statistic, 0)) if df > 1 else 0.0
    return np.where(statistic < TIED, 1.0, (tail + fewer) / 2)


def lrtest(smaller: Fit, larger: Fit, *, method: str = "auto", n: int = 1000, seed: Any = 0) -> LikelihoodRatio:
    """Test a model against one that holds it as a special case, both fitted to the same data.

    The p-value comes from the chi-squared law, from a mixture of two such laws where the smaller
    model lies on an edge of the larger, and from `n` simulated samples where neither holds or
    `method="bootstrap"`.
    """
    require_choice("method", method, ("auto", "bootstrap"))
    n = require_replicates(n)
    _require_comparable([smaller, larger], "lrtest")
    if "sandwich" in (smaller.covariance, larger.covariance):
        raise DataError(
            "A likelihood-ratio test takes the model to be right, and a sandwich fit does not. Test the fits "
            "without it, or read the z tests in fit.table()."
        )
    if (df := larger.free - smaller.free) <= 0:
        raise DataError(
            f"The first fit has {counted(smaller.free, 'parameter')} and the second has {larger.free}, so the first "
            "is not nested in the second. Give the smaller model first, or use th.compare."
        )
    place, notes = _place(smaller, larger)
    statistic = 2 * (larger.loglik - smaller.loglik)
    if statistic < -1e-4 - 1e-10 * abs(smaller.loglik) and place != "irregular":
        raise NotConverged(
            f"The larger model's log-likelihood ({larger.loglik:.6f}) is below the smaller's ({smaller.loglik:.6f}). "
            "Either they are not nested, or it stopped at a lower peak: refit it with start= at the smaller fit."
        )
    statistic = max(statistic, 0.0)
    if place == "irregular" or method == "bootstrap":
        pvalue, note = _simulated(smaller, larger, statistic, n, seed)
        reason = ("No chi-squared law holds for these models.",) * (place == "irregular")
        return LikelihoodRatio(statistic, df, pvalue, "bootstrap", (*notes, *reason, note))
    if place == "edge":
        notes += (
            f"The smaller model lies on an edge of the larger, so the p-value is from an even mixture of the "
            f"chi-squared laws with {df - 1} and {df} degrees of freedom.",
        )
    pvalue = float(tail_probability(statistic, df, place == "edge"))
    return LikelihoodRatio(statistic, df, pvalue, "chi2_mixture" if place == "edge" else "chi2", notes)


def _place(smaller: Fit, larger: Fit) -> tuple[Place, tuple[str, ...]]:
    if smaller.model is not None and larger.model is not None:
        return place_of(smaller, larger), ()
    held, edges = smaller.fixed, 0
    for name, domain in zip(larger.params, larger.domains, strict=False):
        edges += name in held and np.ndim(held[name]) == 0 and held[name] in (domain.low, domain.high)
    note = "A function's data and special cases cannot be checked, so the fits are taken to be nested."
    return place_at(edges), (note,)


def _simulated(smaller: Fit, larger: Fit, statistic: float, n: int, seed: Any) -> tuple[float, str]:
    source, logliks, most = (_both_families if isinstance(larger.model, Model | None) else _both_joint)(smaller, larger)
    null, alternative = simulate(source, n, seed, logliks, "Likelihood-ratio test", most).T
    # Where the larger model has no interior peak, nothing improves on the smaller.
    gains = np.fmax(2 * (alternative - null), 0)[~np.isnan(null)]
    if len(gains) < n / 2:
        raise NoMaximum(f"{n - len(gains):,} of {n:,} simulated samples had no estimate. Use th.compare.")
    pvalue = (1 + np.sum(gains >= statistic - TIED)) / (1 + len(gains))
    return float(pvalue), f"The p-value is from {len(gains):,} samples simulated from the smaller fit."


def _both_families(smaller: Fit, larger: Fit) -> Plan:
    """Samples from the smaller fit, and both models' log-likelihoods on each."""
    small, large = (Recipe.of(fit, "A test by simulation") for fit in (smaller, larger))
    # One set of rows carries the columns of both models, so that weights expand them alike.
    extra = {f"larger {name}": column for name, column in large.sample.columns.items() if ":" in name}
    source, small = small.on(Sample({**small.sample.columns, **extra})).source(smaller), small.near(smaller)

    def logliks(replicates: Replicates) -> Array:
        sample = replicates.sample()
        own = {name: column for name, column in sample.columns.items() if name not in extra}
        other = {name: column for name, column in own.items() if ":" not in name}
        other |= {name.removeprefix("larger "): sample.columns[name] for name in extra}
        return np.column_stack([r.solve(Sample(c, sample.offsets)).loglik() for r, c in ((small, own), (large, other))])

    return source, logliks, SLOW_BATCH


def _both_joint(smaller: Fit, larger: Fit) -> Plan:
    from thetahat.inference.multivariate import fit_multivariate, resampler

    refit = resampler(smaller, parametric=True)

    def both(rng: np.random.Generator) -> list[float]:
        if (null := attempt(refit, rng)) is None:
            return [np.nan, np.nan]
        values, weights = _rows(null, -np.inf)
        alternative = attempt(fit_multivariate, values.T, larger.model, None, weights, "raise", larger.options)
        return [null.loglik, np.nan if alternative is None else alternative.loglik]

    return one_by_one(both)


def compare(*fits: Any, criterion: str = "aic") -> Comparison:
    """Fits to the same data, best first, with their AIC, AICc, BIC and Akaike weights.

    Give the fits one by one, as a list, or as a mapping from a name to each.
    """
    require_choice("criterion", criterion, CRITERIA)
    given = fits[0] if len(fits) == 1 and isinstance(fits[0], Mapping | list | tuple | Comparison) else fits
    members = list(given.values() if isinstance(given, Mapping) else given)
    if not members:
        raise DataError("compare needs at least one fit.")
    _require_comparable(members, "compare")
    names = list(map(str, given)) if isinstance(given, Mapping) else _distinct_names(members)
    return Comparison(dict(zip(names, members, strict=True)), criterion)


def _distinct_names(fits: Sequence[Fit]) -> list[str]:
    """Each fit's family; where that repeats, its model; and where that does too, its place as well."""
    families = [fit.family for fit in fits]
    names = [f.family if families.count(f.family) == 1 or f.model is None else repr(f.model) for f in fits]
    return [name if names.count(name) == 1 else f"{name} ({place + 1})" for place, name in enumerate(names)]


def _require_comparable(fits: Sequence[Any], task: str) -> None:
    for place, fit in enumerate(fits, 1):
        if not isinstance(fit, Fit):
            raise DataError(f"Argument {place} of {task} is a {type(fit).__name__}, but must be a result of th.fit.")
        if fit.method != "mle":
            raise DataError(
                f"{task} compares maximised likelihoods, but fit {place} was made by {fit.method!r}. Fit it by maximum "
                "likelihood, with no prior."
            )
        if fit.options.weight_kind == "sampling":
            raise DataError(
                f"Fit {place} has sampling weights, whose weighted sum is not a likelihood, so {task} does not apply. "
                "Read the z tests in fit.table()."
            )
    for place, fit in enumerate(fits[1:], 2):
        if difference := _difference(fits[0], fit):
            raise DataError(
                f"{task} needs fits to the same data, but fits 1 and {place} have different data: {difference}."
            )
        kinds = [_is_probability(one) for one in (fits[0], fit)]
        if None not in kinds and kinds[0] != kinds[1]:
            raise DataError(
                f"Of {fits[0].family} and {fit.family}, one gives probabilities and the other densities, which "
                "cannot be compared. Give the density its values as ranges, with th.Censored."
            )


def _is_probability(fit: Fit) -> bool | None:
    if fit.model is None:
        return None
    return bool(fit.model.discrete if fit.outcomes is None else fit.outcomes.problem.likelihood.is_probability)


def _difference(first: Fit, second: Fit) -> str:
    """How two fits' data differ, as far as they hold it. Neither the order of rows nor merging them counts."""
    if not np.isclose(first.nobs, second.nobs, rtol=1e-12, atol=0, equal_nan=True):
        return f"{first.nobs:,} and {second.nobs:,} observations"
    if any(fit.model is None or fit.outcomes is None for fit in (first, second)):
        return ""
    if any(is_partitioned(fit.search("A comparison").problem) for fit in (first, second)):
        one, other = (Recipe.of(fit, "A comparison").sample for fit in (first, second))
        return (
            ""
            if np.array_equal([one.low, one.high], [other.low, other.high])
            else "their least or greatest values differ"
        )
    models = [fit.model for fit in (first, second) if isinstance(fit.model, Model)]
    floor = max((model.support.low - model.discrete for model in models), default=-np.inf)
    rows = [_rows(fit, floor) for fit in (first, second)]
    if all(map(np.array_equal, *rows)):
        return ""
    (values, weights), (other_values, other_weights) = (_merged(*pair) for pair in rows)
    if not np.array_equal(values, other_values):
        return "the values differ (a transformed response is other data too)"
    same = np.allclose(weights, other_weights, rtol=1e-10, atol=0)
    return "" if same else "the weights or counts of the values differ"


def _rows(fit: Fit, floor: float) -> tuple[Array, Array]:
    """What was observed in each row, with a range that reaches the least possible value left open."""
    if not isinstance(fit.model, Model):
        rows: Any = fit.search("A comparison").problem.likelihood
        if not isinstance(fit.model, Categorical):
            return rows.x, rows.weights
        labels = np.array(fit.model.labels)
        labels = labels * 1.0 if labels.dtype.kind in "biuf" else labels.astype(str)
        return labels[None, rows.codes], rows.weights
    sample = Recipe.of(fit, "A comparison").sample
    values = sample.columns["y"][None]
    if sample.censored:
        lower, upper = sample.columns["y"], sample.columns["upper"]
        values = np.array([np.where((lower < upper) & (lower <= floor), -np.inf, lower), upper])
    return values, sample.columns.get("weights", np.ones(sample.size))


def _merged(values: Array, weights: Array) -> tuple[Array, Array]:
    order = np.lexsort(values)
    values = values[:, order]
    firsts = np.flatnonzero(np.r_[True, (values[:, 1:] != values[:, :-1]).any(axis=0)])
    return values[:, firsts], np.add.reduceat(weights[order], firsts)
