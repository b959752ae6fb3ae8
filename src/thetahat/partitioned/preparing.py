"""`prepare` for rows in partitions: one pass checks every row, counts them, and draws the subsample to start from."""

from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from thetahat.aliases import Array
from thetahat.data.partitions.mapping import Partitions
from thetahat.data.sample import pilot_size
from thetahat.data.table import Table
from thetahat.errors import NoRows, require_choice
from thetahat.families.model import Model
from thetahat.models.inputs import Inputs
from thetahat.models.prepare import Prepared
from thetahat.partitioned.designs import shared_designs
from thetahat.partitioned.reading import Reading, located
from thetahat.partitioned.sample import PartitionedSample, Totals, concatenated, positions, rows_of


def prepare_partitioned(y: Any, model: Model, data: Any, weights: Any, missing: str) -> Prepared:
    """A checked sample of a source's columns, or of Dask arrays."""
    require_choice("missing=", missing, ("raise", "drop"))
    reading, rows, _ = located(Inputs(y, model, weights, missing, Table({})), data, {})
    return prepare_rows(reading, rows)


def prepare_rows(reading: Reading, rows: Partitions) -> Prepared:
    """A checked sample of some partitions."""
    if not (size := int(rows.sizes.sum())):
        raise NoRows("The data has no rows, so there is nothing to fit.")
    designs, rare = shared_designs(reading, rows)
    reading = replace(reading, designs=designs)
    checked = rows.map(partial(_check, reading), positions(rows.sizes, pilot_size(size)))
    each, drawn, patterns = zip(*checked, strict=True)
    if not any(patterns):
        raise NoRows("Every row is missing or has a weight of zero, so there is nothing to fit.")
    sample = PartitionedSample(rows, reading, each, concatenated(list(chain(*drawn))), list(reading.samples(rare)))
    dropped = sum(totals.dropped for totals in each)
    return replace(next(filter(None, patterns)), sample=sample, designs=designs, dropped=dropped)


def _check(reading: Reading, table: Table, wanted: Array) -> tuple[Totals, list[dict[str, Array]], Prepared | None]:
    """A partition's totals, its rows at `wanted`, and what `prepare` made of the arguments."""
    totals, drawn, pattern = Totals(), [], None
    for piece in reading.pieces(table):
        if isinstance(piece, NoRows):
            totals += Totals(dropped=piece.dropped)
            continue
        drawn.append(rows_of(piece.sample, wanted - totals.size))
        totals += Totals.of(piece.sample, piece.dropped)
        pattern = replace(piece, sample=None, designs={}, kept=None, table=None)  # type: ignore[arg-type]
    return totals, drawn, pattern
