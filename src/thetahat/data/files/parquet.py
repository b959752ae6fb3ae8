"""Parquet files, of which only the columns that are used are read. Rows are counted from 0."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import cached_property
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from thetahat.aliases import Array
from thetahat.data.arrays import EXACT_INTEGERS, as_vector
from thetahat.data.files.columns import Column, as_mask, strings, take
from thetahat.data.files.kinds import MOST_SPELLINGS, STYLES, Survey, Use, survey
from thetahat.data.files.parts import File, Part
from thetahat.data.labels import encode, label_text
from thetahat.errors import DataError

PART_ROWS = 2**20
HIDDEN = b"other:schema"  # stands for the key of Arrow's types in a footer that Arrow cannot read
FLOAT_DIGITS = 15  # that a float always keeps


@contextmanager
def _opened(file: File, **options: Any) -> Iterator[pq.ParquetFile]:
    with file.opened() as binary:
        source = pa.py_buffer(file.source) if isinstance(file.source, bytes) else str(file.source)
        options |= {"pre_buffer": False, "buffer_size": 2**20}
        try:
            try:
                parquet = pq.ParquetFile(source, **options)
            except pa.ArrowNotImplementedError:
                parquet = pq.ParquetFile(source, metadata=_plain_metadata(binary), **options)
            with parquet:
                yield parquet
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"Cannot read the Parquet file: {error}. Write it again.") from None


def _plain_metadata(binary: BinaryIO) -> pq.FileMetaData:
    """The footer without its Arrow types. With one that Arrow lacks, such as Polars' Int128, no column would open."""
    binary.seek(-8, 2)
    binary.seek(-8 - int.from_bytes(binary.read(4), "little"), 2)
    return pq.read_metadata(pa.py_buffer(b"PAR1" + binary.read().replace(b"ARROW:schema", HIDDEN)))


def parquet_parts(file: File) -> Iterator[ParquetPart]:
    """The parts of a file: whole row groups, or stretches of one that is too large."""
    with _opened(file) as parquet:
        schema, metadata = parquet.schema_arrow, parquet.metadata
    sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    start = first = size = 0
    for stop, rows in enumerate(sizes, 1):
        size += rows
        if stop == len(sizes) or size + sizes[stop] > PART_ROWS:
            lines = range(first, first + size)
            for skip in range(0, size, PART_ROWS):
                yield ParquetPart(file, schema, range(start, stop), skip, lines[skip : skip + PART_ROWS])
            start, first, size = stop, first + size, 0
    if not first:
        yield ParquetPart(file, schema, range(0), 0, range(0))


class ParquetPart(Part):
    """The rows `lines` of a file, which come after `skip` other rows of the row `groups`."""

    unit = "row"

    def __init__(self, file: File, schema: pa.Schema, groups: range, skip: int, lines: range) -> None:
        super().__init__(file, schema.names)
        self.schema, self.groups, self.skip, self.lines = schema, groups, skip, lines

    def stored(self, index: int) -> Column:
        return ParquetColumn(self, self.schema.field(index))


