"""The functions of a formula, and the evaluation of an expression with them.

A transform such as center(x) or bs(x) learns a state from the fitted rows, and applies it to any rows.
formulaic does the arithmetic. It knows no weights, so the weighted states are worked out here.
"""

import ast
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from types import CodeType
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError
from thetahat.models.formulas.formula import CONTRASTS, called, refuse_sum_of_truths, syntax_tree, value_names

MOST_COLUMNS = 1000  # of a formula, besides those of its widest factor
MOST_LEVELS = 100_000  # of that factor
ELEMENTARY: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "exp2", "sqrt", "sin", "cos")},
    "exp10": lambda x: np.power(10.0, x),
    "I": lambda x: x,
    "offset": lambda x: x,
}
State = dict[Any, Any]


@dataclass(frozen=True)
class Labels:
    """What C(...) gives: values that are labels, and how to code them."""

    values: Any
    contrasts: Any = None
    levels: Sequence[Any] | None = None
    spans_intercept: bool = True


def _labels(values: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True) -> Labels:
    return Labels(values, contrasts, None if levels is None else list(levels), spans_intercept)


def too_wide(what: str, columns: int, most: int = MOST_COLUMNS) -> DataError:
    """The refusal of a design with too many columns."""
    return DataError(
        f"{what} makes {columns:,} columns or more; the limit is {most:,}. Use a smaller df or degree; if a "
        "column of numbers was read as labels, convert it; for one fit per label, use by=."
    )


def _formulaic(name: str) -> Callable[..., Any]:
    from formulaic.transforms import TRANSFORMS

    return TRANSFORMS[name]


def _weigh_scale(state: State, x: Array, weights: Array, arguments: Mapping[str, Any]) -> None:
    if arguments.get("center", True) is True:
        state["center"] = np.average(x, axis=0, weights=weights)
    if arguments.get("scale", arguments.get("rescale")) is True:
        deviations = x if state["center"] is None else x - state["center"]
        state["scale"] = np.sqrt(weights @ deviations**2 / (weights.sum() - state["ddof"]))


def _weigh_polynomials(state: State, x: Array, weights: Array, arguments: Mapping[str, Any]) -> None:
    """The three-term recurrence of the monic polynomials that are orthogonal under the weights."""
    if arguments["raw"]:
        return
    alpha, norms = state["alpha"], state["norms2"]
    before, current = np.zeros(len(x)), np.ones(len(x))
    norms[0] = weights.sum()
    for k in range(arguments["degree"]):
        alpha[k] = weights @ (x * current**2) / norms[k]
        beta = norms[k] / norms[k - 1] if k else 0.0
        before, current = current, (x - alpha[k]) * current - beta * before
        norms[k + 1] = weights @ current**2


def _weigh_knots(state: State, x: Array, weights: Array, arguments: Mapping[str, Any]) -> None:
    """Move the inner knots of a B-spline to the quantiles that repeated rows would have."""
    if not arguments["df"]:
        return
    if arguments["extrapolation"] != "extend":
        inside = (x >= state["lower_bound"]) & (x <= state["upper_bound"])
        x, weights = x[inside], weights[inside]
    order, inner = x.argsort(), slice(arguments["degree"] + 1, -arguments["degree"] - 1)
    reached = weights[order].cumsum()
    ranks = np.linspace(0, 1, len(state["knots"][inner]) + 2)[1:-1] * (reached[-1] - 1)
    whole, fraction = np.divmod(ranks, 1)
    below, above = x[order].take(reached.searchsorted([whole, whole + 1], side="right"), mode="clip")
    state["knots"][inner] = (below + fraction * (above - below)).tolist()


def _weigh_constraint(state: State, x: Array, weights: Array, arguments: Mapping[str, Any]) -> None:
    """A cubic spline's knots come from the distinct values, so only its centring depends on the weights."""
    if isinstance(arguments["constraints"], str):
        # formulaic centres the basis before it sets any row to zero.
        beyond = "extend" if arguments["extrapolation"] == "zero" else arguments["extrapolation"]
        free = _formulaic("cr")(x, extrapolation=beyond, _state=state | {"constraints": None})
        state["constraints"] = np.average(list(free.values()), axis=1, weights=weights)[None]


REMEMBERING = {
    **dict.fromkeys(("center", "scale", "standardize"), _weigh_scale),
    **dict.fromkeys(("cr", "cs", "cc"), _weigh_constraint),
    "poly": _weigh_polynomials,
    "bs": _weigh_knots,
}


