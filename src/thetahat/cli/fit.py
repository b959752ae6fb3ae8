"""`thetahat fit`: one fit, a ranking, or a fit for each group."""

from __future__ import annotations

import io
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from thetahat.cli.calls import Call, Known
from thetahat.cli.inputs import opened
from thetahat.cli.output import print_json, print_records
from thetahat.cli.request import build_request, family_names
from thetahat.cli.results import DEFAULT_LEVEL, Result, fit_record
from thetahat.cli.wording import reworded, say
from thetahat.display.files import write_bytes
from thetahat.display.text import printable
from thetahat.errors import DataError, Error

PLOT_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")
Show = Callable[[], None]


def fit(arguments: Namespace) -> None:
    """Fit, write the files that were asked for, and print the result."""
    names = family_names(arguments)
    _check_outputs(arguments)
    ranks_groups = bool(arguments.by) and len(names) != 1
    with opened(arguments, whole=arguments.censored_cells or ranks_groups) as data:
        request = build_request(arguments, names, data)
        outcome = _rank_groups(request, data, arguments) if ranks_groups else request.run()
        if arguments.by:
            best, show = None, _groups(outcome, arguments)
        elif request.function == "rank":
            best = Result(outcome[0], arguments)
            show = _ranking(outcome, best, arguments)
        else:
            best = Result(outcome, arguments)
            outcome, show = best.fit, _single(best, arguments)
        _write_files(outcome, best, _script(request, data, arguments), arguments)
    show()


def _rank_groups(request: Call, data: Known, arguments: Namespace) -> Any:
    from thetahat.cli.group_rankings import BestByGroup

    groups = BestByGroup(request, data.value, arguments.by, arguments.missing or "raise")
    if groups.unlabelled:
        say(f"note: Rows left out for having no label: {groups.unlabelled:,}.")
    for label, member in groups.rankings.items():
        for note in member.notes:
            say(f"note: Group {label!r}: {note}")
    return groups


def _single(result: Result, arguments: Namespace) -> Show:
    if arguments.json:
        return partial(print_json, result.record())
    if not arguments.csv:
        return partial(print, result.text())
    for note in result.fit.notes:
        say(f"note: {note}")
    tests = [
        {"name": name, "estimate": test["statistic"], "pvalue": test["pvalue"]} for name, test in result.tests.items()
    ]
    if not (rows := [*result.parameters, *result.quantities, *tests]):
        raise DataError(
            "Every parameter is fixed, so --csv has no estimates to list. For the log-likelihood, use --json."
        )
    return partial(print_records, rows, arguments)


def _ranking(ranking: Any, best: Result, arguments: Namespace) -> Show:
    if not (arguments.json or arguments.csv):
        return partial(print, f"{reworded(str(ranking))}\n\nThe best of them:\n\n{best.text()}")
    for note in ranking.notes:
        say(f"note: {note}")
    if ranking.left_out:
        say(f"note: Left out: {', '.join(ranking.left_out)}. Without --json or --csv, each one's reason is shown.")
    if arguments.json:
        return partial(print_json, [best.record(), *map(fit_record, list(ranking)[1:])])
    first, *others = (
        row | {"estimates": "; ".join(f"{name}={value!r}" for name, value in member.params.items())}
        for row, member in zip(ranking.table().to_dict("records"), ranking, strict=True)
    )
    return partial(print_records, [first | best.flat(), *others], arguments)


