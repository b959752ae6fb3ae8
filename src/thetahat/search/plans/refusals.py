"""What can be seen to have no estimate before any search."""

import numpy as np

from thetahat.data.arrays import show
from thetahat.data.sample import Sample
from thetahat.errors import DataError, Error, NoMaximum
from thetahat.families.model import Model
from thetahat.objective.layout import Layout

MOST_MAGNITUDE = 1e60  # second derivatives hold the fourth power of a scale


def check_model(layout: Layout, sample: Sample) -> None:
    """Raise if the model cannot be fitted as it is laid out, or not in these units."""
    model = layout.model
    for name in layout.regressed:
        if name in model.pinned:
            raise DataError(f"{name} is an end of the support of {model.name}, so it cannot have a formula.")
    if sample.count == 1 and any(layout.located):
        size = max(abs(sample.low[0]), abs(sample.high[0]))
        if 0 < size < 1 / MOST_MAGNITUDE or MOST_MAGNITUDE < size < np.inf:
            raise DataError(
                f"The data's largest value is {size:.3g} in size; {model.name} takes sizes from "
                f"{1 / MOST_MAGNITUDE:g} to {MOST_MAGNITUDE:g}. Change the units."
            )


def without_spread(model: Model, sample: Sample) -> dict[int, Error]:
    """The groups that one point, finite or not, explains perfectly, so that two parameters have no estimate."""
    refused: dict[int, Error] = {}
    for member in (sample.low >= sample.high).nonzero()[0].tolist():
        low, high = sample.low[member], sample.high[member]
        if low == np.inf or high == -np.inf:
            cause = "Every row is censored on the same side, with no failure or detection among them"
        elif model.discrete:
            continue
        elif sample.censored:
            cause = f"Every row is consistent with the single value {show(high)}, onto which the distribution shrinks"
        else:
            rows = "There is only one value," if sample.sizes[member] == 1 else "The data is constant: every value is"
            cause = f"{rows} {show(low)}, onto which the distribution shrinks"
        refused[member] = NoMaximum(
            f"{cause}, so {model.name} has no maximum likelihood estimate. Fix all parameters but one, give a "
            "prior, or add data that varies."
        )
    return refused
