"""The choice between the runners: compile once the work outweighs the cost of compiling."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from thetahat.errors import require_choice

IMPORT_SECONDS = 0.4  # of Numba
WARM_UP_SECONDS = 0.8  # what a process's first compilation costs besides, with that import
COMPILE_SECONDS = 0.5  # for a short program; twice that at DOUBLING_OPERATIONS, and rising as their square
DOUBLING_OPERATIONS = 1000
LOAD_SECONDS = 0.005  # from the cache
LARGE_SECONDS = 0.0015  # for one pass over the rows
MOST_FORESIGHT_LARGE, MOST_FORESIGHT_SMALL = 40, 6  # how many times over a repeated job's time may count
MOST_ADVANCE_SECONDS = 1.5  # of compiling, beyond the time that has really been spent, on the strength of foresight
JOBS_PER_FIT = 2  # a large fit has a subsample
NEW_SIZE = 4  # a pass this many times slower than any before it belongs to a new kind of job

_WILL_RETURN = ContextVar("will_return", default=True)


def forced() -> str:
    """The runner that `THETAHAT_ENGINE` asks for, or "auto"."""
    choice = os.environ.get("THETAHAT_ENGINE") or "auto"
    require_choice("THETAHAT_ENGINE", choice, ("auto", "numpy", "compiled"))
    return choice


@contextmanager
def last_jobs() -> Iterator[None]:
    """For work with which the process ends: its jobs will not come back, so time counts only as it is spent."""
    token = _WILL_RETURN.set(False)
    try:
        yield
    finally:
        _WILL_RETURN.reset(token)


class Switch:
    """Keeps account of the time that one function costs uncompiled, and compiles it when that pays."""

    all_spent = 0.0  # every function shares the cost of importing Numba

    def __init__(
        self, build: Callable[[], Callable[..., Any]], is_cached: Callable[[], bool], operations: int = 0
    ) -> None:
        self.build, self.is_cached = build, is_cached
        self.compile_seconds = COMPILE_SECONDS * (1 + (operations / DOUBLING_OPERATIONS) ** 2)
        self.compiled: Callable[..., Any] | None = None
        self.cached: bool | None = None
        self.spent, self.slowest, self.jobs = 0.0, 0.0, 0
        self.elapsed = 0.0  # what was spent, with no foresight

    def begin(self) -> str:
        """Count a new job, and say which runner it must use."""
        self.jobs += 1
        return forced()

    def charge(self, seconds: float) -> None:
        """Record time spent uncompiled."""
        if seconds > NEW_SIZE * self.slowest:
            self.jobs = min(self.jobs, JOBS_PER_FIT)
        self.slowest = max(self.slowest, seconds)
        self.elapsed += seconds
        # A job that keeps coming back will come back more, so its past counts extra: more so if it is large.
        repeats = max(self.jobs / JOBS_PER_FIT, 1) if _WILL_RETURN.get() else 1
        large = seconds > LARGE_SECONDS
        seconds *= min(repeats**4, MOST_FORESIGHT_LARGE) if large else min(repeats, MOST_FORESIGHT_SMALL)
        self.spent += seconds
        Switch.all_spent += seconds

    def choose(self, choice: str, expected_seconds: float) -> Callable[..., Any] | None:
        """The compiled function, if it is at hand or now worth having."""
        if choice == "numpy":
            return None
        if self.compiled is None and (choice == "compiled" or self._pays(expected_seconds)):
            import numba

            if not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
                self.compiled = self.build()
        return self.compiled

    def _pays(self, expected: float) -> bool:
        if self.spent + expected < LOAD_SECONDS:
            return False
        imported = "numba" in sys.modules
        if not imported and Switch.all_spent + expected < IMPORT_SECONDS:
            return False
        if self.cached is None:
            self.cached = self.is_cached()
        if self.cached or max(self.elapsed, expected) + MOST_ADVANCE_SECONDS < self.compile_seconds:
            return self.cached
        # What is `expected` is a whole job, of which what was `spent` may be the greater part.
        return max(self.spent, expected) >= self.compile_seconds + (0 if imported else WARM_UP_SECONDS)
