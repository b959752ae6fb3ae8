import io
import sys

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.inference.resampling import progress
from thetahat.inference.resampling.censoring import Censoring

RNG = np.random.default_rng(4)
X, Y, LIMIT = RNG.normal(size=200), 3 * RNG.weibull(1.5, 200), RNG.uniform(0, 7, 200)
DATA = {"x": X, "count": RNG.poisson(np.exp(1 + 0.3 * X)), "z": 1 + 2 * X + RNG.normal(size=200)}
EDGES = np.array([0, 1, 2, 4, 7, np.inf])
FITS = {
    "right": lambda: th.fit(th.Censored.right(np.minimum(Y, LIMIT), Y < LIMIT), "weibull"),
    "left": lambda: th.fit(th.Censored.left(np.maximum(Y, 1.5), Y > 1.5), "weibull"),
    "rounded": lambda: th.fit(th.Censored(np.floor(Y), np.floor(Y) + 1), "weibull"),
    "inspected once": lambda: th.fit(
        th.Censored(np.where(Y < LIMIT, -np.inf, LIMIT), np.where(Y < LIMIT, LIMIT, np.inf)), "exponential"
    ),
    "classes": lambda: th.fit(th.Censored(EDGES[:-1], EDGES[1:]), "weibull", weights=np.histogram(Y, EDGES)[0]),
    "large classes": lambda: th.fit(
        th.Censored(EDGES[:-1], EDGES[1:]), "weibull", weights=[17e6, 25e6, 36e6, 19e6, 3e6]
    ),
    "frequencies": lambda: th.fit([0, 1, 2, 3, 4], "poisson", weights=[109, 65, 22, 3, 1]),
    "truncated": lambda: th.fit(Y[Y > 1], th.Truncated("exponential", lower=1)),
    "regression": lambda: th.fit("count ~ x", "poisson", data=DATA),
    "prior": lambda: th.fit(Y, "weibull", prior={"shape": th.Gamma(shape=2, scale=1)}),
    "group": lambda: th.fit(Y, "weibull", by=np.arange(200) % 2)[1],
    "mixture": lambda: th.fit(X + 6 * (Y > 2), th.Mixture("normal", k=2)),
}
ONE_BY_ONE = {
    "moments": lambda: th.fit(X, "normal", method="moments"),
    "multivariate": lambda: th.fit(np.c_[X, DATA["z"]], th.MultivariateNormal()),
    "curve": lambda: th.fit_curve(lambda x, a, b: a + b * x, X, DATA["z"], start={"a": 0, "b": 1}),
}


@pytest.mark.parametrize("kind", ["parametric", "nonparametric"])
@pytest.mark.parametrize("name", FITS | ONE_BY_ONE)
def test_errors_agree_with_the_information(name, kind):
    fit = (FITS | ONE_BY_ONE)[name]()
    refits = fit.bootstrap(300 if name in FITS else 80, kind)
    ratios = np.sqrt(np.diag(refits.cov) / np.diag(fit.cov))
    assert refits.failed == 0
    assert refits.estimates.shape[1] == len(fit.vector) == len(refits.table())
    if name == "truncated" and kind == "nonparametric":
        assert ratios < 1  # the values vary less than the exponential that was fitted to them
    else:
        np.testing.assert_allclose(ratios, 1, atol=0.3)


def test_intervals_match_the_exact_law_of_the_refits(engine):
    fit = th.fit(X[:20], "normal")
    refits = fit.bootstrap(20_000 if engine == "compiled" else 4000)
    exact = fit.params["sigma"] * np.sqrt(stats.chi2.ppf([0.025, 0.975, 0.05], 19) / 20)
    np.testing.assert_allclose(refits.confint()["sigma"], exact[:2], rtol=0.02)
    np.testing.assert_allclose(refits.confint(side="lower")["sigma"], [exact[2], np.inf], rtol=0.02)


