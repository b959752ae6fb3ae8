"""What an estimator other than maximum likelihood gives, and what it asks of the data."""

from dataclasses import dataclass

from thetahat.aliases import Array
from thetahat.errors import DataError, NoMaximum
from thetahat.families.model import Model
from thetahat.numerics.covariance import Covariance
from thetahat.search.plans.model import ModelSearch


@dataclass(frozen=True)
class Answer:
    """Estimates and their covariance, in the order of the problem's names.

    `theta` is where they lie in the likelihood's coordinates, if they do. Otherwise `dist` is their distribution.
    """

    values: Array
    cov: Array | Covariance
    theta: Array | None
    dist: Model | None = None
    notes: tuple[str, ...] = ()
    status: str = "converged"
    rss: float | None = None


def require_plain_sample(search: ModelSearch, method: str) -> None:
    """Refuse a model under which the rows differ, angles, which have no order or mean, and too little data."""
    if varying := search.parameters.by_row:
        raise DataError(
            f"method={method!r} needs every row to have the same distribution, but {varying[0]} varies by row. Use "
            "method='mle'."
        )
    if search.hints.tidy:
        raise DataError(f"method={method!r} needs values on a line, but these are angles. Use method='mle'.")
    if search.size > 1 and search.sample.low[0] == search.sample.high[0]:
        raise NoMaximum(f"Every value is {search.sample.low[0]:g}, so there is no spread. Add data that varies.")
    if search.size > search.sample.size:
        raise NoMaximum(
            f"{search.sample.size} values cannot determine {search.size} parameters. Fix some, or add data."
        )
