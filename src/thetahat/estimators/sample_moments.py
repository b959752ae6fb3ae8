"""Moments and L-moments, of a sample and of a distribution, with their influence functions."""

from __future__ import annotations

from dataclasses import dataclass
from math import comb

import numpy as np
from numpy.polynomial import Legendre

from thetahat.aliases import Array
from thetahat.families import expectation
from thetahat.families.hints import At
from thetahat.families.model import Model
from thetahat.numerics.quadrature import gauss_legendre

OUTERMOST = 2.0**-40  # the probability in each tail that is extrapolated as a power law


def _grid() -> tuple[Array, Array]:
    """Gauss-Legendre points in the logit of the level, and two more at each end that measure its power law."""
    logits, weights = gauss_legendre(np.sinh(np.linspace(-2, 2, 33)) / np.sinh(2) * np.log(1 / OUTERMOST - 1), 10)
    levels = 1 / (1 + np.exp(-logits))
    ends = OUTERMOST * np.array([0.5, 1.0])
    return np.r_[ends, levels, 1 - ends[::-1]], np.r_[0, 0, weights * levels * (1 - levels), 0, 0]


LEVELS, WEIGHTS = _grid()


def _quantiles_from(x: Array, model: Model, at: At) -> Array:
    """The quantiles at `LEVELS`, by Newton's method on the log of the nearer tail."""
    left = LEVELS <= 0.5
    wanted, way = np.where(left, np.log(LEVELS), np.log1p(-LEVELS)), np.where(left, 1.0, -1.0)
    for _ in range(16):
        tail = np.r_[model.lower_anywhere(x[left], at), model.upper_anywhere(x[~left], at)]
        x = x - way * (tail - wanted) * np.exp(tail - model.density_anywhere(x, at))
        found = (np.abs(tail - wanted) < 1e-8) & np.isfinite(x)
        if (found | ~np.isfinite(x)).all():
            break
    if not found.all():
        x[~found] = model.inverse(LEVELS[~found], at)
    return x


@dataclass(frozen=True)
class Points:
    """A distribution as sorted values with shares. `smooth` ones are the quantiles at `LEVELS`."""

    x: Array
    share: Array
    smooth: bool = False

    @classmethod
    def of(cls, model: Model, at: At, near: Points | None = None) -> Points:
        """Points for integrating over a model. Those of a model `near` it save a search by bisection."""
        if near is not None and near.smooth and not model.declares("inverse"):
            return cls(_quantiles_from(near.x, model, at), WEIGHTS, True)
        if not model.discrete:
            return cls(model.inverse(LEVELS, at), WEIGHTS, True)
        x, share = expectation.nodes(model, at)
        order = np.argsort(x, kind="stable")
        return cls(x[order], share[order])

    @property
    def levels(self) -> Array:
        """The probability below each point, and half of its own."""
        return LEVELS if self.smooth else self.share.cumsum() - self.share / 2

    def mean(self, values: Array) -> Array:
        """The expectation along the last axis; NaN where it diverges."""
        total = values @ self.share
        if not self.smooth:
            far = np.abs(values) @ np.where(self.levels > 1 - 1e-13, self.share, 0)
            return np.where(far > 0.01 * (np.abs(values) @ self.share), np.nan, total)
        for outer, inner in ((0, 1), (-1, -2)):
            power = np.nan_to_num(np.log2(np.abs(values[..., outer] / values[..., inner])), posinf=0, neginf=0)
            matters = OUTERMOST * np.abs(values[..., inner]) > 1e-9 * (np.abs(values) @ self.share)
            shortfall = np.where(matters, np.where(power < 0.995, 1 - power, np.nan), 1)
            total = total + OUTERMOST * values[..., inner] / shortfall
        return total


