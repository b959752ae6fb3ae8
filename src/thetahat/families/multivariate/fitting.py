"""What a family of rows declares for its fit: coordinates with their derivatives, and statistics for EM."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from thetahat.aliases import Array

Arrays = Mapping[str, Array]
FLOOR = 1e-13  # of a variance, against the whole sample's: rounding hides anything smaller


class Block:
    """`size` coordinates for the parameters in `free`. Rows are (columns, rows); `view` prepares them.

    The coordinates are zero at an anchor, a good guess, and the curvature there is of the order of one for each row,
    so the units and correlations of the data cannot spoil Newton's method.
    """

    size: int
    free: list[str]
    constant = 0.0  # of the log density at the anchor: greater for a narrower component

    def __init__(self, anchor: Arrays, fixed: Collection[str]) -> None:
        raise NotImplementedError

    def values(self, theta: Array) -> dict[str, Array]:
        """Every parameter, fixed ones too."""
        raise NotImplementedError

    def locate(self, values: Arrays) -> Array:
        """The inverse of `values`."""
        raise NotImplementedError

    def jacobian(self, theta: Array) -> Array:
        """The derivatives of the free parameters, flattened, in the coordinates."""
        raise NotImplementedError

    def view(self, theta: Array, x: Array) -> tuple[Array, Array]:
        """What `scores` and `totals` need of some rows, and each row's log density."""
        raise NotImplementedError

    def scores(self, theta: Array, view: Array) -> Array:
        """Each row's gradient, (size, rows)."""
        raise NotImplementedError

    def features(self, view: Array, scale: Array) -> Array:
        """What the scores are linear in, the first being one, all times each row's `scale`."""
        return np.vstack([scale, view * scale])

    def loadings(self, theta: Array, host: Any, count: int) -> Array:
        """The matrix that takes `count` features of the `host` block's view to this block's scores."""
        return self.scores(theta, np.eye(count - 1, count, 1))

    def moments(self, view: Array, weights: Array) -> Array:
        """The weighted sums on which `totals` depends."""
        return view @ weights

    def totals(self, theta: Array, moments: Array) -> tuple[Array, Array]:
        """The gradient and Hessian of a weighted sum of log densities."""
        raise NotImplementedError


class Statistics:
    """One sample as an exponential family sees it, so that a step of EM is two matrix products.

    A row's log density is its `features`, of which the first is one, times a component's `natural` parameters.
    `givens` has each component's fixed values. Making the statistics raises if no estimate can exist.
    """

    shrinks: Array = np.zeros(1, bool)  # which components can make the likelihood infinite by closing in on some rows
    base = 0.0  # the part of the log-likelihood that the features leave out

    def __init__(self, givens: Sequence[Arrays], x: Array, weights: Array, labels: Sequence[str]) -> None:
        raise NotImplementedError

    @staticmethod
    def count(columns: int) -> int:
        """How many values a component has."""
        return columns

    def points(self, x: Array) -> Array:
        """The rows in a space in which to look for clusters."""
        return x

    def features(self, x: Array) -> Array:
        """The features of some rows, (features, rows)."""
        raise NotImplementedError

    def estimate(self, means: Array, given: Arrays) -> Any:
        """The M step from the features' `means`: a component for each run, in a form that the methods below take."""
        raise NotImplementedError

    def natural(self, component: Any) -> Array:
        """The natural parameters, (runs, features)."""
        raise NotImplementedError

    def values(self, component: Any) -> dict[str, Array]:
        """The named parameters, each with runs along its first axis."""
        raise NotImplementedError

    def spiked(self, components: Sequence[Any], counts: Array) -> Array:
        """For each run, whether a component has shrunk onto its rows. `counts` is (runs, components)."""
        return np.zeros(len(counts), bool)
