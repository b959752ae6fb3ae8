"""Every continuous family through the command, in a new process."""

from rows.cli import command_row
from rows.families import example

from thetahat.families.catalogue import UNIVARIATE


def rows():
    """The rows of this area."""
    return [command_row(example(family), 10_000) for family in UNIVARIATE if not family.support.whole]
