"""The values of a formula's factors in some rows: columns of numbers, or a code for each row's label."""

import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.arrays import Place, as_floats, as_vector, require_rows
from thetahat.data.labels import encode, label_text, of_one_type
from thetahat.data.table import Table
from thetahat.errors import DataError
from thetahat.models.formulas.formula import Factor, read_as_bits, read_as_labels
from thetahat.models.formulas.transforms import Evaluator, Labels

MOST_LISTED = 20  # labels in a message


@dataclass(frozen=True)
class Numbers:
    """A factor of one or more named columns. Where they add up to one, the first is left out of the reduced factor."""

    named: Mapping[str, Array]
    spans_intercept: bool = False

    def __len__(self) -> int:
        return len(self.named)

    def columns(self, reduced: bool) -> list[tuple[str, Array]]:
        """The factor's columns, each with its name."""
        return list(self.named.items())[reduced:]


@dataclass(frozen=True)
class Coded:
    """A factor of labels: each row's place among the `levels`."""

    name: str
    levels: Sequence[Any]
    codes: Array
    contrasts: Any
    spans_intercept: bool

    def __len__(self) -> int:
        return len(self.levels)

    @property
    def has_indicators(self) -> bool:
        """Whether each of its columns marks one level, as those of treatment contrasts do."""
        if self.contrasts is None:
            return True
        from formulaic.transforms.contrasts import TreatmentContrasts

        kind = self.contrasts if inspect.isclass(self.contrasts) else type(self.contrasts)
        return issubclass(kind, TreatmentContrasts)

    def columns(self, reduced: bool) -> list[tuple[str, Array]]:
        """The factor's columns, each with its name. Those of a reduced factor are contrasts between its levels."""
        if len(self.levels) <= reduced:
            return []
        with self._coding() as contrasts:
            rows = contrasts.get_coding_matrix(self.levels, reduced).to_numpy(float).T
            names = self._names(contrasts, reduced)
        return [(name, row.take(self.codes)) for name, row in zip(names, rows, strict=True)]

    def indicators(self, reduced: bool) -> tuple[list[str], Array]:
        """For a factor that has them: their names, and which one is 1 in each row, or -1 if none is."""
        with self._coding() as contrasts:
            names = self._names(contrasts, reduced)
            kept = contrasts.get_coding_column_names(self.levels, reduced)
        base = next((code for code, level in enumerate(kept) if level != self.levels[code]), len(kept))
        codes = self.codes.astype(np.intp)
        return names, np.where(codes == base, -1, codes - (codes > base)) if reduced else codes

    def _names(self, contrasts: Any, reduced: bool) -> list[str]:
        form = contrasts.get_factor_format(self.levels, reduced)
        fields = contrasts.get_coding_column_names(self.levels, reduced)
        return [form.format(name=self.name, field=field) for field in fields]

    @contextmanager
    def _coding(self) -> Iterator[Any]:
        """The contrasts as formulaic's object, and its complaints as ours."""
        from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

        contrasts = TreatmentContrasts if self.contrasts is None else self.contrasts
        try:
            contrasts = contrasts() if inspect.isclass(contrasts) else contrasts
            yield contrasts if isinstance(contrasts, Contrasts) else CustomContrasts(contrasts)
        except (TypeError, ValueError, IndexError) as error:
            raise DataError(f"Cannot code the labels of {self.name}: {error}") from None


def read_columns(table: Table, names: Sequence[str], rows: Array | None) -> tuple[dict[str, Array], int]:
    """Some columns and rows, and how many rows that is."""
    columns = {name: table.column(name) for name in names}
    if len(lengths := {len(column) for column in columns.values()}) > 1:
        raise DataError(f"The columns {', '.join(names)} differ in length ({sorted(lengths)}); they must be as long.")
    if wide := [name for name, column in columns.items() if column.ndim > 1]:
        columns |= {name: as_vector(columns[name], f"Column {name!r}", table.place) for name in wide}
    if rows is None:
        return columns, lengths.pop() if lengths else len(table)
    return {name: column[rows] for name, column in columns.items()}, len(rows)


def typed_columns(
    formula: str, columns: Mapping[str, Array], table: Table, place: Place, fitted_as_labels: Collection[str] = ()
) -> dict[str, Any]:
    """Each of a table's columns as numbers or as a pandas `Categorical`, whatever kind of table it is."""
    import pandas

    labels = read_as_labels(formula).union(fitted_as_labels)
    typed, own_type = {}, labels | read_as_bits(formula)
    for name, values in columns.items():
        values = of_one_type(values) if name in labels else values
        if (levels := table.levels(name)) is not None:
            typed[name] = pandas.Categorical(values, levels).remove_unused_categories()
        elif values.dtype.kind in "mM":
            raise DataError(f"Column {name!r} holds dates or times. Convert it to a number of days or years.")
        elif values.dtype.kind in "OUS" and pandas.api.types.infer_dtype(values) == "string":
            typed[name] = pandas.Categorical(values)
        elif values.dtype.kind in "bS" or (values.dtype.kind in "iuf" and name in own_type):
            typed[name] = values.astype(int) if values.dtype.kind in "iu" and values.itemsize < 8 else values
        else:  # in their own type, integers would wrap round in I(x**2) or x:z, and short floats would lose digits
            numbers = _as_numbers(name, values, place)
            typed[name] = _unrounded(values, numbers) if name in own_type else numbers
    return typed


