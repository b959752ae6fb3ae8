"""Labels are the same labels in every kind of table."""

from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import thetahat as th

approx = pytest.approx
Y = np.random.default_rng(1).normal(size=24) + np.arange(24) // 6
MEANS = Y.reshape(4, 6).mean(axis=1)
LONG = 2**62


def blocks(*labels):
    return [label for label in labels for _ in range(6)]


def in_partitions(*pieces):
    """A Dask frame in which each partition has a type of its own for the labels."""
    parts = [pd.DataFrame({"y": y, "g": piece}) for y, piece in zip(np.split(Y, len(pieces)), pieces, strict=True)]
    return dd.from_delayed([dask.delayed(part) for part in parts], meta=parts[0][:0], verify_meta=False)


def means_by_group(y="y", **arguments):
    return th.fit(y, "normal", **{"by": "g", **arguments}).params["mu"]


def means_by_formula(term="C(g)", **arguments):
    return th.fit(f"y ~ 0 + {term}", "normal", **arguments).vector[:-1]


GAPPED = pa.array(blocks("a", "b", "c", None)).dictionary_encode()


@pytest.mark.parametrize(
    "labels",
    [GAPPED, pa.chunked_array([GAPPED[:9], GAPPED[9:]]), pd.Series(GAPPED, dtype=pd.ArrowDtype(GAPPED.type))],
    ids=["array", "chunks", "pandas"],
)
def test_a_null_in_an_arrow_dictionary_is_missing(labels):
    for data in (pa.table({"y": Y, "g": labels}), {"y": Y, "g": labels}):
        with pytest.raises(th.DataError, match="missing.* row 18"):
            means_by_formula("g", data=data)
        assert means_by_formula("g", data=data, missing="drop") == approx(MEANS[:3])
        assert means_by_group(data=data, missing="drop") == approx(MEANS[:3])
    assert means_by_group(Y, by=labels, missing="drop") == approx(MEANS[:3])
    assert th.fit(labels, "categorical", missing="drop").vector == approx([1 / 3] * 3)
    with pytest.raises(th.DataError, match="missing"):
        th.fit(Y, "normal").sandwich(labels)


def test_a_null_in_an_arrow_dictionary_of_numbers_is_missing():
    y = pa.array([1.0, 2.0, None, 6.0]).dictionary_encode()
    assert th.fit(y, "normal", missing="drop").params["mu"] == approx(3)


INTEGERS = blocks(LONG, LONG + 1, LONG + 2, None)
DECIMALS = [None if value is None else Decimal(value * 1000) / 1000 for value in INTEGERS]
IDENTIFIERS = {
    "pandas nullable": pd.array(INTEGERS, "Int64"),
    "pandas arrow": pd.Series(INTEGERS, dtype="int64[pyarrow]"),
    "pandas categorical": pd.Series(pd.array(INTEGERS, "Int64"), dtype="category"),
    "pandas decimal": pd.Series(DECIMALS),
    "long fractions": pd.Series(blocks(*(Decimal(f"1.0000000000000000000{k}") for k in (1, 2, 3)), None)),
    "polars": pl.Series(INTEGERS),
    "polars decimal": pl.Series(DECIMALS),
    "polars 128 bits": pl.Series(blocks(10**25, 10**25 + 1, 10**25 + 2, None), dtype=pl.Int128),
    "arrow": pa.array(INTEGERS),
    "arrow decimal": pa.array(DECIMALS),
    "arrow dictionary": pa.array(INTEGERS).dictionary_encode(),
    "list": INTEGERS,
    "list with NaN": [*INTEGERS[:18], *[np.nan] * 6],
    "masked": np.ma.masked_equal(blocks(LONG, LONG + 1, LONG + 2, 0), 0),
}


