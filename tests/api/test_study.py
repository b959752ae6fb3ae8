import numpy as np
import pytest
from scipy import special, stats

import thetahat as th

NORMAL = th.Normal(mu=5, sigma=2)


@pytest.fixture(scope="module")
def study():
    derived = {"variance": lambda p: p["sigma"] ** 2}
    return th.study(NORMAL, [10, 100], replicates=3000, estimators={"median": np.median}, derived=derived)


def row(study, estimator, parameter, n):
    return study.table().set_index(["estimator", "parameter", "n"]).loc[estimator, parameter, n]


def test_the_normal_variance_is_biased_by_one_part_in_n(study):
    found = row(study, "mle", "variance", 10)
    assert found["bias"] == pytest.approx(-0.4, abs=3 * found["bias_se"])
    assert found["cramer_rao"] == pytest.approx(2 * 2**4 / 10)


def test_the_median_has_two_over_pi_of_the_means_efficiency(study):
    assert row(study, "mle", "mu", 100)["efficiency"] == pytest.approx(1, abs=0.08)
    assert row(study, "median", "mu", 100)["efficiency"] == pytest.approx(2 / np.pi, abs=0.06)


def test_coverage_matches_the_exact_figure(study):
    reach = np.sqrt(9 * np.expm1(stats.chi2.ppf(0.95, 1) / 10))
    assert row(study, "mle", "mu", 10)["coverage"] == pytest.approx(2 * stats.t.cdf(reach, 9) - 1, abs=0.015)


@pytest.mark.parametrize("margin", [0.1, 0.6, 2])
def test_the_rows_needed_match_the_textbook(study, margin):
    assert study.needed("mu", margin) == pytest.approx((1.96 * 2 / margin) ** 2, rel=0.1, abs=1)


def test_the_bound_is_the_inverse_information():
    bound = th.study(th.Gamma(shape=2, scale=3), 20, replicates=10).bound
    information = [[special.polygamma(1, 2), 1 / 3], [1 / 3, 2 / 9]]
    np.testing.assert_allclose(list(bound.values()), np.linalg.inv(information).diagonal(), rtol=1e-6)
    assert th.study(th.Binomial(trials=10, p=0.3), 20, replicates=10).bound["p"] == pytest.approx(0.021)


def test_an_end_of_the_support_has_no_bound_but_its_interval_covers():
    found = row(th.study(th.Uniform(lower=0, upper=1), 50, known="lower", replicates=2000), "mle", "upper", 50)
    assert np.isnan(found["cramer_rao"])
    assert found["coverage"] == pytest.approx(0.95, abs=0.015)


def test_outliers_favour_robust_estimators():
    study = th.study(
        NORMAL, 50, replicates=100, estimators=[np.median, "huber"], outliers=(0.1, th.Normal(mu=50, sigma=1))
    )
    assert row(study, "mle", "mu", 50)["bias"] == pytest.approx(4.5, abs=0.6)
    assert all(row(study, name, "mu", 50)["bias"] < 1 for name in ("median", "huber"))
    with pytest.raises(th.DataError, match="not settled"):
        study.needed("mu", 0.5)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (th.Normal(), {}, "no value"),
        (NORMAL, {"n": [10, 2.5]}, "whole number"),
        (NORMAL, {"known": ["mu", "sigma"]}, "nothing to estimate"),
        (NORMAL, {"estimators": ["moment"]}, "Did you mean"),
        (NORMAL, {"estimators": {"all": np.sort}}, "one number"),
        (NORMAL, {"outliers": 5}, "share"),
        (th.Gamma(shape=2, scale=1), {"outliers": (0.5, NORMAL(mu=-9))}, "outlier"),
    ],
)
def test_bad_arguments(model, options, words):
    with pytest.raises(th.DataError, match=words):
        th.study(model, **{"n": 10, "replicates": 5} | options)


def test_a_multivariate_fit_is_pointed_to_the_bootstrap():
    fit = th.fit(np.random.default_rng(0).normal(size=(20, 2)), th.MultivariateNormal())
    with pytest.raises(th.DataError, match="bootstrap"):
        th.study(fit)
