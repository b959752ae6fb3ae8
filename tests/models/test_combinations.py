"""Right answers where two features meet, each against a value that is found another way."""

import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import integrate, optimize, special, stats

import thetahat as th


@pytest.fixture
def rng():
    return np.random.default_rng(21)


def test_a_spliced_mixture_is_the_fits_of_its_two_sides(rng):
    y = np.r_[
        th.Truncated(th.LogNormal(meanlog=1, sdlog=0.6), upper=6).sample(300, seed=rng), 6, 6 + 4 * rng.pareto(2, 80)
    ]
    body, tail = th.Truncated("lognormal", upper=6), th.Truncated("lomax", lower=6)
    fit, sides = th.fit(y, th.Mixture(body, tail)), [th.fit(y[y <= 6], body), th.fit(y[y > 6], tail)]
    share = np.mean(y <= 6)
    assert fit.params["weight_1"] == approx(share)
    assert fit.loglik == approx(sum(side.loglik for side in sides) - len(y) * stats.entropy([share, 1 - share]))
    assert fit.dist.loglik(y) == approx(fit.loglik)
    assert fit.quantile(0.995).value == approx(sides[1].dist.quantile(1 - 0.005 / (1 - share)), rel=1e-5)
    assert fit.responsibilities([6, 6.01]).tolist() == [[1, 0], [0, 1]]


def test_a_value_between_the_limits_of_no_component_is_named():
    model = th.Mixture(th.Truncated("exponential", upper=2), th.Truncated("exponential", lower=4))
    with pytest.raises(th.DataError, match="3.5 lies between the limits of no component"):
        th.fit([0.5, 1, 1.2, 3.5, 5, 6], model)


def peak_on_a_slope(start, rng):
    y = np.r_[rng.normal(start + 250, 15, 200), stats.truncexpon(3, start, 200).rvs(600, random_state=rng)]
    parts = th.Normal(), th.Exponential()
    window = start, start + 600
    return y, th.Truncated(th.Mixture(*parts), *window), th.Mixture(*(th.Truncated(part, *window) for part in parts))


@pytest.mark.parametrize("start", [100, 5000, 40_000])
def test_a_truncated_mixture_is_a_mixture_of_truncated_parts(start, rng):
    y, whole, parts = peak_on_a_slope(start, rng)
    fit, same = th.fit(y, whole), th.fit(y, parts)
    assert fit.loglik == approx(same.loglik, abs=1e-6)
    assert fit.params["mu_1"] == approx(start + 250, abs=4 * fit.se["mu_1"])
    assert fit.dist.observed_weights == approx(same.dist.weights, rel=1e-5)
    assert f"observed rows they are {same.params['weight_1']:.4g}" in fit.notes[-1]


def test_a_weight_that_underflows_is_refused_with_advice_that_works(rng):
    y, whole, parts = peak_on_a_slope(1e6, rng)
    with pytest.raises(th.NotConverged, match="Truncate each component"):
        th.fit(y, whole)
    assert th.fit(y, parts).params["weight_1"] == approx(0.25, abs=0.05)


def test_a_far_window_with_a_formula_finds_the_peak(rng):
    y, _, parts = peak_on_a_slope(5000, rng)
    data = {"y": y, "x": rng.normal(size=len(y))}
    model = th.Truncated(th.Mixture(th.Normal(mu="~ x"), th.Exponential()), 5000, 5600)
    assert th.fit("y", model, data=data).loglik == approx(th.fit("y", parts(mu_1="~ x"), data=data).loglik, abs=1e-5)


@pytest.mark.parametrize("seed", range(40, 52))
def test_a_flat_prior_gets_the_search_of_none(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rng.integers(8, 20))
    data, model = {"x": x, "y": 1 + x + rng.standard_cauchy(len(x)) * np.exp(x / 2)}, th.Normal(mu="~ x", sigma="~ x")
    flat = th.fit("y", model, data=data, prior={"mu.Intercept": th.Normal(mu=0, sigma=1e6)})
    assert flat.loglik == approx(th.fit("y", model, data=data).loglik, abs=1e-6)


