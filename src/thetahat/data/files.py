"""Tables from files."""

import os
from pathlib import Path

from thetahat.data.table import Table
from thetahat.errors import DataError


def read_table(path: str | os.PathLike[str]) -> Table:
    """The table in a CSV or Parquet file."""
    import polars

    try:
        if Path(path).suffix.lower() == ".parquet":
            return Table(polars.read_parquet(path))
        return Table(polars.read_csv(path, infer_schema_length=None), lambda row: f"line {row + 2}")
    except (OSError, polars.exceptions.PolarsError) as error:
        raise DataError(f"Cannot read {path}: {error}") from None
