import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import thetahat as th


def outcome(job):
    try:
        return job()
    except th.Error as error:
        return error


def assert_as_alone(fits, alone, rtol=1e-6):
    """Each group's fit, and its row of the table, is what `alone(label)` gives or raises."""
    for label, row in zip(fits, fits.table().to_dict("records"), strict=True):
        own, expected = outcome(lambda: fits[label]), outcome(lambda: alone(label))  # noqa: B023
        assert type(own) is type(expected), (label, own, expected)
        if isinstance(expected, th.Error):
            assert (row["status"], row["reason"]) == ("failed", str(own))
            continue
        assert (own.status, own.nobs, own.notes) == (expected.status, expected.nobs, expected.notes)
        assert (row["status"], row["reason"]) == (own.status, "")
        np.testing.assert_allclose(own.vector, expected.vector, rtol=rtol, atol=1e-9)
        np.testing.assert_allclose(np.diag(own.cov), np.diag(expected.cov), rtol=100 * rtol)
        np.testing.assert_allclose([own.loglik, row["loglik"], row["aic"]], [*[expected.loglik] * 2, expected.aic])
        for name, value in own.params.items():
            if np.ndim(value) == 0:
                rounding = 1e-14 if own.designs else 0  # a batch's change of basis is one product for all
                np.testing.assert_allclose((row[name], row[f"{name}_se"]), (value, own.se[name]), rtol=rounding)


def shuffled_labels(rng, sizes):
    return rng.permutation(np.repeat(np.arange(len(sizes)), sizes))


@pytest.mark.parametrize(
    "truth",
    [
        th.Weibull(shape=1.5, scale=3),
        th.Gamma(shape=2, scale=3),
        th.StudentT(mu=1, sigma=2, df=8),
        th.Laplace(loc=1, scale=2),
        th.GEV(loc=10, scale=2, shape=0.1),
        th.Uniform(lower=1, upper=4),
        th.NegativeBinomial(mean=3, size=5),
        th.Bernoulli(p=0.1),
    ],
    ids=lambda model: model.name,
)
def test_each_group_gets_the_verdict_it_would_get_alone(truth):
    labels = shuffled_labels(np.random.default_rng(1), [1, 2, 6, 6, 12, 20, 21, 40, 64, 65, 300, 1000])
    y = truth.sample(len(labels), seed=2).astype(float)
    y[labels == 3] = 1.0
    assert_as_alone(th.fit(y, truth.name, by=labels), lambda g: th.fit(y[labels == g], truth.name))


def test_groups_agree_with_scipy(engine):
    y = stats.weibull_min.rvs(1.7, scale=5, size=(6, 50), random_state=0)
    fits = th.fit(y.ravel(), "weibull", by=np.repeat(list("abcdef"), 50))
    expected = np.array([stats.weibull_min.fit(row, floc=0)[::2] for row in y])
    np.testing.assert_allclose(fits.table()[["shape", "scale"]], expected, rtol=2e-4)
    assert list(fits) == list("abcdef")


def test_seventy_thousand_shuffled_groups():
    rng = np.random.default_rng(2)
    labels, y = shuffled_labels(rng, [2] * 70_000), rng.exponential(size=140_000)
    np.testing.assert_allclose(th.fit(y, "exponential", by=labels).params["rate"], 2 / np.bincount(labels, y))


def test_a_later_edit_to_the_data_does_not_reach_a_group():
    y = np.random.default_rng(2).gamma(3, size=(100, 1000))
    fits, expected = th.fit(y, "gamma", axis=1), th.fit(y[7], "gamma").confint()["shape"]
    y *= y
    assert fits[7].confint()["shape"] == pytest.approx(expected)


