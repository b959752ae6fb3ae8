"""Censoring, thresholds, truncation and regression at three sizes, each beside the fastest peer that has it."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from lifelines import WeibullAFTFitter
from peers import scipy_call
from rows.core import TARGETS, ours
from rows.families import example
from scipy import optimize, stats
from timing import Row

import thetahat as th
from thetahat.families.catalogue import UNIVARIATE

PEER_ROWS = 50_000  # a simplex search takes time in proportion to the rows, so larger jobs are scaled from this
TERMS = [f"x{j}" for j in range(5)]


def _censored(model, n):
    rng, (name, fixed) = np.random.default_rng(n), scipy_call(model)
    life, watch = model.sample(n, seed=rng), model.sample(3 * n, seed=rng).reshape(3, n).max(axis=0)
    time, event = np.minimum(life, watch), life <= watch
    data = stats.CensoredData.right_censored(time[:PEER_ROWS], ~event[:PEER_ROWS])
    return ours(th.Censored.right(time, event), model.name), lambda: getattr(stats, name).fit(data, **fixed) and None


def _shifted(model, n):
    y, dist = 10 + model.sample(n, seed=n), getattr(stats, scipy_call(model)[0])
    return ours(y, th.Shifted(model.name)), lambda: dist.fit(y[:PEER_ROWS]) and None


def _truncated(model, n):
    """SciPy has no truncated fit, so the peer is its simplex search on its densities, started at the truth."""
    lower, frozen = model.quantile(0.2), model.to_scipy()
    y, keywords = th.Truncated(model, lower=lower).sample(n, seed=n), list(frozen.kwds)

    def loss(values, some=y[:PEER_ROWS]):
        args, named = values[: len(frozen.args)], dict(zip(keywords, values[len(frozen.args) :], strict=True))
        return len(some) * frozen.dist.logsf(lower, *args, **named) - frozen.dist.logpdf(some, *args, **named).sum()

    start = [*frozen.args, *frozen.kwds.values()]
    return ours(y, th.Truncated(model.name, lower=lower)), lambda: optimize.fmin(loss, start, disp=False).fill(0)


def _regression(source, model, peer, n):
    """Both sides start from a data frame, and the peer is spared the formula."""
    frame = pd.DataFrame(np.random.default_rng(n).normal(size=(n, len(TERMS))), columns=TERMS)
    frame["y"] = source(np.exp(1 + frame.to_numpy() @ np.linspace(-0.3, 0.3, len(TERMS)))).sample(seed=1)
    return ours("y ~ " + " + ".join(TERMS), model, data=frame), partial(peer, frame)


def _statsmodels(name, frame, **options):
    result = getattr(sm, name)(frame["y"], sm.add_constant(frame[TERMS])).fit(**options)
    return result.bse is not None and result.llf


def _lifelines(frame):
    return WeibullAFTFitter().fit(frame, "y").log_likelihood_


# For each regression: the data's distribution at a typical value, our model, the peer, and its call.
REGRESSIONS = {
    "normal": (lambda m: th.Normal(mu=np.log(m), sigma=1), "normal", "statsmodels", partial(_statsmodels, "OLS")),
    "logistic": (
        lambda m: th.Bernoulli(p=m / (2 + m)),
        "bernoulli",
        "statsmodels",
        partial(_statsmodels, "Logit", disp=0),
    ),
    "poisson": (lambda m: th.Poisson(rate=m), "poisson", "statsmodels", partial(_statsmodels, "Poisson", disp=0)),
    "negative_binomial": (
        lambda m: th.NegativeBinomial(mean=m, size=2),
        "negative_binomial",
        "statsmodels",
        partial(_statsmodels, "NegativeBinomial", disp=0),
    ),
    "zero-inflated poisson": (
        lambda m: th.ZeroInflated(th.Poisson(rate=m), zero=0.2),
        th.ZeroInflated("poisson"),
        "statsmodels",
        partial(_statsmodels, "ZeroInflatedPoisson", disp=0),
    ),
    "weibull": (lambda m: th.Weibull(shape=1.6, scale=m), "weibull", "lifelines", _lifelines),
}


def rows():
    """The rows of this area."""
    examples = {family.name: example(family) for family in UNIVARIATE if not family.support.whole}
    kinds = [
        ("right-censored", _censored, [name for name in examples if name != "von_mises"]),
        ("shifted", _shifted, ["weibull", "gamma", "lognormal", "loglogistic", "inverse_gaussian"]),
        ("truncated", _truncated, ["normal", "student_t", "gev", "gamma", "weibull", "lognormal"]),
    ]
    for n, target in TARGETS.items():
        for kind, jobs, names in kinds:
            for name in names:
                job = partial(jobs, examples[name], n)
                yield Row(f"{kind} {name}, {n:,} rows", "SciPy", target, job, max(n / PEER_ROWS, 1))
        for name, (source, model, peer, call) in REGRESSIONS.items():
            yield Row(f"{name} regression, {n:,} x 5", peer, 3, partial(_regression, source, model, call, n))
