"""Families of whole numbers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from thetahat.aliases import Array, Real
from thetahat.families.domains import (
    Domain,
    counts,
    counts_from_one,
    interval,
    nonnegative,
    positive,
    probability,
    unit,
)
from thetahat.families.hints import At, Limit, Values
from thetahat.families.model import Model
from thetahat.families.summary import Summary
from thetahat.kernels.ops import log, log1p, logit, softplus, weigh
from thetahat.kernels.precision import by_size
from thetahat.kernels.stable import (
    log_factorial,
    log_gamma_density,
    log_hurwitz,
    log_logit_beta_density,
    log_logit_beta_peak,
    log_rising_ratio,
)
from thetahat.kernels.tails import log_beta_tail, log_gamma_tail
from thetahat.numerics.differences import differenced

TRIALS = replace(counts, role="data")
TABLE = 65_536  # probabilities that are worked out together
NORMAL_RATE = 1e15  # NumPy draws no Poisson count much above it; the skewness is then 3e-8


def _log_choose(n: Real, k: Real) -> Real:
    return log_factorial(n) - log_factorial(k) - log_factorial(n - k)


def _poisson_draws(rng: np.random.Generator, rate: Real, size: tuple[int, ...]) -> Real:
    draws = rng.poisson(np.minimum(rate, NORMAL_RATE), size)
    if not np.any(huge := rate > NORMAL_RATE):
        return draws
    return np.where(huge, np.rint(rate + np.sqrt(rate) * rng.standard_normal(size)), draws)


def _careful_poisson(x: Real, log_mean: Real) -> Real:
    """The log probability of x, through the gamma density, in which no large terms cancel."""
    return log_gamma_density(x + 1, log_mean - log(x + 1)) - log_mean


def _careful_binomial(successes: Real, failures: Real, log_odds: Real) -> Real:
    """The same through the beta density. The counts need not be whole."""
    density = log_logit_beta_density(successes + 1, failures + 1, log_odds)
    return density + softplus(log_odds) + softplus(-log_odds) - log(successes + failures + 1)


class Bernoulli(Model):
    """One trial: 1 with probability `p`, otherwise 0."""

    name = "bernoulli"
    density = "p^y (1 - p)^(1 - y)"
    scipy_equivalent = "bernoulli(p)"
    parameters = {"p": probability}
    support, closed_form = Domain(0, 1, True, True, whole=True), True
    single_peaked = True
    linear_in_y = "p"

    def log_density(self, x: Real, at: At) -> Real:
        return weigh(x, log(at.p)) + weigh(1 - x, log1p(-at.p))

    def log_lower(self, x: Real, at: At) -> Real:
        return log1p(-at.p)

    def log_upper(self, x: Real, at: At) -> Real:
        return log(at.p)

    def inverse(self, q: Real, at: At) -> Real:
        return 1.0 * (q > 1 - at.p)

    def moments(self, at: At) -> tuple[Real, Real]:
        return at.p, at.p * (1 - at.p)

    def start(self, y: Summary) -> Values:
        return {"p": y.mean()}


class Binomial(Model):
    """The successes in `trials` independent trials, each with probability `p`."""

    name = "binomial"
    density = "C(trials, y) p^y (1 - p)^(trials - y)"
    scipy_equivalent = "binom(trials, p)"
    parameters = {"p": probability, "trials": TRIALS}
    support, closed_form = counts, True
    single_peaked = True
    linear_in_y = "p"

    def log_density(self, x: Real, at: At) -> Real:
        quick = _log_choose(at.trials, x) + weigh(x, log(at.p)) + weigh(at.trials - x, log1p(-at.p))
        return by_size(at.trials, quick, lambda: _careful_binomial(x, at.trials - x, logit(at.p)))

    def log_tail(self, x: Real, at: At, side: float) -> Real:
        return log_beta_tail(x + 1, at.trials - x, logit(at.p), -side)

    def ends(self, at: At) -> tuple[Real, Real]:
        return 0.0, at.trials

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], at: At) -> Real:
        return rng.binomial(np.asarray(at.trials, np.int64), at.p, size)

    def moments(self, at: At) -> tuple[Real, Real]:
        return at.trials * at.p, at.trials * at.p * (1 - at.p)

    def start(self, y: Summary) -> Values:
        return {"p": y.mean() / y.mean(y.known["trials"] + 0 * y.x)}


def _beta_binomial_mass(x: Real, trials: Real, a: Real, b: Real) -> Real:
    dispersion = log_rising_ratio(a, x) + log_rising_ratio(b, trials - x) - log_rising_ratio(a + b, trials)
    quick = _log_choose(trials, x) - x * log1p(b / a) - (trials - x) * log1p(a / b) + dispersion

    def careful() -> Real:
        # Bayes' rule at the mode of the log odds: the likelihood times the prior, over the posterior.
        mode = log(a + x) - log(b + (trials - x))
        joint = _careful_binomial(x, trials - x, mode) + log_logit_beta_density(a, b, mode)
        return joint - log_logit_beta_peak(a + x, b + (trials - x))

    return by_size(trials, quick, careful)


def _beta_binomial_sum(x: Real, *parameters: Real) -> Real:
    """The log of the sum of the probabilities up to x."""
    shape = np.broadcast(x, *parameters).shape
    last = np.clip(np.nan_to_num(x), 0, np.nan_to_num(parameters[0])).astype(np.int64) + np.zeros(shape, np.int64)
    values = np.arange(last.max(initial=0) + 1.0)

    def running_sums(*parameters: Real) -> Array:
        return np.minimum(np.logaddexp.accumulate(_beta_binomial_mass(values, *parameters), axis=-1), 0)

    if not any(map(np.ndim, parameters)):
        return running_sums(*parameters)[last]
    last, *columns = (np.broadcast_to(value, shape).reshape(-1, 1) for value in (last, *parameters))
    result, rows = np.empty(last.shape), max(TABLE // len(values), 1)
    for first in range(0, len(last), rows):
        some = slice(first, first + rows)
        result[some] = np.take_along_axis(running_sums(*(column[some] for column in columns)), last[some], axis=1)
    return result.reshape(shape)


_beta_binomial_lower = differenced(_beta_binomial_sum, [(0, np.inf)] * 4)


class BetaBinomial(Model):
    """The successes in `trials` trials whose shared probability is drawn from Beta(`a`, `b`)."""

    name = "beta_binomial"
    density = "C(trials, y) B(y + a, trials - y + b) / B(a, b)"
    scipy_equivalent = "betabinom(trials, a, b)"
    parameters = {"a": positive, "b": positive, "trials": TRIALS}
    support = counts

    def log_density(self, x: Real, at: At) -> Real:
        return _beta_binomial_mass(x, at.trials, at.a, at.b)

    def log_lower(self, x: Real, at: At) -> Real:
        return _beta_binomial_lower(x, at.trials, at.a, at.b)

    def log_upper(self, x: Real, at: At) -> Real:
        return _beta_binomial_lower(at.trials - x - 1, at.trials, at.b, at.a)

    def ends(self, at: At) -> tuple[Real, Real]:
        return 0.0, at.trials

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], at: At) -> Real:
        return rng.binomial(np.asarray(at.trials, np.int64), rng.beta(at.a, at.b, size))

    def moments(self, at: At) -> tuple[Real, Real]:
        total = at.a + at.b
        return at.trials * at.a / total, at.trials * at.a * at.b * (total + at.trials) / (total**2 * (total + 1))

    def _start_at(self, y: Summary, total: float) -> Values:
        p = np.clip(Binomial().start(y)["p"], 1e-4, 1 - 1e-4)
        return {"a": total * p, "b": total * (1 - p)}

    def start(self, y: Summary) -> Values:
        return self._start_at(y, 5.0)

    def more_starts(self, y: Summary) -> list[Values]:
        return [self._start_at(y, total) for total in (0.3, 100.0)]

    def limits(self) -> Sequence[Limit]:
        return [Limit(Binomial(), {"a": np.inf, "b": np.inf})]


class Poisson(Model):
    """The Poisson distribution, with mean `rate`."""

    name = "poisson"
    density = "rate^y exp(-rate) / y!"
    scipy_equivalent = "poisson(rate)"
    parameters = {"rate": nonnegative}
    support, closed_form = counts, True
    single_peaked = True
    linear_in_y = "rate"

    def log_density(self, x: Real, at: At) -> Real:
        quick = weigh(x, log(at.rate)) - at.rate - log_factorial(x)
        return by_size(at.rate, quick, lambda: _careful_poisson(x, log(at.rate)))

    def log_tail(self, x: Real, at: At, side: float) -> Real:
        return log_gamma_tail(x + 1, log(at.rate) - log(x + 1), -side)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], at: At) -> Real:
        return _poisson_draws(rng, at.rate, size)

    def moments(self, at: At) -> tuple[Real, Real]:
        return at.rate, at.rate

    def start(self, y: Summary) -> Values:
        return {"rate": y.mean()}


class NegativeBinomial(Model):
    """Overdispersed counts, with variance `mean` + `mean`^2 / `size`."""

    name = "negative_binomial"
    density = "Gamma(y + size) p^size (1 - p)^y / (Gamma(size) y!), p = size / (size + mean)"
    scipy_equivalent = "nbinom(size, size / (size + mean))"
    parameters = {"mean": nonnegative, "size": positive}
    support = counts
    linear_in_y = "mean"

    def log_density(self, x: Real, at: At) -> Real:
        dispersion = log_rising_ratio(at.size, x) - (at.size + x) * log1p(at.mean / at.size)

        def careful() -> Real:
            log_odds = log(at.mean) - log(at.size)
            return log_logit_beta_density(x + 1, at.size, log_odds) + softplus(-log_odds) - log(x + at.size)

        return by_size(at.mean, weigh(x, log(at.mean)) - log_factorial(x) + dispersion, careful)

    def log_tail(self, x: Real, at: At, side: float) -> Real:
        return log_beta_tail(x + 1, at.size, log(at.mean) - log(at.size), -side)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], at: At) -> Real:
        return _poisson_draws(rng, rng.gamma(at.size, at.mean / at.size, size), size)

    def moments(self, at: At) -> tuple[Real, Real]:
        return at.mean, at.mean + at.mean**2 / at.size

    def start(self, y: Summary) -> Values:
        mean, sd = y.mean_sd()
        return {"mean": mean, "size": mean**2 / np.maximum(sd**2 - mean, 0.05 * mean)}

    def more_starts(self, y: Summary) -> list[Values]:
        return [{"mean": y.mean(), "size": size} for size in (0.2, 2.0)]

    def limits(self) -> Sequence[Limit]:
        return [Limit(Poisson(), {"size": np.inf}, {"mean": "rate"})]


class Geometric(Model):
    """The failures before the first success, where each trial succeeds with probability `p`."""

    name = "geometric"
    density = "p (1 - p)^y"
    scipy_equivalent = "geom(p, loc=-1)"
    parameters = {"p": Domain(0, 1, has_high=True)}
    support, closed_form = counts, True
    single_peaked = True
    linear_in_y = "p"

    def log_density(self, x: Real, at: At) -> Real:
        return log(at.p) + weigh(x, log1p(-at.p))

    def log_upper(self, x: Real, at: At) -> Real:
        return (x + 1) * log1p(-at.p)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], at: At) -> Real:
        return rng.geometric(at.p, size) - 1

    def moments(self, at: At) -> tuple[Real, Real]:
        return (1 - at.p) / at.p, (1 - at.p) / at.p**2

    def start(self, y: Summary) -> Values:
        return {"p": 1 / (1 + y.mean())}


class Zipf(Model):
    """The zeta distribution: a power law with exponent `a` on 1, 2, 3, ..."""

    name = "zipf"
    density = "y^(-a) / zeta(a)"
    scipy_equivalent = "zipf(a)"
    parameters = {"a": interval(1, np.inf)}
    support = counts_from_one
    single_peaked = True

    def log_density(self, x: Real, at: At) -> Real:
        return -at.a * log(x) - log_hurwitz(at.a, 1.0)

    def log_upper(self, x: Real, at: At) -> Real:
        return log_hurwitz(at.a, x + 1) - log_hurwitz(at.a, 1.0)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], at: At) -> Real:
        return rng.zipf(at.a, size)

    def moments(self, at: At) -> tuple[Real, Real]:
        first, second = (scipy.special.zeta(at.a - order) / scipy.special.zeta(at.a) for order in (1, 2))
        return np.where(at.a > 2, first, np.inf), np.where(at.a > 3, second - first**2, np.inf)

    def start(self, y: Summary) -> Values:
        return {"a": 1 + 1 / y.mean(np.log(y.x + 0.5))}


class LogSeries(Model):
    """Fisher's logarithmic series distribution on 1, 2, 3, ..."""

    name = "log_series"
    density = "p^y / (-y log(1 - p))"
    scipy_equivalent = "logser(p)"
    parameters = {"p": unit}
    support = counts_from_one
    single_peaked = True

    def log_density(self, x: Real, at: At) -> Real:
        return x * log(at.p) - log(x) - log(-log1p(-at.p))

    def log_upper(self, x: Real, at: At) -> Real:
        # The tail is that of a zero-truncated negative binomial whose size has all but vanished.
        size = 2.0**-60
        return log_beta_tail(x + 1, size, logit(at.p), -1.0) - np.log(size) - log(-log1p(-at.p))

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], at: At) -> Real:
        return rng.logseries(at.p, size)

    def moments(self, at: At) -> tuple[Real, Real]:
        mean = -at.p / ((1 - at.p) * np.log1p(-at.p))
        return mean, mean / (1 - at.p) - mean**2

    def start(self, y: Summary) -> Values:
        mean = y.mean()
        return {"p": 1 - 1 / (mean * (1 + np.log(mean)))}
