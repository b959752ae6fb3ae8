"""From the solver's coordinates to the values that a fit reports."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from thetahat.aliases import Array, Sparse
from thetahat.families.domains import Domain
from thetahat.families.links import Scale


class Parameters:
    """Named values as functions of `size` coordinates. A simplex has one name more than it has coordinates."""

    names: Sequence[str]
    domains: Sequence[Domain]
    size: int
    levels = 0  # how many coordinates, at the end, are the levels of a factor; their Hessian is diagonal
    held: Mapping[str, Array] = {}  # values that are held still for each member, beyond what a model gives
    coefficients: frozenset[str] = frozenset()  # the names that belong to a formula
    angles: Sequence[str] = ()  # the names that are reported within one turn, although their coordinates go on

    @property
    def curved(self) -> int:
        """How many coordinates, from the first, the values are not linear in."""
        return self.size

    @property
    def empty(self) -> Array:
        """Which names are probabilities at zero, and so have no coordinate."""
        return np.zeros(len(self.names), bool)

    def report(self, theta: Array, which: Array) -> tuple[Array, Array]:
        """The named values for each row, and their Jacobian in the coordinates."""
        raise NotImplementedError

    def named(self, theta: Array, which: Array) -> Array:
        """The named values alone."""
        return self.report(theta, which)[0]

    def jacobian(self, theta: Array, member: int) -> Array | Sparse:
        """The Jacobian at one point. It is sparse if there are `levels`."""
        return self.report(theta[None], np.array([member]))[1][0]


class LinkedParameters(Parameters):
    """Values that each have a coordinate of their own, through the link of their range."""

    def __init__(self, ranges: Mapping[str, Domain]) -> None:
        self.names, self.domains, self.size = list(ranges), list(ranges.values()), len(ranges)
        self.scale = Scale.of(self.domains)
        self.linear = np.isinf(self.scale.low) & np.isinf(self.scale.high)

    def report(self, theta: Array, which: Array) -> tuple[Array, Array]:
        slopes = np.exp(self.scale.log_slope(theta))
        return self.scale.inverse(theta), np.where(np.eye(self.size, dtype=bool), slopes[:, None], 0.0)
