"""A label from a file is its text, and a column has one type in all the files and parts of an input."""

import bz2
import gzip
import json
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import thetahat as th

Y = np.random.default_rng(5).normal(size=60).round(3)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def csv(labels, path="a.csv"):
    Path(path).write_text("g,y\n" + "".join(f"{g},{y}\n" for g, y in zip(np.repeat(labels, 20), Y, strict=False)))
    return path


def means(data, **options):
    return {label: fit.params["mu"] for label, fit in th.fit("y", "normal", data=data, by="g", **options).items()}


def expected(*labels):
    return pytest.approx({label: Y[20 * i : 20 * i + 20].mean() for i, label in enumerate(labels)})


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["1.1", "1.10", ""], ["1.1", "1.10"]),
        (["07", "7", ""], ["07", "7"]),
        (["00501", "10001", "90210"], None),
        (["1e3", "1000", "1E3"], None),
        (["101", "102", "A1"], None),
        (["1", "1.0", "2"], None),
        (["90071992547409930", "90071992547409931", ""], ["90071992547409930", "90071992547409931"]),
        (["<25", "25-29", ">35"], None),
        (["1", "2", ""], [1, 2]),
        (["0.5", "1", "2.125"], [0.5, 1, 2.125]),
    ],
)
def test_groups_and_factors_keep_their_text(any_size, cells, labels):
    labels = labels or cells
    found = means(csv(cells), missing="drop")
    assert found == expected(*labels)
    assert {type(label) for label in found} == {type(labels[0])}
    fit = th.fit("y ~ 0 + C(g)", "normal", data="a.csv", missing="drop")
    assert sorted(fit.vector[:-1]) == pytest.approx(sorted(found.values()))


def test_a_column_that_a_formula_needs_as_numbers_stays_numbers(any_size):
    frame = pd.read_csv(csv(["0.50", "2.50", "10.00"]))
    for y, model in [("y ~ g", "normal"), ("y ~ g", th.Normal(sigma="~ C(g)")), ("y ~ C(g)", "normal")]:
        assert th.fit(y, model, data="a.csv").vector == pytest.approx(th.fit(y, model, data=frame).vector, rel=1e-6)


@pytest.mark.parametrize("codes", [["00501", "10001", "90210"], ["10", "11", "07"]])
def test_a_code_with_leading_zeros_is_a_slope_only_in_a_function(any_size, codes):
    labelled = th.fit("y ~ 0 + g", "normal", data=csv(codes)).params
    assert {code: labelled[f"mu.g[{code}]"] for code in codes} == expected(*codes)
    frame = pd.read_csv("a.csv")
    for formula in ("y ~ I(g)", "y ~ g + log(g)", "g ~ y"):
        clean = th.fit(formula, "normal", data=frame)
        assert th.fit(formula, "normal", data="a.csv").vector == pytest.approx(clean.vector, rel=1e-6)
    slope = th.fit("y ~ g", "normal", data=frame)
    assert slope.predict("a.csv").mean() == pytest.approx(slope.predict(frame).mean())


def test_a_rare_code_among_many_rows_is_a_label_too():
    Path("a.csv").write_text("g,y\n" + "10,1\n11,2\n12,3\n" * 1000 + "07,5\n10,2\n")
    assert th.fit("y ~ 0 + g", "normal", data="a.csv").params["mu.g[07]"] == pytest.approx(5)


def test_new_rows_are_read_as_the_fitted_ones_were():
    for cells, formula in [(["101", "A1", "B1"], "y ~ g"), (["1.1", "1.10", "2"], "y ~ C(g)")]:
        fit = th.fit(formula, "normal", data=csv(cells))
        assert fit.predict(csv(cells[:1], "new.csv")).mean() == pytest.approx(Y[:20].mean())


def test_categories_and_clusters_keep_their_text():
    csv(["1.1", "1.10", "2"])
    assert len(th.fit("g", "categorical", data="a.csv").params) == 3
    fit, frame = th.fit("y", "normal", data="a.csv"), pd.read_csv("a.csv", dtype={"g": str})
    assert fit.sandwich(cluster="g").se == pytest.approx(th.fit("y", "normal", data=frame).sandwich(cluster="g").se)


def test_files_of_several_kinds_agree_on_a_column(any_size):
    pd.DataFrame({"g": 101, "y": Y[:10]}).to_parquet("a.parquet")
    pd.DataFrame({"g": 101, "y": Y[10:20]}).to_csv("b.csv", index=False, sep=";", decimal=",")
    pd.DataFrame({"g": "A1", "y": Y[20:40]}).to_parquet("c.parquet")
    assert means(".") == expected("101", "A1")


@pytest.mark.parametrize("labels", [["7", "8", "9"], ["07", "7", "1.10"], [1, 2, 3], [0.5, 1.125, 2.5]])
def test_typed_cells_keep_their_type(labels):
    frame = pd.DataFrame({"g": np.repeat(labels, 20), "y": Y})
    frame.to_excel("a.xlsx", index=False)
    Path("a.json").write_text(json.dumps(frame.to_dict("records")))
    assert means("a.xlsx") == means("a.json") == expected(*labels)


