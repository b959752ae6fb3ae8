"""The result of `fit` with `by=` or `axis=`: a mapping from label to `Fit`, with tables for all the groups."""

from __future__ import annotations

import copy
from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.aliases import Array
from thetahat.api.groups.batch import Results
from thetahat.data.arrays import as_floats, show
from thetahat.errors import DataError, Error
from thetahat.inference.fit import Fit
from thetahat.text import aligned, counted, number, printable

if TYPE_CHECKING:
    import pandas

SHOWN = 20  # groups that are printed
STATUSES = np.array(["failed", "converged", "boundary"], object)
FAILED, CONVERGED, BOUNDARY = range(3)


class Groups(Mapping[Any, Fit]):
    """One fit for each group, by label; with several columns of labels, by a tuple of them.

    Looking up a group that has no estimate raises the error that it would raise alone. `items()`
    and `values()` pass those groups by, `failed` holds their errors, and `table()` has a row for every group.
    """

    def __init__(self, labels: Mapping[str, Array], results: Results, shape: tuple[int, ...] | None = None) -> None:
        self._labels, self._batches, self._singles = labels, results.batches, results.singles
        self._count = len(next(iter(labels.values())))
        self._shape = shape or (self._count,)
        self._made: dict[int, Fit | Error] = dict(results.singles)
        self.notes = results.notes()

    @cached_property
    def _keys(self) -> list[Any]:
        parts = [_as_list(values) for values in self._labels.values()]
        return parts[0] if len(parts) == 1 else list(zip(*parts, strict=True))

    @cached_property
    def _numbers(self) -> dict[Any, int]:
        return {key: group for group, key in enumerate(self._keys)}

    @cached_property
    def _seats(self) -> Array:
        """The batch of each group, and its place there."""
        seats = np.zeros((2, self._count), int)
        for index, batch in enumerate(self._batches):
            seats[0, batch.groups], seats[1, batch.groups] = index, np.arange(len(batch.groups))
        return seats

    def _outcome(self, group: int) -> Fit | Error:
        if group not in self._made:
            index, member = self._seats[:, group].tolist()
            self._made[group] = self._batches[index].fit(member)
        return self._made[group]

    def __getitem__(self, label: Any) -> Fit:
        if isinstance(outcome := self._outcome(self._numbers[label]), Error):
            error = copy.copy(outcome)
            error.__notes__ = [f"This is why the group {label!r} has no estimate. fitted() holds those that have one."]
            raise error
        return outcome

    def __contains__(self, label: object) -> bool:
        return label in self._numbers

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys)

    def __len__(self) -> int:
        return self._count

    def __eq__(self, other: object) -> bool:
        return self is other

    @cached_property
    def _errors(self) -> dict[int, Error]:
        return {group: outcome for group, outcome in sorted(self._singles.items()) if isinstance(outcome, Error)}

    @property
    def failed(self) -> dict[Any, Error]:
        """The error of each group that has no estimate."""
        return {self._keys[group]: error for group, error in self._errors.items()}

    def fitted(self) -> dict[Any, Fit]:
        """The fit of each group that has an estimate."""
        return {key: self[key] for group, key in enumerate(self._keys) if group not in self._errors}

    def items(self) -> ItemsView[Any, Fit]:
        """The label and the fit of each group that has an estimate, so that one that failed stops no loop."""
        return self.fitted().items()

    def values(self) -> ValuesView[Fit]:
        """The fit of each group that has an estimate."""
        return self.fitted().values()

    @cached_property
    def _summary(self) -> tuple[dict[str, Array], Array]:
        """For each name its estimates and errors, (2, groups); then the status, nobs, loglik and free count."""
        estimates: dict[str, Array] = {}
        totals = np.full((4, self._count), np.nan)

        def record(groups: Any, name: str, values: Any, errors: Any) -> None:
            if name not in estimates:
                estimates[name] = np.full((2, self._count), np.nan)
            estimates[name][:, groups] = values, errors

        for batch in self._batches:
            variances = np.diagonal(batch.cov, axis1=1, axis2=2)
            errors = np.sqrt(np.where(variances >= 0, variances, np.nan))
            for j, name in enumerate(batch.names):
                record(batch.groups, name, batch.values[:, j], errors[:, j])
            status = np.where(batch.converged, CONVERGED, BOUNDARY)
            totals[:, batch.groups] = np.broadcast_arrays(status, batch.nobs, batch.loglik, batch.free)
        for group, fit in sorted(self._singles.items()):
            if isinstance(fit, Error):
                totals[:, group] = FAILED, np.nan, np.nan, np.nan
                continue
            totals[:, group] = CONVERGED if fit.status == "converged" else BOUNDARY, fit.nobs, fit.loglik, fit.free
            for name, value in fit.params.items():
                for index in np.ndindex(np.shape(value)):
                    entry = f"{name}{list(index)}" if index else name
                    record(group, entry, np.asarray(value)[index], np.asarray(fit.se[name])[index])
        return estimates, totals

    @property
    def params(self) -> dict[str, Array]:
        """Each estimate for all the groups, NaN where there is none. With `axis=`, in the shape of the grid."""
        return {name: both[0].reshape(self._shape).copy() for name, both in self._summary[0].items()}

    @property
    def se(self) -> dict[str, Array]:
        """The standard errors, arranged like `params`."""
        return {name: both[1].reshape(self._shape).copy() for name, both in self._summary[0].items()}

    def _frame(self, columns: dict[str, Array], reasons: Mapping[int, Error], repeats: int = 1) -> pandas.DataFrame:
        import pandas

        texts = np.full(self._count, "", object)
        texts[list(reasons)] = [str(error) for error in reasons.values()]
        columns = {**columns, "reason": texts.repeat(repeats)}
        labels = {f"{name}_group" if name in columns else name: v.repeat(repeats) for name, v in self._labels.items()}
        return pandas.DataFrame(labels | columns)

    def table(self) -> pandas.DataFrame:
        """A row for each group: its labels, status, estimates with their errors, and the reason if it failed."""
        estimates, (status, nobs, loglik, free) = self._summary
        columns = {"status": STATUSES[status.astype(int)], "nobs": nobs if (nobs % 1).any() else nobs.astype(int)}
        for name, (values, errors) in estimates.items():
            columns |= {name: values, f"{name}_se": errors}
        return self._frame(columns | {"loglik": loglik, "aic": 2 * free - 2 * loglik}, self._errors)

    def quantile(self, q: Any, at: Any = None) -> pandas.DataFrame:
        """A row for each group and each of `q`: the quantile and its standard error, by the delta method.

        `at` is a table of one row, for a regression.
        """
        levels = np.ravel(as_floats(q, "q"))
        if len(wrong := levels[~((levels > 0) & (levels < 1))]):
            raise DataError(f"q is {show(wrong[0])}, but a quantile needs a probability between 0 and 1.")
        values, errors = np.full((2, self._count, len(levels)), np.nan)
        reasons, left = dict(self._errors), np.ones(self._count, bool)
        left[list(reasons)] = False
        with np.errstate(all="ignore"):
            for batch in self._batches if at is None else ():
                for peaks in batch.peaks:
                    groups = batch.groups[peaks.members]
                    (values[groups], errors[groups]), left[groups] = peaks.quantile(levels), False
        for group in np.flatnonzero(left).tolist():
            try:
                values[group], errors[group] = _quantiles(self[self._keys[group]], levels, at)
            except Error as error:
                reasons[group] = error
        if left.any() and len(reasons) == self._count:
            raise reasons[int(left.argmax())]
        columns = {"q": np.tile(levels, self._count), "quantile": values.ravel(), "se": errors.ravel()}
        return self._frame(columns, reasons, len(levels))

    def plot(self, ax: Any = None, name: str | None = None) -> Any:
        """A Matplotlib figure of each group's estimates with their errors, or of those of one parameter."""
        from thetahat.display.plots import plot_groups

        return plot_groups(self, ax, name)

    def report(self, path: Any) -> None:
        """Write one self-contained HTML page about the groups."""
        from thetahat.display.report import write_report

        write_report(self, path)

    def _repr_html_(self) -> str:
        """The table that a notebook shows."""
        from thetahat.display.html import table_html

        return table_html(self.table())

    def __repr__(self) -> str:
        estimates, (status, nobs, _, _) = self._summary
        totals = np.bincount(status.astype(int), minlength=len(STATUSES))
        counts = [f"{totals[code]:,} {STATUSES[code]}" for code in (CONVERGED, BOUNDARY, FAILED) if totals[code]]
        rows = [[printable(", ".join(self._labels)), "status", "nobs", *(printable(f"{n} (se)") for n in estimates)]]
        for group, key in enumerate(self._keys[:SHOWN]):
            cells = [f"{number(*both[:, group])} ({both[1, group]:.3g})" for both in estimates.values()]
            cells = [f"{nobs[group]:,.10g}", *cells] if status[group] != FAILED else [""] * (1 + len(cells))
            rows.append([printable(_text(key)), STATUSES[int(status[group])], *cells])
        lines = [f"{counted(self._count, 'group')}: {', '.join(counts)}", "", *aligned(rows)]
        if self._count > SHOWN:
            lines.append(f"... and {self._count - SHOWN:,} more; table() has them all.")
        failures = [printable(f"{_text(key)}: {error}") for key, error in list(self.failed.items())[:5]]
        return "\n".join([*lines, *[""] * bool(failures or self.notes), *self.notes, *failures])


def _as_list(labels: Array) -> list[Any]:
    if labels.dtype.kind not in "mM" or labels.dtype == "M8[D]":
        return labels.tolist()
    import pandas

    return pandas.Index(labels).tolist()  # NumPy would give a time in nanoseconds as an integer


def _text(key: Any) -> str:
    return ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def _quantiles(fit: Fit, levels: Array, at: Any) -> tuple[Array, Array]:
    estimates = [fit.quantile(float(level), at) for level in levels]
    if any(np.size(estimate.value) != 1 for estimate in estimates):
        raise DataError("These quantiles differ from row to row. Give at= a table of one row.")
    return np.ravel([estimate.value for estimate in estimates]), np.ravel([estimate.se for estimate in estimates])
