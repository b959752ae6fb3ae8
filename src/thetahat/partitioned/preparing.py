"""`prepare` for rows in partitions: one pass checks every row, counts them, and draws the subsample to start from."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.partitions.mapping import Partitions
from thetahat.data.sample import Sample, pilot_size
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
    designs, needed = shared_designs(reading, rows)
    reading = replace(reading, designs=designs)
    checked = rows.map(partial(_check, reading), positions(rows.sizes, pilot_size(size)), needed)
    each, drawn, rare, patterns = zip(*checked, strict=True)
    if not (totals := sum(each, Totals())).size:
        raise NoRows("Every row is missing or has a weight of zero, so there is nothing to fit.")
    counts = np.array([own.size for own in each])
    # Where rows were left out, those drawn are no longer evenly spread over the rest.
    pilot = Sample(concatenated(list(chain(*drawn)))) if (counts == rows.sizes).all() else None
    sample = PartitionedSample(rows, reading, totals, counts, pilot, concatenated(list(chain(*rare))))
    return replace(next(filter(None, patterns)), sample=sample, designs=dict(designs), dropped=totals.dropped)


def _check(reading: Reading, table: Table, wanted: Array, needed: Array) -> tuple[Totals, list, list, Prepared | None]:
    """A partition's totals, its rows at `wanted` and at `needed`, and what `prepare` made of the arguments."""
    totals, drawn, rare, pattern = Totals(), [], [], None
    for first, piece in reading.pieces(table):
        if isinstance(piece, NoRows):
            totals += Totals(dropped=piece.dropped)
            continue
        sample = piece.sample
        totals += Totals.of(sample, piece.dropped)
        drawn.append(rows_of(sample, wanted - first))
        own = needed - first if piece.kept is None else np.flatnonzero(np.isin(piece.kept, needed - first))
        rare.append(rows_of(sample, own))
        pattern = replace(piece, sample=None, designs={}, kept=None, table=None)  # type: ignore[arg-type]
    return totals, drawn, rare, pattern
