"""Arguments that have a value for each row stay paired, or are refused."""

import copy
import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import thetahat as th

approx = pytest.approx
RNG = np.random.default_rng(5)
DATA = pd.DataFrame({"x": RNG.uniform(1, 3, 80), "g": RNG.integers(0, 4, 80), "w": RNG.integers(1, 5, 80)})
DATA["y"], DATA["seen"] = DATA.x * RNG.weibull(2, 80) + 0.1, RNG.random(80) < 0.7
DATA["low"], DATA["high"] = DATA.y * RNG.random(80), DATA.y + 1
SORTED = DATA.sort_values("y")


def line(x, a, b):
    return a + b * x


def regression():
    return th.fit("y ~ x", "weibull", data=DATA)


# Each call has some rows in the order of DATA, and takes a column from `other`.
CALLS = {
    "y": lambda other: th.fit(other.y, th.Weibull(scale="~ x"), data=DATA).vector,
    "weights": lambda other: th.fit(DATA.y, "weibull", weights=other.w).vector,
    "weights and data": lambda other: th.fit("y", "weibull", data=DATA, weights=other.w).vector,
    "dict": lambda other: th.fit("y ~ x", "normal", data={"y": DATA.y, "x": other.x}).vector,
    "dict and weights": lambda other: th.fit("y", "normal", data={"y": DATA.y}, weights=other.w).vector,
    "by": lambda other: th.fit(DATA.y, "normal", by=other.g)[1].vector,
    "by twice": lambda other: th.fit(DATA.y.to_numpy(), "normal", by=[DATA.seen, other.g])[True, 1].vector,
    "by frame": lambda other: th.fit("y", "normal", data=DATA, by=other[["g"]])[1].vector,
    "by and weights": lambda other: th.fit("y", "normal", data=DATA, by="g", weights=other.w)[1].vector,
    "event": lambda other: th.fit(th.Censored.right(DATA.y, other.seen), "weibull").vector,
    "event and data": lambda other: th.fit(th.Censored.left("y", other.seen), "weibull", data=DATA).vector,
    "range": lambda other: th.Weibull(shape=2, scale=2).loglik(th.Censored(DATA.low, other.high)),
    "parameter": lambda other: th.fit(DATA.y, th.Normal(sigma=other.x)).vector,
    "two parameters": lambda other: th.Normal(mu=DATA.y, sigma=other.x).quantile(0.9),
    "limit": lambda other: th.fit(DATA.y, th.Truncated("weibull", lower=other.low)).vector,
    "wrapped": lambda other: th.fit(DATA.y, th.Truncated(th.Normal(sigma=other.x), lower=0)).vector,
    "component": lambda other: th.Mixture(
        th.Normal(mu=other.x, sigma=1), th.Normal(mu=0, sigma=1), weights=[0.5, 0.5]
    ).pdf(DATA.y),
    "density": lambda other: th.Normal(mu=DATA.x, sigma=1).logpdf(other.y),
    "predicted": lambda other: regression().predict(DATA).cdf(other.y),
    "at": lambda other: regression().sf(other.y, at=DATA).value,
    "new rows": lambda other: th.fit("y ~ x + w", "normal", data=DATA).predict({"x": DATA.x, "w": other.w}).mean(),
    "cluster": lambda other: regression().sandwich(other.g).cov,
    "cluster, no table": lambda other: th.fit(DATA.y, "weibull").sandwich(other.g).cov,
    "cluster, one group": lambda other: th.fit("y", "weibull", data=DATA, by="seen")[True].sandwich(other.g).cov,
    "cluster, least squares": lambda other: th.fit(DATA.y, "normal", method="least_squares").sandwich(other.g).cov,
    "curve": lambda other: th.fit_curve(line, other.x, DATA.y, {"a": 0, "b": 1}).vector,
    "error bars": lambda other: th.fit_curve(line, DATA.x, DATA.y, {"a": 0, "b": 1}, sigma=other.w).vector,
    "classes": lambda other: th.Classifier().fit(DATA[["x"]], other.g).predict_proba(DATA[["x"]]),
    "class weights": lambda other: th.Classifier().fit(DATA[["x"]], DATA.g, other.w).class_prior_,
    "score": lambda other: th.Classifier().fit(DATA[["x"]], DATA.g).score(DATA[["x"]], other.g),
    "rank": lambda other: th.rank(DATA.y, ["gamma"], weights=other.w).best.vector,
    "rows": lambda other: th.fit(DATA[["x", "y"]], "multivariate_normal", weights=other.w).vector,
    "rows of a dict": lambda other: th.fit({"x": DATA.x, "y": other.y}, "multivariate_normal").vector,
    "labels": lambda other: th.fit(DATA.g, "categorical", weights=other.w).vector,
    "series": lambda other: th.fit(DATA[["x", "y"]], "normal", axis=0, weights=other.w).params["mu"],
    "dask frame": lambda other: th.fit("y", "normal", data=dd.from_pandas(DATA, 3), weights=other.w).vector,
    "dask series": lambda other: (
        th.fit(dd.from_pandas(DATA.y, 3), "normal", by=dd.from_pandas(other.g, 2, sort=False))[1].vector
    ),
    "dask labels": lambda other: th.fit(other.y, "normal", by=dd.from_pandas(DATA.g, 2))[1].vector,
}