def test_censoring_weights_and_entry_times_follow_their_rows():
    rng = np.random.default_rng(3)
    g = shuffled_labels(rng, [30, 30, 30, 30, 90])
    frame = pd.DataFrame({"g": g, "t": 0.1 + rng.weibull(2, len(g)), "w": rng.integers(0, 4, len(g))})
    frame["e"] = np.where(g == 0, 0, np.where(g == 1, 1, rng.random(len(g)) < 0.7))
    frame["entry"] = frame.t * rng.random(len(g)) / 2
    frame.loc[np.flatnonzero(g == 2)[:3], "t"] = np.nan
    for model in (th.Weibull(), th.Weibull(shape=2), th.Truncated(th.Weibull(), lower="entry"), th.Pareto()):

        def fit(data, model=model, **more):
            return th.fit(th.Censored.right("t", "e"), model, data=data, weights="w", missing="drop", **more)

        assert_as_alone(fit(frame, by="g"), lambda label, fit=fit: fit(frame[frame.g == label]))


def test_a_bad_value_fails_its_group_only_and_names_its_row_in_the_input():
    rng = np.random.default_rng(4)
    labels, y, weights = np.tile(np.arange(40), 10), rng.gamma(2, size=400), np.ones(400)
    y[45], y[87], weights[130], weights[labels == 20] = -1, np.nan, -2, 0
    fits = th.fit(y, "gamma", by=labels, weights=weights)
    assert list(fits.failed) == [5, 7, 10, 20] and len(fits) == 40 and len(fits.fitted()) == 36 and 5 in fits
    for label, words in {5: "-1 in row 45", 7: "row 87", 10: "-2 in row 130", 20: "weight of zero"}.items():
        assert words in fits.table().reason[label]
        with pytest.raises(th.DataError, match=words):
            fits[label]
    assert np.isnan(fits.params["shape"]).sum() == 4
    assert fits[6].params == pytest.approx(th.fit(y[labels == 6], "gamma").params)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(5)
    data = pd.DataFrame({"site": rng.choice(["north", "south"], 400), "year": rng.integers(2001, 2003, 400)})
    data["x"], data["w"] = rng.normal(size=400), rng.uniform(1, 3, 400)
    data["kind"] = np.where(data.site == "north", rng.choice(["a", "b"], 400), rng.choice(["b", "c"], 400))
    data["y"] = 2 * data.x + rng.normal(size=400) + 9 * (rng.random(400) < 0.4)
    return data


@pytest.mark.parametrize(
    ("y", "model", "more"),
    [
        ("y ~ center(x) + kind", "normal", {}),
        ("y", "normal", {"method": "huber"}),
        ("y", "gumbel", {"method": "l_moments"}),
        ("y", "logistic", {"weights": "w", "weight_kind": "sampling"}),
        ("y", "normal", {"prior": {"mu": th.Normal(mu=0, sigma=1)}}),
        ("y", "logistic", {"solver": "bfgs"}),
        ("y", "mixture", {}),
        (["x", "y"], "multivariate", {}),
    ],
)
def test_every_kind_of_fit_works_by_group(frame, y, model, more):
    model = {"mixture": lambda: th.Mixture("normal", k=2), "multivariate": th.MultivariateNormal}.get(
        model, lambda: model
    )()
    fits = th.fit(y, model, data=frame, by="site", **more)
    assert not fits.failed
    assert_as_alone(fits, lambda site: th.fit(y, model, data=frame[frame.site == site], **more))


@pytest.mark.parametrize(
    ("model", "draw"),
    [
        ("normal", lambda rng, mean: rng.normal(mean)),
        ("weibull", lambda rng, mean: np.exp(mean) * rng.weibull(2, len(mean))),
        ("poisson", lambda rng, mean: rng.poisson(np.exp(mean))),
        ("bernoulli", lambda rng, mean: rng.logistic(mean) > 0),
    ],
)
def test_a_batch_of_regressions_is_each_one_alone(model, draw):
    rng = np.random.default_rng(10)
    g = shuffled_labels(rng, [4, *[40] * 9, 130])
    x, z = rng.normal(size=(2, len(g)))
    frame = pd.DataFrame({"g": g, "x": x, "z": z, "y": draw(rng, x / 2) * 1.0})
    frame.loc[g == 1, "z"] = 1  # collinear in this group only
    frame.loc[g == 2, "x"] /= 1e4
    frame.loc[g == 3, "y"] = 1
    frame.loc[g == 4, "y"] = (x[g == 4] > 0) * 1.0
    frame.loc[np.argmax(g == 5), "x"] = np.nan
    for missing in ("raise", "drop"):
        fits = th.fit("y ~ x + z", model, data=frame, by="g", missing=missing)
        assert_as_alone(fits, lambda k: th.fit("y ~ x + z", model, data=frame[g == k], missing=missing))  # noqa: B023
    member, alone = fits[7], th.fit("y ~ x + z", model, data=frame[g == 7])
    assert member.outcomes.problem.count > 1
    np.testing.assert_allclose(list(member.confint().values()), list(alone.confint().values()), rtol=1e-6)
    np.testing.assert_allclose(member.sandwich().cov, alone.sandwich().cov, rtol=1e-5)


