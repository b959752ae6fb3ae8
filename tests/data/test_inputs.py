"""However the rows arrive, every family gives the same fit and leaves them as they were."""

import copy
import subprocess
import sys
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from members import MODELS, holes, name
from numpy.testing import assert_allclose, assert_array_equal

import thetahat as th
from thetahat.data.scanning import BLOCK, scan


def assert_identical(fit, expected):
    assert (fit.status, fit.nobs, fit.loglik) == (expected.status, expected.nobs, expected.loglik)
    assert_array_equal(fit.vector, expected.vector)
    assert_array_equal(fit.cov, expected.cov)


def read_only(y):
    y = y.copy()
    y.flags.writeable = False
    return y


CONTAINERS = {
    "float64": np.copy,
    "float32": lambda y: y.astype(np.float32),
    "read-only": read_only,
    "strided": lambda y: y.repeat(3)[::3],
    "masked": lambda y: np.ma.masked_array(np.r_[-1, y], np.arange(len(y) + 1) == 0),
    "nullable": lambda y: pd.Series([None, *y], dtype="Float32"),
    "polars": lambda y: pl.Series([*y, None]),
    "arrow": lambda y: pa.chunked_array([y[:9], [None, *y[9:]]]),
}
WHOLE_CONTAINERS = {
    "int16": lambda y: y.astype(np.int16),
    "int64, reversed twice": lambda y: y[::-1].astype(np.int64)[::-1],
    "masked": lambda y: np.ma.masked_array(np.r_[-1, y].astype(int), np.arange(len(y) + 1) == 0),
    "nullable": lambda y: pd.Series([None, *y], dtype="Int64"),
}


def check_containers(containers, y, model):
    expected = th.fit(y, model)
    for kind, contain in containers.items():
        given = contain(y)
        before = copy.deepcopy(given)
        assert_identical(th.fit(given, model, missing="drop"), expected)
        assert_array_equal(np.asarray(given, float), np.asarray(before, float), kind)
        if isinstance(given, np.ndarray):
            assert given.flags.writeable == (kind != "read-only")
            assert_array_equal(np.ma.getmask(given), np.ma.getmask(before))


@pytest.mark.parametrize("model", MODELS, ids=name)
def test_every_container_of_floats_gives_the_same_fit_and_is_left_alone(model):
    check_containers(CONTAINERS, model.sample(300, seed=3).astype(np.float32).astype(float), holes(model))


@pytest.mark.parametrize("model", [m for m in MODELS if m.name != "beta"], ids=name)
def test_every_container_of_integers_gives_the_same_fit_and_is_left_alone(model):
    y = model.sample(300, seed=3).astype(float)
    y = y if model.discrete or model.name == "von_mises" else 10 * y  # squares overflow 16 bits
    check_containers(WHOLE_CONTAINERS, np.ceil(y), holes(model))


@pytest.mark.parametrize("model", MODELS, ids=name)
def test_a_group_is_a_lone_fit(model):
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [150, 150, 200]))
    y = model.sample(len(labels), seed=3)
    for label, fit in th.fit(y, holes(model), by=labels).fitted().items():
        alone = th.fit(y[labels == label], holes(model))
        assert (fit.status, fit.notes) == (alone.status, alone.notes)
        assert_allclose(fit.loglik, alone.loglik, rtol=1e-11)
        assert_allclose(fit.vector, alone.vector, rtol=1e-7)
        assert_allclose(list(fit.se.values()), list(alone.se.values()), rtol=1e-5)
    assert label == 2


@pytest.mark.parametrize("model", MODELS, ids=name)
def test_the_number_of_threads_changes_no_digit(model, monkeypatch):
    y, fits = np.resize(model.sample(997, seed=3), 2 * BLOCK + 1), []
    for threads in "13":
        monkeypatch.setenv("THETAHAT_THREADS", threads)
        fits.append(th.fit(y, holes(model)))
    assert_identical(*fits)


@pytest.mark.parametrize("odd", [0.5, -0.0, 5e-324, -1e300, np.inf, -np.inf, np.nan, -np.nan])
def test_a_scan_finds_the_ends_on_either_runner(odd, monkeypatch):
    y = np.random.default_rng(0).normal(size=9 * BLOCK + 3)
    for values in (y, np.abs(y), -np.abs(y)):
        values[-2], scans = odd, []
        for runner in ("numpy", "compiled"):
            monkeypatch.setenv("THETAHAT_ENGINE", runner)
            scans.append(scan(values))
            assert_array_equal(scans[-1][:2], [values.min(), values.max()])
        assert scans[0].checksum == scans[1].checksum != scan(np.r_[values[:-1], 7.0]).checksum


LARGE = {
    "odd": lambda y: (y[1:], None),
    "even": lambda y: (y, None),
    "sorted": lambda y: (np.sort(y), None),
    "tied": lambda y: (y.round(), None),
    "split in two": lambda y: (y + 100 * (np.arange(len(y)) % 2), None),
    "offset": lambda y: (y + 1e9, None),
    "weighted": lambda y: (y, np.arange(len(y)) % 3),
    "a few heavy rows": lambda y: (y, np.where(y > 11, 50_000, 1)),
}


@pytest.mark.parametrize("kind", LARGE)
def test_a_large_laplace_fit_has_the_exact_median(kind):
    y, weights = LARGE[kind](np.random.default_rng(0).laplace(size=3 * BLOCK))
    rows = y if weights is None else y.repeat(weights)
    fit, spread = th.fit(y, "laplace", weights=weights), np.abs(rows - np.median(rows)).mean()
    assert fit.params["loc"] == np.median(rows)
    assert_allclose(fit.params["scale"], spread, rtol=1e-9)
    assert_allclose(list(fit.se.values()), spread / np.sqrt(len(rows)), rtol=1e-6)


