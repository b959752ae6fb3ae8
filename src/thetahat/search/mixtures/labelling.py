"""What the search of a mixture adds to the verdict: the order of the components, and the path of plain EM."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from thetahat.objective.problem import Problem, resolution
from thetahat.search.climb import climb
from thetahat.search.mixtures.em import plain_em
from thetahat.search.mixtures.plan import MixtureSearch
from thetahat.search.verdict.outcomes import DRIFTED, PEAK, Outcomes
from thetahat.search.verdict.stages import search


def labelled(problem: Problem, mixture: MixtureSearch) -> tuple[int, ...]:
    """The `labels` of a mixture that has a prior, or none if every component can take the place of any other."""
    k, kinds = mixture.mixture.k, mixture.kinds
    if len(set(kinds)) == k or problem.plan.refusals():
        return tuple(range(k))  # unlike components may become alike in a limit
    # Two points, since components may coincide at one, or the prior may rule one out.
    theta, which = (
        np.vstack([mixture.plain_start(), problem.plan.starts()[0]]),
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
    mixture = found.problem.plan.components
    for _, limit in found.limits:
        in_order(limit)
    members = np.flatnonzero((found.kind == PEAK) | (found.kind == DRIFTED))
    if not (mixture and len(members) and found.problem.size):
        return found
    order = mixture.order(found.theta[members], members)
    if (order != np.arange(order.shape[1])).any():
        path = found.path()
        moved = Outcomes.at(found.problem.subset(members), mixture.permuted(found.theta[members], order))
        moved.kind, moved.status = found.kind[members], found.status[members]
        moved.heading = mixture.permuted(found.heading[members], order)
        found.update(members, moved)
        found.earlier = [(mixture.permuted(point[None], order)[0], value) for point, value in path]
    return found


def by_plain_em(mixture: MixtureSearch) -> Outcomes:
    """The outcomes, with a lone problem's history that of plain EM to the best peak, which Newton's method confirms."""
    problem = mixture.problem
    best = in_order(search(problem))
    if problem.count > 1 or best.kind[0] != PEAK or not problem.size:
        return best
    only = np.zeros(1, np.int64)
    for start in (
        mixture.raw_starts[0, 0] if mixture.guess else mixture.plain_start()[0],
        problem.plan.starts()[0, 0],
    ):
        path = plain_em(mixture, start)
        end = climb(problem, path[-1][0][None, None])
        if abs(end.sums[0, 0] - best.value[0]) < 1e-6 * resolution(problem):
            break
    order = mixture.order(end.theta, only)
    rising = [(mixture.permuted(point[None], order)[0], value) for point, value in path if value < best.value[0]]
    best.source, best.earlier = None, [*rising, (best.theta[0], float(best.value[0]))]
    return best
