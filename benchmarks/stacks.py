"""Hold random stacks of features to the rules of any fit: python benchmarks/stacks.py [--stacks 2000] [--first SEED].

Each rule is a function of a `Trial` that returns what is wrong, or nothing.
"""

import argparse
import tempfile
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from stack_cases import COSTLY, USERS, Stack, make_stack

import thetahat as th
from thetahat.models.formulas import terms

SAME_HEIGHT = 1e-5  # in log-likelihood
SAME_ESTIMATE = 0.01  # in standard errors


@dataclass
class Trial:
    """A stack, and its plain fit or the error that stands for one."""

    stack: Stack
    fit: th.Fit | th.Error
    rng: np.random.Generator
    folder: Path

    @property
    def frame(self):
        return pd.DataFrame(self.stack.table)

    @property
    def repeats(self):
        """The row numbers, each as often as its weight says."""
        return np.arange(len(self.frame)).repeat(self.stack.table.get("w", 1))

    def height(self, dist):
        """The log-likelihood of the rows, by the distribution's own method."""
        rows, values = self.repeats, self.stack.values()
        dist = dist.replaced({name: value[rows] if np.ndim(value) else value for name, value in dist.given.items()})
        if isinstance(values, th.Censored):
            return dist.loglik(th.Censored(*(end[rows] for end in values.arguments.values())))
        return dist.loglik(values[rows])


def attempt(stack, **changes):
    """A stack's fit, or the error that says why there is none."""
    try:
        return th.fit(stack.y, stack.model, **{"data": stack.table, "weights": stack.weights} | changes)
    except th.Error as error:
        return error


def _brief(fit):
    return f"{type(fit).__name__}: {fit}"[:200] if isinstance(fit, th.Error) else f"{fit.status} {fit.loglik:.6f}"


def differs(fit, other):
    """How two results that should be the same are not."""
    if isinstance(fit, th.Error) or isinstance(other, th.Error):
        same = isinstance(fit, th.Error) and isinstance(other, th.Error)
    else:
        same = abs(fit.loglik - other.loglik) < SAME_HEIGHT * (1 if fit.status == "converged" else 100)
        se = np.sqrt(fit.cov.diagonal())
        unique = not fit.model.hints.kinks  # a median can lie anywhere between two values
        if same and unique and fit.status == other.status == "converged" and np.isfinite(se).all():
            same = fit.labels == other.labels and (np.abs(fit.vector - other.vector) <= SAME_ESTIMATE * se).all()
            same = same and np.allclose(se, np.sqrt(other.cov.diagonal()), rtol=SAME_ESTIMATE)
    return None if same else f"{_brief(other)}, where the plain fit is {_brief(fit)}"


def data_is_accepted(trial):
    """The rows were drawn from the model, so they break none of its rules."""
    return _brief(trial.fit) if isinstance(trial.fit, th.DataError) else None


def loglik_is_that_of_dist(trial):
    """The reported log-likelihood is the fitted distribution's."""
    fit = trial.fit
    slack = SAME_HEIGHT if fit.status == "converged" else 2e-3  # an edge with no family is only approached
    if not abs((own := trial.height(fit.dist)) - fit.loglik) < slack:
        return f"{_brief(fit)}, but dist has {own}"


def no_lower_than_the_truth(trial):
    """A maximum is at least as high as any other point."""
    if (truth := trial.height(trial.stack.distribution())) > trial.fit.loglik + SAME_HEIGHT:
        return f"{_brief(trial.fit)}, but the truth has {truth}"


def weight_equals_repeats(trial):
    """A weight of 3 is three copies of the row."""
    if trial.stack.weights:
        return differs(trial.fit, attempt(trial.stack, data=trial.frame.iloc[trial.repeats], weights=None))


def codes_equal_columns(trial):
    """A factor that is kept as codes, as one with many levels is, gives the fit of its columns."""
    if "+ g" in repr(trial.stack.model):
        with patch.object(terms, "MANY_LEVELS", 1):
            return differs(trial.fit, attempt(trial.stack))


def flat_prior_equals_none(trial):
    """A prior that is all but flat leaves a peak where it is."""
    fit = trial.fit
    names = [name for name, value in fit.params.items() if abs(value) < 1e3 and not name.startswith("weight_")]
    if fit.status == "converged" and names and np.abs(fit.vector).max() < 1e4:
        prior = {str(trial.rng.choice(names)): th.Normal(mu=0, sigma=1e7)}
        return differs(fit, attempt(trial.stack, prior=prior))


def _written(frame, folder, kind):
    """The rows as another kind of table, as a file, or as files and partitions that are never in memory together."""
    if kind in ("pandas", "polars", "arrow"):
        import polars
        import pyarrow

        return {"pandas": pd.DataFrame, "polars": polars.from_pandas, "arrow": pyarrow.table}[kind](frame)
    if kind == "dask":
        import dask.dataframe

        return dask.dataframe.from_pandas(frame, npartitions=3)
    suffix, _, streamed = kind.partition(" ")
    write = {"csv": pd.DataFrame.to_csv, "parquet": pd.DataFrame.to_parquet}[suffix]
    (folder := folder / "rows").mkdir()
    for part, rows in enumerate(np.array_split(np.arange(len(frame)), 3 if streamed else 1)):
        write(frame.iloc[rows], folder / f"{part}.{suffix}", index=False)
    return folder if streamed else folder / f"0.{suffix}"


def any_table_gives_the_same(trial):
    """The kind of table, file or partitions makes no difference."""
    kinds = ["pandas", "polars", "arrow", "csv", "parquet", "csv streamed", "parquet streamed", "dask"]
    kind = str(trial.rng.choice(kinds))
    fault = differs(trial.fit, attempt(trial.stack, data=_written(trial.frame, trial.folder, kind)))
    return fault and f"{kind}: {fault}"


