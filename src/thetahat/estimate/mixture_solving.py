"""What the search of a mixture adds to the verdict: the order of the components, and the path of plain EM."""

from __future__ import annotations

import numpy as np

from thetahat.estimate.climb import climb
from thetahat.estimate.em import plain_em
from thetahat.estimate.mixture import MixtureLikelihood
from thetahat.estimate.newton import grain
from thetahat.estimate.outcomes import PEAK, Outcomes
from thetahat.estimate.verdict import search


def in_order(problem: MixtureLikelihood, found: Outcomes) -> Outcomes:
    """The same outcomes with like components ordered by median, in case a climb has swapped two."""
    members = np.flatnonzero(found.kind == PEAK)
    if len(members) and ((order := problem.order(found.theta[members], members)) != np.arange(problem.mixture.k)).any():
        path, theta = found.path(), problem.permuted(found.theta[members], members, order)
        found.update(members, Outcomes.at(problem.subset(members), theta))
        found.earlier = [(problem.permuted(point[None], members, order)[0], value) for point, value in path]
    return found


def by_plain_em(problem: MixtureLikelihood) -> Outcomes:
    """The outcomes, with a lone problem's history that of plain EM to the best peak, which Newton's method confirms."""
    best = in_order(problem, search(problem))
    if problem.count > 1 or best.kind[0] != PEAK or not problem.size:
        return best
    only = np.zeros(1, np.int64)
    for start in (
        problem.raw_starts[0, 0] if problem.guess else problem.locate(problem.plain_guess)[0],
        problem.starts()[0, 0],
    ):
        path = plain_em(problem, start)
        end = climb(problem, path[-1][0][None, None])
        if abs(end.sums[0, 0] - best.value[0]) < 1e-6 * grain(problem):
            break
    order = problem.order(end.theta, only)
    rising = [(problem.permuted(point[None], only, order)[0], value) for point, value in path if value < best.value[0]]
    best.source, best.earlier = None, [*rising, (best.theta[0], float(best.value[0]))]
    return best
