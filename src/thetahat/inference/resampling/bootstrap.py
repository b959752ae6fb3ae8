"""The bootstrap: how the estimates vary over samples like the one at hand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError, NoMaximum, require_choice
from thetahat.families.links import Scale
from thetahat.families.model import Model
from thetahat.inference.curve_result import curve_fit
from thetahat.inference.curves import curve_of, scatter, whitened_residuals
from thetahat.inference.fit import Fit, flattened
from thetahat.inference.intervals.methods import has_likelihood_to_profile, tail_share
from thetahat.inference.resampling.refits import Plan, Recipe, attempt, nearest_turn, one_by_one, undebiased, vector
from thetahat.inference.resampling.simulation import clustered, require_replicates, resampled, simulate
from thetahat.objective.terms.curve_rows import Curve
from thetahat.search.least_squares import inside
from thetahat.text import aligned, counted, number, printable

Refit = Callable[[np.random.Generator], Fit]  # draws one resample and fits it


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """Refits to resamples. `estimates` has a row for each that gave an estimate, and `failed` counts the rest."""

    fit: Fit
    kind: str
    estimates: Array
    failed: int

    def __len__(self) -> int:
        return len(self.estimates)

    @property
    def names(self) -> list[str]:
        """The name of each column of `estimates`."""
        return self.fit.labels

    @cached_property
    def _edges(self) -> tuple[Array, Array]:
        """Which estimates lie on an edge of their own range, and which on an end of the data or the like."""
        stuck = np.isnan(self.fit.stored_cov.diagonal()) & (self.fit.status == "boundary")
        inside = np.array([d.low < v < d.high for d, v in zip(self.fit.domains, self.fit.vector, strict=True)], bool)
        return stuck & ~inside, stuck & inside

    @cached_property
    def valid(self) -> Array:
        """For each column of `estimates`, whether the bootstrap holds. At an edge it may not."""
        undefined = np.isnan(self.estimates).any(axis=0)  # as for a component that some refits do without
        return ~(self._edges[0] | (self._edges[1] & (self.kind == "nonparametric")) | undefined)

    @cached_property
    def centred(self) -> Array:
        """`estimates` as intervals use them: those of an end of the support are reflected in the estimate.

        Such refits all fall on one side of the estimate, and the truth lies on the other.
        """
        with np.errstate(all="ignore"):
            return np.where(self._edges[1], 2 * self.fit.vector - self.estimates, self.estimates)

    @cached_property
    def cov(self) -> Array:
        """The covariance of the refitted estimates."""
        with np.errstate(all="ignore"):
            spread = self.estimates - self.estimates.mean(axis=0)
            cov = spread.T @ spread / (len(self) - 1)
        return np.where(self.valid & self.valid[:, None], cov, np.nan)

    @cached_property
    def se(self) -> dict[str, Any]:
        """Standard errors by name; inf where some refits are at an infinite limit."""
        endless = np.isinf(self.estimates).any(axis=0) & self.valid
        return self.fit.by_name(np.where(endless, np.inf, np.sqrt(np.diag(self.cov))))

    @cached_property
    def bias(self) -> dict[str, Any]:
        """The mean of the refits less the estimate, by name."""
        with np.errstate(all="ignore"):
            return self.fit.by_name(np.where(self.valid, self.estimates.mean(axis=0) - self.fit.vector, np.nan))

    def interval(self, values: Array, level: float = 0.95, side: str = "both") -> tuple[Array, Array]:
        """The percentile interval of anything that was computed for each row of `estimates`."""
        tail = tail_share(level, side)
        # Order statistics, with no interpolation, since a refit at a limit is infinite.
        place = int(tail * (len(values) + 1) + 1e-9)
        if not place:
            raise DataError(
                f"A {100 * level:g}% interval needs at least {np.ceil(1 / tail - 1 - 1e-9):,.0f} refits, and there "
                f"are {len(values):,}. Raise n, or lower the level."
            )
        ordered = np.sort(values, axis=0)
        endless = np.full(ordered.shape[1:], np.inf)
        return -endless if side == "upper" else ordered[place - 1], endless if side == "lower" else ordered[-place]

    def confint(self, level: float = 0.95, side: str = "both") -> dict[str, Any]:
        """Percentile intervals by name, as (low, high)."""
        scale = Scale.of(self.fit.domains)
        lows, highs = (
            self.fit.by_name(np.where(self.valid, np.clip(end, scale.low, scale.high), np.nan))
            for end in self.interval(self.centred, level, side)
        )
        return {name: (lows[name], highs[name]) for name in self.fit.params}

    @property
    def notes(self) -> tuple[str, ...]:
        """Plain remarks on the refits."""
        notes = []
        if self.failed:
            notes.append(f"{counted(self.failed, 'resample')} had no estimate; the figures describe the others.")
        if not self.valid.all():
            names = ", ".join(np.array(self.names)[~self.valid])
            notes.append(f"The {self.kind} bootstrap does not hold for {names}, at an edge. Use the profile interval.")
        return tuple(notes)

    def _columns(self, level: float) -> dict[str, Array]:
        bias, se = flattened(self.bias.values()), flattened(self.se.values())
        columns = {"estimate": self.fit.vector, "bias": bias, "se": se}
        if ends := attempt(self.confint, level):
            columns |= {name: flattened(pair[i] for pair in ends.values()) for i, name in enumerate(("low", "high"))}
        return columns

    def table(self, level: float = 0.95) -> Any:
        """A data frame of each estimate with its bias, standard error and, given enough refits, its interval."""
        import pandas

        tail_share(level, "both")
        return pandas.DataFrame(self._columns(level), index=pandas.Index(self.names, name="parameter"))

    def __repr__(self) -> str:
        columns = self._columns(0.95)
        rows = [["", *(f"95% {name}" if name in ("low", "high") else name for name in columns)]]
        rows += [[printable(name), *map(number, row)] for name, *row in zip(self.names, *columns.values(), strict=True)]
        title = f"{self.kind.capitalize()} bootstrap of {printable(self.fit.family)}: {counted(len(self), 'refit')}"
        return "\n".join([f"{title}, {self.failed:,} failed", "", *aligned(rows), *map(printable, self.notes)])


def bootstrap(fit: Fit, n: int = 1000, kind: str = "parametric", seed: Any = 0) -> Bootstrap:
    """Refit `n` samples that are simulated from the fit ("parametric") or drawn from its rows ("nonparametric")."""
    require_choice("kind of bootstrap", kind, ("parametric", "nonparametric"))
    n, plain = require_replicates(n), undebiased(fit)
    if fit.clusters is not None and (kind == "parametric" or not isinstance(fit.model, Model)):
        raise DataError(
            "The rows of this fit are in clusters, which only kind='nonparametric' can reproduce, and only for a "
            "family of single numbers."
        )
    source, measure, most = (_in_batches if isinstance(fit.model, Model) else _singly)(plain, kind == "parametric")
    estimates = simulate(source, n, seed, measure, "Bootstrap", most)
    found = ~np.isnan(estimates).all(axis=1) | (not estimates.shape[1])
    if found.sum() < max(n / 2, 2):
        raise NoMaximum(
            f"{n - found.sum():,} of {n:,} resamples had no estimate, so the rest say little about this one's "
            "uncertainty. " + _instead(plain)
        )
    if plain is not fit:  # to first order, every refit has the same bias to take off
        estimates += fit.vector - plain.vector
    return Bootstrap(fit, kind, nearest_turn(fit.model, fit.params, estimates[found]), int(n - found.sum()))


def _instead(fit: Fit) -> str:
    """What to use where most refits fail."""
    if not has_likelihood_to_profile(fit):
        return "Fix a parameter, or use a simpler model."
    inner = fit.search("The bootstrap").innermost(fit.member)
    if not inner.is_irregular(fit.member):
        return "Use the profile interval, a simpler model or a prior."
    return inner.advice_when_irregular if inner.problem.plan.suits_spacings() else "Fix the shape or the threshold."


def suitable_kind(fit: Fit) -> str:
    """The kind of bootstrap that assumes no more than the fit does."""
    doubts_model = fit.covariance == "sandwich" or fit.method in ("huber", "bisquare")
    return "nonparametric" if doubts_model or fit.reweighted else "parametric"


def _in_batches(fit: Fit, parametric: bool) -> Plan:
    recipe, width = Recipe.of(fit, "The bootstrap").near(fit), len(fit.vector)
    if (codes := fit.clusters) is not None:
        source = clustered(recipe.sample, codes)
    else:
        source = recipe.source(fit) if parametric else resampled(recipe.sample, recipe.frequencies)
    return source, lambda replicates: recipe.estimates(replicates, width), recipe.most


def _singly(fit: Fit, parametric: bool) -> Plan:
    fit.search("The bootstrap")
    if fit.model is not None:
        from thetahat.inference.multivariate import resampler

        refit = resampler(fit, parametric)
    else:
        refit = _of_curve(curve, fit, parametric) if (curve := curve_of(fit)) else _of_function(fit, parametric)
    return one_by_one(lambda rng: vector(attempt(refit, rng), len(fit.vector)))


def _of_curve(curve: Curve, fit: Fit, parametric: bool) -> Refit:
    """`x` may have any shape, so it stays as it is, and the errors are drawn again."""
    mean, errors = curve.fitted(fit.vector), whitened_residuals(curve, fit).ravel()
    if (spare := errors.size - curve.size) < 1:
        raise DataError("The bootstrap needs more points than the curve has parameters.")
    spread, start = scatter(curve, fit), inside(curve, fit.vector, 0.1)
    errors = (errors - errors.mean()) * np.sqrt(errors.size / spare)

    def refit(rng: np.random.Generator) -> Fit:
        noise = rng.normal(0, spread, mean.shape) if parametric else rng.choice(errors, mean.shape)
        y = (mean + curve.errors.coloured(np.asarray(noise))).reshape(curve.y.shape)
        return curve_fit(curve.changed(start, y=y), wide=False)

    return refit


def _of_function(fit: Fit, parametric: bool) -> Refit:
    rows = int(fit.search("The bootstrap").problem.likelihood.rows[0])
    if parametric or (reweighted := fit.reweighted) is None:
        raise DataError(
            "A log-likelihood function does not say how to simulate data. Have it return a value for each row, and "
            "use bootstrap(kind='nonparametric')."
        )
    return lambda rng: reweighted(np.bincount(rng.integers(rows, size=rows), minlength=rows) * 1.0)
