"""From the options of `thetahat fit` to the one library call that they stand for."""

import re
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from thetahat.cli.calls import Call, Known, value_of
from thetahat.cli.inputs import only_column
from thetahat.cli.models import build_model, build_prior, family, number_or_name, numbers, pairs
from thetahat.data.censored import Censored
from thetahat.data.files.cells import TRUTH, is_number
from thetahat.errors import DataError
from thetahat.families.declaration import regressand_among
from thetahat.families.model import Model
from thetahat.families.registry import FAMILIES

ONE_FAMILY_ONLY = ("prior", "method", "solver", "start")
NAMED_FAMILIES_ONLY = ("fix", "link", "mixture")
RANKING_ONLY = ("criterion", "kind")


def family_names(arguments: Namespace) -> list[str]:
    """The families that are named. Unless there is just one, the command ranks."""
    names = [name for item in arguments.family for name in item.split(",")]
    used = [option for option, value in vars(arguments).items() if value not in (None, [])]
    for option in used:
        if len(names) == 1 and option in RANKING_ONLY:
            raise DataError(f"--{option} applies to a ranking. Leave it out, or leave out --family.")
        if (len(names) != 1 and option in ONE_FAMILY_ONLY) or (not names and option in NAMED_FAMILIES_ONLY):
            raise DataError(
                f"--{option} needs one --family. Run without --{option} to see which families suit the data."
            )
    for option in ("report", "scheduler") if arguments.by and len(names) != 1 else ():
        if getattr(arguments, option):
            raise DataError(f"--{option} with --by needs one --family. Name it.")
    return names