def _as_numbers(name: str, values: Array, place: Place) -> Array:
    try:
        return as_floats(values, f"Column {name!r}", place)
    except DataError as error:
        mixed = any(isinstance(value, str) for value in values)
        raise DataError(f"{error}{f' If the column holds labels, write C({name}).' * mixed}") from None


def _unrounded(values: Array, numbers: Array) -> Array:
    """Objects that are `numbers`, in a type that keeps truth values, and the digits of long identifiers."""
    import pandas

    if pandas.api.types.infer_dtype(values) in ("boolean", "integer"):
        return pandas.Series(values).infer_objects().to_numpy()
    exact = list(map(_exact, values, numbers.tolist()))
    return numbers if all(isinstance(number, float) for number in exact) else np.array(exact, object)


def _exact(value: Any, number: float) -> Any:
    if isinstance(value, int | np.integer | Decimal) and abs(number) >= 2**53 and value == round(value):
        return int(value)
    return value if isinstance(value, Decimal) and Decimal(repr(number)) != value else number


def factor_values(
    factor: Factor, evaluator: Evaluator, size: int, place: Place, categories: Mapping[str, Sequence[Any]] | None
) -> Numbers | Coded:
    """A factor in the evaluator's rows. `categories` has the levels of each factor of labels, once they are fitted."""
    name, values = factor.text, evaluator.columns[factor.text] if factor.method == "lookup" else evaluator(factor.text)
    column = name if factor.method == "lookup" else name.removeprefix("C(").rstrip(")").partition(",")[0].strip("`")
    subject = f"Column {column!r}" if column in evaluator.columns else f"The term {name}"
    holds_labels = isinstance(values, Labels) or _is_text(values)
    if holds_labels if categories is None else name in categories:
        labels = values if isinstance(values, Labels) else Labels(values)
        return _coded(name, labels, None if categories is None else categories[name], size, subject, place)
    return _numbers(name, values, size, subject, place)


def _is_text(values: Any) -> bool:
    return hasattr(values, "dtype") and values.dtype.kind in "OUS" and values.ndim == 1


def _numbers(name: str, values: Any, size: int, subject: str, place: Place) -> Numbers:
    metadata = getattr(values, "__formulaic_metadata__", None)
    if isinstance(values, dict):
        named = {f"{name}[{field}]": column for field, column in values.items()}
    elif np.ndim(values) == 2:
        matrix = np.asarray(values)
        fields = getattr(metadata, "column_names", None) or range(matrix.shape[1])
        named = {f"{name}[{field}]": column for field, column in zip(fields, matrix.T, strict=True)}
    elif _is_text(values) and size and isinstance(first := np.asarray(values)[0], str):
        raise DataError(f"{subject} holds labels such as {str(first)!r}, but was fitted as numbers.")
    else:
        named = {name: values}
    columns = {key: _require_column(as_floats(column, subject, place), size, subject) for key, column in named.items()}
    return Numbers(columns, getattr(metadata, "spans_intercept", False))


def _require_column(values: Array, size: int, subject: str) -> Array:
    if values.shape != (size,):
        raise DataError(f"{subject} has shape {values.shape}, but must have one value for each of the {size:,} rows.")
    return values


def _coded(name: str, labels: Labels, levels: Sequence[Any] | None, size: int, subject: str, place: Place) -> Coded:
    import pandas

    if isinstance(getattr(labels.values, "dtype", None), pandas.CategoricalDtype):
        ordered = pandas.Categorical(labels.values).remove_unused_categories()
        seen, codes = ordered.categories.tolist(), ordered.codes
    else:
        seen, codes = encode(of_one_type(np.asarray(labels.values)))
    if (missing := _require_column(codes, size, subject) < 0).any():
        raise DataError(f"{subject} is missing in {place(int(missing.argmax()))}. Give every row a label.")
    known = "its levels are" if levels is None else "the fit has seen only"
    if levels is None and labels.levels is None:
        levels = seen
    else:
        levels = list(labels.levels if levels is None else levels)  # type: ignore[arg-type]
        # A label is its text, so 101 in a table of numbers is "101" in a table of text.
        places = {key: code for code, level in enumerate(levels) for key in (label_text(level), level)}
        found = np.array([places.get(label, places.get(label_text(label), -1)) for label in seen], int)[codes]
        if (found < 0).any():
            listed = ", ".join(map(str, levels[:MOST_LISTED])) + ", ..." * (len(levels) > MOST_LISTED)
            require_rows(found >= 0, np.fromiter(seen, object)[codes], subject, f"{known} {listed}", place)
        codes = found
    return Coded(name, levels, codes, labels.contrasts, labels.spans_intercept)
