"""Where a value may lie, and the link that maps that range onto the real line."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import scipy

from thetahat.aliases import Real
from thetahat.errors import DataError
from thetahat.kernels import ops


@dataclass(frozen=True)
class Link:
    """A one-to-one map to the real line. `inverse` can be traced."""

    name: str
    forward: Callable[[Real], Real] = field(compare=False)
    inverse: Callable[[Real], Real] = field(compare=False)

    def __reduce__(self) -> tuple[Callable[[str], Link], tuple[str]]:
        return _link_named, (self.name,)


LINKS = {
    link.name: link
    for link in (
        Link("identity", lambda value: value, lambda eta: eta),
        Link("log", np.log, ops.exp),
        Link("logit", ops.logit, ops.expit),
        Link("probit", lambda p: scipy.special.ndtri(p), ops.ndtr),
        Link("cloglog", lambda p: np.log(-np.log1p(-p)), ops.cexpexp),
    )
}


def _link_named(name: str) -> Link:
    return LINKS[name]


@dataclass(frozen=True)
class Domain:
    """A range of values. It validates input, words the rule in an error and picks the default link.

    `role` says how a parameter follows the data: a "location" moves with it, a "scale" is in its
    units, a "shape" is neither, and "data" is never estimated.
    """

    low: float
    high: float
    has_low: bool = False
    has_high: bool = False
    whole: bool = False
    role: Literal["location", "scale", "shape", "data"] = "shape"

    def contains(self, value: Real) -> Real:
        """Whether each value lies in the range. NaN never does."""
        above = value >= self.low if self.has_low else value > self.low
        inside = above & (value <= self.high if self.has_high else value < self.high)
        return inside & (np.floor(value) == value) if self.whole else inside

    @property
    def rule(self) -> str:
        """The range in words, to follow "must be"."""
        limits = [
            f"{words[closed]} {end:g}"
            for end, closed, words in (
                (self.low, self.has_low, ("above", "at least")),
                (self.high, self.has_high, ("below", "at most")),
            )
            if np.isfinite(end)
        ]
        noun = "a whole number" if self.whole else "a number" if self.has_high else "a finite number"
        return f"{noun}, {' and '.join(limits)}" if limits else noun

    @property
    def link(self) -> Link:
        """Identity for the real line, log for a half line, logit for an interval."""
        low, high = self.low, self.high
        if name := {(-np.inf, np.inf): "identity", (0, np.inf): "log", (0, 1): "logit"}.get((low, high)):
            return LINKS[name]
        if high == np.inf:
            return Link(f"log above {low!r}", lambda v: np.log(v - low), lambda eta: low + ops.exp(eta))
        if low == -np.inf:
            return Link(f"log below {high!r}", lambda v: -np.log(high - v), lambda eta: high - ops.exp(-eta))
        return Link(
            f"logit on ({low!r}, {high!r})",
            lambda v: np.log(v - low) - np.log(high - v),
            lambda eta: low + (high - low) * ops.expit(eta),
        )


def interval(low: float, high: float) -> Domain:
    """The open interval from `low` to `high`; either may be infinite."""
    if not low < high:
        raise DataError(f"interval({low}, {high}) is empty: the first end must be below the second.")
    return Domain(float(low), float(high))


real = Domain(-np.inf, np.inf)
positive = Domain(0, np.inf)
unit = Domain(0, 1)
nonnegative = Domain(0, np.inf, has_low=True)
probability = Domain(0, 1, has_low=True, has_high=True)
counts = Domain(0, np.inf, has_low=True, whole=True)
counts_from_one = Domain(1, np.inf, has_low=True, whole=True)
location = Domain(-np.inf, np.inf, role="location")
scale = Domain(0, np.inf, role="scale")
