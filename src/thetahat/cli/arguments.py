"""The commands, their options and their help."""

import argparse
import math
import re
from difflib import get_close_matches
from typing import Any, NoReturn

from thetahat.version import __version__

EXAMPLES = {
    "thetahat": """\
  thetahat fit flows.csv                                  rank the families, explain the best
  thetahat fit flows.csv --column volume --family gamma   fit one family
  thetahat families weibull                               its density and parameters
  thetahat fit --help                                     every option, with more examples

exit status: 0 a result, 1 no estimate exists or none was found, 2 bad input or usage""",
    "fit": """\
  thetahat fit flows.csv --column volume --report flows.html
  thetahat fit flows.csv --column volume --family gev --quantile 0.99 --intervals profile
  thetahat fit tests.xlsx --column hours --event failed --family weibull --fix shape=2
  thetahat fit claims.csv --column loss --truncate-lower deductible --family lognormal
  thetahat fit trial.csv --formula "cured ~ dose + C(site)" --family bernoulli --save fit.json
  thetahat fit wind.parquet --column speed --by site --family weibull --csv
  thetahat fit petals.csv --column length --family normal --mixture 2 --plot petals.png
  echo 1 0 0 1 1 | thetahat fit - --family bernoulli --prior "p=beta(a=2, b=2)\"""",
    "families": "  thetahat families\n  thetahat families gamma weibull",
    "sample": "  thetahat sample fit.json -n 1000 --seed 1\n  thetahat sample gamma --fix shape=2 scale=3 -n 5",
    "predict": "  thetahat predict fit.json --quantile 0.99 --exceed 1200\n  thetahat predict fit.json new.csv --csv",
    "bayes": "  thetahat bayes --prior user=0.005 clean=0.995 --likelihood user=0.99 clean=0.01",
}


class Parser(argparse.ArgumentParser):
    """A parser whose errors are short, and suggest the option that was meant."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        arguments, unknown = super().parse_known_args(args, namespace)
        if unknown:
            options = re.findall(r"--[a-z][-a-z]+", self.format_help())
            near = get_close_matches(unknown[0].partition("=")[0], options, n=1)
            self.error(f"unknown argument {unknown[0]!r}" + (f"; did you mean {near[0]}?" if near else ""))
        return arguments, unknown

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\nSee '{self.prog} --help'.\n")


def finite(text: str) -> float:
    """An option's value that is a number."""
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number")


def probability(text: str) -> float:
    """An option's value between 0 and 1."""
    if not 0 < (value := finite(text)) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a probability between 0 and 1, such as 0.95")
    return value


def count(text: str) -> int:
    """An option's value that is a whole number, 0 or more."""
    if (value := finite(text)) < 0 or value % 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number, 0 or more")
    return int(value)


def line_numbers(text: str) -> list[int]:
    """The lines in a list such as "1-3,17"."""
    if not re.fullmatch(r"\d{1,9}(-\d{1,5})?(,\d{1,9}(-\d{1,5})?)*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of lines, such as 2 or 1-3,17")
    spans = [part.split("-") for part in text.split(",")]
    return [line for span in spans for line in range(int(span[0]), int(span[-1]) + 1)]


