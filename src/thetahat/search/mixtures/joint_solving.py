"""From the ends of EM to the outcome of a multivariate fit, by Newton's method and the verdict."""

from __future__ import annotations

from collections.abc import Mapping
from math import comb
from typing import Any

import numpy as np

from thetahat.errors import DataError, NoMaximum, NotIdentified
from thetahat.models.composites.components import numbered
from thetahat.objective.problem import Problem
from thetahat.objective.terms.joint_rows import SHRINKS, Anchored, JointRows
from thetahat.search.mixtures.empty_component import emptied
from thetahat.search.mixtures.joint_em import JointEM
from thetahat.search.plans.prior import penalise
from thetahat.search.solve import NO_CLOSED_FORM, NO_EM, solve
from thetahat.search.verdict.outcomes import AT_LIMIT, PEAK, REFUSED, Outcomes

SPARE = (
    "The data cannot tell apart the components' weights and parameters: at the maximum, one component is empty or a "
    "copy of another. Use fewer components (th.select_components)."
)
LEVEL = 1e-6  # by which fewer components may fall short of the log-likelihood, and still be as good
MOST_MODES = 6  # orders of the components from which a posterior mode is sought


def solve_joint(em: JointEM, solver: str, start: Mapping[str, Any] | None, seed: int) -> Outcomes:
    """The outcome for rows. Where components can shrink, it is the first of EM's ends that is a proper peak."""
    if solver == "em" and em.k == 1:
        raise DataError(NO_EM.format(em.model.name))
    if solver == "closed_form" and (em.k > 1 or not em.model.closed_form):
        raise DataError(NO_CLOSED_FORM.format(em.model.name))
    verdicts = []
    for path in em.paths(solver, start, seed):
        rows = em.likelihood(path[-1][0])
        problem = rows.problem
        if em.k == 1 and solver in ("auto", "closed_form") and em.components[0].closed_form:
            return Outcomes.at(problem, problem.plan.starts()[0])
        found = solve(problem, "auto" if solver == "em" else solver)
        order = em.order(path[-1][0])
        found.earlier = [
            (rows.parameters.locate(em.estimate(s, order)), value) for s, value in path[:-1]
        ] + found.earlier
        if found.kind[0] == PEAK:
            if not rows.has_spare(found.theta[0]):
                return found
            found.kind[0], found.refused = REFUSED, {0: NotIdentified(SPARE)}
        if not em.statistics.shrinks.any():
            return _with_fewer(em, rows, found, seed)
        verdicts.append(found)
    if not verdicts:
        raise NoMaximum(f"The likelihood of {em.model.name} has no maximum. {SHRINKS}")
    return verdicts[0]


def _with_fewer(em: JointEM, rows: JointRows, found: Outcomes, seed: int) -> Outcomes:
    """The outcome, moved to the edge at which a component has no weight if the likelihood is as high there."""
    if _has_too_few_outcomes(em):
        return found
    height, parts = found.value[0], rows.parameters.estimate(np.zeros(rows.size))[1]
    last_of_kind = {em.kinds[j]: j for j in np.flatnonzero(rows.parameters.moving).tolist()}
    for j in reversed(last_of_kind.values()):
        model = em.model(**numbered({**parts[j], "weight": 0.0}, j))
        limit = solve_joint(JointEM(model, em.x, em.weights, em.labels), "auto", None, seed)
        if limit.heights()[0] > height - LEVEL * em.resolution - 1e-12 * abs(height):
            weights = {name: value for name, value in model.given.items() if name.startswith("weight_")}
            found.limits = [(emptied(found.problem, limit.problem, j, weights), limit)]
            found.kind[0], found.value, found.refused = AT_LIMIT, limit.value, {}
            break
    return found


def _has_too_few_outcomes(em: JointEM) -> bool:
    """Whether counts have fewer possible rows than it takes to tell the parameters apart, whatever the data."""
    if not em.model.discrete:
        return False
    columns, total = len(em.x), int(em.x.sum(axis=0).max())
    free = max(np.isnan(em.fixed).sum() - 1, 0) + (columns - 1) * sum("p" not in c.given for c in em.components)
    return bool(free >= comb(total + columns - 1, columns - 1))


def posterior_mode(rows: Anchored, prior: Any) -> Outcomes:
    """The mode under a prior, from a likelihood's own peak. A prior on one component may suit another of them best."""
    rows, only = rows.opened(np.zeros(rows.parameters.size), barely=False), np.zeros(1, int)
    candidates: dict[float, Problem] = {}
    for anchored in rows.relabelled() if isinstance(rows, JointRows) else [rows]:
        penalised = penalise(anchored.problem, prior)
        belief = penalised.penalties[0].value(np.zeros((1, penalised.size)), only)[0]
        candidates.setdefault(round(np.nan_to_num(belief, nan=-np.inf, neginf=-np.inf), 8), penalised)
    modes = (solve(candidates[belief]) for belief in sorted(candidates, reverse=True)[:MOST_MODES])
    return max(modes, key=lambda found: found.heights()[0])
