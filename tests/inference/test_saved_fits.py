"""Saving, loading, pickling and copying."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import thetahat as th

approx = pytest.approx
SAVED = Path(__file__).parent / "saved"
RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=90), "g": list("abc") * 30, "k": [1, 2] * 45, "dose mg": RNG.random(90) + 1})
DATA["y"] = DATA.x + RNG.normal(size=90)
DATA["flat"] = DATA.x + RNG.random(90)
DATA["t"] = RNG.weibull(2, 90)
DATA["n"] = RNG.poisson(3, 90) * (RNG.random(90) < 0.7)
DATA["two"] = DATA.y + 9 * DATA.k
NEW = DATA[5:7].assign(truncation_lower=0.1)


@th.family(rate=th.positive, support=th.positive)
def waiting(x, rate):
    return np.log(rate) - rate * x


FITS = {
    "plain": ("t", "weibull", {}),
    "splines": (
        "y ~ bs(x, df=4) + cr(t, df=3, constraints='center') + C(g, contr.sum) + np.log(`dose mg`)",
        "normal",
        {},
    ),
    "encodings": ("n ~ poly(x, 2) + C(k):scale(t) + g * I(x > 0) + offset(log(k))", "poisson", {}),
    "two formulas": ("y", th.Normal(mu="~ 0 + g + {x ** 2}", sigma="~ C(k, Treatment(2))"), {}),
    "link": ("I(y > 0) ~ x", th.Bernoulli(link={"p": "probit"}), {}),
    "limit": ("flat ~ x", "student_t", {}),
    "data ends": ("x", "uniform", {}),
    "no failures": (th.Censored.right([3, 4], [0, 0]), "exponential", {}),
    "entry": ("t", th.Truncated(th.Weibull(scale="~ x"), lower=DATA.t.to_numpy() / 2), {}),
    "shifted": ("two", th.Shifted(th.Exponential()), {}),
    "inflated": ("n", th.ZeroInflated(th.Poisson(), zero="~ x"), {}),
    "mixture": ("two", th.Mixture("normal", k=2), {}),
    "scipy": ("t", th.from_scipy(stats.fisk)(loc=0), {}),
    "custom": ("t", waiting, {}),
    "prior": ("t", "gamma", {"prior": {"shape": th.Gamma(shape=2, scale=1)}}),
    "survey": ("t", "gamma", {"weights": "k", "weight_kind": "sampling"}),
    "moments": ("t", "gamma", {"method": "moments"}),
}


def fitted(name):
    y, model, options = FITS[name]
    return th.fit(y, model, data=DATA, **options)


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def same_numbers(one, other):
    assert (one.family, one.status, one.nobs, one.aic) == (other.family, other.status, other.nobs, other.aic)
    np.testing.assert_equal(dict(one.params), dict(other.params))
    np.testing.assert_equal(one.cov, other.cov)


@pytest.mark.parametrize("name", FITS)
def test_a_loaded_fit_prints_and_predicts(name, tmp_path):
    fit = fitted(name)
    fit.save(tmp_path / "fit.json")
    strict((tmp_path / "fit.json").read_text())
    loaded = th.load(tmp_path / "fit.json", family=waiting)
    same_numbers(loaded, fit)
    np.testing.assert_equal(loaded.confint(), fit.confint(method="wald_link"))
    np.testing.assert_equal(loaded.predict(NEW).quantile(0.3), fit.predict(NEW).quantile(0.3))
    np.testing.assert_equal(loaded.sf(0.9, at=NEW).se, fit.sf(0.9, at=NEW).se)
    assert all(label in str(loaded) for label in fit.params)
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == (tmp_path / "fit.json").read_text()


@pytest.mark.parametrize("name", ["splines", "limit", "data ends", "entry", "mixture", "scipy", "custom", "prior"])
def test_pickles_and_copies_keep_the_data(name):
    fit = fitted(name)
    ends = fit.confint()
    for twin in (pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit), copy.copy(fit)):
        same_numbers(twin, fit)
        assert np.array(list(twin.confint().values())) == approx(np.array(list(ends.values())))
    assert repr(pickle.loads(pickle.dumps(fit.model))) == repr(fit.model)


def test_fits_of_other_tables_and_loaded_fits_pickle(tmp_path):
    DATA.to_csv(tmp_path / "data.csv", index=False)
    for data in (pl.DataFrame(DATA.to_dict("list")), tmp_path / "data.csv"):
        fit = th.fit("y ~ x + g", "normal", data=data)
        assert pickle.loads(pickle.dumps(fit)).sandwich("n").se == approx(fit.sandwich("n").se)
    loaded = th.load(SAVED / "regression.json")
    assert pickle.loads(pickle.dumps(loaded)).predict(NEW).mean() == approx(loaded.predict(NEW).mean())


@pytest.mark.parametrize(
    ("y", "model"),
    [
        (DATA[["x", "y"]], th.MultivariateNormal()),
        (DATA[["x", "two"]], th.Mixture(th.MultivariateNormal(), k=2)),
        (DATA.g, th.Categorical(labels=list("abcd"))),
        (DATA.k, th.Categorical()),
        ([[3, 1, 0], [2, 2, 0]], th.Multinomial()),
    ],
)
def test_rows_and_labels(y, model, tmp_path):
    fit = th.fit(y, model)
    fit.save(tmp_path / "fit.json")
    loaded = th.load(tmp_path / "fit.json")
    same_numbers(loaded, fit)
    assert loaded.dist.loglik(y) == approx(fit.loglik)
    assert np.array_equal(loaded.dist.sample(3, seed=0), fit.dist.sample(3, seed=0))


def test_functions_are_not_saved_but_their_estimates_are(tmp_path):
    curve = th.fit_curve(lambda x, a, b: a + b * x, DATA.x, DATA.y, {"a": 0, "b": 0})
    for fit in (curve, th.maximize(lambda m: -((DATA.y - m) ** 2) / 2, {"m": 1}), fitted("custom")):
        fit.save(tmp_path / "fit.json")
        loaded = th.load(tmp_path / "fit.json")
        same_numbers(loaded, fit)
        assert fit.family in str(loaded)
    with pytest.raises(th.DataError, match="family=waiting"):
        loaded.dist.pdf(1)


def test_the_file_holds_no_data(tmp_path):
    fitted("entry").save(tmp_path / "fit.json")
    assert len((tmp_path / "fit.json").read_text().splitlines()) < len(DATA) * 2
    assert repr(DATA.t[0] / 2)[-12:-3] not in (tmp_path / "fit.json").read_text()
    loaded = th.load(tmp_path / "fit.json")
    for method in (loaded.residuals, loaded.sandwich, loaded.debiased, lambda: loaded.confint(method="profile")):
        with pytest.raises(th.DataError, match="needs the data"):
            method()


@pytest.mark.parametrize("name", ["regression", "limit", "mixture"])
def test_version_1_files_still_load(name):
    """`medians.json` holds what each fit predicted when it was made."""
    expected = strict((SAVED / "medians.json").read_text())
    assert th.load(SAVED / f"{name}.json").predict(expected["rows"]).quantile(0.5) == approx(expected[name])


@pytest.mark.parametrize(
    "term",
    [
        "open('{marker}', 'w')",
        "log(__import__('pathlib').Path('{marker}').touch())",
        "np.save('{marker}', t)",
        "log(t.to_csv('{marker}'))",
        "log((lambda: t)())",
        "np.log(t, t)",
        "center(t, _state=t)",
        "C(t, Treatment('a\"b'))",
        "I(t + 9 ** 9 ** 9)",
        "poly(t, 99999)",
    ],
)
@pytest.mark.parametrize("place", ["everywhere", "factor", "formula"])
def test_a_file_with_other_code_is_refused(term, place, tmp_path):
    marker, text = tmp_path / "marker", (SAVED / "regression.json").read_text()
    old = {"everywhere": "log(t)", "factor": '"log(t)"', "formula": "+ log(t)"}[place]
    new = old.replace("log(t)", json.dumps(term.format(marker=marker.as_posix()))[1:-1])
    assert old in text
    (tmp_path / "fit.json").write_text(text.replace(old, new))
    with pytest.raises(th.DataError, match="must not run code"):
        th.load(tmp_path / "fit.json").predict(NEW)
    assert not list(tmp_path.glob("marker*"))


def test_a_fit_that_could_not_be_loaded_leaves_the_old_file(tmp_path):
    (tmp_path / "fit.json").write_text("old")
    with pytest.raises(th.DataError, match="Compute that term as a column"):
        th.fit("y ~ x.abs()", "normal", data=DATA).save(tmp_path / "fit.json")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("fit.json", "old")]


def test_a_damaged_file_is_a_data_error_whichever_field_it_is(tmp_path):
    stored = strict((SAVED / "regression.json").read_text())
    for key in stored.keys() - {"response"}:
        for change in ({k: v for k, v in stored.items() if k != key}, stored | {key: [{}]}):
            (tmp_path / "fit.json").write_text(json.dumps(change))
            with pytest.raises(th.DataError, match=r"fit\.json"):
                th.load(tmp_path / "fit.json")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not JSON"),
        (b"\x80\x04\x95", "not JSON"),
        (b"[1]", "not a saved fit"),
        (b'{"format": "thetahat fit", "version": 2}', "version 2"),
    ],
)
def test_other_files(content, words, tmp_path):
    (tmp_path / "fit.json").write_bytes(content)
    with pytest.raises(th.DataError, match=words):
        th.load(tmp_path / "fit.json")


def test_paths_that_do_not_work(tmp_path):
    with pytest.raises(th.DataError, match="Cannot read"):
        th.load(tmp_path / "none.json")
    for path in (tmp_path / "none" / "fit.json", tmp_path):
        with pytest.raises(th.DataError, match="Cannot write"):
            fitted("plain").save(path)


def test_a_loaded_curve_says_that_it_lacks_its_function(tmp_path):
    th.fit_curve(lambda x, a: a * x, [1, 2, 3], [2, 4.1, 6], start={"a": 1}).save(tmp_path / "curve.json")
    with pytest.raises(th.DataError, match=r"holds no code.*f\(x, \*\*fit.params\)"):
        th.load(tmp_path / "curve.json").predict([4])


def test_a_scipy_fit_with_its_ends_on_the_data_loads_with_its_distribution(tmp_path):
    fit = th.fit(stats.truncexpon.rvs(2, size=100, random_state=1), stats.truncexpon)
    fit.save(tmp_path / "fit.json")
    loaded, expected = th.load(tmp_path / "fit.json"), stats.truncexpon(**fit.params)
    for each in (fit, loaded):
        assert each.dist.cdf(1) == pytest.approx(expected.cdf(1))
        assert each.quantile(0.5).value == pytest.approx(expected.median())


def test_a_limit_that_is_no_named_family_keeps_its_distribution(tmp_path):
    """The stored file of the same fit describes the limit by its ranges, as it would a user's own family."""
    y = 1 + np.random.default_rng(0).pareto(3, 40)
    th.fit(y, th.Truncated("normal", lower=1)).save(tmp_path / "fit.json")
    for path in (tmp_path / "fit.json", SAVED / "far_tail.json"):
        assert strict(path.read_text())["limit"]["model"]["name"] == "exponential_tail"
        assert th.load(path).dist.cdf(2) == approx(-np.expm1(-1 / (y - 1).mean()))
        assert th.load(path).mean().se == approx((y - 1).mean() / np.sqrt(40))
