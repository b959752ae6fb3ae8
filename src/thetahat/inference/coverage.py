"""Whether profile intervals hold the truth, for a whole batch of fits and without finding their ends."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.estimate.outcomes import Outcomes
from thetahat.estimate.solve import likelihood_for, solve


def covered(outcomes: Outcomes, truth: Mapping[str, float], level: float) -> Array:
    """(members, names): 1 where the interval holds the truth, 0 where not, and NaN where there is no interval.

    An interval holds a value just when fixing the parameter there costs less than the cutoff.
    """
    problem: Any = outcomes.problem
    result = np.full((problem.count, len(problem.names)), np.nan)
    usable = outcomes.found() & ~np.broadcast_to(outcomes.irregular[0], problem.count)
    for place, name in enumerate(problem.names):
        model = problem.model(**{name: truth[name]})
        loss = outcomes.value - solve(likelihood_for(model, problem.sample)).heights()
        end = problem.model.pinned.get(name)
        if end:
            ruled_out = truth[name] > problem.sample.low if end == "low" else truth[name] < problem.sample.high
            loss = np.where(ruled_out, np.inf, loss)
        result[:, place] = np.where(usable, 2 * loss <= scipy.special.chdtri(2 if end else 1, 1 - level), np.nan)
    return result
