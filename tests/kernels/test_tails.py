"""The tails that are integrated inside kernels, and their derivatives, against mpmath."""

from functools import cache
from itertools import product

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from thetahat.kernels import tails
from thetahat.kernels.graph import second_order, symbol
from thetahat.kernels.runners.kernel import RowKernel

SPREADS = (-9, -0.4, 0.05, 6)  # standard deviations from where the integral changes sides


def exact_gamma(log_a, w, side):
    a = mp.exp(log_a)
    ends = (0, a * mp.exp(w)) if side < 0 else (a * mp.exp(w), mp.inf)
    return mp.log(mp.gammainc(a, *ends, regularized=True))


def exact_beta(log_a, log_b, s):
    return mp.log(mp.betainc(mp.exp(log_a), mp.exp(log_b), 0, 1 / (1 + mp.exp(-s)), regularized=True))


def exact_student(z, log_df):
    smaller = exact_beta(log_df - mp.log(2), -mp.log(2), log_df - mp.log(z * z)) - mp.log(2)
    return smaller if z < 0 else mp.log(-mp.expm1(smaller))


CASES = {
    "gamma": (
        lambda log_a, w, side: tails.log_gamma_tail(np.exp(log_a), w, side),
        exact_gamma,
        2,
        [
            (np.log(a), np.log1p(1 / a) + k / np.sqrt(a + 2), side)
            for a, k, side in product((1e-12, 0.03, 2.5, 300), SPREADS, (-1, 1))
        ],
    ),
    "beta": (
        lambda log_a, log_b, s: tails.log_beta_tail(np.exp(log_a), np.exp(log_b), s, -1.0),
        exact_beta,
        3,
        [
            (np.log(a), np.log(b), np.log((a + 1) / (b + 1)) + k * np.sqrt(1 / (a + 1) + 1 / (b + 1)))
            for (a, b), k in product([(1e-9, 0.01), (7, 1e-12), (0.3, 0.6), (2.5, 90), (60, 40)], SPREADS)
        ],
    ),
    "student": (
        lambda z, log_df: tails.log_student_tail(z, np.exp(log_df)),
        exact_student,
        2,
        list(product((-40, -1.5, 1e-3, 3), np.log([0.01, 1, 4.5, 200]))),
    ),
}


@cache
def exact_terms(name):
    """The value, gradient and Hessian at each point of a case."""
    _, exact, count, points = CASES[name]
    size = range(count)

    @cache
    def at(point, *moves):
        return exact(*(mp.mpf(float(v)) + step * sum(by for j, by in moves if j == i) for i, v in enumerate(point)))

    def bend(point, i, j):
        along = [at(point, (k, 1)) + at(point, (k, -1)) - 2 * at(point) for k in (i, j)]
        if i == j:
            return along[0] / step**2
        diagonal = at(point, (i, 1), (j, 1)) + at(point, (i, -1), (j, -1)) - 2 * at(point)
        return (diagonal - sum(along)) / (2 * step**2)

    with mp.workdps(60):
        step = mp.mpf(10) ** -12
        rows = [
            [at(point), *((at(point, (i, 1)) - at(point, (i, -1))) / (2 * step) for i in size)]
            + [bend(point, min(i, j), max(i, j)) for i in size for j in size]
            for point in points
        ]
    return np.array(rows, float).T


@pytest.mark.parametrize(
    ("name", "runner"), [("gamma", "numpy"), ("gamma", "compiled"), ("beta", "numpy"), ("student", "numpy")]
)
def test_a_tail_and_its_derivatives_match_mpmath(name, runner, monkeypatch):
    monkeypatch.setenv("THETAHAT_ENGINE", runner)
    formula, _, count, points = CASES[name]
    symbols, columns = [symbol(f"x{i}") for i in range(len(points[0]))], np.array(points, float).T.copy()
    kernel, exact = RowKernel(second_order(formula(*symbols), symbols[:count]), [], symbols), exact_terms(name)
    with np.errstate(all="ignore"):
        got, plain = kernel.runner(len(points))(np.empty(0), list(columns)), formula(*columns)
    assert_allclose([got[0], plain], [exact[0]] * 2, rtol=1e-11, atol=1e-40)
    assert_allclose(got[1:], exact[1:], rtol=1e-8, atol=1e-11)


def test_gamma_and_beta_tails_match_scipy_over_many_shapes():
    rng, n = np.random.default_rng(0), 20_000
    a, b, k = 10 ** rng.uniform(-9, 4, n), 10 ** rng.uniform(-9, 4, n), rng.normal(0, 1.5, n)
    x = (a + 1) * np.exp(k / np.sqrt(a + 3))
    p = special.expit(np.log((a + 1) / (b + 1)) + k * np.sqrt(1 / (a + 1) + 1 / (b + 1)))
    with np.errstate(all="ignore"):
        assert_allclose(np.exp(tails.log_gamma_tail(a, np.log(x / a), -1)), special.gammainc(a, x), rtol=1e-10)
        assert_allclose(np.exp(tails.log_gamma_tail(a, np.log(x / a), 1)), special.gammaincc(a, x), rtol=1e-10)
        assert_allclose(np.exp(tails.log_beta_tail(a, b, special.logit(p), -1)), special.betainc(a, b, p), rtol=1e-10)


def test_the_skew_normal_tail_matches_owens_function():
    z, shape = np.meshgrid(np.r_[-np.geomspace(1e-9, 2, 40), 0, np.geomspace(1e-9, 5, 40)], [-50, -1, 0, 0.01, 1])
    with np.errstate(all="ignore"):
        got = np.exp(tails.log_skew_normal_tail(z, shape))
    assert_allclose(got, special.ndtr(z) - 2 * special.owens_t(z, shape), rtol=1e-12)
