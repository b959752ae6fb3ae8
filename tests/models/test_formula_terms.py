"""The columns that a formula makes, and the terms that are refused."""

import time

import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import pytest

import thetahat as th
from thetahat.data.table import Table
from thetahat.models.formulas.coded import scattered
from thetahat.models.formulas.design import build_design

approx = pytest.approx
RNG = np.random.default_rng(3)
DATA = pd.DataFrame({"x": RNG.uniform(1, 5, 120), "z": RNG.normal(size=120), "k": RNG.integers(1, 4, 120)})
DATA["g"], DATA["h"], DATA["b"] = RNG.choice(list("abc"), 120), RNG.choice(["u", "v"], 120), RNG.random(120) < 0.5
DATA["o"] = pd.Categorical(RNG.choice(["low", "mid", "high"], 120), ["low", "mid", "high"])
DATA["dose mg"], DATA["y"] = RNG.uniform(1, 2, 120), DATA.x + RNG.normal(size=120)
WEIGHTS = np.where(DATA.x > 3, 7, RNG.integers(0, 3, 120))

FACTORS = [
    *("x", "z", "g", "h", "o", "b", "C(k)", "C(b)", "`dose mg`", "log(`dose mg`)", "Q('dose mg')", "I(x > 2)"),
    *("C(g, Sum)", "C(o, Poly)", "C(g, contr.helmert)", "C(o, Diff)", "C(g, contr.SAS)", "C(g, Treatment('b'))"),
    *("C(g, levels=['c', 'a', 'b'])", "C(h, spans_intercept=False)", "C(x > 3)", "poly(x, 2)", "poly(z, 2, raw=True)"),
    *("bs(x, df=4)", "bs(z, df=4, include_intercept=True)", "cr(x, df=3)", "cc(z, df=3)", "scale(z)", "g.str.upper()"),
]


def same(one, other):
    assert list(one.params) == list(other.params)
    assert one.vector == approx(other.vector, rel=1e-6, abs=1e-8)


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("many_levels", [2, 10**6])
def test_random_formulas_have_the_columns_that_formulaic_gives(seed, many_levels, monkeypatch):
    monkeypatch.setattr("thetahat.models.formulas.terms.MANY_LEVELS", many_levels)
    rng = np.random.default_rng(seed)
    pool = rng.choice(FACTORS, 4, replace=False)
    terms = [rng.choice([":", "*"]).join(rng.choice(pool, rng.integers(1, 4), replace=False)) for _ in range(3)]
    formula = "~ " + " + ".join(["0"] * (seed % 3 == 0) + terms)
    expected = formulaic.model_matrix(formula, DATA, context={})
    design = build_design(formula, Table(DATA))[0]
    assert design.names == list(expected.columns)
    columns = dict(enumerate(design.encode(Table(DATA[7:9]))[0]))
    assert scattered(columns, 2, len(columns)).toarray() == approx(expected.to_numpy(float)[7:9])


@pytest.mark.parametrize("term", ["C(g, {'ab': [1, -1, 0], 'c': [0, 0, 1]})", "2:x", "scale(bs(x, df=3))"])
def test_rarer_terms_have_the_columns_that_formulaic_gives(term):
    expected, design = formulaic.model_matrix(term, DATA, context={}), build_design(f"~ {term}", Table(DATA))[0]
    assert design.names == list(expected.columns)
    assert np.transpose(design.encode(Table(DATA[:2]))[0]) == approx(expected.to_numpy(float)[:2])


