"""What a simulation study found."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError, require_choice
from thetahat.families.model import Model
from thetahat.text import aligned, number, printable

_PRINTED = ("mean", "bias", "variance", "cramer_rao", "efficiency", "skewness", "coverage")


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Estimates from simulated samples. `truth` maps each quantity's name to its value.

    `estimates[estimator, n]` is (replicates, names), with NaN where there is no estimate. `bound`
    maps a name to the Cramer-Rao bound for one row, and `covered[n]` is 1 where a profile interval
    of this `level` held the truth.
    """

    model: Model
    truth: Mapping[str, float]
    sizes: tuple[int, ...]
    level: float
    estimates: Mapping[tuple[str, int], Array]
    targets: Mapping[str, tuple[str, ...]]  # what each estimator estimates
    bound: Mapping[str, float]
    covered: Mapping[int, Array]
    notes: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        """The quantities, in the order of the columns of `estimates`."""
        return list(self.truth)

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """The rows of `table`."""
        with np.errstate(all="ignore"):
            return [
                self._row(estimator, name, n)
                for name in self.names
                for estimator, targets in self.targets.items()
                for n in self.sizes
                if name in targets
            ]

    def _row(self, estimator: str, name: str, n: int) -> dict[str, Any]:
        place, truth = self.names.index(name), self.truth[name]
        column = self.estimates[estimator, n][:, place]
        values = column[~np.isnan(column)]
        count, hits = np.float64(len(values)), self.covered[n][:, place] if estimator == "mle" else column[:0]
        mean, endless = values.sum() / count, np.isinf(values).any()
        second, third, fourth = (((values - mean) ** power).sum() / count for power in (2, 3, 4))
        variance, bound = np.inf if endless else second * count / (count - 1), self.bound[name] / n
        figures = {
            "truth": truth,
            "mean": mean,
            "bias": mean - truth,
            "bias_se": np.sqrt(variance / count),
            "variance": variance,
            "mse": ((values - truth) ** 2).sum() / count,
            "cramer_rao": bound,
            "efficiency": bound / np.float64(variance),
            "skewness": third / second**1.5,
            "kurtosis": fourth / second**2 - 3,
            "coverage": np.nansum(hits) / np.float64(np.isfinite(hits).sum()),
        }
        labels = {"estimator": estimator, "parameter": name, "n": n}
        return {**labels, **{key: float(v) for key, v in figures.items()}, "failed": len(column) - len(values)}

    def table(self) -> Any:
        """A data frame with a row for each quantity, estimator and sample size. `kurtosis` is the excess."""
        import pandas

        return pandas.DataFrame(self.rows)

    def needed(self, name: str, margin: float, estimator: str = "mle") -> int:
        """How many rows bring the estimate within `margin` of the truth in `level` of all samples.

        It is read off between the simulated sizes, and beyond them by the square-root law.
        """
        require_choice("estimator", estimator, self.targets)
        require_choice("parameter", name, self.targets[estimator])
        if not isinstance(margin, int | float | np.number) or not 0 < margin < np.inf:
            raise DataError(f"margin is {margin!r}, but must be a number above 0.")
        columns = [self.estimates[estimator, n][:, self.names.index(name)] - self.truth[name] for n in self.sizes]
        misses = [np.where(np.isnan(column), np.inf, np.abs(column)) for column in columns]
        errors = np.array([np.quantile(miss, self.level, method="higher") for miss in misses])
        if errors[-1] > margin:
            row = self._row(estimator, name, self.sizes[-1])
            bias = row["bias"] if abs(row["bias"]) > max(0.5 * np.sqrt(row["variance"]), 4 * row["bias_se"]) else 0
            if not np.isfinite(errors[-1]) or abs(bias) > margin:
                raise DataError(
                    f"At {self.sizes[-1]:,} rows the estimates of {name} have not settled on the truth (the bias is "
                    f"{row['bias']:.3g}), so a margin of {margin:g} cannot be projected. Simulate larger sizes."
                )
            return int(np.ceil(self.sizes[-1] * ((errors[-1] - abs(bias)) / (margin - abs(bias))) ** 2))
        enough = int(np.flatnonzero(np.r_[True, errors > margin])[-1])
        if not enough or np.isinf(errors[enough - 1]):
            return self.sizes[enough] if enough else max(int(np.ceil(self.sizes[0] * (errors[0] / margin) ** 2)), 2)
        with np.errstate(all="ignore"):
            part = np.log(errors[enough - 1] / margin) / np.log(errors[enough - 1] / errors[enough])
        return int(np.ceil(self.sizes[enough - 1] ** (1 - part) * self.sizes[enough] ** part))

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """A Matplotlib figure of bias, variance, normality and coverage over the sample sizes."""
        from thetahat.display.plots import plot_study

        return plot_study(self, ax, **options)

    def __repr__(self) -> str:
        lines = [["", "estimator", "n", *(name.replace("cramer_rao", "Cramer-Rao") for name in _PRINTED), "failed"]]
        for row in self.rows:
            figures = [
                "" if np.isnan(row[key]) else number(row[key], digits=4 if key == "mean" else 3) for key in _PRINTED
            ]
            label = f"{printable(row['parameter'])} = {number(row['truth'])}"
            lines.append([label, printable(row["estimator"]), f"{row['n']:,}", *figures, str(row["failed"])])
        count = len(next(iter(self.estimates.values())))
        title = (
            f"{count:,} samples of each size from {self.model!r}; coverage of {100 * self.level:g}% profile intervals"
        )
        return "\n".join([printable(title), "", *aligned(lines), *[""] * bool(self.notes), *self.notes])

    def _repr_html_(self) -> str:
        from thetahat.display.html import table_html

        return table_html(self.table())
