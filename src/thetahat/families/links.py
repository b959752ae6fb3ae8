"""The links of many ranges, applied to whole arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.families.domains import Domain


@dataclass(frozen=True)
class Scale:
    """The link of each quantity's range, for a whole array at once."""

    low: Array
    high: Array

    @classmethod
    def of(cls, domains: Sequence[Domain]) -> Scale:
        """The scale of quantities with these domains."""
        return cls(np.array([d.low for d in domains], float), np.array([d.high for d in domains], float))

    @classmethod
    def common(cls, domain: Domain, count: int) -> Scale:
        """The scale of `count` quantities that share a domain."""
        return cls(np.full(count, domain.low, float), np.full(count, domain.high, float))

    @cached_property
    def _is_plain(self) -> bool:
        return bool(((self.low == -np.inf) & (self.high == np.inf)).all())

    @cached_property
    def _is_log(self) -> bool:
        return bool(((self.low == 0) & (self.high == np.inf)).all())

    def forward(self, values: Array, index: Any = ...) -> tuple[Array, Array, Array]:
        """The linked values, and the link's first and second derivatives there."""
        if self._is_plain:
            return values + 0.0, np.ones_like(values), np.zeros_like(values)
        if self._is_log:
            slope = 1 / np.asarray(values)
            return np.log(values), slope, -slope * slope
        low, high = self.low[index], self.high[index]
        has_low, has_high = low > -np.inf, high < np.inf
        above, below = np.where(has_low, values - low, 1.0), np.where(has_high, high - values, 1.0)
        plain, up, down = ~(has_low | has_high), has_low / above, has_high / below
        return np.where(plain, values, np.log(above) - np.log(below)), up + down + plain, down**2 - up**2

    def inverse(self, linked: Array, index: Any = ...) -> Array:
        """The values at these points of the link scale."""
        if self._is_plain or self._is_log:
            return np.exp(linked) if self._is_log else linked + 0.0
        low, high = self.low[index], self.high[index]
        # Each end is approached from itself, which keeps the digits of the distance to it.
        gap = (high - low) / (1 + np.exp(np.abs(linked)))
        from_low = np.where(high < np.inf, np.where(linked < 0, low + gap, high - gap), low + np.exp(linked))
        return np.where(low > -np.inf, from_low, np.where(high < np.inf, high - np.exp(-linked), linked))

    def log_slope(self, linked: Array) -> Array:
        """The log of the derivative of `inverse`."""
        has_low, has_high = self.low > -np.inf, self.high < np.inf
        between = np.log(self.high - self.low) - np.logaddexp(0, linked) - np.logaddexp(0, -linked)
        return np.select([has_low & has_high, has_low, has_high], [between, linked, -linked], 0.0)
