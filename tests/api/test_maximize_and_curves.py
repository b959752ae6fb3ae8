import pickle
from contextlib import suppress

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import thetahat as th

RNG = np.random.default_rng(0)
Y, Z = RNG.gamma(2.5, 2, 80), RNG.normal(size=80)
X = np.linspace(0, 5, 80)
W = 3 * np.exp(-0.7 * X) + 0.05 * Z
START, BOUNDS = {"m": 0, "s": 1}, {"s": th.positive}


def normal(y, m, s):
    return -0.5 * ((y - m) / s) ** 2 - np.log(s * np.sqrt(2 * np.pi))


def loglik(m, s):
    return normal(Y, m, s)


def decay(x, a, b):
    return a * np.exp(-b * x)


@pytest.mark.parametrize("total", [np.sum, np.asarray])
@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (0, 1e-9), (0, 1e9), (1e6, 1)])
def test_maximize_in_any_units(total, offset, unit):
    y = offset + unit * Y
    fit = th.maximize(lambda m, s: total(normal(y, m, s)), START, BOUNDS)
    assert_allclose(fit.vector, [y.mean(), y.std()], rtol=1e-7)
    assert_allclose(list(fit.se.values()), y.std() / np.sqrt([80, 160]), rtol=1e-5)
    assert_allclose(fit.nobs, 80 if total is np.asarray else np.nan)


def test_fixed_prior_sandwich_and_pickle():
    assert th.maximize(loglik, {"m": 0}, fixed={"s": 2}).se["m"] == pytest.approx(2 / np.sqrt(80))
    mode = th.maximize(loglik, {"m": 0}, fixed={"s": 2}, prior={"m": th.Normal(mu=0, sigma=1)})
    assert mode.params["m"] == pytest.approx(Y.sum() / 84)
    fit, native = th.maximize(lambda m, s: normal(Y, m, s), START, BOUNDS), th.fit(Y, "normal")
    assert_allclose(fit.sandwich().cov, native.sandwich().cov, rtol=1e-6)
    assert_allclose(pickle.loads(pickle.dumps(fit)).confint()["s"], native.confint()["sigma"], rtol=1e-6)


def test_maximize_verdicts():
    edge = th.maximize(lambda p: 10 * np.log1p(-p), {"p": 0.5}, {"p": th.unit})
    assert (edge.status, edge.params["p"]) == ("boundary", 0)
    with pytest.raises(th.NotIdentified, match="a, b"):
        th.maximize(lambda a, b: normal(Y, a + b, 2), {"a": 0, "b": 1})
    with pytest.raises(th.NoMaximum):
        th.maximize(lambda b: (Z > 0) * b * Z - np.logaddexp(0, b * Z), {"b": 0})
    with pytest.raises(th.NoMaximum, match="s falls"):
        th.maximize(lambda m, s: normal(np.ones(9), m, s), START, BOUNDS)


@pytest.mark.parametrize("size", [51, 61, 81])
def test_corners_get_no_standard_errors(size):
    y = np.random.default_rng(1).laplace(size=size)
    fit = th.maximize(lambda m, s: -np.abs(y - m) / s - np.log(2 * s), {"m": 1, "s": 1}, BOUNDS)
    assert fit.params["s"] == pytest.approx(np.abs(y - np.median(y)).mean(), rel=1e-4)
    assert np.isnan(fit.se["m"])


def test_a_level_stretch_between_corners_is_no_runaway():
    y = np.random.default_rng(0).laplace(size=50)
    with suppress(th.NotConverged):  # rounding decides whether the search settles on the stretch
        fit = th.maximize(lambda m, s: -np.abs(y - m) / s - np.log(2 * s), {"m": 1, "s": 1}, BOUNDS)
        assert np.sort(y)[24] <= fit.params["m"] <= np.sort(y)[25]
        assert np.isnan(fit.se["m"])


def test_changed_data_is_noticed():
    y = Y.copy()
    fit = th.maximize(lambda m, s: normal(y, m, s), START, BOUNDS)
    y[0] += 1
    with pytest.raises(th.DataError, match="changed"):
        fit.confint()


@pytest.mark.parametrize(
    ("function", "start", "words"),
    [
        (loglik, {"m": 0}, "no start for s"),
        (loglik, {"m": 0, "s": -1}, "above 0"),
        (loglik, {"m": 0, "s": 1, "t": 2}, "Unknown parameter"),
        (loglik, [0, 1], "must be a dict"),
        (lambda m, s: normal(np.r_[Y[:3], np.nan], m, s), START, "NaN in row 3"),
        (lambda m, s: normal(Y, m + Z[:, None], s), START, r"shape \(80, 80\)"),
        (lambda m, s: RNG.random(), START, "random"),
    ],
)
def test_maximize_refusals(function, start, words):
    with pytest.raises(th.DataError, match=words):
        th.maximize(function, start, BOUNDS)