@pytest.mark.parametrize("kind", IDENTIFIERS)
def test_long_identifiers_stay_apart(kind):
    labels = IDENTIFIERS[kind]
    frame = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}.get(kind.split()[0], dict)
    data = frame({"y": Y, "g": labels})
    assert means_by_group(data=data, missing="drop") == approx(MEANS[:3])
    assert means_by_group(Y, by=labels, missing="drop") == approx(MEANS[:3])
    fit = th.fit("y ~ C(g)", "normal", data=data, missing="drop")
    assert fit.predict({"g": labels[5:8]}).mean() == approx(MEANS[[0, 1, 1]])
    assert len(th.fit(labels, "categorical", missing="drop").params) == 3
    clustered = th.fit("y", "normal", data=data, weights=np.arange(24) < 18)
    assert clustered.sandwich(labels).cov == approx(clustered.sandwich(np.arange(24) // 6).cov)


def test_long_identifiers_stay_apart_in_dask():
    frame = dd.from_pandas(pd.DataFrame({"y": Y, "g": pd.array(blocks(7, None, LONG, LONG + 1), "Int64")}), 2)
    expected = MEANS[[0, 2, 3]]
    assert means_by_group(data=frame, missing="drop") == approx(expected)
    assert means_by_formula(data=frame, missing="drop") == approx(expected)
    assert means_by_group(frame.y, by=frame.g, missing="drop") == approx(expected)
    assert means_by_group(frame.y.values, by=frame.g, missing="drop") == approx(expected)
    assert means_by_group(frame.y, by=frame.g.compute(), missing="drop") == approx(expected)


def test_a_polars_categorical_has_one_order_alone_and_in_its_frame():
    other = pl.Series(["unrelated", "d"], dtype=pl.Categorical)
    labels = pl.Series(blocks("d", "c", "b", "a"), dtype=other.dtype)
    for data in (pl.DataFrame({"y": Y, "g": labels}), {"y": Y, "g": labels}):
        assert means_by_formula("g", data=data) == approx(MEANS[::-1])
    assert list(th.fit(Y, "normal", by=labels)) == list("abcd")
    assert list(th.fit(labels, "categorical").params) == ["p_a", "p_b", "p_c", "p_d"]


@pytest.mark.parametrize(
    "labels",
    [pl.Series(blocks(*"dcba"), dtype=pl.Enum(list("dcba"))), pa.array(blocks(*"dcba")).dictionary_encode()],
    ids=["polars", "arrow"],
)
def test_a_declared_order_holds_alone_and_in_a_frame(labels):
    frame = pl.DataFrame if isinstance(labels, pl.Series) else pa.table
    for data in (frame({"y": Y, "g": labels}), {"y": Y, "g": labels}):
        assert means_by_formula("g", data=data) == approx(MEANS)
    assert means_by_group(Y, by=labels) == approx(MEANS)


def test_a_label_is_its_text_whichever_type_a_partition_gives_it():
    first, second = blocks(101, 102), blocks("102", "A1")
    expected = [MEANS[0], MEANS[1:3].mean(), MEANS[3]]
    for data in (in_partitions(first, second), pd.DataFrame({"y": Y, "g": first + second})):
        assert list(th.fit("y", "normal", data=data, by="g")) == ["101", "102", "A1"]
        assert means_by_group(data=data) == approx(expected)
        with pytest.raises(th.DataError, match=r"write C\(g\)"):
            means_by_formula("g", data=data)
        assert means_by_formula("C(g)", data=data) == approx(expected)


def test_categories_that_differ_between_partitions_are_still_labels():
    data = in_partitions(pd.Categorical(blocks(10, 20)), pd.Categorical(blocks(30, 50)))
    assert means_by_formula("g", data=data) == approx(MEANS)
    assert means_by_group(data=data) == approx(MEANS)


def test_truth_values_beside_a_gap_are_truth_values():
    data = in_partitions(blocks(True, False), blocks(True, None))
    fit = th.fit("y ~ 0 + C(~g)", "normal", data=data, missing="drop")
    assert fit.params["mu.C(~g)[True]"] == approx(MEANS[1])


def test_integers_of_128_bits_are_numbers():
    data = pl.DataFrame({"y": Y, "x": pl.Series(range(24), dtype=pl.Int128)})
    assert th.fit("y ~ x", "normal", data=data).vector[:2] == approx(np.polyfit(range(24), Y, 1)[::-1])
    assert th.fit(data["x"], "poisson").params["rate"] == approx(11.5)
    assert th.fit(data, "normal", axis=0).params["mu"] == approx([Y.mean(), 11.5])


@pytest.mark.parametrize("value", [{"a": 1, "b": 2}, {"a": 1, "b": "x"}, {"a": 1, "b": None}, [1, 2]])
@pytest.mark.parametrize("frame", [pl.DataFrame, pa.table, pd.DataFrame])
def test_a_nested_column_is_a_clear_error_only_where_it_is_used(frame, value):
    data = frame({"y": Y, "g": [value] * 24})
    assert th.fit("y", "normal", data=data).params["mu"] == approx(Y.mean())
    for call in (
        lambda: th.fit("g", "normal", data=data),
        lambda: th.fit("g", "categorical", data=data),
        lambda: th.fit("y", "normal", data=data).sandwich("g"),
        lambda: means_by_formula("g", data=data),
        lambda: means_by_formula("C(g)", data=data, missing="drop"),
        lambda: means_by_group(data=data),
    ):
        with pytest.raises(th.DataError):
            call()


def test_the_classifier_keeps_labels_apart_and_reports_nulls():
    ids = blocks(LONG, LONG + 1, LONG + 2, LONG + 3)
    assert th.Classifier().fit(Y[:, None], pd.Series(ids, dtype="Int64")).classes_.tolist() == ids[::6]
    for frame in (pd.DataFrame, pl.DataFrame, pa.table):
        X, classes = frame({"id": ids, "y": Y}), blocks(*"abab")
        assert th.Classifier(["categorical", "normal"]).fit(X, classes).score(X, classes) == 1
    with pytest.raises(th.DataError, match="row 18"):
        th.Classifier().fit(Y[:, None], GAPPED)
    with pytest.raises(th.DataError, match="row 18"):
        th.Classifier("categorical").fit(pa.table({"g": GAPPED}), Y > 1)
