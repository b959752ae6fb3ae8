"""Files that a caller names."""

import os
from pathlib import Path

from thetahat.data.atomic import replacing
from thetahat.errors import DataError

PathName = str | os.PathLike[str]


def as_path(path: object) -> Path:
    """A caller's `path` argument, checked."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise DataError(f"path is {path!r:.60}, but must be the name of a file, as text or a Path.")
    return Path(path)


def write_bytes(path: PathName, content: bytes) -> None:
    """Write a file whole, or say why it cannot be written."""
    try:
        with replacing(as_path(path)) as draft:
            draft.write_bytes(content)
    except OSError as error:
        misnamed = isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError)
        advice = "Name a file in a folder that exists" if misnamed else "Put that right, or name another place"
        raise DataError(f"Cannot write {str(path)!r}: {error.strerror}. {advice}.") from None
