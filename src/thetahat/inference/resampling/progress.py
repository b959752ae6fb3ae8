"""A progress bar for long work. It shows only on a terminal or in a notebook, and only after a while."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import Any

PATIENCE = 1.0  # seconds of work before a bar appears

_state = threading.local()


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _bar() -> Any:
    from rich import progress as parts
    from rich.console import Console

    columns = (
        parts.TextColumn("{task.description}", markup=False),
        parts.BarColumn(),
        parts.TaskProgressColumn(),
        parts.TimeRemainingColumn(),
    )
    return parts.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False
    )


@contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with each amount of work done. Work inside other work shows no bar of its own."""
    nested, began, done, bar = getattr(_state, "busy", False), monotonic(), 0.0, None

    def advance(amount: float) -> None:
        nonlocal done, bar
        done += amount
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done)
        elif not nested and done < total and monotonic() - began >= PATIENCE and _is_watched():
            bar = _bar()
            bar.add_task(description, total=total, completed=done)
            cleanup.enter_context(bar)

    with ExitStack() as cleanup:
        _state.busy = True
        cleanup.callback(setattr, _state, "busy", nested)
        yield advance