class _Listed(argparse.Action):
    """Gather values that are given after one option or several, with spaces or commas between them."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        try:
            items = [self.const(item) for value in values for item in value.split(",")]
        except argparse.ArgumentTypeError as error:
            raise argparse.ArgumentError(self, str(error)) from None
        setattr(namespace, self.dest, [*getattr(namespace, self.dest), *items])


def _listed(kind: Any, metavar: str) -> dict[str, Any]:
    return {"action": _Listed, "const": kind, "nargs": "+", "default": [], "metavar": metavar}


def _repeated(metavar: str) -> dict[str, Any]:
    return {"action": "append", "default": [], "metavar": metavar}


def _pairs(metavar: str = "NAME=VALUE") -> dict[str, Any]:
    return {"action": "extend", "nargs": "+", "default": [], "metavar": metavar}


def build_parser() -> Parser:
    """The parser of the whole command line."""

    def described(name: str, description: str) -> dict[str, Any]:
        return {
            "description": description,
            "epilog": f"examples:\n{EXAMPLES[name]}",
            "formatter_class": argparse.RawDescriptionHelpFormatter,
            "allow_abbrev": False,
        }

    def command(name: str, handler: str, description: str, usage: str) -> argparse.ArgumentParser:
        usage = f"thetahat {name} {usage} [options]"
        added = commands.add_parser(name, help=description, usage=usage, **described(name, description))
        added.set_defaults(handler=handler)
        return added

    parser = Parser("thetahat", **described("thetahat", "Fit distributions to the data in a file."))
    parser.add_argument("--version", action="version", version=f"thetahat {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    fit = command("fit", "fit:fit", "Fit a family to a column, or rank the families that suit it.", "FILE")
    fit.add_argument(
        "file", metavar="FILE", help="CSV, TSV, text, Parquet, JSON Lines or xlsx; a folder; a quoted glob; - for stdin"
    )
    for add in (_add_data, _add_model, _add_estimation, _add_results, _add_reading):
        add(fit)

    families = command("families", "reference:families", "Show each family's density and parameters.", "[NAME ...]")
    families.add_argument("names", nargs="*", metavar="NAME", help="the families to show; all by default")
    _add_formats(families)

    sample = command("sample", "saved:sample", "Draw random values from a saved fit or a family.", "FIT")
    sample.add_argument("fit", metavar="FIT", help="a file written by fit --save, or a family's name")
    sample.add_argument("file", nargs="?", metavar="FILE", help="for a regression, rows for which to draw a value each")
    sample.add_argument("-n", "--n", type=count, help="how many values (default: 10)")
    sample.add_argument("--fix", **_pairs(), help="a family's parameters")
    sample.add_argument("--seed", type=count, help="makes the values repeatable")
    _add_formats(sample)
    _add_reading(sample)

    predict = command("predict", "saved:predict", "Give means, quantiles and risks from a saved fit.", "FIT [FILE]")
    predict.add_argument("fit", metavar="FIT", help="a file written by fit --save")
    predict.add_argument("file", nargs="?", metavar="FILE", help="for a regression, the new rows; - for stdin")
    _add_quantities(predict)
    _add_formats(predict)
    _add_reading(predict)

    bayes = command(
        "bayes", "reference:bayes", "Apply Bayes' rule to a few hypotheses.", "--prior ... --likelihood ..."
    )
    bayes.add_argument("--prior", **_pairs("NAME=P"), required=True, help="each hypothesis's probability beforehand")
    bayes.add_argument("--likelihood", **_pairs("NAME=P"), required=True, help="the evidence's probability under each")
    _add_formats(bayes)
    return parser


def _add_data(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("data")
    add = group.add_argument
    add("-c", "--column", **_repeated("NAME"), help="the column to fit (default: the only numeric one)")
    add("--formula", **_repeated("TEXT"), help='a regression, "y ~ x + C(g)"; repeat for a parameter, "sigma ~ g"')
    add("--by", **_repeated("COLUMN"), help="one fit, or the best family, for each label; may be repeated")
    add("--weights", metavar="COLUMN", help="a weight of 3 is three copies of the row")
    add("--weight-kind", choices=("frequency", "sampling"), help="sampling weights get sandwich errors")
    add("--missing", choices=("raise", "drop"), help="stop at a missing value (default), or drop its row")
    add("--scheduler", metavar="ADDRESS", help="read and sum the file on this Dask cluster")
    group = parser.add_argument_group("censoring and truncation")
    add = group.add_mutually_exclusive_group().add_argument
    add("--event", metavar="COLUMN[=CODE]", help="1, or CODE, where the value was observed; elsewhere it is higher")
    add("--detected", metavar="COLUMN[=CODE]", help="1, or CODE, where it was observed; elsewhere it is a limit")
    add("--between", nargs=2, metavar=("LOW", "HIGH"), help="columns with LOW < value <= HIGH; a missing end is open")
    add("--censored-cells", action="store_true", help='read cells such as "<0.05", ">100" and "17+" as censored')
    add("--remark", metavar="COLUMN", help="a column with < or > beside each value that is a limit")
    add = group.add_argument
    add("--truncate-lower", "--entry", metavar="LIMIT", help="a number or column: only values above it are seen")
    add("--truncate-upper", metavar="LIMIT", help="a number or column: only values up to it are seen")


def _add_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add("-f", "--family", **_repeated("NAME"), help="gamma; gamma,weibull to rank; gamma+normal to mix; scipy.fisk")
    add("--fix", **_pairs(), help="hold parameters at a number, or at a column's values")
    add("--trials", metavar="N", help="a number or column: the trials behind each binomial count")
    add("--link", **_pairs("NAME=LINK"), help="a formula's link: identity, log, logit, probit or cloglog")
    add("--mixture", type=count, metavar="K", help="a mixture of K components of the family")
    add("--shifted", action="store_true", help="estimate a threshold as well")
    add("--zero-inflated", action="store_true", help="allow for extra zeros among counts")
    add("--prior", **_pairs("NAME=DIST"), help='as in "p=beta(a=2, b=2)", for the posterior mode; or firth')


def _add_estimation(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("estimation").add_argument
    add("--method", help="mle (default), moments, l_moments, least_squares, spacings, huber or bisquare")
    add("--solver", help="auto (default), closed_form, newton, bfgs, gradient, em or grid")
    add("--start", **_pairs(), help="values from which to start")
    add("--seed", type=count, help="for whatever is random, such as a mixture's starts (default: 0)")
    add("--criterion", type=str.lower, choices=("aic", "aicc", "bic"), help="what a ranking is ordered by")
    add("--kind", choices=("continuous", "discrete"), help="rank whole numbers as measurements or as counts")


def _add_quantities(group: Any) -> None:
    add = group.add_argument
    add("-q", "--quantile", **_listed(probability, "Q"), help="estimate these quantiles")
    add("--exceed", **_listed(finite, "VALUE"), help="estimate the probability of exceeding these values")
    add("--level", type=probability, default=0.95, help="the confidence level (default: 0.95)")


def _add_results(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("results")
    _add_quantities(group)
    add = group.add_argument
    add("--intervals", choices=("wald_link", "wald", "profile", "bootstrap"), help="how intervals are found")
    add("--sandwich", action="store_true", help="standard errors that hold even if the model is wrong")
    add("--gof", action="store_true", help="test the goodness of fit")
    _add_formats(group)
    add("--save", metavar="FILE", help="write the fit as JSON, for sample and predict")
    add("--plot", metavar="FILE", help="write a figure: .png, .svg or .pdf")
    add("--report", metavar="FILE", help="write a self-contained HTML page")


def _add_formats(group: Any) -> None:
    add = group.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print strict JSON")
    add("--csv", action="store_true", help="print CSV")


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading the file (needed only where a message asks)").add_argument
    add("--separator", metavar="CHAR", help="the character between cells, or tab or space")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, '.' or ','")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns")
    add("--skip-lines", type=line_numbers, action="extend", metavar="LINES", help="lines to leave out, as in 1-3,17")
    add("--sheet", metavar="NAME", help="a workbook's sheet")
    add("--encoding", metavar="NAME", help="for text that is not UTF-8 or UTF-16, such as cp1252")
    add("--na", action="append", metavar="TEXT", help="the cells that count as missing; may be repeated")
    add("--labels", action="append", metavar="COLUMN", help="read a column of numbers as labels")
    add("--multiline", action=argparse.BooleanOptionalAction, help="whether a quoted cell may hold line breaks")
    add("--keep-totals", action="store_const", const=True, help="take rows that look like totals as data")
