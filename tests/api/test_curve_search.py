"""Curves with several minima, corners, bounds and correlated errors, against independent searches."""

import pickle

import numpy as np
import pytest
from curve_cases import KINDS, bounded_decay, broken_line, decay_to_level, hinge, linear_rss, step, untraced, wave
from numpy.testing import assert_allclose
from scipy import optimize, stats

import thetahat as th

X = np.linspace(0, 10, 30)
NOISE = np.random.default_rng(0).normal(size=30)
COV = 0.01 * 0.7 ** np.abs(np.subtract.outer(range(30), range(30)))


def line(x, a, b):
    return a + b * x


@pytest.mark.parametrize("form", [lambda f: f, untraced], ids=["traced", "untraced"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_least_sum_of_squares_is_found(kind, form):
    for seed in range(2 if kind == "peaks" else 8):
        case = KINDS[kind](np.random.default_rng(seed))
        assert th.fit_curve(form(case.f), case.x, case.y, case.start, **case.options).rss < case.rss * (1 + 1e-6)


def test_of_equal_fits_the_nearest_to_the_start_is_reported():
    y = wave(X, 2, 1.3, 0.4) + 0.1 * NOISE
    assert_allclose(th.fit_curve(wave, X, y, {"a": 1, "w": 1, "phase": 0}).vector, [2, 1.3, 0.4], atol=0.1)
    assert_allclose(th.fit_curve(wave, X, y, {"a": -1, "w": -1, "phase": 0}).vector, [-2, -1.3, -0.4], atol=0.1)

    def decays(x, a, k, b, m):
        return a * np.exp(-k * x) + b * np.exp(-m * x)

    y = decays(X, 3, 2, 2, 0.2) + 0.01 * NOISE
    assert_allclose(th.fit_curve(decays, X, y, {"a": 1, "k": 5, "b": 1, "m": 1}).vector, [3, 2, 2, 0.2], rtol=0.05)
    assert_allclose(th.fit_curve(decays, X, y, {"a": 1, "k": 1, "b": 1, "m": 5}).vector, [2, 0.2, 3, 2], rtol=0.05)


def test_the_profile_of_a_line_is_students_interval():
    fit, classical = th.fit_curve(line, X, X + NOISE, {"a": 0, "b": 0}), stats.linregress(X, X + NOISE)
    expected = stats.t.interval(0.95, 28, classical.slope, classical.stderr)
    assert_allclose(fit.confint()["b"], expected, rtol=1e-6)
    assert_allclose(pickle.loads(pickle.dumps(fit)).confint(0.975, side="upper")["b"][1], expected[1], rtol=1e-6)
    profile = fit.profile("b")
    inside = (expected[0] < profile.values) & (profile.values < expected[1])
    assert np.array_equal(profile.loglik > profile.cutoff(), inside)


@pytest.mark.parametrize("seed", range(6))
def test_intervals_near_and_at_a_bound(seed):
    case = bounded_decay(np.random.default_rng(seed))
    fit = th.fit_curve(case.f, case.x, case.y, case.start, sigma=0.1, **case.options)
    assert (fit.status == "boundary") == (fit.params["b"] == 0) == np.isnan(fit.se["b"])

    def rise(name, value):
        rest = [other for other in "akb" if other != name]
        found = optimize.least_squares(
            lambda p: (decay_to_level(case.x, **dict(zip(rest, p, strict=True)), **{name: value}) - case.y) / 0.1,
            [max(fit.params[other], 0.01) for other in rest],
            bounds=(0, np.inf),
        )
        return 2 * found.cost - fit.rss

    for name, ends in fit.confint().items():
        for end in ends:
            assert rise(name, end) < 3.8415 if end == 0 else rise(name, end) == pytest.approx(3.8415, abs=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_the_profile_of_a_corner_ends_where_the_f_test_rejects(seed):
    case = hinge(np.random.default_rng(seed))
    fit, spare = th.fit_curve(broken_line, case.x, case.y, case.start), len(case.x) - 3
    for end in fit.confint()["c"]:
        rss = linear_rss(case.y, case.x**0, np.maximum(case.x - np.clip(end, -1, 11), 0))
        ratio = (rss / fit.rss - 1) * spare / stats.f.ppf(0.95, 1, spare)
        assert ratio < 1 if np.isinf(end) else ratio == pytest.approx(1, rel=0.01)


def test_a_jump_has_no_standard_error_but_a_bootstrap():
    case = step(np.random.default_rng(1))
    fit = th.fit_curve(case.f, case.x, case.y, case.start)
    assert np.isnan(fit.se["c"]) and fit.se["a"] > 0 and "bootstrap" in fit.notes[1]
    low, high = fit.bootstrap(40).confint()["c"]
    assert abs(low - fit.params["c"]) < 1.5 and abs(high - fit.params["c"]) < 1.5
    with pytest.raises(th.DataError, match="jumps"):
        fit.profile("c")


def test_correlated_errors_give_generalised_least_squares():
    factor, design = np.linalg.cholesky(COV), np.c_[X**0, X]
    y = X + factor @ NOISE
    fit, cov = (
        th.fit_curve(line, X, y, {"a": 0, "b": 0}, sigma=COV),
        np.linalg.inv(design.T @ np.linalg.solve(COV, design)),
    )
    assert_allclose(fit.vector, cov @ design.T @ np.linalg.solve(COV, y))
    assert_allclose(fit.cov, cov)
    assert fit.loglik == pytest.approx(stats.multivariate_normal.logpdf(y, design @ fit.vector, COV))
    assert_allclose(factor @ fit.residuals(), y - design @ fit.vector, atol=1e-12)
    assert fit.bootstrap(200).se["b"] == pytest.approx(fit.se["b"], rel=0.15)
    with pytest.raises(th.DataError, match="correlated"):
        fit.predict([1.0])
    assert fit.mean(at=0.0).se == pytest.approx(fit.se["a"])


@pytest.mark.parametrize(
    ("sigma", "words"),
    [(np.tril(COV), "symmetric"), (np.ones((30, 30)), "positive definite"), (-COV, "variance"), (COV[1:], "shape")],
)
def test_a_matrix_that_is_no_covariance_is_refused(sigma, words):
    with pytest.raises(th.DataError, match=words):
        th.fit_curve(line, X, X + NOISE, {"a": 0, "b": 0}, sigma=sigma)


def test_nearly_collinear_parameters_keep_their_digits():
    years, y = 2000 + 2 * X, 0.01 * X**3 + NOISE
    fit = th.fit_curve(lambda x, a, b, c, d: a + b * x + c * x**2 + d * x**3, years, y, dict.fromkeys("abcd", 0))
    best, cov = np.polyfit(years - 2010, y, 3, cov=True)
    assert (fit.params["d"], fit.se["d"]) == pytest.approx((best[0], cov[0, 0] ** 0.5), rel=1e-5)


def test_an_exact_fit_has_a_profile_only_with_known_errors():
    with pytest.raises(th.DataError, match="sigma="):
        th.fit_curve(line, X, 1 + 2 * X, {"a": 0, "b": 0}).profile("b")
    known = th.fit_curve(line, X, 1 + 2 * X, {"a": 0, "b": 0}, sigma=0.1)
    assert_allclose(known.confint()["b"], stats.norm.interval(0.95, 2, 0.1 / (X.std() * np.sqrt(30))))