def test_responsibilities_use_the_columns_of_their_own_rows(rng):
    x = rng.uniform(0, 5, 150)
    rows = pd.DataFrame({"x": x, "y": np.where(rng.random(150) < 0.5, 2 * x, 10 - 2 * x) + rng.normal(0, 0.5, 150)})
    fit, new = th.fit("y ~ x", th.Mixture("normal", k=2), data=rows), rows[::-1]
    p = fit.params
    means = [p[f"mu_{j}.Intercept"] + p[f"mu_{j}.x"] * new.x for j in (1, 2)]
    joint = np.array([p[f"weight_{j}"] * stats.norm.pdf(new.y, means[j - 1], p[f"sigma_{j}"]) for j in (1, 2)])
    assert fit.responsibilities(new.y, at=new) == approx((joint / joint.sum(axis=0)).T, abs=1e-12)
    assert fit.responsibilities("y", at=new[:3]) == approx(fit.responsibilities(rows.y)[::-1][:3])
    with pytest.raises(th.DataError, match="at=table"):
        fit.responsibilities(new.y)


@pytest.mark.parametrize("wrap", [lambda m: th.Truncated(m, 1, 9), lambda m: th.Shifted(m, shift=0.5)])
def test_a_wrapped_scipy_family_answers_as_the_built_in_one(wrap, rng, tmp_path):
    y = 1 + 2 * rng.weibull(2, 80)
    fit, same = th.fit(y, wrap(th.from_scipy(stats.weibull_min)(loc=0))), th.fit(y, wrap("weibull"))
    assert [fit.quantile(0.9).value, fit.mean().value] == approx([same.quantile(0.9).value, same.mean().value])
    assert stats.kstest(fit.dist.sample(500, seed=1), same.dist.cdf).pvalue > 0.01
    assert fit.plot().axes
    fit.save(tmp_path / "fit.json")
    assert th.load(tmp_path / "fit.json").dist.cdf(2) == fit.dist.cdf(2)


def test_an_inflated_scipy_count_has_moments_and_draws():
    model = th.ZeroInflated(th.from_scipy(stats.poisson)(mu=3), zero=0.25)
    assert model.mean() == approx(2.25)
    assert model.sample(4000, seed=0).mean() == approx(2.25, abs=0.12)


def test_the_scipy_view_of_a_wrapped_model_keeps_every_row():
    mu, lower = np.array([0.0, 1, 2]), np.array([0.0, -1, 3])
    frozen, right = th.Truncated(th.Normal(mu=mu, sigma=1), lower).to_scipy(), stats.truncnorm(lower - mu, np.inf, mu)
    for method, arguments in [("mean", ()), ("var", ()), ("ppf", (0.3,)), ("cdf", ([[0.5], [3.5]],)), ("pdf", (1.0,))]:
        assert getattr(frozen, method)(*arguments) == approx(getattr(right, method)(*arguments))
    assert frozen.support()[0].tolist() == lower.tolist()
    assert (frozen.rvs((50, 3), random_state=0) > lower).all()
    counts = th.ZeroInflated(th.Poisson(rate=[1.0, 5.0]), zero=0.5).to_scipy()
    assert counts.pmf(2) == approx(stats.poisson.pmf(2, [1, 5]) / 2)


def test_a_frozen_scipy_distribution_keeps_its_options():
    frozen = stats.levy_stable(1.5, 0.8)
    frozen.parameterization = "S0"
    model, wanted = th.from_scipy(frozen), frozen.pdf(1.0)
    frozen.parameterization = "S1"
    assert wanted != approx(frozen.pdf(1.0), rel=0.1)
    assert [model.pdf(1.0), model.to_scipy().pdf(1.0)] == approx([wanted, wanted])
    assert th.from_scipy(frozen).pdf(1.0) == approx(frozen.pdf(1.0))


def constrained_maximum(loglik, design, low, high, start, held=None):
    """By SciPy's sequential quadratic programming, with the linear predictors kept between two ends."""
    rules = [optimize.LinearConstraint(design, low, high)]
    rules += [optimize.LinearConstraint([0, 1], held, held)] * (held is not None)
    found = optimize.minimize(lambda b: -loglik(design @ b), start, constraints=rules, method="SLSQP", tol=1e-12)
    return -found.fun, found.x


