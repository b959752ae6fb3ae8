"""Writing what was drawn or rendered."""

from typing import Any

from thetahat.data.atomic import replacing
from thetahat.data.paths import as_path
from thetahat.errors import DataError


def write_bytes(path: Any, content: bytes) -> None:
    """Write a file whole, or say why it cannot be written."""
    try:
        with replacing(as_path(path)) as draft:
            draft.write_bytes(content)
    except OSError as error:
        raise DataError(f"Cannot write {str(path)!r}: {error.strerror}. Name a file in a folder that exists.") from None
