import io
import json
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from thetahat.cli.main import run
from thetahat.data.files.opening import files_at, parts_of
from thetahat.data.files.parts import ReadOptions
from thetahat.data.partitions.sources import Files


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=lambda word: pytest.fail(f"{word} is not strict JSON"))

    @property
    def csv(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out))


@pytest.fixture
def thetahat(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder that holds the example data."""
    shutil.copytree(Path(__file__).parents[2] / "examples" / "data", tmp_path / "examples" / "data")
    monkeypatch.chdir(tmp_path)

    def command(line, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        return Outcome(run(shlex.split(line)), *capsys.readouterr())

    return command


@pytest.fixture(params=["whole", "in parts"])
def any_size(request, monkeypatch):
    """Files are read whole, or as if they were large: in parts of a few rows."""
    if request.param == "in parts":
        for name, value in {
            "data.partitions.sources.WHOLE_BYTES": 0,
            "data.partitions.sources.WHOLE_ROWS": 0,
            "cli.inputs.read_table": _in_parts,
            "data.files.delimited.PART_CHARACTERS": 150,
            "data.files.parquet.PART_ROWS": 7,
        }.items():
            monkeypatch.setattr(f"thetahat.{name}", value)


def _in_parts(path, **options):
    return Files(parts_of(files_at(path, ReadOptions(**options)), keep=False))


@pytest.fixture
def parts(thetahat):
    """A made-up life test, also saved as parts.csv."""
    rng, n = np.random.default_rng(7), 60
    load = rng.uniform(1, 3, n).round(2)
    hours = (rng.weibull(2, n) * 200 / load).round(2) + 1
    frame = pd.DataFrame(
        {
            "site": np.tile(["north", "south"], n // 2),
            "load": load,
            "hours": hours,
            "failed": (rng.random(n) < 0.8).astype(int),
            "entry": (hours * rng.uniform(0, 0.5, n)).round(2),
            "checked": hours + 20,
            "copies": rng.integers(1, 4, n),
            "faults": rng.binomial(10, 0.3, n) * (rng.random(n) < 0.7),
        }
    )
    frame.to_csv("parts.csv", index=False)
    return frame