# fmt: off
ACROSS_ROWS = [
    "I(x - x.mean())", "I(x - x.max())", "I(x / np.std(x))", "x.rank()", "np.cumsum(x)", "x.cumsum()", "lag(x)",
    "I(x.shift(1).fillna(0))", "I(x.diff().fillna(0))", "I(x > x.median())", "x.clip(upper=x.quantile(0.99))",
    "I(x / max(x))", "I(x / len(x))", "np.maximum.accumulate(x)", "np.sort(x)", "I(x.groupby(g).transform('mean'))",
    "C(g.cat.codes)", "k.isin(z)", "I(x * (x @ z))", "I(x[::-1].values)", "np.gradient(x)", "offset(x - x.min())",
    "center(x - x.mean())", "x.apply(lambda v: v - z.mean())", "C(g, levels=g.unique())", "np.interp(x, z, z)",
    "I(np.log(x).rank())", "np.log(x, x)", "g.map(g.value_counts())", "scale(x, center=z)", "I(x - x[0])",
]
ROW_BY_ROW = [
    "I(center(x) * center(x))", "I(scale(x) * scale(x) * center(`dose mg`) * scale(`dose mg`))", "abs(z)", "z.abs()",
    "x.clip(2, 4)", "np.where(z > 0, x, 0)", "np.maximum(x - 3, 0)", "g.isin(['a', 'b'])", "C(np.round(x))",
    "I(np.log(x).clip(0, 1))", "g.map({'a': 1, 'b': 1, 'c': 2})", "x.apply(lambda v: np.sqrt(v))", "b.astype(int)",
    "np.select([x < 2, x < 4], [0, 1], 5)", "C(np.where(z > 0, 'up', 'down'))", "g.str[0]", "poly(x, 2)[:, 1]",
    "bs(x, knots=np.quantile(x, [0.3, 0.6]))", "scale(x, center=x.median())", "C(np.digitize(x, [2, 3]))",
]
# fmt: on


@pytest.mark.parametrize("term", ACROSS_ROWS)
def test_a_term_that_looks_at_other_rows_is_refused(term):
    with pytest.raises(th.DataError, match="other rows|single numbers"):
        th.fit(f"y ~ {term}", "normal", data=DATA)
    with pytest.raises(th.DataError, match="other rows|single numbers"):
        th.fit(f"y ~ {term}", "normal", data=DATA, by="h")
    with pytest.raises(th.DataError, match="all the rows at once"):
        th.fit(f"y ~ {term}", "normal", data=dd.from_pandas(DATA, 3))


@pytest.mark.parametrize("term", ROW_BY_ROW)
def test_a_row_is_predicted_alone_as_it_was_fitted(term):
    fit = th.fit(f"y ~ {term}", "normal", data=DATA)
    together = fit.predict(DATA)
    assert together.loglik(DATA.y) == approx(fit.loglik)
    for row in (0, 1, 50):
        assert fit.predict(DATA[row : row + 1]).mean() == approx(together.mean()[row])


def test_a_repeated_transform_is_remembered_by_group_and_after_loading(tmp_path):
    own = DATA[DATA.h == "u"]
    squares = (own.x - own.x.mean()) ** 2
    expected = np.polyval(np.polyfit(squares, own.y, 1), squares[:2])
    fit = th.fit("y ~ I(center(x) * center(x))", "normal", data=DATA, by="h")["u"]
    fit.save(tmp_path / "fit.json")
    assert fit.predict(own[:2]).mean() == approx(expected)
    assert th.load(tmp_path / "fit.json").predict(own[:2]).mean() == approx(expected)


def test_each_way_round_a_term_that_looks_at_other_rows_gives_its_fit():
    data = DATA.assign(own=(DATA.x - DATA.x.mean()) ** 2)
    expected = np.polyfit(data.own, data.y, 1)[::-1]
    fixed = f"I((x - {DATA.x.mean()}) ** 2)"
    for term, table in [("I(center(x) ** 2)", data), (fixed, dd.from_pandas(data, 3)), ("own", data)]:
        assert th.fit(f"y ~ {term}", "normal", data=table).vector[:2] == approx(expected)


def test_a_response_may_look_at_the_fitted_rows_unless_they_are_weighted_or_in_partitions():
    gaps = DATA.assign(z=DATA.z.mask(DATA.y > 4))
    expected = th.fit("y ~ z", "normal", data=gaps.dropna().assign(y=lambda rows: rows.y / rows.y.max()))
    same(th.fit("I(y / y.max()) ~ z", "normal", data=gaps, missing="drop"), expected)
    with pytest.raises(th.DataError, match="other rows"):
        th.fit("I(y - y.mean()) ~ z", "normal", data=DATA, weights="k")
    for formula in ("center(y) ~ 1", "I(y / y.max()) ~ z"):
        with pytest.raises(th.DataError, match="all the rows at once"):
            th.fit(formula, "normal", data=dd.from_pandas(DATA, 3))


def test_a_response_of_labels_is_refused_and_can_be_compared():
    with pytest.raises(th.DataError, match="one column of numbers"):
        th.fit("C(h) ~ 1", "bernoulli", data=DATA)
    fit = th.fit("I(h == 'u') ~ 1", "bernoulli", data=DATA)
    assert fit.predict(DATA[:1]).mean() == approx((DATA.h == "u").mean())