def _groups(groups: Any, arguments: Namespace) -> Show:
    failed = groups.failed
    if len(failed) == len(groups):
        label, error = next(iter(failed.items()))
        raise type(error)(f"No group could be fitted. For {label!r}: {error}")
    if failed:
        say(f"note: {len(failed):,} of {len(groups):,} groups have no estimate; the output gives each one's reason.")
    if arguments.json:
        records = _for_each(groups, arguments, Result.record)
        blank = dict.fromkeys(fit_record(groups[next(label for label in groups if label not in failed)]))
        for label, error in failed.items():
            records[label] = blank | {"status": "failed", "reason": reworded(str(error))}
        return partial(print_json, [{"group": label, **records[label]} for label in groups])
    asked = arguments.quantile or arguments.exceed or arguments.gof or arguments.intervals or arguments.sandwich
    asked = asked or arguments.level != DEFAULT_LEVEL
    if arguments.csv:
        extras = _for_each(groups, arguments, Result.flat) if asked else {}
        rows = zip(groups, groups.table().to_dict("records"), strict=True)
        table = [row | {"reason": reworded(row["reason"])} | extras.get(label, {}) for label, row in rows]
        return partial(print_records, table, arguments)
    if not asked:
        return partial(print, reworded(str(groups)))
    texts = _for_each(groups, arguments, Result.text) | {label: reworded(str(error)) for label, error in failed.items()}
    return partial(print, "\n\n".join(f"== {printable(label)} ==\n{texts[label]}" for label in groups))


def _for_each(groups: Any, arguments: Namespace, describe: Callable[[Result], Any]) -> dict[Any, Any]:
    """A description of each group that has a fit. One that lacks a test or an interval stops no other."""
    plain = Namespace(**vars(arguments) | {"quantile": [], "exceed": [], "gof": False, "intervals": None})
    descriptions, errors = {}, {}
    for label, member in groups.fitted().items():
        try:
            descriptions[label] = describe(Result(member, arguments))
        except Error as error:
            descriptions[label], errors[label] = describe(Result(member, plain)), error
    if len(errors) == len(descriptions):
        raise next(iter(errors.values()))
    for label, reason in errors.items():
        say(f"note: Group {label!r} has only its estimates. {reason}")
    return descriptions


def _check_outputs(arguments: Namespace) -> None:
    """Refuse, before any work, a file that cannot or must not be written."""
    claimed = {Path(arguments.file).resolve(): "the data"}
    for option in ("save", "plot", "report"):
        if (name := getattr(arguments, option)) is None:
            continue
        path = Path(name).resolve()
        if path.is_dir() or not path.parent.is_dir():
            raise DataError(f"--{option} is {name!r}, but must name a file in a folder that exists.")
        if path in claimed:
            raise DataError(f"--{option} is {name!r}, which would overwrite {claimed[path]}. Choose another name.")
        claimed[path] = f"the output of --{option}"
    if arguments.plot and _plot_format(arguments) not in PLOT_FORMATS:
        raise DataError(f"--plot is {arguments.plot!r}, but must end in one of {', '.join(PLOT_FORMATS)}.")
    if arguments.by and (arguments.save or arguments.plot):
        raise DataError("--save and --plot take one fit. With --by, use --json, --csv or --report.")


def _plot_format(arguments: Namespace) -> str:
    return Path(arguments.plot).suffix.lower().lstrip(".")


def _write_files(outcome: Any, best: Result | None, code: str, arguments: Namespace) -> None:
    if arguments.save and best is not None:
        best.fit.save(arguments.save)
        say(f"Wrote {arguments.save}")
    if arguments.plot:
        import matplotlib

        matplotlib.use("agg")
        outcome.plot().savefig(image := io.BytesIO(), format=_plot_format(arguments), dpi=150)
        write_bytes(arguments.plot, image.getvalue())
        say(f"Wrote {arguments.plot}")
    if arguments.report:
        from thetahat.display.report import write_report

        write_report(outcome, arguments.report, code=code)
        say(f"Wrote {arguments.report}")


def _script(request: Call, data: Known, arguments: Namespace) -> str:
    """The Python that does what the command did."""
    call = repr(request) + ".sandwich()" * (arguments.sandwich and request.function == "fit" and not arguments.by)
    imports = "import scipy.stats\n" * ("scipy.stats." in call) + "import thetahat as th"
    piped = "  # the piped data, saved to a file" * (arguments.file == "-")
    return f"{imports}\n\ndata = {data!r}{piped}\nresult = {call}\nprint(result)\n"
