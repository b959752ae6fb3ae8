import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import thetahat as th

RNG = np.random.default_rng(0)
Y, X = RNG.gamma(2.5, 2, 60), RNG.normal(size=60)
DATA = {"x": X, "y": 1 + 2 * X + RNG.standard_t(3, 60)}
METHODS = ["moments", "l_moments", "spacings", "least_squares", "huber", "bisquare"]


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_moments_in_closed_form(unit):
    y = Y * unit
    fit = th.fit(y, "gamma", method="moments")
    shape = y.mean() ** 2 / y.var()
    assert_allclose(fit.vector, [shape, y.var() / y.mean()], rtol=1e-9)
    assert fit.se["shape"] == pytest.approx(np.sqrt(2 * shape * (shape + 1) / 60), rel=1e-5)
    assert_allclose(th.fit(y, "pearson3", method="moments").vector, [y.mean(), y.std(), stats.skew(y)], rtol=1e-7)


def test_a_symmetric_family_matches_its_kurtosis():
    y = stats.t.ppf(np.linspace(0.001, 0.999, 300), 4)
    fit = th.fit(y, "student_t", method="moments")
    assert fit.params["df"] == pytest.approx(4 + 6 / stats.kurtosis(y), rel=1e-5)


def test_l_moments_of_the_gev():
    first, second, skewness = stats.lmoment(Y, [1, 2, 3])
    k = optimize.brentq(lambda k: 2 * (1 - 3**-k) / (1 - 2**-k) - 3 - skewness, -0.9, 0.91)
    scale = second * k / (1 - 2**-k) / special.gamma(1 + k)
    wanted = [first - scale * (1 - special.gamma(1 + k)) / k, scale, -k]
    assert_allclose(th.fit(Y, "gev", method="l_moments").vector, wanted, rtol=1e-7)


def test_spacings():
    def loss(p):
        return -np.log(np.diff(np.r_[0, stats.weibull_min.cdf(np.sort(Y), p[0], scale=p[1]), 1])).sum()

    best = optimize.minimize(loss, [1.5, 5], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-12}).x
    assert_allclose(th.fit(Y, "weibull", method="spacings").vector, best, rtol=1e-6)
    gap = np.ptp(Y) / 59
    assert_allclose(th.fit(Y, "uniform", method="spacings").vector, [Y.min() - gap, Y.max() + gap], rtol=1e-7)


def test_spacings_finds_a_threshold_that_the_likelihood_cannot():
    fit = th.fit(3 + np.random.default_rng(1).weibull(0.6, 300), th.Shifted("weibull"), method="spacings")
    assert fit.params["shift"] == pytest.approx(3, abs=1e-3)
    assert fit.params["shape"] == pytest.approx(0.6, abs=3 * fit.se["shape"])
    assert np.isnan(fit.se["shift"])


def test_least_squares():
    fit, line = th.fit("y ~ x", "normal", data=DATA, method="least_squares"), stats.linregress(X, DATA["y"])
    assert_allclose(fit.vector[:2], [line.intercept, line.slope])
    assert_allclose(list(fit.se.values())[:2], [line.intercept_stderr, line.stderr])
    assert fit.rss == pytest.approx(np.sum((DATA["y"] - line.intercept - line.slope * X) ** 2))
    assert fit.predict({"x": [2.0]}).mean() == pytest.approx(line.intercept + 2 * line.slope)
    assert th.fit("y ~ x", "normal", data={"x": X, "y": 2 * X}, method="least_squares").rss < 1e-25


