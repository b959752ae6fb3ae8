"""Confidence intervals."""

from __future__ import annotations

from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.errors import DataError, require_choice
from thetahat.families.domains import Domain

if TYPE_CHECKING:
    from thetahat.inference.fit import Fit


def critical_value(level: float, side: str) -> float:
    """The normal quantile for an interval of this level."""
    require_choice("side", side, ("both", "lower", "upper"))
    if not 0 < level < 1:
        raise DataError(f"level is {level!r}, but must be between 0 and 1, such as 0.95.")
    return NormalDist().inv_cdf((1 + level) / 2 if side == "both" else level)


def wald(value: float, se: float, z: float, domain: Domain | None = None) -> tuple[float, float]:
    """The estimate plus or minus z standard errors: on the link scale, if a domain is given."""
    if domain is None or domain.link.name == "identity" or not se > 0:
        return value - z * se, value + z * se
    link = domain.link
    slope = 1 / (value - domain.low) + 1 / (domain.high - value)
    with np.errstate(all="ignore"):
        low, high = (float(link.inverse(link.forward(value) + step * se * slope)) for step in (-z, z))
    return low, high


def confint(fit: Fit, level: float, method: str, side: str) -> dict[str, Any]:
    """The intervals of every estimate."""
    require_choice("interval method", method, ("auto", "wald", "wald_link"))
    z, errors = critical_value(level, side), np.sqrt(np.diag(fit.cov))
    ends = [
        wald(v, se, z, None if method == "wald" else d)
        for v, se, d in zip(fit.vector, errors, fit.domains, strict=True)
    ]
    lows = fit.by_name([d.low if side == "upper" else e[0] for e, d in zip(ends, fit.domains, strict=True)])
    highs = fit.by_name([d.high if side == "lower" else e[1] for e, d in zip(ends, fit.domains, strict=True)])
    return {name: (lows[name], highs[name]) for name in fit.params}
