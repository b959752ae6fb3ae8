import numpy as np
import pytest
from scipy import optimize, stats

from thetahat.display.empirical import estimate, turnbull


def life_test(seed, size=60):
    rng = np.random.default_rng(seed)
    life, stop = rng.integers(1, 20, size).astype(float), rng.integers(3, 25, size)
    return np.minimum(life, stop), np.where(life <= stop, life, np.inf), rng


@pytest.mark.filterwarnings("ignore:The confidence interval is undefined")
@pytest.mark.parametrize("seed", range(4))
def test_kaplan_meier_and_greenwood_match_scipy(seed):
    lower, upper, rng = life_test(seed)
    weights = rng.integers(1, 4, len(lower))
    data = stats.CensoredData.right_censored(lower.repeat(weights), np.isinf(upper).repeat(weights))
    theirs, ours = stats.ecdf(data).sf, estimate(lower, upper, weights * 1.0)
    above = 1 - ours.cdf
    np.testing.assert_allclose(above, theirs.evaluate(ours.x), atol=1e-12)
    assert above[5] + stats.norm.ppf(0.975) * above[5] * np.sqrt(ours.variance[5]) == pytest.approx(
        stats.ecdf(data).sf.confidence_interval().high.evaluate(ours.x[5])
    )


@pytest.mark.parametrize("delayed", [False, True])
def test_the_estimates_count_those_at_risk(delayed):
    lower, upper, rng = life_test(1, 200)
    entry = np.floor(lower * rng.random(200) * rng.integers(0, 2, 200)) if delayed else None
    times, entered = np.unique(lower[lower == upper]), entry if delayed else -np.inf
    expected = np.cumprod([1 - np.sum(upper == t) / np.sum((lower >= t) & (entered < t)) for t in times])
    np.testing.assert_allclose(1 - estimate(lower, upper, None, entry).cdf, expected, atol=1e-12)
    np.testing.assert_allclose(1 - turnbull(lower, upper, None, entry).cdf, expected, atol=1e-5)


def test_turnbull_on_single_inspections_is_isotonic_regression():
    rng = np.random.default_rng(0)
    visit = rng.integers(1, 9, 300).astype(float)
    failed = rng.weibull(2, 300) * 5 <= visit
    ours = estimate(np.where(failed, -np.inf, visit), np.where(failed, visit, np.inf))
    times, counts = np.unique(visit, return_counts=True)
    expected = optimize.isotonic_regression([failed[visit == t].mean() for t in times], weights=counts).x
    np.testing.assert_allclose(np.append(0, ours.cdf)[ours.x.searchsorted(times, "right")], expected, atol=1e-4)


def test_thinning_keeps_both_tails():
    values = np.random.default_rng(0).standard_cauchy(50_000)
    x, p = estimate(values, values).points()
    assert len(x) <= 400
    np.testing.assert_array_equal(x[[0, 1, -2, -1]], np.sort(values)[[0, 1, -2, -1]])
    assert p[0] == pytest.approx(0.5 / 50_000)
