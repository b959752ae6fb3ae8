"""Each piece of advice that the search and the intervals give is followed, and ends in an answer."""

from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import thetahat as th

RNG = np.random.default_rng(5)
X = np.linspace(-2, 2, 30)
SEPARATED = {"x": X, "y": 1.0 * (X > 0), "g": np.resize(["a", "b"], 30)}
LINE = {"x": X, "y": 2 + 3 * X}
NOISY = {"x": X, "y": 2 + 3 * X + RNG.laplace(size=30)}
TIED = np.r_[np.full(14, 3.0), np.round(RNG.normal(3, 2, 10))]
ZEROS = np.r_[np.zeros(12), stats.lomax(2).rvs(20, random_state=RNG) + 0.01]
SHORT_TAILED = 1 - RNG.random(25) ** 2.5
EARLY = 50 + 20 * RNG.weibull(0.55, 60)
NO_FAILURE = th.Censored.right([5.0] * 6, [0] * 6)
LUMPS = np.repeat([1.0, 2.0], 20)
SPREAD = {"sigma": th.LogNormal(meanlog=0, sdlog=1)}


def rounded(y):
    return th.Censored(y - 0.5, y + 0.5)


def ask(y, model, **options):
    """A call of `fit` that can be made again with changes."""
    arguments = {"y": y, "model": model, **options}
    return lambda **changes: th.fit(**arguments | changes)


# A call that has no answer, the words of its advice, and the change that follows them.
REFUSED = [
    (ask("y ~ x", "bernoulli", data=SEPARATED), "prior='firth'", {"prior": "firth"}),
    (ask("y ~ x", "bernoulli", data=SEPARATED), "another prior", {"prior": {"p.x": th.Normal(mu=0, sigma=3)}}),
    (ask("y ~ x + g", "bernoulli", data=SEPARATED), "drop or merge", {"y": "y ~ g"}),
    (ask("y ~ x", "normal", data=LINE), "Fix the spread", {"model": th.Normal(sigma=1)}),
    (ask("y ~ x", "normal", data=LINE), "th.InverseGamma", {"prior": {"sigma": th.InverseGamma(shape=2, scale=1)}}),
    (ask([3, 3, 3], "normal"), "Fix all parameters but one", {"model": th.Normal(sigma=1)}),
    (ask([3, 3, 3], "normal"), "give a prior", {"prior": SPREAD}),
    (ask(NO_FAILURE, "weibull"), "Fix all parameters but one", {"model": th.Weibull(shape=2)}),
    (ask(NO_FAILURE, "weibull"), "give a prior", {"prior": dict.fromkeys(["shape", "scale"], SPREAD["sigma"])}),
    (ask(TIED, "cauchy"), "as intervals", {"y": rounded(TIED)}),
    (ask(TIED, "student_t"), "Fix df", {"model": th.StudentT(df=4)}),
    (ask(TIED, "johnson_su"), "'skew_normal'", {"model": "skew_normal"}),
    (ask(ZEROS, "lomax"), "left-censored", {"y": th.Censored.left(np.maximum(ZEROS, 0.01), ZEROS > 0)}),
    (ask(ZEROS, "gamma"), "th.Censored.left", {"y": th.Censored.left(np.maximum(ZEROS, 0.01), ZEROS > 0)}),
    (ask(SHORT_TAILED, "gev"), "method='spacings'", {"method": "spacings"}),
    (ask(SHORT_TAILED, "gev"), "'gumbel'", {"model": "gumbel"}),
    (ask(SHORT_TAILED, "gpd"), "method='spacings'", {"method": "spacings"}),
    (ask(SHORT_TAILED, "gpd"), "Fix the shape", {"model": th.GPD(shape=-0.3)}),
    (ask(EARLY, "pearson3"), "method='spacings'", {"method": "spacings"}),
    (ask(EARLY, "pearson3"), "Fix the skew", {"model": th.Pearson3(skew=1)}),
    (ask(EARLY, stats.weibull_min), "method='spacings'", {"method": "spacings"}),
    (ask(EARLY, stats.weibull_min), r"\(loc=0\)", {"model": th.from_scipy(stats.weibull_min)(loc=0)}),
    (ask(EARLY, th.Shifted("gamma"), weights=np.resize([1, 2], 60)), "method='spacings'", {"method": "spacings"}),
    (ask(EARLY, th.Truncated(th.Shifted("weibull"), upper=1e3)), "method='spacings'", {"method": "spacings"}),
    (ask(LUMPS, th.Mixture("normal", k=2)), "fix the spreads", {"model": th.Mixture(th.Normal(sigma=0.2), k=2)}),
    (ask(LUMPS, th.Mixture("normal", k=2)), "fewer components", {"model": "normal"}),
    (ask(EARLY, "normal", prior="firth"), "'y ~ 1'", {"y": "y ~ 1", "data": {"y": EARLY}}),
    (
        ask("y ~ x", "laplace", data=NOISY, prior="firth"),
        "normal priors",
        {"prior": {"loc.x": th.Normal(mu=0, sigma=9)}},
    ),
    (ask(EARLY, "weibull", solver="closed_form"), "solver='auto'", {"solver": "auto"}),
    (ask(EARLY, "weibull", solver="em"), "solver='auto'", {"solver": "auto"}),
    (ask(EARLY, "normal", method="moments", prior=SPREAD), "Leave out prior=", {"prior": None}),
    (ask(rounded(EARLY), "gamma", method="spacings"), "method='mle'", {"method": "mle"}),
    (ask("y ~ x", "normal", data=NOISY, method="moments"), "method='mle'", {"method": "mle"}),
    (ask(TIED, "normal", method="huber"), "method='least_squares'", {"method": "least_squares"}),
    (ask(TIED, "normal", method="huber"), "Fix sigma", {"model": th.Normal(sigma=1)}),
]


