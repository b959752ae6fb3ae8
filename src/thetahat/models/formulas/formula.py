"""A formula's text: its terms, the columns that it reads, and the spellings that would mislead."""

import ast
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

from thetahat.data.table import Table
from thetahat.errors import DataError, require_choice

# Text is matched too, so that a backtick inside it is passed over.
QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`([^`]+)`""")
STAND_IN = re.compile(r"_quoted_(\d+)_")
CONTRASTS = frozenset({"Treatment", "Sum", "Helmert", "Diff", "Poly"})


class Factor(NamedTuple):
    """What a term multiplies: by `method`, a column's name ("lookup"), an expression ("python") or a "literal"."""

    text: str
    method: str


@lru_cache
def parse(formula: str) -> tuple[tuple[Factor, ...], ...]:
    """The terms on the right of a formula."""
    import formulaic
    from formulaic.parser.algos import tokenize

    # formulaic confuses a quoted name with others that it resembles, and `1` with the intercept, so it sees none.
    text, names = _masked(formula.partition("~")[2])
    try:
        for token in reversed(list(tokenize(text))):
            if (quoted := STAND_IN.fullmatch(token.token)) and (name := names[int(quoted[1])]).isidentifier():
                text = text[: token.source_start] + text[token.source_start :].replace(token.token, name, 1)
        terms = formulaic.Formula(text)
    except (formulaic.errors.FormulaicError, SyntaxError, RecursionError) as error:
        cause = "list the columns in place of '.'" if "`.`" in str(error) else str(error).splitlines()[0]
        raise DataError(f"Cannot read the formula {formula!r}: {_unmasked(cause, names, '{}')}") from None
    if not isinstance(terms, formulaic.SimpleFormula):
        raise DataError(
            f"The formula {formula!r} has several parts. Give each parameter a formula of its own, as in "
            "th.Normal(mu='~ x', sigma='~ g'); there are no random effects."
        )

    def restored(text: str, method: str) -> Factor:
        return Factor(_unmasked(text, names, "{}" if method == "lookup" else "`{}`"), method)

    return tuple(tuple(restored(one.expr, one.eval_method.value) for one in term.factors) for term in terms)


def _masked(text: str) -> tuple[str, list[str]]:
    """The text with a plain name in place of each quoted one, and the quoted names."""
    names = list(dict.fromkeys(filter(None, QUOTED.findall(text))))
    return QUOTED.sub(lambda match: f" _quoted_{names.index(match[1])}_ " if match[1] else match[0], text), names


def _unmasked(text: str, names: list[str], form: str) -> str:
    return STAND_IN.sub(lambda match: form.format(names[int(match[1])]), text) if names else text


def syntax_tree(expression: str) -> ast.expr:
    """An expression's tree, in which a quoted name is one name, with its backticks."""
    text, names = _masked(expression)
    tree = ast.parse(text.strip(), mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = _unmasked(node.id, names, "`{}`")
    return tree


def factors_of(formula: str) -> list[Factor]:
    """The distinct factors of a formula, but for plain numbers."""
    return list(dict.fromkeys(factor for term in parse(formula) for factor in term if factor.method != "literal"))


def called(node: ast.AST) -> str:
    """The function that a node calls, as it is written; "" if the node is no call."""
    return ast.unparse(node.func) if isinstance(node, ast.Call) else ""


def value_names(node: ast.AST, local: Collection[str] = ()) -> Iterator[ast.Name]:
    """The names that stand for values, and not for a function, a module, a contrast or a lambda's argument."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Name) and node.id not in local:
        yield node
    elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("np", "contr"):
        children = []
    elif isinstance(node, ast.Lambda):
        local = [*local, *(argument.arg for argument in node.args.args)]
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        children = [*node.args, *(keyword.value for keyword in node.keywords)]
        if node.func.id == "C":
            children[1:] = [child for child in children[1:] if ast.unparse(child) not in CONTRASTS]
        elif node.func.id == "Q" and children and isinstance(children[0], ast.Constant):
            yield ast.Name(f"`{children[0].value!s}`")
    for child in children:
        yield from value_names(child, local)


@lru_cache(1024)
def _names_in(factor: Factor) -> tuple[str, ...]:
    """The names of values in a factor. Those that can only be a column are between backticks."""
    if factor.method == "lookup":
        return (f"`{factor.text}`",)
    tree = syntax_tree(factor.text)
    for node in ast.walk(tree):
        if isinstance(node, ast.BitXor):
            raise DataError(f"In {factor.text}, ^ is Python's exclusive or. Write a power with **, as in I(x**2).")
        if called(node) in ("factor", "as.factor"):
            raise DataError(f"The formula holds {factor.text}, but there is no factor(). Write labels as in C(g).")
    return tuple(name.id for name in value_names(tree))


def variables(formula: str, table: Table) -> list[str]:
    """The columns that a formula reads."""
    written = dict.fromkeys(name for factor in factors_of(formula) for name in _names_in(factor))
    # A file's columns are found whatever their case, but only one called exactly "pi" replaces the number.
    constants = ("int", "float", "str", "bool", *(() if "pi" in list(table.names) else ("pi",)))
    names = [name.strip("`") for name in written if name not in constants]
    for name in names:
        require_choice("column", name, table.names)
    return sorted(set(names))


@lru_cache
def _names_beside(formula: str, pattern: str) -> frozenset[str]:
    """The names in those expressions of a formula that hold a pattern."""
    expressions = [one for one in factors_of(formula) if one.method == "python" and re.search(pattern, one.text)]
    return frozenset(name.strip("`") for factor in expressions for name in _names_in(factor))


def read_as_labels(formula: str) -> frozenset[str]:
    """The names inside a formula's C(...), whose values may be labels although they are numbers."""
    return _names_beside(formula, r"\bC\(")


def read_as_bits(formula: str) -> frozenset[str]:
    """The names beside an operator that needs integers or truth values."""
    return _names_beside(formula, "[&|~]|<<|>>")


def refuse_sum_of_truths(tree: ast.expr, truths: Collection[str]) -> None:
    """R counts the truth values in a + b, where NumPy asks whether either holds. `truths` are such columns."""

    def is_truth(node: ast.expr) -> bool:
        if isinstance(node, ast.BinOp):
            return is_truth(node.left) and is_truth(node.right)
        if isinstance(node, ast.UnaryOp):
            return is_truth(node.operand)
        if isinstance(node, ast.Name) or called(node) == "Q":
            return any(name.id.strip("`") in truths for name in value_names(node))
        return isinstance(node, ast.Compare) or (isinstance(node, ast.Constant) and node.value is True)

    for node in ast.walk(tree):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add) and is_truth(node):
            raise DataError(
                f"In {ast.unparse(tree)}, + joins two truth values, which in Python means 'or'. To count them, start "
                "the sum with a number, as in I(0 + a + b); for 'or', write I(a | b)."
            )
