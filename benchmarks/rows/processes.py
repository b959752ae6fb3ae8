"""Every family in a new process, through the library and through the command, beside a SciPy script."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from peers import scipy_call
from rows.cli import command_row
from rows.core import TARGETS
from rows.families import COUNT_ROWS, count_bounds, example, unknown
from timing import Row

from thetahat.families.catalogue import UNIVARIATE


def _library(model, n):
    folder = TemporaryDirectory()  # removed once the jobs, which refer to it, are gone
    np.save(Path(folder.name, "y.npy"), model.sample(n, seed=n))
    name, fixed = scipy_call(model)
    peer = f"stats.fit(stats.{name}, y, {count_bounds(model)})" if model.discrete else f"stats.{name}.fit(y, **{fixed})"

    def python(script):
        command = [sys.executable, "-W", "ignore", "-c", f"import numpy as np; y = np.load('y.npy'); {script}"]
        subprocess.check_call(command, cwd=folder.name)

    scripts = f"import thetahat as th; th.fit(y, th.{unknown(model)!r}).se", f"from scipy import stats; {peer}"
    return [partial(python, script) for script in scripts]


def rows():
    """SciPy takes too long over a million counts to be timed, and its time cannot be scaled here."""
    for model in map(example, UNIVARIATE):
        for n in TARGETS:
            if not model.discrete or n <= COUNT_ROWS:
                yield Row(f"new process: th.fit, {model.name}, {n:,} rows", "SciPy", 2, partial(_library, model, n))
            if not model.discrete:
                yield command_row(model, n)
