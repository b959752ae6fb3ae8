import gc
import tempfile
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

import thetahat as th
from thetahat.api.groups import partitions as grouping
from thetahat.data.files import delimited
from thetahat.data.files import parquet as parquet_files
from thetahat.data.files.opening import read_table
from thetahat.data.partitions import sources


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(sources, "WHOLE_BYTES", 0)
    monkeypatch.setattr(sources, "WHOLE_ROWS", 0)
    monkeypatch.setattr(parquet_files, "PART_ROWS", 3500)
    monkeypatch.setattr(delimited, "PART_CHARACTERS", 40_000)


def write(frame, folder, suffix):
    for index, part in enumerate((frame[:7000], frame[7000:])):
        path = folder / f"part-{index}.{suffix}"
        part.to_csv(path, index=False) if suffix == "csv" else part.to_parquet(path, row_group_size=2000)
    return str(folder / f"*.{suffix}")


@pytest.fixture(scope="module")
def parquet(rows, tmp_path_factory):
    return write(rows, tmp_path_factory.mktemp("parquet"), "parquet")


def test_a_streamed_fit_is_the_fit_in_memory(call, rows, parquet, assert_same):
    fit = call(parquet)
    assert not fit.outcomes.problem.likelihood.sample.in_memory
    assert_same(fit, call(rows))


def test_csv_and_the_compiled_runner_agree_too(rows, tmp_path, assert_same, engine):
    path = write(rows[["y", "x", "kind"]], tmp_path, "csv")
    assert_same(th.fit("y ~ x + kind", "gamma", data=path), th.fit("y ~ x + kind", "gamma", data=rows))


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize(
    ("suffix", "value", "words"),
    [
        ("parquet", -1.0, r"-1 in row 4990 of .*part-1\.parquet"),
        ("parquet", np.nan, r"missing .* row 4990 of .*part-1\.parquet"),
        ("csv", -1.0, r"-1 in line 4992 of .*part-1\.csv"),
        ("csv", "oops", r"'oops' in line 4992 of .*part-1\.csv"),
    ],
)
def test_a_late_bad_value_names_its_file_and_row(rows, tmp_path, monkeypatch, streamed, suffix, value, words):
    if not streamed:
        monkeypatch.undo()
    frame = rows[["y", "x"]].astype({"y": object if isinstance(value, str) else float})
    frame.loc[11_990, "y"] = value
    with pytest.raises(th.DataError, match=words):
        th.fit("y", "weibull", data=write(frame, tmp_path, suffix))


def test_a_csv_is_read_in_batches_as_it_is_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "PART_CHARACTERS", 300)
    notes = ["plain", '"two\nlines; and ""quotes"""', '5" disk', "", "Größe"]
    lines = [f"{i},5;{notes[i % 5]}" + "\r\n" * (1 + (i % 97 == 0)) for i in range(1, 400)]
    path = tmp_path / "export.csv"
    path.write_bytes(("\ufeffMass kg;note\r\n" + "".join(lines)).encode())
    fit = th.fit("mass kg", "normal", data=path)
    assert fit.nobs == 399 and fit.params["mu"] == pytest.approx(200.5)
    assert fit.params == pytest.approx(th.fit("mass kg", "normal", data=read_table(path)).params)
    path.write_bytes(path.read_bytes() + b"-3;last")
    with pytest.raises(th.DataError, match=f"line {path.read_bytes().count(10) + 1} of"):
        th.fit("mass kg", "gamma", data=path)