def test_the_seed_decides():
    fit = th.fit(Y, "gamma")
    first, again, other = (fit.bootstrap(20, seed=seed).estimates for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_failed_refits_are_counted():
    refits = th.fit([1.0, 1, 1, 2, 3], "normal").bootstrap(1000, "nonparametric")
    assert refits.failed == pytest.approx(1000 * (0.6**5 + 2 * 0.2**5), abs=30)
    assert len(refits) + refits.failed == 1000
    assert "no estimate" in str(refits)


def test_an_end_of_the_support_gets_an_interval_beyond_the_data():
    fit = th.fit(LIMIT, th.Uniform(lower=0))
    low, high = fit.bootstrap(4000).confint()["upper"]
    assert LIMIT.max() <= low
    assert high - LIMIT.max() == pytest.approx(LIMIT.max() * (0.025 ** (-1 / 200) - 1), rel=0.1)
    assert np.isnan(fit.bootstrap(100, "nonparametric").confint()["upper"]).all()
    assert np.isnan(th.fit([0] * 20, "bernoulli").bootstrap(100).se["p"])


def test_clusters_are_resampled_whole():
    fit = th.fit(np.repeat(X[:50], 4), "normal").sandwich(cluster=np.repeat(np.arange(50), 4))
    assert fit.bootstrap(1000, "nonparametric").se["mu"] == pytest.approx(X[:50].std() / np.sqrt(50), rel=0.1)
    with pytest.raises(th.DataError, match="clusters"):
        fit.bootstrap()


def test_a_likelihood_function_resamples_its_rows():
    fit = th.maximize(lambda m: -((X - m) ** 2) / 2, start={"m": 1.0})
    assert fit.bootstrap(150, "nonparametric").se["m"] == pytest.approx(X.std() / np.sqrt(200), rel=0.2)
    with pytest.raises(th.DataError, match="nonparametric"):
        fit.bootstrap()


def recorded(lower, upper):
    values = 3 * np.random.default_rng(0).weibull(1.5, (200, len(lower)))
    with np.errstate(all="ignore"):
        ends = Censoring({"y": lower, "upper": upper}, (-np.inf, np.inf)).apply(values, np.random.default_rng(1))
    assert ((ends[0] <= values) & (values <= ends[1])).all()
    return values, *ends


def test_a_stopped_test_is_stopped_at_the_same_time():
    values, lower, upper = recorded(np.minimum(Y, 3), np.where(Y < 3, Y, np.inf))
    assert np.array_equal(lower, np.minimum(values, 3))
    assert np.array_equal(upper == np.inf, values > 3)


def test_random_censoring_keeps_its_share():
    upper = recorded(np.minimum(Y, LIMIT), np.where(Y < LIMIT, Y, np.inf))[2]
    assert (upper == np.inf).mean() == pytest.approx(th.Weibull(shape=1.5, scale=3).mean() / 7, abs=0.04)


def test_rounding_is_reproduced_beyond_the_data():
    values, lower, upper = recorded(np.floor(Y[:20]), np.floor(Y[:20]) + 1)
    assert np.array_equal(upper, np.ceil(values))
    assert np.array_equal(lower, upper - 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"n": 0}, "whole number"), ({"n": 10**9}, "at most"), ({"kind": "param"}, "Unknown"), ({"seed": -1}, "seed")],
)
def test_bad_arguments(options, words):
    with pytest.raises(th.DataError, match=words):
        th.fit(Y, "gamma").bootstrap(**options)


def test_too_few_refits_for_the_level():
    with pytest.raises(th.DataError, match="at least 39"):
        th.fit(Y, "gamma").bootstrap(20).confint()


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "patience", "shown"), [(Terminal, 0, True), (Terminal, 99, False), (io.StringIO, 0, False)]
)
def test_the_bar_shows_only_for_long_work_on_a_terminal(monkeypatch, stream, patience, shown):
    monkeypatch.setattr(progress, "PATIENCE", patience)
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    with pytest.raises(KeyboardInterrupt), progress.progress("[b]Work", 3) as advance:
        advance(1)
        raise KeyboardInterrupt
    written = sys.stderr.getvalue()
    assert ("[b]Work" in written and "\x1b[?25h" in written) if shown else not written


def test_a_parameter_that_some_refits_do_without_has_no_interval():
    y = np.repeat(np.arange(9), [6, 14, 19, 20, 16, 11, 7, 4, 3])
    result = th.fit(y, th.Mixture("poisson", k=2)).bootstrap(40)
    assert np.isnan(result.confint()["rate_2"]).all()
    assert "rate_2" in result.notes[-1]


def test_angles_in_a_regression_and_a_mixture_do_not_jump_by_a_turn():
    rng = np.random.default_rng(0)
    x, side = rng.normal(size=200), np.arange(200) % 2
    data = {"x": x, "side": np.array(["a", "b"])[side], "y": rng.vonmises(np.pi * (1 + side) + 0.3 * x, 4)}
    opposed = np.r_[rng.vonmises(np.pi, 30, 150), rng.vonmises(0, 30, 100)]
    for fit in (th.fit("y ~ x + side", "von_mises", data=data), th.fit(opposed, th.Mixture("von_mises", k=2))):
        assert fit.bootstrap(60).se == pytest.approx(fit.se, rel=0.35)


@pytest.mark.parametrize("kind", ["parametric", "nonparametric"])
def test_labels_with_fractional_weights_are_told_why_they_cannot_be_resampled(kind):
    fit = th.fit(["a", "a", "b"], "categorical", weights=[0.5, 1, 2.2])
    with pytest.raises(th.DataError, match="whole numbers"):
        fit.bootstrap(10, kind)