class Moments:
    """The mean, then the central moments."""

    noun = "moment"
    names = ("mean", "variance", "skewness", "kurtosis")
    _latest: Points | None = None

    def _points(self, model: Model, at: At) -> Points:
        self._latest = Points.of(model, at, self._latest)
        return self._latest

    def of_sample(self, points: Points, count: float, most: int) -> Array:
        """The first `most`, dividing by n."""
        rough = points.share @ points.x
        mean = rough + points.share @ (points.x - rough)
        deviation = points.x - mean
        values, power = [mean], points.share * deviation
        for _ in range(1, most):
            values.append(power @ deviation)
            power *= deviation
        return np.array(values)

    def of_model(self, model: Model, at: At, most: int) -> Array:
        """The first `most`, from the family's own formulas as far as they go."""
        if (exact := model.moments(at)) is not None and most <= 2:
            return np.array(exact, float)
        values = self.of_points(self._points(model, at), most)
        if exact is not None:
            values[:2] = exact
        return values

    def of_points(self, points: Points, most: int) -> Array:
        """The first `most` of a distribution; NaN for those that diverge."""
        middle = points.x[points.levels.searchsorted(0.5).clip(max=len(points.x) - 1)]
        mean = middle + points.mean(points.x - middle)
        return np.r_[mean, points.mean(np.vander(points.x - mean, most + 1, increasing=True).T[2:])]

    def unit(self, values: Array) -> float:
        """A spread in the units of the data."""
        return np.sqrt(values[1])

    def ratios(self, values: Array) -> Array:
        """The third and later ones, free of units."""
        return values[2:] / self.unit(values) ** np.arange(3, len(values) + 1)

    def influence(self, points: Points, most: int) -> Array:
        """How much each point moves each statistic: (most, points)."""
        values = self.of_points(points, most)
        deviation, central = points.x - values[0], np.r_[1.0, 0.0, values[1:]]
        higher = [deviation**r - central[r] - r * central[r - 1] * deviation for r in range(2, most + 1)]
        return np.array([deviation, *higher])


class LMoments(Moments):
    """Averages of the quantile function against shifted Legendre polynomials."""

    noun = "L-moment"
    names = ("mean", "L-scale", "L-skewness", "L-kurtosis")

    def of_sample(self, points: Points, count: float, most: int) -> Array:
        """The unbiased estimates, from probability-weighted moments. A weight counts as that many rows."""
        count = max(count, len(points.x))  # the correction for bias means nothing for less than a whole row
        reached, mean = np.r_[0, points.share.cumsum()] * count, points.share @ points.x
        deviation, falling, weighted = points.x - mean, np.ones(len(reached)), []
        for r in range(most):
            falling *= (reached - r) / (count - r)
            weighted.append(np.diff(falling) @ deviation / (r + 1))
        higher = [
            sum((-1) ** (r - k) * comb(r, k) * comb(r + k, k) * weighted[k] for k in range(r + 1))
            for r in range(1, most)
        ]
        return np.array([mean, *higher])

    def of_model(self, model: Model, at: At, most: int) -> Array:
        return self.of_points(self._points(model, at), most)

    def of_points(self, points: Points, most: int) -> Array:
        mean = super().of_points(points, 1)[0]
        if points.smooth:
            factors = np.polynomial.legendre.legvander(2 * LEVELS - 1, most - 1).T[1:]
            return np.r_[mean, points.mean(factors * (points.x - mean))]
        reached = np.r_[0, points.share.cumsum()]
        return np.array([mean, *(np.diff(_shifted(r).integ()(reached)) @ (points.x - mean) for r in range(1, most))])

    def unit(self, values: Array) -> float:
        return values[1]

    def ratios(self, values: Array) -> Array:
        return values[2:] / values[1]

    def influence(self, points: Points, most: int) -> Array:
        between = (LEVELS[1:] + LEVELS[:-1]) / 2 if points.smooth else points.share.cumsum()[:-1]
        rises = np.array([np.r_[0, _shifted(r)(between) * np.diff(points.x)] for r in range(most)])
        # Adding outward from the middle keeps a huge tail from swamping the rest.
        half = len(between) // 2 + 1
        totals = np.c_[
            -rises[:, half - 1 : 0 : -1].cumsum(axis=1)[:, ::-1], np.zeros(most), rises[:, half:].cumsum(axis=1)
        ]
        return totals - points.mean(totals)[:, None]


def _shifted(degree: int) -> Legendre:
    return Legendre.basis(degree, domain=[0, 1])
