"""The command in a new process, beside the same job as a pandas and SciPy script."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from peers import scipy_call
from rows.core import NAMED
from timing import Row

SCRIPT = """
import json, sys, pandas
from scipy import stats
y, dist = pandas.read_csv("values.csv")["value"].to_numpy(), getattr(stats, sys.argv[1])
print(json.dumps(-dist.nnlf(dist.fit(y, **json.loads(sys.argv[2])), y)))
"""


def command_row(model, n):
    """One family and size, from a CSV file."""
    name = f"new process: thetahat fit, {model.name}, CSV of {n:,} rows"
    return Row(name, "pandas and SciPy", 2, partial(_jobs, model, n))


def _jobs(model, n):
    folder = TemporaryDirectory()  # removed once the jobs, which refer to it, are gone
    text = "".join(f"site {i % 9},{value:.7g}\n" for i, value in enumerate(model.sample(n, seed=0)))
    Path(folder.name, "values.csv").write_text("site,value\n" + text)

    def python(*arguments):
        return json.loads(subprocess.check_output([sys.executable, "-W", "ignore", *arguments], cwd=folder.name))

    command = ["-m", "thetahat", "fit", "values.csv", "--column", "value", "--family", model.name, "--json"]
    name, fixed = scipy_call(model)
    return lambda: python(*command)["loglik"], lambda: python("-c", SCRIPT, name, json.dumps(fixed))


def rows():
    """The rows of this area."""
    return [command_row(NAMED[0], n) for n in (200, 1_000_000)]
