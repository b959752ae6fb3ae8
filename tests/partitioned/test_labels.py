"""Labels and truth values keep their meaning in every kind of table."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import thetahat as th

Y = [1.0, 2, 3, 6, 11, 12, 14, 19, 3]


def table(kind, labels, folder):
    if kind in ("csv", "parquet", "ndjson"):
        getattr(pl.DataFrame({"g": labels, "y": Y}), f"write_{kind}")(path := folder / f"rows.{kind}")
        return path
    return {
        "pandas": pd.DataFrame({"g": pd.array(labels, "Int64"), "y": Y}),
        "polars": pl.DataFrame({"g": labels, "y": Y}),
        "arrow": pa.table({"g": labels, "y": Y}),
        "arrow column": {"g": pa.array(labels), "y": Y},
        "list": {"g": [*labels[:-1], np.nan], "y": Y},
        "masked": {"g": np.ma.masked_equal([*labels[:-1], 0], 0), "y": Y},
    }[kind]


@pytest.mark.parametrize("first", [2**60, -(2**60)])
@pytest.mark.parametrize(
    "kind", ["pandas", "polars", "arrow", "arrow column", "list", "masked", "csv", "parquet", "ndjson"]
)
def test_long_integer_labels_stay_apart_beside_a_gap(kind, first, tmp_path):
    data = table(kind, [first] * 4 + [first + 1] * 4 + [None], tmp_path)
    fits = th.fit("y", "normal", data=data, by="g", missing="drop")
    assert {int(label): fits[label].params["mu"] for label in fits} == pytest.approx({first: 3, first + 1: 14})
    regression = th.fit("y ~ 0 + C(g)", "normal", data=data, missing="drop")
    assert regression.params[f"mu.C(g)[{first + 1}]"] == pytest.approx(14)


@pytest.mark.parametrize("term", ["I(a + b)", "I(~a + `b`)", "C(a + b)", "I((x > 1) + (x > 5) + x)"])
def test_a_sum_of_truth_values_is_not_silently_or(term):
    x = np.arange(9)
    data = {"y": Y, "x": x, "a": x > 1, "b": x > 5}
    with pytest.raises(th.DataError, match=r"I\(0 \+ a \+ b\)"):
        th.fit(f"y ~ {term}", "normal", data=data)
    slope = th.fit("y ~ I(0 + a + b)", "normal", data=data).params["mu.I(0 + a + b)"]
    assert slope == pytest.approx(np.polyfit(np.digitize(x, [2, 6]), Y, 1)[0])
