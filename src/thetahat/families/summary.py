"""The view of the data from which a family guesses its starting values."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from thetahat.aliases import Array, Real

TENTHS = np.linspace(0.05, 0.95, 10).tolist()  # quantiles with a tenth of the sample between each and the next


class Summary:
    """A sample, or many side by side: `x` has a row for each value and, for a batch, a column for each sample.

    `share` is each value's share of its sample. The support must reach down to `low` and up to
    `high`, which come from all the data even where `x` is a subsample. `known` holds the parameters
    that are fixed. Statistics are numbers for one sample and vectors for a batch.
    """

    # Whether a regression's trend has been taken out. A limit with a sharp end then cannot be fitted, so a family
    # that has one adds a start close to it.
    detrended = False

    def __init__(
        self,
        x: Array,
        share: Array,
        low: Real,
        high: Real,
        known: Mapping[str, Real],
        even: bool,
        complete: bool = True,
    ) -> None:
        self.x, self.share, self.low, self.high, self.known, self.even = x, share, low, high, known, even
        self.complete = complete  # false where censoring or truncation may hide the most extreme values
        self._sorted: tuple[Array, Array | None] | None = None

    def of(self, x: Array, low: Real = np.nan, high: Real = np.nan) -> Summary:
        """The same rows with other values."""
        return Summary(x, self.share, low, high, self.known, self.even, self.complete)

    def knowing(self, **values: Real) -> Summary:
        """The same sample with more parameters known."""
        same = self.of(self.x, self.low, self.high)
        same.known, same._sorted = {**values, **self.known}, self._sorted
        return same

    def columns(self, which: Array) -> Summary:
        """Some samples of a batch."""
        some = self.of(self.x[:, which], self.low[which], self.high[which])
        some.share = self.share[:, which]
        some.known = {name: value[..., which] if np.ndim(value) else value for name, value in self.known.items()}
        return some

    @property
    def is_plain(self) -> bool:
        """Whether every value is seen and every parameter is free."""
        return self.complete and not self.known

    def logs(self) -> Summary:
        """The logs of the values."""
        return self.of(np.log(self.x))

    def mean(self, values: Array | None = None) -> Real:
        """The weighted mean of the sample, or of other values on its rows."""
        values = self.x if values is None else values
        return self.share.dot(values) if values.ndim == 1 else np.einsum("ij,ij->j", self.share, values)

    def mean_sd(self) -> tuple[Real, Real]:
        """The mean, and the standard deviation with divisor n."""
        mean = self.mean()
        centred = self.x - mean
        return mean, np.sqrt(self.mean(centred * centred))

    def skewness(self) -> Real:
        """The third standardised moment."""
        mean, sd = self.mean_sd()
        z = (self.x - mean) / sd
        return self.mean(z * z * z)

    def _in_order(self) -> tuple[Array, Array | None]:
        """The sorted values and, unless their shares are even, the share at or below each."""
        if self._sorted is None:
            if self.even:
                self._sorted = np.sort(self.x, axis=0), None
            else:
                order = self.x.argsort(axis=0)
                self._sorted = np.take_along_axis(self.x, order, 0), np.take_along_axis(self.share, order, 0).cumsum(0)
        return self._sorted

    def quantile(self, q: float) -> Real:
        """The smallest value with at least this share of the sample at or below it."""
        values, reached = self._in_order()
        if reached is None:
            return values[max(math.ceil((q - 1e-12) * len(values)) - 1, 0)]
        first = np.minimum((reached < q - 1e-12).sum(axis=0, keepdims=True), len(values) - 1)
        return np.take_along_axis(values, first, 0)[0]

    def is_lumpy(self, rows: Real) -> Real:
        """Whether the density jumps between neighbouring tenths of a sample of this many rows, as by a cluster."""
        cuts = np.array([self.quantile(q) for q in TENTHS])
        logs = np.log(cuts[1:] - cuts[:-1])
        rises = logs[1:] - logs[:-1]
        # The outermost tenths may be as wide as they like. Elsewhere a smooth density can treble a width, and
        # chance adds up to three standard errors.
        jump = np.maximum(rises[:-1].max(axis=0), -rises[1:].min(axis=0))
        return ~(jump < np.hypot(1.3, 3 * np.sqrt(20 / np.minimum(rows, len(self.x)))))

    def densest(self, first: float = 0, last: float = 1) -> tuple[Real, Real]:
        """The middle and width of the narrowest sixth of the sample, ties apart, that lies between two quantiles."""
        cuts = np.array([self.quantile(step / 18) for step in range(round(18 * first), round(18 * last) + 1)])
        widths = cuts[3:] - cuts[:-3]
        best = np.where(widths > 0, widths, np.inf).argmin(axis=0, keepdims=True)
        return np.take_along_axis(cuts, best + 1, 0)[0], np.take_along_axis(widths, best, 0)[0]

    def median(self) -> Real:
        """The median: the midpoint, where a range of values would serve."""
        if self.even and self._sorted is None and len(self.x) > 10_000:
            half = len(self.x) // 2
            split = np.partition(self.x, half, axis=0)
            return split[half] if len(self.x) % 2 else (split[:half].max(axis=0) + split[half]) / 2
        return (self.quantile(0.5) + self.quantile(0.5 + 1e-11)) / 2

    def spread(self) -> Real:
        """Half the interquartile range or, where ties make that zero, the standard deviation."""
        half = (self.quantile(0.75) - self.quantile(0.25)) / 2
        return half if (half > 0).all() else np.where(half > 0, half, self.mean_sd()[1])[()]
