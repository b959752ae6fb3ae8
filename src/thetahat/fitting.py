"""`fit`: the one call that takes data and a model to a result."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from thetahat.data.table import as_table
from thetahat.estimate.prepare import prepare
from thetahat.families.registry import as_model
from thetahat.inference.pipeline import Options, fit_prepared


def fit(
    y: Any,
    model: Any,
    *,
    data: Any = None,
    weights: Any = None,
    weight_kind: str = "frequency",
    prior: Any = None,
    by: Any = None,
    method: str = "mle",
    solver: str = "auto",
    start: Mapping[str, float] | None = None,
    missing: str = "raise",
    seed: int = 0,
) -> Any:
    """Estimate a model's holes from data, or say why no estimate exists.

    Args:
        y: values, a column name in `data`, a formula such as "y ~ x", or `Censored` rows.
        model: a family's name, or a model such as `th.Weibull(shape=2)`.
        data: a pandas, Polars or PyArrow table, a dict of columns, or a path.
        weights: an array or a column name. A weight of 3 is three copies of the row.
        weight_kind: "frequency", or "sampling" for survey weights, which get sandwich errors.
        prior: a distribution for each of some parameters, for the posterior mode; or "firth".
        by: labels, or columns of them, for one fit per group.
        method: "mle", "moments", "l_moments", "least_squares", "spacings", "huber" or "bisquare".
        solver: "auto", "closed_form", "newton", "bfgs", "gradient", "em" or "grid".
        start: values from which to start, for some or all parameters.
        missing: "raise" names the rows that lack a value; "drop" leaves them out.
        seed: for whatever is random, such as a mixture's starts.

    Returns:
        A `Fit`; with `by`, a mapping from label to `Fit`.

    Raises:
        DataError: the input breaks a rule.
        NoMaximum: no estimate exists.
        NotIdentified: the data cannot tell some parameters apart.
        NotConverged: the solver gave up.
    """
    options = Options(weight_kind, prior, method, solver, start, seed)
    return fit_prepared(prepare(y, as_model(model), as_table(data), weights, missing), options)
