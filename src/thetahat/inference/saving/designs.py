"""A regression's encoding in a file."""

import ast
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from thetahat.data.arrays import by_position
from thetahat.errors import DataError
from thetahat.inference.saving.formulas import require_safe, require_safe_formula
from thetahat.inference.saving.values import expect, read_state, write_state
from thetahat.models.formulas.design import Design
from thetahat.models.formulas.formula import Factor, called, factors_of, parse, read_as_bits, syntax_tree
from thetahat.models.formulas.terms import Term
from thetahat.models.formulas.transforms import MOST_COLUMNS, REMEMBERING, State

# What exp10 means in a file. One that does not say was saved by 0.2.0, whose coefficients are those of x ** 10.
EXP10, TENTH_POWER = "10 ** x", "x ** 10"
STATE_KEYS = (
    "center",
    "scale",
    "ddof",
    "alpha",
    "norms2",
    "knots",
    "lower_bound",
    "upper_bound",
    "constraints",
    "cyclic",
)


def write_design(design: Design) -> dict[str, Any]:
    """What is needed to encode new rows as the fitted ones were."""
    stored = {
        "formula": design.formula,
        "variables": list(design.variables),
        "terms": [
            {
                "factors": [list(factor) for factor in term.factors],
                "parts": [
                    {"scale": term.scale, "reduced": {factor.text: reduced for factor, reduced in part}}
                    for part in term.parts
                ],
                "columns": list(columns),
            }
            for term, columns in zip(design.terms, design.columns, strict=True)
        ],
        "transforms": {call: write_state(state) for call, state in design.states.items()},
        "factors": {factor.text: _written_kind(design, factor) for factor in factors_of(design.formula)},
    }
    if _uses_exp10(design.formula):
        stored["exp10"] = TENTH_POWER if design.functions else EXP10
    try:
        read_design(stored)  # a file that could not be loaded is never written
    except (ValueError, TypeError) as error:
        raise DataError(f"Cannot save the formula {design.formula!r}. {error}") from None
    return stored


def _written_kind(design: Design, factor: Factor) -> dict[str, Any]:
    if factor.text not in design.categories:
        return {"kind": "numerical"}
    return {"kind": "categorical", "categories": write_state(list(design.categories[factor.text]))}


def read_design(stored: Any) -> Design:
    """The inverse of `write_design`. Its terms are checked before any is evaluated."""
    formula = expect(stored["formula"], str)
    names = tuple(expect(name, str) for name in expect(stored["variables"], list))
    require_safe_formula(formula, names)
    terms = tuple(_read_term(term, names) for term in expect(stored["terms"], list))
    if _texts(term.factors for term in terms) != _texts(parse(formula)):
        raise ValueError(f"the terms of the design are not those of the formula {formula!r:.200}")
    if not all(name in formula for name in names):
        raise ValueError(f"the variables of the design are not those of the formula {formula!r:.200}")
    if (exp10 := stored.get("exp10", TENTH_POWER)) not in (EXP10, TENTH_POWER):
        raise ValueError(f"exp10 cannot mean {exp10!r:.60}")
    design = Design(
        formula,
        names,
        terms,
        tuple(tuple(expect(name, str) for name in expect(term["columns"], list)) for term in stored["terms"]),
        {name: _read_levels(kind) for name, kind in stored["factors"].items() if kind["kind"] != "numerical"},
        _read_states(stored["transforms"], _calls(formula, REMEMBERING)),
        np.empty(0),
        functions={"exp10": _tenth_power} if exp10 == TENTH_POWER and _uses_exp10(formula) else {},
    )
    _require_its_columns(design)
    return design


def _texts(terms: Iterable[Sequence[Factor]]) -> set[frozenset[str]]:
    return {frozenset(factor.text for factor in term) for term in terms}


def _tenth_power(x: Any) -> Any:
    return np.power(x, 10)


def _calls(formula: str, functions: Collection[str]) -> list[str]:
    trees = [syntax_tree(factor.text) for factor in factors_of(formula) if factor.method == "python"]
    return [ast.unparse(node) for tree in trees for node in ast.walk(tree) if called(node) in functions]


def _uses_exp10(formula: str) -> bool:
    return bool(_calls(formula, ["exp10"]))


