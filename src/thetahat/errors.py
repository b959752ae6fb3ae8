"""The ways in which a call says that there is no answer."""

from collections.abc import Iterable


class Error(Exception):
    """The base of every error that thetahat raises on purpose."""


class DataError(Error, ValueError):
    """The input breaks a rule. The message names the value, its place and the rule."""


class NoRows(DataError):
    """There is no row to fit. `dropped` is how many were left out for a missing value."""

    dropped = 0


class NoMaximum(Error):
    """No estimate exists. The message names the cause and what to use instead."""


class NotIdentified(Error):
    """The data cannot tell some parameters apart. The message names them."""


class NotConverged(Error):
    """The solver gave up before it could prove a maximum."""


def unknown(what: str, name: object, choices: Iterable[object]) -> DataError:
    """The error for a name that is not among `choices`, with the nearest one suggested."""
    from difflib import get_close_matches

    names = [str(choice) for choice in choices]
    folded = {choice.casefold(): choice for choice in names}
    near = get_close_matches(str(name).strip().casefold(), folded, n=1)
    hint = f" Did you mean {folded[near[0]]!r}?" if near else ""
    listed = ", ".join(names[:60]) + (", ..." if len(names) > 60 else "")
    return DataError(f"Unknown {what} {name!r}.{hint} The choices are: {listed or 'none'}.")


def require_choice(what: str, name: object, choices: Iterable[object]) -> None:
    """Raise the `unknown` error unless `name` is among `choices`."""
    if name not in choices:
        raise unknown(what, name, choices)
