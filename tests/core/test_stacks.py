"""A slice of the random stacks of features, each held to the rules of any fit."""

from pathlib import Path

import pytest


@pytest.fixture
def stacks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import stacks

    return stacks


@pytest.mark.parametrize("seed", range(1020, 1070))
def test_a_stack_breaks_no_rule(seed, stacks):
    assert stacks.check(seed)[1] == []
