"""Users' own models, other estimators, priors and the classifier, each against the usual tool for the job."""

from functools import partial

import numpy as np
from scipy import optimize, special, stats
from timing import Row

import thetahat as th

ROWS = 1_000_000


def chi(x, k, scale):
    """A density with sufficient statistics."""
    return np.log(2) + (k - 1) * np.log(x) - (x / scale) ** 2 - k * np.log(scale) - special.gammaln(k / 2)


def weibull(x, k, scale):
    """A density that needs every row at every step."""
    return np.log(k / scale) + (k - 1) * np.log(x / scale) - (x / scale) ** k


def skew_logistic(x, k, loc, scale):
    """The same, with three parameters."""
    z = (x - loc) / scale
    return np.log(k / scale) - z - (k + 1) * np.log1p(np.exp(-z))


# The density, its support, how to draw from it, and the start that iminuit needs.
DENSITIES = {
    "scaled chi": (chi, th.positive, lambda rng: 3 * np.sqrt(rng.gamma(2, size=ROWS)), {"k": 3, "scale": 2}),
    "Weibull": (weibull, th.positive, lambda rng: 3 * rng.weibull(1.7, ROWS), {"k": 1, "scale": 2}),
    "skew logistic": (
        skew_logistic,
        th.real,
        lambda rng: 5 - 2 * np.log(np.expm1(rng.exponential(size=ROWS) / 2)),
        {"k": 1, "loc": 6, "scale": 1.5},
    ),
}


def own_density(density, support, draw, start):
    """Our fit, with no start, and iminuit's."""
    from iminuit import Minuit
    from iminuit.cost import UnbinnedNLL

    y = draw(np.random.default_rng(0))
    family = th.family(k=th.positive, scale=th.positive, support=support)(density)

    def theirs():
        minuit = Minuit(UnbinnedNLL(y, density, log=True), **start)
        minuit.limits["k", "scale"] = (0, None)
        return -minuit.migrad().hesse().fval / 2

    return lambda: maximized(th.fit(y, family)), theirs


def maximized(fit):
    """A fit's log-likelihood, once its standard errors have been read."""
    return fit.se and fit.loglik


def scipy_distribution(name, shape, size):
    """The same `scipy.stats` object on both sides."""
    family = getattr(stats, name)
    y = family.rvs(shape, loc=1, scale=2, size=size, random_state=0)

    def theirs():
        found = family.fit(y)
        return lambda: family.logpdf(y, *found).sum()

    return lambda: maximized(th.fit(y, family)), theirs


def own_likelihood(size):
    """`maximize` and iminuit, from the same start."""
    from iminuit import Minuit

    y = 3 * np.random.default_rng(0).weibull(1.7, size)
    start, bounds = {"k": 1, "scale": 2}, {"k": th.positive, "scale": th.positive}

    def theirs():
        minuit = Minuit(lambda k, scale: -weibull(y, k, scale).sum(), **start)
        minuit.errordef, minuit.limits["k", "scale"] = Minuit.LIKELIHOOD, (0, None)
        return -minuit.migrad().hesse().fval

    return lambda: maximized(th.maximize(lambda k, scale: weibull(y, k, scale), start, bounds)), theirs


def curve(size):
    """A decay to a level. Each side gives the negative of its residual sum of squares."""

    def decay(x, height, rate, level):
        return height * np.exp(-rate * x) + level

    x, start = np.linspace(0, 5, size), {"height": 1, "rate": 1, "level": 0}
    y = decay(x, 3, 0.7, 1) + np.random.default_rng(0).normal(0, 0.1, size)

    def theirs():
        found = optimize.curve_fit(decay, x, y, list(start.values()))[0]
        return lambda: -np.sum((y - decay(x, *found)) ** 2)

    return lambda: -th.fit_curve(decay, x, y, start).rss, theirs


def unscored(job, *args, **named):
    """A job that has no log-likelihood to compare."""

    def run():
        job(*args, **named)

    return run