class ParquetColumn(Column):
    """A column whose type the file declares. It is read when it is first needed."""

    part: ParquetPart

    def __init__(self, part: ParquetPart, field: pa.Field) -> None:
        self.part, self.field, self.name, self.type = part, field, field.name, field.type
        self.options, self.parsed = part.file.options, {}
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        self.is_text = kind in (pa.string(), pa.large_string(), pa.string_view())
        self.is_numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        self.typed = "text" if self.is_text else "declared"

    @cached_property
    def texts(self) -> pa.Array:
        """The cells as they would stand in a text file."""
        labels, codes = self.labels()
        return take(strings(label or "" for label in labels), codes % len(labels))

    @cached_property
    def array(self) -> pa.Array:
        """The cells, with text as a dictionary."""
        if pa.types.is_nested(self.type):
            raise DataError(f"Column {self.name!r} holds {self.type}, but must hold one value a row. Flatten it.")
        part, pieces, wanted = self.part, [], len(self.part)
        if not wanted:
            return pa.nulls(0, self.type)
        with _opened(part.file, read_dictionary=[self.name] * self.is_text) as parquet:
            row = -part.skip
            for batch in parquet.iter_batches(max(wanted, PART_ROWS), part.groups, [self.name], use_threads=False):
                if row + len(batch) > 0:
                    pieces.append(batch[self.name][max(-row, 0) : wanted - row])
                if (row := row + len(batch)) >= wanted:
                    break
        return pa.concat_arrays(pieces) if len(pieces) > 1 else pieces[0]

    def census(self) -> tuple[float, float]:
        return (len(self.part), 0) if self.is_numeric else (0, len(self.part) * (self.type != pa.null()))

    def values(self) -> Array:
        """The cells in their own type, of which none is rounded to another's value."""
        array = self.array.dictionary_decode() if pa.types.is_dictionary(self.array.type) else self.array
        is_int128 = array.type == pa.binary(16) and HIDDEN in (self.part.schema.metadata or ())
        if is_int128 or pa.types.is_decimal(array.type):
            return _exact(array)
        if not self.is_numeric:
            return array.to_numpy(zero_copy_only=False)
        if not array.null_count:  # to_numpy would import pandas
            return np.from_dlpack(array)
        present = np.from_dlpack(array.drop_null())
        long = present.dtype.kind != "f" and (np.abs(present) >= EXACT_INTEGERS).any()
        values = np.full(len(array), None if long else np.nan)
        values[as_mask(array.is_valid())] = present
        return values

    def numbers(self, decimal: str, wordy: bool, advice: str = "") -> Array:
        if self.is_text:
            return super().numbers(decimal, wordy, advice)
        return as_vector(self.values(), f"Column {self.name!r}", self.part.place)

    def labels(self) -> tuple[list[str | None], Array]:
        if not self.is_text:
            distinct, codes = encode(self.values())
            return [*map(label_text, distinct), None], codes
        encoded = self.array.dictionary_encode()
        codes = np.full(len(encoded), len(encoded.dictionary))
        codes[as_mask(encoded.is_valid())] = np.from_dlpack(encoded.indices.drop_null())
        return [*encoded.dictionary.to_pylist(), None], codes


@survey.register
def _survey(column: ParquetColumn, use: Use) -> Survey:
    """The evidence for a column's type, which for numbers the footer alone gives."""
    found = Survey(len(column.part), *column.census(), column.typed)
    found.styles = set() if column.is_text else set(STYLES) - ({"truth"} if column.is_numeric else set())
    if use == "text":
        labels, codes = column.labels()
        found.spellings = [label for code in np.unique(codes)[:MOST_SPELLINGS] if (label := labels[code]) is not None]
        found.is_complete = len(labels) < MOST_SPELLINGS
    # The categories of a Polars Categorical are in the order that they were met.
    declared = not any(key.startswith(b"_PL_CATEGORICAL") for key in column.field.metadata or ())
    if column.is_text and pa.types.is_dictionary(column.type) and declared:
        found.levels = column.array.dictionary.to_pylist()
    return found


def _exact(array: pa.Array) -> Array:
    """Decimals as floats, unless some have more digits than a float holds."""
    if pa.types.is_decimal(array.type):
        texts = array.cast(pa.string())
        if (pc.max(pc.utf8_length(pc.utf8_rtrim(texts, "0"))).as_py() or 0) <= FLOAT_DIGITS:
            return texts.cast("float64").to_numpy(zero_copy_only=False)
    encoded = array.dictionary_encode(null_encoding="encode")
    codes: Array = np.from_dlpack(encoded.indices)
    return np.fromiter(map(_exactly, encoded.dictionary.to_pylist()), object)[codes]


def _exactly(value: Decimal | bytes | None) -> int | float | Decimal | None:
    """A decimal, or the bytes of a 128-bit integer, as the simplest number that equals it."""
    if value is None or isinstance(value, bytes):
        return None if value is None else int.from_bytes(value, "little", signed=True)
    return int(value) if value == int(value) else float(value) if Decimal(repr(float(value))) == value else value
