"""`--by` without one `--family`: the families are ranked within each group."""

from __future__ import annotations

import copy
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from thetahat.cli.calls import Call, Known
from thetahat.cli.output import as_text
from thetahat.cli.wording import say
from thetahat.data.files.table import FileTable
from thetahat.data.table import Table
from thetahat.errors import DataError, Error

if TYPE_CHECKING:
    import pandas

    from thetahat.api.rank import Ranking
    from thetahat.inference.fit import Fit

MOST_GROUPS = 500


class BestByGroup:
    """The best fit in each group, with the members that the command reads from the result of `fit(by=)`."""

    def __init__(self, request: Call, table: Table, by: list[str], missing: str) -> None:
        from thetahat.api.groups.batch import Results
        from thetahat.api.groups.labels import group_rows, label_table
        from thetahat.data.excerpts import Excerpt

        grouping, converted = group_rows(label_table(by, table), missing), dict[Any, Any]()
        if not 0 < len(grouping.sizes) <= MOST_GROUPS:
            raise DataError(
                f"--by gives {len(grouping.sizes):,} groups, and a ranking takes 1 to {MOST_GROUPS}. Name one --family."
            )
        keys = zip(*(labels.tolist() for labels in grouping.labels.values()), strict=True)
        self.keys = {key if len(key) > 1 else key[0]: dict(zip(grouping.labels, key, strict=True)) for key in keys}
        unlabelled = len(table) - int(grouping.sizes.sum())
        self.rankings: dict[Any, Ranking] = {}
        self.failed: dict[Any, Error] = {}
        for index, label in enumerate(self.keys):
            span, y = grouping.span(index, index + 1), request.arguments[0]
            if isinstance(y, Known):  # censored rows, some of whose columns have been worked out
                y = copy.copy(y.value)
                y.arguments = {name: v if isinstance(v, str) else v[span] for name, v in y.arguments.items()}
            rows = Excerpt(table, span, converted)
            try:
                self.rankings[label] = Call("rank", y, **request.keywords | {"data": rows}).run()
            except Error as error:
                self.failed[label] = error
        self.notes = Results([], dict(enumerate((self.fitted() | self.failed).values())), unlabelled).notes()

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys)

    def __getitem__(self, label: Any) -> Fit:
        return self.rankings[label].best

    def fitted(self) -> dict[Any, Fit]:
        """The best fit of each group that has one."""
        return {label: self[label] for label in self.rankings}

    def _row(self, label: Any) -> dict[str, Any]:
        row = dict.fromkeys(("family", "nobs", "estimates", "runner_up", "behind_by"))
        if label in self.failed:
            return row | {"reason": str(self.failed[label])}
        ranking = self.rankings[label]
        row |= {"family": ranking.names[0], "nobs": ranking.best.nobs, "reason": ""}
        row["estimates"] = "; ".join(f"{name}={value:.6g}" for name, value in ranking.best.params.items())
        if len(ranking) > 1:
            first, second = (getattr(ranking[place], ranking.criterion) for place in (0, 1))
            row |= {"runner_up": ranking.names[1], "behind_by": second - first}
        return row

    def _records(self) -> list[dict[str, Any]]:
        rows = {label: self._row(label) for label in self}
        return [{name + "_" * (name in rows[k]): v for name, v in self.keys[k].items()} | rows[k] for k in self]

    def table(self) -> pandas.DataFrame:
        """A row for each group."""
        import pandas

        return pandas.DataFrame(self._records())

    def __str__(self) -> str:
        advice = "\n".join(["A runner-up that is behind by less than 2 fits about as well.", *self.notes])
        return f"The best family in each group:\n\n{as_text(self._records())}\n\n{advice}"


def rank_groups(request: Call, table: FileTable, arguments: Namespace) -> BestByGroup:
    """Rank the families in each group, and pass on the rankings' notes."""
    groups = BestByGroup(
        request, table.for_fit(arguments.formula, arguments.by), arguments.by, arguments.missing or "raise"
    )
    for label, ranking in groups.rankings.items():
        for note in ranking.notes:
            say(f"note: Group {label!r}: {note}")
    return groups
