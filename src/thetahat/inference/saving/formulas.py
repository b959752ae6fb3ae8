"""Which formulas a file may hold. A formula is code, so only arithmetic and known transforms pass."""

import ast
from collections.abc import Collection

import numpy as np

from thetahat.errors import DataError
from thetahat.models.formulas.formula import factors_of, syntax_tree
from thetahat.models.formulas.transforms import MOST_COLUMNS

# fmt: off
ONE_ARGUMENT = frozenset({
    "log", "log2", "log10", "log1p", "exp", "exp2", "exp10", "sqrt", "sin", "cos", "offset", "I", "Q",
    *(f"np.{name}" for name in (
        "log", "log2", "log10", "log1p", "exp", "exp2", "expm1", "sqrt", "cbrt", "square", "reciprocal", "abs",
        "absolute", "sign", "floor", "ceil", "rint", "sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh",
        "tanh", "arcsinh", "arccosh", "arctanh", "radians", "deg2rad",
    )),
})
# A further argument would be NumPy's `out`, which writes into a column.
ARGUMENTS = dict.fromkeys(ONE_ARGUMENT, 1) | {
    "np.maximum": 2, "np.minimum": 2, "np.power": 2, "np.hypot": 2, "np.arctan2": 2, "np.where": 3, "np.clip": 3,
}
CONTRASTS = frozenset({
    "Treatment", "Sum", "Helmert", "Diff", "Poly",
    *(f"contr.{name}" for name in ("treatment", "sum", "helmert", "diff", "poly", "SAS")),
})
# fmt: on
BASES = frozenset({"bs", "cr", "cs", "cc", "poly"})
TRANSFORMS = BASES | CONTRASTS | {"C", "center", "scale", "standardize"}
CONSTANTS = CONTRASTS | {"pi", "np.pi", "np.e", "np.inf"}
LONGEST = 10_000  # characters in one expression
OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.BitAnd, ast.BitOr)


def require_safe(expression: str, variables: Collection[str]) -> None:
    """Refuse an expression that holds anything but columns, numbers, labels, arithmetic and known transforms."""
    columns = {*variables, *(f"`{name}`" for name in variables)}
    try:
        culprit = expression if len(expression) > LONGEST else _unsafe(syntax_tree(expression), columns)
    except (SyntaxError, ValueError, IndexError):
        culprit = expression
    if culprit is not None:
        raise DataError(
            f"The formula term {expression!r:.200} holds {culprit!r:.80}, but a saved fit may hold only columns, "
            "arithmetic and known transforms, since loading must not run code. Compute that term as a column of the "
            "data, and fit again."
        )


def _unsafe(node: ast.expr, columns: Collection[str], listed: bool = False) -> str | None:
    """The first part of an expression that is not allowed. Lists and text may stand only where `listed`."""
    parts: list[ast.expr] | None = None
    if isinstance(node, ast.Constant):
        # formulaic pastes a call's text between quotes in the code that it runs.
        text = (
            isinstance(node.value, str) and listed and node.value.isprintable() and not set(node.value) & set("\"'\\")
        )
        parts = [] if text or node.value is None or isinstance(node.value, int | float) else None
    elif isinstance(node, ast.Name | ast.Attribute):
        parts = [] if ast.unparse(node) in CONSTANTS or (isinstance(node, ast.Name) and node.id in columns) else None
    elif isinstance(node, ast.List | ast.Tuple) and listed:
        parts = node.elts
    elif isinstance(node, ast.UnaryOp):
        parts, listed = [node.operand], False
    elif isinstance(node, ast.BinOp) and isinstance(node.op, OPERATORS) and not _is_huge(node):
        parts, listed = [node.left, node.right], False
    elif isinstance(node, ast.Compare):
        parts, listed = [node.left, *node.comparators], True
    elif isinstance(node, ast.Call) and _is_known(node):
        parts = [*node.args, *(keyword.value for keyword in node.keywords)]
        listed = ast.unparse(node.func) in TRANSFORMS | {"Q"}
    if parts is None:
        return ast.unparse(node)
    return next((found for part in parts if (found := _unsafe(part, columns, listed)) is not None), None)


def _is_huge(node: ast.BinOp) -> bool:
    """Whether a power could be one of Python's whole numbers with millions of digits."""
    if not isinstance(node.op, ast.Pow):
        return False
    nested = any(isinstance(part, ast.Pow) for side in (node.left, node.right) for part in ast.walk(side))
    numbers = [part.value for part in ast.walk(node.right) if isinstance(part, ast.Constant)]
    whole = np.prod([min(abs(number), 10**6) + 1.0 for number in numbers if isinstance(number, int)])
    return bool(whole > 1000) or (nested and not _reads_column(node.left) and not _reads_column(node.right))


def _reads_column(node: ast.expr) -> bool:
    """Whether the value is certainly an array or a float, with no whole number of unlimited size."""
    if isinstance(node, ast.BinOp):
        return _reads_column(node.left) or _reads_column(node.right)
    if isinstance(node, ast.Call):
        return ast.unparse(node.func) not in ("I", "offset") or any(map(_reads_column, node.args))
    return isinstance(node, ast.Name) or (isinstance(node, ast.UnaryOp) and _reads_column(node.operand))


def _is_known(call: ast.Call) -> bool:
    name = ast.unparse(call.func)
    if name in ARGUMENTS:
        return len(call.args) == ARGUMENTS[name] and not call.keywords
    sizes = [*call.args[1:2], *(keyword.value for keyword in call.keywords if keyword.arg in ("df", "degree"))]
    narrow = all(isinstance(size, ast.Constant) and (size.value or 0) in range(MOST_COLUMNS) for size in sizes)
    public = all(keyword.arg and not keyword.arg.startswith("_") for keyword in call.keywords)
    return name in TRANSFORMS and public and (name not in BASES or (narrow and len(call.args) <= 2))


def require_safe_formula(formula: str, variables: Collection[str]) -> None:
    """`require_safe` for each piece of Python in a formula's text, which a user may fit again."""
    for factor in factors_of(formula):
        if factor.method == "python":
            require_safe(factor.text, variables)