def build_request(arguments: Namespace, names: list[str], data: Known) -> Call:
    """The call of `fit` or `rank`."""
    given = {name: number_or_name(value) for name, value in pairs(arguments.fix, "--fix").items()}
    trials = number_or_name(arguments.trials)
    response, terms, regressed = _formulas(arguments, names, data.value)
    if twice := given.keys() & regressed.keys():
        raise DataError(f"{min(twice)} has both --fix and --formula. Keep one of them.")
    taken = [*given.values(), trials, arguments.weights, arguments.remark, *arguments.by]
    taken += [_coded(flag, data)[0] for flag in (arguments.event, arguments.detected) if flag]
    taken += [arguments.truncate_lower, arguments.truncate_upper]
    if formulas := " ".join(arguments.formula):
        taken += [name for name in data.value.names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", formulas, re.I)]
    y = _response(arguments, _parts(*names), response, data, taken)
    if terms and isinstance(y, str):
        y, terms = f"{response or f'`{y}`'} ~{terms}", None

    def model(name: str) -> Call:
        own = [parameter for part in _parts(name) for parameter in part.parameters]
        values = given | regressed | ({"trials": trials} if trials is not None and (names or "trials" in own) else {})
        if terms:  # a censored response cannot stand in a formula, so the formula goes on the parameter
            if (location := regressand_among(own)) is None:
                raise DataError(f'{name} has no location or scale. Name a parameter: --formula "{own[0]} ~{terms}".')
            values[location] = "~" + terms
        return build_model(name, arguments, values)

    shared = {name: getattr(arguments, name) for name in ("weights", "weight_kind", "missing", "seed")}
    if len(names) == 1:
        return Call(
            "fit",
            y,
            model(names[0]),
            data=Known("data", data.value),
            by=arguments.by[0] if len(arguments.by) == 1 else arguments.by or None,
            prior=build_prior(arguments.prior),
            method=arguments.method,
            solver=arguments.solver,
            start=numbers(arguments.start, "--start") or None,
            **shared,
        )
    models = list(map(model, names))
    wrapped = arguments.shifted or arguments.zero_inflated or arguments.truncate_lower or arguments.truncate_upper
    if not names and (wrapped or terms):
        models = _every_family(model, has_trials=trials is not None)
    return Call(
        "rank",
        y,
        data=Known("data", data.value),
        families=models or None,
        criterion=arguments.criterion,
        kind=arguments.kind,
        trials=None if models else trials,
        **shared,
    )


def _every_family(model: Callable[[str], Call], has_trials: bool) -> list[Call]:
    """The model of each family that can be shifted, inflated, truncated or regressed as the options ask."""
    from thetahat.api.rank import reason_to_skip

    models = []
    for name, make in FAMILIES.items():
        if not reason_to_skip(make(), has_trials):
            with suppress(DataError):
                (candidate := model(name)).run()
                models.append(candidate)
    return models or [model("gamma")]  # none can be built, and this one will say why


def _parts(*names: str) -> list[Model]:
    """The family of each name, or of each part of a mixture such as "gamma+normal"."""
    return [family(part).run() for name in names for part in name.split("+")]


def _formulas(arguments: Namespace, names: list[str], data: Any) -> tuple[str, str | None, dict[str, str]]:
    """The two sides of the response's formula, and the formulas of parameters."""
    parameters = {parameter for model in _parts(*names) for parameter in model.parameters}
    parameters |= {"zero"} if arguments.zero_inflated else set()
    response, terms, regressed = "", None, {}
    for formula in arguments.formula:
        left, tilde, right = formula.partition("~")
        if not (tilde and right.strip()):
            raise DataError(f'--formula is {formula!r}, but needs terms after a ~, as in "y ~ x".')
        has_response = terms is not None or arguments.column or arguments.between
        if (left := left.strip()) in parameters and left not in regressed and (has_response or left not in data.names):
            regressed[left] = "~" + right
        elif terms is None:
            response, terms = left, right
        else:
            raise DataError(
                f"--formula {formula!r} is a second formula, so its left side must be a parameter of the --family: "
                f"{', '.join(sorted(parameters)) or 'name one first'}."
            )
    return response, terms, regressed


def _response(arguments: Namespace, families: list[Model], response: str, data: Known, taken: list[Any]) -> Any:
    """The first argument of `fit`: a column, several columns, or censored rows."""
    columns = [part for item in arguments.column for part in ([item] if item in data.value.names else item.split(","))]
    if arguments.between:
        if columns or response:
            raise DataError('--between names the values. Leave out --column, and write a formula as "~ x".')
        return _censored("between", data, *arguments.between)
    if response and columns and columns != [response]:
        raise DataError(f"--column names {columns[0]!r} and --formula names {response!r}. Keep one of them.")
    if len(columns) > 1:
        if not families or any(model.name in FAMILIES for model in families) or arguments.formula:
            raise DataError(
                "Several columns need --family multivariate_normal, dirichlet or multinomial. Choose one column."
            )
        return columns
    column = response.strip("`") or (columns[0] if columns else only_column(data.value, taken))
    is_expression = response and not column.isidentifier() and column not in data.value.names
    if is_expression and (arguments.event or arguments.detected or arguments.remark or arguments.censored_cells):
        raise DataError(
            f"With censoring, the left side of --formula must be a column, not {response!r}. Name the column itself."
        )
    if arguments.event or arguments.detected:
        return _flagged("right" if arguments.event else "left", column, arguments.event or arguments.detected, data)
    if arguments.censored_cells or arguments.remark:
        if arguments.kind == "discrete" or (families and all(model.discrete for model in families)):
            return _censored("ranges", data, column, arguments.remark, True)
        return _censored("ranges", data, column, *filter(None, [arguments.remark]))
    return column


def _censored(method: str, data: Known, *arguments: Any) -> Known:
    """The rows whose ends a method of the file gives."""
    ends = getattr(data.value, method)(*arguments)
    return Known(f"th.Censored(*data.{method}({', '.join(map(repr, arguments))}))", Censored(*ends))


def _coded(flag: str, data: Known) -> tuple[str, str | None]:
    """The column and the code in an option such as state=F. A column's own name may hold an equals sign."""
    cuts = [] if flag in data.value.names else [index for index, mark in enumerate(flag) if mark == "="]
    cut = next((index for index in cuts if flag[:index] in data.value.names), cuts[0] if cuts else None)
    return (flag, None) if cut is None else (flag[:cut], flag[cut + 1 :].removeprefix("="))


def _flagged(side: str, column: str, flag: str, data: Known) -> Known:
    """The rows that are censored on one side wherever a column does not hold 1, or the code that is named."""
    name, code = _coded(flag, data)
    if code is None:
        data.value.settle([column, name])  # in one pass over a large file
        if (kind := data.value.kind(name)).holds == "text":
            kind = data.value.with_labels([name], as_text=True).kind(name)
        if not all(label.casefold() in TRUTH or is_number(label) for label in kind.spellings):
            raise DataError(
                f"Column {name!r} holds the codes {', '.join(kind.spellings[:10])}. Name that of an observed row with "
                f"table.equals({name!r}, 'CODE'); every other code will count as censored."
            )
        if kind.has_gaps and len(codes := kind.spellings) == 1 and codes[0].casefold() in ("1", "1.0", "true", "yes"):
            raise DataError(
                f"Column {name!r} holds only {codes[0]!r} and empty cells. If the empty ones are the censored rows, "
                f"say so with table.equals({name!r}, {codes[0]!r}); if not, fill them in."
            )
    flags = name if code is None else Known(f"data.equals({name!r}, {code!r})", data.value.equals(name, code))
    return Known(f"th.Censored.{side}({column!r}, {flags!r})", getattr(Censored, side)(column, value_of(flags)))