@pytest.mark.parametrize(
    ("method", "psi"),
    [
        ("huber", lambda z: np.clip(z, -1.345, 1.345)),
        ("bisquare", lambda z: z * np.maximum(1 - (z / 4.685) ** 2, 0) ** 2),
    ],
)
def test_m_estimates_solve_their_equations(method, psi):
    intercept, slope, scale = th.fit("y ~ x", "normal", data=DATA, method=method).vector
    residuals = DATA["y"] - intercept - slope * X
    assert scale == pytest.approx(np.median(np.abs(residuals)) / 0.6745)
    assert_allclose(psi(residuals / scale) @ np.c_[np.ones(60), X], 0, atol=1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_a_weight_is_that_many_copies(method):
    weights = np.arange(60) % 3 + 1
    weighted, copied = (
        th.fit(Y, "normal", weights=weights, method=method),
        th.fit(Y.repeat(weights), "normal", method=method),
    )
    assert_allclose(weighted.vector, copied.vector, rtol=1e-8)
    assert_allclose(weighted.cov, copied.cov, rtol=1e-6, atol=1e-10)


@pytest.mark.parametrize(
    ("method", "family", "truth", "weighted"),
    [
        *[(method, "gumbel", th.Gumbel(loc=3, scale=2), False) for method in METHODS[:3]],
        *[(method, "normal", th.StudentT(mu=1, sigma=2, df=3), False) for method in METHODS[4:]],
        *[(method, "normal", th.Normal(mu=1, sigma=2), True) for method in METHODS if method != "spacings"],
    ],
)
def test_standard_errors_match_the_spread_of_the_estimates(method, family, truth, weighted):
    survey = {"weights": np.linspace(0.1, 2, 200) ** 2, "weight_kind": "sampling"} if weighted else {}
    fits = [th.fit(y, family, method=method, **survey) for y in truth.sample(200 * 150, seed=1).reshape(150, 200)]
    errors = np.sqrt(np.mean([np.diag(fit.cov) for fit in fits], axis=0))
    # The spread of 150 estimates is itself uncertain by 6%.
    assert_allclose(errors, np.std([fit.vector for fit in fits], axis=0), rtol=0.18)


def test_heavy_tails_and_impossible_moments():
    heavy = th.fit(th.LogLogistic(shape=2.5, scale=1).sample(200, seed=1), "loglogistic", method="moments")
    assert np.isnan(heavy.cov).all()
    assert "no finite variance" in heavy.notes[0]
    for y, family in ((Y, "cauchy"), ([4, 5, 5, 6], "negative_binomial"), ([2.0, 2.0], "gamma")):
        with pytest.raises(th.NoMaximum):
            th.fit(y, family, method="moments")


@pytest.mark.parametrize(
    ("y", "model", "options", "words"),
    [
        (Y, "gamma", {"method": "huber"}, "normal model"),
        ("y ~ x", "normal", {"method": "moments", "data": DATA}, "varies by row"),
        (th.Censored.right(Y, X < 0), "gamma", {"method": "l_moments"}, "censored"),
        (np.round(Y), "poisson", {"method": "spacings"}, "continuous"),
        (Y, "normal", {"method": "moments", "prior": {"mu": th.Normal(mu=0, sigma=1)}}, "prior"),
    ],
)
def test_refusals(y, model, options, words):
    with pytest.raises(th.DataError, match=words):
        th.fit(y, model, **options)


def test_an_exact_line_has_no_rounding_noise():
    x = np.arange(8.0)
    fit = th.fit("y ~ x", "normal", data={"x": x, "y": 2 * x + 1}, method="least_squares")
    assert (fit.rss, fit.params["sigma"], fit.loglik) == (0, 0, np.inf)
    with pytest.raises(th.DataError, match="finite log-likelihood"):
        fit.information()


def test_moments_of_a_family_without_a_quantile_formula():
    y = np.random.default_rng(3).gamma(20, size=300)
    fit = th.fit(y, "skew_normal", method="moments")
    assert fit.dist.to_scipy().stats("mvs") == pytest.approx((y.mean(), y.var(), stats.skew(y)), rel=1e-7)
    with pytest.raises(th.NoMaximum, match="skewness"):
        th.fit(y**4, "skew_normal", method="moments")


@pytest.mark.parametrize("unit", [1e-55, 1e55])
def test_errors_of_moments_in_extreme_units(unit):
    y = np.random.default_rng(0).gamma(3, size=60)
    plain, scaled = (list(th.fit(y * k, "gev", method="moments").se.values()) for k in (1, unit))
    assert_allclose(scaled, np.multiply(plain, [unit, unit, 1]), rtol=1e-6)


@pytest.mark.parametrize("weight", [1 / 60, 0.05])
def test_equal_fractional_weights_leave_l_moments_alone(weight):
    y = np.random.default_rng(0).gamma(3, size=60)
    fit = th.fit(y, "gumbel", method="l_moments", weights=np.full(60, weight))
    assert_allclose(fit.params["scale"], np.abs(y - y[:, None]).sum() / (2 * 60 * 59) / np.log(2))


@pytest.mark.parametrize("method", ["huber", "bisquare"])
def test_the_size_of_an_outlier_does_not_matter(method):
    y = np.random.default_rng(0).normal(size=60)
    near, far = (th.fit(np.r_[y, outlier], "normal", method=method).vector for outlier in (100, 1e300))
    assert_allclose(far, near, rtol=1e-5)
