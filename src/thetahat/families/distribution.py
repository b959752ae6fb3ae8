"""What every model has, whether its values are numbers, rows or labels."""

import copy
from collections.abc import Hashable, Mapping
from typing import Any, Self

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.families.domains import Domain
from thetahat.families.hints import At


class Distribution:
    """A family with some of its parameters `given`. With all of them, it has the methods below."""

    name: str
    density: str = ""  # the parameterisation, for people
    parameters: Mapping[str, Domain]
    dimensions: Mapping[str, int] = {}  # of each parameter that is an array
    given: dict[str, Any]
    links: Mapping[str, str] = {}

    @property
    def key(self) -> Hashable:
        """Equal for models whose formulas are the same, whatever their values."""
        raise NotImplementedError

    @property
    def discrete(self) -> bool:
        """Whether the values are whole numbers or labels."""
        raise NotImplementedError

    @property
    def at(self) -> At:
        """The parameters' values. The model must have no holes."""
        raise NotImplementedError

    def __call__(self, **values: Any) -> Self:
        """A copy with these parameters set; None makes one a hole again."""
        raise NotImplementedError

    def replaced(self, given: Mapping[str, Any], links: Mapping[str, str] | None = None) -> Self:
        """A copy with exactly these values, unchecked."""
        model = copy.copy(self)
        model.given, model.links = dict(given), dict(self.links if links is None else links)
        return model

    def logpdf(self, x: Any) -> Real:
        """The log of the density; for counts and labels, of the probability."""
        raise NotImplementedError

    def pdf(self, x: Any) -> Real:
        """The density; for counts and labels, the probability."""
        with np.errstate(all="ignore"):
            return np.exp(self.logpdf(x))

    def logcdf(self, x: Any) -> Real:
        """log P(Y <= x), accurate far into the tail."""
        raise NotImplementedError

    def logsf(self, x: Any) -> Real:
        """log P(Y > x), accurate far into the tail."""
        raise NotImplementedError

    def cdf(self, x: Any) -> Real:
        """P(Y <= x)."""
        with np.errstate(all="ignore"):
            return np.exp(self.logcdf(x))

    def sf(self, x: Any) -> Real:
        """P(Y > x)."""
        with np.errstate(all="ignore"):
            return np.exp(self.logsf(x))

    def hazard(self, x: Any) -> Real:
        """The density over the chance of reaching x; for counts, P(Y = x) / P(Y >= x)."""
        raise NotImplementedError

    def quantile(self, q: Any) -> Real:
        """The smallest value with probability at least q at or below it."""
        raise NotImplementedError

    def sample(self, n: int | None = None, seed: Any = None) -> Array:
        """`n` random values, or one."""
        raise NotImplementedError

    def mean(self) -> Real:
        """The mean."""
        raise NotImplementedError

    def var(self) -> Real:
        """The variance."""
        raise NotImplementedError

    def loglik(self, y: Any) -> float:
        """The log-likelihood of a sample."""
        return float(np.sum(self.logpdf(y)))

    def to_scipy(self) -> Any:
        """The same distribution as a frozen `scipy.stats` one."""
        raise NotImplementedError