def test_a_sorted_file_takes_a_few_passes_over_the_needed_column_in_flat_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_files, "PART_ROWS", 50_000)
    y = np.sort(np.random.default_rng(1).weibull(1.5, 1_000_000))
    pl.DataFrame({"y": y, "other": y}).write_parquet(tmp_path / "a.parquet", row_group_size=50_000)
    reads, opened = [], pq.ParquetFile.iter_batches
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", lambda *a, **k: reads.append(a[3]) or opened(*a, **k))
    expected = th.fit(y, "weibull")
    th.fit("y", "weibull", data=tmp_path / "a.parquet")
    assert len(reads) <= 5 * 20 and all(names == ["y"] for names in reads)
    tracemalloc.start()
    fit = th.fit("y", "weibull", data=tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < y.nbytes / 2
    np.testing.assert_allclose([fit.vector, np.diag(fit.cov)], [expected.vector, np.diag(expected.cov)], rtol=1e-8)


def test_intervals_and_predictions_make_further_passes(rows, parquet):
    fit, expected = (th.fit("y", "weibull", data=data) for data in (parquet, rows))
    np.testing.assert_allclose(fit.confint()["shape"], expected.confint()["shape"], rtol=1e-8)
    assert fit.quantile(0.9).se == pytest.approx(expected.quantile(0.9).se) and "weibull" in str(fit).lower()
    fit, expected = (th.fit("y ~ x + kind", "weibull", data=data) for data in (parquet, rows))
    np.testing.assert_allclose(fit.predict(rows[-5:]).mean(), expected.predict(rows[-5:]).mean(), rtol=1e-8)


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (lambda path: th.fit("y", "gumbel", data=path, method="l_moments"), "in memory"),
        (lambda path: th.fit("y", "weibull", data=path).residuals(), "in memory"),
        (lambda path: th.fit("y", "weibull", data=path).gof(), "in memory"),
        (lambda path: th.fit(["x", "y"], th.MultivariateNormal(), data=path), "in memory"),
        (lambda path: th.fit("y ~ center(x)", "normal", data=path), "depends on all the rows"),
        (lambda path: th.fit("y ~ I(x - x.mean())", "normal", data=path), "depends on all the rows"),
        (lambda path: th.fit("y ~ C(heavy)", "normal", data=path), "the limit is 1,000"),
        (lambda path: th.fit("why", "normal", data=path), "Unknown column"),
        (lambda path: th.fit("y", "normal", data=path + "z"), "No Parquet or CSV file matches"),
        (lambda path: th.fit("y", "normal", data=path, weights=[1, 2]), "weights has 2 rows"),
    ],
)
def test_what_cannot_be_done_in_batches_says_so(parquet, job, words):
    with pytest.raises(th.DataError, match=words):
        job(parquet)


@pytest.mark.parametrize("rare", ["a", "e"])
def test_a_rare_label_among_many_rows_keeps_its_digits(rare, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_files, "PART_ROWS", 2**20)
    rng, size = np.random.default_rng(1), 100_000
    frame = pd.DataFrame({"kind": rng.choice(["b", "c"], size), "y": rng.exponential(size=size)})
    frame.loc[[5, 7000, 7005], "kind"] = rare
    counts, means = frame.groupby("kind").y.agg(["size", "mean"]).to_numpy().T
    for data in (frame, write(frame, tmp_path, "parquet")):
        fit = th.fit("y ~ 0 + kind", "exponential", data=data)
        np.testing.assert_allclose(fit.vector, -np.log(means), atol=1e-10)
        np.testing.assert_allclose(list(fit.se.values()), counts**-0.5, rtol=1e-8)


def test_collinearity_is_judged_on_every_row(parquet):
    with pytest.raises(th.NotIdentified, match=r"x, I\(2 \* x\)"):
        th.fit("y ~ x + I(2 * x)", "normal", data=parquet)


def test_files_that_differ_or_change_are_named(rows, tmp_path):
    fit = th.fit("y", "weibull", data=(path := write(rows[["y"]], tmp_path, "parquet")))
    rows[["x"]][:10].to_parquet(tmp_path / "part-1.parquet")
    with pytest.raises(th.DataError, match=r"part-1\.parquet has changed"):
        fit.confint()
    with pytest.raises(th.DataError, match=r"part-1\.parquet.*Unknown column 'y'"):
        th.fit("y", "weibull", data=path)


