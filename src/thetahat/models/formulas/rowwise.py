"""The rule that a term's value in a row depends on that row alone, or on what a transform remembers.

Otherwise a prediction would depend on the rows that it is made with. Only what is known to keep the rule passes.
"""

import ast
import builtins
from functools import lru_cache

import numpy as np

from thetahat.errors import DataError, require_choice
from thetahat.models.formulas.formula import called, factors_of, syntax_tree, value_names
from thetahat.models.formulas.transforms import ELEMENTARY, REMEMBERING

# fmt: off
# Any argument of these may be a column; a name that starts with a dot is a method.
OF_ALL_ARGUMENTS = frozenset({
    *ELEMENTARY, "Q", "abs", "pow", "np.where", "np.clip", "np.select", "np.isclose", "np.column_stack",
    ".where", ".mask", ".clip", ".between", ".fillna", ".eq", ".ne", ".lt", ".le", ".gt", ".ge",
    ".add", ".sub", ".mul", ".div", ".truediv", ".floordiv", ".mod", ".pow",
})
# Only the first argument of these may be.
OF_FIRST_ARGUMENT = frozenset({
    *REMEMBERING, "C", "round", "np.round", "np.around", "np.fix", "np.sinc", "np.nan_to_num", "np.isin",
    "np.digitize", "np.interp", "np.array", "np.asarray", "np.float64", "np.int64", "np.ones_like", "np.zeros_like",
    ".abs", ".round", ".astype", ".isin", ".map", ".apply", ".replace", ".isna", ".notna", ".isnull", ".notnull",
    ".to_numpy",
})
# fmt: on
ACROSS_ROWS_OF_TEXT = ("cat", "get_dummies")
REMEMBERED_ARGUMENTS = ("knots", "lower_bound", "upper_bound", "center", "scale")


@lru_cache
def require_rowwise(formula: str, columns: tuple[str, ...], weighted: bool) -> None:
    """Refuse a term such as I(x - x.mean()) or np.cumsum(x)."""
    for tree in _trees(formula):
        # Knots worked out from a column are remembered, but they would take no account of weights.
        if (culprit := _across_rows(tree, columns, remembered=not weighted)) is not None:
            if (name := called(culprit)).isidentifier() and name != "lag" and not hasattr(builtins, name):
                require_choice("function", name, sorted(filter(str.isidentifier, OF_ALL_ARGUMENTS | OF_FIRST_ARGUMENT)))
            raise DataError(
                f"In the formula, {ast.unparse(culprit)} may depend on other rows, so a row's value would "
                "change with the rows around it. Use center(x) or scale(x), which remember the fitted rows; or write "
                "the number itself; or add the term to the data as a column."
            )


def require_no_whole_column(formula: str, columns: tuple[str, ...]) -> None:
    """For rows in partitions, refuse the transforms that learn from a column as well."""
    for tree in _trees(formula):
        learning = (node for node in ast.walk(tree) if _learns(node))
        if (culprit := next(learning, None) or _across_rows(tree, columns, remembered=False)) is not None:
            raise DataError(
                f"{ast.unparse(culprit)} depends on all the rows at once, but the data is read in partitions. Write "
                "it with fixed numbers, as in I((x - 50) / 10) or x + I(x**2), or add it as a column."
            )


def _learns(node: ast.AST) -> bool:
    return called(node) in REMEMBERING and not (called(node) == "poly" and "raw=True" in ast.unparse(node))


def _trees(formula: str) -> list[ast.expr]:
    return [syntax_tree(factor.text) for factor in factors_of(formula) if factor.method == "python"]


def _across_rows(node: ast.AST, columns: tuple[str, ...], remembered: bool) -> ast.AST | None:
    """The first part of an expression that is not known to work row by row."""

    def reads_column(part: ast.AST) -> bool:
        return any(name.id.strip("`") in columns for name in value_names(part))

    if isinstance(node, ast.Name) or not reads_column(node):
        return None
    if (operands := _operands(node, remembered)) is None or any(map(reads_column, operands[1])):
        return node
    return next(filter(None, (_across_rows(part, columns, remembered) for part in operands[0])), None)


def _operands(node: ast.AST, remembered: bool) -> tuple[list[ast.expr], list[ast.expr]] | None:
    """For an operation on each row, the operands that may vary by row and those that must not."""
    match node:
        case ast.BinOp(left, operator, right) if not isinstance(operator, ast.MatMult):
            return [left, right], []
        case ast.UnaryOp(_, operand) | ast.Attribute(operand, "values"):
            return [operand], []
        case ast.Compare(left, [operator], [right]) if not isinstance(operator, ast.In | ast.NotIn):
            return [left, right], []
        case ast.List(entries) | ast.Tuple(entries):
            return entries, []
        case ast.Subscript(ast.Attribute(text, "str"), place):
            return [text], [place]
        case ast.Subscript(basis, ast.Tuple([ast.Slice(None, None, None), place])):
            return [basis], [place]
        case ast.Call():
            return _arguments(node, remembered)
    return None


def _arguments(call: ast.Call, remembered: bool) -> tuple[list[ast.expr], list[ast.expr]] | None:
    name, keywords = called(call), call.keywords
    if remembered and name in REMEMBERING:
        keywords = [keyword for keyword in keywords if keyword.arg not in REMEMBERED_ARGUMENTS]
    arguments = [*call.args, *(keyword.value for keyword in keywords)]
    match call.func:
        case ast.Attribute(ast.Name("np"), function) if isinstance(ufunc := getattr(np, function, None), np.ufunc):
            return (arguments[: ufunc.nin], arguments[ufunc.nin :]) if ufunc.signature is None else None
        case ast.Attribute(ast.Attribute(text, "str"), method):
            return None if method in ACROSS_ROWS_OF_TEXT else ([text], arguments)
        case ast.Attribute(column, method) if not name.startswith("np.") or isinstance(column, ast.Call):
            name, arguments = f".{method}", [column, *arguments]
    if name in OF_ALL_ARGUMENTS:
        return arguments, []
    return (arguments[:1], arguments[1:]) if name in OF_FIRST_ARGUMENT else None
