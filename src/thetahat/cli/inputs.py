"""Opening the file that a command names, and choosing its column."""

import os
import sys
from argparse import Namespace
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from thetahat.cli.calls import Call, Known
from thetahat.cli.wording import say
from thetahat.data.files.opening import read_table, read_whole
from thetahat.data.files.parts import ReadOptions
from thetahat.data.files.paths import find_files
from thetahat.data.files.table import FileTable
from thetahat.data.partitions.sources import Files, open_data
from thetahat.errors import DataError


@contextmanager
def opened(arguments: Namespace, whole: bool = False) -> Iterator[Known]:
    """The `data=` for the command's file, which unless wanted `whole` is left in parts if it is large.

    What a user should know of how it was read is said at the end, when the columns have been used.
    """
    path = arguments.file
    options = {f.name: value for f in fields(ReadOptions) if (value := getattr(arguments, f.name)) is not None}
    with ExitStack() as stack:
        if path == "-" and (sys.stdin is None or sys.stdin.isatty()):
            raise DataError("The file is -, but nothing is piped in. Name a file, or pipe the data to the command.")
        if address := getattr(arguments, "scheduler", None):
            if path == "-":
                raise DataError("--scheduler needs files that the workers can read. Save the data, and name the file.")
            from thetahat.partitioned.cluster import on_cluster

            data: Any = stack.enter_context(on_cluster(address, path, **options))
        elif path == "-" or options or whole:
            data = (read_whole if whole else read_table)(sys.stdin.buffer if path == "-" else path, **options)
        else:
            data = open_data(path)
        try:
            yield Known(repr(Call("read_table", "data.csv" if path == "-" else path, **options)), data)
        finally:
            for note in data.notes:
                say(f"note: {note}")


def is_input(path: Path, arguments: Namespace) -> bool:
    """Whether a file is one that the command reads, under whatever name."""
    try:
        own = path.stat()
        if arguments.file == "-":
            return os.path.samestat(own, os.fstat(sys.stdin.fileno()))
    except (OSError, AttributeError):  # there is no such file, or standard input is none
        return False
    return any(os.path.exists(file) and os.path.samestat(own, file.stat()) for file in find_files(arguments.file))


def only_column(data: FileTable | Files, taken: Collection[Any]) -> str:
    """The one column of numbers that no option has `taken` for another purpose."""
    table = data if isinstance(data, FileTable) else data.head()
    spoken_for = {name.strip().casefold() for name in taken if isinstance(name, str)}
    names = [name for name in data.names if name.casefold() not in spoken_for]
    if len(data.names) > 1 and data.names[0] in ("", "column_1") and data.names[1] != "column_2":
        names = [name for name in names if name != data.names[0]]  # the row numbers that R and pandas write
    numeric = [name for name in names if name in table.names and table.holds_numbers(name)]
    if len(choices := numeric or names) == 1:
        if len(data.names) > 1:
            say(f"note: Fitting column {choices[0]!r}; --column chooses another.")
        return choices[0]
    listed = ", ".join(choices[:60]) + (", ..." if len(choices) > 60 else "")
    found = f"{len(numeric):,} columns" if numeric else "no column"
    raise DataError(
        f"The file has {found} of plain numbers. Choose one with --column NAME: {listed or 'none is left'}."
    )
