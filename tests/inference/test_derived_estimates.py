"""Quantiles, tails, means and functions of the estimates."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import thetahat as th

DROP = stats.chi2.ppf(0.95, 1) / 2
approx = pytest.approx
RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=40), "g": list("ab") * 20})
DATA["y"] = 1 + DATA.x + RNG.normal(size=40)
LIVES = th.Weibull(shape=2, scale=100).sample(25, seed=0)


def test_a_b10_life_against_the_reparameterised_likelihood():
    fit = th.fit(th.Censored.right(np.minimum(LIVES, 120), LIVES < 120), "weibull")
    for life in fit.quantile(0.1).confint():

        def loss(shape, life=life):
            law = stats.weibull_min(shape, scale=life / (-np.log(0.9)) ** (1 / shape))
            return -np.where(LIVES < 120, law.logpdf(LIVES), law.logsf(120)).sum()

        assert fit.loglik + optimize.minimize_scalar(loss, bounds=(0.3, 9)).fun == approx(DROP, abs=1e-5)


def test_quantiles_and_tails_are_two_readings_of_one_band():
    fit = th.fit(LIVES, "gamma")
    levels = np.array([[0.01, 0.5], [0.9, 0.9999]])
    low, high = fit.quantile(levels).confint()
    assert fit.sf(low).confint()[0] == approx(1 - levels, rel=1e-4)
    assert fit.sf(high).confint()[1] == approx(1 - levels, rel=1e-4)


def test_the_delta_method_of_a_normal_quantile():
    fit, z = th.fit(DATA.y, "normal"), stats.norm.ppf(0.975)
    estimate, sigma = fit.quantile(0.975), fit.params["sigma"]
    assert float(estimate) == approx(fit.params["mu"] + z * sigma)
    assert estimate.se == approx(sigma * np.sqrt((1 + z**2 / 2) / 40), rel=1e-8)
    assert estimate.confint(method="wald") == approx(
        (estimate.value - z * estimate.se, estimate.value + z * estimate.se)
    )
    assert repr(estimate).startswith("quantile(0.975): ")


def test_a_profile_follows_any_monotone_function_and_arrays_of_them():
    fit = th.fit(LIVES, "weibull")
    low, high = fit.confint()["shape"]
    both = fit.derive(lambda p: [math.log(p["shape"]), 1 / p["shape"]])
    assert np.array(both.confint()) == approx(np.array([[np.log(low), 1 / high], [np.log(high), 1 / low]]), rel=1e-6)
    assert both.se[0] == approx(fit.se["shape"] / fit.params["shape"], rel=1e-7)


def test_a_function_with_a_bound_or_a_pole_inside_the_region():
    fit = th.fit([-1.0, 0.2, 1.4, -0.3, 0.5], "normal")
    assert fit.derive(lambda p: p["mu"] ** 2).confint() == approx((0, fit.confint()["mu"][1] ** 2), abs=1e-6)
    assert fit.derive(lambda p: p["sigma"] / p["mu"]).confint() == (-np.inf, np.inf)


@pytest.mark.parametrize(("shape", "finite"), [(1.15, True), (0.9, False)])
def test_a_mean_that_may_be_infinite(shape, finite):
    y = stats.pareto.ppf((np.arange(30) + 0.5) / 30, shape)
    fit = th.fit(y, th.Pareto(scale=1))
    steepest = fit.confint()["shape"][1]
    assert np.isfinite(fit.mean().value) == finite
    assert fit.mean().confint() == approx((steepest / (steepest - 1), np.inf), rel=1e-5)


def test_a_tail_beyond_the_estimated_end_of_the_support_is_still_possible():
    fit = th.fit(th.GEV(loc=0, scale=1, shape=-0.2).sample(60, seed=1), "gev")
    beyond = fit.dist.quantile(1) + 0.1
    low, high = fit.sf(beyond).confint()
    assert fit.sf(beyond).value == low == 0
    assert fit.quantile(1 - high).confint()[1] == approx(beyond, rel=1e-4)


def test_a_count_quantile_spans_those_of_the_interval_of_its_parameter():
    fit = th.fit(th.Poisson(rate=300).sample(8, seed=0), "poisson")
    levels = np.array([0.05, 0.5, 0.99])
    estimate = fit.quantile(levels)
    assert np.isnan(estimate.se).all()
    assert np.array_equal(estimate.confint(), [stats.poisson.ppf(levels, rate) for rate in fit.confint()["rate"]])


def test_a_regression_at_new_rows():
    fit = th.fit("y ~ x + g", "normal", data=DATA)
    new = pd.DataFrame({"x": [0.0, 2, -1], "g": ["a", "b", "b"]})
    rows = np.column_stack([np.ones(3), new.x, new.g == "b"])
    mean = fit.mean(at=new)
    assert mean.value == approx(fit.predict(new).mean())
    assert mean.se == approx(np.sqrt(np.diag(rows @ fit.cov[:3, :3] @ rows.T)))
    half = mean.se * np.sqrt(40 * np.expm1(2 * DROP / 40))
    assert np.array(mean.confint()) == approx(np.array([mean.value - half, mean.value + half]), abs=1e-6)
    assert fit.quantile([[0.1], [0.9]], at=new).value == approx(fit.predict(new).quantile([[0.1], [0.9]]))
    assert fit.sf(1, at={"x": 2, "g": "b"}).value == approx(fit.predict(new).sf(1)[1])


def test_a_boundary_fit_answers_from_its_limit():
    y = np.random.default_rng(0).uniform(size=50)
    limit, plain = th.fit(y, "lomax").quantile(0.9), th.fit(y, "exponential").quantile(0.9)
    assert (limit.value, limit.se) == approx((plain.value, plain.se))


def test_the_height_of_a_curve():
    curve = th.fit_curve(lambda x, a, b: a + b * x, DATA.x, DATA.y, {"a": 0, "b": 0})
    line = th.fit("y ~ x", "normal", data=DATA, method="least_squares")
    assert curve.mean(at=[0, 3]).se == approx(line.mean(at={"x": [0, 3]}).se, rel=1e-6)
    assert curve.predict([0, 3]).quantile(0.9) == approx(line.predict({"x": [0, 3]}).quantile(0.9), rel=1e-6)
    assert curve.residuals() == approx(line.residuals(), abs=1e-6)


def test_a_bootstrap_interval_of_a_function_is_that_function_of_the_parameters():
    fit = th.fit(LIVES, "exponential")
    low, high = fit.confint(method="bootstrap")["rate"]
    assert fit.mean().confint(method="bootstrap") == approx((1 / high, 1 / low))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda fit: fit.quantile(99, at=DATA), "between 0 and 1"),
        (lambda fit: fit.quantile(0.5), "at="),
        (lambda fit: fit.quantile([0.1, 0.9], at=DATA), "2 values and at= has 40 rows"),
        (lambda fit: fit.sf(np.nan, at=DATA), "missing"),
        (lambda fit: fit.mean(at={"x": [1]}), "'g'"),
        (lambda fit: fit.mean(at={"x": [1], "g": ["c"]}), "seen only a, b"),
        (lambda fit: fit.predict({"x": [np.nan], "g": ["a"]}), "row 0"),
        (lambda fit: fit.predict(DATA[:0]), "at least one row"),
        (lambda fit: fit.derive(lambda p: p["sigm"]), "Did you mean 'sigma'"),
        (lambda fit: fit.derive("sigma"), "needs a function"),
        (lambda fit: fit.derive(lambda p: np.log(-p["sigma"])), "NaN"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(th.DataError, match=words):
        call(th.fit("y ~ x + g", "normal", data=DATA))


@pytest.mark.parametrize(
    "function", [lambda v: max(0, v - 3.5), lambda v: min(v, 1.5), lambda v: np.ceil(10 * v), lambda v: v > 2]
)
@pytest.mark.parametrize(("y", "name"), [("y", "mu"), ("y ~ 1", "mu.Intercept")])
def test_a_function_that_is_level_at_the_estimate_still_has_an_interval(function, y, name):
    fit = th.fit(y, "normal", data={"y": [0.3, 1.1, 2.9, 3.6, 5.2]})
    estimate = fit.derive(lambda p: function(p[name]))
    assert np.isnan(estimate.se)
    assert estimate.confint() == pytest.approx([float(function(end)) for end in fit.confint()[name]], rel=1e-4)
    constant = fit.derive(lambda p: 3)
    assert (constant.se, constant.confint()) == (0, (3, 3))


def test_a_single_value_among_new_rows_holds_for_them_all():
    fit = th.fit("y ~ x + g", "normal", data={"y": [1, 3, 2, 6, 5.0], "x": [0, 1, 2, 3, 5], "g": list("ababb")})
    whole = fit.mean(at={"x": [1, 2], "g": ["a", "a"]})
    assert fit.mean(at={"x": [1, 2], "g": "a"}).value == pytest.approx(whole.value)


def test_a_limit_in_two_parameters_keeps_its_distribution():
    y = [1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 9, 30]
    fit = th.fit(y, th.Truncated(th.NegativeBinomial(), lower=0))
    assert fit.status == "boundary"
    assert fit.dist.loglik(y) == pytest.approx(fit.loglik, abs=1e-4)
    limit = th.fit(y, th.LogSeries())
    assert fit.mean().value == pytest.approx(limit.mean().value, rel=1e-4)
    assert fit.quantile(0.5).value == limit.quantile(0.5).value
    assert fit.sf(3).confint() == pytest.approx(limit.sf(3).confint(), rel=1e-4)


def product(p):
    return p["mu"] * p["sigma"]


@pytest.fixture(scope="module")
def spread_out():
    """A normal fit, and the ends of mu * sigma round the edge of its region, which has a closed form."""
    y = np.array([0.3, 1.1, 2.9, 3.6, 5.2])
    sigma = y.std() * np.exp(np.linspace(-1, 1.5, 200_001))
    room = sigma**2 * (1 + 2 * DROP / len(y) - 2 * np.log(sigma / y.std())) - y.var()
    sigma, half = sigma[room > 0], np.sqrt(room[room > 0])
    return th.fit(y, "normal"), (((y.mean() - half) * sigma).min(), ((y.mean() + half) * sigma).max())


@pytest.mark.parametrize("outer", [lambda v: v, lambda v: max(0, v - 13), lambda v: v > 13, lambda v: v > 60])
def test_a_function_of_several_parameters_that_moves_only_near_the_rim(spread_out, outer):
    fit, ends = spread_out
    assert fit.derive(lambda p: outer(product(p))).confint() == approx([float(outer(end)) for end in ends], abs=1e-4)


def test_large_steps_in_several_parameters_are_refused(spread_out):
    with pytest.raises(th.DataError, match="jumps as mu, sigma"):
        spread_out[0].derive(lambda p: np.ceil(product(p) / 2)).confint()


@pytest.mark.parametrize("outer", [lambda v: round(v, 2), lambda v: v + (v > 11)])
def test_small_steps_in_several_parameters_are_followed(spread_out, outer):
    fit, ends = spread_out
    assert fit.derive(lambda p: outer(product(p))).confint() == approx([outer(end) for end in ends], abs=0.011)


def test_a_parameter_that_is_read_and_not_used_does_not_count(spread_out):
    fit = spread_out[0]
    stepped = fit.derive(lambda p: (lambda mu, sigma: np.ceil(3 * sigma))(**p))
    assert stepped.confint() == tuple(np.ceil(3 * np.array(fit.confint()["sigma"])))


def test_quantiles_of_a_regression_whose_spread_has_vanished():
    rng = np.random.default_rng(0)
    x = rng.normal(size=30)
    fit = th.fit("y ~ x", "ex_gaussian", data={"x": x, "y": 5 + x / 2 + rng.exponential(size=30)})
    intercept, slope, sigma, tau = fit.params.values()
    assert sigma == 0
    assert fit.quantile([0.1, 0.9], {"x": 2}).value == approx(stats.expon.ppf([0.1, 0.9], intercept + 2 * slope, tau))
    assert np.isclose(fit.residuals(), stats.norm.ppf(1 / 60)).sum() == 2  # the rows that the line rests on


def test_a_bootstrap_quantile_where_some_refits_have_no_spread(monkeypatch):
    fit = th.fit(th.ExGaussian(mu=1, sigma=0.15, tau=1).sample(40, seed=1), "ex_gaussian")
    refits = fit.bootstrap(39)
    monkeypatch.setattr(th.Fit, "bootstrap", lambda *_, **__: refits)
    assert (refits.estimates[:, 1] == 0).any()
    medians = [(stats.exponnorm(t / s, m, s) if s else stats.expon(m, t)).median() for m, s, t in refits.estimates]
    assert fit.quantile(0.5).confint(method="bootstrap") == approx((min(medians), max(medians)))


@pytest.mark.parametrize("root", [math.sqrt, np.sqrt])
def test_a_function_that_is_undefined_in_part_of_the_region_is_refused(spread_out, root):
    fit, ends = spread_out
    with pytest.raises(th.DataError, match="undefined at mu = "):
        fit.derive(lambda p: root(product(p) - 3)).confint()
    assert fit.derive(lambda p: root(product(p) - 1)).confint() == approx(np.sqrt(np.array(ends) - 1), abs=1e-4)


def test_a_parameter_that_only_a_far_branch_reads_is_profiled_too():
    columns = pd.DataFrame(np.random.default_rng(1).normal(size=(40, 9)), columns=list("abcdefghy"))
    fit = th.fit("y ~ a + b + c + d + e + f + g + h", "normal", data=columns)
    knee = 1.05 * fit.params["sigma"]
    branched = fit.derive(lambda p: p["sigma"] + ((p["sigma"] - knee) * 9 * p["mu.a"] if p["sigma"] > knee else 0))
    whole = fit.derive(lambda p: p["sigma"] + max(p["sigma"] - knee, 0) * 9 * p["mu.a"])
    assert branched.confint() == approx(whole.confint())


def test_a_step_function_of_an_end_of_the_data():
    y = np.random.default_rng(0).uniform(0, 5, 15)
    stepped = th.fit(y, th.Uniform(lower=0)).derive(lambda p: np.ceil(10 * p["upper"]))
    assert np.isnan(stepped.se)
    assert stepped.confint() == approx(np.ceil(10 * y.max() * np.array([1, 0.05 ** (-1 / 15)])))


def test_the_mean_of_a_truncated_count_at_its_limit():
    y = [1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 9, 30]
    ends = th.fit(y, th.Truncated(th.NegativeBinomial(), lower=0)).mean().confint()
    shares = np.array(th.fit(y, "log_series").confint()["p"])
    assert ends == approx(stats.logser.mean(shares), rel=1e-4)


def test_a_tail_whose_profile_creeps_towards_a_limit_has_both_ends():
    """The upper end lies on the limit, a beta with an unknown end, which the whole family only approaches."""
    y = 1 + np.random.default_rng(2).beta(1, 2.5, 40)
    fit = th.fit(y, th.Truncated("gev", lower=1))
    assert fit.dist.name == "bounded_tail"
    share = fit.sf(1.6).confint()[1]

    def loss(width):
        return -stats.beta(1, np.log(share) / np.log1p(-0.6 / width), 1, width).logpdf(y).sum()

    assert fit.loglik + optimize.minimize_scalar(loss, bounds=(y.max() - 1, 3)).fun == approx(DROP, abs=1e-3)


def test_the_mean_of_a_generalised_gamma_whose_scale_underflows_on_the_way_to_a_lognormal():
    y = np.exp(0.4 * np.random.default_rng(1).normal(size=100))
    fit = th.fit(y, "generalized_gamma")

    def loss(logs, mean):
        shape, power = np.exp(logs)
        law = stats.gengamma(shape, power, scale=mean / special.poch(shape, 1 / power))
        return -law.logpdf(y).sum()

    for mean in fit.mean().confint():
        best = optimize.minimize(loss, [2, 0], mean, "Nelder-Mead", bounds=[(0, 7), (-3, 2)])
        assert fit.loglik + best.fun == approx(DROP, abs=2e-3)


@pytest.mark.parametrize("q", [0.01, 0.9])
@pytest.mark.parametrize("model", ["inverse_gaussian", th.Truncated("normal", lower=20)])
def test_a_quantile_with_no_formula_ends_where_the_tail_does(model, q):
    fit = th.fit(LIVES[LIVES > 20], model)
    low, high = fit.quantile(q).confint()
    assert [fit.sf(low).confint()[0], fit.sf(high).confint()[1]] == approx([1 - q, 1 - q], abs=1e-5)
