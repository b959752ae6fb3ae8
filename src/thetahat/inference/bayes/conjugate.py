"""The priors whose posterior is of the same family, and how the data updates each."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.data.sample import Sample
from thetahat.families.catalogue import UNIVARIATE, Beta, Gamma, InverseGamma, Normal, Pareto
from thetahat.families.hints import At
from thetahat.families.model import Model
from thetahat.families.scipy.family import FromScipy
from thetahat.families.scipy.standard import is_scipys_own
from thetahat.objective.named_values import in_names, locate
from thetahat.objective.problem import Problem
from thetahat.objective.terms.prior_densities import Density, JointDirichlet, JointNormal, Single
from thetahat.objective.terms.rows import Rows, rows_of


class Pair(NamedTuple):
    """Two statistics of a row, from its value, whether that is exact, and what is fixed; and what their sums do."""

    statistics: Callable[[Array, Array, At], tuple[Real, Real]]
    update: Callable[[At, float, float], Model]


def _beta(prior: At, successes: float, failures: float) -> Model:
    return Beta(a=prior.a + successes, b=prior.b + failures)


def _gamma(prior: At, events: float, exposure: float) -> Model:
    return Gamma(shape=prior.shape + events, scale=1 / (1 / prior.scale + exposure))


def _inverse_gamma(prior: At, events: float, exposure: float) -> Model:
    return InverseGamma(shape=prior.shape + events, scale=prior.scale + exposure)


def _normal(prior: At, precision: float, weighted: float) -> Model:
    total = prior.sigma**-2.0 + precision
    return Normal(mu=(prior.mu / prior.sigma**2 + weighted) / total, sigma=total**-0.5)


def _pareto(prior: At, count: float, largest: float) -> Model:
    return Pareto(shape=prior.shape + count, scale=max(prior.scale, largest))


# By the family of the data, the parameter that is estimated, and the family of its prior.
PAIRS = {
    ("bernoulli", "p", "beta"): Pair(lambda y, exact, at: (y, 1 - y), _beta),
    ("binomial", "p", "beta"): Pair(lambda y, exact, at: (y, at.trials - y), _beta),
    ("geometric", "p", "beta"): Pair(lambda y, exact, at: (1, y), _beta),
    ("poisson", "rate", "gamma"): Pair(lambda y, exact, at: (y, 1), _gamma),
    ("exponential", "rate", "gamma"): Pair(lambda y, exact, at: (exact, np.maximum(y, 0)), _gamma),
    ("pareto", "shape", "gamma"): Pair(lambda y, exact, at: (exact, np.log(np.maximum(y / at.scale, 1))), _gamma),
    ("inverse_gamma", "scale", "gamma"): Pair(lambda y, exact, at: (at.shape, 1 / y), _gamma),
    ("gamma", "scale", "inverse_gamma"): Pair(lambda y, exact, at: (at.shape, y), _inverse_gamma),
    ("laplace", "scale", "inverse_gamma"): Pair(lambda y, exact, at: (1, np.abs(y - at.loc)), _inverse_gamma),
    ("normal", "mu", "normal"): Pair(lambda y, exact, at: (at.sigma**-2, y / at.sigma**2), _normal),
    ("lognormal", "meanlog", "normal"): Pair(lambda y, exact, at: (at.sdlog**-2, np.log(y) / at.sdlog**2), _normal),
    ("uniform", "upper", "pareto"): Pair(lambda y, exact, at: (1, np.abs(at.lower)), _pareto),
}
RIGHT_CENSORED_TOO = ("exponential", "pareto")
# SciPy's forms of those priors. Moved by `loc`, only the normal stays in its family.
FROM_SCIPY: dict[str, Callable[[At], Model | None]] = {
    "norm": lambda at: Normal(mu=at.loc, sigma=at.scale),
    "beta": lambda at: Beta(a=at.a, b=at.b) if (at.loc, at.scale) == (0, 1) else None,
    "uniform": lambda at: Beta(a=1, b=1) if (at.loc, at.scale) == (0, 1) else None,
    "gamma": lambda at: None if at.loc else Gamma(shape=at.a, scale=at.scale),
    "expon": lambda at: None if at.loc else Gamma(shape=1, scale=at.scale),
    "chi2": lambda at: None if at.loc else Gamma(shape=at.df / 2, scale=2 * at.scale),
    "invgamma": lambda at: None if at.loc else InverseGamma(shape=at.a, scale=at.scale),
    "pareto": lambda at: None if at.loc else Pareto(shape=at.b, scale=at.scale),
}


class Exact(NamedTuple):
    """A posterior in closed form: as a prior's density, and as a distribution for each name."""

    density: Density
    marginals: list[Model]


