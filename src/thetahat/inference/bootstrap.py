"""The bootstrap: how the estimates vary over samples like the one at hand."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.sample import Sample
from thetahat.display.text import aligned, counted, number, printable
from thetahat.errors import DataError, NoMaximum, require_choice
from thetahat.inference.intervals import critical_value
from thetahat.inference.refits import ONE_BY_ONE, Recipe, attempt, vectors
from thetahat.inference.simulation import Replicates, Source, require_replicates, resampled, simulate

if TYPE_CHECKING:
    from thetahat.inference.fit import Fit

Plan = tuple[Source, Callable[[Replicates], Array], int]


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
        return [
            name + (f"[{', '.join(map(str, index))}]" if index else "")
            for name, value in self.fit.params.items()
            for index in np.ndindex(np.shape(value))
        ]

    @cached_property
    def _edges(self) -> tuple[Array, Array]:
        """Which estimates lie on an edge of their own range, and which on an end of the data or the like."""
        stuck = np.isnan(np.diag(self.fit.cov)) & (self.fit.status == "boundary")
        inside = np.array([d.low < v < d.high for d, v in zip(self.fit.domains, self.fit.vector, strict=True)], bool)
        return stuck & ~inside, stuck & inside

    @cached_property
    def _invalid(self) -> Array:
        return self._edges[0] | (self._edges[1] & (self.kind == "nonparametric"))

    @cached_property
    def cov(self) -> Array:
        """The covariance of the refitted estimates."""
        with np.errstate(all="ignore"):
            centred = self.estimates - self.estimates.mean(axis=0)
            cov = centred.T @ centred / (len(self) - 1)
        return np.where(self._invalid | self._invalid[:, None], np.nan, cov)

    @cached_property
    def se(self) -> dict[str, Any]:
        """Standard errors by name; inf where some refits are at an infinite limit."""
        endless = np.isinf(self.estimates).any(axis=0) & ~self._invalid
        return self.fit.by_name(np.where(endless, np.inf, np.sqrt(np.diag(self.cov))))

    @cached_property
    def bias(self) -> dict[str, Any]:
        """The mean of the refits less the estimate, by name."""
        with np.errstate(all="ignore"):
            return self.fit.by_name(np.where(self._invalid, np.nan, self.estimates.mean(axis=0) - self.fit.vector))

    def interval(self, values: Array, level: float = 0.95, side: str = "both") -> tuple[Array, Array]:
        """The percentile interval of anything that was computed for each row of `estimates`."""
        critical_value(level, side)
        tail = (1 - level) / 2 if side == "both" else 1 - level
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
        # Refits of an end of the support all fall on one side of it, and the truth lies on the other.
        with np.errstate(all="ignore"):
            values = np.where(self._edges[1], 2 * self.fit.vector - self.estimates, self.estimates)
        least, greatest = ([getattr(d, end) for d in self.fit.domains] for end in ("low", "high"))
        lows, highs = (
            self.fit.by_name(np.where(self._invalid, np.nan, np.clip(end, least, greatest)))
            for end in self.interval(values, level, side)
        )
        return {name: (lows[name], highs[name]) for name in self.fit.params}

    @property
    def notes(self) -> tuple[str, ...]:
        """Plain remarks on the refits."""
        notes = []
        if self.failed:
            notes.append(f"{counted(self.failed, 'resample')} had no estimate; the figures describe the others.")
        if self._invalid.any():
            names = ", ".join(np.array(self.names)[self._invalid])
            notes.append(f"The {self.kind} bootstrap does not hold for {names}, at an edge. Use the profile interval.")
        return tuple(notes)

    def _columns(self, level: float) -> dict[str, Array]:
        def flat(values: Any) -> Array:
            return np.concatenate([np.empty(0), *map(np.ravel, values)])

        columns = {"estimate": self.fit.vector, "bias": flat(self.bias.values()), "se": flat(self.se.values())}
        if ends := attempt(self.confint, level):
            columns |= {name: flat(pair[i] for pair in ends.values()) for i, name in enumerate(("low", "high"))}
        return columns

    def table(self, level: float = 0.95) -> Any:
        """A data frame of each estimate with its bias, standard error and, given enough refits, its interval."""
        import pandas

        critical_value(level, "both")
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
    n = require_replicates(n)
    plan = _curve if "curve" in fit.extras else _own_likelihood if fit.model is None else _family
    source, measure, most = plan(fit, kind == "parametric")
    estimates = simulate(source, n, seed, measure, "Bootstrap", most)
    found = ~np.isnan(estimates).all(axis=1) | (not estimates.shape[1])
    if found.sum() < max(n / 2, 2):
        raise NoMaximum(
            f"{n - found.sum():,} of {n:,} resamples had no estimate, so the rest say little about this one's "
            "uncertainty. Use the profile interval, a simpler model or a prior."
        )
    return Bootstrap(fit, kind, _nearest_turn(fit, estimates[found]), int(n - found.sum()))


def _nearest_turn(fit: Fit, estimates: Array) -> Array:
    """Refitted angles on the turn of the circle that is nearest to the estimate."""
    if fit.family.endswith("von_mises") and "mu" in fit.params:
        place = list(fit.params).index("mu")
        estimates[:, place] -= 2 * np.pi * np.round((estimates[:, place] - fit.params["mu"]) / (2 * np.pi))
    return estimates


def _family(fit: Fit, parametric: bool) -> Plan:
    recipe, width = Recipe.of(fit, "The bootstrap"), len(fit.vector)
    source = recipe.source(fit) if parametric else resampled(recipe.sample, recipe.frequencies)
    return source, lambda replicates: recipe.estimates(replicates, width), recipe.most


def _curve(fit: Fit, parametric: bool) -> Plan:
    """`x` may have any shape, so it stays as it is, and the errors are drawn again."""
    from thetahat.curves import fit_curve

    f, x, y, sigma = fit.extras["curve"]
    mean, bars = np.broadcast_to(f(x, *fit.params.values()), np.shape(y)), 1.0 if sigma is None else sigma
    errors = np.ravel((y - mean) / bars)
    if (spare := errors.size - len(fit.params)) < 1:
        raise DataError("The bootstrap needs more points than the curve has parameters.")
    spread = np.sqrt(errors @ errors / spare) if sigma is None else 1.0
    errors = (errors - errors.mean()) * np.sqrt(errors.size / spare)

    def draw(rng: np.random.Generator, count: int) -> Replicates:
        shape = (count, *mean.shape)
        noise = rng.normal(0, spread, shape) if parametric else rng.choice(errors, shape)
        return Replicates({}, {"y": mean + bars * noise}, count)

    def measure(replicates: Replicates) -> Array:
        options = {"start": dict(fit.params), "sigma": sigma, **fit.extras.get("curve_options", {})}
        return vectors([attempt(fit_curve, f, x, new, **options) for new in replicates.column("y")], len(fit.vector))

    return Source(draw, errors.size), measure, ONE_BY_ONE


def _own_likelihood(fit: Fit, parametric: bool) -> Plan:
    fit.search("The bootstrap")
    if parametric or "reweighted" not in fit.extras:
        raise DataError(
            "A log-likelihood function does not say how to simulate data. Have it return a value for each row, and "
            "use bootstrap(kind='nonparametric')."
        )
    rows = np.ones(int(fit.nobs))

    def measure(replicates: Replicates) -> Array:
        fits = [attempt(fit.extras["reweighted"], weights) for weights in replicates.column("weights")]
        return vectors(fits, len(fit.vector))

    return resampled(Sample({"y": rows, "weights": rows}), True), measure, ONE_BY_ONE
