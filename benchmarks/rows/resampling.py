"""The bootstrap, goodness of fit and ranking, against SciPy and statsmodels."""

from functools import partial

import numpy as np
import statsmodels.api as sm
from scipy import special, stats
from timing import Row

import thetahat as th

REFITS, PEER_SHARE = 1000, 10  # the peer makes a tenth of the refits, one by one
# Our distribution, SciPy's, and the parameters that SciPy holds fixed.
MODELS = {
    "Weibull": (th.Weibull(shape=1.7, scale=3), stats.weibull_min, {"loc": 0}),
    "GEV": (th.GEV(loc=10, scale=2, shape=0.1), stats.genextreme, {}),
    "Student t": (th.StudentT(mu=1, sigma=2, df=4), stats.t, {}),
}
FROM_ZERO = {
    "exponential": "expon", "gamma": "gamma", "weibull": "weibull_min", "lognormal": "lognorm", "loglogistic": "fisk",
    "inverse_gaussian": "invgauss", "inverse_gamma": "invgamma", "pareto": "pareto", "lomax": "lomax",
    "gpd": "genpareto", "rayleigh": "rayleigh", "half_normal": "halfnorm", "chi_squared": "chi2",
    "nakagami": "nakagami", "rice": "rice", "frechet": "invweibull", "gompertz": "gompertz", "burr": "burr12",
    "generalized_gamma": "gengamma", "birnbaum_saunders": "fatiguelife",
}  # fmt: skip
LOCATED = {
    "normal": "norm", "student_t": "t", "cauchy": "cauchy", "logistic": "logistic", "laplace": "laplace",
    "gumbel": "gumbel_r", "gev": "genextreme", "skew_normal": "skewnorm", "generalized_normal": "gennorm",
    "johnson_su": "johnsonsu", "ex_gaussian": "exponnorm", "pearson3": "pearson3", "uniform": "uniform",
}  # fmt: skip


def bootstrap(dist, peer, known, size=100, share=PEER_SHARE):
    """Standard errors from parametric refits."""
    y, fixed = dist.sample(size, seed=1), {f"f{name}": value for name, value in known.items()}

    def ours():
        assert th.fit(y, dist.name).bootstrap(REFITS).se

    def loop():
        samples = peer.rvs(*peer.fit(y, **fixed), size=(REFITS // share, len(y)), random_state=0)
        np.std([peer.fit(sample, **fixed) for sample in samples], axis=0)

    return ours, loop


def regression_bootstrap(size, share):
    """Standard errors of a logistic regression from resampled rows."""
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(size), rng.normal(size=(size, 3))])
    y = (rng.random(size) < special.expit(design[:, 1])) * 1.0
    data = dict(zip("abc", design.T[1:], strict=True), y=y)

    def ours():
        assert th.fit("y ~ a + b + c", "bernoulli", data=data).bootstrap(REFITS, "nonparametric").se

    def loop():
        picks = rng.integers(size, size=(REFITS // share, size))
        np.std([sm.Logit(y[pick], design[pick]).fit(disp=False).params for pick in picks], axis=0)

    return ours, loop


def goodness_of_fit(dist, peer, known, size=100, share=PEER_SHARE):
    """Our four p-values, against the peer's one."""
    y = dist.sample(size, seed=1)

    def ours():
        th.fit(y, dist.name).gof(REFITS)

    def theirs():
        stats.goodness_of_fit(peer, y, known_params=known, n_mc_samples=REFITS // share, rng=0)

    return ours, theirs


def ranking(dist, size=10_000):
    """Every family that suits the sample."""
    y = dist.sample(size, seed=1)

    def ours():
        fits = th.rank(y)
        assert all(fit.se for fit in fits)
        return max(fit.loglik for fit in fits)

    def theirs():
        fits = [(getattr(stats, name), {}) for name in LOCATED.values()]
        fits += [
            (getattr(stats, name), {"floc": 0} | ({"fscale": 1} if name == "chi2" else {}))
            for name in FROM_ZERO.values()
            if y.min() > 0
        ]
        frozen = [family(*family.fit(y, **fixed)) for family, fixed in fits]
        return lambda: np.nanmax([one.logpdf(y).sum() for one in frozen])

    return ours, theirs


def rows():
    """The rows of the speed table."""
    for name, model in MODELS.items():
        yield Row(
            f"1,000 bootstrap refits, {name}, 100 rows", "SciPy loop", 100, partial(bootstrap, *model), PEER_SHARE
        )
    for name, model in MODELS.items():
        job = partial(goodness_of_fit, *model)
        yield Row(f"Goodness of fit, {name}, 100 rows", "scipy.stats.goodness_of_fit", 100, job, PEER_SHARE)
    job = partial(bootstrap, *MODELS["Weibull"], 10_000, 25)
    yield Row("1,000 bootstrap refits, Weibull, 10,000 rows", "SciPy loop", 100, job, 25)
    job = partial(goodness_of_fit, *MODELS["Weibull"], 10_000, 25)
    yield Row("Goodness of fit, Weibull, 10,000 rows", "scipy.stats.goodness_of_fit", 100, job, 25)
    for size in (100, 10_000):
        name, job = (
            f"1,000 bootstrap refits, logistic regression, {size:,} rows",
            partial(regression_bootstrap, size, 25),
        )
        yield Row(name, "statsmodels loop", 100, job, 25)
    yield Row("rank, 100 gamma rows", "SciPy", 5, partial(ranking, th.Gamma(shape=3, scale=2), 100))
    yield Row("rank, 10,000 gamma rows", "SciPy", 20, partial(ranking, th.Gamma(shape=3, scale=2)))
    yield Row("rank, 10,000 Student t rows", "SciPy", 20, partial(ranking, MODELS["Student t"][0]))
