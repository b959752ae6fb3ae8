"""The fit for an estimator other than maximum likelihood."""

from dataclasses import replace

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.answer import Answer
from thetahat.estimators.linear import least_squares, m_estimate
from thetahat.estimators.matching import match
from thetahat.families.model import Model
from thetahat.inference.fit import Fit
from thetahat.inference.origin import Options, Origin
from thetahat.inference.result import fit_at
from thetahat.inference.spacings import spacings
from thetahat.models.prepare import Prepared
from thetahat.search.plans.model import ModelSearch
from thetahat.search.solve import model_search
from thetahat.search.verdict.outcomes import PEAK, Outcomes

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
    search = _checked(prepared, options)
    with np.errstate(all="ignore"):
        answer = ESTIMATORS[method](search, method, sampling)
        theta = answer.theta if answer.theta is not None else _located(search, answer)
        outcomes = None if theta is None else Outcomes.at(search.problem, theta[None])
        if outcomes is not None:
            outcomes.kind[:] = PEAK
        if answer.dist is not None:
            loglik = _loglik(search, answer.dist)
        else:
            assert outcomes is not None
            loglik = np.inf if answer.rss == 0 and "sigma" in search.parameters.names else float(outcomes.value[0])
    if loglik == -np.inf:
        notes = (*notes, "Some of the data lies outside the support of the fitted distribution.")
    fit = fit_at(
        search.problem,
        0,
        answer.values,
        stored_cov=answer.cov,
        loglik=loglik,
        status=answer.status,
        notes=(*notes, *answer.notes),
        method=method,
        covariance="sandwich" if sampling else "classical" if method == "least_squares" else method,
        outcomes=outcomes,
        options=options,
        origin=Origin.of(prepared),
        prepared=prepared,
        stored_rss=answer.rss,
        stored_dist=answer.dist,
    )
    return replace(fit, nobs=int(search.likelihood.rows[0])) if sampling else fit


def _loglik(search: ModelSearch, dist: Model) -> float:
    lower = search.sample.columns["y"]
    upper, logs = search.sample.columns.get("upper", lower), dist.logpdf(lower)
    if search.sample.censored:
        logs = np.where(lower == upper, logs, dist.log_between(lower, upper, dist.at))
    return float(search.likelihood.weights @ logs)


def _checked(prepared: Prepared, options: Options) -> ModelSearch:
    model, sample = prepared.model, prepared.sample
    for unfit, what in (
        (options.prior is not None, "take a prior. Leave out prior=, or use"),
        (options.solver != "auto", f"take solver={options.solver!r}. Leave that out, or use"),
        (sample.censored and options.method != "spacings", "use censored rows. Use"),
    ):
        if unfit:
            raise DataError(f"method={options.method!r} cannot {what} method='mle'.")
    search = model_search(model, sample, prepared.designs, options.start, options.seed)
    if not search.size:
        raise DataError(f"{model!r} has nothing for method={options.method!r} to estimate. Leave a parameter out.")
    return search


def _located(search: ModelSearch, answer: Answer) -> np.ndarray | None:
    """The likelihood's coordinates for the estimates. It has none at a limit, or where the data is impossible."""
    if answer.status != "converged":
        return None
    theta = search.locate({**search.model.given, **dict(zip(search.parameters.names, answer.values, strict=True))})
    reached = search.parameters.report(theta, np.zeros(1, int))[0][0]
    return theta[0] if np.allclose(reached, answer.values, rtol=1e-9, atol=0) else None
