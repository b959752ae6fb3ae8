"""Python code that repeats a fit, for the report."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.aliases import Array
from thetahat.display.plots.observed import sample_of
from thetahat.families.distribution import Distribution
from thetahat.families.model import Model
from thetahat.inference.curves import curve_of
from thetahat.inference.fit import Fit
from thetahat.inference.origin import Options
from thetahat.objective.terms.prior_densities import spelled

if TYPE_CHECKING:
    from thetahat.api.rank import Ranking

MOST_VALUES = 1000  # that are written into the page


def _spelled(thing: object) -> str:
    """A model's repr, with "th." before each of the package's names."""
    import thetahat

    class Qualify(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.Name:
            own = node.id in dir(thetahat)
            return ast.Name("float('inf')" if node.id == "inf" else f"th.{node.id}" if own else node.id)

    if isinstance(thing, Mapping):
        return f"{{{', '.join(f'{name!r}: {_spelled(item)}' for name, item in thing.items())}}}"
    try:
        return ast.unparse(Qualify().visit(ast.parse(spelled(thing), mode="eval")))
    except SyntaxError:
        return "..."


def _names(code: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}


def _keywords(fit: Fit) -> list[str]:
    """The options that differ from their defaults."""
    options, written = fit.options, []
    for option in fields(Options):
        if (value := getattr(options, option.name)) != option.default:
            if isinstance(value, Mapping):
                value = {name: item.item() if isinstance(item, np.generic) else item for name, item in value.items()}
            written.append(f"{option.name}={_spelled(value)}")
    return written


def _table(fit: Fit, with_values: bool) -> tuple[list[str], list[str], Distribution]:
    """The lines that make `data`, the arguments that refer to it, and the model in terms of its columns."""
    sample, table, kept = sample_of(fit), fit.origin.table, fit.origin.kept
    used = sorted({name for design in fit.designs.values() for name in design.variables})
    with_values = with_values and (not used or (table is not None and fit.search("Code").problem.count == 1))
    columns: dict[str, Any] = dict.fromkeys(used)
    if with_values and table is not None:
        columns = {name: table.column(name)[slice(None) if kept is None else kept] for name in used}

    def added(name: str, key: str) -> str:
        while name in columns:
            name += "_"
        columns[name] = sample.columns[key]
        return name

    if sample.censored:
        arguments = [f"th.Censored({added('lower', 'y')!r}, {added('upper', 'upper')!r})", "data=data"]
    else:
        arguments = [repr(added(fit.origin.response, "y")), "data=data"]
    if "weights" in sample.columns:
        arguments.append(f"weights={added('weights', 'weights')!r}")
    given = {
        name: added(value if isinstance(value, str) else name.replace("truncation_", "limit_"), f"given:{name}")
        for name, value in fit.model.given.items()
        if f"given:{name}" in sample.columns
    }
    lines = [f"data = ...  # your table, with the columns {', '.join(map(repr, columns))}"]
    is_small = sample.size * len(columns) <= MOST_VALUES
    if with_values and is_small and sample.size == fit.search("Code").problem.likelihood.rows[fit.member]:
        lines = ["data = {", *(f"    {name!r}: {_listed(values)}," for name, values in columns.items()), "}"]
        for name in used:  # a declared order of the labels decides the reference level
            if table is not None and (levels := table.levels(name)) is not None:
                lines.append(f"data[{name!r}] = pandas.Categorical(data[{name!r}], {levels!r})")
    return lines, arguments, fit.model.replaced(fit.model.given | given)


def _listed(values: Array) -> str:
    items = [f"float('{v}')" if isinstance(v, float) and not np.isfinite(v) else repr(v) for v in values.tolist()]
    text = f"[{', '.join(items)}]"
    return "\n        ".join(textwrap.wrap(text, 90, break_on_hyphens=False)) if values.dtype.kind in "fiub" else text


def _program(lines: list[str]) -> str:
    imports = ["import pandas"] * any("] = pandas.Categorical(" in line for line in lines)
    imports += ["import scipy.stats"] * any("scipy.stats." in line for line in lines)
    return "\n".join([*imports, "import thetahat as th", "", *lines])


def fit_code(fit: Fit) -> str:
    """Code for one fit. A small data set is written out, so that the code runs as it is."""
    near = {name: float(f"{value:.3g}") for name, value in fit.params.items() if not np.ndim(value)}
    fixed = [f"fixed={_spelled(fit.fixed)}"] if fit.fixed else []
    if fit.outcomes is None:
        lines = ["fit = th.load(path)  # the file in which this fit was saved, without its data"]
    elif curve := curve_of(fit):
        bars = ["sigma=sigma"] * curve.errors.known
        lines = [
            "# f is your curve, and x and y are your data." + " Give its bounds= too." * curve.is_bounded,
            _call("fit_curve", "f, x, y", f"start={near}", *bars, *fixed),
        ]
    elif fit.model is None:
        others = [keyword for keyword in _keywords(fit) if not keyword.startswith("start=")]
        lines = [
            "# loglik is your function; give its bounds= too.",
            _call("maximize", "loglik", f"start={near}", *fixed, *others),
        ]
    elif not isinstance(fit.model, Model):
        lines = ["# y is your data, with any weights= too.", _call("fit", "y", _spelled(fit.model), *_keywords(fit))]
    else:
        lines, (y, *arguments), model = _table(fit, with_values=True)
        if own := sorted(_names(_spelled(model)) - {"th", "float"}):
            lines.append(f"# First define {', '.join(own)}, with th.family or th.from_scipy.")
        lines.append(_call("fit", y, _spelled(model), *arguments, *_keywords(fit)))
        if fit.covariance == "sandwich" and "weight_kind" not in lines[-1]:
            lines.append("fit = fit.sandwich()  # with cluster=, if the rows were clustered")
        if fit.is_debiased:
            lines.append("fit = fit.debiased()")
    return _program([*lines, "print(fit)"])


def _call(function: str, *arguments: str, result: str = "fit") -> str:
    return f"{result} = th.{function}({', '.join(arguments)})"


def ranking_code(ranking: Ranking) -> str:
    """Code that ranks the same families."""
    lines, (y, *arguments), _ = _table(ranking[0], with_values=True)
    models = [_spelled(_table(fit, with_values=False)[2]) for fit in ranking]
    lines.append(f"families = [{', '.join(models)}]")
    options = [f"criterion={ranking.criterion!r}", *_keywords(ranking[0])]
    return _program([*lines, _call("rank", y, "families", *arguments, *options, result="ranking"), "print(ranking)"])


def groups_code(first: Fit | None, by: list[str]) -> str:
    """Code for a fit of each group, given one of the fits and the columns of labels."""
    lines, arguments = ["# y, model and data are yours."], ["y", "model", "data=data"]
    if first is not None and first.outcomes is not None and isinstance(first.model, Model):
        lines, (y, *rest), model = _table(first, with_values=False)
        lines[0] += f", {', '.join(map(repr, by))}"
        arguments = [y, _spelled(model), *rest, *_keywords(first)]
    call = _call("fit", *arguments, f"by={by[0] if len(by) == 1 else by!r}", result="groups")
    return _program([*lines, call, "print(groups.table())"])
