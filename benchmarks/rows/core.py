"""Single fits, closed forms, censoring, regression and start-up."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
from peers import scipy_call
from scipy import special, stats
from timing import Row

import thetahat as th

TARGETS = {100: 5, 10_000: 20, 1_000_000: 150}
NAMED = [th.Weibull(shape=1.6, scale=40), th.GEV(loc=10, scale=3, shape=0.15), th.StudentT(mu=5, sigma=2, df=4.5)]
CLOSED = [th.Normal(mu=5, sigma=2), th.Gamma(shape=2.5, scale=3), th.LogNormal(meanlog=1, sdlog=0.5), th.Beta(a=2, b=5)]


def ours(*args, **keywords):
    """Our job: a fit with its standard errors."""

    def job():
        fit = th.fit(*args, **keywords)
        return fit.se and fit.loglik

    return job


def against_scipy(model, n):
    """Our fit and SciPy's of the same family."""
    y, (name, fixed) = model.sample(n, seed=n + 1), scipy_call(model)
    dist = getattr(stats, name)

    def theirs():
        params = dist.fit(y, **fixed)
        return lambda: dist.logpdf(y, *params).sum()

    return ours(y, model.name), theirs


def _against_iminuit(n):
    from iminuit import Minuit, cost
    from numba_stats import t

    y = NAMED[2].sample(n, seed=n)

    def theirs():
        likelihood = cost.UnbinnedNLL(y, t.logpdf, log=True)
        minuit = Minuit(likelihood, df=5, loc=np.median(y), scale=y.std())
        minuit.limits["df", "scale"] = (1e-6, None)
        return -minuit.migrad().hesse().fval / 2

    return ours(y, "student_t"), theirs


def _against_lifelines():
    from lifelines import WeibullFitter

    life, watch = NAMED[0].sample(100_000, seed=1), np.random.default_rng(2).uniform(5, 90, 100_000)
    time, event = np.minimum(life, watch), life <= watch
    return ours(th.Censored.right(time, event), "weibull"), lambda: WeibullFitter().fit(time, event).log_likelihood_


def _logistic(peer):
    rng = np.random.default_rng(3)
    x = pd.DataFrame(rng.normal(size=(1_000_000, 20)), columns=[f"x{j}" for j in range(20)])
    frame = x.assign(y=1 * (rng.random(len(x)) < special.expit(x @ rng.normal(0, 0.3, 20) - 0.5)))

    def theirs():
        model = peer().fit(frame[x.columns], frame["y"])
        return lambda: special.log_expit((2 * frame["y"] - 1) * (x @ np.ravel(model.coef_) + model.intercept_)).sum()

    return ours("y ~ " + " + ".join(x.columns), "bernoulli", data=frame), theirs


def _scikit_learn():
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(C=np.inf, tol=1e-7)


def _glum():
    from glum import GeneralizedLinearRegressor

    return GeneralizedLinearRegressor(family="binomial", alpha=0)


class _Statsmodels:
    """statsmodels' Logit, behind scikit-learn's interface."""

    def fit(self, x, y):
        from statsmodels.api import Logit, add_constant

        self.intercept_, *self.coef_ = Logit(y, add_constant(x)).fit(disp=0).params
        return self


def _new_process():
    data = "import numpy as np; y = np.random.default_rng(0).weibull(1.6, 200); "
    scripts = (
        "import thetahat as th; th.fit(y, 'weibull').se",
        "from scipy import stats; stats.weibull_min.fit(y, floc=0)",
    )
    return [
        lambda script=script: subprocess.check_call([sys.executable, "-c", data + script]) or None for script in scripts
    ]


def _factor(levels, n=200_000):
    """The peer is spared the formula and the standard errors."""
    from glum import GeneralizedLinearRegressor

    rng = np.random.default_rng(levels)
    codes, x = rng.integers(levels, size=n), rng.normal(size=n)
    frame = pd.DataFrame({"x": x, "g": pd.Categorical(codes)})
    y = rng.poisson(np.exp(1 + 0.2 * x + rng.normal(0, 0.3, levels)[codes]))

    def theirs():
        fitted = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True).fit(frame, y)
        return lambda: stats.poisson.logpmf(y, fitted.predict(frame)).sum()

    return ours("y ~ x + g", "poisson", data=frame.assign(y=y)), theirs


def rows():
    """The rows of this area."""
    for n, target in TARGETS.items():
        for model in NAMED:
            yield Row(f"{model.name}, {n:,} rows", "SciPy", target, partial(against_scipy, model, n))
    for n, target in zip(TARGETS, (1, 5, 100), strict=True):
        yield Row(f"student_t, {n:,} rows", "iminuit", target, partial(_against_iminuit, n))
    for model in CLOSED:
        yield Row(f"{model.name}, 5,000,000 rows", "SciPy", 2, partial(against_scipy, model, 5_000_000))
    yield Row("right-censored weibull, 100,000 rows", "lifelines", 50, _against_lifelines)
    for name, peer in (("scikit-learn", _scikit_learn), ("glum", _glum), ("statsmodels", _Statsmodels)):
        yield Row("logistic regression, 1,000,000 x 20", name, 3, partial(_logistic, peer))
    yield Row("new process: import, fit 200 rows", "SciPy", 2, _new_process)
    for levels in (900, 5000):
        yield Row(f"poisson regression, 200,000 rows, a factor of {levels:,}", "glum", 3, partial(_factor, levels))
