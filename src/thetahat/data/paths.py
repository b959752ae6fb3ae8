"""What may name a file."""

import os
from pathlib import Path
from typing import Any

from thetahat.errors import DataError


def as_path(path: Any) -> Path:
    """A caller's `path` argument, checked."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise DataError(f"path is {path!r:.60}, but must be the name of a file, as text or a Path.")
    return Path(path)
