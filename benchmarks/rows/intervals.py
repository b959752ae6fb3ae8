"""Intervals, predictions, tests and saving. Profiles are set against MINOS, and the rest against statsmodels."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from iminuit import Minuit
from scipy import special, stats
from timing import Row

import thetahat as th

SIZES = {100: 1, 10_000: 5, 1_000_000: 10}  # rows, and the target of a profile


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


def censored_life(rows):
    """The B10 life of a right-censored Weibull, which the peer has as a parameter."""
    lives = th.Weibull(shape=1.7, scale=3).sample(rows, seed=0)
    limits = np.random.default_rng(1).uniform(1, 6, rows)
    times, failed = np.minimum(lives, limits), lives < limits
    logs = np.log(times)
    failures, total = failed.sum(), logs[failed].sum()

    def loss(p):
        life, shape = p
        shift = np.log(-np.log(0.9)) - shape * np.log(life)
        return np.exp(shape * logs + shift).sum() - failures * (np.log(shape) + shift) - (shape - 1) * total

    return (
        lambda: ours(th.Censored.right(times, failed), "weibull", lambda fit: fit.quantile(0.1).confint()),
        partial(minos, loss, [np.quantile(times, 0.1), 1.0], dict.fromkeys((0, 1), (1e-6, None)), ["x0"]),
    )


def counts(rows):
    """A table for a Poisson regression, and a function for each side that fits a formula to it."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc"))
    data["y"] = rng.poisson(np.exp(1 + data.a / 3))

    def theirs(formula="y ~ a + b + c", **options):
        return sm.Poisson.from_formula(formula, data).fit(disp=False, **options)

    return data, lambda formula="y ~ a + b + c": th.fit(formula, "poisson", data=data), theirs


def sandwich(rows):
    """The fit with its HC0 errors."""
    _, mine, theirs = counts(rows)
    return lambda: mine().sandwich().loglik, lambda: theirs(cov_type="HC0").llf


def prediction(rows):
    """The mean of every row with its Wald interval, from a fit that is already made."""
    data, mine, theirs = counts(rows)
    fit, result = mine(), theirs()

    def our_band():
        fit.mean(at=data).confint(method="wald_link")

    def their_band():
        result.get_prediction(data).conf_int()

    return our_band, their_band


def likelihood_ratio(rows):
    """Two fits and their test. Ours also checks that the data is the same and the models are nested."""
    _, mine, theirs = counts(rows)

    def our_test():
        th.lrtest(mine("y ~ a"), mine())

    def their_test():
        stats.chi2.sf(2 * (theirs().llf - theirs("y ~ a").llf), 2)

    return our_test, their_test


def saving():
    """A fit is saved without its data, so the number of rows does not matter. The peer writes a pickle."""
    _, mine, theirs = counts(100)
    fit, result, folder = mine(), theirs(), tempfile.TemporaryDirectory()

    def round_trip(save, load):
        save(path := str(Path(folder.name, "fit")))
        load(path)

    return partial(round_trip, fit.save, th.load), partial(round_trip, result.save, sm.load)


def rows():
    """The rows of the speed table."""
    for size, target in sorted({**SIZES, 100_000: 10}.items()):
        yield Row(f"Profile intervals, Weibull, {size:,} rows", "iminuit MINOS", target, partial(weibull, size))
    for size, target in SIZES.items():
        name = f"Profile interval of a B10 life, censored Weibull, {size:,} rows"
        yield Row(name, "iminuit MINOS", target, partial(censored_life, size))
    yield Row("Profile interval of a 100-year level, GEV, 100 rows", "iminuit MINOS", 1, return_level)
    yield Row("Profile intervals, logistic regression, 10,000 x 10", "iminuit MINOS", 5, logistic)
    jobs = {"Sandwich errors": sandwich, "Means with intervals": prediction, "Likelihood-ratio test": likelihood_ratio}
    for name, job in jobs.items():
        for size in SIZES:
            yield Row(f"{name}, Poisson regression, {size:,} rows", "statsmodels", 1, partial(job, size))
    yield Row("Save and load, Poisson regression", "statsmodels", 1, saving)