@pytest.mark.parametrize("link", ["identity", "log"])
def test_a_maximum_on_the_edge_of_a_links_range_is_a_boundary(link, rng):
    x = np.linspace(0, 1, 60)
    y = 1.0 * (rng.random(60) < 0.25 + x)
    inverse, ends, start = (lambda eta: eta, (0, 1), [0.5, 0]) if link == "identity" else (np.exp, (-50, 0), [-1, 0])

    def loglik(eta):
        p = np.clip(inverse(eta), 1e-14, 1 - 1e-14)
        return np.sum(special.xlogy(y, p) + special.xlog1py(1 - y, -p))

    design, model = np.c_[np.ones(60), x], th.Bernoulli(link={"p": link})
    height, coefficients = constrained_maximum(loglik, design, *ends, start)
    fit = th.fit("y ~ x", model, data={"x": x, "y": y})
    assert (fit.status, fit.loglik) == ("boundary", approx(height, abs=1e-6))
    assert fit.vector == approx(coefficients, abs=1e-4) and np.isnan(fit.cov).all()
    assert fit.predict({"x": x}).mean().max() == approx(1) and fit.dist.loglik(y) == approx(fit.loglik)
    for end in fit.confint()["p.x"]:
        drop = height - constrained_maximum(loglik, design, *ends, start, end)[0]
        assert drop == approx(stats.chi2.ppf(0.95, 1) / 2, abs=2e-3)
    twice = {"x": np.r_[x, x], "y": np.r_[y, y], "g": np.repeat([0, 1], 60)}
    assert th.fit("y ~ x", model, data=twice, by="g")[1].status == "boundary"
    with_prior = th.fit("y ~ x", model, data={"x": x, "y": y}, prior={"p.x": th.Normal(mu=0, sigma=1e4)})
    assert (with_prior.status, with_prior.loglik) == ("boundary", approx(height, abs=1e-6))


def test_a_level_with_no_counts_has_an_identity_rate_of_zero():
    data = {"y": [0, 0, 0, 0, 1, 2, 3, 2], "g": list("aaaabbbb")}
    fit = th.fit("y ~ g", th.Poisson(link={"rate": "identity"}), data=data)
    assert (fit.status, fit.vector) == ("boundary", approx([0, 2], abs=1e-8))


def test_with_no_events_a_bound_is_where_none_has_the_stated_chance():
    survivors = th.Censored.right([1000] * 10, [0] * 10)
    scale = th.fit(survivors, th.Weibull(shape=2)).confint(side="lower")["scale"][0]
    assert stats.weibull_min.sf(1000, 2, scale=scale) ** 10 == approx(0.05)
    assert th.fit([0] * 4, "poisson").confint()["rate"] == approx((0, stats.gamma.ppf(0.975, 1) / 4))
    exact = stats.binomtest(22, 22).proportion_ci(0.9)
    assert th.fit([22], th.Binomial(trials=22)).confint(0.9)["p"] == approx((exact.low, 1))
    curve = th.fit([0] * 4, "poisson").profile("rate")
    assert -4 * curve.confint()[1] == approx(curve.cutoff())


def test_the_advice_for_a_threshold_with_suspensions_ends_in_an_answer(rng):
    life = 50 + 20 * rng.weibull(0.6, 80)
    rows, model = th.Censored.right(np.minimum(life, 90), life < 90), th.Shifted("weibull")
    with pytest.raises(th.NoMaximum, match="Fix the shift. Or use method='spacings'"):
        th.fit(rows, model)
    assert th.fit(rows, model(shift=50)).params["shape"] == approx(0.6, abs=0.15)
    fit, failures = th.fit(rows, model, method="spacings"), np.sort(life[life < 90])

    def product(p):
        dist = stats.weibull_min(p[0], p[2], p[1])
        return -np.log(np.diff(np.r_[0, dist.cdf(failures), 1])).sum() - np.sum(life >= 90) * dist.logsf(90)

    with np.errstate(all="ignore"):
        best = optimize.minimize(product, [0.6, 20, 49.9], method="Nelder-Mead", tol=1e-9)
    assert fit.vector == approx(best.x, rel=1e-3)
    low, high = fit.bootstrap(200).confint()["shape"]
    assert low < 0.6 < high


def test_spacings_are_not_advised_where_they_are_refused(rng):
    x = rng.normal(size=60)
    data = {"x": x, "y": 50 + np.exp(x / 5) * rng.weibull(0.5, 60)}
    with pytest.raises(th.NoMaximum, match="Fix the shift.$"):
        th.fit("y ~ x", th.Shifted("weibull"), data=data)
    assert th.fit("y ~ x", th.Shifted("weibull", shift=50), data=data).status == "converged"


