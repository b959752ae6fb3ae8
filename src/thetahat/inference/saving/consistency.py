"""A file says several things twice. It is loaded only if they agree; each check raises a `ValueError` if not."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.data.sample import spread_rows
from thetahat.families.model import Model, univariate
from thetahat.families.multivariate.categorical import Categorical
from thetahat.families.multivariate.joint import Joint
from thetahat.inference.fit import Fit
from thetahat.numerics.covariance import Covariance

ROUNDING = 1e-9
MOST_TESTED = 500  # estimates of a compact covariance
LOOSE = 0.01  # of a correlation: an ill-conditioned fit's covariance may have few digits


def require_consistent(fit: Fit, errors: Mapping[str, Any], filled: Mapping[str, Any] | None) -> None:
    """Check a fit against the standard errors in its file, and the values there that fill its model's holes."""
    _require_estimates(fit)
    _require_covariance(fit, errors)
    if isinstance(fit.model, Model):
        _require_names(fit)
    if fit.model is not None and fit.family != fit.model.name:
        raise ValueError(f"the family is {fit.family!r:.60}, but the model is {fit.model.name}")
    if filled is not None:
        _require_filled(fit, filled)
    if (limit := fit.stored_limit) is not None and (limit.model is None or fit.status != "boundary"):
        raise ValueError("it has a limit, but is not at the boundary of a model")


def _same(one: Any, other: Any) -> bool:
    return np.shape(one) == np.shape(other) and np.allclose(one, other, rtol=ROUNDING, atol=0, equal_nan=True)


def _require_estimates(fit: Fit) -> None:
    # Least squares counts the scatter too, and the weights of a mixture count for one less than there are.
    if len(fit.vector) != len(fit.domains) or not 0 < fit.nobs < np.inf or not 0 <= fit.free <= len(fit.domains) + 1:
        raise ValueError("the estimates, their covariance and the counts do not agree")
    for name, value, domain in zip(fit.labels, fit.vector, fit.domains, strict=True):
        if value < domain.low or value > domain.high or not (np.isfinite(value) or fit.status == "boundary"):
            raise ValueError(f"{name} is {value}, but must be {domain.rule}")


def _require_covariance(fit: Fit, errors: Mapping[str, Any]) -> None:
    for name in {**fit.se, **errors}:
        if name not in errors or name not in fit.se or not _same(errors[name], fit.se[name]):
            raise ValueError(f"the standard error of {name} is not that of the covariance")
    # A variance that is only rounding error has no meaningful correlations.
    spread = np.sqrt(fit.stored_cov.diagonal())
    known = np.flatnonzero(np.isfinite(spread) & (spread > 1e-7 * np.abs(fit.vector)))
    if isinstance(cov := fit.stored_cov, Covariance):  # too large to test whole
        known = known[spread_rows(len(known), min(len(known), MOST_TESTED))] if len(known) else known
        among = np.asarray(cov.mapped(scipy.sparse.eye_array(len(cov), format="csr")[known]))
    else:
        among = cov[np.ix_(known, known)]
    correlation: Array = among / spread[known] / spread[known, None]
    symmetric = np.allclose(correlation, correlation.T, rtol=0, atol=LOOSE, equal_nan=True)
    # At a density's corner the information can be indefinite, and version 0.2.0 saved its inverse all the same.
    cornered = isinstance(fit.model, Model) and fit.model.hints.kinks
    definite = np.isfinite(correlation).all() and not cornered
    if not symmetric or (definite and np.linalg.eigvalsh(correlation).min(initial=0) < -LOOSE):
        raise ValueError("cov is not a covariance matrix")


def _require_names(fit: Fit) -> None:
    """The estimates are one number for each hole and each column of a design, and no more."""
    needed = [f"{name}.{column}" for name, design in fit.designs.items() for column in design.names]
    needed += [name for name in fit.model.parameters if name not in fit.model.given]
    if lacking := [name for name in needed if not isinstance(fit.params.get(name), float)]:
        raise ValueError(f"there is no estimate of {', '.join(lacking)}")
    if fit.free != len(needed) and not univariate(fit.model).mixture:
        raise ValueError(f"free is {fit.free}, but the model has {len(needed)} values to estimate")
    if extra := sorted(fit.params.keys() - needed):
        raise ValueError(f"the model has no place for the estimate of {', '.join(extra)}")


def _require_filled(fit: Fit, filled: Mapping[str, Any]) -> None:
    """The distribution has the estimates, but for those at an edge, where it may have a value just inside."""
    holes = {name for name in fit.model.parameters if name not in fit.model.given}
    optional = {name for name in holes if fit.model.parameters[name].role == "data"}
    # At a boundary the distribution may be of another family, which has only some of the names.
    if filled.keys() - holes or (holes - optional - filled.keys() and fit.status != "boundary"):
        raise ValueError("the values of the distribution are not those of the model's holes")
    for name, value in filled.items():
        estimate, domain = fit.params.get(name, np.nan), fit.model.parameters[name]
        inside = np.all((estimate > domain.low) & (estimate < domain.high))
        if name not in optional and (inside or fit.status != "boundary") and not _same(value, estimate):
            raise ValueError(f"the estimate of {name} is not its value in the distribution")
    if isinstance(fit.model, Joint) and not isinstance(fit.model, Categorical):
        shapes = {size for value in fit.dist.given.values() for size in np.shape(value)}
        if len(shapes) > 1 or fit.params.keys() - fit.model.parameters.keys():
            raise ValueError("the estimates do not have the names and shapes of the model's parameters")
