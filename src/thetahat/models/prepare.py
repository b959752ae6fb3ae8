"""From the arguments of `fit` to a checked sample and the designs of its formulas."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.data.alignment import RowIndex, require_aligned
from thetahat.data.arrays import Place, as_vector, by_position, is_missing, list_places, require_rows, through
from thetahat.data.censored import Censored, as_censored
from thetahat.data.sample import Sample
from thetahat.data.scanning import Scan, all_whole, scan
from thetahat.data.table import Table, require_table, resolve
from thetahat.errors import DataError, NoRows, require_choice
from thetahat.families.composite import Wrapper
from thetahat.families.hints import At
from thetahat.families.model import Model, is_formula
from thetahat.kernels.runners.threads import spread
from thetahat.models.formulas.design import Design, build_design, response_values
from thetahat.models.formulas.factors import read_columns
from thetahat.models.formulas.formula import variables
from thetahat.models.formulas.rowwise import require_rowwise
from thetahat.models.formulas.terms import require_narrow
from thetahat.models.formulas.transforms import MOST_COLUMNS

WORTH_THREADS = 100_000  # cells
WITHIN_LIMITS = "a truncated value must be above its lower limit and not above its upper one"


@dataclass(frozen=True)
class Prepared:
    """A model and its data. `kept` holds the input's rows that are in the sample, or is None for all of them."""

    model: Model
    sample: Sample
    designs: dict[str, Design]
    kept: Array | None
    dropped: int  # rows left out for a missing value
    table: Table | None
    response: str = "y"  # what to call the values
    index: RowIndex = None  # of the input's rows


@dataclass(frozen=True)
class Computed:
    """A response that is an expression of columns, as the formula of that one term."""

    formula: str


def _locations(model: Model) -> list[str]:
    """What "y ~ x" regresses: one parameter, or one for each component of a mixture."""
    while isinstance(model, Wrapper):
        model = model.inner
    if not model.mixture:
        return [model.regressand] if model.regressand else []
    return [f"{name}_{j}" for j, part in enumerate(model.children, 1) for name in _locations(part)]


def split_formula(y: Any, model: Model, table: Table | None) -> tuple[Any, Model]:
    """Move the right side of "y ~ x" onto the model's location, and leave the response."""
    if not is_formula(y) or (table is not None and y in table.names):
        return y, model
    response, _, terms = y.partition("~")
    names = _locations(model)
    if not names and model.pinned:
        raise DataError(f"{model.name} has only the ends of its support, which cannot have a formula such as {y!r}.")
    if not names:
        example = f"{next(iter(model.parameters))}={'~' + terms!r}"
        raise DataError(f"{model.name} has no location or scale for {y!r}. Put the formula on a parameter: {example}.")
    if taken := [name for name in names if name in model.given]:
        raise DataError(f"The formula {y!r} regresses {taken[0]}, but {model!r} already sets it. Keep one of the two.")
    model = model(**dict.fromkeys(names, "~" + terms))
    response, table = response.strip(), require_table(table, y)
    if response.strip("`") in table.names or response.isidentifier() or not response:
        return response.strip("`"), model
    return Computed(f"~ 0 + I({response})"), model


def row_arguments(y: Any, model: Any, data: Any, weights: Any) -> dict[str, Any]:
    """The arguments of a fit that may have a value for each row, by name."""
    parts = y.arguments if isinstance(y, Censored) else {"y": y}
    return {**parts, "data": data, "weights": weights, **(model.given if isinstance(model, Model) else {})}


def prepare(
    y: Any,
    model: Model,
    table: Table | None,
    weights: Any = None,
    missing: str = "raise",
    designs: Mapping[str, Design] | None = None,
    weight_kind: str = "frequency",
) -> Prepared:
    """Gather and check everything that has a value for each row. `designs` are those of a larger input."""
    require_choice("missing=", missing, ("raise", "drop"))
    response, index = _response_name(y), require_aligned(row_arguments(y, model, table, weights))
    y, model = split_formula(y, model, table)
    place = by_position if table is None else table.place
    formulas = {name: value for name, value in model.given.items() if is_formula(value)}
    repeated = weights is not None and weight_kind == "frequency"
    terms = _formula_columns(list(formulas.values()), y, table, repeated)
    columns, labels = _gather(y, model, table, weights)
    size = len(columns["y"])
    others = {**{labels[key]: column for key, column in columns.items() if key != "y"}, **terms}
    for label, column in others.items():
        if len(column) != size:
            raise DataError(f"{label} has {len(column):,} rows and {labels['y']} has {size:,}; they must be as many.")
    if not size:
        raise NoRows(f"{labels['y']} has no values, so there is nothing to fit.")
    scanned = scan(columns["y"])
    if scanned.checksum is None and "upper" not in columns:
        columns["y"] = columns["y"].copy()
    if np.isnan(scanned.low):
        others = {labels["y"]: columns["y"], **others}
    if isinstance(y, Censored) and not y.open_end and "upper" in columns and missing == "raise":
        _require_both_ends(columns["y"], columns["upper"], place)
    kept, dropped = complete_rows(others, columns.get("weights"), missing, place)
    if kept is not None:
        columns, place = {key: column[kept] for key, column in columns.items()}, through(place, kept)
    repeats = columns["weights"] if repeated else None
    if isinstance(y, Computed):
        columns["y"] = response_values(y.formula, require_table(table, response), kept, repeats)
    if kept is not None or isinstance(y, Computed):
        scanned = scan(columns["y"])
    _check_parameters(model, columns, place)
    if "upper" in columns:
        _check_ranges(model, columns, labels["y"], place, scanned)
    else:
        _check_values(model, columns, labels["y"], place, scanned)
    designs = dict(designs or {})
    for name, formula in formulas.items():
        source = require_table(table, formula)
        if name in designs:
            encoded, offset = designs[name].encode(source, kept)
            columns[f"design:{name}"] = designs[name].coordinates(encoded)
        else:
            designs[name], columns[f"design:{name}"], offset = build_design(formula, source, kept, repeats)
        if offset is not None:
            columns[f"offset:{name}"] = offset
    _require_one_wide_factor(designs)
    sample = Sample(columns, None, None if "upper" in columns else scanned)
    return Prepared(model, sample, designs, kept, dropped, table, response, index)


