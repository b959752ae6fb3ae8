"""Files that a caller names."""

import errno
import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from thetahat.errors import DataError

PathName = str | os.PathLike[str]
TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".rdb")
PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
PACKERS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}  # the module that unpacks each
# In a folder, a table that is packed in a way that cannot be read is refused and not passed over.
PACKED_SUFFIXES = (*PACKERS, ".gzip", ".zip", ".zst", ".snappy", ".lz4")
NO_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"


def as_path(path: object) -> Path:
    """A caller's `path` argument, checked."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise DataError(f"path is {path!r:.60}, but must be the name of a file, as text or a Path.")
    return Path(os.path.expanduser(path))


def write_bytes(path: PathName, content: bytes) -> None:
    """Write a file whole, or say why it cannot be written."""
    try:
        if os.path.exists(own := as_path(path)) and not os.path.isfile(own):
            own.write_bytes(content)  # a device or a pipe is never replaced
        else:
            _replace(own.resolve(), content)
    except (OSError, UnicodeError, RuntimeError) as error:  # the last is a loop of symbolic links
        misnamed = isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError)
        advice = "Name a file in a folder that exists" if misnamed else "Put that right, or name another place"
        raise DataError(f"Cannot write {str(path)!r}: {getattr(error, 'strerror', None) or error}. {advice}.") from None


def _replace(target: Path, content: bytes) -> None:
    """Write a draft, which takes the place and the mode of `target` only once it is whole."""
    draft = target.with_name(f".{secrets.token_hex(8)}{target.suffix[:16]}")
    try:
        if exists := target.exists():
            if not os.access(target, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            draft.touch(0o600)  # so that what is private is never open to others
        draft.write_bytes(content)
        if exists:
            with suppress(OSError, AttributeError):  # only some users, on some systems, may keep the owner
                os.chown(draft, target.stat().st_uid, target.stat().st_gid)
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()


def find_files(path: PathName) -> dict[Path, dict[str, str]]:
    """The files that a path stands for, in order, each with the columns that folders such as year=2024 give it."""
    if not os.fspath(path):
        raise DataError("data is an empty path. Give the path of a file, a folder or a glob.")
    own = as_path(path)
    if os.path.isdir(own):
        matches = [own]
    elif os.path.exists(own) or not set(str(own)) & set("*?["):
        return {own: {}}
    else:
        matches = [Path(match) for match in glob.glob(str(own), recursive=True)]
        named = sum(part.startswith("_") for part in own.parts)  # as glob leaves out names that start with a point
        matches = [match for match in matches if sum(part.startswith("_") for part in match.parts) <= named]
    try:
        found = sorted({file for match in matches for file in (_tables_in(match) if match.is_dir() else [match])})
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}.") from None
    if not found:
        raise DataError(f"No Parquet or CSV file matches {str(own)!r}. Check it; a glob with ** searches subfolders.")
    if twice := {file.with_suffix("") for file in found if file.suffix.lower() in PACKERS}.intersection(found):
        raise DataError(f"{min(twice)} is there both plain and compressed. Remove one, or name the files with a glob.")
    return {file: _partition(file, own) for file in found}


def _tables_in(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        plain = path.with_suffix("") if path.suffix.lower() in PACKED_SUFFIXES else path
        if path.name.startswith(".") or (path.name.startswith("_") and "=" not in path.name):
            continue
        if path.is_dir():
            yield from _tables_in(path) if "=" in path.name else ()
        elif plain.suffix.lower() in (*TEXT_SUFFIXES, *PARQUET_SUFFIXES):
            yield path


def _partition(file: Path, named: Path) -> dict[str, str]:
    pairs = (folder.split("=", 1) for folder in file.parent.parts if "=" in folder and folder not in named.parts)
    return {unquote(name): "" if value == NO_PARTITION_VALUE else unquote(value) for name, value in pairs}