def group_equals_plain(trial):
    """A group's fit is that of its rows alone, wherever they stand among the others."""
    frame = trial.frame
    other = frame.sample(frac=0.8, random_state=trial.rng)
    both = pd.concat([frame.assign(part="own"), other.assign(part="other")]).sort_index(kind="stable")
    groups = attempt(trial.stack, data=both, by="part")
    return differs(trial.fit, groups if isinstance(groups, th.Error) else groups.failed.get("own") or groups["own"])


def _predicted(fit, frame):
    return fit.predict(frame).cdf(np.clip(frame["y"].to_numpy(), -1e3, 1e3))


def loaded_equals_saved(trial):
    """A fit comes back from its file whole."""
    fit, path = trial.fit, trial.folder / "fit.json"
    fit.save(path)
    loaded = th.load(path, family=USERS)
    for name in ("vector", "cov", "loglik", "nobs"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(fit, name))
    np.testing.assert_allclose(_predicted(loaded, trial.frame), _predicted(fit, trial.frame), atol=1e-9)


def rows_are_predicted_alone(trial):
    """A row's prediction is its fitted distribution, whatever other rows come with it."""
    frame, rows = trial.frame, trial.rng.permutation(len(trial.frame))[:3]
    fitted = trial.fit.dist.cdf(np.clip(frame["y"].to_numpy(), -1e3, 1e3))
    np.testing.assert_allclose(_predicted(trial.fit, frame), fitted, atol=1e-6)
    np.testing.assert_allclose(_predicted(trial.fit, frame.iloc[rows]), fitted[rows], atol=1e-6)


def _methods(trial):
    """The calls that are quick, and those that take a search, many refits or a figure."""
    fit, at, name = trial.fit, trial.frame[:2], trial.fit.labels[-1]
    quick = [
        *(fit.__str__, fit._repr_html_, fit.table, fit.score, fit.information, fit.residuals, fit.sandwich),
        lambda: (fit.se, fit.aicc, fit.bic, fit.history, fit.confint(method="wald_link")),
        lambda: fit.quantile(0.9, at=at),
        lambda: fit.sf(2.0, at=at),
        lambda: fit.mean(at=at),
        lambda: fit.derive(lambda p: 2 * p[name]),
        lambda: fit.responsibilities(trial.stack.y, at=trial.frame),
        lambda: fit.dist.sample(3, seed=0),
        lambda: fit.predict(at).to_scipy().cdf(2.0),
    ]
    slow = [
        *(fit.confint, fit.debiased, fit.plot),
        lambda: fit.information("expected"),
        lambda: fit.profile(name),
        lambda: fit.quantile(0.9, at=at[:1]).confint(),
        lambda: fit.bootstrap(3),
        lambda: fit.bootstrap(3, "nonparametric"),
        lambda: fit.gof(3),
    ]
    # These take thousands of likelihoods, or of refits, so they are kept for small models.
    rare = [fit.posterior, lambda: fit.report(trial.folder / "a.html"), lambda: fit.animate(trial.folder / "a.gif")]
    return quick, slow + rare * (fit.free < 3 and not any(name in fit.family for name in COSTLY))


def every_method_answers(trial):
    """Each method of `Fit` gives a result or raises `th.Error`. One of the slow ones is drawn for each stack."""
    quick, slow = _methods(trial)
    for method in [*quick, slow[trial.rng.integers(len(slow))]]:
        try:
            method()
        except th.Error:
            continue


FOR_ANY_RESULT = [
    data_is_accepted,
    weight_equals_repeats,
    any_table_gives_the_same,
    group_equals_plain,
    codes_equal_columns,
]
FOR_A_FIT = [
    loglik_is_that_of_dist,
    no_lower_than_the_truth,
    flat_prior_equals_none,
    loaded_equals_saved,
    rows_are_predicted_alone,
    every_method_answers,
]


def _broken(rule, trial):
    try:
        return rule(trial)
    except Exception as error:
        where = traceback.extract_tb(error.__traceback__)[-1]
        return f"{type(error).__name__} in {Path(where.filename).name}:{where.lineno}: {' '.join(str(error).split())}"


def check(seed):
    """One stack's outcome, and the rules that it breaks."""
    with warnings.catch_warnings(), tempfile.TemporaryDirectory() as folder:
        warnings.filterwarnings("error", "(overflow|invalid value|divide by zero) enc", RuntimeWarning)
        stack = make_stack(seed)
        fit, faults = attempt(stack), []
        for place, rule in enumerate(FOR_ANY_RESULT + FOR_A_FIT * isinstance(fit, th.Fit)):
            if fault := _broken(rule, Trial(stack, fit, np.random.default_rng([seed, place]), Path(folder))):
                faults.append(f"seed {seed}, {stack.model!r}, {', '.join(stack.words)}: {rule.__name__}: {fault:.400}")
    return getattr(fit, "status", type(fit).__name__), faults


def _guarded(seed):
    try:
        return check(seed)
    except Exception as error:
        return "exception", [f"seed {seed}: {error!r}"]


def main():
    """Print each broken rule, then the counts."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stacks", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    outcomes, broken = Counter(), 0
    with ProcessPoolExecutor(args.jobs) as pool:
        for outcome, faults in pool.map(_guarded, range(args.first, args.first + args.stacks), chunksize=5):
            outcomes[outcome] += 1
            broken += bool(faults)
            for fault in faults:
                print(fault, flush=True)
    print(f"\n{broken} of {args.stacks:,} stacks broke a rule. Outcomes: {dict(outcomes.most_common())}")


if __name__ == "__main__":
    main()
