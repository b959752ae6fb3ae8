import pickle

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.families.catalogue import UNIVARIATE

LEVELS = (np.arange(300) + 0.5) / 300
SKEWED = 20 * np.exp(0.9 * stats.norm.ppf(LEVELS))
FEW = ["normal", "gamma", "lognormal", "weibull"]


@pytest.fixture(scope="module")
def ranking():
    return th.rank(SKEWED)


def test_the_true_family_wins_and_every_other_is_accounted_for(ranking):
    assert ranking[0].family == "lognormal"
    assert {*ranking.names, *ranking.left_out} == {family.name for family in UNIVARIATE}
    assert not set(ranking.names) & set(ranking.left_out)
    assert "below 1" in ranking.left_out["beta"]
    assert "fits badly" not in str(ranking)


def test_differences_and_weights_follow_from_the_criterion(ranking):
    aic = np.array([fit.aic for fit in ranking])
    assert (np.diff(aic) > -1e-6).all()
    support = np.exp(-(aic - aic[0]) / 2)
    np.testing.assert_allclose(ranking.table()["weight"], support / support.sum(), atol=1e-12)
    assert ranking["gamma"].loglik == pytest.approx(stats.gamma(*stats.gamma.fit(SKEWED, floc=0)).logpdf(SKEWED).sum())
    assert pickle.loads(pickle.dumps(ranking)).names == ranking.names


def test_whole_numbers_are_ranked_as_one_kind():
    counts = stats.nbinom.ppf(LEVELS, 3, 0.4)
    ranking = th.rank(counts)
    assert (ranking.kind, ranking[0].family) == ("discrete", "negative_binomial")
    assert all(fit.model.discrete for fit in ranking)
    assert "counts" in ranking.notes[0]
    assert th.rank(counts, ["normal", "poisson"], kind="continuous").names == ("normal",)
    assert th.rank(np.rint(stats.norm.ppf(LEVELS, 900, 170)), ["normal", "poisson"]).kind == "continuous"
    assert th.rank(stats.binom.ppf(LEVELS, 12, 0.6), trials=12)[0].family == "binomial"


def test_censoring_and_weights_are_taken_as_fit_takes_them():
    rows, weights = th.Censored.right(np.minimum(SKEWED, 40), SKEWED < 40), np.arange(300) % 3
    for fit in th.rank(rows, FEW, weights=weights):
        assert fit.loglik == pytest.approx(th.fit(rows, fit.family, weights=weights).loglik)


def test_a_spike_on_tied_values_is_left_out():
    y = np.r_[np.rint(3 * stats.norm.ppf(LEVELS)), np.zeros(150)] + 0.5
    ranking = th.rank(y, ["normal", "cauchy", th.GeneralizedNormal(shape=0.4)])
    assert "generalized_normal" not in ranking
    assert "spike" in ranking.left_out["generalized_normal"]


def test_notes_say_when_leaders_tie_and_when_the_best_is_bad():
    assert "cannot be told apart" in str(th.rank(stats.norm.ppf(LEVELS[5::10], 50, 2), FEW))
    assert "fits badly" in str(th.rank(np.r_[stats.norm.ppf(LEVELS, 10), stats.norm.ppf(LEVELS, 17)], FEW))
    assert "fits badly" not in str(th.rank(np.rint(stats.norm.ppf(LEVELS, 50, 2)) / 10, FEW))


@pytest.mark.parametrize(
    ("y", "options", "error", "words"),
    [
        ([1.5, 2.5, 4], {"criterion": "aci"}, th.DataError, "Did you mean"),
        ([1.5, 2.5, 4], {"kind": "discrete"}, th.DataError, "1.5 in row 0"),
        ([1.5, np.nan, 4], {}, th.DataError, "row 1"),
        ([1.5, 2.5], {"families": []}, th.DataError, "empty"),
        ([-1.5, 2.5], {"families": ["gamma"]}, th.NoMaximum, "-1.5"),
        ([2.5] * 5, {}, th.NoMaximum, "constant"),
    ],
)
def test_bad_input(y, options, error, words):
    with pytest.raises(error, match=words):
        th.rank(y, **options)
