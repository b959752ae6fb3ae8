"""The printed summary of a fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from thetahat.inference.fit import Fit


def number(value: float, se: float = np.nan) -> str:
    """A number to five digits, or to as many as its standard error warrants."""
    digits = 5
    if np.isfinite(value) and value and se > 0 and np.isfinite(se):
        digits = int(np.clip(np.log10(abs(value) / se) + 3, 5, 16))
    return f"{value:.{digits}g}"


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Rows of cells as lines, the first column to the left and the rest to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows]


def summary(fit: Fit) -> str:
    """Estimates, errors, Wald intervals, criteria and notes."""
    intervals = fit.confint(method="wald_link")
    rows = [["", "estimate", "std. error", "95% low", "95% high"]]
    for name, value in fit.params.items():
        se = fit.se[name]
        rows.append([name, number(value, se), number(se), *(number(end, se) for end in intervals[name])])
    lines = [f"{fit.family} fitted by maximum likelihood to {fit.nobs:,} rows: {fit.status}"]
    if density := getattr(fit.model, "density", ""):
        lines.append(f"density: {density}")
    lines += ["", *aligned(rows), "", f"log-likelihood {fit.loglik:.4f}   AIC {fit.aic:.2f}   BIC {fit.bic:.2f}"]
    lines.append("The intervals are Wald intervals on the link scale; confint() gives profile intervals.")
    if fit.family == "normal" and "sigma" in fit.params:
        lines.append("sigma divides by n, not n - 1.")
    return "\n".join([*lines, *fit.notes])
