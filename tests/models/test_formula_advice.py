"""The next step that a message about the rows gives leads to the right answer."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import thetahat as th

approx = pytest.approx
RNG = np.random.default_rng(9)
DATA = pd.DataFrame({"x": RNG.uniform(1, 3, 60), "g": RNG.choice(["a", "b"], 60), "status": RNG.integers(1, 3, 60)})
DATA["y"] = RNG.exponential(DATA.x)
LINE = np.polyfit(DATA.x, DATA.y, 1)[::-1]


def refused(words, *arguments, **options):
    with pytest.raises(th.DataError, match=words):
        th.fit(*arguments, **options)


@pytest.mark.parametrize("table", [lambda rows: rows, lambda rows: dd.from_pandas(rows, 3)], ids=["pandas", "dask"])
def test_missing_values_and_labels_can_be_dropped(table):
    gaps = table(pd.concat([DATA, DATA[:5].assign(x=np.nan, g=None)], ignore_index=True))
    refused("missing='drop'", "y ~ x", "normal", data=gaps)
    assert th.fit("y ~ x", "normal", data=gaps, missing="drop").vector[:2] == approx(LINE)
    refused("missing='drop'", "y", "normal", data=gaps, by="g")
    means = th.fit("y", "normal", data=gaps, by="g", missing="drop").params["mu"]
    assert means == approx(DATA.groupby("g").y.mean().to_numpy())


def test_a_missing_end_of_a_range_is_opened_and_not_dropped():
    upper = DATA.y.where(DATA.status == 2)
    with pytest.raises(th.DataError, match=r"If an empty end means that the range is open.*inf"):
        th.fit(th.Censored(DATA.y, upper), "exponential")
    fit = th.fit(th.Censored(DATA.y, upper.fillna(np.inf)), "exponential")
    assert fit.params["rate"] == approx((DATA.status == 2).sum() / DATA.y.sum())


def test_an_event_code_can_be_compared():
    refused("compare with the code of an observed row", th.Censored.right("y", "status"), "exponential", data=DATA)
    fit = th.fit(th.Censored.right("y", DATA.status == 2), "exponential", data=DATA)
    assert fit.params["rate"] == approx((DATA.status == 2).sum() / DATA.y.sum())


def test_a_value_below_a_detection_limit_can_be_censored():
    seen = DATA.y > 0.3
    refused(r"th\.Censored\.left", DATA.y * seen, "lognormal")
    fit = th.fit(th.Censored.left(DATA.y.clip(0.3), seen), "lognormal")

    def cost(p):
        dist = stats.lognorm(p[1], scale=np.exp(p[0]))
        return -dist.logpdf(DATA.y[seen]).sum() - (~seen).sum() * dist.logcdf(0.3)

    assert fit.vector == approx(optimize.minimize(cost, [0, 1], method="Nelder-Mead").x, abs=1e-3)


def test_text_that_stands_for_a_range_is_not_to_be_removed():
    refused(r"If it stands for a range.*th\.Censored", [3, 5, "17+"], "exponential")
    assert th.fit(th.Censored.right([3, 5, 17], [1, 1, 0]), "exponential").params["rate"] == approx(2 / 25)


def test_dates_can_be_converted_to_days():
    dated = DATA.assign(x=pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.x, "D"))
    refused("number of days", "y ~ x", "normal", data=dated)
    days = dated.assign(x=(dated.x - pd.Timestamp("2020-01-01")) / pd.Timedelta(days=1))
    assert th.fit("y ~ x", "normal", data=days).vector[:2] == approx(LINE)


def test_a_formula_can_be_moved_to_a_parameter():
    refused("Put the formula on a parameter: a='~ g'", "I(x / 4) ~ g", "beta", data=DATA)
    fit = th.fit(DATA.x / 4, th.Beta(a="~ g", b=1), data=DATA)
    assert np.exp(fit.params["a.Intercept"]) == approx(-1 / np.log(DATA.x[DATA.g == "a"] / 4).mean())
    refused("a formula of its own", "y ~ x | g", "normal", data=DATA)
    spread = th.fit("y", th.Normal(mu="~ g", sigma="~ g"), data=DATA).predict({"g": ["a", "b"]})
    assert spread.var() == approx(DATA.groupby("g").y.var(ddof=0).to_numpy())


def test_too_many_labels_can_be_numbers_or_groups():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"k": np.arange(1200).repeat(3), "y": rng.normal(size=3600)})
    refused("convert it; for one fit per label, use by=", "y ~ k", "normal", data=rows.astype({"k": str})[::3])
    assert th.fit("y ~ k", "normal", data=rows).vector[:2] == approx(np.polyfit(rows.k, rows.y, 1)[::-1])
    assert th.fit("y", "normal", data=rows, by="k").params["mu"] == approx(rows.groupby("k").y.mean().to_numpy())


def test_a_term_that_cannot_be_saved_can_be_a_column(tmp_path):
    with pytest.raises(th.DataError, match="Compute that term as a column"):
        th.fit("y ~ x.abs()", "normal", data=DATA).save(tmp_path / "fit.json")
    th.fit("y ~ size", "normal", data=DATA.assign(size=DATA.x.abs())).save(tmp_path / "fit.json")
    assert th.load(tmp_path / "fit.json").vector[:2] == approx(LINE)


def test_new_rows_can_be_given_as_the_messages_ask():
    fit = th.fit("y", th.Normal(mu="~ x", sigma=np.ones(60)), data=DATA)
    with pytest.raises(th.DataError, match="with at="):
        fit.mean()
    with pytest.raises(th.DataError, match="a column called 'sigma'"):
        fit.mean(at={"x": 2})
    assert fit.mean(at={"x": 2, "sigma": 1}).value == approx(LINE @ [1, 2])
    lazy = dd.from_pandas(DATA.assign(sigma=1), 2)
    with pytest.raises(th.DataError, match=r"compute\(\)"):
        fit.predict(lazy)
    assert fit.predict(lazy.compute()).mean() == approx(LINE[0] + LINE[1] * DATA.x.to_numpy())


def test_a_value_that_no_class_showed_needs_smoothing():
    X, classes = [["a", "u"], ["a", "u"], ["b", "v"]], [0, 0, 1]
    with pytest.raises(th.DataError, match="smoothing=1"):
        th.Classifier("categorical").fit(X, classes).predict([["a", "v"]])
    chances = np.array([2 / 3 * (8 / 9) * (1 / 9), 1 / 3 * (1 / 3) * (2 / 3)])
    found = th.Classifier("categorical", smoothing=1).fit(X, classes).predict_proba([["a", "v"]])
    assert found[0] == approx(chances / chances.sum())
