"""Numbers, arrays and labels as strict JSON, which has no infinity, no NaN and only text for keys."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from thetahat.errors import DataError, require_choice
from thetahat.families.domains import Domain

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