def test_a_large_laplace_fit_copies_little_and_still_has_its_profile(monkeypatch):
    monkeypatch.setenv("THETAHAT_THREADS", "2")
    y = np.random.default_rng(0).laplace(size=30 * BLOCK)
    th.fit(y[:100], "laplace")
    tracemalloc.start()
    th.fit(y, "laplace")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < y.nbytes / 2
    fit = th.fit(y[: 3 * BLOCK], "laplace")
    assert_allclose(fit.confint()["scale"], fit.confint(method="wald_link")["scale"], rtol=1e-4)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (10**400, "too large"),
        (np.complex128(1j), "not a number"),
        (np.ones(2), "not a number"),
        ("3", "not a number"),
        (pd.Timestamp(0), "not a number"),
    ],
)
def test_what_is_no_number_is_named(value, words):
    y = np.fromiter([1, Decimal("2.5"), value], object)
    with pytest.raises(th.DataError, match=f"in row 2, which is {words}"):
        th.fit(y, "normal")


@pytest.mark.parametrize("y", [[[1, 2], [3]], "y", "z ~ y", th.Censored([[1, 2], [3]], 5)])
def test_rows_of_several_lengths_are_refused(y):
    with pytest.raises(th.DataError, match="differ in length"):
        th.fit(y, "normal", data={"y": [[1, 2], [3]], "z": [1, 2]})


@pytest.mark.parametrize("size", [50, 20_000])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ I(x)", "y ~ offset(x)"])
def test_an_infinite_term_is_named_whether_or_not_a_subsample_meets_it(formula, size):
    x, y = np.random.default_rng(0).normal(size=(2, size))
    x[37] = np.inf
    with pytest.raises(th.DataError, match="inf in row 37"):
        th.fit(formula, "normal", data={"x": x, "y": y})


@pytest.mark.parametrize("size", [20_000, 60_000])
def test_a_far_row_that_a_subsample_misses_costs_no_digits(size):
    x, y = np.random.default_rng(0).normal(size=(2, size))
    x[37] = 1e9
    fit, centred = th.fit("y ~ x + z", "normal", data={"x": x, "y": y, "z": (z := x + np.cos(y))}), x - x.mean()
    columns = np.c_[np.ones(size), centred / 1e9, z - x]
    errors = fit.params["sigma"] * np.sqrt(np.diag(np.linalg.inv(columns.T @ columns)))
    assert_allclose(fit.params["mu.z"], np.linalg.lstsq(columns, y)[0][2], atol=1e-7)
    assert_allclose(fit.se["mu.z"], errors[2], rtol=1e-6)


@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.int32, np.int64, np.float16, np.float32])
def test_a_formula_does_its_arithmetic_in_float64(kind):
    rng = np.random.default_rng(0)
    x, z, g, y = *rng.integers(20, 120, size=(2, 80)), rng.integers(1, 3, 80), rng.integers(20, 120, 80)
    data = {"x": x.astype(kind), "z": z.astype(kind), "g": g.astype(np.int8), "y": y.astype(kind)}
    fit = th.fit("log(y) ~ I(x**10) + I(x - z) + C(g) + x:z", "normal", data=data)
    columns = np.c_[np.ones(80), (x / 100) ** 10, x - z, g == 2, x * z]
    expected = np.linalg.lstsq(columns, np.log(y))[0]
    assert_allclose(fit.vector[:-1], expected * [1, 1e-20, 1, 1, 1], rtol=1e-8)
    assert_allclose(fit.predict(data).mean(), columns @ expected, rtol=1e-9)
    assert "mu.C(g)[T.2]" in fit.params


@pytest.mark.parametrize(
    ("formula", "words"), [("y ~ I(x^2)", r"x\*\*2"), ("I(y^2) ~ x", r"x\*\*2"), ("y ~ factor(x)", r"C\(g\)")]
)
def test_a_formula_spelt_as_in_r_is_told_the_python(formula, words):
    with pytest.raises(th.DataError, match=words):
        th.fit(formula, "normal", data={"x": np.arange(10), "y": np.arange(10) % 3})


def test_a_formula_can_test_the_bits_of_an_integer():
    fit = th.fit("y ~ I(n & 1)", "normal", data={"n": np.arange(4), "y": [1, 5, 3, 9]})
    assert_allclose(fit.vector[:2], [2, 5])


def test_a_caret_in_a_name_or_between_terms_is_no_exclusive_or():
    data = dict(zip(["m^2", "z", "y"], np.random.default_rng(0).random((3, 30)), strict=True))
    assert th.fit("y ~ (log(`m^2`) + z)^2", "normal", data=data).free == 5


def test_a_formula_takes_a_column_vector_and_refuses_a_matrix():
    x, y = np.random.default_rng(0).normal(size=(2, 30))
    assert_allclose(th.fit("y ~ x", "normal", data={"x": x[:, None], "y": y}).vector[1], np.polyfit(x, y, 1)[0])
    with pytest.raises(th.DataError, match=r"Column 'x' has shape \(30, 2\)"):
        th.fit("y ~ x", "normal", data={"x": np.c_[x, x], "y": y})


def test_groups_need_no_pandas_until_their_table():
    script = (
        "import sys, thetahat as th\n"
        "fits = th.fit([1, 2, 4, 3, 9, None], 'normal', by=['b', 'a', 'b', 'a', None, 'a'], missing='drop')\n"
        "print(list(fits), fits.params['mu'], 'pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "['a', 'b'] [2.5 2.5] False\n"
