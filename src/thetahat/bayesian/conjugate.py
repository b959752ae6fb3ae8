"""The priors whose posterior is of the same family, and how the data updates each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.estimate.named import in_names, locate
from thetahat.estimate.priors import JointDirichlet, JointNormal, Single, Term
from thetahat.families.catalogue import Beta, Gamma, InverseGamma, Normal, Pareto
from thetahat.families.declaration import At
from thetahat.families.model import Model


class Rows(NamedTuple):
    """A sample's values, whether each is exact or right-censored, the weights, and the fixed parameters."""

    y: Array
    exact: Array
    weights: Real
    at: At

    def total(self, values: Real) -> float:
        """The weighted sum over the rows."""
        return float(np.sum(np.broadcast_to(self.weights * values, self.y.shape)))


Update = Callable[[At, Rows], Model | None]


def _beta(successes: Callable[[Rows], Real], failures: Callable[[Rows], Real]) -> Update:
    return lambda prior, rows: Beta(a=prior.a + rows.total(successes(rows)), b=prior.b + rows.total(failures(rows)))


def _gamma(events: Callable[[Rows], Real], exposure: Callable[[Rows], Real]) -> Update:
    return lambda prior, rows: Gamma(
        shape=prior.shape + rows.total(events(rows)), scale=1 / (1 / prior.scale + rows.total(exposure(rows)))
    )


def _inverse_gamma(events: Callable[[Rows], Real], exposure: Callable[[Rows], Real]) -> Update:
    return lambda prior, rows: InverseGamma(
        shape=prior.shape + rows.total(events(rows)), scale=prior.scale + rows.total(exposure(rows))
    )


def _normal(values: Callable[[Rows], Real], sd: Callable[[Rows], Real]) -> Update:
    def update(prior: At, rows: Rows) -> Model:
        weight = sd(rows) ** -2.0
        precision = prior.sigma**-2.0 + rows.total(weight)
        pull = rows.total(weight * (values(rows) - prior.mu))
        return Normal(mu=prior.mu + pull / precision, sigma=precision**-0.5)

    return update


def _pareto(prior: At, rows: Rows) -> Model | None:
    if np.any(rows.at.lower):
        return None
    return Pareto(shape=prior.shape + rows.total(1.0), scale=max(prior.scale, rows.y.max()))


# By the family of the data, the parameter that is estimated, and the family of its prior.
PAIRS: dict[tuple[str, str, str], Update] = {
    ("bernoulli", "p", "beta"): _beta(lambda r: r.y, lambda r: 1 - r.y),
    ("binomial", "p", "beta"): _beta(lambda r: r.y, lambda r: r.at.trials - r.y),
    ("geometric", "p", "beta"): _beta(lambda r: 1.0, lambda r: r.y),
    ("poisson", "rate", "gamma"): _gamma(lambda r: r.y, lambda r: 1.0),
    ("exponential", "rate", "gamma"): _gamma(lambda r: r.exact, lambda r: np.maximum(r.y, 0)),
    ("pareto", "shape", "gamma"): _gamma(lambda r: r.exact, lambda r: np.log(np.maximum(r.y / r.at.scale, 1))),
    ("inverse_gamma", "scale", "gamma"): _gamma(lambda r: r.at.shape, lambda r: 1 / r.y),
    ("gamma", "scale", "inverse_gamma"): _inverse_gamma(lambda r: r.at.shape, lambda r: r.y),
    ("laplace", "scale", "inverse_gamma"): _inverse_gamma(lambda r: 1.0, lambda r: np.abs(r.y - r.at.loc)),
    ("normal", "mu", "normal"): _normal(lambda r: r.y, lambda r: r.at.sigma),
    ("lognormal", "meanlog", "normal"): _normal(lambda r: np.log(r.y), lambda r: r.at.sdlog),
    ("uniform", "upper", "pareto"): _pareto,
}
RIGHT_CENSORED_TOO = ("exponential", "pareto")


class Exact(NamedTuple):
    """A posterior in closed form: as a prior's term, and as a distribution for each name."""

    term: Term
    marginals: list[Model]


def conjugate(problem: Any) -> Exact | None:
    """The posterior of a lone problem with a prior on every name, if that prior is conjugate."""
    if getattr(problem, "model", None) is None:
        return None
    if len(problem.terms) == 1 and isinstance(problem.terms[0], JointDirichlet):
        return _probabilities(problem)
    if problem.designs:
        return _linear_model(problem)
    return _scalar(problem) if len(problem.names) == 1 and isinstance(problem.terms[0], Single) else None


def _general_form(prior: Model) -> Model:
    """A prior as the member of a conjugate family that it is."""
    if prior.name == "uniform" and (prior.at.lower, prior.at.upper) == (0, 1):
        return Beta(a=1, b=1)
    if prior.name == "exponential":
        return Gamma(shape=1, scale=1 / prior.at.rate)
    return Gamma(shape=prior.at.df / 2, scale=2) if prior.name == "chi_squared" else prior


def _scalar(problem: Any) -> Exact | None:
    model, sample, (name,) = problem.model, problem.sample, problem.names
    prior = _general_form(problem.terms[0].model)
    update, columns = PAIRS.get((model.name, name, prior.name)), sample.columns
    allowed = {"exact", "right"} if model.name in RIGHT_CENSORED_TOO else {"exact"}
    if update is None or len(columns["y"]) != sample.size or not sample.kinds.keys() <= allowed:
        return None
    known = {other: columns.get(f"given:{other}", value) for other, value in model.given.items()}
    exact = columns["y"] == columns.get("upper", columns["y"])
    dist = update(prior.at, Rows(columns["y"], exact, columns.get("weights", 1.0), At(**known)))
    return None if dist is None else Exact(Single(name, dist), [dist])


def _linear_model(problem: Any) -> Exact | None:
    """Normal errors of known size and normal priors: the log posterior is a quadratic, so one Newton step is exact."""
    model = problem.model
    regressed = {"normal": "mu", "lognormal": "meanlog"}.get(model.name)
    normal = all(
        isinstance(t, JointNormal) or (isinstance(t, Single) and t.model.name == "normal") for t in problem.terms
    )
    linear = list(problem.designs) == [regressed] and model.link(regressed).name == "identity"
    if not (normal and linear) or problem.layout.free or problem.sample.censored:
        return None
    theta = problem.starts()[0]
    _, gradient, hessian = in_names(problem, range(problem.size), theta)
    cov = np.linalg.inv(-hessian[0])
    mean = problem.report(theta, np.zeros(1, int))[0][0] + cov @ gradient[0]
    marginals: list[Model] = [Normal(mu=mu, sigma=sd) for mu, sd in zip(mean, np.sqrt(cov.diagonal()), strict=True)]
    return Exact(JointNormal(problem.names, mean, cov), marginals)


def _probabilities(problem: Any) -> Exact | None:
    """A Dirichlet prior on the probabilities of categories."""
    term = problem.terms[0]
    if problem.model.name not in ("categorical", "multinomial") or term.names != tuple(problem.names):
        return None
    alpha = term.alpha + problem.base.counts[0]
    return Exact(JointDirichlet(term.names, alpha), [Beta(a=a, b=alpha.sum() - a) for a in alpha])


def log_evidence(problem: Any, exact: Exact, places: list[int], theta: Array) -> float:
    """Bayes' rule solved for the evidence, at the posterior's middle: likelihood times prior over posterior."""
    middle, one = exact.term.typical[1:2], np.zeros(1, int)
    point = locate(problem, places, middle[:, places], theta[None], one)
    return float(problem.evaluate(point, one)[0, 0] - exact.term(middle, 0.0)[0][0])
