"""The distribution of a label."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import scipy

from thetahat.aliases import Array, Real
from thetahat.data.arrays import as_floats, show
from thetahat.data.labels import encode, label_text
from thetahat.errors import DataError
from thetahat.families import domains
from thetahat.families.hints import At
from thetahat.families.multivariate.joint import SUM_TOLERANCE, Joint, one_draw_cov, require_shares


class Categorical(Joint):
    """Labels of any kind, each with a probability `p_<label>`.

    `p` maps labels to fixed probabilities, as does `p_red=0.5`. `labels` lists every possible
    label; without it, they are those of the data.
    """

    name, discrete = "categorical", True
    density = "p_y"

    def __init__(self, p: Mapping[Any, float] | None = None, labels: Iterable[Any] | None = None, **given: Any) -> None:
        if not isinstance(p, Mapping | None):
            raise DataError(f"p is {p!r}, but must map each label to its probability, as in {{'a': 0.3, 'b': 0.7}}.")
        self.closed = labels is not None
        known = {label_text(label): label for label in (p or {} if labels is None else labels)}
        if not self.closed:
            known = {name[2:]: name[2:] for name in given if name.startswith("p_")} | known
        self.labels = list(known.values())
        self.parameters = {f"p_{text}": domains.probability for text in known}
        super().__init__(**{f"p_{label_text(label)}": value for label, value in (p or {}).items()} | given)
        if sum(self.given.values()) > 1 - SUM_TOLERANCE or (self.closed and len(self.given) == len(known)):
            require_shares(self.given.values(), "The probabilities", True)

    def __call__(self, **values: Any) -> Self:
        return type(self)(labels=self.labels if self.closed else None, **self.given | values)

    def __repr__(self) -> str:
        fixed = {label: self.given[n] for label, n in zip(self.labels, self.parameters, strict=True) if n in self.given}
        arguments = [f"p={fixed}"] * bool(fixed) + [f"labels={self.labels}"] * (len(fixed) < len(self.labels))
        return f"Categorical({', '.join(arguments)})"

    @property
    def p(self) -> Array:
        """The probabilities, in the order of `labels`."""
        at = self.at
        require_shares(self.given.values(), "The probabilities", True)
        return np.array([getattr(at, name) for name in self.parameters])

    def logpdf(self, x: Any) -> Real:
        """The log probability of a label, or of each of many."""
        known, (labels, codes) = dict(zip(self.parameters, self.p, strict=True)), encode(x)
        with np.errstate(all="ignore"):
            return np.log([*(known.get(f"p_{label_text(label)}", 0.0) for label in labels), np.nan])[codes][()]

    def draw(self, rng: np.random.Generator, n: int, at: At) -> Array:
        labels = np.array(self.labels) if len(set(map(type, self.labels))) == 1 else np.array(self.labels, object)
        return labels[rng.choice(len(labels), n, p=self.p / self.p.sum())]

    def _numbers(self) -> Array:
        try:
            return np.array([float(label) for label in self.labels])
        except (TypeError, ValueError):
            raise DataError(
                "These labels are not numbers, so they have no mean, tails or quantiles. Use pdf."
            ) from None

    def mean(self) -> Real:
        """The mean, where the labels are numbers."""
        return self.p @ self._numbers()

    def var(self) -> Real:
        """The variance, where the labels are numbers."""
        return self.p @ (self._numbers() - self.mean()) ** 2

    def cov(self) -> Array:
        """The covariance of the labels' indicators."""
        return one_draw_cov(self.p)

    def to_scipy(self) -> Any:
        """The same distribution as a frozen `scipy.stats` one, where the labels are numbers."""
        return scipy.stats.rv_discrete(values=(self._numbers(), self.p / self.p.sum()))()

    def _mass(self, x: Any, compare: np.ufunc) -> Real:
        values = as_floats(x, "x")
        return np.where(np.isnan(values), np.nan, compare(self._numbers(), values[..., None]) @ self.p)[()]

    def cdf(self, x: Any) -> Real:
        """P(Y <= x), where the labels are numbers."""
        return self._mass(x, np.less_equal)

    def sf(self, x: Any) -> Real:
        """P(Y > x), where the labels are numbers."""
        return self._mass(x, np.greater)

    @np.errstate(all="ignore")
    def logcdf(self, x: Any) -> Real:
        """The log of `cdf`."""
        return np.log(self.cdf(x))

    @np.errstate(all="ignore")
    def logsf(self, x: Any) -> Real:
        """The log of `sf`."""
        return np.log(self.sf(x))

    @np.errstate(all="ignore")
    def hazard(self, x: Any) -> Real:
        """P(Y = x) / P(Y >= x), where the labels are numbers."""
        return self._mass(x, np.equal) / self._mass(x, np.greater_equal)

    def quantile(self, q: Any) -> Real:
        """The smallest label with probability at least q at or below it, where the labels are numbers."""
        levels, numbers = as_floats(q, "q"), np.sort(self._numbers())
        if (wrong := (levels < 0) | (levels > 1)).any():
            raise DataError(f"A quantile needs a probability from 0 to 1, not {show(levels[wrong].flat[0])}.")
        places = np.minimum(self.cdf(numbers).searchsorted(levels - 4e-15), len(numbers) - 1)
        return np.where(np.isnan(levels), np.nan, numbers[places])[()]