@pytest.mark.parametrize(("call", "words", "change"), REFUSED)
def test_the_advice_of_a_refused_fit_leads_to_a_fit(call, words, change):
    with pytest.raises(th.Error, match=words):
        call()
    fit = call(**change)
    assert np.isfinite(fit.loglik) and not np.isnan(fit.vector).any()
    assert 0 <= np.min(fit.dist.cdf(3)) <= 1


def loaded(fit, folder):
    fit.save(folder / "fit.json")
    return th.load(folder / "fit.json")


WEIBULL = SimpleNamespace(y=3 * RNG.weibull(2, 40), shape=2)
# A fit, a call of it that is refused, the words of the advice, and the interval that following them gives.
UNCERTAINTY = [
    (lambda fit, _: fit.sandwich().confint(method="profile"), "wald_link", lambda fit, _: fit.sandwich().confint()),
    (lambda fit, tmp: loaded(fit, tmp).profile("shape"), "wald_link", lambda fit, tmp: loaded(fit, tmp).confint()),
    (
        lambda *_: th.fit(WEIBULL.y, "weibull", method="l_moments").confint(method="profile"),
        "wald_link",
        lambda *_: th.fit(WEIBULL.y, "weibull", method="l_moments").confint(method="wald_link"),
    ),
    (
        lambda *_: th.fit(WEIBULL.y, "weibull", method="spacings").sandwich(),
        "nonparametric",
        lambda *_: th.fit(WEIBULL.y, "weibull", method="spacings").bootstrap(99, "nonparametric").confint(),
    ),
    (lambda fit, _: fit.bootstrap(10).confint(), "Raise n", lambda fit, _: fit.bootstrap(39).confint()),
]


@pytest.mark.parametrize(("refused", "words", "followed"), UNCERTAINTY)
def test_the_advice_of_a_refused_interval_leads_to_one_that_holds_the_truth(refused, words, followed, tmp_path):
    fit = th.fit(WEIBULL.y, "weibull")
    with pytest.raises(th.DataError, match=words):
        refused(fit, tmp_path)
    low, high = followed(fit, tmp_path)["shape"]
    assert 1 < low < WEIBULL.shape < high < 4


def test_a_short_tailed_regression_is_not_sent_to_spacings():
    x = np.linspace(0, 1, 150)
    data = {"x": x, "y": th.GEV(loc=2 * x, scale=1, shape=-0.65).sample(seed=2)}
    fit = th.fit("y ~ x", "gev", data=data)
    with pytest.raises(th.DataError, match=r"Use confint\(method='bootstrap'\), or fix the shape"):
        fit.confint()
    low, high = fit.bootstrap(60).confint()["loc.x"]
    assert low < 2 < high
    assert th.fit("y ~ x", th.GEV(shape=-0.4), data=data).confint()["loc.x"] == approx((2, 2), abs=0.7)
