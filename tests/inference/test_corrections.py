"""The sandwich, the bias correction, residuals and the table."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import thetahat as th

approx = pytest.approx
RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=60), "w": RNG.integers(1, 4, 60), "site": np.arange(60) % 12})
DATA["count"] = RNG.negative_binomial(2, 2 / (2 + np.exp(1 + 0.5 * DATA.x)))
DATA["flag"] = (RNG.random(60) < special.expit(DATA.x)).astype(int)
X = np.column_stack([np.ones(60), DATA.x])


def poisson_sandwich(fit, weights, groups):
    rate = np.exp(X @ fit.vector)
    scores = pd.DataFrame(X * (weights * (DATA["count"] - rate)).to_numpy()[:, None]).groupby(groups).sum().to_numpy()
    bread = np.linalg.inv(X.T * np.asarray(weights * rate) @ X)
    return bread @ scores.T @ scores @ bread


def test_the_sandwich_by_row_by_cluster_and_for_a_survey(engine):
    fit = th.fit("count ~ x", "poisson", data=DATA)
    assert fit.sandwich().cov == approx(poisson_sandwich(fit, 1, np.arange(60)))
    for cluster in ("site", DATA.site, [f"site {number}" for number in DATA.site]):
        assert fit.sandwich(cluster).cov == approx(poisson_sandwich(fit, 1, DATA.site))
    survey = th.fit("count ~ x", "poisson", data=DATA, weights=DATA.w * 1000, weight_kind="sampling")
    assert survey.cov == approx(poisson_sandwich(survey, DATA.w, np.arange(60)))
    assert survey.sandwich("site").cov == approx(poisson_sandwich(survey, DATA.w, DATA.site))
    assert survey.nobs == 60
    assert survey.confint() == survey.confint(method="wald_link")


def test_a_frequency_weight_is_so_many_rows():
    weighted = th.fit("count ~ x", "poisson", data=DATA, weights="w")
    repeated = th.fit("count ~ x", "poisson", data=DATA.loc[DATA.index.repeat(DATA.w)])
    assert weighted.sandwich().cov == approx(repeated.sandwich().cov)
    assert weighted.sandwich("site").cov == approx(repeated.sandwich("site").cov)
    assert weighted.debiased().vector == approx(repeated.debiased().vector)


def test_clusters_follow_dropped_rows_and_groups():
    holed = DATA.assign(x=DATA.x.where(DATA.index % 7 > 0))
    fit, kept = (th.fit("count ~ x", "poisson", data=data, missing="drop") for data in (holed, holed.dropna()))
    for cluster in ("site", holed.site, holed.dropna().site):
        assert fit.sandwich(cluster).cov == approx(kept.sandwich("site").cov)
    member, alone = th.fit("x", "gumbel", data=DATA, by="w")[2], th.fit("x", "gumbel", data=DATA[DATA.w == 2])
    assert member.sandwich("site").cov == approx(alone.sandwich("site").cov)


def test_the_sandwich_at_a_boundary_is_that_of_the_limit():
    y = np.random.default_rng(0).uniform(size=50)
    limit, normal = th.fit(y, "student_t").sandwich(), th.fit(y, "normal").sandwich()
    assert limit.se == approx({**normal.se, "df": np.nan}, nan_ok=True)
    assert limit.quantile(0.9).se == approx(normal.quantile(0.9).se)


@pytest.mark.parametrize(
    ("cluster", "words"),
    [([1, 2], "2 labels"), ([1] * 60, "same cluster"), ([None] + [1] * 59, "row 0"), ("sight", "Did you mean")],
)
def test_bad_clusters(cluster, words):
    with pytest.raises(th.DataError, match=words):
        th.fit("count ~ x", "poisson", data=DATA).sandwich(cluster)


def test_the_bias_of_families_with_a_closed_form():
    y, n = th.Gamma(shape=2, scale=3).sample(20, seed=0), 20
    assert th.fit(y, "exponential").debiased().params["rate"] == approx((1 - 1 / n) / y.mean())
    assert th.fit(y, "normal").debiased().params == approx({"mu": y.mean(), "sigma": y.std() * (1 + 0.75 / n)})
    gamma = th.fit(y, "gamma")
    k = gamma.params["shape"]
    first, second = special.polygamma([1, 2], k)
    better = gamma.debiased()
    assert better.params["shape"] == approx(k - (k * first - k**2 * second - 2) / (2 * n * (k * first - 1) ** 2))
    assert better.dist.given == approx(better.params)
    assert better.debiased() is better
    weibull = th.fit(y, "weibull")
    assert weibull.debiased().params["shape"] == approx(weibull.params["shape"] * (1 - 1.3795 / n), rel=1e-5)


def test_the_bias_of_a_logistic_regression():
    fit = th.fit("flag ~ x", "bernoulli", data=DATA)
    p = special.expit(X @ fit.vector)
    leverage = np.einsum("ri,ij,rj->r", X, fit.cov, X) * p * (1 - p)
    better = fit.debiased()
    assert better.vector == approx(fit.vector - fit.cov @ X.T @ (leverage * (p - 0.5)))
    assert better.predict(DATA).mean() == approx(special.expit(X @ better.vector))


def test_the_bias_of_a_covariance_matrix_and_of_a_censored_rate():
    fit = th.fit(DATA[["x", "count"]], th.MultivariateNormal())
    assert fit.debiased().params["cov"] == approx(fit.params["cov"] * (1 + 1 / 60), rel=1e-5)
    y = th.Exponential(rate=1).sample(400, seed=0)
    censored = th.fit(th.Censored.right(np.minimum(y, 1), y < 1), "exponential")
    # The ratio of failures to exposure has the bias (rate var(t) - cov(d, t)) / (n mean(t)^2).
    rate, moments = censored.params["rate"], np.cov(y < 1, np.minimum(y, 1), ddof=0)
    bias = (rate * moments[1, 1] - moments[0, 1]) / (400 * np.minimum(y, 1).mean() ** 2)
    assert rate - censored.debiased().params["rate"] == approx(bias, rel=1e-4)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("uniform", {}),
        ("laplace", {}),
        ("normal", {"method": "moments"}),
        ("normal", {"prior": {"mu": th.Normal(mu=0, sigma=1)}}),
    ],
)
def test_no_bias_formula_without_a_regular_maximum(model, options):
    fit = th.fit(DATA.x, model, **options)
    with pytest.raises(th.DataError, match="Cox-Snell"):
        fit.debiased()


def test_residuals_are_exact_far_into_the_tails():
    y = np.array([-60.0, 0.3, 45])
    assert th.fit(y, th.Normal(mu=0, sigma=1)).residuals() == approx(y)
    assert np.isfinite(th.fit(y, "uniform").residuals()).all()


@pytest.mark.parametrize("kind", ["counts", "censored", "truncated"])
def test_residuals_are_normal_under_the_model(kind):
    y = th.Weibull(shape=2, scale=3).sample(3000, seed=1)
    fit = {
        "counts": lambda: th.fit(th.Poisson(rate=0.7).sample(3000, seed=1), "poisson"),
        "censored": lambda: th.fit(th.Censored.right(np.minimum(y, 2.5), y < 2.5), "weibull"),
        "truncated": lambda: th.fit(y[y > 2], th.Truncated(th.Weibull(), lower=2)),
    }[kind]()
    assert stats.kstest(fit.residuals(), "norm").pvalue > 0.05
    assert np.array_equal(fit.residuals(), fit.residuals())


def test_the_table_tests_coefficients_only():
    fit = th.fit("count ~ x", "normal", data=DATA)
    table = fit.table()
    assert list(table.index) == list(fit.params)
    assert table.loc["mu.x", "pvalue"] == approx(2 * stats.norm.sf(abs(fit.params["mu.x"] / fit.se["mu.x"])))
    assert np.isnan(table.loc["sigma", "z"])
    assert tuple(table.loc["sigma", ["low", "high"]]) == fit.confint(method="wald_link")["sigma"]


def test_distant_components_have_the_information_and_bias_of_separate_samples():
    y = np.random.default_rng(1).normal(np.repeat([0, 40], 50))
    fit = th.fit(y, th.Mixture("normal", k=2))
    sigma = fit.params["sigma_1"]
    assert fit.information("expected").diagonal()[1:3] == approx([50 / sigma**2, 100 / sigma**2])
    assert fit.debiased().params["sigma_1"] == approx(sigma * (1 + 3 / 200), rel=1e-5)


def test_the_expected_information_across_a_corner():
    fit = th.fit(DATA.x, "laplace")
    assert fit.information("expected").diagonal() == approx(60 / fit.params["scale"] ** 2)


def test_the_expected_information_of_a_long_regression():
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(5000), rng.normal(size=5000)])
    fit = th.fit("y ~ x", "exponential", data={"x": design[:, 1], "y": rng.exponential(size=5000)})
    assert fit.information("expected") == pytest.approx(design.T @ design, rel=1e-8)


@pytest.mark.parametrize("kind", ["frequency", "sampling"])
def test_the_sandwich_of_many_tied_counts(kind):
    rng = np.random.default_rng(0)
    y, weights = rng.negative_binomial(2, 0.3, 70_000), rng.integers(1, 4, 70_000)
    fit = th.fit(y, "poisson", weights=weights, weight_kind=kind).sandwich()
    squares = weights ** (1 + (kind == "sampling")) @ (y - np.average(y, weights=weights)) ** 2
    assert fit.se["rate"] == pytest.approx(np.sqrt(squares) / weights.sum())
