"""Write a file whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft path that takes the place of `path`, with its mode, only if the block succeeds."""
    if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe is written to, and never replaced
        yield Path(path)
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}{target.suffix[:16]}")
    try:
        if exists := target.exists():
            if not os.access(target, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
            draft.touch(0o600)  # so that what is private is never open to others
        yield draft
        if exists:
            with suppress(OSError, AttributeError):  # only some users, on some systems, may keep the owner
                os.chown(draft, target.stat().st_uid, target.stat().st_gid)
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()
