"""A slice of the random stacks of features, each held to the rules of any fit."""

from pathlib import Path

import pytest


@pytest.fixture
def stacks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import stacks

    return stacks


# Far limits that no family declares, and mixtures of regressions.
MENDED = [200, 264, 2353, 2356, 2381, 5415, 5661, 7227, 7316, 7729, 7861, 8284, 10346]
# A component runs off beyond the limit, and its weight leaves the floating-point numbers before the gains have ended.
SHORT_OF_LIMIT = pytest.param(2158, marks=pytest.mark.xfail(reason="rounding decides where it stops", strict=False))


@pytest.mark.parametrize("seed", [*range(1024, 1064), *MENDED, SHORT_OF_LIMIT])
def test_a_stack_breaks_no_rule(seed, stacks):
    assert stacks.check(seed)[1] == []
