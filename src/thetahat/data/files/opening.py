"""Tables from files."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, AnyStr, BinaryIO

from thetahat.data.files.delimited import decoded, delimited_parts, packer
from thetahat.data.files.dialect import HEAD_CHARACTERS
from thetahat.data.files.parts import File, Part, ReadOptions
from thetahat.data.files.paths import PARQUET_SUFFIXES, TEXT_SUFFIXES, PathName, as_path, find_files
from thetahat.data.files.records import read_json, read_line, read_workbook
from thetahat.data.files.table import FileTable
from thetahat.errors import DataError, NoRows

if TYPE_CHECKING:
    from thetahat.data.partitions.sources import Files

LARGEST_WHOLE = 256_000_000  # bytes, for every format but Parquet
PACKING = 4  # about how much larger text is than its compressed file
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(path: PathName | BinaryIO, **options: Any) -> "FileTable | Files":
    """The table in CSV, TSV, plain text, Parquet, JSON Lines or xlsx files, for use as `data=`.

    The format and dialect are seen from the contents. Messages name the line in the file, and only the
    columns that are used need be clean. The options settle what the file leaves open. More than 256 MB
    of text stay in their files, and are fitted in parts.

    Args:
        path: a path, a glob, a folder, or an open binary file.
        separator: the character between cells, or "tab" or "space".
        decimal: the decimal mark, "." or ",".
        header: whether the first row of the table names the columns.
        skip_lines: the numbers, from 1, of lines to leave out of each file.
        sheet: the name of a workbook's sheet.
        encoding: for text that is not UTF-8 or UTF-16, such as "cp1252".
        na: the cells that count as missing, besides empty ones, in place of "NA", "n/a", "#DIV/0!" and the like.
        labels: columns to read as labels although they hold numbers.
        keep_totals: take rows that look like totals as data.
        multiline: whether a quoted cell may hold line breaks.
    """
    if unknown := options.keys() - ReadOptions.__annotations__.keys():
        raise DataError(f"read_table has no option {min(unknown)!r}. It has {', '.join(ReadOptions.__annotations__)}.")
    settings = ReadOptions(**options)
    if not isinstance(path, str | os.PathLike):
        if not (hasattr(path, "read") and isinstance(content := _drained(path), bytes)):
            raise DataError(f"path is {path!r:.60}, but must be a path, or a file that was opened with 'rb'.")
        return FileTable(parts_of([File(content, settings)], keep=True))
    if text_bytes(files := files_at(path, settings)) <= LARGEST_WHOLE:
        return FileTable(parts_of(files, keep=True))
    from thetahat.data.partitions.sources import Files

    return Files(parts_of(files, keep=False))


def read_whole(path: PathName | BinaryIO, **options: Any) -> FileTable:
    """`read_table`, for a job that needs all the rows at once."""
    if not isinstance(table := read_table(path, **options), FileTable):
        limit = f"{LARGEST_WHOLE // 10**6} MB of text"
        raise DataError(f"This needs all the rows at once, but {path!s} is over {limit}. Split it, or save as Parquet.")
    return table


def files_at(path: PathName, options: ReadOptions) -> list[File]:
    """The files that a path, a glob or a folder stands for."""
    found, files = find_files(path), []
    notes = _passed_over(as_path(path)) if os.path.isdir(as_path(path)) else ()
    for own, constants in found.items():
        with File(own, options, str(own)).opened() as binary:
            status = os.fstat(binary.fileno())
            stamp = (status.st_size, status.st_mtime_ns) if own.is_file() else None  # a pipe can be read only once
            source = own.absolute() if stamp else _drained(binary)
        files.append(File(source, options, str(own), len(found) == 1, constants, stamp, notes))
    return files


def _passed_over(folder: Path) -> tuple[str, ...]:
    """A note on a folder's workbooks and JSON files, which are as often copies or results as more rows."""
    names = [file.name for file in folder.glob("[!._~]*") if file.suffix.lower() in (*JSON_SUFFIXES, ".xlsx")]
    listed = ", ".join(sorted(names)[:3]) + ", ..." * (len(names) > 3)
    return (f"A folder gives only text and Parquet files. To read {listed} too, use a glob.",) * bool(names)


def text_bytes(files: Sequence[File]) -> int:
    """About how much delimited text there is in some files."""
    typed = {*PARQUET_SUFFIXES, *JSON_SUFFIXES, ".xlsx"}
    return sum(f.stamp[0] * (PACKING if packer(f) else 1) for f in files if f.stamp and not typed & _suffixes(f))


def parts_of(files: Sequence[File], keep: bool) -> list[Part]:
    """The parts that make up some files. Those of text `keep` it, or will read it again."""
    parts: list[Part] = []
    for file in files:
        try:
            parts += _parts(file, keep)
        except NoRows:  # a job that writes many files leaves some empty
            if file is files[-1] and not parts:
                raise
    return parts


def _parts(file: File, keep: bool) -> Sequence[Part]:
    with file.opened() as binary:
        if (start := binary.read(4)) == b"PAR1":
            from thetahat.data.files.parquet import parquet_parts

            return list(parquet_parts(file))
        if start in WORKBOOK_STARTS:
            return [read_workbook(start + _drained(binary), file)]
    with decoded(file) as stream:
        head = stream.read(4096).removeprefix("\ufeff")
        if "\0" in head.partition("\n")[0]:
            raise DataError("The file is not a table: it holds null bytes. Use CSV, TSV, Parquet, JSON Lines or xlsx.")
        suffixes = _suffixes(file)
        if suffixes & {*JSON_SUFFIXES} or (head.lstrip()[:1] in ("{", "[") and not suffixes & {*TEXT_SUFFIXES}):
            return [read_json(head + _drained(stream), file)]
        text = (head + stream.read(HEAD_CHARACTERS)).strip() if "\n" not in head.strip() else "\n"
        if "\n" not in text and not stream.read(1) and (sample := read_line(text, file)):
            return [sample]
        stream.seek(0)
        return list(delimited_parts(file, stream, keep))


def _suffixes(file: File) -> set[str]:
    return {suffix.lower() for suffix in Path(file.name).suffixes[-2 if packer(file) else -1 :]}


def _drained(stream: IO[AnyStr]) -> AnyStr:
    """All of a stream that cannot be read in parts."""
    if len(content := stream.read(LARGEST_WHOLE + 1)) > LARGEST_WHOLE:
        raise DataError(
            f"The input is over {LARGEST_WHOLE // 10**6} MB, the limit for a pipe, a workbook or JSON. Save it as a "
            "CSV or Parquet file, which is read in parts."
        )
    return content
