"""What a family declares: its mathematics, its starting values and the edges of its parameter space."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import scipy

from thetahat.aliases import Real
from thetahat.families import domains
from thetahat.families.distribution import Distribution
from thetahat.families.domains import Domain
from thetahat.families.hints import At, Chart, Limit, SearchHints, Values, Walls
from thetahat.families.summary import Summary
from thetahat.kernels.ops import floor, log, log1mexp, log_difference, log_sum_exp, minimum, where
from thetahat.numerics.roots import least_count, least_double

End = Literal["low", "high"]


def regressand_among(names: Collection[str]) -> str | None:
    """Which of some parameters "y ~ x" regresses: a location, or the nearest thing to one."""
    return next((name for name in ("mu", "loc", "meanlog", "mean", "p", "rate", "scale") if name in names), None)


class Declaration(Distribution):
    """The part of a model that a family writes. Formulas use `kernels.ops`, so they can be traced.

    A family gives `log_density`, its log tails and `start`. Formulas need only hold inside the
    support; `density_anywhere` and the other `_anywhere` methods extend them.
    """

    scipy_equivalent: str = ""  # an expression in `scipy.stats`, shown to people and run by `as_scipy`
    support: Domain = domains.real  # the values allowed under any parameters
    moving_support: bool = False  # whether `ends` depends on the parameters
    closed_form: bool = False  # whether `start` is the estimate, for plain data
    pinned: Mapping[str, End] = {}  # parameters that the likelihood pushes to an end of the data
    pins_only_cut: bool = False  # whether moving a pinned end only cuts the density short, and leaves its shape
    end_parameters: Mapping[str, End] = {}  # other ends of the support, besides the pinned
    charts: Sequence[Chart] = ()
    single_peaked: bool = False  # whether the likelihood has one peak at most: also censored, or with one formula
    forgives_outliers: bool = False  # whether far values lose their pull, so that a regression can have many peaks
    linear_in_y: str | None = None  # the parameter of a generalised linear model, whose score is linear in y
    kink: str | None = None  # the location at which the density has a corner
    swept: str | None = None  # the parameter that `more_starts` steps through
    unbounded: str = ""  # why the likelihood can be unbounded, and what to do
    far_limit: Callable[[], Any] | None = None  # what it becomes as a threshold moves far away
    # On the way there, each parameter's link is a log(typical value) + b log(typical value / spread), with this (a, b).
    far_axes: Mapping[str, tuple[float, float]] = {"shape": (0, 1), "scale": (1, 0)}

    @property
    def key(self) -> Any:
        """Equal for models whose formulas are the same, so that they share kernels."""
        return type(self)

    @property
    def discrete(self) -> bool:
        return self.support.whole

    @property
    def regressand(self) -> str | None:
        """The parameter that "y ~ x" regresses."""
        return regressand_among(self.parameters)

    @property
    def is_truncated(self) -> bool:
        """Whether the model, or one that it is built on, has a truncation limit."""
        return any(name.startswith("truncation_") for name in self.parameters)

    @property
    def hints(self) -> SearchHints:
        """What the search reads, in place of the hooks themselves."""
        several_peaks = self.declares("more_starts") or self.declares("may_have_other_peaks")
        return SearchHints(
            self.start,
            self.starts,
            self.more_starts,
            self.limits,
            self.tail_limits,
            self.walls,
            self.is_smooth,
            may_have_other_peaks=self.may_have_other_peaks if several_peaks else None,
            degenerate=self.degenerate if self.declares("degenerate") else None,
            irregular=self.irregular if self.declares("irregular") else None,
            tidy=self.tidy if self.declares("tidy") else None,
            charts=self.charts,
            kinks=(self.kink,) if self.kink else (),
            end_parameters=self.end_parameters,
            swept=self.swept,
            threshold=None,
            unbounded=self.unbounded,
            forgives_outliers=self.forgives_outliers,
            closed_form=self.closed_form,
            single_peaked=self.single_peaked,
            linear_in_y=self.linear_in_y,
        )

    def declares(self, hook: str) -> bool:
        """Whether the family has a method of its own by this name. Callers skip the work for one that it lacks."""
        return getattr(type(self), hook) is not getattr(Declaration, hook)

    def log_density(self, x: Real, at: At) -> Real:
        """The log of the density, or of the probability for counts."""
        raise NotImplementedError

    def log_lower(self, x: Real, at: At) -> Real:
        """log P(Y <= x)."""
        return self.log_tail(x, at, -1.0) if self.declares("log_tail") else log1mexp(self.log_upper(x, at))

    def log_upper(self, x: Real, at: At) -> Real:
        """log P(Y > x)."""
        return self.log_tail(x, at, 1.0)

    def log_tail(self, x: Real, at: At, side: float) -> Real:
        """In place of those two, where one formula gives both: the lower tail for side -1, and the upper for 1."""
        raise NotImplementedError

    def ends(self, at: At) -> tuple[Real, Real]:
        """The ends of the support."""
        return self.support.low, self.support.high

    def window(self, at: At) -> tuple[Real, Real]:
        """The truncation limits: a value is observed only above the first and at or below the second."""
        return -np.inf, np.inf

    def inverse(self, q: Real, at: At) -> Real:
        """The quantile, for 0 < q < 1, by bisection."""
        shape = np.broadcast_shapes(np.shape(q), *map(np.shape, vars(at).values()))
        lower_half, slack = np.asarray(q <= 0.5), 4e-15 * self.discrete

        def reaches(x: Real) -> Real:
            reached = np.zeros(shape, bool)
            if lower_half.any():
                reached |= lower_half & (self.lower_anywhere(x, at) >= np.log(q) - slack)
            if not lower_half.all():
                reached |= ~lower_half & ~(self.upper_anywhere(x, at) > np.log1p(-q) + slack)
            return reached

        return least_count(reaches, shape) if self.discrete else least_double(reaches, shape)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], at: At) -> Real:
        """Random values; the parameters broadcast to `size`."""
        return self.inverse(np.maximum(rng.random(size), 2.0**-54), at)

    def moments(self, at: At) -> tuple[Real, Real] | None:
        """The mean and variance, or None to have them integrated."""
        return None

    def as_scipy(self, at: At) -> Any:
        """The equal frozen SciPy distribution, or None where SciPy has none."""
        if not self.scipy_equivalent:
            return None
        values = {n: np.int64(v) if self.parameters[n].whole else v for n, v in vars(at).items()}
        return eval(f"stats.{self.scipy_equivalent}", {"stats": scipy.stats, "exp": np.exp, "sqrt": np.sqrt}, values)

    def canonical(self, x: Real, at: At) -> Real:
        """The value in the range of the CDF that is equivalent to x. Only angles change."""
        return x

    def conflict(self, known: Values) -> tuple[Real, str] | None:
        """Where fixed parameters break a rule between them, and that rule."""
        return None

    def start(self, y: Summary) -> Values:
        """A first guess for every parameter."""
        raise NotImplementedError

    def starts(self, y: Summary) -> list[Values]:
        """The guesses that every search climbs from."""
        return [self.start(y)]

    def more_starts(self, y: Summary) -> list[Values]:
        """Guesses for a search whose first result is in doubt."""
        return []

    def may_have_other_peaks(self, at: At, nobs: Real, free: Collection[str]) -> Real:
        """Whether a maximum found at `at` calls for `more_starts`. In a small sample, any does."""
        return False

    def limits(self) -> Sequence[Limit]:
        """The distributions at the edges of the parameter space."""
        return ()

    def tail_limits(self) -> Sequence[Limit]:
        """Further limits under truncation from below, as the data comes to lie all in the far tail."""
        return ()

    def walls(self, y: Summary) -> Walls:
        """Bounds on search coordinates, past which there is only an unbounded likelihood."""
        return {}

    def degenerate(self, at: At, y: Summary) -> Real:
        """Whether a peak at `at` is an artefact that must never be returned."""
        return False

    def irregular(self, at: At, free: Collection[str]) -> tuple[Real, str]:
        """Where the usual standard errors do not hold, and why."""
        return False, ""

    def tidy(self, at: At) -> Values:
        """Estimates that have an equivalent, preferred form."""
        return {}

    def edge_power(self, at: At) -> Real:
        """The a for which the density behaves as y^(a - 1) near zero."""
        return np.inf

    def parts(self, at: At) -> list[tuple[Real, Declaration, At]]:
        """For a mixture, the weight, the family and the parameters of each component."""
        return []

    def is_smooth(self, at: At) -> Real:
        """For a family with a `kink`, whether these parameters round it off."""
        return False

    def outside(self, x: Real, at: At) -> Real:
        """0 inside the support and -inf outside it."""
        low, high = self.ends(at)
        return _unless(x < low, low, -np.inf, 0.0) + _unless(high < x, high, -np.inf, 0.0)

    def density_anywhere(self, x: Real, at: At) -> Real:
        """`log_density`, and -inf outside the support."""
        low, high = self.ends(at)
        return _unless(x < low, low, -np.inf, _unless(high < x, high, -np.inf, self.log_density(x, at)))

    def lower_anywhere(self, x: Real, at: At) -> Real:
        """`log_lower`, for any x."""
        return self._tail(self.log_lower, x, at, -np.inf, 0.0)

    def upper_anywhere(self, x: Real, at: At) -> Real:
        """`log_upper`, for any x."""
        return self._tail(self.log_upper, x, at, 0.0, -np.inf)

    def _tail(self, formula: Callable[[Real, At], Real], x: Real, at: At, below: float, above: float) -> Real:
        low, high = self.ends(at)
        if self.discrete:
            low = low - 1

        def tail(x: Real) -> Real:
            return where(x <= low, below, where(high <= x, above, formula(x, at)))

        return _at_counts(tail, floor(x), at) if self.discrete else tail(x)

    def log_between(self, lower: Real, upper: Real, at: At) -> Real:
        """log P(lower < Y <= upper), from whichever tail holds its digits."""
        below_lower = self.lower_anywhere(lower, at)
        from_below = log_difference(self.lower_anywhere(upper, at), below_lower)
        from_above = log_difference(self.upper_anywhere(lower, at), self.upper_anywhere(upper, at))
        difference = where(below_lower < -0.7, from_below, from_above)
        if self.discrete:
            return difference
        # Across a narrow range the difference loses its digits, and two-point Gauss quadrature has them all.
        half = (upper - lower) / 2
        a, b = (self.density_anywhere(lower + half * (1 + side * 3**-0.5), at) for side in (-1, 1))
        slight = difference < minimum(below_lower, self.upper_anywhere(upper, at)) - 7
        return where(slight & (abs(a - b) < 0.002), log_sum_exp(a, b) + log(half), difference)


def _at_counts(function: Callable[[Real], Real], x: Real, at: At) -> Real:
    """A costly function of counts, read from a table where many of them share a few values and all parameters."""
    shared = isinstance(x, np.ndarray) and x.size > 1 and not any(map(np.ndim, vars(at).values()))
    if not (shared and np.ptp(x) < x.size / 2):
        return function(x)
    least = x.min()
    return function(least + np.arange(x.max() - least + 1))[(x - least).astype(np.intp)]


def _unless(condition: Real, end: Real, then: Real, otherwise: Real) -> Real:
    """A choice that is skipped where an end of the support is plainly infinite."""
    return otherwise if isinstance(end, float) and np.isinf(end) else where(condition, then, otherwise)
