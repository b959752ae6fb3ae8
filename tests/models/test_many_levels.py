"""A factor with many levels is kept as codes. It must give what its dense columns give, in little memory."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import thetahat as th
from thetahat.models.formulas import terms


def table(rows, levels, seed=0):
    rng = np.random.default_rng(seed)
    codes = rng.permutation(np.arange(rows) % levels)
    frame = pd.DataFrame({"g": [f"g{code:05}" for code in codes], "x": rng.normal(size=rows)})
    frame["h"], frame["arm"] = rng.integers(42, size=rows), rng.choice(["a", "b"], rows)
    frame["years"], frame["w"] = rng.uniform(1, 2, rows), rng.integers(1, 4, rows)
    eta = rng.normal(0, 0.3, levels)[codes] + 0.2 * frame["x"]
    frame["count"] = rng.poisson(np.exp(2 + eta))
    frame["clumped"] = rng.negative_binomial(4, 4 / (4 + np.exp(2 + eta)))
    frame["even"] = rng.binomial(20, 1 / (1 + np.exp(-eta)))
    frame["y"], frame["heavy"] = rng.normal(eta), eta + rng.standard_t(4, rows)
    frame["life"], frame["died"] = np.exp(eta) * rng.weibull(2, rows), rng.random(rows) < 0.8
    frame["flag"] = (rng.random(rows) < 1 / (1 + np.exp(-eta))) * 1
    frame["sometimes"] = frame["count"] * (rng.random(rows) < 0.8)
    frame["two"] = frame["y"] + 12 * (rng.random(rows) < 0.4)
    return frame


@pytest.fixture(scope="module")
def some():
    return table(2000, 45)


@pytest.fixture(scope="module")
def many():
    return table(24_000, 3000)


@pytest.fixture(scope="module")
def wide(many):
    return th.fit("count ~ x + g", "poisson", data=many)


def both(monkeypatch, job):
    """What a job gives with codes, and with dense columns."""
    coded = job()
    monkeypatch.setattr(terms, "MANY_LEVELS", 10**6)
    return coded, job()


def assert_same(one, other, rel=1e-5):
    assert (list(one.params), one.status) == (list(other.params), other.status)
    assert one.loglik == pytest.approx(other.loglik, abs=1e-6)
    np.testing.assert_allclose(one.vector, other.vector, rtol=rel, atol=rel / 10)
    np.testing.assert_allclose(one.cov, other.cov, rtol=10 * rel, atol=rel / 100)
    np.testing.assert_allclose(list(one.se.values()), list(other.se.values()), rtol=10 * rel)


@pytest.mark.parametrize(
    "right",
    ["g", "0 + g", "x + g + arm", "g + C(h) + x", "g * x", "arm + g:x", "0 + g:arm", "C(g, Treatment('g00007')) + x"],
)
def test_poisson_agrees_with_statsmodels(some, right):
    fit = th.fit(f"count ~ {right}", "poisson", data=some)
    peer = smf.poisson(f"count ~ {right}", some).fit(disp=0, tol=1e-12)
    assert fit.designs["rate"].levels >= 44
    assert fit.loglik == pytest.approx(peer.llf, abs=1e-7)
    names = [name.removeprefix("rate.") for name in fit.params]
    np.testing.assert_allclose(fit.vector, peer.params[names], atol=1e-7)
    np.testing.assert_allclose(fit.cov, peer.cov_params().loc[names, names], atol=1e-9)
    np.testing.assert_allclose(fit.predict(some[:50]).mean(), peer.predict(some[:50]), rtol=1e-7)


NORMAL = th.Normal(mu=0, sigma=0.5)
JOBS = {
    "logistic": ("flag ~ x + g", "bernoulli", {}),
    "offset and weights": ("count ~ x + g + offset(log(years))", "poisson", {"weights": "w"}),
    "sampling weights": ("count ~ x + g", "poisson", {"weights": "w", "weight_kind": "sampling"}),
    "negative binomial": ("clumped ~ x + g", "negative_binomial", {}),
    "its Poisson limit": ("even ~ x + g", "negative_binomial", {}),
    "zero-inflated": ("sometimes ~ x + g", th.ZeroInflated("poisson"), {}),
    "censored": (th.Censored.right("life", "died"), th.Weibull(scale="~ x + g"), {}),
    "first of two formulas": ("y", th.Normal(mu="~ g", sigma="~ x"), {}),
    "on the spread": ("y", th.Normal(mu="~ x", sigma="~ g"), {}),
    "on both": ("y", th.Normal(mu="~ x + g", sigma="~ C(h)"), {}),
    "student": ("heavy ~ x + g", "student_t", {}),
    "truncated": ("life ~ g", th.Truncated("gamma", upper=30), {}),
    "large mean": ("y ~ I(x + 1e6) + g", "normal", {}),
    "spline by level": ("y ~ 0 + poly(x, 2):g", "normal", {}),
    "start": ("count ~ x + g", "poisson", {"start": {"rate.g[T.g00003]": 1.0}}),
    "prior": ("y ~ x + g", "normal", {"prior": {"mu.g[T.g00003]": NORMAL, "sigma": th.Gamma(shape=9, scale=0.1)}}),
    "bounded prior": ("y ~ x + g", "normal", {"prior": {"mu.x": th.Uniform(lower=0.5, upper=1)}}),
    "firth": ("flag ~ x + g", "bernoulli", {"prior": "firth"}),
    "least squares": ("y ~ x + g", "normal", {"method": "least_squares"}),
    "huber": ("heavy ~ x + g", "normal", {"method": "huber", "weights": "w", "weight_kind": "sampling"}),
    "mixture": ("two", th.Mixture([th.Normal(mu="~ g"), th.Normal(mu="~ x")]), {}),
}


@pytest.mark.parametrize("name", JOBS)
def test_codes_give_what_dense_columns_give(some, monkeypatch, name):
    y, model, options = JOBS[name]
    rows = some[:1100] if name in ("student", "mixture") else some  # these climb from many starts
    coded, dense = both(monkeypatch, lambda: th.fit(y, model, data=rows, **options))
    assert any(design.levels for design in coded.designs.values())
    assert not any(design.levels for design in dense.designs.values())
    assert_same(coded, dense)


METHODS = {
    "sandwich": lambda fit, rows: fit.sandwich().cov,
    "clusters across levels": lambda fit, rows: fit.sandwich("h").cov,
    "clusters that are the levels": lambda fit, rows: fit.sandwich("g").cov,
    "mean": lambda fit, rows: fit.mean(at=rows[:9]).confint(method="wald_link"),
    "robust mean": lambda fit, rows: fit.sandwich().mean(at=rows[:9]).se,
    "profiled mean": lambda fit, rows: fit.mean(at=rows[:1]).confint(),
    "derive": lambda fit, rows: fit.derive(lambda p: np.exp(fit.vector[0] + p[fit.labels[3]])).se,
    "score": lambda fit, rows: fit.score().round(4),
    "level function": lambda fit, rows: fit.derive(lambda p: 0 * p[fit.labels[3]]).se,
    "information": lambda fit, rows: fit.information(),
    "residuals": lambda fit, rows: fit.residuals(),
    "bootstrap": lambda fit, rows: fit.bootstrap(4, "nonparametric").estimates,
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["offset and weights", "censored", "first of two formulas"])
def test_methods_give_what_they_give_with_dense_columns(some, monkeypatch, name, method):
    y, model, options = JOBS[name]
    coded, dense = both(monkeypatch, lambda: METHODS[method](th.fit(y, model, data=some, **options), some))
    np.testing.assert_allclose(coded, dense, rtol=1e-4, atol=1e-7)


def test_a_likelihood_ratio_test_sees_which_model_is_nested(some):
    small, large, other = (th.fit(f"count ~ {right}", "poisson", data=some) for right in ("g", "g + x", "x + C(h)"))
    assert th.lrtest(small, large).pvalue == pytest.approx(stats.chi2.sf(2 * (large.loglik - small.loglik), 1))
    with pytest.raises(th.DataError, match="nested"):
        th.lrtest(other, large)


def test_thousands_of_levels_have_their_closed_form_in_little_memory(many):
    th.fit("count ~ g", "poisson", data=table(2000, 45))
    tracemalloc.start()
    fit = th.fit("count ~ g", "poisson", data=many)
    errors, robust, means = fit.table()["se"], fit.sandwich().table()["se"], fit.mean(at=many)
    text, peak = str(fit), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # the covariance would take 72 MB, and the design 576 MB
    assert "2,800 more estimates" in text
    groups = many.groupby("g")["count"]
    logs, totals = np.log(groups.mean().to_numpy()), groups.sum().to_numpy()
    np.testing.assert_allclose(fit.vector, [logs[0], *(logs[1:] - logs[0])], atol=1e-9)
    for found, variances in ((errors, 1 / totals), (robust, groups.var(ddof=0).to_numpy() * 8 / totals**2)):
        np.testing.assert_allclose(found**2, [variances[0], *(variances[1:] + variances[0])], rtol=1e-7)
    np.testing.assert_allclose(means.se, np.sqrt(groups.transform("sum")) / 8, rtol=1e-6)


def test_a_wide_fit_is_saved_and_pickled_whole(wide, many, tmp_path):
    for fit in (wide, wide.sandwich("h")):
        fit.save(tmp_path / "fit.json")
        for again in (th.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
            assert again.params == fit.params
            np.testing.assert_allclose(again.stored_cov.diagonal(), fit.stored_cov.diagonal(), rtol=1e-12)
            np.testing.assert_allclose(again.mean(at=many[:5]).se, fit.mean(at=many[:5]).se, rtol=1e-9)


@pytest.mark.parametrize("right", ["x + g", "x + g + C(h)"])
def test_partitions_give_the_fit_in_memory(many, right):
    dask = pytest.importorskip("dask.dataframe")
    rows = many.sort_values("g")[:4000]
    whole = th.fit(f"count ~ {right}", "poisson", data=rows)
    parted = th.fit(f"count ~ {right}", "poisson", data=dask.from_pandas(rows.reset_index(drop=True), npartitions=3))
    assert_same(parted, whole)
    np.testing.assert_allclose(
        parted.sandwich().stored_cov.diagonal(), whole.sandwich().stored_cov.diagonal(), rtol=1e-5
    )


@pytest.mark.parametrize(
    "method",
    [
        lambda fit: fit.confint(method="profile"),
        lambda fit: fit.profile("rate.x"),
        lambda fit: fit.information(),
        lambda fit: fit.posterior(),
    ],
)
def test_what_needs_a_full_matrix_is_refused_with_advice(wide, method):
    with pytest.raises(th.DataError, match="method='wald_link'"):
        method(wide)
    low, high = wide.confint(method="wald_link")["rate.x"]
    assert (low, high) == wide.confint()["rate.x"]
    assert high - low == pytest.approx(2 * 1.959964 * wide.se["rate.x"])


def test_the_bias_and_a_surface_of_hundreds_of_levels_are_refused():
    fit = th.fit("count ~ x + g", "poisson", data=table(3200, 320))
    with pytest.raises(th.DataError, match=r"limited to 300 .* fit.bootstrap"):
        fit.debiased()
    assert abs(fit.bootstrap(20).bias["rate.x"]) < fit.se["rate.x"]
    with pytest.raises(th.DataError, match="the limit is 200"):
        fit.profile("rate.x", "rate.Intercept")


@pytest.mark.parametrize(("y", "family", "value"), [("count", "poisson", 0), ("flag", "bernoulli", 1)])
def test_levels_that_are_predicted_perfectly_are_named(y, family, value):
    rows = table(24_000, 400)
    rows.loc[rows["g"].isin(["g00007", "g00300"]), y] = value
    with pytest.raises(th.NoMaximum, match=r"exists for \w+\.g\[T.g00007\], \w+\.g\[T.g00300\]: .* a prior on each"):
        th.fit(f"{y} ~ x + g", family, data=rows)
    prior = {f"{'p' if value else 'rate'}.g[T.{label}]": NORMAL for label in ("g00007", "g00300")}
    assert th.fit(f"{y} ~ x + g", family, data=rows, prior=prior).status == "converged"


def test_a_first_level_with_no_events_moves_every_coefficient(many):
    with pytest.raises(th.NoMaximum, match=r"rate.Intercept falls, .* and 2,980 more"):
        th.fit("count ~ x + g", "poisson", data=many.assign(count=many["count"] * (many["g"] != "g00000")))


@pytest.mark.parametrize(
    ("right", "named"),
    [
        ("size + x + g", "size"),
        ("g + C(region)", r"g\[T"),
        ("C(region) + g + x", r"C\(region\)"),
        ("0 + g:C(odd)", ":C"),
    ],
)
def test_columns_that_the_levels_determine_are_not_identified(many, right, named):
    number = many["g"].str[1:].astype(int)
    rows = many.assign(size=np.sqrt(number + 0.1), region=number // 60, odd=number % 2)
    with pytest.raises(th.NotIdentified, match=f"coefficients of .*{named}"):
        th.fit(f"count ~ {right}", "poisson", data=rows)


def test_a_parameter_that_changes_nothing_is_not_identified(some):
    model = th.Truncated(th.ZeroInflated(th.Poisson(rate="~ x + g")), lower=0)
    with pytest.raises(th.NotIdentified, match="values of zero"):
        th.fit("count", model, data=some[some["count"] > 0])


def test_the_limits_are_refused(many):
    with pytest.raises(th.DataError, match="the limit is 100,000"):
        th.fit("y ~ C(k)", "normal", data={"y": np.arange(100_002.0), "k": np.arange(100_002)})
    with pytest.raises(th.DataError, match=r"besides the 2,999 of its widest factor, .* the limit is 1,000"):
        th.fit("y ~ g * x", "normal", data=many)
    with pytest.raises(th.DataError, match="besides the 2,999 of its widest factor"):
        th.fit("y", th.Normal(mu="~ g", sigma="~ g"), data=many)
    with pytest.raises(th.DataError, match="the limit is 1,000"):
        th.fit("y ~ C(g, Sum)", "normal", data=many)
