"""Compile with Numba, and keep the machine code. A missing, corrupt or read-only cache costs only time."""

import contextlib
import hashlib
import os
import sys
import threading
import types
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

_LOCK = threading.RLock()
# A fork must not copy a compiler that another thread is halfway through.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


def folder() -> Path:
    """Where compiled kernels are kept: `THETAHAT_CACHE`, or the user's cache folder."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("THETAHAT_CACHE") or user_cache_path("thetahat")) / "kernels"


@cache
def _support_source() -> bytes:
    return b"".join(Path(__file__).with_name(name).read_bytes() for name in ("vector_math.py", "cache.py"))


def _path(source: str) -> Path:
    # Numba's own index adds its version, Python's and the processor.
    return folder() / f"kernel_{hashlib.sha256(_support_source() + source.encode()).hexdigest()[:32]}.py"


def is_cached(source: str) -> bool:
    """Whether `load` is likely to find machine code for this source."""
    return os.path.exists(_path(source))


def _machine_code(place: Path, module_file: str) -> list[Path]:
    """The index and the code that Numba keeps in `place` for a module."""
    return list(place.glob(f"{Path(module_file).stem}.*.nb[ic]"))


def has_machine_code(module_file: str) -> bool:
    """Whether `jit` is likely to find machine code for a function in this file."""
    return bool(_machine_code(Path(module_file).with_name("__pycache__"), module_file))


def _seal(path: Path) -> Path:
    """The empty file that vouches for what `path` now holds."""
    return path.with_name(f"{path.name}.{hashlib.sha256(path.read_bytes()).hexdigest()[:16]}.seal")


def _publish(path: Path, source: str) -> None:
    """Numba caches beside a source file and trusts its time stamp, so an existing file is never replaced."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}.tmp")
        try:
            draft.write_text(source, "utf-8")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def load(source: str) -> Callable[..., Any]:
    """Compile the `kernel` of a module's source, for arguments of the module's `KINDS`."""
    path = _path(source)
    with _LOCK:
        with contextlib.suppress(OSError):
            _publish(path, source)
        # What runs is the source in hand; the file only gives the cache a place.
        module = sys.modules[f"thetahat_{path.stem}"] = types.ModuleType(f"thetahat_{path.stem}")
        exec(compile(source, path, "exec"), module.__dict__)
        return jit(module.kernel, module.KINDS)


def jit(function: Callable[..., Any], kinds: Sequence[str]) -> Callable[..., Any]:
    """Compile a function whose arguments are of these kinds; a kind that starts with "out" is writable."""
    with _LOCK:
        import numba

        def argument(kind: str) -> Any:
            dtype = numba.int64 if kind.endswith("indices") else numba.float64
            dimensions = 2 if kind.endswith("matrix") else 1
            return numba.types.Array(dtype, dimensions, "C", readonly=not kind.startswith("out"))

        signature = tuple(map(argument, kinds))
        options: dict[str, Any] = {
            "nogil": True,
            "error_model": "numpy",
            "fastmath": {"contract"},
            "no_cfunc_wrapper": True,
        }
        try:
            return _through_cache(numba.njit(cache=True, **options)(function), signature)
        except Exception:  # a cache that cannot be used can raise anything; a real fault is raised again below
            return numba.njit(signature, **options)(function)


def _through_cache(dispatcher: Any, signature: tuple[Any, ...]) -> Any:
    """Numba runs whatever machine code it finds, so files that have changed since they were written go first."""
    files = partial(_machine_code, Path(dispatcher.stats.cache_path), dispatcher.py_func.__code__.co_filename)
    for path in files():
        if not _seal(path).exists():
            path.unlink()
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    if dispatcher.stats.cache_misses:
        with contextlib.suppress(OSError):
            for path in files():
                _seal(path).touch()
    return dispatcher
