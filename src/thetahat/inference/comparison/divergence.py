"""The Kullback-Leibler divergence between two distributions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array, Real
from thetahat.errors import DataError
from thetahat.families import expectation
from thetahat.families.distribution import Distribution
from thetahat.families.hints import At
from thetahat.families.model import Model
from thetahat.families.multivariate.categorical import Categorical
from thetahat.families.multivariate.joint import Joint
from thetahat.numerics.quadrature import gauss_legendre
from thetahat.objective.layout import angles_of

# Quantiles of both distributions cut the line into pieces, on each of which both densities are tame.
_TAIL = 10.0 ** -np.arange(15.0, 1, -1)
_LEVELS = np.concatenate([_TAIL, np.arange(1, 40) / 40, 1 - _TAIL[::-1]])
_LADDER = 4.0 ** np.arange(-480, 480)  # further cuts, towards an end of the support and out along a tail


def _normal(p_mean: Real, p_sd: Real, q_mean: Real, q_sd: Real) -> Real:
    return np.log(q_sd / p_sd) + ((p_sd / q_sd) ** 2 + ((p_mean - q_mean) / q_sd) ** 2 - 1) / 2


def _gamma(p: At, q: At) -> Real:
    special = scipy.special
    shapes = (p.shape - q.shape) * special.digamma(p.shape) - special.gammaln(p.shape) + special.gammaln(q.shape)
    return shapes + q.shape * np.log(q.scale / p.scale) + p.shape * (p.scale / q.scale - 1)


def _dirichlet(p: Array, q: Array) -> Real:
    special = scipy.special
    norms = special.gammaln(p.sum(0)) - special.gammaln(q.sum(0)) - (special.gammaln(p) - special.gammaln(q)).sum(0)
    return norms + ((p - q) * (special.digamma(p) - special.digamma(p.sum(0)))).sum(0)


def _multivariate_normal(p: At, q: At) -> Real:
    root, other = np.linalg.cholesky(q.cov), np.linalg.cholesky(p.cov)
    whitened = np.linalg.solve(root, np.column_stack([other, p.mean - q.mean]))
    return ((whitened**2).sum() - len(root)) / 2 + np.log(root.diagonal() / other.diagonal()).sum()


def _multinomial(p: At, q: At) -> Real:
    trials = [getattr(at, "trials", None) for at in (p, q)]
    if trials == [None, None]:
        raise DataError("The divergence of two multinomials grows with their total. Give it, as in dist(trials=20).")
    if None not in trials and trials[0] != trials[1]:
        return np.inf
    return (trials[0] or trials[1] or 0) * scipy.special.rel_entr(p.p, q.p).sum()


def _beta(p: At, q: At) -> Real:
    shapes = np.array(np.broadcast_arrays(p.a, p.b, q.a, q.b))
    return _dirichlet(shapes[:2], shapes[2:])


CLOSED: dict[str, Callable[[At, At], Real]] = {
    "normal": lambda p, q: _normal(p.mu, p.sigma, q.mu, q.sigma),
    "lognormal": lambda p, q: _normal(p.meanlog, p.sdlog, q.meanlog, q.sdlog),
    "exponential": lambda p, q: np.log(p.rate / q.rate) + q.rate / p.rate - 1,
    "gamma": _gamma,
    "beta": _beta,
    "poisson": lambda p, q: scipy.special.kl_div(p.rate, q.rate),
    "bernoulli": lambda p, q: scipy.special.rel_entr(p.p, q.p) + scipy.special.rel_entr(1 - p.p, 1 - q.p),
    "multinomial": _multinomial,
    "dirichlet": lambda p, q: _dirichlet(p.alpha, q.alpha),
    "multivariate_normal": _multivariate_normal,
}


def kl(p: Any, q: Any) -> Any:
    """The mean under `p` of log(p / q), in nats; inf where `q` rules out what `p` allows, or the mean diverges.

    Each argument is a model without holes, or a `Fit`. Parameters that are arrays give an array.
    """
    p, q = _distribution(p, "p"), _distribution(q, "q")
    if p.discrete != q.discrete:
        raise DataError(f"{p.name} and {q.name} cannot be compared: one gives probabilities and the other a density.")
    first, second = p.at, q.at
    with np.errstate(all="ignore"):
        if isinstance(p, Categorical) and isinstance(q, Categorical):
            return _result(scipy.special.rel_entr(p.p, [q.pdf([label])[0] for label in p.labels]).sum())
        of_rows = isinstance(p, Joint) or isinstance(q, Joint)
        if of_rows and (p.name != q.name or p.name not in CLOSED or p.width != q.width):
            raise DataError(
                f"The divergence of {p.name} from {q.name} has no closed form: that needs one family and as many "
                "columns. Estimate it as the mean of p.logpdf(x) - q.logpdf(x) over x = p.sample(100_000)."
            )
        try:
            if type(p) is type(q) and p.name in CLOSED and type(p).__module__.startswith("thetahat.families"):
                return _result(CLOSED[p.name](first, second))
            shape = np.broadcast_shapes(*map(np.shape, [*vars(first).values(), *vars(second).values()]))
        except DataError:
            raise
        except ValueError:
            raise DataError(f"The parameters of {p!r} and {q!r} do not line up.") from None
        # A mixture on the circle has no one turn to integrate over, but its nodes cover a turn for each component.
        endless_circle = p.mixture and angles_of(p) and not p.is_truncated
        measure = _summed if p.discrete or endless_circle else _integrated
        values = [measure(_element(p, shape, index), _element(q, shape, index)) for index in np.ndindex(shape)]
    return _result(np.reshape(values, shape))


def _result(value: Real) -> Any:
    value = np.maximum(value, 0.0)
    return value if np.ndim(value) else float(value)


def _distribution(value: Any, name: str) -> Any:
    dist = getattr(value, "dist", value)
    if not isinstance(dist, Distribution):
        raise DataError(
            f"{name} is a {type(value).__name__}, but must be a distribution, such as th.Normal(mu=0, sigma=1)."
        )
    return dist


def _element(dist: Model, shape: tuple[int, ...], index: tuple[int, ...]) -> Model:
    return dist.replaced({name: float(np.broadcast_to(value, shape)[index]) for name, value in dist.given.items()})


def _exceeds(p: Model, q: Model) -> bool:
    """Whether `p` has mass beyond an end of `q`'s support. A density on the circle has no ends."""
    low, high = q.ends(q.at)
    return not angles_of(q) and (p.logcdf(low - q.discrete) > -np.inf or p.logsf(high) > -np.inf)