@pytest.mark.parametrize(
    "formula",
    [
        *(f"y ~ {name}(x)" for name in ("center", "scale", "standardize")),
        *("y ~ scale(x, center=False)", "y ~ scale(x, 2.0, ddof=0)", "y ~ poly(x, 3)", "y ~ scale(bs(x, df=4))"),
        *("y ~ bs(x, df=7)", "y ~ bs(x, 4, degree=1)", "y ~ bs(x, df=5, upper_bound=4, extrapolation='clip')"),
        *("y ~ cr(x, df=4, constraints='center')", "y ~ cc(x, df=3, constraints='center')", "y ~ 0 + cs(x, df=4)"),
        *("y ~ cr(x, df=3, upper_bound=4, constraints='center', extrapolation='zero')", "scale(y) ~ center(log(x)):g"),
    ],
)
def test_a_weight_equals_repeated_rows(formula):
    weighted = th.fit(formula, "normal", data=DATA, weights=WEIGHTS)
    repeated = th.fit(formula, "normal", data=DATA.loc[DATA.index.repeat(WEIGHTS)])
    same(weighted, repeated)
    assert weighted.loglik == approx(repeated.loglik)


def test_the_scale_of_shares_and_of_sampling_weights_changes_no_coefficient():
    for kind, weights in (("frequency", DATA.k / DATA.k.sum()), ("sampling", DATA.k * 100)):
        fits = [
            th.fit("y ~ scale(z) + bs(x, df=5)", "normal", data=DATA, weights=weights * factor, weight_kind=kind)
            for factor in (1, 0.1)
        ]
        same(*fits)


def test_exp10_is_ten_to_the_power():
    assert th.fit("y ~ exp10(z)", "normal", data=DATA).vector[:2] == approx(np.polyfit(10**DATA.z, DATA.y, 1)[::-1])


@pytest.mark.parametrize("name", ["PI", "Pi", "NP", "Sum", "sum", "Sin", "sin", "scale", "C", "np", "int"])
def test_a_column_does_not_replace_a_constant_or_a_function(name, tmp_path):
    formula = "y ~ sin(pi * x) + np.log(x) + C(g, Sum) + scale(z) + b.astype(int)"
    DATA.assign(**{name: DATA.k}).to_parquet(tmp_path / "data.parquet")
    same(th.fit(formula, "normal", data=tmp_path / "data.parquet"), th.fit(formula, "normal", data=DATA))


@pytest.mark.parametrize(
    ("name", "term"),
    [
        *((name, f"`{name}`") for name in ("Intercept", "1", "offset(mm)", "a:b")),
        *(("scale", "scale(scale, False, False)"), ("pi", "I(pi)"), ("e", "log(exp(`e`))"), ("class", "I(`class`)")),
    ],
)
def test_a_column_with_an_awkward_name_has_its_own_coefficient(name, term):
    fit = th.fit(f"y ~ {term}", "normal", data={"y": DATA.y, name: DATA.x})
    assert fit.vector[:2] == approx(np.polyfit(DATA.x, DATA.y, 1)[::-1])
    assert fit.predict({name: [1.0]}).mean() == approx(fit.vector[:2].sum())


def test_a_column_of_ones_can_be_the_intercept():
    same(th.fit("y ~ 0 + Intercept + x", "normal", data=DATA.assign(Intercept=1)), th.fit("y ~ x", "normal", data=DATA))


@pytest.mark.parametrize(("one", "other"), [("a b", "a-b"), ("a b c", "a b"), ("a b", "a_b")])
def test_similar_quoted_names_stay_apart(one, other):
    data = {"y": DATA.y, one: DATA.x, other: DATA.z}
    fit = th.fit(f"y ~ I(`{one}` - `{other}`) + center(`{one}`):center(`{other}`)", "normal", data=data)
    expected = th.fit("y ~ I(x - z) + center(x):center(z)", "normal", data=DATA)
    assert fit.vector == approx(expected.vector)
    assert fit.predict({one: [1], other: [2]}).mean() == approx(expected.predict({"x": [1], "z": [2]}).mean())


def test_two_columns_of_one_name_are_refused():
    with pytest.raises(th.DataError, match=r"called 'g\[T.b\]'"):
        th.fit("y ~ g + `g[T.b]`", "normal", data=DATA.assign(**{"g[T.b]": DATA.z}))


