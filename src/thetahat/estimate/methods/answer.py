"""What an estimator other than maximum likelihood gives, and what it asks of the data."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError, NoMaximum
from thetahat.estimate.likelihood import Likelihood
from thetahat.families.model import Model


@dataclass(frozen=True)
class Answer:
    """Estimates and their covariance, in the order of the problem's names.

    `theta` is where they lie in the likelihood's coordinates, if they do. Otherwise `dist` is their distribution.
    """

    values: Array
    cov: Array
    theta: Array | None
    dist: Model | None = None
    notes: tuple[str, ...] = ()
    status: str = "converged"
    rss: float | None = None


def require_plain_sample(problem: Likelihood, method: str) -> None:
    """Refuse a model under which the rows differ, angles, which have no order or mean, and too little data."""
    if varying := [*problem.slots, *problem.layout.column]:
        raise DataError(
            f"method={method!r} needs every row to have the same distribution, but {varying[0]} varies by row. Use "
            "method='mle'."
        )
    if problem.model.name.endswith("von_mises"):
        raise DataError(f"method={method!r} needs values on a line, but these are angles. Use method='mle'.")
    if problem.size > 1 and problem.sample.low[0] == problem.sample.high[0]:
        raise NoMaximum(f"Every value is {problem.sample.low[0]:g}, so there is no spread. Add data that varies.")
    if problem.size > problem.sample.size:
        raise NoMaximum(
            f"{problem.sample.size} values cannot determine {problem.size} parameters. Fix some, or add data."
        )


def weights_of(problem: Likelihood) -> Array:
    """Each row's weight."""
    return problem.sample.columns.get("weights", np.ones(problem.sample.size))
