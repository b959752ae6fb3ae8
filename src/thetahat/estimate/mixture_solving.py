"""What the search of a mixture adds to the verdict: the order of the components, and the path of plain EM."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from thetahat.estimate.climb import climb
from thetahat.estimate.em import plain_em
from thetahat.estimate.mixture import MixtureLikelihood
from thetahat.estimate.newton import grain
from thetahat.estimate.outcomes import DRIFTED, PEAK, Outcomes
from thetahat.estimate.verdict import search
from thetahat.estimate.wrapped import Wrapped


def labelled(problem: Wrapped, mixture: MixtureLikelihood) -> tuple[int, ...]:
    """The `labels` of a mixture that has a prior, or none if every component can take the place of any other."""
    k, kinds = mixture.mixture.k, mixture.kinds
    if len(set(kinds)) == k or problem.refusals():
        return tuple(range(k))  # unlike components may become alike in a limit
    # Two points, since components may coincide at one, or the prior may rule one out.
    theta, which = (
        np.vstack([mixture.locate(mixture.plain_guess), problem.starts()[0]]),
        np.tile(np.arange(problem.count), 2),
    )
    height, labels = problem.evaluate(theta, which)[:, 0], list(range(k))
    for i, j in combinations(range(k), 2):
        if kinds[i] == kinds[j] and labels[j] == j and labels[i] == i:
            order = np.tile(np.arange(k), (len(theta), 1))
            order[:, [i, j]] = j, i
            swapped = problem.evaluate(mixture.permuted(theta, order), which)[:, 0]
            if np.allclose(swapped, height, rtol=1e-12, atol=1e-8, equal_nan=True):
                labels[j] = i
    return tuple(labels) if len(set(labels)) > 1 else ()


def in_order(found: Outcomes) -> Outcomes:
    """The same outcomes with like components ordered by median, at the edges too, in case a climb has swapped two."""
    mixture = found.problem.base if isinstance(found.problem, Wrapped) else found.problem
    for _, limit in found.limits:
        in_order(limit)
    members = np.flatnonzero((found.kind == PEAK) | (found.kind == DRIFTED))
    if not (isinstance(mixture, MixtureLikelihood) and len(members) and mixture.size):
        return found
    if ((order := mixture.order(found.theta[members], members)) != np.arange(mixture.mixture.k)).any():
        path = found.path()
        moved = Outcomes.at(found.problem.subset(members), mixture.permuted(found.theta[members], order))
        moved.kind, moved.status = found.kind[members], found.status[members]
        moved.heading = mixture.permuted(found.heading[members], order)
        found.update(members, moved)
        found.earlier = [(mixture.permuted(point[None], order)[0], value) for point, value in path]
    return found


def by_plain_em(problem: MixtureLikelihood) -> Outcomes:
    """The outcomes, with a lone problem's history that of plain EM to the best peak, which Newton's method confirms."""
    best = in_order(search(problem))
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
    rising = [(problem.permuted(point[None], order)[0], value) for point, value in path if value < best.value[0]]
    best.source, best.earlier = None, [*rising, (best.theta[0], float(best.value[0]))]
    return best
