"""Counts with more zeros than their family allows."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from thetahat.aliases import Real
from thetahat.errors import DataError
from thetahat.families.composite import Wrapper
from thetahat.families.continuous.far_tails import LOWER
from thetahat.families.domains import probability
from thetahat.families.hints import At, Limit, SearchHints, Values, alone
from thetahat.families.summary import Summary
from thetahat.kernels.ops import log, log1p, log_sum_exp, where


class ZeroInflated(Wrapper):
    """A count that is a structural zero with probability `zero`, and otherwise follows the model."""

    prefix = "zero_inflated"

    def __init__(self, model: Any, zero: Any = None, *, link: Mapping[str, str] | None = None) -> None:
        super().__init__(model, {"zero": probability}, link, zero=zero)
        if not self.inner.discrete or self.inner.support.low != 0:
            raise DataError(
                f"ZeroInflated needs a family of counts from 0 up, such as poisson; {self.inner.name} is not."
            )
        self.density = f"zero [y = 0] + (1 - zero) times that of {self.inner.name}"

    def log_density(self, x: Real, at: At) -> Real:
        drawn = log1p(-at.zero) + self.inner.density_anywhere(x, at)
        return where(x == 0, log_sum_exp(log(at.zero), drawn), drawn)

    def log_lower(self, x: Real, at: At) -> Real:
        return log_sum_exp(log(at.zero), log1p(-at.zero) + self.inner.lower_anywhere(x, at))

    def log_upper(self, x: Real, at: At) -> Real:
        return log1p(-at.zero) + self.inner.upper_anywhere(x, at)

    def ends(self, at: At) -> tuple[Real, Real]:
        return 0.0, self.inner.ends(at)[1]

    def window(self, at: At) -> tuple[Real, Real]:
        return -np.inf, self.inner.window(at)[1]

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], at: At) -> Real:
        return np.where(rng.random(size) < at.zero, 0, self.inner.draw(rng, size, at))

    def moments(self, at: At) -> tuple[Real, Real] | None:
        if (moments := self.inner.moments(at)) is None:
            return None
        return (1 - at.zero) * moments[0], (1 - at.zero) * (moments[1] + at.zero * moments[0] ** 2)

    def adapted(self, hints: SearchHints, inner: SearchHints) -> SearchHints:
        start = partial(_start_at, inner, structural=0.5)
        # The base of a hurdle model cannot give the zeros.
        plain = [] if LOWER in self.parameters else [Limit(self.inner.replaced({}), {"zero": 0.0})]
        return hints._replace(
            start=start,
            starts=partial(alone, start),
            more_starts=lambda y: [_start_at(inner, y, structural) for structural in (0.1, 0.95)],
            limits=lambda: [*plain, *hints.limits()],
        )


def _start_at(inner: SearchHints, y: Summary, structural: float) -> Values:
    """The start for which this share of the zeros is structural."""
    zero = np.maximum(structural * y.mean(1.0 * (y.x == 0)), 1e-3)
    share = y.share * np.where(y.x == 0, 1 - structural, 1)
    return {**inner.start(Summary(y.x, share / share.sum(0), y.low, y.high, y.known, False)), "zero": zero}
