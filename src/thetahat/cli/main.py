"""The entry point: run a command, and turn its outcome into an exit status."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from thetahat.cli.arguments import build_parser
from thetahat.cli.wording import say
from thetahat.errors import DataError, Error

NO_ESTIMATE, BAD_INPUT, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141


def run(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    try:
        arguments = build_parser().parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    try:
        module, _, function = arguments.handler.partition(":")
        getattr(import_module(f"thetahat.cli.{module}"), function)(arguments)
        sys.stdout.flush()
    except Error as error:
        bad_input = isinstance(error, DataError)
        say(f"{'error' if bad_input else 'no estimate'}: {error}")
        return BAD_INPUT if bad_input else NO_ESTIMATE
    except MemoryError:
        say("error: The job needs more memory than there is. Use fewer rows or a smaller model.")
        return BAD_INPUT
    except BrokenPipeError:
        raise
    except OSError as error:
        say(f"error: Cannot write {error.filename or 'the output'}: {error.strerror}. Send it somewhere else.")
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def main() -> None:
    """The `thetahat` program."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file or a pipe gets UTF-8 in any locale, and a label must not stop a terminal that cannot show it.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    try:
        status = run()
    except BrokenPipeError:
        status = PIPE_CLOSED
    if status:  # what could not be written would fail again in the flush at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(status)