def test_the_advice_for_a_short_tailed_gev_ends_in_an_interval():
    y = th.GEV(loc=0, scale=1, shape=-0.8).sample(40, seed=3)
    fit, advice = th.fit(y, "gev"), r"Fit with method='spacings', and use its confint\(method='bootstrap'\)"
    with pytest.raises(th.DataError, match=advice):
        fit.confint()
    assert "method='spacings'" in fit.notes[0]
    low, high = th.fit(y, "gev", method="spacings").bootstrap(200).confint()["shape"]
    assert -1.5 < low < -0.8 < high < -0.3


@pytest.mark.parametrize("limit", [50_000, None])
def test_a_truncated_mean_prices_a_layer(limit):
    loss = th.LogNormal(meanlog=8, sdlog=1.2)
    ends = np.log([2000, limit or 1e12])
    area = integrate.quad(lambda u: np.exp(u) * (stats.norm.sf(u, 8, 1.2) - stats.norm.sf(ends[1], 8, 1.2)), *ends)[0]
    chance = loss.sf(2000) - (loss.sf(limit) if limit else 0)
    assert chance * (th.Truncated(loss, 2000, limit).mean() - 2000) == approx(area)


def test_threads_leave_the_warning_filters_as_they_were(rng):
    before, samples = list(warnings.filters), rng.normal(size=(8, 200))
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda y: th.fit(y, stats.hypsecant).quantile(0.9), samples))
    assert len(fits) == 8 and warnings.filters == before


def test_a_fit_runs_on_numpy_when_numba_is_switched_off():
    script = "import thetahat as th; print(th.fit(range(1, 50), 'weibull').loglik)"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "THETAHAT_ENGINE": "compiled"}
    printed = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True).stdout
    assert float(printed) == approx(th.fit(range(1, 50), "weibull").loglik)


def test_a_component_can_lose_one_of_its_two_scales():
    rng = np.random.default_rng(3)
    y = np.r_[2 + rng.exponential(3, 30), rng.normal(30, 3, 30)]
    fit = th.fit(y, th.Mixture("ex_gaussian", "normal"))
    limit = th.fit(y, th.Mixture(th.Shifted("exponential", shift=y.min()), "normal"))
    assert (fit.status, fit.params["sigma_1"], fit.params["mu_1"]) == ("boundary", 0, approx(y.min(), abs=1e-3))
    assert fit.loglik == approx(limit.loglik, abs=2e-3)


def test_a_study_counts_the_interval_that_no_events_get():
    # Two counts add up to 0 in 8% of samples. Only the exact interval then reaches 1.25.
    coverage = th.study(th.Poisson(rate=1.25), n=2, replicates=4000).table().coverage[0]
    totals = np.arange(30)
    intervals = [th.fit([total, 0], "poisson").confint()["rate"] for total in totals]
    holds = [low <= 1.25 <= high for low, high in intervals]
    assert holds[0] and coverage == approx(stats.poisson.pmf(totals, 2.5) @ holds, abs=0.012)


@pytest.mark.parametrize("family", [th.Shifted("half_normal"), stats.halfnorm])
def test_a_threshold_may_peak_below_the_truncation_limit(family):
    y = th.Truncated(th.Normal(mu=-2, sigma=2), lower=0).sample(2000, seed=1)
    normal, fit = th.fit(y, th.Truncated("normal", lower=0)), th.fit(y, th.Truncated(family, lower=0))
    assert normal.params["mu"] < 0  # so the rows cannot tell a half normal that starts there from the whole one
    assert fit.status == "converged" and fit.loglik == pytest.approx(normal.loglik, abs=1e-6)


def test_a_component_that_leaves_the_limits_takes_its_spread_along():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 150)
    # No normal has a tail as long as this one, so the second component tends to an exponential.
    y = np.where(np.arange(150) < 90, rng.normal(2 + 0.3 * x, 0.5), 20 - 1.5 * rng.weibull(0.8, 150))
    model = th.Truncated(th.Mixture(th.Normal(mu="~ x"), th.Normal()), upper=20)
    fit = th.fit("y", model, data={"x": x, "y": y})
    assert fit.status == "boundary" and fit.params["mu_2"] == fit.params["sigma_2"] == np.inf
    first = th.fit("y ~ x", "normal", data={"x": x[:90], "y": y[:90]}).params
    assert [fit.params["mu_1.x"], fit.params["sigma_1"]] == approx([first["mu.x"], first["sigma"]], rel=1e-3)
