"""`thetahat sample` and `thetahat predict`: uses of a saved fit."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import thetahat
from thetahat.cli.inputs import opened
from thetahat.cli.models import family, numbers, with_values
from thetahat.cli.output import as_asked, as_json, print_columns, print_csv
from thetahat.cli.results import asked_quantities, estimate_record
from thetahat.errors import DataError
from thetahat.inference.fit import Fit

MOST_DRAWS = 10_000_000
DEFAULT_DRAWS = 10
DEFAULT_QUANTILES = (0.05, 0.5, 0.95)


def sample(arguments: Namespace) -> None:
    """Print random values, one to a line."""
    n = DEFAULT_DRAWS if arguments.n is None else arguments.n
    if n > MOST_DRAWS:
        raise DataError(f"-n is {n:,}; the limit is {MOST_DRAWS:,}. Run the command again with another --seed.")
    if arguments.file is not None and arguments.n is not None:
        raise DataError("With a file of rows, one value is drawn for each. Leave out -n.")
    values = np.asarray(_draw(arguments, n))
    if arguments.json:
        print(as_json(values))
    elif values.ndim > 1:
        print_csv({f"value_{i}": column for i, column in enumerate(values.T, 1)})
    else:
        print_csv({"value": np.ravel(values)}, header=arguments.csv or values.dtype.kind not in "iuf")


def _draw(arguments: Namespace, n: int) -> Any:
    path = Path(arguments.fit)
    if not (path.is_file() or path.suffix.lower() == ".json"):
        model = with_values(family(arguments.fit), numbers(arguments.fix, "--fix")).run()
        if holes := [f"{name}=VALUE" for name in model.parameters if name not in model.given]:
            raise DataError(f"{model.name} needs a value for each parameter. Add --fix {' '.join(holes)}.")
        if arguments.file is not None:
            raise DataError("A file of rows goes with a saved regression. For a family, give -n.")
        return model.sample(n, seed=arguments.seed)
    if arguments.fix:
        raise DataError("--fix goes with a family's name. A saved fit has its own values.")
    fit = _load(arguments)
    if arguments.file is None:
        return fit.dist.sample(n, seed=arguments.seed)
    with opened(arguments, whole=True) as data:
        dist = fit.predict(data.value) if _by_row(fit) else fit.dist
        varies = _by_row(fit) and any(np.ndim(value) for value in dist.given.values())
        return dist.sample(None if varies else len(data.value), seed=arguments.seed)


def _by_row(fit: Fit) -> list[str]:
    """The parameters that come from a formula or a column."""
    return [name for name, value in fit.model.given.items() if isinstance(value, str)]


def _load(arguments: Namespace) -> Fit:
    fit = thetahat.load(arguments.fit)
    if fit.model is None:
        raise DataError(f"{arguments.fit} holds estimates but no distribution. Save a fit of a family.")
    if arguments.file is None and (needs := _by_row(fit)):
        raise DataError(f"In this fit, {', '.join(needs)} depends on columns. Name a file of new rows after the fit.")
    return fit


def predict(arguments: Namespace) -> None:
    """Print the mean, quantiles and risks: with their intervals, or for each row of a file."""
    fit = _load(arguments)
    if not (arguments.quantile or arguments.exceed):
        arguments.quantile = DEFAULT_QUANTILES
    if arguments.file is None:
        estimates = [("mean", fit.mean()), *asked_quantities(fit, arguments)]
        rows = [estimate_record(name, e.value, e.se, *e.confint(arguments.level, "wald_link")) for name, e in estimates]
        print(as_asked(rows, arguments))
        return
    with opened(arguments, whole=True) as data:
        table = data.value
        used = dict.fromkeys(name for design in fit.designs.values() for name in design.variables)
        mean = fit.mean(table)
        results = {"mean": mean.value}
        results["mean_low"], results["mean_high"] = mean.confint(arguments.level, "wald_link")
        results |= dict(asked_quantities(fit.predict(table), arguments))  # a distribution, so no errors are computed
        texts = table.with_labels([name for design in fit.designs.values() for name in design.text_columns], True)
        columns = {f"{name}_input" if name in results else name: texts.column(name) for name in used} | results
    print_columns({name: np.broadcast_to(values, len(table)) for name, values in columns.items()}, arguments)
