"""What is written never harms the data, keeps a file's mode, and fails with a message."""

import errno
import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import thetahat as th
from thetahat.cli.main import run

DATA = "y\n1\n2\n4\n"
posix = pytest.mark.skipif(sys.platform != "linux", reason="needs links, modes, fork and /dev/full")


@posix
@pytest.mark.parametrize("option", ["--save", "--report", "--plot"])
@pytest.mark.parametrize("output", ["set/a.csv", "~/set/../set/a.csv", "soft.png", "hard.png"])
@pytest.mark.parametrize("source", ["set", "set/*.csv", "~/set/a.csv", "soft.png", "-"])
def test_no_output_overwrites_an_input(tmp_path, monkeypatch, capsys, source, output, option):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("set").mkdir()
    (path := Path("set/a.csv")).write_text(DATA)
    os.symlink(path, "soft.png")
    os.link(path, "hard.png")
    with path.open() as redirected:
        monkeypatch.setattr(sys, "stdin", redirected)
        assert run(["fit", source, "-f", "normal", option, output]) == 2
    assert "overwrite the data" in capsys.readouterr().err and path.read_text() == DATA


@posix
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_that_is_written_again_keeps_its_mode(tmp_path, mode):
    (path := tmp_path / "fit.json").write_text("old")
    path.chmod(mode)
    th.fit([1, 2, 4], "normal").save(path)
    assert stat.S_IMODE(path.stat().st_mode) == mode and th.load(path).nobs == 3
    assert list(tmp_path.iterdir()) == [path]


@posix
@pytest.mark.parametrize("name", ["no/where.json", "data.csv/fit.json", "x" * 300, "loop", "", "a\0b"])
def test_a_place_that_cannot_be_written_gets_a_message(thetahat, name):
    Path("data.csv").write_text(DATA)
    os.symlink("loop", "loop")
    fit = th.fit([1, 2, 4], "normal")
    for write in (fit.save, fit.report):
        with pytest.raises(th.DataError):
            write(name)
    assert run(["fit", "data.csv", "-f", "normal", "--save", name]) == 2


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(path, content):
        path.write_text("half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (path := tmp_path / "fit.json").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(th.DataError, match="No space left"):
        th.fit([1, 2, 4], "normal").save(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@posix
def test_a_full_disk_behind_standard_output_gets_a_message():
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "thetahat", "families"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "No space left" in done.stderr


FORK = """
import multiprocessing, sys, thetahat as th
def mean(path):
    return th.fit("y", "normal", data=path).params["mu"]
first = list(map(mean, sys.argv[1:]))
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(mean, sys.argv[1:]).get(60) == first
"""


@posix
def test_a_forked_child_reads_what_its_parent_has_read(tmp_path):
    frame = pd.DataFrame({"y": np.random.default_rng(0).normal(size=150_000)})
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    subprocess.run([sys.executable, "-c", FORK, tmp_path / "a.csv", tmp_path / "a.parquet"], check=True, timeout=100)
