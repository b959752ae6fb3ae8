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
from thetahat.data.files.columns import MOST_SPELLINGS, STYLES, Column, Survey, TextColumn, Use
from thetahat.data.files.parts import File, Part
from thetahat.data.files.texts import Texts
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

    def _column(self, index: int) -> Column:
        return ArrowColumn(self, self.schema.field(index))


class ArrowColumn(Column):
    """A column whose type the file declares."""

    part: ParquetPart

    def __init__(self, part: ParquetPart, field: pa.Field) -> None:
        self.part, self.field, self.name, self.type = part, field, field.name, field.type
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        self.is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)
        self.is_numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)

    @cached_property
    def array(self) -> pa.Array:
        """The cells, with text as a dictionary."""
        if pa.types.is_nested(self.type):
            raise DataError(f"Column {self.name!r} holds {self.type}, but must hold one value a row. Flatten it.")
        part, pieces, wanted = self.part, [], len(self.part.lines)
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
        return (len(self.part.lines), 0) if self.is_numeric else (0, len(self.part.lines) * (self.type != pa.null()))

    def survey(self, use: Use) -> Survey:
        found = Survey(
            *self.census(), size=len(self.part.lines), decimal=".", declared="text" if self.is_text else "other"
        )
        found.styles = set() if self.is_text else set(STYLES) - ({"truth"} if self.is_numeric else set())
        if use == "text":
            labels, codes = self.labels()
            used = (labels[code] for code in np.unique(codes)[:MOST_SPELLINGS])
            found.spellings = {label for label in used if label is not None}
        # The categories of a Polars Categorical are in the order that they were met.
        declared = not any(key.startswith(b"_PL_CATEGORICAL") for key in self.field.metadata or ())
        if pa.types.is_dictionary(self.type) and declared and pa.types.is_dictionary(self.array.type):
            found.levels = self.array.dictionary.to_pylist() if self.is_text else None
        return found

    def values(self) -> Array:
        """The cells in their own type, of which none is rounded to another's value."""
        array = self.array.dictionary_decode() if pa.types.is_dictionary(self.array.type) else self.array
        if pa.types.is_decimal(array.type) or (
            array.type == pa.binary(16) and HIDDEN in (self.part.schema.metadata or ())
        ):
            return self._exact(array)
        if not self.is_numeric:
            return array.to_numpy(zero_copy_only=False)
        if not array.null_count:  # to_numpy would import pandas
            return np.from_dlpack(array)
        present = np.from_dlpack(array.drop_null())
        long = present.dtype.kind != "f" and (np.abs(present) >= EXACT_INTEGERS).any()
        values = np.full(len(array), None if long else np.nan)
        values[np.from_dlpack(array.is_valid().cast("uint8")).astype(bool)] = present
        return values

    def _exact(self, array: pa.Array) -> Array:
        """Decimals as floats, unless some have more digits than a float holds."""
        if pa.types.is_decimal(array.type):
            texts = array.cast(pa.string())
            if (pc.max(pc.utf8_length(pc.utf8_rtrim(texts, "0"))).as_py() or 0) <= FLOAT_DIGITS:
                return texts.cast("float64").to_numpy(zero_copy_only=False)
        encoded = array.dictionary_encode(null_encoding="encode")
        return np.fromiter(map(_exactly, encoded.dictionary.to_pylist()), object)[
            np.from_dlpack(encoded.indices).astype(int)
        ]

    def numbers(self, decimal: str, truths: bool, advice: str = "") -> Array:
        if self.is_text:
            return self.as_text().numbers(decimal, truths, advice)
        return as_vector(self.values(), f"Column {self.name!r}", self.part.place)

    def labels(self) -> tuple[list[str | None], Array]:
        if not self.is_text:
            distinct, codes = encode(self.values())
            return [*map(label_text, distinct), None], codes
        encoded = self.array.dictionary_encode()
        codes = np.full(len(encoded), len(encoded.dictionary))
        codes[np.from_dlpack(encoded.is_valid().cast("uint8")).astype(bool)] = np.from_dlpack(
            encoded.indices.drop_null()
        )
        return [*encoded.dictionary.to_pylist(), None], codes

    def as_text(self) -> TextColumn:
        labels, codes = self.labels()
        return TextColumn(self.part, self.name, Texts.of(labels[code] or "" for code in codes.tolist()))


def _exactly(value: Decimal | bytes | None) -> int | float | Decimal | None:
    """A decimal, or the bytes of a 128-bit integer, as the simplest number that equals it."""
    if value is None or isinstance(value, bytes):
        return None if value is None else int.from_bytes(value, "little", signed=True)
    return int(value) if value == int(value) else float(value) if Decimal(repr(float(value))) == value else value
