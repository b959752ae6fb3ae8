"""A quick slice of the search for wrong answers."""

from pathlib import Path

import pytest


@pytest.fixture
def check(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from sweep import check

    return check


@pytest.mark.parametrize("first", range(5000, 5200, 50))
def test_no_fit_is_wrong(first, check):
    results = [check(seed) for seed in range(first, first + 50)]
    assert [fault for _, outcome, fault, _ in results if fault and outcome != "NotConverged"] == []
    assert sum(outcome == "converged" for _, outcome, _, _ in results) > 30


@pytest.mark.parametrize("seed", [14897, 110027, 401972, 403015, 407087, 2022208, 7015841, 10008093, 11004052])
def test_a_peak_far_from_the_first_start_is_found(seed, check):
    assert check(seed)[1:3] == ("converged", "")
