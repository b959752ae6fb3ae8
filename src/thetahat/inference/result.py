"""Turn the outcome of a search into a `Fit`, or raise the reason that there is none."""

from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.inference.fit import Fit
from thetahat.objective.problem import Problem
from thetahat.search.verdict.outcomes import AT_LIMIT, PEAK, Outcomes
from thetahat.text import listed


def fit_from(outcomes: Outcomes, member: int = 0, notes: tuple[str, ...] = (), **fields: Any) -> Fit:
    """The fit of one member of a batch. `fields` override the `Fit`'s own."""
    with np.errstate(all="ignore"):
        if outcomes.kind[member] != PEAK and not outcomes.found()[member]:
            raise outcomes.error(member)
        values, cov = outcomes.estimate(member)
        notes = (*notes, *_remarks(outcomes, member))
        loglik = float(outcomes.loglik()[member])
    inner = outcomes.innermost(member)
    status = "converged" if inner.interior()[member] and _is_same_family(inner, outcomes) else "boundary"
    found = {"stored_cov": cov, "loglik": loglik, "status": status, "notes": notes, "outcomes": outcomes}
    return fit_at(outcomes.problem, member, values, **found | fields)


def fit_at(problem: Problem, member: int, values: Array, **fields: Any) -> Fit:
    """The fit with these estimates. `fields` give what the problem does not say, or override it."""
    nobs = float(problem.likelihood.nobs[member])
    known: dict[str, Any] = {
        "family": problem.likelihood.family,
        "params": dict(zip(problem.parameters.names, values.tolist(), strict=True)),
        "nobs": int(nobs) if nobs.is_integer() else nobs,
        "free": problem.size,
        "domains": tuple(problem.parameters.domains),
        "model": problem.likelihood.model,
        "designs": problem.likelihood.designs,
        "member": member,
    }
    return Fit(**known | fields)


def _is_same_family(limit: Outcomes, outcomes: Outcomes) -> bool:
    """Whether a limit is the whole family again, only in other coordinates."""
    inner, outer = limit.problem, outcomes.problem
    return inner.likelihood.family == outer.likelihood.family and inner.size == outer.size


def _remarks(outcomes: Outcomes, member: int) -> list[str]:
    kind, names = outcomes.kind[member], outcomes.problem.parameters.names
    if kind == PEAK and not outcomes.interior()[member]:
        return [
            "The likelihood is highest where the link takes some rows to an end of the parameter's range, so there "
            "are no standard errors."
        ]
    if kind == PEAK:
        if outcomes.is_irregular(member):
            return [f"The usual standard errors do not hold: {outcomes.irregular[1]}. {outcomes.advice_when_irregular}"]
        if not outcomes.estimate(member)[1].diagonal().min(initial=0) >= 0:
            return ["The information here is not positive definite, so there are no standard errors. Use a bootstrap."]
        return []
    values, cov = outcomes.estimate(member)
    edges = listed([f"{n} = {v:.6g}" for n, v, s in zip(names, values, cov.diagonal(), strict=True) if np.isnan(s)])
    if kind != AT_LIMIT:
        return [f"The likelihood is highest at an edge, {edges}, where there is no standard error."]
    edge, limit = outcomes.limits[outcomes.limit[member]]
    if _is_same_family(limit, outcomes):
        return _remarks(limit, member)
    if edge.note:
        return [edge.note]
    if edge.at_data_end:
        return [f"An end of the support lies on the data's own end ({edges}), where there is no standard error."]
    change = f"{outcomes.problem.likelihood.family} becomes {limit.problem.likelihood.family}"
    becomes = f"The likelihood is highest in the limit {edges}, where {change}."
    return [becomes, *(_remarks(limit, member) if limit.kind[member] == PEAK else [])]
