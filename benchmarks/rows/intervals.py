"""Profile intervals, against MINOS. Each job fits and then finds both ends for every parameter."""

from functools import partial

import numpy as np
from iminuit import Minuit
from scipy import special, stats
from timing import Row

import thetahat as th


def minos(loss, start, limits=None, profiled=(), gradient=None):
    """The peer's fit and intervals, on a loss written in NumPy."""
    minuit = Minuit(loss, start, grad=gradient)
    minuit.errordef = Minuit.LIKELIHOOD
    for place, limit in (limits or {}).items():
        minuit.limits[place] = limit
    minuit.migrad().minos(*profiled, cl=0.95)
    return -minuit.fval


def ours(y, family, ask=th.Fit.confint, **options):
    """Our fit and intervals."""
    fit = th.fit(y, family, **options)
    ask(fit)
    return fit.loglik


def weibull(rows):
    """Both parameters of a Weibull."""
    y = th.Weibull(shape=1.7, scale=3).sample(rows, seed=0)
    logs = np.log(y)

    def loss(p):
        z = p[0] * (logs - np.log(p[1]))
        return -(z - np.exp(z)).sum() - rows * np.log(p[0]) + logs.sum()

    return partial(ours, y, "weibull"), partial(minos, loss, [1.0, y.mean()], dict.fromkeys((0, 1), (1e-6, None)))


def return_level():
    """The peer needs the likelihood rewritten with the level as a parameter."""
    y = th.GEV(loc=10, scale=2, shape=0.1).sample(100, seed=0)

    def loss(p):
        level, scale, shape = p
        loc = level - scale * special.boxcox(-1 / np.log(0.99), shape)
        t = np.maximum(1 + shape * (y - loc) / scale, 1e-12)
        return len(y) * np.log(scale) + ((1 + 1 / shape) * np.log(t) + t ** (-1 / shape)).sum()

    start = [stats.gumbel_r.ppf(0.99, y.mean(), y.std()), y.std(), 0.05]
    return (
        partial(ours, y, "gev", lambda fit: fit.quantile(0.99).confint()),
        partial(minos, loss, start, {1: (1e-6, None)}, ["x0"]),
    )


def logistic(rows=10_000, columns=10):
    """Every coefficient; the peer is given the gradient."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(columns, rows))
    y = (rng.random(rows) < special.expit(x.sum(axis=0) / 3)) * 1.0
    data = {f"x{j}": column for j, column in enumerate(x)}
    design = np.vstack([np.ones(rows), x])

    def loss(b):
        return -special.log_expit((2 * y - 1) * (b @ design)).sum()

    def gradient(b):
        return design @ (special.expit(b @ design) - y)

    return (
        partial(ours, "y ~ " + " + ".join(data), "bernoulli", data=data | {"y": y}),
        partial(minos, loss, np.zeros(columns + 1), gradient=gradient),
    )


def rows():
    """The rows of the speed table."""
    yield Row("Profile intervals, Weibull, 100 rows", "iminuit MINOS", 1, partial(weibull, 100))
    yield Row("Profile intervals, Weibull, 100,000 rows", "iminuit MINOS", 10, partial(weibull, 100_000))
    yield Row("Profile interval of a 100-year level, GEV, 100 rows", "iminuit MINOS", 1, return_level)
    yield Row("Profile intervals, logistic regression, 10,000 x 10", "iminuit MINOS", 5, logistic)