def test_a_response_that_depends_on_the_group_is_worked_out_in_each(frame):
    fits = th.fit("center(y) ~ x", "normal", data=frame, by="site")
    assert_as_alone(fits, lambda site: th.fit("center(y) ~ x", "normal", data=frame[frame.site == site]))


def test_several_columns_of_labels_in_any_table(frame):
    expected = frame.groupby(["site", "year"]).y.mean()
    for fits in (
        th.fit("y", "normal", data=frame, by=["site", "year"]),
        th.fit("y", "normal", data=pl.from_pandas(frame), by=("site", "year")),
        th.fit(frame.y, "normal", by=[frame.site, frame.year]),
        th.fit(frame.y, "normal", by=frame[["site", "year"]]),
    ):
        assert list(fits) == list(expected.index)
        np.testing.assert_allclose(fits.table().set_index(["site", "year"]).mu, expected)


def test_labels_keep_their_type_and_declared_order():
    y = np.arange(8.0) ** 2
    ordered = pd.Categorical(["low", "high"] * 4, ["low", "unused", "high"])
    assert list(th.fit(y, "normal", by=ordered)) == ["low", "high"]
    days = pd.to_datetime(["2020-01-02", "2020-01-01"] * 4)
    assert th.fit(y, "normal", by=days)[pd.Timestamp("2020-01-02")].params["mu"] == pytest.approx(y[::2].mean())
    assert list(th.fit(y, "normal", by=[1, "1", 2, "a"] * 2)) == ["1", "2", "a"]
    assert list(th.fit(y, "normal", by=[("a", 2), ("a", 1)] * 4)) == [("a", 1), ("a", 2)]
    labels = ["a", "b", None, "a", "b", np.nan, "a", "b"]
    with pytest.raises(th.DataError, match="row 2, row 5"):
        th.fit(y, "normal", by=labels)
    assert [fit.nobs for fit in th.fit(y, "normal", by=labels, missing="drop").values()] == [3, 3]


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_axis_fits_each_series_of_a_grid(axis):
    y = np.random.default_rng(6).normal(size=(5, 6, 7))
    weights = np.arange(1.0, y.shape[axis] + 1)
    fits = th.fit(y, "normal", axis=axis, weights=weights)
    np.testing.assert_allclose(fits.params["mu"], np.average(y, axis, weights))
    np.testing.assert_allclose(fits.se["mu"], fits.params["sigma"] / np.sqrt(weights.sum()))
    assert fits[2, 3].params["mu"] == fits.params["mu"][2, 3]


def test_axis_with_gaps_censoring_and_named_columns():
    y = np.random.default_rng(7).exponential(size=(30, 3))
    fits = th.fit(th.Censored.right(np.minimum(y, 1), y < 1), "exponential", axis=0)
    np.testing.assert_allclose(fits.params["rate"], (y < 1).sum(axis=0) / np.minimum(y, 1).sum(axis=0))
    y[4, 1], y[:, 2] = np.nan, np.nan
    assert "position [4, 1]" in str(th.fit(y, "exponential", axis=0).failed[1])
    fits = th.fit(pd.DataFrame(y, columns=list("abc")), "exponential", axis=0, missing="drop")
    assert (fits["b"].nobs, list(fits.failed)) == (29, ["c"])