@pytest.mark.parametrize("term", ["g", "C(g)", "0 + g", "C(g, Sum)"])
def test_labels_that_start_with_underscores_have_coefficients(term):
    data = DATA.assign(g=DATA.g.map({"a": "A", "b": "__b__", "c": "__other__"}))
    means = data.groupby("g").y.mean()
    assert th.fit(f"y ~ {term}", "normal", data=data).predict({"g": means.index}).mean() == approx(means.to_numpy())


@pytest.mark.parametrize("term", ["g.map({'a': 'p', 'b': 'q'})", "C(k.map({1: 1, 2: 2}))", "C(g.where(x < 4))"])
def test_a_missing_computed_label_is_reported(term):
    with pytest.raises(th.DataError, match="is missing in row"):
        th.fit(f"y ~ {term}", "normal", data=DATA)


def test_a_computed_label_that_the_fit_has_not_seen_is_reported():
    fit = th.fit("y ~ C(np.floor(x))", "normal", data=DATA)
    with pytest.raises(th.DataError, match="is 9 in row 1, but the fit has seen only"):
        fit.predict({"x": [2.5, 9.5]})


@pytest.mark.parametrize(
    "term",
    [
        *("bs(x, df=10**6)", "cr(x, 50000)", "poly(x, 10**5)", "bs(x, degree=5000)", "bs(x, df=600) + bs(z, df=600)"),
        *("bs(x, df=40):bs(z, df=40)", "bs(x, df=400):g", "C(x * 2):C(z * 2)", "C(k, levels=range(5000))"),
    ],
)
def test_every_term_counts_towards_the_limit_on_columns(term):
    start = time.process_time()
    with pytest.raises(th.DataError, match="the limit is 1,000"):
        th.fit(f"y ~ {term}", "normal", data=DATA)
    assert time.process_time() - start < 5


def test_one_row_of_a_frame_is_predicted():
    fit = th.fit("y ~ x + g + C(k) + b + o", "normal", data=DATA)
    assert fit.predict(DATA.iloc[4]).mean() == approx(fit.predict(DATA).mean()[4])
    assert fit.quantile([0.1, 0.9], at=DATA.iloc[4]).value == approx(fit.quantile([0.1, 0.9], at=DATA[4:5]).value)
    numbers = th.fit("y ~ x + C(k)", "normal", data=DATA)
    assert numbers.mean(at=DATA[["x", "k"]].iloc[4]).value == approx(numbers.predict(DATA).mean()[4])


@pytest.mark.parametrize(
    ("refused", "advised", "column"),
    [
        ("I(x ^ 2)", "I(x**2)", DATA.x**2),
        ("factor(b)", "C(b)", DATA.b),
        ("I(b + (x > 2))", "I(0 + b + (x > 2))", DATA.b.astype(int) + (DATA.x > 2)),
        ("I(b + (x > 2))", "I(b | (x > 2))", DATA.b | (DATA.x > 2)),
    ],
)
def test_the_advice_on_spelling_gives_the_intended_fit(refused, advised, column):
    with pytest.raises(th.DataError):
        th.fit(f"y ~ {refused}", "normal", data=DATA)
    expected = np.polyfit(column.astype(float), DATA.y, 1)[::-1]
    assert th.fit(f"y ~ {advised}", "normal", data=DATA).vector[:2] == approx(expected)


def test_the_advice_on_collinear_columns_gives_the_fitted_means():
    data, expected = DATA.assign(twice=2 * DATA.x), np.polyval(np.polyfit(DATA.x, DATA.y, 1), DATA.x)
    with pytest.raises(th.NotIdentified, match="Remove one of them, or give the coefficients a prior"):
        th.fit("y ~ x + twice", "normal", data=data)
    fit = th.fit("y ~ x + twice", "normal", data=data, prior={"mu.twice": th.Normal(mu=0, sigma=1)})
    assert fit.predict(data).mean() == approx(expected, rel=1e-5)


def test_a_row_beyond_a_spline_is_refused_until_the_spline_is_extended():
    with pytest.raises(th.DataError, match="extrapolation"):
        th.fit("y ~ bs(x, df=3)", "normal", data=DATA).predict({"x": [6.0]})
    fit = th.fit("y ~ bs(x, df=3, extrapolation='extend')", "normal", data=DATA)
    assert fit.predict({"x": [6.0]}).mean() == approx(np.polyval(np.polyfit(DATA.x, DATA.y, 3), 6.0))
