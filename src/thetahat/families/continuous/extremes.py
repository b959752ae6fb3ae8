"""Extreme value families: block maxima, and excesses over a threshold."""

from collections.abc import Collection, Sequence

import numpy as np
import scipy

from thetahat.aliases import Real
from thetahat.families.continuous import standard
from thetahat.families.continuous.far_tails import BoundedTail, ParetoTail
from thetahat.families.continuous.standard import LocationScale, Transformed
from thetahat.families.domains import location, nonnegative, real, scale
from thetahat.families.hints import At, Limit, Values, Walls, expression
from thetahat.families.summary import Summary
from thetahat.kernels.ops import gammaln, log, polynomial, where
from thetahat.kernels.stable import expm1_over, log1p_over

GUMBEL_SD = np.pi / np.sqrt(6)


class Gumbel(LocationScale):
    """The Gumbel distribution of maxima, with mode `loc`."""

    name = "gumbel"
    density = "exp(-z - exp(-z)) / scale, z = (y - loc) / scale"
    scipy_equivalent = "gumbel_r(loc, scale)"
    parameters = {"loc": location, "scale": scale}
    variable = standard.LARGEST_EXTREME
    side = 1.0
    single_peaked = True

    def moments(self, at: At) -> tuple[Real, Real]:
        return at.loc + self.side * np.euler_gamma * at.scale, (GUMBEL_SD * at.scale) ** 2

    def start(self, y: Summary) -> Values:
        width = y.known["scale"] if "scale" in y.known else y.mean_sd()[1] / GUMBEL_SD
        # The best location for this scale, measured from the end of the short tail so that nothing overflows.
        end = (np.minimum if self.side > 0 else np.maximum).reduce(y.x)
        pull = np.log(y.mean(np.exp((end - y.x) * (self.side / width))))
        return {"loc": end - self.side * width * pull, "scale": width}


class GumbelMin(Gumbel):
    """The Gumbel distribution of minima: what a shifted Weibull becomes as its shape grows."""

    name = "gumbel_min"
    density = "exp(z - exp(z)) / scale, z = (y - loc) / scale"
    scipy_equivalent = "gumbel_l(loc, scale)"
    variable = standard.SMALLEST_EXTREME
    side = -1.0


class _TailIndexed(Transformed):
    """z = log(1 + shape (x - origin) / scale) / shape, with an end of the support wherever that is infinite."""

    moving_support, swept = True, "shape"

    def origin(self, at: At) -> Real:
        return 0.0

    def reduce(self, x: Real, at: At) -> tuple[Real, Real]:
        z = log1p_over((x - self.origin(at)) / at.scale, at.shape)
        return z, -at.shape * z - log(at.scale)

    def restore(self, z: Real, at: At) -> Real:
        return self.origin(at) + at.scale * expm1_over(z, at.shape)

    def ends(self, at: At) -> tuple[Real, Real]:
        end = self.origin(at) - at.scale / at.shape
        lowest = where(at.shape > 0, end, -np.inf) if self.support.low < 0 else 0.0
        return lowest, where(at.shape < 0, end, np.inf)

    def outside(self, x: Real, at: At) -> Real:
        return 0.0  # the log is NaN there, which a solver refuses just as well

    def more_starts(self, y: Summary) -> list[Values]:
        shapes = (-0.95, -0.85, -0.7, -0.5, -0.25, 0.3, 0.7, 1.3, 2.2, 3.5, *(() if y.is_plain else (-1.5, -3.0)))
        return [self.start(y.knowing(shape=shape)) for shape in shapes]

    def walls(self, y: Summary) -> Walls:
        # A censored value above the others, or a fixed parameter, can keep the end away from them at any shape.
        return {"shape": (-1.0, np.inf)} if y.is_plain else {}

    def irregular(self, at: At, free: Collection[str]) -> tuple[Real, str]:
        return at.shape < -0.5, "with a shape below -0.5 the largest value pins down the end of the support"


