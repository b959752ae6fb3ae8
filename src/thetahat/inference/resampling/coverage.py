"""Whether profile intervals hold the truth, for a whole batch of fits and without finding their ends."""

from collections.abc import Mapping
from typing import cast

import numpy as np

from thetahat.aliases import Array
from thetahat.inference.intervals.ends import NO_EVENTS
from thetahat.inference.intervals.methods import cutoff
from thetahat.objective.terms.rows import Rows
from thetahat.search.solve import model_search, solve
from thetahat.search.verdict.outcomes import Outcomes


def covered(outcomes: Outcomes, truth: Mapping[str, float], level: float) -> Array:
    """(members, names): 1 where the interval holds the truth, 0 where not, and NaN where there is no interval.

    An interval holds a value just when fixing the parameter there costs less than the cutoff.
    """
    problem, rows = outcomes.problem, cast(Rows, outcomes.problem.likelihood)
    result = np.full((problem.count, len(problem.parameters.names)), np.nan)
    usable = outcomes.found() & ~np.broadcast_to(outcomes.irregular[0], problem.count)
    for place, name in enumerate(problem.parameters.names):
        model = rows.model(**{name: truth[name]})
        loss = outcomes.value - solve(model_search(model, rows.sample).problem).heights()
        end = rows.model.pinned.get(name)
        if end:
            ruled_out = truth[name] > rows.sample.low if end == "low" else truth[name] < rows.sample.high
            loss = np.where(ruled_out, np.inf, loss)
        degrees = np.where(outcomes.certain(), NO_EVENTS, 2 if end else 1)
        result[:, place] = np.where(usable, loss <= cutoff(level, degrees), np.nan)
    return result