@pytest.mark.parametrize("name", CALLS)
def test_another_order_is_refused_and_the_advice_gives_the_right_answer(name):
    with pytest.raises(th.DataError, match=r"indexes .* differ.*b\.loc\[a\.index\]"):
        CALLS[name](SORTED)
    np.testing.assert_allclose(CALLS[name](SORTED.loc[DATA.index]), CALLS[name](DATA))


def weighted_mean(y, weights):
    return th.fit(y, "normal", weights=weights).params["mu"]


def test_rows_that_can_only_be_meant_by_position_are_paired_so():
    some, dated = DATA[DATA.seen], DATA.set_axis(pd.date_range("2020-01-01", periods=80)[::-1])
    repeated = pd.concat([DATA, DATA])
    for y, weights in [
        (some.y, pd.Series(some.w.to_numpy())),
        (dated.y, DATA.w),
        (SORTED.y, SORTED.w.to_numpy()),
        (SORTED.y.reset_index(drop=True), SORTED.w.reset_index(drop=True)),
        (repeated.y, repeated.w),
    ]:
        assert weighted_mean(y, weights) == approx(np.average(y, weights=weights))


def test_other_rows_and_regrouped_rows_are_refused():
    shares = DATA.groupby("g").w.apply(lambda w: w / w.mean())
    for y, weights in [(DATA.y.drop(3), DATA.w.drop(7)), (DATA.y, shares), (SORTED.y, SORTED.w[::-1])]:
        with pytest.raises(th.DataError, match="indexes of .* differ"):
            weighted_mean(y, weights)
    in_order = shares.droplevel("g").loc[DATA.index]
    assert weighted_mean(DATA.y, in_order) == approx(np.average(DATA.y[shares.index.droplevel("g")], weights=shares))
    with pytest.raises(th.DataError, match="indexes of y and weights differ"):
        th.fit(DATA[["x", "y"]], "normal", axis=0, weights=DATA[["y", "x"]])


def test_clusters_may_be_those_of_the_rows_that_were_kept():
    gaps = DATA.assign(x=DATA.x.mask(DATA.w == 1))
    fit, kept = th.fit("y ~ x", "normal", data=gaps, missing="drop"), gaps.dropna()
    assert fit.sandwich(kept.g).cov == approx(fit.sandwich("g").cov)
    with pytest.raises(th.DataError, match="indexes"):
        fit.sandwich(kept.g.sort_values())


def test_a_parameter_from_a_series_still_pickles_copies_and_gives_plain_arrays():
    model = th.Normal(mu=DATA.y, sigma=DATA.x)
    for other in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert type(other.mean()) is type(other.given["mu"] + 1) is np.ndarray
        assert other.cdf(DATA.high) == approx(stats.norm.cdf(DATA.high, DATA.y, DATA.x))