class GEV(_TailIndexed):
    """The generalised extreme value distribution. A positive `shape` is a heavy tail; SciPy's has the other sign."""

    name = "gev"
    density = "t^(1 + shape) exp(-t) / scale, t = (1 + shape (y - loc) / scale)^(-1 / shape)"
    scipy_equivalent = "genextreme(-shape, loc, scale)"
    parameters = {"loc": location, "scale": scale, "shape": real}
    variable = standard.LARGEST_EXTREME
    unbounded = (
        "An end of the support closes on the data as the shape runs to -1, or to a huge value, and there is no "
        "peak on the way. Fix the shape, as 'gumbel' does."
    )

    def origin(self, at: At) -> Real:
        return at.loc

    def moments(self, at: At) -> tuple[Real, Real]:
        k, zeta = at.shape, scipy.special.zeta
        # log Gamma(1 - k) / k, and (log Gamma(1 - 2k) - 2 log Gamma(1 - k)) / k^2, by series near 0.
        near, orders = np.abs(k) < 0.01, np.arange(2, 12)
        first = np.where(near, polynomial(k, [np.euler_gamma, *zeta(orders) / orders]), gammaln(1 - k) / k)
        series = polynomial(k, list(zeta(orders) * (2.0**orders - 2) / orders))
        second = np.where(near, series, (gammaln(1 - 2 * k) - 2 * gammaln(1 - k)) / k**2)
        variance = at.scale**2 * np.exp(2 * k * first) * expm1_over(second, k * k)
        return np.where(k < 1, self.restore(first, at), np.inf), np.where(k < 0.5, variance, np.inf)

    def start(self, y: Summary) -> Values:
        low, middle, high = (y.quantile(np.exp(-np.exp(-z))) for z in (-0.8, 0.45, 1.7))
        guess = np.log((high - middle + 1e-300) / (middle - low + 1e-300)) / 1.25
        shape = y.known.get("shape", np.minimum(np.maximum(guess, -0.4), 1.5))
        width = 2 * y.spread() / (expm1_over(1.246, shape) - expm1_over(-0.327, shape))
        loc = middle - width * expm1_over(0.45, shape)
        # The support must hold every value.
        reach = np.maximum(shape * (loc - y.low), shape * (loc - y.high))
        return {"loc": loc, "scale": np.maximum(width, 1.15 * reach), "shape": shape}

    def tail_limits(self) -> Sequence[Limit]:
        return [
            Limit(BoundedTail(), {"loc": -np.inf, "scale": np.inf}, derives={"shape": expression("-1 / power")}),
            Limit(ParetoTail(), {"scale": 0.0}, {"loc": "origin"}, {"shape": expression("1 / index")}),
        ]


class GPD(_TailIndexed):
    """The generalised Pareto distribution of excesses over zero. A positive `shape` is a heavy tail."""

    name = "gpd"
    density = "(1 + shape y / scale)^(-1 / shape - 1) / scale"
    scipy_equivalent = "genpareto(shape, scale=scale)"
    parameters = {"scale": scale, "shape": real}
    variable = standard.EXPONENTIAL
    support = nonnegative
    unbounded = (
        "The shape runs to -1, where the end of the support closes on the largest value (or, with zeros in the "
        "data, the scale runs to 0). Fix the shape."
    )

    def moments(self, at: At) -> tuple[Real, Real]:
        mean = at.scale / (1 - at.shape)
        return np.where(at.shape < 1, mean, np.inf), np.where(at.shape < 0.5, mean**2 / (1 - 2 * at.shape), np.inf)

    def start(self, y: Summary) -> Values:
        middle, high = y.quantile(0.5) + 1e-300, y.quantile(0.75)
        shape = y.known.get("shape", np.minimum(np.log2(np.maximum(high / middle - 1, 0.8)), 2.0))
        width = np.maximum(middle, y.spread() / 4) / expm1_over(np.log(2), shape)
        return {"scale": np.maximum(width, -1.15 * shape * y.high), "shape": shape}