@pytest.mark.parametrize("sigma", [None, 0.05 + X / 50])
@pytest.mark.parametrize(("across", "up"), [(1, 1), (1e3, 1e6), (1e-4, 1e-9)])
def test_curve_matches_scipy_from_a_start_in_the_wrong_units(sigma, across, up):
    best, cov = optimize.curve_fit(decay, X, W, [3, 0.7], sigma, sigma is not None, xtol=1e-14, ftol=1e-14)
    fit = th.fit_curve(decay, X * across, W * up, {"b": 1, "a": 1}, sigma=None if sigma is None else sigma * up)
    assert list(fit.params) == ["a", "b"]
    assert_allclose(fit.vector, best * [up, 1 / across], rtol=1e-7)
    assert_allclose(list(fit.se.values()), np.sqrt(np.diag(cov)) * [up, 1 / across], rtol=1e-5)


@pytest.mark.parametrize(
    ("curve", "x", "truth", "start"),
    [
        (lambda x, a, b, c: a * np.exp(b / (x + c)), np.arange(50, 130, 5), [0.0056, 6181, 345], [2, 4e5, 25000]),
        (lambda x, a, b, c: a * (1 - np.exp(-b * x)) + c * x, np.arange(1, 11), [213, 0.55, 2], [1, 1, 1]),
        (
            lambda x, a, b, c: a / b * np.exp(-(((x - c) / b) ** 2) / 2),
            np.arange(400, 500),
            [1.5, 4, 451],
            [1, 10, 500],
        ),
        (lambda x, a, b, c: a - b * x[0] * np.exp(-c * x[1]), np.c_[X, X % 1].T, [2.6, 0.3, -0.5], [2, 1e-4, -0.01]),
    ],
)
def test_exact_curves_from_far_starts(curve, x, truth, start):
    fit = th.fit_curve(curve, x, curve(x, *truth), dict(zip("abc", start, strict=True)))
    assert_allclose(fit.vector, truth, rtol=1e-7)


def test_curve_verdicts():
    with pytest.raises(th.NotIdentified, match="a, c"):
        th.fit_curve(lambda x, a, b, c: decay(x, a * c, b), X, W, {"a": 1, "b": 1, "c": 1})
    with pytest.raises(th.NoMaximum):
        th.fit_curve(lambda x, a, b: a * x / (b + x), X, X**1.1, {"a": 1, "b": 1})
    bounded = th.fit_curve(lambda x, a, c: a * x + c, X, 2 * X - 1, {"a": 1, "c": 1}, bounds={"c": th.positive})
    assert bounded.status == "boundary"
    assert_allclose(bounded.vector, [X @ (2 * X - 1) / (X @ X), 0])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"y": np.r_[W[:-1], np.nan]}, "row 79"),
        ({"y": W[:-1]}, "79"),
        ({"y": W * 1e-170}, "Change the units"),
        ({"sigma": -np.ones(80)}, "above 0"),
        ({"f": lambda x, a, b: np.log(x - a) * b}, "NaN in row 0"),
        ({"f": lambda x, a, b: x[:, None] * a}, "shape"),
    ],
)
def test_curve_refusals(changes, words):
    with pytest.raises(th.DataError, match=words):
        th.fit_curve(**{"f": decay, "x": X, "y": W, "start": {"a": 1, "b": 1}} | changes)


def test_a_curve_written_for_one_value_is_told_the_way_on():
    with pytest.raises(th.DataError, match="np.where for if"):
        th.fit_curve(lambda x, a: a * x if x > 0 else 0, [1, 2, 3], [2, 4, 7], {"a": 1})


def test_a_start_on_a_saddle_is_left():
    x = np.linspace(0, 2 * np.pi, 50, endpoint=False)
    fit = th.fit_curve(lambda x, phase: np.cos(x + phase), x, -np.cos(x), {"phase": 0})
    assert abs(fit.params["phase"]) == pytest.approx(np.pi)


