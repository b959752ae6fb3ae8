"""Tables from files."""

import codecs
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from thetahat.data.paths import PathName
from thetahat.data.reading.delimited import HEAD_CHARACTERS, Dialect, find_dialect, parse_text, read_delimited
from thetahat.data.reading.options import ReadOptions
from thetahat.data.reading.parquet import ParquetTable
from thetahat.data.reading.records import read_json, read_workbook
from thetahat.data.table import Table
from thetahat.errors import DataError

__all__ = ["TEXT_SUFFIXES", "Dialect", "parse_rows", "read_table", "sniff"]

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat")
LARGEST_WHOLE_FILE = 256_000_000  # bytes, for every format but Parquet
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(path: str | os.PathLike[str] | BinaryIO, **options: Any) -> Table:
    """The table in a CSV, TSV, plain text, Parquet, JSON Lines or xlsx file, for use as `data=`.

    The format and dialect are seen from the contents. Messages name the line in the file, and only the
    columns that are used need be clean. The options settle what the file leaves open.

    Args:
        path: a path, or an open binary file.
        separator: the character between cells, or "tab" or "space".
        decimal: the decimal mark, "." or ",".
        header: whether the first row of the table names the columns.
        skip_lines: the numbers, from 1, of lines to leave out.
        sheet: the name of a workbook's sheet.
        encoding: for text that is not UTF-8, UTF-16 or Windows-1252.
        na: the cells that count as missing, in place of "NA", "n/a", "#DIV/0!" and the like.
        labels: columns to read as labels although they hold numbers.
        keep_totals: take rows that look like totals as data.
    """
    if unknown := options.keys() - ReadOptions.__annotations__.keys():
        raise DataError(f"read_table has no option {min(unknown)!r}. It has {', '.join(ReadOptions.__annotations__)}.")
    settings = ReadOptions(**options)
    with _opened(path) as file:
        raw = file.read(4)
        if isinstance(path, str | os.PathLike) and Path(path).is_file():
            if raw == b"PAR1":
                return ParquetTable(Path(path).resolve())
            _require_small(Path(path).stat().st_size)
        raw += file.read(LARGEST_WHOLE_FILE)
    _require_small(len(raw))
    if raw.startswith(b"PAR1"):
        return ParquetTable(raw)
    if raw.startswith(WORKBOOK_STARTS):
        return read_workbook(raw, settings)
    text = _decode(raw, settings.encoding)
    suffix = Path(path).suffix.lower() if isinstance(path, str | os.PathLike) else ""
    if suffix in (".json", ".jsonl", ".ndjson") or (suffix not in TEXT_SUFFIXES and text.lstrip()[:1] in ("{", "[")):
        return read_json(text, settings)
    return read_delimited(text, settings)


def sniff(path: PathName) -> Dialect:
    """The dialect of a delimited file, from its head, so that `parse_rows` can read any part of it."""
    with _opened(path) as file:
        head = file.read(HEAD_CHARACTERS // 2) + file.readline(HEAD_CHARACTERS // 2)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise DataError(f"{path} is UTF-16, which cannot be read in parts. Save it as UTF-8 or Parquet.")
    dialect = find_dialect(_decode(head), ReadOptions(), in_parts=True)
    start = sum(map(len, islice(io.BytesIO(head), dialect.first_line - 1)))
    return replace(dialect, start=start)


def parse_rows(raw: bytes, dialect: Dialect, first_line: int) -> Table:
    """The table in some whole lines of a file's data, of which the first has this number."""
    return parse_text(_decode(raw), dialect, first_line)


@contextmanager
def _opened(path: PathName | BinaryIO) -> Iterator[BinaryIO]:
    try:
        if isinstance(path, str | os.PathLike):
            with open(path, "rb") as file:
                yield file
        else:
            yield path
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None


def _require_small(size: int) -> None:
    if size > LARGEST_WHOLE_FILE:
        raise DataError(
            f"The file is over {LARGEST_WHOLE_FILE // 10**6} MB, the limit for reading one whole. Save it as Parquet, "
            "or fit one family to it as a CSV file with no reading options, which is read in parts."
        )


def _decode(raw: bytes, encoding: str | None = None) -> str:
    from charset_normalizer import from_bytes

    # Columns of figures do not read like prose, so the library is asked only which encoding the bytes are valid in.
    choices = [encoding] if encoding else ENCODINGS
    match = from_bytes(
        raw, steps=1, chunk_size=1, threshold=10, cp_isolation=choices, preemptive_behaviour=False
    ).best()
    if match is None:
        raise DataError(
            f"The file is not a table, or not {encoding or 'UTF-8, UTF-16 or Windows-1252'} text. Use CSV, TSV, "
            "Parquet, JSON Lines or xlsx, uncompressed, or name the encoding with read_table(encoding='NAME')."
        )
    return str(match)
