"""A fit's estimates as a data frame."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from thetahat.inference.intervals.methods import interval, parameters

if TYPE_CHECKING:
    from thetahat.inference.fit import Fit


def table(fit: Fit) -> Any:
    """Each estimate, its error, its 95% Wald interval on the link scale and, for a coefficient, a test of 0."""
    import pandas

    coefficients = {f"{name}.{column}" for name, design in fit.designs.items() for column in design.names}
    with np.errstate(all="ignore"):
        se = np.sqrt(fit.stored_cov.diagonal())
        low, high = interval(fit, parameters(fit), se, 0.95, "wald_link", "both")
        columns = {"estimate": fit.vector, "se": se, "low": low, "high": high}
        if coefficients:
            z = np.where([name in coefficients for name in fit.labels], fit.vector / se, np.nan)
            columns |= {"z": z, "pvalue": 2 * scipy.special.ndtr(-np.abs(z))}
    return pandas.DataFrame(columns, index=pandas.Index(fit.labels, name="parameter"))
