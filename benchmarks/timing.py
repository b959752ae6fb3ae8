"""One row of the speed table: the same job done by thetahat and by a peer."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Row:
    """`jobs()` makes the data and returns our job and the peer's, so that skipped rows cost nothing.

    Ours reads the standard errors. Each job returns its log-likelihood, or a function that computes
    it (which is not timed), or None. The peer's time is multiplied by `peer_repeats`, where it runs
    only a fraction of a loop.
    """

    name: str
    peer: str
    target: float | None
    jobs: Callable[[], tuple[Callable[[], Any], Callable[[], Any]]]
    peer_repeats: float = 1


def best_time(job: Callable[[], Any], seconds: float, least: int = 1) -> tuple[float, float | None]:
    """The shortest of as many runs as fit in `seconds`, and the job's log-likelihood."""
    times, began = [], time.perf_counter()
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        while len(times) < least or time.perf_counter() - began < seconds:
            start = time.perf_counter()
            result = job()
            times.append(time.perf_counter() - start)
        return min(times), result() if callable(result) else result
