"""Every family at three sizes, plain and censored, beside SciPy: a sweep for slow paths."""

from functools import partial

import numpy as np
from rows.core import TARGETS, against_scipy, ours
from scipy import stats
from timing import Row

import thetahat as th
from thetahat.families.catalogue import UNIVARIATE

SHAPES = {"shape": 2.5, "df": 5, "a": 2, "b": 3, "c": 3, "k": 1.4, "power": 1.5, "skew": 0.7, "tau": 3, "nu": 6}
VALUES = {"p": 0.3, "trials": 12, "lower": 1, "upper": 4, "meanlog": 1, "sdlog": 0.5} | SHAPES
# SciPy has a closed form, or nearly, for these, so the closed-form target applies.
DIRECT = {family.name for family in UNIVARIATE if family.closed_form and not family.support.whole}
DIRECT |= {"von_mises", "gamma", "beta"}
COUNT_ROWS = 10_000  # `scipy.stats.fit` takes time in proportion to the rows, so larger jobs are scaled from this


def example(family):
    """An ordinary member of a family."""
    values = {name: VALUES.get(name, 2.0) for name in family.parameters}
    return family(**values | {"shape": 0.2} if family.name in ("gev", "gpd") else values)


def _counts(model, n, peer_rows):
    y, trials = model.sample(n, seed=n), model.given.get("trials")
    frozen = model.to_scipy()
    bounds = {
        shape.strip(): (value / 3, value * 3)
        for shape, value in zip(frozen.dist.shapes.split(","), frozen.args, strict=True)
    }
    bounds |= {"n": (trials, trials)} if trials else {}
    data = y[:peer_rows] - frozen.kwds.get("loc", 0)
    model = type(model)(**{"trials": trials} if trials else {})
    return ours(y, model), lambda: stats.fit(frozen.dist, data, bounds) and None


def _censored(model, n):
    rng, dist = np.random.default_rng(0), getattr(stats, model.scipy_equivalent.partition("(")[0])
    life, watch = model.sample(n, seed=rng), model.quantile(rng.uniform(0.4, 0.999, n))
    time, event = np.minimum(life, watch), life <= watch
    data, fixed = stats.CensoredData.right_censored(time, ~event), {"floc": 0} if model.support.low == 0 else {}
    return ours(th.Censored.right(time, event), model.name), lambda: dist.fit(data, **fixed) and None


def _negative_binomial_regression(n):
    from statsmodels.discrete.discrete_model import NegativeBinomial

    x = np.random.default_rng(0).normal(size=(n, 5))
    y = th.NegativeBinomial(mean=np.exp(1 + x @ np.linspace(-0.3, 0.3, 5)), size=2).sample(seed=1)
    data, design = {"y": y} | {f"x{j}": x[:, j] for j in range(5)}, np.c_[np.ones(n), x]
    formula = "y ~ x0 + x1 + x2 + x3 + x4"
    return ours(formula, "negative_binomial", data=data), lambda: NegativeBinomial(y, design).fit(disp=0).llf


def rows():
    """The rows of this area."""
    for model in map(example, UNIVARIATE):
        for n, target in ({5_000_000: 2} if model.name in DIRECT else TARGETS).items():
            peer_rows = min(n, COUNT_ROWS) if model.discrete else n
            jobs = partial(_counts, model, n, peer_rows) if model.discrete else partial(against_scipy, model, n)
            yield Row(f"{model.name}, {n:,} rows", "SciPy", target, jobs, n / peer_rows)
        if model.name in ("gamma", "student_t", "lognormal", "loglogistic", "gev", "normal"):
            yield Row(f"right-censored {model.name}, 10,000 rows", "SciPy", 20, partial(_censored, model, 10_000))
    for n in (10_000, 300_000):
        yield Row(
            f"negative_binomial regression, {n:,} x 5", "statsmodels", 3, partial(_negative_binomial_regression, n)
        )
