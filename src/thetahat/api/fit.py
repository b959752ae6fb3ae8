"""`fit`: the one call that takes data and a model to a result."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from thetahat.data.alignment import is_dask
from thetahat.data.censored import Censored
from thetahat.data.table import Table, as_table
from thetahat.errors import DataError
from thetahat.families.model import Model
from thetahat.families.registry import FAMILIES, as_model
from thetahat.inference.fit import Fit
from thetahat.inference.origin import Options
from thetahat.inference.pipeline import fit_prepared
from thetahat.models.prepare import Prepared, prepare

if TYPE_CHECKING:
    from thetahat.api.groups.result import Groups


class FitOptions(TypedDict, total=False):
    """The arguments of `fit` that leave the type of its result alone."""

    data: Any
    weights: Any
    weight_kind: str
    prior: Any
    method: str
    solver: str
    start: Mapping[str, float] | None
    missing: str
    seed: int


@overload
def fit(y: Any, model: Any, *, by: None = None, axis: None = None, **options: Unpack[FitOptions]) -> Fit: ...
@overload
def fit(y: Any, model: Any, *, axis: int, by: None = None, **options: Unpack[FitOptions]) -> Groups: ...
@overload
def fit(y: Any, model: Any, *, by: object, axis: None = None, **options: Unpack[FitOptions]) -> Groups: ...
def fit(
    y: Any,
    model: Any,
    *,
    data: Any = None,
    weights: Any = None,
    weight_kind: str = "frequency",
    prior: Any = None,
    by: Any = None,
    axis: int | None = None,
    method: str = "mle",
    solver: str = "auto",
    start: Mapping[str, float] | None = None,
    missing: str = "raise",
    seed: int = 0,
) -> Fit | Groups:
    """Estimate a model's holes from data, or say why no estimate exists.

    Args:
        y: values, a column name in `data`, a formula such as "y ~ x", or `Censored` rows.
        model: a family's name, or a model such as `th.Weibull(shape=2)`.
        data: a pandas, Polars or PyArrow table, a dict of columns, a path or glob, or a Dask data frame.
        weights: an array or a column name. A weight of 3 is three copies of the row.
        weight_kind: "frequency", or "sampling" for survey weights, which get sandwich errors.
        prior: a distribution for each of some parameters, for the posterior mode; or "firth".
        by: labels, or columns of them, for one fit per group.
        axis: for an array of many series, the axis along which each runs; one fit per series.
        method: "mle", "moments", "l_moments", "least_squares", "spacings", "huber" or "bisquare".
        solver: "auto", "closed_form", "newton", "bfgs", "gradient", "em" or "grid".
        start: values from which to start, for some or all parameters.
        missing: "raise" names the rows that lack a value; "drop" leaves them out.
        seed: for whatever is random, such as a mixture's starts.

    Returns:
        A `Fit`; with `by` or `axis`, a mapping from label to `Fit`.

    Raises:
        DataError: the input breaks a rule.
        NoMaximum: no estimate exists.
        NotIdentified: the data cannot tell some parameters apart.
        NotConverged: the solver gave up.
    """
    options = Options(weight_kind, prior, method, solver, start, seed)
    if by is None and axis is None:
        return fit_one(y, model, data, weights, missing, options)
    if by is not None and axis is not None:
        raise DataError("by= and axis= are two ways to say what the groups are. Keep one of them.")
    from thetahat.api.groups import fitting as grouped

    if axis is None:
        return grouped.fit_by(y, model, open_any(y, data, model, by), weights, missing, options, by)
    return grouped.fit_along(y, model, data, weights, missing, options, axis)


def fit_one(y: Any, model: Any, data: Any, weights: Any, missing: str, options: Options) -> Fit:
    """One fit to all the rows."""
    if not is_multivariate(model):
        return fit_prepared(prepare_any(y, model, data, weights, missing, options.weight_kind), options)
    from thetahat.inference.multivariate import fit_multivariate

    if is_partitioned(y, data := open_any(y, data)):
        from thetahat.partitioned.sample import needs_all_rows

        raise needs_all_rows("A multivariate or categorical fit")
    return fit_multivariate(y, model, data, weights, missing, options)


def is_multivariate(model: Any) -> bool:
    """Whether a name, class or model describes rows or labels. The usual ones are told without an import."""
    if isinstance(model, Model) or (isinstance(model, str) and model in FAMILIES):
        return False
    from thetahat.families.multivariate.catalogue import as_joint

    return as_joint(model) is not None


def prepare_any(
    y: Any, model: Any, data: Any = None, weights: Any = None, missing: str = "raise", weight_kind: str = "frequency"
) -> Prepared:
    """A checked sample, from input that is in memory or in partitions."""
    model = as_model(model)
    data = open_any(y, data, model)
    if not is_partitioned(y, data):
        return prepare(y, model, data, weights, missing, weight_kind=weight_kind)
    from thetahat.partitioned.preparing import prepare_partitioned

    return prepare_partitioned(y, model, data, weights, missing)


def open_any(y: Any, data: Any, model: Any = None, by: Any = None) -> Any:
    """`data` as None, a `Table`, or a source of partitions if it is large files or a Dask collection."""
    if isinstance(data, str | os.PathLike) or type(data).__module__.startswith(("dask", "thetahat.data.partitions")):
        from thetahat.data.partitions.sources import open_data

        data = open_data(data)
    else:
        data = as_table(data)
    if hasattr(data, "for_fit"):  # a file leaves open whether 07 is a number or a label
        return data.for_fit([y, *getattr(model, "given", {}).values()], by)
    return data


def is_partitioned(y: Any, opened: Any) -> bool:
    """Whether the rows are in partitions, given what `open_any` made of `data`."""
    if opened is not None and not isinstance(opened, Table):
        return True
    if "dask" not in sys.modules:
        return False
    parts = y.arguments.values() if isinstance(y, Censored) else [y]
    return any(map(is_dask, parts))
