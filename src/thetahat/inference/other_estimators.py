"""The fit for an estimator other than maximum likelihood."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.errors import DataError
from thetahat.estimate.likelihood import Likelihood
from thetahat.estimate.methods.answer import Answer, weights_of
from thetahat.estimate.methods.linear import least_squares, m_estimate
from thetahat.estimate.methods.matching import match
from thetahat.estimate.outcomes import PEAK, Outcomes
from thetahat.estimate.prepare import Prepared
from thetahat.estimate.solve import likelihood_for
from thetahat.families.model import Model
from thetahat.inference.fit import Fit
from thetahat.inference.spacings import spacings

if TYPE_CHECKING:
    from thetahat.inference.pipeline import Options

ESTIMATORS = {
    "moments": match,
    "l_moments": match,
    "spacings": spacings,
    "least_squares": least_squares,
    "huber": m_estimate,
    "bisquare": m_estimate,
}


def fit_by_method(prepared: Prepared, options: Options, notes: tuple[str, ...]) -> Fit:
    """The fit of a sample with one group. Its log-likelihood is the data's at the estimate, which is no maximum."""
    method, sampling = options.method, options.weight_kind == "sampling"
    problem = _checked(prepared, options)
    with np.errstate(all="ignore"):
        answer = ESTIMATORS[method](problem, method, sampling)
        theta = answer.theta if answer.theta is not None else _located(problem, answer)
        outcomes = None if theta is None else Outcomes.at(problem, theta[None])
        if outcomes is not None:
            outcomes.kind[:] = PEAK
        if answer.dist is not None:
            loglik = _loglik(problem, answer.dist)
        else:
            loglik = np.inf if answer.rss == 0 and "sigma" in problem.names else float(outcomes.value[0])  # type: ignore[union-attr]
    if loglik == -np.inf:
        notes = (*notes, "Some of the data lies outside the support of the fitted distribution.")
    extras = {"options": options, "prepared": prepared, "kept": prepared.kept, "table": prepared.table}
    extras |= {"response": prepared.response, "index": prepared.index, "dist": answer.dist, "rss": answer.rss}
    nobs = float(problem.rows[0] if sampling else problem.nobs[0])
    return Fit(
        family=problem.family,
        params=dict(zip(problem.names, answer.values.tolist(), strict=True)),
        cov=answer.cov,
        loglik=loglik,
        nobs=int(nobs) if nobs.is_integer() else nobs,
        free=problem.size,
        status=answer.status,
        notes=(*notes, *answer.notes),
        domains=tuple(problem.domains),
        model=problem.model,
        designs=problem.designs,
        method=method,
        covariance="sandwich" if sampling else "classical" if method == "least_squares" else method,
        outcomes=outcomes,
        extras={name: value for name, value in extras.items() if value is not None or name in ("kept", "table")},
    )


def _loglik(problem: Likelihood, dist: Model) -> float:
    lower = problem.sample.columns["y"]
    upper, logs = problem.sample.columns.get("upper", lower), dist.logpdf(lower)
    if problem.sample.censored:
        logs = np.where(lower == upper, logs, dist.log_between(lower, upper, dist.at))
    return float(weights_of(problem) @ logs)


def _checked(prepared: Prepared, options: Options) -> Likelihood:
    model, sample = prepared.model, prepared.sample
    for unfit, what in (
        (options.prior is not None, "take a prior. Leave out prior=, or use"),
        (options.solver != "auto", f"take solver={options.solver!r}. Leave that out, or use"),
        (sample.censored and options.method != "spacings", "use censored rows. Use"),
    ):
        if unfit:
            raise DataError(f"method={options.method!r} cannot {what} method='mle'.")
    problem = likelihood_for(model, sample, prepared.designs, options.start, options.seed)
    if not problem.size:
        raise DataError(f"{model!r} has nothing for method={options.method!r} to estimate. Leave a parameter out.")
    return problem


def _located(problem: Likelihood, answer: Answer) -> np.ndarray | None:
    """The likelihood's coordinates for the estimates. It has none at a limit, or where the data is impossible."""
    if answer.status != "converged":
        return None
    theta = problem.locate({**problem.model.given, **dict(zip(problem.names, answer.values, strict=True))})
    reached = problem.report(theta, np.zeros(1, int))[0][0]
    return theta[0] if np.allclose(reached, answer.values, rtol=1e-9, atol=0) else None
