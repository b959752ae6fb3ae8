"""What `thetahat fit --by` prints."""

from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from thetahat.api.groups.batch import Results
from thetahat.api.groups.labels import group_rows, label_table
from thetahat.api.groups.result import Groups
from thetahat.api.rank import Ranking
from thetahat.cli.calls import Call, value_of
from thetahat.cli.output import as_csv, as_json, as_text
from thetahat.cli.results import DEFAULT_LEVEL, Result, fit_record
from thetahat.cli.wording import reworded, say
from thetahat.data.files.table import FileTable
from thetahat.errors import DataError, Error
from thetahat.models.inputs import Inputs
from thetahat.text import printable

if TYPE_CHECKING:
    import pandas

MOST_RANKED = 500  # groups
# The options that ask for more than a group's row of the table, at their defaults.
NO_EXTRAS = {"quantile": [], "exceed": [], "gof": False, "intervals": None}


class BestByGroup(Groups):
    """The fit that ranks first in each group, for `--by` without one `--family`."""

    def __init__(self, request: Call, file: FileTable, arguments: Namespace) -> None:
        table, missing = file.for_fit(arguments.formula, arguments.by), arguments.missing or "raise"
        grouping = group_rows(label_table(arguments.by, table), missing)
        if not 0 < len(grouping.sizes) <= MOST_RANKED:
            raise DataError(
                f"--by gives {len(grouping.sizes):,} groups, and a ranking takes 1 to {MOST_RANKED}. Name one --family."
            )
        inputs = Inputs(value_of(request.arguments[0]), None, None, missing, table, univariate=False)
        results = Results(unlabelled=len(table) - int(grouping.sizes.sum()))
        self._rankings: dict[int, Ranking] = {}
        for group in range(len(grouping.sizes)):
            own = inputs.take(grouping.span(group, group + 1))
            try:
                self._rankings[group] = Call("rank", own.y, **request.keywords | {"data": own.table}).run()
                results.singles[group] = self._rankings[group].best
            except Error as error:
                results.singles[group] = error
        super().__init__(grouping.labels, results)
        for group, ranking in self._rankings.items():
            for note in ranking.notes:
                say(f"note: Group {self._keys[group]!r}: {note}")

    def _record(self, group: int) -> dict[str, Any]:
        row: dict[str, Any] = dict.fromkeys(("family", "nobs", "estimates", "runner_up", "behind_by"))
        row["reason"] = str(self._errors.get(group, ""))
        if ranking := self._rankings.get(group):
            row |= {"family": ranking.names[0], "nobs": ranking.best.nobs}
            row["estimates"] = "; ".join(f"{name}={value:.6g}" for name, value in ranking.best.params.items())
            if len(ranking) > 1:
                row |= {"runner_up": ranking.names[1], "behind_by": float(ranking.deltas[1])}
        labels = self._keys[group] if len(self._labels) > 1 else [self._keys[group]]
        return {name + "_" * (name in row): label for name, label in zip(self._labels, labels, strict=True)} | row

    def table(self) -> "pandas.DataFrame":
        """A row for each group."""
        import pandas

        return pandas.DataFrame(map(self._record, range(len(self))))

    def __str__(self) -> str:
        table = as_text([self._record(group) for group in range(len(self))])
        advice = "\n".join(["A runner-up that is behind by less than 2 fits about as well.", *self.notes])
        return f"The best family in each group:\n\n{table}\n\n{advice}"


def describe_groups(groups: Groups, arguments: Namespace) -> str:
    """The groups in the format that the options ask for."""
    failed = groups.failed
    if len(failed) == len(groups):
        label, error = next(iter(failed.items()))
        raise type(error)(f"No group could be fitted. For {label!r}: {error}")
    if failed:
        say(f"note: {len(failed):,} of {len(groups):,} groups have no estimate; the output gives each one's reason.")
    reasons = {label: reworded(str(error)) for label, error in failed.items()}
    asked = any(vars(arguments)[option] for option in (*NO_EXTRAS, "sandwich")) or arguments.level != DEFAULT_LEVEL
    for note in groups.notes if arguments.json or arguments.csv or asked else ():  # the plain table has them
        say(f"note: {note}")
    if arguments.json:
        records = _for_each(groups, arguments, Result.record)
        blank = dict.fromkeys(fit_record(groups[next(iter(records))]))
        records |= {label: blank | {"status": "failed", "reason": reason} for label, reason in reasons.items()}
        return as_json([{"group": label, **records[label]} for label in groups])
    if arguments.csv:
        extras = _for_each(groups, arguments, Result.flat) if asked else {}
        rows = zip(groups, groups.table().to_dict("records"), strict=True)
        return as_csv([row | {"reason": reworded(row["reason"])} | extras.get(label, {}) for label, row in rows])
    if not asked:
        return reworded(str(groups))
    texts = _for_each(groups, arguments, Result.text) | reasons
    return "\n\n".join(f"== {printable(label)} ==\n{texts[label]}" for label in groups)


def _for_each(groups: Groups, arguments: Namespace, describe: Callable[[Result], Any]) -> dict[Any, Any]:
    """A description of each group that has a fit. One that lacks a test or an interval stops no other."""
    plain = Namespace(**vars(arguments) | NO_EXTRAS)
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
