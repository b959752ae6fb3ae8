import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import thetahat as th
from thetahat.api.groups import partitions as grouping
from thetahat.partitioned import cluster

distributed = pytest.importorskip("distributed")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": True, "silence_logs": 50}
    workers = distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options)
    with workers, distributed.Client(workers) as connected:
        yield connected


@pytest.fixture(scope="module")
def frame(client, rows):
    return dd.from_pandas(rows, npartitions=4).persist()


@pytest.mark.parametrize("call", ["plain", "kink", "censored", "gaps", "regression", "mixture"], indirect=True)
def test_a_dask_fit_is_the_fit_in_memory(call, rows, frame, assert_same):
    assert_same(call(frame), call(rows))


def test_arrays_and_series_need_no_table(rows, frame, assert_same):
    y, seen = da.from_array(rows.y.to_numpy(), chunks=5000), da.from_array(rows.seen.to_numpy(), chunks=7000)
    expected = th.fit(th.Censored.right(rows.y, rows.seen), "weibull", weights=rows.w)
    assert_same(th.fit(th.Censored.right(y, seen), "weibull", weights=rows.w), expected)
    assert_same(th.fit(y[y > 1], "gamma"), th.fit(rows.y[rows.y > 1], "gamma"))
    late, own = frame[frame.y > 1], rows[rows.y > 1]  # the first partitions are empty
    assert_same(th.fit(late.y, "gamma"), th.fit(own.y, "gamma"))
    assert_same(th.fit("y ~ kind", "gamma", data=late), th.fit("y ~ kind", "gamma", data=own))
    pd.testing.assert_frame_equal(*(th.fit(each.y, "gamma", by=each.kind).table() for each in (late, own)), rtol=1e-8)


def test_only_summaries_come_back(client, monkeypatch):
    from dask.sizeof import sizeof

    y, arrived, gather = da.random.default_rng(0).weibull(2, 2_000_000, chunks=500_000), [], client.gather

    def watched(*arguments, **options):
        arrived.append(sizeof(results := gather(*arguments, **options)))
        return results

    monkeypatch.setattr(client, "gather", watched)
    assert th.fit(y, "weibull").params["shape"] == pytest.approx(2, rel=0.01)
    assert 0 < sum(arrived) < y.nbytes / 100


def test_the_first_bad_value_is_named(rows, client):
    y = rows.y.to_numpy().copy()
    y[[7000, 11_000]] = -1
    with pytest.raises(th.DataError, match="-1 in row 7000"):
        th.fit(da.from_array(y, chunks=3000), "weibull")


def test_a_users_own_density_goes_to_the_workers(rows, frame):
    @th.family(scale=th.positive, support=th.positive)
    def Own(x, scale):
        return np.log(2 * x) - 2 * np.log(scale) - (x / scale) ** 2

    assert th.fit("y", Own, data=frame).params["scale"] == pytest.approx(np.sqrt((rows.y**2).mean()), rel=1e-8)


def test_rank(rows, frame):
    families = ["weibull", "gamma", "lognormal", "normal"]
    ranked, expected = (th.rank("y", data=data, families=families) for data in (frame, rows))
    assert [fit.family for fit in ranked] == [fit.family for fit in expected]
    np.testing.assert_allclose([fit.aic for fit in ranked], [fit.aic for fit in expected], rtol=1e-10)


@pytest.mark.parametrize("by", ["shop", "kind"])
def test_groups(rows, frame, monkeypatch, by):
    monkeypatch.setattr(grouping, "HAND_ROWS", 3000)
    fits, expected = (th.fit(th.Censored.right("y", "seen"), "weibull", data=data, by=by) for data in (frame, rows))
    pd.testing.assert_frame_equal(fits.table(), expected.table(), rtol=1e-8)
    pd.testing.assert_frame_equal(fits.quantile([0.5, 0.9]), expected.quantile([0.5, 0.9]), rtol=1e-6)
    for label, fit in fits.items():
        assert (fit.notes, fit.dist.mean()) == (expected[label].notes, pytest.approx(expected[label].dist.mean()))


def test_a_grid_of_series(client):
    y = np.random.default_rng(0).gamma(3, size=(40, 6, 5))
    y[33, 4, 3] = -1
    fits, expected = (th.fit(values, "gamma", axis=0) for values in (da.from_array(y, chunks=(40, 4, 2)), y))
    pd.testing.assert_frame_equal(fits.table(), expected.table(), rtol=1e-8)
    assert "position [33, 4, 3]" in str(fits.failed[4, 3])


def test_files_on_a_cluster_by_its_address(client, rows, tmp_path, assert_same):
    rows[:6000].to_parquet(tmp_path / "a.parquet")
    rows[6000:].to_parquet(tmp_path / "b.parquet")
    with cluster.on_cluster(client.scheduler.address, tmp_path / "*.parquet") as data:
        assert_same(th.fit("y ~ x", "weibull", data=data), th.fit("y ~ x", "weibull", data=rows))
    assert distributed.get_client() is client
    command = ["fit", tmp_path / "*.parquet", "--column", "y", "--family", "weibull", "--by", "w", "--json"]
    command = [sys.executable, "-m", "thetahat", *command, "--scheduler", client.scheduler.address]
    printed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    expected = th.fit("y", "weibull", data=rows, by="w").params["shape"]
    np.testing.assert_allclose([group["params"]["shape"] for group in printed], expected, rtol=1e-8)


def test_a_cluster_without_dask_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(th.DataError, match=r"\[dask\]"), cluster.on_cluster("unused", "unused.csv"):
        pass


def test_a_worker_that_dies_mid_fit_changes_nothing(client, rows, tmp_path, assert_same):
    log = tmp_path / "reads"

    def fatal_in_the_third_pass(block, block_id=None):
        if block_id == (2,):
            with open(log, "a") as file:
                file.write("x")
            if log.stat().st_size == 3:
                os._exit(1)
        return block

    y = da.from_array(rows.y.to_numpy(), chunks=3000).map_blocks(fatal_in_the_third_pass, meta=np.empty(0))
    before = set(client.run(os.getpid).values())
    fit = th.fit(y, "weibull")
    client.wait_for_workers(2)
    assert log.stat().st_size > 3 and len(before - set(client.run(os.getpid).values())) == 1
    assert_same(fit, th.fit(rows.y, "weibull"))
