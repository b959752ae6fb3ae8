"""What is said about one fit, beyond its printed summary."""

from argparse import Namespace
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from thetahat.cli.output import Record, as_text
from thetahat.cli.wording import reworded
from thetahat.display.summary import flat_estimates
from thetahat.errors import DataError
from thetahat.families.model import Model
from thetahat.inference.fit import Fit

DEFAULT_LEVEL = 0.95
GOF_TESTS = {"ks": "Kolmogorov-Smirnov", "cvm": "Cramer-von Mises", "ad": "Anderson-Darling", "chi2": "chi-squared"}


def asked_quantities(source: Fit | Model, arguments: Namespace) -> Iterator[tuple[str, Any]]:
    """Each quantile and risk that the options ask for, by name: a fit's `Estimate`, or a distribution's value."""
    for q in arguments.quantile:
        yield f"quantile {q:.12g}", source.quantile(q)
    for value in arguments.exceed:
        yield f"P(y > {value:.12g})", source.sf(value)


def estimate_record(name: str, value: float, se: float, low: float, high: float) -> Record:
    """One row of a table of estimates."""
    return {"name": name, "estimate": float(value), "se": float(se), "low": float(low), "high": float(high)}


class Result:
    """A fit with the intervals, quantiles and tests that the options ask for."""

    def __init__(self, fit: Fit, arguments: Namespace) -> None:
        self.fit, self.arguments = fit.sandwich() if arguments.sandwich else fit, arguments
        self.level, self.method = arguments.level, arguments.intervals or "wald_link"

    @cached_property
    def intervals(self) -> dict[str, Any]:
        """The parameters' confidence intervals."""
        return self.fit.confint(self.level, self.method)

    @cached_property
    def parameters(self) -> list[Record]:
        """A row for each estimate, with array parameters flattened."""
        return [estimate_record(name, *row) for name, row in flat_estimates(self.fit, self.intervals).items()]

    @cached_property
    def quantities(self) -> list[Record]:
        """A row for each quantile and each risk."""
        if self.fit.designs and (self.arguments.quantile or self.arguments.exceed):
            raise DataError(
                "A regression's quantiles differ from row to row. Write the fit with --save fit.json, then run "
                "'thetahat predict fit.json ROWS.csv' with --quantile or --exceed."
            )
        return [
            estimate_record(name, estimate.value, estimate.se, *estimate.confint(self.level, self.method))
            for name, estimate in asked_quantities(self.fit, self.arguments)
        ]

    @cached_property
    def tests(self) -> dict[str, Record]:
        """The goodness-of-fit tests, by their short names."""
        if not self.arguments.gof:
            return {}
        gof = self.fit.gof(seed=self.arguments.seed or 0)
        tests = {name: test for name in GOF_TESTS if (test := getattr(gof, name)) is not None}
        return {
            name: {"statistic": float(test.statistic), "pvalue": float(test.pvalue)} for name, test in tests.items()
        }

    def record(self) -> dict[str, Any]:
        """Everything, for JSON."""
        record = fit_record(self.fit)
        record |= {"intervals": self.intervals, "level": self.level, "interval_method": self.method}
        return record | {name: rows for name, rows in (("quantities", self.quantities), ("gof", self.tests)) if rows}

    def flat(self) -> dict[str, Any]:
        """The extra results as further cells of a table's row."""
        rows = [*self.parameters * (self.other_intervals or self.arguments.sandwich), *self.quantities]
        ends = {"estimate": "", "se": "_se", "low": "_low", "high": "_high"}
        cells = {row["name"] + suffix: row[key] for row in rows for key, suffix in ends.items()}
        return cells | {f"{name}_{key}": value for name, test in self.tests.items() for key, value in test.items()}

    @property
    def other_intervals(self) -> bool:
        """Whether the intervals asked for are not those of the printed summary."""
        return bool(self.arguments.intervals) or self.level != DEFAULT_LEVEL

    def extras(self) -> list[str]:
        """The tables that follow the printed summary."""
        tables = []
        if rows := [*self.parameters * self.other_intervals, *self.quantities]:
            tables.append(f"With {100 * self.level:.10g}% {self.method} intervals:\n{as_text(rows)}")
        if self.tests:
            rows = [{"test": GOF_TESTS[name], **test} for name, test in self.tests.items()]
            tables.append(f"Goodness of fit (a small p-value is evidence against the model):\n{as_text(rows)}")
        return tables

    def text(self) -> str:
        """The summary and the tables that follow it."""
        return "\n\n".join([reworded(str(self.fit)), *self.extras()])


def fit_record(fit: Fit) -> dict[str, Any]:
    """What every fit has, for JSON."""
    names = ("family", "params", "se", "loglik", "aic", "aicc", "bic", "nobs", "status", "method")
    return {name: getattr(fit, name) for name in names} | {"notes": list(map(reworded, fit.notes))}