def _summed(p: Model, q: Model) -> float:
    if _exceeds(p, q):
        return np.inf
    points, weights = expectation.nodes(p, p.at)
    points, weights = points[weights > 0], weights[weights > 0]
    terms = weights * (p.logpdf(points) - q.logpdf(points))
    far = np.abs(terms[weights < 1e-12]).sum()
    return np.inf if far > max(1e-3 * np.abs(terms).sum(), 1e-6) else float(terms.sum())


def _integrated(p: Model, q: Model) -> float:
    if _exceeds(p, q):
        return np.inf
    low, high = (float(end) for end in p.ends(p.at))
    own = p.quantile(_LEVELS)
    middle, unit = p.quantile(0.5), p.quantile(0.75) - p.quantile(0.25)
    # Doubles cannot resolve the last stretch before an end, where the density may be infinite.
    margins = [min(max(1e-9 * abs(end), 1e-290), 1e-3 * (high - low)) for end in (low, high)]
    reach = min(1e120 * unit, 1e290)  # further out, a formula's square of the distance would overflow
    first = low + margins[0] if low > -np.inf else middle - reach
    last = high - margins[1] if high < np.inf else middle + reach
    outward = _LADDER[unit < _LADDER]
    cuts = np.concatenate([own, q.quantile(_LEVELS), low + _LADDER, high - _LADDER, middle - outward, middle + outward])
    cuts = np.unique([first, *cuts[(cuts > first) & (cuts < last)], last])
    # Each piece is cut again, so that one across the gap between two clusters is short too.
    starts = cuts[:-1, None] + np.diff(cuts)[:, None] * np.arange(4) / 4
    x, weights = gauss_legendre(np.append(starts, last), 20)
    log_p = p.logpdf(x)
    mass = np.exp(log_p) * weights
    terms = np.where(mass > 0, mass * (log_p - q.logpdf(x)), 0)
    outermost = (mass < 1e-100) | (np.abs(x - middle) > 1e-5 * reach)
    if np.abs(terms[outermost]).sum() > max(1e-3 * np.abs(terms).sum(), 1e-6):
        return np.inf
    ends = [(low, margins[0], p.logcdf), (high, -margins[1], p.logsf)]
    return float(terms.sum()) + sum(_last_stretch(p, q, *end) for end in ends if np.isfinite(end[0]))


def _last_stretch(p: Model, q: Model, end: float, margin: float, log_tail: Callable[[Array], Array]) -> float:
    """What lies within `margin` of an end, where both densities are powers of the distance from it."""
    x = end + margin * np.array([1, 4])
    tail, ratio = log_tail(x), p.logpdf(x) - q.logpdf(x)
    return float(np.exp(tail[0]) * (ratio[0] - np.diff(ratio)[0] / np.diff(tail)[0])) if tail[0] > -60 else 0.0
