"""Numbers, arrays and labels as strict JSON, which has no infinity, no NaN and only text for keys."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from thetahat.aliases import Array
from thetahat.errors import DataError, require_choice
from thetahat.families.domains import Domain
from thetahat.numerics.covariance import Covariance

MOST_WRITTEN_OUT = 1000  # estimates whose covariance is a full matrix in the file, as any version can read it
_SPECIAL = {"inf": np.inf, "-inf": -np.inf, None: np.nan}


def expect(value: Any, kind: Any) -> Any:
    """A value from a file, which must be of this type."""
    if not isinstance(value, kind):
        raise ValueError(f"{value!r:.60} has the wrong type")
    return value


def write_numbers(values: Any) -> Any:
    """A number or nested lists, with "inf", "-inf" and null."""
    array = np.asarray(values, float)
    plain = array.astype(object)
    plain[array == np.inf], plain[array == -np.inf], plain[np.isnan(array)] = _SPECIAL
    return plain.tolist()


def read_numbers(stored: Any) -> Any:
    """The inverse of `write_numbers`: a float or an array."""
    if isinstance(stored, list):
        return np.array([read_numbers(entry) for entry in stored], float)
    return float(stored) if isinstance(stored, int | float) else _SPECIAL[stored]


def write_covariance(cov: Array | Covariance) -> Any:
    """A matrix as nested lists, or the parts of a large `Covariance`."""
    if not isinstance(cov, Covariance) or len(cov) <= MOST_WRITTEN_OUT:
        return write_numbers(cov)
    root = cov.root.tocoo()
    return {
        "root": {"rows": root.row.tolist(), "columns": root.col.tolist(), "values": write_numbers(root.data)},
        "factor": write_numbers(cov.factor),
        "core": write_numbers(cov.core),
        "unknown": np.flatnonzero(cov.unknown).tolist(),
    }


def read_covariance(stored: Any, size: int) -> Array | Covariance:
    """The inverse of `write_covariance`, for this many estimates."""
    if not isinstance(stored, dict):
        if np.shape(cov := read_numbers(stored)) != (size,) * (2 if size else 1):
            raise ValueError(f"cov has shape {np.shape(cov)}, but there are {size} estimates")
        return cov.reshape(size, size)
    rows, columns = (np.array([expect(i, int) for i in stored["root"][key]], int) for key in ("rows", "columns"))
    used, columns = np.unique(columns, return_inverse=True)  # the others are zero, and would only take room
    root = scipy.sparse.csr_array((read_numbers(stored["root"]["values"]), (rows, columns)), (size, len(used)))
    factor, core = read_numbers(stored["factor"]), read_numbers(stored["core"])
    if np.shape(factor) != (size, len(core)) or core.size != len(core) ** 2:
        raise ValueError(f"the parts of cov do not have the shapes for {size} estimates")
    return Covariance(root, factor, core.reshape(len(core), len(core)), np.isin(np.arange(size), stored["unknown"]))


def write_state(value: Any) -> Any:
    """Labels and what a transform has learnt. An object's one key says what it stands for."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not np.isfinite(value):
        return {"numbers": write_numbers(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "iuf":
        return {"numbers": write_numbers(value)}
    if isinstance(value, Mapping):
        return {"pairs": [[write_state(key), write_state(entry)] for key, entry in value.items()]}
    if isinstance(value, list | np.ndarray):
        return [write_state(entry) for entry in value]
    if isinstance(value, tuple):
        return {"tuple": [write_state(entry) for entry in value]}
    raise DataError(
        f"Cannot save {value!r:.60}, a {type(value).__name__}: a label must be text, a number or a boolean. Convert "
        "the column and fit again, or pickle the fit."
    )


def read_state(stored: Any) -> Any:
    """The inverse of `write_state`."""
    if isinstance(stored, list):
        return [read_state(entry) for entry in stored]
    if not isinstance(stored, dict):
        return stored
    if "pairs" in stored:
        return {read_state(key): read_state(entry) for key, entry in stored["pairs"]}
    return tuple(map(read_state, stored["tuple"])) if "tuple" in stored else read_numbers(stored["numbers"])


def write_domain(domain: Domain) -> dict[str, Any]:
    """A range: its ends, and those of its other fields that are not the default."""
    plain = vars(Domain(domain.low, domain.high))
    changed = {field: value for field, value in vars(domain).items() if value != plain[field]}
    return {"low": write_numbers(domain.low), "high": write_numbers(domain.high), **changed}


def read_domain(stored: Any) -> Domain:
    """The inverse of `write_domain`."""
    low, high = (expect(read_numbers(stored[end]), float) for end in ("low", "high"))
    if not low < high:
        raise ValueError(f"the range from {low} to {high} is empty")
    for field in ("has_low", "has_high", "whole"):
        expect(stored.get(field, False), bool)
    require_choice("role", expect(stored.get("role", "shape"), str), ("location", "scale", "shape", "data"))
    return Domain(**stored | {"low": low, "high": high})