def conjugate(problem: Problem, densities: Sequence[Density]) -> Exact | None:
    """The posterior of a lone problem with a prior on every name, if that prior is conjugate."""
    if len(densities) == 1 and isinstance(densities[0], JointDirichlet):
        return _probabilities(problem, densities[0])
    if (rows := rows_of(problem)) is None:
        return None
    if rows.designs:
        return _linear_model(problem, rows, densities)
    return _scalar(rows, densities[0]) if len(rows.parameters.names) == 1 and isinstance(densities[0], Single) else None


def _general_form(prior: Model) -> Model | None:
    """A prior as the member of a built-in family that it is. The name of any other family proves nothing."""
    if isinstance(prior, FromScipy) and is_scipys_own(prior.generator):
        prior = FROM_SCIPY.get(prior.name, lambda at: None)(prior.at) or prior
    if type(prior) not in UNIVARIATE:
        return None
    if prior.name == "uniform" and (prior.at.lower, prior.at.upper) == (0, 1):
        return Beta(a=1, b=1)
    if prior.name == "exponential":
        return Gamma(shape=1, scale=1 / prior.at.rate)
    return Gamma(shape=prior.at.df / 2, scale=2) if prior.name == "chi_squared" else prior


def _scalar(rows: Rows, density: Single) -> Exact | None:
    model, (name,), prior = rows.model, rows.parameters.names, _general_form(density.model)
    if prior is None:
        return None
    key = (model.name, name, prior.name)
    allowed = {"exact", "right"} if model.name in RIGHT_CENSORED_TOO else {"exact"}
    if key not in PAIRS or type(model) not in UNIVARIATE or not rows.sample.kinds.keys() <= allowed:
        return None
    first, second = rows.sample.total(partial(_adder, key, model.given))()
    if model.name == "uniform":
        if second:  # conjugate only with the lower end at zero
            return None
        second = rows.sample.high[0]
    dist = PAIRS[key].update(prior.at, first, second)
    return Exact(Single(name, dist), [dist])


def _adder(key: tuple[str, str, str], given: dict[str, Any], sample: Sample) -> Callable[[], Array]:
    columns, y = sample.columns, sample.columns["y"]
    at = At(**{name: columns.get(f"given:{name}", value) for name, value in given.items()})
    statistics = PAIRS[key].statistics(y, y == columns.get("upper", y), at)
    return lambda: np.array([np.broadcast_to(s * columns.get("weights", 1.0), y.shape).sum() for s in statistics])


def _linear_model(problem: Problem, rows: Rows, densities: Sequence[Density]) -> Exact | None:
    """Normal errors of known size and normal priors: the log posterior is a quadratic, so one Newton step is exact."""
    model = rows.model
    regressed = {"normal": "mu", "lognormal": "meanlog"}.get(model.name) if type(model) in UNIVARIATE else None
    normal = all(
        isinstance(t, JointNormal) or (isinstance(t, Single) and isinstance(_general_form(t.model), Normal))
        for t in densities
    )
    linear = list(rows.designs) == [regressed] and model.link(str(regressed)).name == "identity"
    if not (normal and linear) or rows.layout.free or rows.sample.censored:
        return None
    theta = problem.plan.starts()[0]
    _, gradient, hessian = in_names(problem, range(problem.size), theta)
    cov = np.linalg.inv(-hessian[0])
    mean = problem.parameters.report(theta, np.zeros(1, int))[0][0] + cov @ gradient[0]
    marginals: list[Model] = [Normal(mu=mu, sigma=sd) for mu, sd in zip(mean, np.sqrt(cov.diagonal()), strict=True)]
    return Exact(JointNormal(problem.parameters.names, mean, cov), marginals)


def _probabilities(problem: Problem, density: JointDirichlet) -> Exact | None:
    """A Dirichlet prior on the probabilities of categories."""
    base: Any = problem.likelihood
    if base.family not in ("categorical", "multinomial") or density.names != tuple(problem.parameters.names):
        return None
    if base.model.given.keys() - {"trials"}:
        return None
    alpha = density.alpha + (base.counts if base.model.name == "categorical" else base.x @ base.weights)
    return Exact(JointDirichlet(density.names, alpha), [Beta(a=a, b=alpha.sum() - a) for a in alpha])


def log_evidence(problem: Problem, exact: Exact, places: list[int], theta: Array) -> float:
    """Bayes' rule solved for the evidence, at the posterior's middle: likelihood times prior over posterior."""
    middle, one = exact.density.typical[1:2], np.zeros(1, int)
    point = locate(problem.parameters, places, middle[:, places], theta[None], one)
    return float(problem.evaluate(point, one)[0, 0] - exact.density(middle, 0.0)[0][0])
