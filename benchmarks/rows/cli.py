"""The command in a new process, beside the same job as a pandas and SciPy script."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from timing import Row

SCRIPT = """
import sys, pandas
from scipy import stats
y = pandas.read_csv(sys.argv[1])["speed"].to_numpy()
print(-stats.weibull_min.nnlf(stats.weibull_min.fit(y, floc=0), y))
"""


def _jobs(n):
    folder = TemporaryDirectory()  # removed once the jobs, which refer to it, are gone
    speeds = np.random.default_rng(0).weibull(1.6, n) * 7 + 0.001
    text = "".join(f"site {i % 9},{speed:.4f}\n" for i, speed in enumerate(speeds))
    Path(folder.name, "wind.csv").write_text("site,speed\n" + text)

    def python(*arguments):
        return json.loads(subprocess.check_output([sys.executable, *arguments], cwd=folder.name))

    command = ["-m", "thetahat", "fit", "wind.csv", "--column", "speed", "--family", "weibull", "--json"]
    return lambda: python(*command)["loglik"], lambda: python("-c", SCRIPT, "wind.csv")


def rows():
    """The rows of this area."""
    for n in (200, 1_000_000):
        yield Row(f"new process: thetahat fit, CSV of {n:,} rows", "pandas and SciPy", 2, partial(_jobs, n))
