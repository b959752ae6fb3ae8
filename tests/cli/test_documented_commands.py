"""The commands in the manual run, and the examples in the help are well formed."""

import re
import shlex
from pathlib import Path

import pytest

from thetahat.cli.arguments import EXAMPLES, build_parser

PAGE = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text("utf-8")


@pytest.mark.parametrize("block", re.findall(r"^```sh\n(.*?)^```", PAGE, re.M | re.S), ids=lambda block: block[:60])
def test_the_manuals_commands_run(thetahat, block):
    for line in block.splitlines():
        piped, command = re.fullmatch(r"(?:echo (.*) \| )?thetahat (.*)", line).groups("")
        outcome = thetahat(command, piped)
        assert (outcome.status, bool(outcome.out)) == (0, True), outcome.err


@pytest.mark.parametrize(
    "line", re.findall(r"thetahat (?!fit --help)(.*?)(?:  |$)", "\n".join(EXAMPLES.values()), re.M)
)
def test_the_helps_examples_are_accepted(line):
    assert build_parser().parse_args(shlex.split(line)).handler.endswith(line.split()[0])


def test_the_manual_names_every_option(thetahat):
    pages = PAGE + (Path(__file__).parents[2] / "docs" / "files.md").read_text("utf-8")
    assert [option for option in re.findall(r"--[a-z][-a-z]+", thetahat("fit --help").out) if option not in pages] == []