def _require_one_wide_factor(designs: Mapping[str, Design]) -> None:
    """Only one block of the Hessian can be diagonal, so the other formulas count among the widest one's columns."""
    if (levels := max((design.levels for design in designs.values()), default=0)) > MOST_COLUMNS:
        formulas = ", ".join(design.formula for design in designs.values())
        require_narrow(formulas, sum(len(design.names) for design in designs.values()), levels)


def _formula_columns(formulas: list[str], y: Any, table: Table | None, repeated: bool) -> dict[str, Array]:
    """The columns that the formulas and a computed response read, by what to call them in a message."""
    columns: dict[str, Array] = {}
    for formula in [y.formula, *formulas] if isinstance(y, Computed) else formulas:
        source = require_table(table, formula)
        names = variables(formula, source)
        # No new row has a response, so that may look at the other rows, unless they should be weighted.
        if repeated or formula in formulas:
            require_rowwise(formula, tuple(names), repeated)
        columns |= {f"Column {name!r}": source.column(name) for name in names}
    return columns


def _response_name(y: Any) -> str:
    if isinstance(y, Censored):
        y = next(iter(y.arguments.values()))
    name = y.partition("~")[0].strip() if isinstance(y, str) else getattr(y, "name", None)
    return name if name and isinstance(name, str) else "y"


def _gather(y: Any, model: Model, table: Table | None, weights: Any) -> tuple[dict[str, Array], dict[str, str]]:
    """The sample's columns, and what to call each in a message."""
    labels = {"y": f"Column {y!r}" if isinstance(y, str) else "y", "upper": "The upper end"}
    if isinstance(y, Computed):  # its values wait until it is known which rows are fitted
        source = require_table(table, y.formula)
        columns = {"y": np.zeros(read_columns(source, variables(y.formula, source), None)[1])}
    elif (censored := as_censored(y)) is None:
        columns = {"y": np.ascontiguousarray(resolve(y, table, "y"))}
    else:
        lower, upper = censored.bounds(table)
        columns = {"y": lower} if np.array_equal(lower, upper) else {"y": lower, "upper": upper}
    sources = {"weights": weights} if weights is not None else {}
    for name, domain in model.parameters.items():
        value = model.given.get(name)
        if domain.role == "data" and (value is None or is_formula(value)):
            raise DataError(f"{model.name} cannot estimate {name}. Give it as a number, an array or a column name.")
        if isinstance(value, np.ndarray) or (isinstance(value, str) and not is_formula(value)):
            sources[f"given:{name}"] = value
    for key, value in sources.items():
        labels[key] = f"Column {value!r}" if isinstance(value, str) else key.removeprefix("given:")
        columns[key] = np.array(
            resolve(value, table, labels[key]) if isinstance(value, str) else as_vector(value, labels[key])
        )
    return columns, labels


def _require_both_ends(lower: Array, upper: Array, place: Place) -> None:
    """A range with one end is most often open, and to leave it out would bias the fit."""
    if len(rows := np.flatnonzero(np.isnan(lower) != np.isnan(upper))):
        raise DataError(
            f"One end of the range is missing (NaN) in {list_places(rows, place)}. If an empty end means that the "
            "range is open, fill it with -inf (lower) or inf (upper). Leaving such rows out would bias the fit."
        )