REGROUPED = {
    "columns": lambda y: th.fit(y, th.Weibull(scale="~ x"), data=DATA).vector,
    "weights": lambda y: th.fit(y, "weibull", weights=DATA.w.to_numpy()).vector,
    "by": lambda y: th.fit(y, "weibull", by=list(DATA.g))[0].vector,
    "parameter": lambda y: th.fit(y, th.Weibull(scale=DATA.x.to_numpy())).vector,
    "limit": lambda y: th.fit(y, th.Truncated("weibull", lower=DATA.low.to_numpy())).vector,
    "cluster": lambda y: th.fit(y, "weibull").sandwich(DATA.g.to_numpy()).cov,
    "rank": lambda y: th.rank(y, ["weibull"], weights=DATA.w.to_numpy()).best.vector,
    "loglik": lambda y: th.Weibull(shape=2, scale=DATA.x.to_numpy()).loglik(y),
    "dask": lambda y: th.fit(y, th.Weibull(scale="~ x"), data=dd.from_pandas(DATA, 2)).vector,
}


@pytest.mark.parametrize("name", REGROUPED)
def test_scipy_censored_data_is_refused_beside_other_rows(name):
    with pytest.raises(th.DataError, match=r"sorts its rows by kind.*th\.Censored\.right\(time, observed\)"):
        REGROUPED[name](stats.CensoredData.right_censored(DATA.y, ~DATA.seen))
    ranges = th.Censored(DATA.y, np.where(DATA.seen, DATA.y, np.inf))
    np.testing.assert_allclose(REGROUPED[name](th.Censored.right(DATA.y, DATA.seen)), REGROUPED[name](ranges))


def test_scipy_censored_data_alone_is_fitted():
    rows = stats.CensoredData.right_censored(DATA.y, ~DATA.seen)
    assert th.fit(rows, "exponential").params["rate"] == approx(DATA.seen.sum() / DATA.y.sum())


@pytest.fixture
def merged():
    """A Dask frame whose rows come in a new order each time, and the same rows in pandas."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": rng.permutation(3000), "g": rng.integers(0, 2, 3000)})
    rows["y"] = rng.exponential(1 + 9 * rows.g)
    with dask.config.set({"dataframe.shuffle.method": "disk"}):
        yield dd.from_pandas(rows, 4).merge(dd.from_pandas(rows[["id"]][::-1], 4), on="id"), rows


def test_dask_series_of_one_frame_stay_paired(merged):
    frame, rows = merged
    expected = rows.y[rows.g == 1].mean()
    assert th.fit(frame.y, "normal", by=frame.g)[1].params["mu"] == approx(expected)
    assert th.fit(frame.y * 1, "normal", weights=frame.g > 0).params["mu"] == approx(expected)
    assert th.fit("y", "normal", data=frame, weights=frame.g).params["mu"] == approx(expected)
    censored = th.fit(th.Censored.right(frame.y, frame.g), "exponential", weights=frame.g)
    assert censored.params["rate"] == approx(1 / expected)


def test_shuffled_rows_are_not_paired_with_rows_from_elsewhere(merged):
    frame, rows = merged
    for call in (
        lambda frame: th.fit(frame.y.values, "normal", weights=frame.g.values),
        lambda frame: th.fit(frame.y, "normal", weights=frame.g.compute()),
        lambda frame: th.fit(frame.y.compute(), "normal", weights=frame.g),
        lambda frame: th.fit(frame.y, th.Normal(sigma=frame.g * 1e-6 + 1e-6 + (1 - frame.g) * 100)),
    ):
        with pytest.raises(th.DataError, match="new order each time"):
            call(frame)
        assert call(frame.persist()).params["mu"] == approx(rows.y[rows.g == 1].mean())
    named = th.fit("y", "normal", data=frame, weights="g")
    assert named.params["mu"] == approx(rows.y[rows.g == 1].mean())


def test_dask_series_with_other_rows_are_refused():
    frame = dd.from_pandas(DATA, 3)
    with pytest.raises(th.DataError, match="Take them all from one frame"):
        th.fit(frame[frame.seen].y, "normal", weights=frame.w)
    some = frame[frame.seen]
    assert weighted_mean(some.y, some.w) == approx(np.average(DATA.y, weights=DATA.w * DATA.seen))
