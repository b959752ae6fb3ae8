"""`thetahat fit`: one fit, a ranking, or a fit for each group."""

import io
import os
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thetahat.cli.calls import Call, Known
from thetahat.cli.inputs import is_input, opened
from thetahat.cli.output import as_csv, as_json
from thetahat.cli.request import build_request, family_names
from thetahat.cli.results import Result, fit_record
from thetahat.cli.wording import reworded, say
from thetahat.data.files.paths import as_path, write_bytes
from thetahat.errors import DataError
from thetahat.kernels.runners.engine import last_jobs

if TYPE_CHECKING:
    from thetahat.api.rank import Ranking

PLOT_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")


def fit(arguments: Namespace) -> None:
    """Fit, write the files that were asked for, and print the result."""
    names = family_names(arguments)
    _check_outputs(arguments)
    ranks_groups = bool(arguments.by) and len(names) != 1
    with opened(arguments, whole=ranks_groups) as data:
        request = build_request(arguments, names, data)
        outcome: Any
        if arguments.by:
            from thetahat.cli.groups import BestByGroup, describe_groups

            with last_jobs():  # a few large groups look like a job that will recur
                outcome = BestByGroup(request, data.value, arguments) if ranks_groups else request.run()
            best, text = None, describe_groups(outcome, arguments)
        elif request.function == "rank":
            outcome = request.run()
            best = Result(outcome[0], arguments)
            text = _ranking(outcome, best, arguments)
        else:
            best = Result(request.run(), arguments)
            outcome, text = best.fit, _single(best, arguments)
        _write_files(outcome, best, _script(request, data, arguments), arguments)
    print(text)


def _single(result: Result, arguments: Namespace) -> str:
    if arguments.json:
        return as_json(result.record())
    if not arguments.csv:
        return result.text()
    for note in result.fit.notes:
        say(f"note: {note}")
    tests = [
        {"name": name, "estimate": test["statistic"], "pvalue": test["pvalue"]} for name, test in result.tests.items()
    ]
    if not (rows := [*result.parameters, *result.quantities, *tests]):
        raise DataError(
            "Every parameter is fixed, so --csv has no estimates to list. For the log-likelihood, use --json."
        )
    return as_csv(rows)


def _ranking(ranking: "Ranking", best: Result, arguments: Namespace) -> str:
    if not (arguments.json or arguments.csv):
        return f"{reworded(str(ranking))}\n\nThe best of them:\n\n{best.text()}"
    for note in ranking.notes:
        say(f"note: {note}")
    if ranking.left_out:
        say(f"note: Left out: {', '.join(ranking.left_out)}. Without --json or --csv, each one's reason is shown.")
    if arguments.json:
        return as_json([best.record(), *map(fit_record, list(ranking)[1:])])
    first, *others = (
        row | {"estimates": "; ".join(f"{name}={value!r}" for name, value in member.params.items())}
        for row, member in zip(ranking.table().to_dict("records"), ranking, strict=True)
    )
    return as_csv([first | best.flat(), *others])


def _check_outputs(arguments: Namespace) -> None:
    """Refuse, before any work, a file that cannot or must not be written."""
    claimed: dict[str, str] = {}
    for option in ("save", "plot", "report"):
        if (name := getattr(arguments, option)) is None:
            continue
        path = Path(os.path.realpath(as_path(name)))
        if os.path.isdir(path) or not os.path.isdir(path.parent) and not os.path.exists(as_path(name)):
            raise DataError(f"--{option} is {name!r}, but must name a file in a folder that exists.")
        if owner := "the data" if is_input(path, arguments) else claimed.get(str(path)):
            raise DataError(f"--{option} is {name!r}, which would overwrite {owner}. Choose another name.")
        claimed[str(path)] = f"the output of --{option}"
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