def complete_rows(
    columns: dict[str, Array], weights: Array | None, missing: str, place: Place
) -> tuple[Array | None, int]:
    """The rows to keep, or None for all, and how many lack a value. Rows of weight zero are left out too."""
    if not columns:
        return None, 0
    if wide := [label for label, column in columns.items() if column.ndim > 1 and column.shape[1:] != (1,)]:
        raise DataError(f"{wide[0]} has shape {columns[wide[0]].shape}, but must have one value for each row.")
    unused: Any = False
    each = list(columns.values())
    checked = spread(is_missing, each) if len(each) * len(each[0]) > WORTH_THREADS else map(is_missing, each)
    for label, absent in zip(columns, checked, strict=True):
        if absent.any():
            if missing == "raise":
                raise DataError(
                    f"{label} is missing (NaN) in {list_places(np.flatnonzero(absent), place)}. Fill in the values, "
                    "or leave those rows out with missing='drop'."
                )
            unused = unused | absent.ravel()
    dropped = int(np.sum(unused))
    if weights is not None:
        valid = unused | ((weights >= 0) & (weights < np.inf))
        require_rows(valid, weights, "The weight", "weights must be finite and not negative", place)
        unused = unused | (weights == 0)
    if np.all(unused):
        error = NoRows("Every row is missing or has a weight of zero, so there is nothing to fit.")
        error.dropped = dropped
        raise error
    return np.flatnonzero(~unused) if np.any(unused) else None, dropped


def _known(model: Model, columns: dict[str, Array]) -> dict[str, Any]:
    known = {name: value for name, value in model.given.items() if isinstance(value, float)}
    return known | {key.removeprefix("given:"): column for key, column in columns.items() if key.startswith("given:")}


def _check_parameters(model: Model, columns: dict[str, Array], place: Place) -> None:
    by_row = {name: value for name, value in _known(model, columns).items() if not isinstance(value, float)}
    for name, values in by_row.items():
        model.checked(name, values, place)
    if by_row and (conflict := model.conflict(_known(model, columns))) and np.any(conflict[0]):
        raise DataError(f"In {place(int(np.argmax(conflict[0])))} the model is not a distribution: {conflict[1]}.")


def _fixed_limits(model: Model, columns: dict[str, Array]) -> tuple[Real, Real, Real, Real]:
    """The ends of the support, then the truncation limits, where what is fixed sets them. NaN where it does not."""
    at = At(**dict.fromkeys(model.parameters, np.float64("nan")) | _known(model, columns))
    with np.errstate(all="ignore"):
        low, high = model.ends(at) if model.moving_support or model.discrete else (np.nan, np.nan)
        return low, high, *model.window(at)


def _check_values(model: Model, columns: dict[str, Array], label: str, place: Place, scanned: Scan) -> None:
    y, support = columns["y"], model.support
    if not (support.contains(scanned.low) and support.contains(scanned.high)) or (support.whole and not all_whole(y)):
        undetected = scanned.low == 0 == support.low and not support.has_low
        advice = (
            "Give a value below a detection limit as th.Censored.left"
            if undetected
            else "Correct it, or choose another family"
        )
        require_rows(support.contains(y), y, label, f"{model.name} needs {support.rule}. {advice}", place)
    if model.given:
        low, high, lower, upper = _fixed_limits(model, columns)
        if np.ndim(lower) or np.ndim(upper) or scanned.low <= lower or scanned.high > upper:
            require_rows((y > lower) & (y <= upper), y, label, WITHIN_LIMITS, place)
        if np.ndim(low) or np.ndim(high) or scanned.low <= low or scanned.high > high:
            open_end = model.hints.threshold in model.given and not model.pinned
            inside = ~((y <= low if open_end else y < low) | (y > high))
            require_rows(inside, y, label, f"that is outside the support of {model!r}", place)


def _check_ranges(model: Model, columns: dict[str, Array], label: str, place: Place, scanned: Scan) -> None:
    """Check censored rows, and open each end that lies at or beyond an end of the support."""
    lower, upper, support = columns["y"], columns["upper"], model.support
    low, high, first, last = _fixed_limits(model, columns)
    low, high = np.fmax(low, support.low), np.fmin(high, support.high)
    if not model.discrete and np.all((scanned.low > np.maximum(low, first)) & (scanned.high < np.minimum(high, last))):
        return  # every lower end is well inside, and no upper end is below its lower one
    exact = lower == upper
    require_rows(~exact | support.contains(lower), lower, label, f"{model.name} needs {support.rule}", place)
    require_rows(upper > first, upper, label, WITHIN_LIMITS, place)
    require_rows((lower < last) | (exact & (lower == last)), lower, label, WITHIN_LIMITS, place)
    outside = f"{model!r} gives that no probability"
    require_rows((upper > low) | ((upper == low) & (exact | model.discrete)), upper, "The upper end", outside, place)
    require_rows((lower < high) | (exact & (lower == high)), lower, "The lower end", outside, place)
    if model.discrete:
        holds = exact | (np.floor(upper) > lower)
        require_rows(holds, lower, "The lower end", "there is no whole number above it and up to the upper end", place)
    elif support.low == 0:
        negative = (lower < 0) & (lower > -np.inf) & (upper == np.inf)
        require_rows(~negative, lower, label, f"{model.name} needs {support.rule}", place)
    columns["y"] = np.where(~exact & (lower <= support.low - model.discrete), -np.inf, lower)