def test_quantile_table_matches_the_closed_form():
    y = np.random.default_rng(8).normal(5, 2, size=(4, 30))
    y[1] = 3
    table = th.fit(y, "normal", axis=1).quantile([0.1, 0.99])
    z, sd = stats.norm.ppf(table.q), y.std(axis=1).repeat(2)
    good = table.reason == ""
    assert good.tolist() == [True, True, False, False, True, True, True, True]
    np.testing.assert_allclose(table["quantile"][good], (y.mean(axis=1).repeat(2) + z * sd)[good])
    np.testing.assert_allclose(table.se[good], (sd * np.sqrt((1 + z**2 / 2) / 30))[good], rtol=1e-7)
    assert table["quantile"][~good].isna().all()


@pytest.mark.parametrize("family", ["student_t", "gev", "uniform", "poisson"])
def test_quantile_table_is_each_fits_own(family):
    y = np.random.default_rng(9).standard_t(9, size=(8, 40)) + 20
    fits = th.fit(y.round() if family == "poisson" else y, family, axis=1)
    own = [fit.quantile(0.9) for fit in fits.values()]
    np.testing.assert_allclose(fits.quantile(0.9)[["quantile", "se"]], [(q.value, q.se) for q in own], rtol=1e-5)


def test_a_members_fit_has_its_own_intervals_and_rows(frame):
    member = th.fit("y", "logistic", data=frame, by="site")["south"]
    alone = th.fit("y", "logistic", data=frame[frame.site == "south"])
    np.testing.assert_allclose(member.confint()["scale"], alone.confint()["scale"], rtol=1e-6)
    np.testing.assert_allclose(member.residuals(), alone.residuals(), atol=1e-7)
    np.testing.assert_allclose(member.sandwich(cluster="kind").cov, alone.sandwich(cluster="kind").cov, rtol=1e-5)


@pytest.mark.parametrize(
    ("y", "model", "more", "words"),
    [
        ("why", "normal", {"by": "site"}, "Unknown column 'why'"),
        ("y", "normal", {"by": "sit"}, "Did you mean 'site'"),
        ("y", "normal", {"by": ["site", "yaer"]}, "Did you mean 'year'"),
        ("y ~ z", "normal", {"by": "site"}, "Unknown column 'z'"),
        ("y", "binomial", {"by": "site"}, "cannot estimate trials"),
        ("y", "normal", {"by": [1, 2]}, "2 labels"),
        ("y", "normal", {"by": "site", "weights": [1, 2]}, "weights has 2 rows"),
        ("y", "normal", {"by": "site", "start": {"sigma": -1}}, "start gives sigma"),
        ("y", "normal", {"by": "site", "solver": "best"}, "Unknown solver"),
        ("y", "normal", {"by": 3}, "by= has shape"),
        ("y", "normal", {"by": "site", "axis": 0}, "Keep one"),
        (np.ones((3, 4)), "normal", {"axis": 2, "data": None}, "axis is 2"),
        (np.ones((3, 4)), "normal", {"axis": 0, "weights": [1, 2], "data": None}, "weights has shape"),
    ],
)
def test_a_mistake_in_the_call_is_raised_and_not_tabled(frame, y, model, more, words):
    with pytest.raises(th.DataError, match=words):
        th.fit(y, model, **{"data": frame} | more)


def test_labels_are_shown_as_text():
    fits = th.fit([1.0, 2, 4, 3, 3], "normal", by=["<b>\x1b[2J"] * 3 + ["flat"] * 2)
    assert "1 converged, 1 failed" in str(fits) and "\x1b" not in str(fits) and "constant" in str(fits)
    assert "&lt;b&gt;" in fits._repr_html_() and "<b>" not in fits._repr_html_()


def test_a_failed_group_stops_no_loop_and_is_named_when_looked_up():
    fits = th.fit([1.0, 2, 3, -4, 5, 7], "gamma", by=list("aabbcc"))
    assert list(fits) == ["a", "b", "c"]
    assert list(fits.items()) == [("a", fits["a"]), ("c", fits["c"])]
    assert list(fits.values()) == [fits["a"], fits["c"]]
    assert dict(fits.items()) == fits.fitted() and list(fits) == list(fits.table().group)
    for _ in range(2):
        with pytest.raises(th.DataError, match="-4 in row 3") as caught:
            fits["b"]
        assert len(caught.value.__notes__) == 1 and "group 'b'" in caught.value.__notes__[0]
