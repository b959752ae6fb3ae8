"""Rows in partitions, and the two places where work on them can run: this process, or Dask's workers."""

from __future__ import annotations

import pickle
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from thetahat.aliases import Array
from thetahat.data.excerpts import copied, joined
from thetahat.data.table import Table
from thetahat.errors import DataError, Error

Reader = Callable[[], Table]
Split = Callable[..., Mapping[int, Table]]


class _Folder:
    """A temporary folder that goes with its last reader. A `TemporaryDirectory` would warn that it was left open."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="thetahat-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


@contextmanager
def _spilling() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"Cannot write the groups' rows to the temporary folder: {error.strerror}. Make room there, or name "
            "another folder in the environment variable TMPDIR."
        ) from None


@dataclass(frozen=True)
class Partitions:
    """The columns `names` of some rows. Calling `readers[i]` gives a table of `sizes[i]` of them, in this process."""

    names: Sequence[str]
    readers: Sequence[Any]
    sizes: Array

    reader = partial  # makes a reader of a function and its arguments

    def map(self, function: Callable[..., Any], *each: Sequence[Any]) -> Iterator[Any]:
        """`function` of each partition's table, and of that partition's entry in each of `each`, in order."""
        with ThreadPoolExecutor(1, "thetahat-reader") as pool:  # reads ahead by one partition
            coming = pool.submit(self.readers[0])
            for index in range(len(self.readers)):
                table = coming.result()
                if index + 1 < len(self.readers):
                    coming = pool.submit(self.readers[index + 1])
                yield _quietly(function, table, *(values[index] for values in each))

    def dealt(self, split: Split, sizes: Array, *each: Sequence[Any]) -> list[Partitions]:
        """The rows dealt into hands. `split` gives a partition's rows by hand: `sizes[partition, hand]` of them."""
        with _spilling():
            folder = _Folder()
        hands: list[list[Reader]] = [[] for _ in sizes.T]
        for index, pieces in enumerate(self.map(split, *each)):
            for hand, piece in pieces.items():
                with _spilling():
                    (folder.path / f"{hand}-{index}").write_bytes(pickle.dumps(piece))
                hands[hand].append(partial(_unspilled, folder, f"{hand}-{index}"))
        return [Partitions(self.names, hand, own[own > 0]) for hand, own in zip(hands, sizes.T, strict=True)]

    def merged(self, hands: Sequence[Partitions]) -> Partitions:
        """A partition for each of some hands."""
        readers = [self.reader(partial(_read_all, self.names), *hand.readers) for hand in hands]
        return replace(self, readers=readers, sizes=np.array([hand.sizes.sum() for hand in hands]))

    def held(self, hands: Sequence[Partitions]) -> Sequence[Partitions]:
        """Some hands, kept where they were dealt so that each pass need not deal them again."""
        return hands


@dataclass(frozen=True)
class DaskPartitions(Partitions):
    """Partitions whose readers are called by Dask's workers. A reader may be a `Delayed` that makes one."""

    client: Any = None  # None for whichever scheduler is current

    @staticmethod
    def reader(function: Callable[..., Table], *arguments: Any) -> Any:  # type: ignore[override]
        """The `Delayed` that makes a reader, from arguments that may be delayed too."""
        return _delayed(partial)(function, *arguments)

    def _tasks(self, function: Callable[..., Any], each: Sequence[Sequence[Any]]) -> list[Any]:
        return [
            _delayed(partial(_attempt, function, [values[index] for values in each]))(_delayed(reader))
            for index, reader in enumerate(self.readers)
        ]

    def map(self, function: Callable[..., Any], *each: Sequence[Any]) -> Iterator[Any]:
        import dask

        for result in dask.compute(*self._tasks(function, each), scheduler=self.client, optimize_graph=False):
            if isinstance(result, Error):
                raise result
            yield result

    def dealt(self, split: Split, sizes: Array, *each: Sequence[Any]) -> list[Partitions]:
        splits, pick = self._tasks(split, each), _delayed(_picked)
        return [
            DaskPartitions(self.names, [pick(splits[i], hand) for i in np.flatnonzero(own)], own[own > 0], self.client)
            for hand, own in enumerate(sizes.T)
        ]

    def held(self, hands: Sequence[Partitions]) -> Sequence[Partitions]:
        from dask.base import get_scheduler

        client: Any = getattr(get_scheduler(scheduler=self.client), "__self__", None)
        if not hasattr(client, "persist") or not hands:  # Dask's local schedulers cannot spill to disk
            return hands
        kept = iter(client.persist([reader for hand in hands for reader in hand.readers], optimize_graph=False))
        return [replace(hand, readers=[next(kept) for _ in hand.readers]) for hand in hands]


def _delayed(value: Any) -> Any:
    from dask import delayed

    return delayed(value, pure=False, traverse=False)


def _quietly(function: Callable[..., Any], *arguments: Any) -> Any:
    with np.errstate(all="ignore"):
        return function(*arguments)


def _attempt(function: Callable[..., Any], arguments: Sequence[Any], reader: Reader) -> Any:
    """A fault in the data is handed back, so that the first in the input is raised and no worker logs a crash."""
    try:
        return _quietly(function, reader(), *arguments)
    except Error as error:
        return error.with_traceback(None)


def _picked(pieces: Mapping[int, Table] | Error, hand: int) -> Reader:
    if isinstance(pieces, Error):
        raise pieces
    return partial(copied, pieces[hand], pieces[hand].names)


def _unspilled(folder: _Folder, name: str) -> Table:
    return pickle.loads((folder.path / name).read_bytes())


def _read_all(names: Sequence[str], *readers: Reader) -> Table:
    return joined([read() for read in readers], names)