@pytest.mark.parametrize("level", [1e6, 1e12])
def test_curve_errors_do_not_depend_on_the_level(level):
    def raised(x, a, b, c):
        return decay(x, a, b) + c

    cov = optimize.curve_fit(raised, X, W, [3, 0.7, 0])[1]
    fit = th.fit_curve(raised, X, W + level, {"a": 1, "b": 1, "c": level})
    assert_allclose(list(fit.se.values()), np.sqrt(np.diag(cov)), rtol=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_noise_sends_no_other_parameter_to_an_edge(seed):
    y = np.random.default_rng(seed).binomial(30, 0.2, 1000)

    def counts(m, k):
        return special.gammaln(y + k) - special.gammaln(k) + k * np.log(k / (k + m)) + y * np.log(m / (k + m))

    fit = th.maximize(counts, {"m": 5, "k": 5}, {"m": th.positive, "k": th.positive})
    assert fit.params["m"] == pytest.approx(y.mean(), rel=0.02)
    assert fit.params["k"] > 1e5


def student(x, m, s, df):
    constant = special.gammaln((df + 1) / 2) - special.gammaln(df / 2) - np.log(df * np.pi) / 2
    return constant - np.log(s) - (df + 1) / 2 * np.log1p(((np.asarray(x, float) - m) / s) ** 2 / df)


def student_fit(y, how):
    ranges = {"s": th.positive, "df": th.positive}
    if how == "untraced":
        return th.fit(y, th.family(**ranges)(student))
    total = np.sum if how == "sum" else np.asarray
    return th.maximize(lambda m, s, df: total(student(y, m, s, df)), START | {"df": 5}, ranges)


@pytest.mark.parametrize("how", ["rows", "sum", "untraced"])
@pytest.mark.parametrize("size", [30, 200])
def test_a_peak_in_rounding_noise_is_the_edge_beyond_it(how, size):
    y = np.random.default_rng(0).uniform(size=size)
    fit = student_fit(y, how)
    assert (fit.status, fit.params["df"]) == ("boundary", np.inf)
    assert fit.loglik == pytest.approx(stats.norm.logpdf(y, y.mean(), y.std()).sum(), abs=1e-3)
    assert (fit.params["m"], fit.se["m"]) == pytest.approx((y.mean(), y.std() / np.sqrt(size)), rel=1e-3)


def test_a_faint_true_peak_far_from_the_start_is_kept():
    y = stats.t.ppf((np.arange(2000) + 0.5) / 2000, 200)
    fit = student_fit(y, "rows")
    assert fit.status == "converged" and fit.params["df"] > 5 * np.exp(4)
    heights = [stats.t.logpdf(y, df, *stats.t.fit(y, f0=df)[1:]).sum() for df in fit.params["df"] * np.r_[0.5, 2]]
    assert max(heights) < fit.loglik


def test_noise_is_no_peak_for_a_shape_without_a_range():
    y = np.random.default_rng(0).uniform(size=200)
    with pytest.raises(th.NoMaximum, match="as df rises"):
        th.maximize(lambda m, s, df: student(y, m, s, df), START | {"df": 5})


def counted(function):
    def wrapper(*args, **named):
        wrapper.calls += 1
        return function(*args, **named)

    wrapper.calls = 0
    return wrapper


@pytest.mark.parametrize("total", [np.sum, lambda rows: rows.sum() - 3, lambda rows: rows])
@pytest.mark.parametrize("column", [np.asarray, pandas.Series])
def test_a_traced_function_is_seldom_called_and_gives_the_same_answer(total, column):
    y, z = column(Y), column(Z)
    function = counted(lambda a, b, s: total(normal(y, a + b * z, s)))
    start = {"a": 0, "b": 0, "s": 1}
    traced = th.maximize(lambda a, b, s: function(a, b, s), start, BOUNDS)
    profile = traced.profile("s")
    assert function.calls < 20
    plain = th.maximize(lambda a, b, s: function(float(a), b, s), start, BOUNDS)
    assert_allclose(traced.vector[1::-1], np.polyfit(Z, Y, 1), rtol=1e-9)
    assert_allclose(traced.cov, plain.cov, atol=1e-7)
    assert traced.loglik == pytest.approx(plain.loglik, abs=1e-9)
    function.calls = 0
    assert_allclose(plain.profile("s").loglik, profile.loglik, atol=1e-3)
    assert function.calls < 2500


def test_a_trace_that_differs_from_its_function_is_not_used():
    squares = th.maximize(lambda m: -40 * np.log(np.sum((Y - m) ** 2)), {"m": 0})
    assert (squares.params["m"], squares.se["m"]) == pytest.approx((Y.mean(), Y.std() / np.sqrt(80)), rel=1e-6)

    def twice(value):  # the same as a symbol only at the start
        return 2 * value if isinstance(value, float) else value

    assert th.maximize(lambda m: normal(Y, twice(m), 2), {"m": 0}).params["m"] == pytest.approx(Y.mean() / 2)
    assert th.fit_curve(lambda x, a: twice(a) * x, X, 3 * X, {"a": 0}).params["a"] == pytest.approx(1.5)