@pytest.mark.parametrize(("y", "by", "hand"), [("y", ["shop", "w"], 3000), ("y", "kind", 3000), ("y ~ x", "w", 4000)])
def test_groups_of_files_small_and_large(rows, tmp_path, monkeypatch, y, by, hand):
    monkeypatch.setattr(grouping, "HAND_ROWS", hand)
    frame = rows.copy()
    frame.loc[11_000, "y"] = -1
    fits, expected = (th.fit(y, "weibull", data=data, by=by) for data in (write(frame, tmp_path, "parquet"), frame))
    pd.testing.assert_frame_equal(*(each.table().drop(columns="reason") for each in (fits, expected)), rtol=1e-8)
    assert ["row 4000 of" in str(error) for error in fits.failed.values()] == [True]
    for label, fit in fits.fitted().items():
        assert fit.params == pytest.approx(expected[label].params, rel=1e-8)
        assert fit.confint(method="wald")["shape"] == pytest.approx(expected[label].confint(method="wald")["shape"])
    at = {"x": [1.0]} if "~" in y else None
    np.testing.assert_allclose(fits.quantile(0.9, at).se, expected.quantile(0.9, at).se, rtol=1e-6)


@pytest.mark.parametrize(("y", "hand"), [("said", 2**20), ("said ~ x", 2**20), ("said ~ x", 2000)])
def test_yes_and_no_in_a_text_file_are_numbers_in_groups_too(rows, tmp_path, monkeypatch, y, hand):
    monkeypatch.setattr(grouping, "HAND_ROWS", hand)
    frame = rows[["x", "w"]].assign(said=rows.seen.map({True: "Yes", False: "no"}).where(rows.index != 5))
    fits = th.fit(y, "bernoulli", data=write(frame, tmp_path, "csv"), by="w", missing="drop")
    expected = th.fit(y, "bernoulli", data=frame.assign(said=rows.seen).drop(5), by="w")
    assert not fits.failed
    for name, values in expected.params.items():
        np.testing.assert_allclose(fits.params[name], values, rtol=1e-7)


def test_rows_dealt_to_disk_go_without_a_warning(parquet, tmp_path, monkeypatch, recwarn):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert len(th.fit("y", "gamma", data=parquet, by="w")) == 3
    gc.collect()
    assert not list(tmp_path.iterdir()) and not recwarn.list


def test_truth_values_are_the_same_labels_in_a_batch_with_a_gap(rows, tmp_path):
    frame = rows[["y"]].assign(flag=rows.seen.astype(object).where(rows.index != 11_000))
    path, whole = write(frame, tmp_path, "csv"), frame.assign(flag=rows.seen).drop(11_000)
    fits = th.fit("y", "gamma", data=path, by="flag", missing="drop")
    assert list(fits) == [False, True] and fits[True].nobs == whole.flag.sum()
    fit = th.fit("y ~ flag", "gamma", data=path, missing="drop")
    np.testing.assert_allclose(fit.vector, th.fit("y ~ flag", "gamma", data=whole).vector, rtol=1e-7)


@pytest.mark.parametrize("cells", [("1.250", "2.500"), ("1.25", "2.50")])
def test_labels_that_are_also_numbers_keep_their_decimal_comma(cells, tmp_path):
    lines = [f"{cells[row % 2]};{row + 0.5}\n".replace(".", ",") for row in range(32)]
    (path := tmp_path / "errors.csv").write_text("error;y\n" + "".join(lines))
    groups = th.fit("y", th.Normal(sigma="error"), data=path, by="error")
    assert [fit.se["mu"] for fit in groups.values()] == pytest.approx([1.25 / 4, 2.5 / 4])
    regression = th.fit("y ~ 0 + C(error)", th.Normal(sigma="error"), data=path)
    assert list(regression.se.values()) == pytest.approx([1.25 / 4, 2.5 / 4])
