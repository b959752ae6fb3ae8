"""How the arguments of `fit` turn each partition into checked samples."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from thetahat.data.alignment import indexed, require_aligned
from thetahat.data.censored import Censored, as_censored
from thetahat.data.excerpts import Excerpt
from thetahat.data.partitions.mapping import Partitions
from thetahat.data.partitions.sources import Source
from thetahat.data.sample import Sample
from thetahat.data.table import Table, require_table
from thetahat.errors import NoRows, require_choice
from thetahat.families.model import Model, is_formula
from thetahat.models.formulas.design import Design
from thetahat.models.formulas.formula import variables
from thetahat.models.inputs import Inputs
from thetahat.models.prepare import Prepared, prepare

MOST_CELLS = 2**22  # of the design matrices of one piece


@dataclass(frozen=True)
class Reading:
    """The arguments of `prepare`, each of which names columns, with the designs that every partition shares."""

    y: Any
    model: Model
    weights: Any
    missing: str
    designs: Mapping[str, Design] = field(default_factory=dict)
    renames: tuple[Mapping[str, str], ...] = ()

    def pieces(self, table: Table) -> Iterator[Prepared | NoRows]:
        """Stretches of a partition that are small enough to encode."""
        step = MOST_CELLS // (1 + sum(design.cells for design in self.designs.values()))
        converted: dict[str, Any] = {}
        for first in range(0, len(table), step):
            some = Excerpt(table, slice(first, min(first + step, len(table))), converted)
            try:
                yield prepare(self.y, self.model, some, self.weights, self.missing, self.designs)
            except NoRows as empty:
                yield empty

    def samples(self, table: Table) -> Iterator[Sample]:
        """The rows of a partition that are fitted."""
        for piece in self.pieces(table):
            if isinstance(piece, Prepared):
                sample = piece.sample
                for names in self.renames:
                    sample = sample.renamed(names)
                yield sample


def blank(names: list[str]) -> Table:
    """A table with these columns and no rows."""
    table = Table(dict.fromkeys(names, np.empty(0)))
    table.names = copy.copy(names)  # a file's names are found whatever their case
    return table


def located(inputs: Inputs, data: Any, labels: Mapping[str, Any]) -> tuple[Reading, Partitions, list[str]]:
    """The reading of some inputs, the partitions that hold just the columns needed, and the columns of `labels`."""
    arrays: dict[str, Any] = {}
    known = data.names if data is not None else []

    def named(values: Any, name: str) -> str:
        while name in known or name in arrays:
            name += "_"
        arrays[name] = values
        return name

    if not isinstance(inputs.y, Censored) and as_censored(inputs.y) is not None:
        require_aligned({"y": inputs.y, "data": data})
    inputs = inputs.mapped(named, inputs.table)
    keys = [part if isinstance(part, str) else named(part, name) for name, part in labels.items()]
    table, censored = blank(known), as_censored(inputs.y)
    mentions = [*(censored.arguments.values() if censored else [inputs.y]), inputs.weights, *keys]
    names = set()
    for mention in [*mentions, *inputs.model.given.values()]:
        if isinstance(mention, str) and mention not in arrays:
            require_table(data, mention)
            names.update(_columns(mention, table))
    if not isinstance(data, Source):
        arrays |= {name: indexed(data.column(name), data.row_index) for name in sorted(names)}
    source = data if isinstance(data, Source) and names else None
    if arrays:
        from thetahat.data.partitions.dask_input import with_arrays

        rows = with_arrays(source, sorted(names), arrays)
    else:
        rows = data.select(sorted(names))
    return Reading(inputs.y, inputs.model, inputs.weights, inputs.missing), rows, keys


def _columns(mention: str, table: Table) -> list[str]:
    """The columns that a name or a formula reads."""
    if mention in table.names or not is_formula(mention):
        require_choice("column", mention, table.names)
        return [mention]
    response = mention.partition("~")[0].strip()
    if response.strip("`") in table.names:
        return [response.strip("`"), *variables(mention, table)]
    return variables(mention, table) + (variables(f"~ I({response})", table) if response else [])
