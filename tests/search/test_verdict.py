import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import thetahat as th
from thetahat.families.continuous.far_tails import FAR_TAILS, LOWER

GRID = (np.arange(200) + 0.5) / 200
X = np.linspace(-2, 2, 40)
INF = np.inf


@pytest.mark.parametrize(
    ("y", "model", "edges", "limit"),
    [
        (GRID, "student_t", {"df": INF}, "normal"),
        (stats.binom(10, 0.5).ppf(GRID), "negative_binomial", {"size": INF}, "poisson"),
        (GRID, "lomax", {"shape": INF, "scale": INF}, "exponential"),
        (stats.weibull_min(0.7).ppf(GRID), "gompertz", {"shape": INF, "scale": INF}, "exponential"),
        (stats.expon.ppf(GRID), "rice", {"nu": 0}, "rayleigh"),
        (stats.beta(3, 2).ppf(GRID), "burr", {"k": INF, "scale": INF}, "weibull"),
        (stats.invweibull(3).ppf(GRID), "generalized_gamma", {"shape": INF, "power": 0}, "lognormal"),
        (-stats.expon.ppf(GRID), "ex_gaussian", {"tau": 0}, "normal"),
        (stats.expon.ppf(GRID), "skew_normal", {"shape": INF}, th.Shifted(th.HalfNormal())),
        (GRID, "generalized_normal", {"shape": INF}, "uniform"),
        (-stats.expon.ppf(GRID), th.Shifted(th.Gamma()), {"shape": INF, "shift": -INF}, "normal"),
        (stats.binom(10, 0.5).ppf(GRID), th.ZeroInflated(th.Poisson()), {"zero": 0}, "poisson"),
        (np.repeat([4, 5, 6], 20), th.BetaBinomial(trials=10), {"a": INF, "b": INF}, th.Binomial(trials=10)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_limit_at_an_edge_is_reported_as_that_limit(y, model, edges, limit, engine):
    fit, exact = th.fit(y, model), th.fit(y, limit)
    assert fit.status == "boundary" and fit.notes
    assert {name: fit.params[name] for name in edges} == edges and all(np.isnan(fit.se[name]) for name in edges)
    assert_allclose(fit.loglik, exact.loglik, rtol=1e-12)
    assert_allclose(fit.dist.logpdf(y), exact.dist.logpdf(y), rtol=1e-9)
    assert_allclose(fit.aic, 2 * len(fit.params) - 2 * fit.loglik)


def test_a_shifted_weibull_becomes_a_gumbel_of_minima():
    y = -stats.invweibull(4).ppf(GRID)
    fit = th.fit(y, th.Shifted(th.Weibull()))
    assert fit.status == "boundary" and fit.params["shape"] == INF
    assert_allclose(fit.loglik, stats.gumbel_l.logpdf(y, *stats.gumbel_l.fit(y)).sum())


@pytest.mark.parametrize(
    ("y", "model", "params"),
    [
        ([0] * 9, "bernoulli", {"p": 0}),
        ([5] * 9, th.Binomial(trials=5), {"p": 1}),
        ([1] * 10, "bernoulli", {"p": 1}),
        ([3] * 3, th.Truncated("poisson", upper=3), {"rate": INF}),
        ([0] * 9, "poisson", {"rate": 0}),
        ([0] * 9, "geometric", {"p": 1}),
        ([1] * 9, "zipf", {"a": INF}),
        (th.Censored.right([3, 5, 9], [0, 0, 0]), "exponential", {"rate": 0}),
        (th.Censored.right([3, 5, 9], [0, 0, 0]), th.Weibull(shape=2), {"scale": INF}),
    ],
)
def test_data_that_an_edge_makes_certain(y, model, params):
    fit = th.fit(y, model)
    assert (fit.status, fit.params, fit.loglik) == ("boundary", params, 0)


def test_ends_of_the_support_lie_on_the_data():
    y = 2 + stats.expon.ppf(GRID)
    assert th.fit(y, "uniform").params == {"lower": y.min(), "upper": y.max()}
    pareto, shifted = th.fit(y, "pareto"), th.fit(y, th.Shifted(th.Exponential()))
    assert_allclose(pareto.vector, [1 / np.log(y / y.min()).mean(), y.min()])
    assert_allclose(shifted.vector, [1 / (y - y.min()).mean(), y.min()])
    assert_allclose(list(shifted.se.values()), [shifted.params["rate"] / np.sqrt(200), np.nan])
    assert pareto.status == shifted.status == "boundary"


def test_a_truncated_tail_can_become_a_power_law():
    y = stats.lomax(1.2).ppf(GRID) ** 1.5 + 1
    fit = th.fit(y, th.Truncated(th.LogNormal(), lower=1))
    assert fit.status == "boundary"
    assert_allclose(fit.loglik, stats.pareto.logpdf(y, 1 / np.log(y).mean()).sum())


@pytest.mark.parametrize("tail", FAR_TAILS, ids=lambda tail: tail.name)
def test_a_far_tail_is_a_distribution(tail):
    dist = tail(**{name: {"end": 6, "origin": 0.4}.get(name, 2.5) for name in tail.parameters} | {LOWER: 1})
    points = dist.quantile([0.01, 0.5, 0.99])
    assert_allclose([integrate.quad(dist.pdf, 1, point)[0] for point in points], [0.01, 0.5, 0.99], rtol=1e-8)
    assert_allclose(dist.mean(), integrate.quad(lambda y: y * dist.pdf(y), 1, dist.quantile(1))[0], rtol=1e-7)


@pytest.mark.parametrize(
    ("family", "source", "tail"),
    [
        ("gev", stats.beta(0.9, 3, 1, 5), "bounded_tail"),
        ("pearson3", stats.beta(0.9, 3, 1, 5), "bounded_tail"),
        ("student_t", stats.pareto(2.5), "pareto_tail"),
        ("pearson3", stats.pareto(1.5), "gamma_tail"),
        ("inverse_gaussian", stats.pareto(1.5), "wald_tail"),
        ("generalized_normal", stats.beta(0.9, 2, 1, 5), "cliff_tail"),
    ],
)
def test_a_truncated_family_becomes_its_far_tail(family, source, tail):
    fit = th.fit(y := source.ppf(GRID), th.Truncated(family, lower=1))
    assert (fit.status, fit.dist.name) == ("boundary", tail)
    # SciPy's densities, far along the way to the limit.
    at, far = fit.dist.at, 1e5
    near = {
        "bounded_tail": lambda: stats.beta(1, at.power, 0, at.end),
        "pareto_tail": lambda: stats.t(at.index, at.origin, 1 / far),
        "gamma_tail": lambda: stats.gamma(1 / far, at.origin, at.scale),
        "wald_tail": lambda: stats.invgauss(np.sqrt(at.scale / 2) * far / 10, scale=100 / far**2),
        "cliff_tail": lambda: stats.gennorm(far, at.edge - far * at.scale, far * at.scale),
    }[tail]()
    assert_allclose(fit.loglik, near.logpdf(y).sum() - len(y) * near.logsf(1), atol=2e-3)


def test_a_regression_can_end_on_a_frontier_under_the_data():
    x = np.random.default_rng(1).normal(size=20)
    y = 2 * x + stats.expon.ppf(GRID[5::10])
    frontier = optimize.linprog([-20, -x.sum()], np.c_[np.ones(20), x], y, bounds=(None, None)).x
    tau = np.mean(y - frontier[0] - frontier[1] * x)
    fit = th.fit("y ~ x", "ex_gaussian", data={"x": x, "y": y})
    assert fit.status == "boundary" and np.isnan(fit.cov).all()
    assert_allclose([*fit.vector, fit.loglik], [*frontier, 0, tau, -20 * (1 + np.log(tau))], atol=1e-4)


def test_only_what_runs_away_is_infinite_at_a_sharp_edge():
    rng = np.random.default_rng(0)
    x = rng.normal(size=30)
    y, rows = 5 + 0.5 * x + rng.uniform(size=30), np.c_[np.ones(30), x]
    band = optimize.linprog([0, 0, 1], np.c_[np.r_[rows, -rows], -np.ones(60)], np.r_[y, -y], bounds=(None, None)).x
    assert_allclose(th.fit("y ~ x", "generalized_normal", data={"x": x, "y": y}).vector, [*band, INF], atol=1e-4)


def test_a_weibull_between_two_limits_can_become_a_power_law():
    y = stats.truncpareto(2, 2).ppf(GRID**1.1)
    fit = th.fit(y, th.Truncated("weibull", lower=1, upper=2))
    best = optimize.minimize_scalar(lambda index: -stats.truncpareto.logpdf(y, index, 2).sum(), bounds=(0.1, 9))
    assert (fit.status, fit.params) == ("boundary", {"shape": 0, "scale": 0})
    assert_allclose([fit.loglik, fit.dist.loglik(y)], -best.fun)


@pytest.mark.parametrize("seed", range(4))
def test_a_truncated_laplace_rests_on_the_best_of_all_values(seed):
    y = np.random.default_rng(seed).exponential(size=400)
    fit, scales = th.fit(y, th.Truncated("laplace", lower=0)), np.linspace(0.7, 1.2, 51)[:, None]
    spread = np.abs(y - y[:, None]).sum(axis=1)
    grid = -spread / scales - 400 * (np.log(2 * scales) + stats.laplace.logsf(0, y, scales))
    assert fit.params["loc"] in y and grid.max() <= fit.loglik < grid.max() + 0.01


@pytest.mark.parametrize("seed", range(6))
def test_a_regression_is_no_worse_than_the_narrowest_band_round_the_data(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=60)
    y, rows = x + stats.gennorm(4).rvs(60, rng), np.c_[np.ones(60), x]
    half = optimize.linprog([0, 0, 1], np.c_[np.r_[rows, -rows], -np.ones(120)], np.r_[y, -y], bounds=(None, None)).fun
    assert th.fit("y ~ x", "generalized_normal", data={"x": x, "y": y}).loglik > -60 * np.log(2 * half) - 1e-4


def test_an_undeclared_edge_is_found_with_its_direction():
    fit = th.fit([0.02, 0.1, 0.9, 0.95, 0.5], th.Truncated("normal", lower=0, upper=1))
    assert (fit.status, fit.params) == ("boundary", {"mu": -INF, "sigma": INF})


@pytest.mark.parametrize(
    ("model", "limit", "source"),
    [
        ("burr", "weibull", stats.beta(3, 2)),
        ("lomax", "exponential", stats.uniform),
        ("generalized_gamma", "lognormal", stats.invweibull(3)),
    ],
)
def test_a_regression_on_the_scale_keeps_its_slopes_at_a_limit(model, limit, source):
    x = np.random.default_rng(0).normal(size=200)
    data = {"x": x, "y": source.ppf(GRID) * np.exp(0.5 * x)}
    fit, exact = th.fit("y ~ x", model, data=data), th.fit("y ~ x", limit, data=data)
    assert fit.status == "boundary" and np.isinf(fit.params["scale.Intercept"])
    assert_allclose([fit.loglik, fit.params["scale.x"]], [exact.loglik, 0.5], rtol=1e-12, atol=0.1)
    assert_allclose(fit.predict({"x": [1.5]}).quantile(0.3), exact.predict({"x": [1.5]}).quantile(0.3))


def test_an_end_of_the_support_on_the_edge_of_a_bin():
    flat = th.fit(th.Censored([1, 2, 3], [2, 3, 4]), "uniform", weights=[20, 10, 20])
    power = th.fit(th.Censored([1, 2, 4], [2, 4, INF]), "pareto", weights=[80, 10, 10])
    assert (flat.status, flat.params, power.status) == ("boundary", {"lower": 1, "upper": 4}, "boundary")
    assert_allclose([*power.vector, flat.loglik], [2, 1, 50 * np.log(1 / 3)])


@pytest.mark.parametrize("width", [1e-12, 1e-8, 1e-5])
def test_very_narrow_intervals_are_exact_values(width):
    y = np.array([1.0, 2, 3])
    narrow, exact = th.fit(th.Censored(y - width, y + width), "gamma"), th.fit(y, "gamma")
    assert_allclose([*narrow.vector, *narrow.cov.flat], [*exact.vector, *exact.cov.flat], rtol=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_a_robust_regression_is_not_misled_by_its_start(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 1, 40)
    y = 1 + 10 * x + 0.3 * rng.normal(size=40) - 25 * (x > 0.8)
    angle = np.angle(np.exp(1j * (2 + 5 * x + rng.vonmises(0, 8, 40))))
    assert_allclose(th.fit("y ~ x", "cauchy", data={"x": x, "y": y}).params["loc.x"], 10, atol=1)
    assert_allclose(th.fit("y ~ x", "von_mises", data={"x": x, "y": angle}).params["mu.x"], 5, atol=1)


def test_a_hurdle_model_is_its_two_parts():
    counts = th.Truncated("poisson", lower=0)
    fit = th.fit([0, 0, 1, 1, 1, 2, 3, 5], th.ZeroInflated(counts))
    assert_allclose(fit.vector, [th.fit([1, 1, 1, 2, 3, 5], counts).params["rate"], 0.25])


def test_every_kind_of_table_keeps_the_order_of_its_categories():
    frame = pd.DataFrame({"y": X, "g": pd.Categorical(["a", "c"] * 20, ["c", "z", "a"])})
    tables = (
        frame,
        pa.Table.from_pandas(frame),
        pl.DataFrame({"y": X, "g": pl.Series(["a", "c"] * 20, dtype=pl.Enum(["c", "a"]))}),
    )
    assert all("mu.g[T.a]" in th.fit("y ~ g", "normal", data=table).params for table in tables)


@pytest.mark.parametrize("rows", [35, 200])
def test_a_tight_cluster_holds_the_highest_peak(rows):
    grid = (np.arange(rows // 5) + 0.5) / (rows // 5)
    y = np.concatenate([np.repeat(stats.norm.ppf(grid), 3) + np.tile([0, 0.01, 0.02], len(grid)), 1.5 + 1e-3 * grid])
    y = np.concatenate([y, 1.5 - 1e-3 * grid])
    best = optimize.minimize(
        lambda v: stats.t.nnlf((v[0], 1.5 + v[1] / 1e3, np.exp(v[2])), y), [0.2, 0, -7], method="Nelder-Mead"
    )
    assert -best.fun > th.fit(y, "normal").loglik + 10
    assert_allclose(th.fit(y, "student_t").loglik, -best.fun, atol=1e-2)


def test_the_highest_of_several_peaks_is_found():
    y = np.array([-30, -29.5, -29, -10, 0, 11, 25, 40, 70])
    grid = np.linspace(-40, 80, 120_001)
    best = grid[stats.cauchy.logpdf(y[:, None], grid, 0.5).sum(axis=0).argmax()]
    assert_allclose(th.fit(y, th.Cauchy(scale=0.5)).params["loc"], best, atol=1e-3)


@pytest.mark.parametrize(
    ("y", "model"),
    [(stats.genextreme(0.7).ppf(GRID), "gev"), (stats.weibull_min(1.5).ppf(GRID), th.Shifted("weibull"))],
)
def test_errors_that_do_not_hold_are_withheld(y, model):
    fit = th.fit(y, model)
    assert fit.status == "converged" and np.isnan(fit.cov).all() and "do not hold" in fit.notes[0]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: th.fit([0.1] * 7, "normal"), th.NoMaximum, "constant"),
        (lambda: th.fit([3.0], "gamma"), th.NoMaximum, "one value"),
        (lambda: th.fit([2, 2, 2], th.Normal(mu=2)), th.NoMaximum, "shrinks to zero"),
        (lambda: th.fit(stats.gamma(0.5).ppf(GRID), th.Shifted("gamma")), th.NoMaximum, "spacings"),
        (lambda: th.fit(-stats.gamma(0.4).ppf(GRID), "gev"), th.NoMaximum, "spacings"),
        (lambda: th.fit(stats.gamma(0.4).ppf(GRID), "pearson3"), th.NoMaximum, "skew"),
        (lambda: th.fit(th.Censored.right([3, 5], [0, 0]), "weibull"), th.NoMaximum, "no failure"),
        (lambda: th.fit("y ~ x", "normal", data={"x": X, "y": 1 + 3 * X}), th.NoMaximum, "sigma"),
        (lambda: th.fit("y ~ x", "bernoulli", data={"x": X, "y": X > 0}), th.NoMaximum, r"p\.x.*firth"),
        (lambda: th.fit("y ~ x + z", "normal", data={"x": X, "z": 2 * X, "y": X**2}), th.NotIdentified, "x, z"),
        (lambda: th.fit([0, 1, 1, 0, 1], th.ZeroInflated("bernoulli")), th.NotIdentified, "p, zero"),
        (lambda: th.fit([1, 2], "cauchy"), th.NotIdentified, "loc"),
        (lambda: th.fit([0, 0, 0, 1, 2, 9, 0.3], "gpd"), th.NoMaximum, "zeros"),
        (lambda: th.fit("y ~ g", th.Normal(sigma="~ g"), data={"g": X > 0, "y": X.clip(0)}), th.NoMaximum, "sigma"),
        (lambda: th.fit(1e100 * X, "student_t"), th.DataError, "units"),
        (lambda: th.fit("y ~ x | x", "normal", data={"x": X, "y": X}), th.DataError, "several parts"),
        (lambda: th.fit("y ~ .", "normal", data={"x": X, "y": X}), th.DataError, "list the columns"),
        (lambda: th.fit([1, np.nan, 2], "normal"), th.DataError, "row 1.*missing='drop'"),
        (lambda: th.fit([1, 2, np.inf], "normal"), th.DataError, "inf in row 2"),
        (lambda: th.fit([1, -2.5], "gamma"), th.DataError, "-2.5 in row 1.*above 0"),
        (lambda: th.fit([1, 2.5], "poisson"), th.DataError, "2.5 in row 1.*whole"),
        (lambda: th.fit([1, "n/a"], "normal"), th.DataError, "'n/a' in row 1"),
        (lambda: th.fit([], "normal"), th.DataError, "no values"),
        (lambda: th.fit([[1, 2], [3, 4]], "normal"), th.DataError, "shape"),
        (lambda: th.fit([3, 7], th.Binomial(trials=5)), th.DataError, "7 in row 1"),
        (lambda: th.fit([3, 7], "binomial"), th.DataError, "trials"),
        (lambda: th.fit([1, 2], "normal", weights=[1, -1]), th.DataError, "-1 in row 1"),
        (lambda: th.fit([1, 2], "normal", weights=[1]), th.DataError, "1 rows"),
        (lambda: th.fit(th.Censored([1, 5], [2, 4]), "normal"), th.DataError, "5 in row 1"),
        (lambda: th.fit(th.Censored.right([1, 5], [1, 2]), "normal"), th.DataError, "2 in row 1.*1/2"),
        (lambda: th.fit([3, 1], th.Truncated("normal", lower=1)), th.DataError, "1 in row 1"),
        (lambda: th.fit("hieght", "normal", data={"height": X}), th.DataError, "Did you mean 'height'"),
        (lambda: th.fit("y ~ x", "beta", data={"x": X, "y": X}), th.DataError, "formula on a parameter"),
        (lambda: th.fit("y ~ log(x)", "normal", data={"x": X, "y": X}), th.DataError, r"log\(x\) is nan in row 0"),
        (lambda: th.fit(GRID, "weibull", solver="closed_form"), th.DataError, "no closed-form"),
        (lambda: th.fit(GRID, "weibull", start={"shape": -1}), th.DataError, "start"),
    ],
)
def test_no_answer_comes_with_its_reason(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_one_rare_category_that_separates_is_found_among_many_rows():
    rng = np.random.default_rng(0)
    x, rare = rng.normal(size=100_000), np.arange(100_000) < 3
    y = (rng.random(100_000) < special.expit(x)) | rare
    with pytest.raises(th.NoMaximum, match=r"exists for p\.rare:"):
        th.fit("y ~ x + rare", "bernoulli", data={"x": x, "rare": rare * 1, "y": y})


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_every_kind_of_table_gives_least_squares(table, engine):
    rng = np.random.default_rng(1)
    group, exposure = rng.choice(["c", "a", "b"], 40), rng.random(40)
    y = X + (group == "b") + exposure + rng.normal(size=40)
    fit = th.fit("y ~ x + g + offset(e)", "normal", data=table({"y": y, "x": X, "g": list(group), "e": exposure}))
    exact = np.linalg.lstsq(np.c_[np.ones(40), X, group == "b", group == "c"], y - exposure)[0]
    assert list(fit.params) == ["mu.Intercept", "mu.x", "mu.g[T.b]", "mu.g[T.c]", "sigma"]
    assert_allclose(fit.vector[:4], exact, rtol=1e-10)
    assert_allclose(fit.predict(table({"x": [1], "g": ["c"], "e": [2]})).mean(), exact @ [1, 1, 0, 1] + 2)
    with pytest.raises(th.DataError, match="'d' in row 0"):
        fit.predict(table({"x": [1], "g": ["d"], "e": [2]}))
