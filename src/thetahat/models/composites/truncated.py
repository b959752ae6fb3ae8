"""A distribution seen only between two limits."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.errors import DataError
from thetahat.families.composite import Wrapper
from thetahat.families.continuous.far_tails import LOWER, UPPER
from thetahat.families.declaration import Declaration
from thetahat.families.domains import Domain
from thetahat.families.hints import At, Limit, SearchHints, Values
from thetahat.families.model import Model
from thetahat.kernels.ops import floor, maximum, minimum

MOST_SUBTRACTED = 64  # counts below a limit that are taken off one by one
_LIMIT = Domain(-np.inf, np.inf, True, True, role="data")


class Truncated(Wrapper):
    """A model whose values are observed only if `lower` < y <= `upper`.

    Each limit is a number, an array or a column name; a `lower` for each row is delayed entry.
    """

    prefix = "truncated"

    def __init__(self, model: Any, lower: Any = None, upper: Any = None) -> None:
        limits = {name: value for name, value in ((LOWER, lower), (UPPER, upper)) if value is not None}
        if not limits:
            raise DataError("Truncated needs a limit: give lower=, upper= or both.")
        super().__init__(model, dict.fromkeys(limits, _LIMIT), None, **limits)
        self.density = f"that of {self.inner.name}, over its probability between the limits"

    def rewrap(self, model: Model) -> Model:
        return Truncated(model, *(name if name in self.own else None for name in (LOWER, UPPER)))

    def __repr__(self) -> str:
        return super().__repr__().replace("truncation_", "")

    def window(self, at: At) -> tuple[Real, Real]:
        return getattr(at, LOWER, -np.inf), getattr(at, UPPER, np.inf)

    @property
    def untruncated(self) -> Model:
        return self.base.untruncated

    @property
    def observed_weights(self) -> Array:
        """For a truncated mixture, each component's share of the values that can be observed."""
        if (mixture := self.mixture) is None:
            raise DataError(f"Observed weights need a truncated mixture, but this is {self.name}.")
        with np.errstate(all="ignore"):
            pairs = zip(mixture.log_weights(self.at), mixture.log_chances_seen(self, self.at), strict=True)
            terms = np.array(np.broadcast_arrays(*(np.fmax(weight + chance, -np.inf) for weight, chance in pairs)))
            return np.exp(terms - np.logaddexp.reduce(terms))

    def _log_mass(self, at: At) -> Real:
        lower, upper = self.window(at)
        if UPPER not in self.own:
            return self.inner.upper_anywhere(lower, at)
        return self.inner.log_between(lower, upper, at) if LOWER in self.own else self.inner.lower_anywhere(upper, at)

    def log_density(self, x: Real, at: At) -> Real:
        return self.inner.log_density(x, at) - self._log_mass(at)

    def outside(self, x: Real, at: At) -> Real:
        return self.inner.outside(x, at)

    def log_lower(self, x: Real, at: At) -> Real:
        below = self.inner.log_between(self.window(at)[0], x, at) if LOWER in self.own else self.inner.log_lower(x, at)
        return below - self._log_mass(at)

    def log_upper(self, x: Real, at: At) -> Real:
        above = self.inner.log_between(x, self.window(at)[1], at) if UPPER in self.own else self.inner.log_upper(x, at)
        return above - self._log_mass(at)

    def ends(self, at: At) -> tuple[Real, Real]:
        (low, high), (lower, upper) = self.inner.ends(at), self.window(at)
        if self.discrete:
            lower, upper = floor(lower) + 1, floor(upper)
        return maximum(low, lower) if LOWER in self.own else low, minimum(high, upper) if UPPER in self.own else high

    def inverse(self, q: Real, at: At) -> Real:
        mass = np.exp(self._log_mass(at))
        # The base's quantile is quicker than bisection, but only keeps its digits while much of the base is left.
        if self.discrete or np.min(mass) < 1e-3:
            return Declaration.inverse(self, q, at)
        below = np.exp(self.inner.lower_anywhere(np.float64(self.window(at)[0]), at))
        return np.clip(self.inner.inverse(np.minimum(below + q * mass, 1 - 2.0**-53), at), *self.ends(at))

    def moments(self, at: At) -> tuple[Real, Real] | None:
        """For counts above a low limit: the base's, less what the few counts that are left out add to them."""
        if not self.discrete or UPPER in self.own or not np.all(at.truncation_lower < MOST_SUBTRACTED):
            return None
        if (whole := self.inner.moments(at)) is None:
            return None
        first, second = whole[0], whole[1] + whole[0] ** 2
        for count in np.arange(1.0, np.max(at.truncation_lower) + 1):
            share = np.where(count <= at.truncation_lower, np.exp(self.inner.density_anywhere(count, at)), 0.0)
            first, second = first - count * share, second - count**2 * share
        mass = np.exp(self._log_mass(at))
        variance = second / mass - (first / mass) ** 2
        # Where little is left of the base, or of the spread, the differences have lost their digits.
        return (first / mass, variance) if np.all(variance * mass > 1e-6 * (whole[1] + whole[0] ** 2)) else None

    def conflict(self, known: Values) -> tuple[Real, str] | None:
        crossed = known.get(LOWER, -np.inf) >= known.get(UPPER, np.inf)
        return (
            (crossed, "the lower truncation limit must be below the upper")
            if np.any(crossed)
            else super().conflict(known)
        )

    def adapted(self, hints: SearchHints, inner: SearchHints) -> SearchHints:
        def limits() -> Sequence[Limit]:
            tails = inner.tail_limits() if LOWER in self.own else ()
            if UPPER in self.own:
                tails = [replace(limit, model=Truncated(limit.model, upper=UPPER)) for limit in tails]
            return [*hints.limits(), *tails]

        def may_have_other_peaks(at: At, nobs: Real, free: Collection[str]) -> Real:
            return (nobs < 300) | (inner.may_have_other_peaks(at, nobs, free) if inner.may_have_other_peaks else False)

        # A centre that may be far out of sight is no steadier than the named parameters.
        charts = [chart for chart in inner.charts if not chart.familiar]
        if mixture := self.mixture:
            charts += mixture.observed_charts(self)
        return hints._replace(limits=limits, may_have_other_peaks=may_have_other_peaks, charts=charts)
