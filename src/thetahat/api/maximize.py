"""`maximize`: the estimate for a log-likelihood that the user wrote."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import as_floats, require_whole_number, show
from thetahat.errors import DataError, require_choice
from thetahat.families import domains
from thetahat.families.custom.family import argument_names, require_domain
from thetahat.families.custom.function import name_of
from thetahat.families.domains import Domain
from thetahat.inference.fit import Fit
from thetahat.inference.origin import Options
from thetahat.inference.result import fit_from
from thetahat.objective.terms.function import FunctionLikelihood
from thetahat.objective.terms.term import unpack
from thetahat.search.plans.function import function_problem
from thetahat.search.solve import solve
from thetahat.search.verdict.noise import retreat_from_noise
from thetahat.search.verdict.outcomes import DRIFTED, PEAK, Outcomes

LEVEL = 1e-3  # a curvature, in the units of the start, below which a peak may be only a slope lost in rounding


@np.errstate(all="ignore")
def maximize(
    loglik: Callable[..., Any],
    start: Mapping[str, float],
    bounds: Mapping[str, Any] | None = None,
    *,
    fixed: Mapping[str, Any] | None = None,
    prior: Any = None,
    nobs: int | None = None,
    solver: str = "auto",
) -> Fit:
    """Maximise any log-likelihood, or say why it has no maximum.

    Args:
        loglik: a function of the parameters, by name, that gives each row's log-likelihood or their sum.
        start: a value for each parameter to estimate.
        bounds: the range of some parameters: `th.positive`, `th.unit` or `th.interval(a, b)`.
        fixed: values at which to hold some parameters.
        prior: a distribution for each of some parameters, for the posterior mode.
        nobs: the number of observations, for the BIC of a function that gives only the sum.
        solver: "auto", "newton", "bfgs", "gradient" or "grid".
    """
    free, ranges, held = read_parameters(loglik, 0, start, bounds, fixed)
    own = FunctionLikelihood(loglik, free, ranges, held)
    if not own.traced:  # a trace that agrees has shown already that the function is not random
        own.verify()
    count = require_whole_number(nobs, "nobs", 1) if nobs is not None else int(own.rows[0]) if own.by_row else np.nan
    fit = _fit(own, Options(prior=prior, solver=solver, start=free), count)
    if not own.by_row:
        return fit
    inside = {name: value for name, value in fit.params.items() if ranges[name].contains(value)}
    return replace(fit, reweighted=partial(_reweighted, own, free | inside, fit.options))


@np.errstate(all="ignore")
def _reweighted(own: FunctionLikelihood, start: dict[str, float], options: Options, weights: Array) -> Fit:
    """The fit with each row counted this many times, for the bootstrap."""
    return _fit(FunctionLikelihood(own.function, start, own.ranges, own.fixed, weights=weights), options, len(weights))


def _fit(own: FunctionLikelihood, options: Options, nobs: float) -> Fit:
    problem = function_problem(own)
    if options.prior is not None:
        from thetahat.search.plans.prior import penalise

        problem = penalise(problem, options.prior)
    outcomes = solve(problem, options.solver)
    if own.traced and not _is_confirmed(own, outcomes):
        start = dict(zip(own.names, own.start.tolist(), strict=True))
        plain = FunctionLikelihood(own.function, start, own.ranges, own.fixed, weights=own.weights, may_trace=False)
        return _fit(plain, options, nobs)
    if outcomes.kind[0] == DRIFTED:
        # Noise in the function can tilt the last step, but a parameter that stayed near its start is at no edge.
        travelled = np.where(own.linear, 0.0, np.abs(outcomes.theta - own.first))
        outcomes.heading = np.where(travelled < 0.1 * travelled.max(), 0.0, outcomes.heading)
    if not own.traced:
        retreat_from_noise(outcomes)
    return fit_from(
        outcomes,
        0,
        ("The function gives only a sum, so nobs and BIC are unknown; nobs= gives them.",) * bool(np.isnan(nobs)),
        nobs=nobs,
        method="mle" if options.prior is None else "map",
        options=options,
        fixed=own.fixed,
    )


def _is_confirmed(own: FunctionLikelihood, outcomes: Outcomes) -> bool:
    """Whether a trace has led to a peak at which the function agrees with it.

    Towards an edge a formula loses its digits, and there only the function itself can say what it does.
    """
    if outcomes.kind[0] != PEAK:
        return False
    unit = outcomes.problem.units(own.first[None], np.zeros(1, int))[0]
    if not np.linalg.eigvalsh(-unpack(outcomes.sums[0], own.size)[2] * np.outer(unit, unit))[0] > LEVEL:
        return False
    retreat_from_noise(outcomes)
    return outcomes.kind[0] == PEAK and own.adds_up_to(own.terms(*outcomes.theta[0]), outcomes.loglik()[0])


def read_parameters(
    function: Any, skip: int, start: Any, bounds: Any, fixed: Any
) -> tuple[dict[str, float], dict[str, Domain], dict[str, Any]]:
    """The checked start and range of each parameter to estimate, in the function's order, and the fixed values."""
    bounds, fixed = {} if bounds is None else bounds, {} if fixed is None else fixed
    for label, given in (("start", start), ("bounds", bounds), ("fixed", fixed)):
        if not isinstance(given, Mapping):
            raise DataError(f"{label} is {given!r:.60}, but must be a dict with the parameters' names as its keys.")
    names = argument_names(function, skip, [*start, *(name for name in fixed if name not in start)])
    for name in (*start, *bounds, *fixed):
        require_choice(f"parameter of {name_of(function)}", name, names)
    if lacking := [name for name in names if name not in start and name not in fixed]:
        raise DataError(f"There is no start for {', '.join(lacking)}. Give a value in start=, or hold it with fixed=.")
    ranges = {name: _as_domain(name, bounds.get(name, domains.real)) for name in names}
    free = {}
    for name, domain in ranges.items():
        if name in fixed:
            if name in bounds and not np.all((domain.low <= (v := as_floats(fixed[name], name))) & (v <= domain.high)):
                raise DataError(f"fixed gives {name} the value {show(fixed[name])}, but it must be {domain.rule}.")
            continue
        value = as_floats(start[name], f"The start of {name}")
        if value.ndim or not domain.low < value < domain.high:
            raise DataError(f"start gives {name} the value {show(start[name])}, but it must be {domain.rule}.")
        free[name] = float(value)
    return free, ranges, dict(fixed)


def _as_domain(name: str, bound: Any) -> Domain:
    if isinstance(bound, tuple | list) and len(bound) == 2:
        low, high = bound
        return domains.interval(-np.inf if low is None else low, np.inf if high is None else high)
    require_domain(name, bound)
    return domains.interval(bound.low, bound.high)