def moments(size):
    """A gamma by moments."""
    y = np.random.default_rng(0).gamma(3, 2, size)
    return unscored(th.fit, y, "gamma", method="moments"), unscored(stats.gamma.fit, y, floc=0, method="MM")


def spacings(size):
    """A Weibull by the product of spacings. SciPy's search needs bounds."""
    y, bounds = 3 * np.random.default_rng(0).weibull(1.7, size), {"c": (0.1, 10), "scale": (0.1, 10)}
    theirs = unscored(stats.fit, stats.weibull_min, y, bounds, method="mse")
    return unscored(th.fit, y, "weibull", method="spacings"), theirs


def table(size):
    """Five columns, a response with heavy tails and a binary one; and the right side of a formula."""
    import pandas

    rng = np.random.default_rng(0)
    frame = pandas.DataFrame(rng.normal(size=(size, 5)), columns=list("abcde"))
    signal = frame.sum(axis=1)
    return frame.assign(y=signal + rng.standard_t(3, size), hit=1 * (signal > rng.logistic(size=size))), "a+b+c+d+e"


def huber(size):
    """A robust regression, from a formula on both sides."""
    from statsmodels.formula.api import rlm

    data, terms = table(size)
    ours = unscored(th.fit, f"y ~ {terms}", "normal", data=data, method="huber")
    return ours, unscored(lambda: rlm(f"y ~ {terms}", data).fit().bse)


def ridge(size):
    """A logistic regression with standard normal priors on its slopes, which is scikit-learn's default penalty."""
    from sklearn.linear_model import LogisticRegression

    data, terms = table(size)
    prior = {f"p.{name}": th.Normal(mu=0, sigma=1) for name in "abcde"}
    ours = unscored(th.fit, f"hit ~ {terms}", "bernoulli", data=data, prior=prior)
    return ours, unscored(lambda: LogisticRegression().fit(data[list("abcde")], data["hit"]))


def classifier(size):
    """Gaussian naive Bayes, fitted and then applied to the same rows."""
    from sklearn.naive_bayes import GaussianNB

    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=(size, 5)), rng.integers(3, size=size)
    return tuple(unscored(lambda kind: kind().fit(x, labels).predict_proba(x), k) for k in (th.Classifier, GaussianNB))


# The job, its peer, the numbers of rows, and the function that makes both sides. The aim is to be no slower.
FEATURES = [
    ("scipy.stats.genextreme", "SciPy", (100, 10_000), partial(scipy_distribution, "genextreme", -0.1)),
    ("scipy.stats.fisk", "SciPy", (100, 10_000), partial(scipy_distribution, "fisk", 3)),
    ("Moments, gamma", "SciPy", (100, ROWS), moments),
    ("Spacings, Weibull", "SciPy", (100, 10_000), spacings),
    ("Huber regression, 5 columns", "statsmodels", (100, 100_000), huber),
    ("Logistic regression with normal priors", "scikit-learn", (100, ROWS), ridge),
    ("Naive Bayes, 5 columns, 3 classes", "scikit-learn", (100, ROWS), classifier),
]


def rows():
    """One row for each density, and for each feature at each size."""
    for name, arguments in DENSITIES.items():
        yield Row(f"Own density ({name}), {ROWS:,} rows", "iminuit", 20, partial(own_density, *arguments))
    for size, target in zip((100, 10_000, ROWS), (1, 3, 20), strict=True):
        yield Row(f"maximize, Weibull, {size:,} rows", "iminuit", target, partial(own_likelihood, size))
    for size, target in zip((100, 10_000, ROWS), (0.5, 3, 10), strict=True):
        yield Row(f"fit_curve, 3 parameters, {size:,} rows", "SciPy", target, partial(curve, size))
    for name, peer, sizes, jobs in FEATURES:
        for size in sizes:
            yield Row(f"{name}, {size:,} rows", peer, 1, partial(jobs, size))
