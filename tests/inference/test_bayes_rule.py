from fractions import Fraction

import numpy as np
import pytest

import thetahat as th

PRIOR, POSITIVE = {"user": 0.005, "clean": 0.995}, {"user": 0.99, "clean": 0.01}


def test_one_piece_of_evidence():
    post = th.bayes(prior=PRIOR, likelihood=POSITIVE)
    assert post["user"] == pytest.approx(float(Fraction(495, 1490)), rel=1e-14)
    assert (post.evidence, post.best) == (pytest.approx(0.0149), "clean")
    assert "Of 10,000 cases, 149 show this evidence. Of those 149: 50 are user, 99 are clean." in str(post)


def test_pieces_in_turn_equal_all_at_once():
    once, both = th.bayes(PRIOR, POSITIVE), th.bayes(PRIOR, [POSITIVE, POSITIVE])
    twice = once.update(POSITIVE)
    assert dict(both) == pytest.approx(dict(twice))
    assert both.steps[0] == pytest.approx(dict(once))
    assert both.evidence == pytest.approx(once.evidence * twice.evidence)


def test_a_hypothesis_comes_back_from_below_the_smallest_float():
    post = th.bayes({"a": 0.5, "b": 0.5}, [{"a": 1e-200, "b": 1e-100}] * 10)
    assert post["a"] == 0 and "e-1000" in str(post)
    assert post.update(log_likelihood={"a": 1000 * np.log(10), "b": 0})["a"] == pytest.approx(0.5)


def test_densities_have_no_frequencies_and_counts_can_be_a_prior():
    post = th.bayes({"a": 30, "b": 10}, {"a": 2.0, "b": 6.0}, normalise=True)
    assert (post["a"], post.frequencies()) == (pytest.approx(0.5), "")


@pytest.mark.parametrize(
    ("prior", "likelihood", "words"),
    [
        ({"user": 0.5, "clean": 0.9}, POSITIVE, "adds up to 1.4"),
        ({"user": -0.5, "clean": 1.5}, POSITIVE, "-0.5"),
        (PRIOR, {"user": 0.9}, "no number for 'clean'"),
        (PRIOR, {"usr": 0.9, "clean": 0.1}, "Did you mean 'user'"),
        (PRIOR, {"user": np.nan, "clean": 0.1}, "nan"),
        (PRIOR, {"user": "high", "clean": 0.1}, "not a number"),
        (PRIOR, [{"user": 0, "clean": 1}, {"user": 1, "clean": 0}], "impossible"),
        (PRIOR, [0.9, 0.1], "must map"),
        ({}, POSITIVE, "must map"),
        (PRIOR, None, "one of"),
    ],
)
def test_bad_input(prior, likelihood, words):
    with pytest.raises(th.DataError, match=words):
        th.bayes(prior, likelihood)
