"""A slice of the random stacks of features, each held to the rules of any fit."""

from pathlib import Path

import pytest


@pytest.fixture
def stacks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import stacks

    return stacks


# A regressed component can sit on any few rows that lie near a line, and the search does not find every such peak.
CHANCE_PEAK = pytest.param(1063, marks=pytest.mark.xfail(reason="weights and repeats reach different chance peaks"))
MENDED = [200, 264, 2158, 2353, 2356, 2381, 5415]  # far limits that no family declares, and mixtures of regressions


@pytest.mark.parametrize("seed", [*range(1024, 1063), CHANCE_PEAK, *MENDED])
def test_a_stack_breaks_no_rule(seed, stacks):
    assert stacks.check(seed)[1] == []