def _read_term(stored: Any, names: Sequence[str]) -> Term:
    factors = [Factor(expect(text, str), expect(method, str)) for text, method in stored["factors"]]
    for factor in factors:
        if factor.method != "lookup" or factor.text not in names:
            require_safe(factor.text, names)
    own = {factor.text: factor for factor in factors if factor.method != "literal"}
    parts = [
        tuple((own[text], expect(reduced, bool)) for text, reduced in part["reduced"].items())
        for part in expect(stored["parts"], list)
    ]
    scales = {float(expect(part["scale"], int | float)) for part in stored["parts"]} or {1.0}
    # 0.2.0 multiplied by a term's number once for each part that it merged.
    number = math.prod(float(factor.text) for factor in factors if factor.method == "literal")
    if len(scales) > 1 or (parts and not scales <= {number ** (2**merges) for merges in range(len(own) + 1)}):
        raise ValueError(f"the term {':'.join(own)} cannot have the scale {max(scales)}")
    return Term(tuple(factors), tuple(parts), scales.pop())


def _read_levels(stored: Any) -> list[Any]:
    levels = expect(read_state(stored["categories"]), list)
    if stored["kind"] != "categorical" or None in levels or len(set(levels)) < len(levels):
        raise ValueError(f"{stored!r:.200} does not describe a factor of distinct labels")
    return levels


def _read_states(transforms: Mapping[str, Any], calls: Sequence[str]) -> dict[str, State]:
    states = {}
    for call in calls:
        stored = transforms[call] if call in transforms or "`" not in call else _unquoted(transforms, call, calls)
        states[call] = expect(read_state(stored), dict)
        _require_sound(call, states[call])
    return states


def _unquoted(transforms: Mapping[str, Any], call: str, calls: Sequence[str]) -> Any:
    """The state of a call with a quoted name, which 0.2.0 wrote as an identifier, at times with a random ending."""
    pattern = "".join(
        re.escape(re.sub(r"\W|^(?=\d)", "_", piece)) + "(_[a-z]{10})?" if quoted % 2 else re.escape(piece)
        for quoted, piece in enumerate(call.split("`"))
    )
    states = [state for key, state in transforms.items() if key not in calls and re.fullmatch(pattern, key)]
    if not states or any(state != states[0] for state in states):
        raise ValueError(f"it does not say what {call} took from the fitted rows")
    return states[0]


def _require_sound(call: str, state: State) -> None:
    """Refuse a state that no rows could have given."""
    for key, value in state.items():
        if isinstance(key, int):  # a column of a spline inside the call
            _require_sound(call, value)
        elif key not in STATE_KEYS:
            raise ValueError(f"{call} has no {key!r:.60}")
        elif value is not None or key not in ("center", "scale", "constraints"):
            numbers = np.array(list(value.values()) if isinstance(value, dict) else value)
            sound = numbers.dtype.kind in "biuf" and np.isfinite(numbers).all()
            if key == "knots":
                ends = (state["lower_bound"], state["upper_bound"])
                sound = sound and len(numbers) <= 3 * MOST_COLUMNS and (numbers[0], numbers[-1]) == ends
            if not sound or (key == "norms2" and (numbers <= 0).any()) or (key == "scale" and not numbers.all()):
                raise ValueError(f"{key} cannot be {value!r:.80} in {call}")


def _require_its_columns(design: Design) -> None:
    """Encode no rows at all, which shows whether the labels and the transforms give the columns that are named."""
    if len(set(design.names)) < len(design.names):
        raise ValueError("two columns have the same name")
    bits = read_as_bits(design.formula)
    try:
        found = design.evaluated(
            {name: np.empty(0, int if name in bits else float) for name in design.variables}, 0, by_position
        )
    except DataError as error:
        raise ValueError(str(error).removesuffix(".")) from None
    for made, named in zip(found, design.columns, strict=True):
        # 0.2.0 made no column for a label that starts with two underscores.
        expected = [name for name in made if name in named or not re.search(r"\[(\w\.)?__", name)]
        if list(named) not in (expected, [f"`{name}`" for name in expected]):
            raise ValueError(f"a term has the columns {list(named)!r:.200}, but its factors give {list(made)!r:.200}")
