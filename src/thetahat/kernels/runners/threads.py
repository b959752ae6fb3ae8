"""Run independent pieces of work on every core. Kernels and NumPy release the interpreter lock."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np

from thetahat.errors import DataError

Item = TypeVar("Item")
Result = TypeVar("Result")

_pools: dict[tuple[int, int], Any] = {}  # by process: a forked child has none of its parent's threads
_state = threading.local()


def thread_count() -> int:
    """`THETAHAT_THREADS`, or the number of cores that this process may use."""
    if asked := os.environ.get("THETAHAT_THREADS"):
        if not asked.isdecimal() or int(asked) < 1:
            raise DataError(f"THETAHAT_THREADS is {asked!r}; it must be a whole number from 1 up.")
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def spread(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each item, in order, with NumPy's warnings off."""
    results: list[Any] = [None] * len(items)
    waiting = iter(range(len(items)))

    def work() -> None:
        nested, _state.busy = getattr(_state, "busy", False), True
        try:
            with np.errstate(all="ignore"):
                for i in waiting:
                    results[i] = function(items[i])
        finally:
            _state.busy = nested
            for _ in waiting:  # after an error or Ctrl-C, the other threads stop too
                pass

    helpers = []
    if len(items) > 1 and not getattr(_state, "busy", False) and (count := thread_count()) > 1:
        from concurrent.futures import ThreadPoolExecutor

        key = (os.getpid(), count)
        pool = _pools.get(key) or _pools.setdefault(key, ThreadPoolExecutor(count - 1, "thetahat"))
        helpers = [pool.submit(work) for _ in range(min(count, len(items)) - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return results


class _Silence:
    """Python's warning filters are global, so the first thread in saves them and the last one out restores them."""

    lock, users, saved = threading.Lock(), 0, ExitStack()


@contextmanager
def silenced() -> Iterator[None]:
    """No warnings from NumPy, SciPy or a user's function, about values that a search only passes through."""
    with _Silence.lock:
        if not _Silence.users:
            _Silence.saved.enter_context(warnings.catch_warnings(action="ignore"))
        _Silence.users += 1
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        with _Silence.lock:
            _Silence.users -= 1
            if not _Silence.users:
                _Silence.saved.close()
