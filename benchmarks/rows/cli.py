"""The command in a new process, beside the same job as a script. Both sides read a CSV file."""

import json
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from peers import scipy_call
from rows.core import NAMED
from timing import Row

RANKED = {"gamma": "gamma", "weibull": "weibull_min", "lognormal": "lognorm", "loglogistic": "fisk"}
SCIPY = "from scipy import stats\ndef best(dist, y, **fixed): return -dist.nnlf(dist.fit(y, **fixed), y)\n"

# For each job: the command's options, the peer, its script, which finds the table in `d`, and the numbers of rows.
FEATURES = {
    "a ranking of four families": (
        f"--column value --family {','.join(RANKED)}",
        "SciPy",
        f"{SCIPY}print(max(best(getattr(stats, name), d.value, floc=0) for name in {list(RANKED.values())}))",
        (100, 10_000),
    ),
    "censored Weibull": (
        "--column value --event failed --family weibull",
        "lifelines",
        "from lifelines import WeibullFitter\nprint(WeibullFitter().fit(d.value, d.failed).log_likelihood_)",
        (100, 1_000_000),
    ),
    "Poisson regression": (
        "--formula 'faults ~ x + site' --family poisson",
        "statsmodels",
        "from statsmodels.discrete.discrete_model import Poisson\n"
        "print(Poisson.from_formula('faults ~ x + site', d).fit(disp=False).llf)",
        (100, 1_000_000),
    ),
    "Weibull by 9 groups": (
        "--column value --family weibull --by site",
        "SciPy",
        f"{SCIPY}print(sum(best(stats.weibull_min, y, floc=0) for _, y in d.groupby('site').value))",
        (100, 1_000_000),
    ),
}


def command_row(model, n):
    """One family and size."""
    name, fixed = scipy_call(model)
    script = f"{SCIPY}print(best(stats.{name}, d.value.to_numpy(), **{fixed}))"
    jobs = partial(_jobs, partial(_values, model, n), f"--column value --family {model.name}", script)
    return Row(f"new process: thetahat fit, {model.name}, CSV of {n:,} rows", "pandas and SciPy", 2, jobs)


def _values(model, n):
    return pd.DataFrame({"site": [f"site {i % 9}" for i in range(n)], "value": model.sample(n, seed=0)})


def _parts(n):
    rng = np.random.default_rng(1)
    x = rng.normal(size=n)
    return _values(NAMED[0], n).assign(x=x, failed=rng.binomial(1, 0.8, n), faults=rng.poisson(np.exp(1 + 0.3 * x)))


def _jobs(table, options, script):
    folder = TemporaryDirectory()  # removed once the jobs, which refer to it, are gone
    table().to_csv(Path(folder.name, "values.csv"), index=False, float_format="%.7g")

    def python(*arguments):
        return subprocess.check_output([sys.executable, "-W", "ignore", *arguments], cwd=folder.name)

    def ours():
        return _loglik(json.loads(python("-m", "thetahat", "fit", "values.csv", "--json", *shlex.split(options))))

    return ours, lambda: float(python("-c", f"import pandas\nd = pandas.read_csv('values.csv')\n{script}"))


def _loglik(result):
    """That of one fit, the sum over groups, or the highest in a ranking."""
    fits = result if isinstance(result, list) else [result]
    return (sum if "group" in fits[0] else max)(fit["loglik"] for fit in fits)


def rows():
    """The rows of this area."""
    return [command_row(NAMED[0], n) for n in (200, 1_000_000)] + [
        Row(
            f"new process: thetahat fit, {job}, CSV of {n:,} rows",
            f"pandas and {peer}",
            2,
            partial(_jobs, partial(_parts, n), options, script),
        )
        for job, (options, peer, script, sizes) in FEATURES.items()
        for n in sizes
    ]