def _arguments(name: str, call: str, *positional: Any, **named: Any) -> dict[str, Any]:
    """A transform's arguments by name. Those that ask for too many columns are refused before any is made."""
    bound = inspect.signature(_formulaic(name)).bind(*positional, **named)
    bound.apply_defaults()
    knots = bound.arguments.get("knots")
    sizes = [bound.arguments.get("df") or 0, bound.arguments.get("degree", 0), 0 if knots is None else len(knots)]
    if max(sizes) > MOST_COLUMNS:
        raise too_wide(call, max(sizes))
    return bound.arguments


def _learn(name: str, call: str, weights: Array | None, x: Any, *positional: Any, **named: Any) -> tuple[State, Any]:
    """The state that a transform takes from the fitted rows, and its values there."""
    if isinstance(x, dict):  # the columns of a spline, each of which has a state of its own
        each = {key: _learn(name, call, weights, column, *positional, **named) for key, column in x.items()}
        return {key: both[0] for key, both in each.items()}, {key: both[1] for key, both in each.items()}
    state: State = {}
    arguments = _arguments(name, call, x, *positional, **named)
    values = _formulaic(name)(x, *positional, _state=state, **named)
    if any(np.ndim(state.get(key, 0)) >= np.ndim(x) for key in ("center", "scale")):
        raise DataError(f"In {call}, the centre and the scale must be single numbers. For a column, use I(x - z).")
    if weights is None:
        return state, values
    # Weights that are shares count for as many rows as there are, since a spread or a quantile needs more than one.
    REMEMBERING[name](state, np.asarray(x, float), weights / min(weights.mean(), 1), arguments)
    return state, _formulaic(name)(x, *positional, _state=state, **named)


def _apply(name: str, state: State, x: Any, *positional: Any, **named: Any) -> Any:
    """A transform's values for a state that it has learnt."""
    if isinstance(x, dict):
        return {key: _apply(name, state[key], column, *positional, **named) for key, column in x.items()}
    values = _formulaic(name)(x, *positional, _state=(used := dict(state)), **named)
    if used.keys() != state.keys():  # it has learnt from these rows what a damaged file lacked
        raise ValueError(f"part of what {name} took from the fitted rows is missing")
    return values


@dataclass(frozen=True)
class Evaluator:
    """Evaluates expressions on some columns. `states` has each transform's state, or is filled if `learning`."""

    columns: Mapping[str, Any]
    states: dict[str, State]
    learning: bool = False
    weights: Array | None = None
    functions: Mapping[str, Callable[[Any], Any]] | None = None  # in place of those of the same name

    def __call__(self, expression: str) -> Any:
        import pandas

        truths = tuple(name for name, column in self.columns.items() if column.dtype == bool)
        code, read = _compiled(expression, tuple(self.columns), truths)
        series = {name: pandas.Series(self.columns[name], copy=False) for name in read}
        names = {
            **_functions(),
            **(self.functions or {}),
            **{name: partial(self._transform, name) for name in REMEMBERING},
            **{f"`{name}`": column for name, column in series.items()},
            "Q": series.__getitem__,
        }
        try:
            with np.errstate(all="ignore"):
                return eval(code, names)
        except DataError:
            raise
        except Exception as error:  # an expression is the user's own code
            raise DataError(f"Cannot work out the term {expression}: {type(error).__name__}: {error}") from None

    def _transform(self, name: str, call: str, *positional: Any, **named: Any) -> Any:
        if self.learning and call not in self.states:
            self.states[call], values = _learn(name, call, self.weights, *positional, **named)
            return values
        return _apply(name, self.states[call], *positional, **named)


@lru_cache
def _functions() -> dict[str, Any]:
    return {
        **ELEMENTARY,
        **{name: _formulaic(name) for name in (*CONTRASTS, "contr")},
        "C": _labels,
        "np": np,
        "pi": np.pi,
    }


@lru_cache(1024)
def _compiled(expression: str, columns: tuple[str, ...], truths: tuple[str, ...]) -> tuple[CodeType, set[str]]:
    """An expression's code, and the columns that it reads."""
    tree = syntax_tree(expression)
    refuse_sum_of_truths(tree, truths)
    calls = {node: ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    for node, text in calls.items():
        if called(node) in REMEMBERING:
            node.args.insert(0, ast.Constant(text))  # the key of its state
    read = [name for name in value_names(tree) if name.id.strip("`") in columns]
    for name in read:
        name.id = f"`{name.id.strip('`')}`"  # so that a column called "scale" hides no function
    code = compile(ast.fix_missing_locations(ast.Expression(tree)), "<formula>", "eval")
    return code, {name.id.strip("`") for name in read}