@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        ([2**60, 2**60 + 1, None], pa.int64()),
        ([3, 2**63 + 1, None], pa.uint64()),
        ([Decimal(10**20), Decimal(10**20 + 1), None], pa.decimal128(38, 0)),
        ([Decimal("0.12345678901234567891"), Decimal("0.12345678901234567892"), None], pa.decimal128(38, 20)),
        ([Decimal(7), Decimal(10**17), Decimal(10**17 + 1)], pa.decimal128(38, 0)),
    ],
)
def test_identifiers_in_parquet_stay_apart(any_size, labels, kind):
    pq.write_table(pa.table({"g": pa.array([g for g in labels for _ in range(20)], kind), "y": Y}), "a.parquet")
    assert means("a.parquet", missing="drop") == expected(*filter(None, labels))


def test_integers_of_128_bits_and_nested_columns(any_size):
    labels = [2**100, 2**100 + 1, -5]
    wide = pl.Series([g for g in labels for _ in range(20)], dtype=pl.Int128)
    pl.DataFrame({"g": wide, "y": Y, "s": [{"a": 1}] * 60}).write_parquet("a.parquet")
    assert means("a.parquet") == expected(*labels)
    for y, by in [("s", None), ("y", "s"), ("y ~ s", None)]:
        with pytest.raises(th.DataError, match="Flatten"):
            th.fit(y, "normal", data="a.parquet", by=by)


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_parquet_keeps_the_order_of_categories(any_size, writer):
    order = ["low", "mid", "high"]
    labels = np.repeat(["high", "low", "mid"], 20)
    if writer == "pandas":
        pd.DataFrame({"g": pd.Categorical(labels, order), "y": Y}).to_parquet("a.parquet", row_group_size=25)
    else:
        pl.DataFrame({"g": pl.Series(labels, dtype=pl.Enum(order)), "y": Y}).write_parquet(
            "a.parquet", row_group_size=25
        )
    assert list(means("a.parquet")) == order
    assert list(th.fit("y ~ g", "normal", data="a.parquet").params)[1:3] == ["mu.g[T.mid]", "mu.g[T.high]"]


def test_a_folder_as_other_tools_write_it(any_size):
    writers = {"a%2Fb": (".csv.gz", gzip.compress), "07": (".csv.bz2", bz2.compress), "7": (".CSV", bytes)}
    for (label, (suffix, pack)), values in zip(writers.items(), Y.reshape(3, 20), strict=True):
        (folder := Path(f"set/year=2024/g={label}")).mkdir(parents=True)
        (folder / f"part{suffix}").write_bytes(pack("\n".join(["y", *map(str, values)]).encode()))
        (folder / "empty.csv").write_text("y\n")
    Path("set/_temporary").mkdir()
    for name in ("_old.csv", ".part.csv", "_temporary/part.csv"):
        csv(["x"], f"set/{name}")
    assert means("set") == means("set/**/*") == expected("a/b", "07", "7")
    Path("set/more.csv.zst").write_bytes(b"(\xb5/\xfd\0\0")
    with pytest.raises(th.DataError, match="more.csv.zst"):
        means("set")


def test_a_workbook_that_a_folder_passes_over_is_named_and_a_glob_reads_it():
    Path("set").mkdir()
    Path("set/jan.csv").write_text("y\n1\n2\n")
    book = openpyxl.Workbook()
    for value in ("y", 5, 7):
        book.active.append([value])
    book.save("set/feb.xlsx")
    assert "To read feb.xlsx too, use a glob" in th.read_table("set").notes[0]
    assert th.read_table("set/*").numbers("y").tolist() == [5, 7, 1, 2]


def test_a_compressed_file_that_is_cut_short_is_refused():
    Path("a.csv.gz").write_bytes(gzip.compress(Path(csv(["a", "b"], "b.csv")).read_bytes())[:-20])
    with pytest.raises(th.DataError, match="Cannot unpack"):
        means("a.csv.gz")


def test_a_hidden_sheet_is_read_only_by_name():
    book = openpyxl.Workbook()
    for sheet, values in ((book.active, [100, 300]), (book.create_sheet("data"), [1, 3])):
        for value in ["y", *values]:
            sheet.append([value])
    book.active.sheet_state, book.active = "hidden", 1
    book.save("a.xlsx")
    assert th.read_table("a.xlsx").numbers("y").tolist() == [1, 3]
    assert th.read_table("a.xlsx", sheet="Sheet").numbers("y").tolist() == [100, 300]


@pytest.mark.parametrize(("stored", "values"), [("<v />", None), ("<v>0</v>", None), ("<v>4</v>", [1, 3, 4])])
def test_a_formula_needs_its_stored_result(stored, values):
    book = openpyxl.Workbook()
    for value in ["y", 1, 3, "=A2+A3"]:
        book.active.append([value])
    book.save("a.xlsx")
    with zipfile.ZipFile("a.xlsx") as old, zipfile.ZipFile("b.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).decode().replace("<v></v>", "<v />").replace("<v />", stored))
    if values:
        assert th.read_table("b.xlsx").numbers("y").tolist() == values
    else:
        with pytest.raises(th.DataError, match="formula in row 4"):
            th.fit("y", "normal", data="b.xlsx", missing="drop")


@pytest.mark.parametrize(
    "content", ["[" * 100_000, '{"y": ' + "[" * 5000 + "]" * 5000 + "}", '{"y": ' + "9" * 5000 + "}"]
)
def test_json_that_python_cannot_hold_is_refused(content):
    Path("a.json").write_text(content)
    with pytest.raises(th.DataError, match="nested too deeply"):
        th.read_table("a.json")
