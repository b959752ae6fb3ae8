"""What `thetahat fit --by` prints."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from thetahat.cli.output import as_csv, as_json
from thetahat.cli.results import DEFAULT_LEVEL, Result, fit_record
from thetahat.cli.wording import reworded, say
from thetahat.errors import Error
from thetahat.text import printable

if TYPE_CHECKING:
    from thetahat.api.groups.result import Groups
    from thetahat.cli.group_rankings import BestByGroup

# The options that ask for more than a group's row of the table, at their defaults.
NO_EXTRAS = {"quantile": [], "exceed": [], "gof": False, "intervals": None}


def describe_groups(groups: Groups | BestByGroup, arguments: Namespace) -> str:
    """The groups in the format that the options ask for."""
    failed = groups.failed
    if len(failed) == len(groups):
        label, error = next(iter(failed.items()))
        raise type(error)(f"No group could be fitted. For {label!r}: {error}")
    if failed:
        say(f"note: {len(failed):,} of {len(groups):,} groups have no estimate; the output gives each one's reason.")
    reasons = {label: reworded(str(error)) for label, error in failed.items()}
    asked = any(vars(arguments)[option] for option in (*NO_EXTRAS, "sandwich")) or arguments.level != DEFAULT_LEVEL
    for note in groups.notes if arguments.json or arguments.csv or asked else ():  # the plain table has them
        say(f"note: {note}")
    if arguments.json:
        records = _for_each(groups, arguments, Result.record)
        blank = dict.fromkeys(fit_record(groups[next(iter(records))]))
        records |= {label: blank | {"status": "failed", "reason": reason} for label, reason in reasons.items()}
        return as_json([{"group": label, **records[label]} for label in groups])
    if arguments.csv:
        extras = _for_each(groups, arguments, Result.flat) if asked else {}
        rows = zip(groups, groups.table().to_dict("records"), strict=True)
        return as_csv([row | {"reason": reworded(row["reason"])} | extras.get(label, {}) for label, row in rows])
    if not asked:
        return reworded(str(groups))
    texts = _for_each(groups, arguments, Result.text) | reasons
    return "\n\n".join(f"== {printable(label)} ==\n{texts[label]}" for label in groups)


def _for_each(groups: Groups | BestByGroup, arguments: Namespace, describe: Callable[[Result], Any]) -> dict[Any, Any]:
    """A description of each group that has a fit. One that lacks a test or an interval stops no other."""
    plain = Namespace(**vars(arguments) | NO_EXTRAS)
    descriptions, errors = {}, {}
    for label, member in groups.fitted().items():
        try:
            descriptions[label] = describe(Result(member, arguments))
        except Error as error:
            descriptions[label], errors[label] = describe(Result(member, plain)), error
    if len(errors) == len(descriptions):
        raise next(iter(errors.values()))
    for label, reason in errors.items():
        say(f"note: Group {label!r} has only its estimates. {reason}")
    return descriptions
