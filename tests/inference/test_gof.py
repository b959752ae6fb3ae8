import numpy as np
import pytest
from scipy import integrate, stats

import thetahat as th
from thetahat.inference.resampling import distances

RNG = np.random.default_rng(7)
Y, X, COUNTS = RNG.gamma(3, 2, 80), RNG.normal(size=300), RNG.poisson(3, 200)


def test_statistics_and_pvalues_match_scipy(engine):
    gof = th.fit(Y, "normal").gof(2000)
    known = stats.norm(Y.mean(), Y.std())
    for name in ("ks", "cvm", "ad"):
        fixed = {"loc": Y.mean(), "scale": Y.std()}
        plain = stats.goodness_of_fit(stats.norm, Y, known_params=fixed, statistic=name, n_mc_samples=1)
        refitted = stats.goodness_of_fit(stats.norm, Y, statistic=name, n_mc_samples=2000, rng=0)
        assert getattr(gof, name).statistic == pytest.approx(plain.statistic)
        assert getattr(gof, name).pvalue == pytest.approx(refitted.pvalue, abs=0.03)
    cells = np.histogram(known.cdf(Y), np.linspace(0, 1, distances.cell_count(80) + 1))[0]
    assert gof.chi2.statistic == pytest.approx(stats.chisquare(cells).statistic)


@pytest.mark.parametrize(("y", "family"), [(Y, "gamma"), (COUNTS, "poisson")])
def test_a_weight_is_copies_of_the_row(y, family):
    weights = 1 + np.arange(len(y)) % 3
    weighted, copied = th.fit(y, family, weights=weights).gof(50), th.fit(np.repeat(y, weights), family).gof(50)
    np.testing.assert_allclose(weighted.table(), copied.table(), rtol=1e-6)


def test_counts_get_the_classical_statistics():
    fit = th.fit(COUNTS, "poisson")
    gof, dist, values = fit.gof(4000), stats.poisson(COUNTS.mean()), np.arange(30)
    assert gof.ks.statistic == pytest.approx(np.abs((COUNTS[:, None] <= values).mean(axis=0) - dist.cdf(values)).max())
    expected = 200 * np.r_[dist.pmf(values[:7]), dist.sf(6)]
    classical = stats.chisquare(np.bincount(np.minimum(COUNTS, 7)), expected, ddof=1)
    assert gof.chi2.statistic == pytest.approx(classical.statistic)
    assert gof.chi2.pvalue == pytest.approx(classical.pvalue, abs=0.04)


def test_ranges_match_direct_integration():
    lower, upper = np.array([0, 0.2, 0.5, 0.35, 0.6]), np.array([0.3, 0.2, 1, 0.7, 0.6])

    def gap(u):
        return np.mean(np.clip((u - lower) / np.maximum(upper - lower, 1e-300), 0, 1)) - u

    def total(f):
        return 5 * integrate.quad(f, 0, 1, points=[0.2, 0.3, 0.35, 0.5, 0.6, 0.7])[0]

    with np.errstate(all="ignore"):
        found = distances.of_ranges(lower[None], upper[None], np.full((1, 5), 0.2), 5, 2)[0]
    ks = max(abs(gap(u)) for u in np.r_[lower, upper, upper + 1e-12])
    direct = [ks, total(lambda u: gap(u) ** 2), total(lambda u: gap(u) ** 2 / (u * (1 - u))), 20 * gap(0.5) ** 2]
    np.testing.assert_allclose(found, direct, rtol=1e-8)


def test_a_large_sample_follows_the_limiting_law():
    y = np.random.default_rng(1).normal(size=30_000)
    gof = th.fit(y, th.Normal(mu=0, sigma=1)).gof(600)
    assert gof.ks.pvalue == pytest.approx(stats.kstest(y, "norm").pvalue, abs=0.06)
    assert gof.cvm.pvalue == pytest.approx(stats.cramervonmises(y, "norm").pvalue, abs=0.06)


def test_wrong_models_are_rejected():
    rng = np.random.default_rng(2)
    times, spread = rng.weibull(2.5, 300), rng.negative_binomial(1, 1 / (1 + np.exp(1 + 0.3 * X)))
    for fit in (
        th.fit(th.Censored.right(np.minimum(times, 1), times < 1), "exponential"),
        th.fit("y ~ x", "poisson", data={"y": spread, "x": X}),
        th.fit(np.r_[X, 1e3], th.Normal(sigma=1)),
    ):
        assert fit.gof(199).ad.pvalue <= 0.01


def test_a_true_model_with_delayed_entry_gives_even_pvalues():
    rng, pvalues = np.random.default_rng(3), []
    for seed in range(60):
        entry = rng.uniform(0, 2, 60)
        time, limit = entry + rng.exponential(2, 60), entry + rng.uniform(0, 5, 60)
        rows = th.Censored.right(np.minimum(time, limit), time < limit)
        pvalues.append(th.fit(rows, th.Truncated("exponential", lower=entry)).gof(49, seed).cvm.pvalue)
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


def test_refusals():
    with pytest.raises(th.DataError, match="needs a CDF"):
        th.fit(np.c_[X, X**2], th.MultivariateNormal()).gof()
    with pytest.raises(th.DataError, match="cannot be tested"):
        th.fit([1.0, 2.0], "normal").gof()
