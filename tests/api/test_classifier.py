import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.datasets import load_iris
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import parametrize_with_checks

import thetahat as th

X, Y = load_iris(return_X_y=True)


@parametrize_with_checks([th.Classifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_by_column_is_naive_bayes():
    weights, shares = np.arange(150) % 3 + 0.5, [0.2, 0.3, 0.5]
    ours = th.Classifier("normal", class_prior=dict(enumerate(shares))).fit(X, Y, weights)
    peer = GaussianNB(priors=shares, var_smoothing=0).fit(X, Y, weights)
    assert ours.predict_log_proba(X) == pytest.approx(peer.predict_log_proba(X), abs=1e-7)


def test_joint():
    model = th.Classifier("multivariate_normal").fit(X, Y)
    classes = [stats.multivariate_normal(X[k == Y].mean(0), np.cov(X[k == Y].T, ddof=0)) for k in range(3)]
    logs = np.array([each.logpdf(X) for each in classes]).T - np.log(3)
    assert model.predict_proba(X) == pytest.approx(special.softmax(logs, axis=1), abs=1e-9)
    assert model.score_samples(X) == pytest.approx(special.logsumexp(logs, axis=1))
    rows, labels = model.sample(20_000, seed=1, label=2)
    assert set(labels) == {2} and np.cov(rows.T) == pytest.approx(classes[2].cov, abs=0.02)


def test_counts_with_differing_totals():
    model = th.Classifier("multinomial").fit([[8, 2], [15, 5], [1, 9], [4, 16]], [0, 0, 1, 1])
    rows, _ = model.sample(2000, seed=0, label=0)
    assert set(rows.sum(axis=1)) == {10, 20} and rows[:, 0].sum() / rows.sum() == pytest.approx(23 / 30, abs=0.01)


def test_a_family_for_each_column():
    frame = pd.DataFrame(
        {"size": X[:, 2], "count": np.round(X[:, 3] * 3), "tone": np.where(X[:, 1] > 3, "dark", "pale")}
    )
    model = th.Classifier({"size": "gamma", "count": "poisson", "tone": "categorical"}).fit(frame, Y)
    assert model.distributions_[1][1].mean() == pytest.approx(frame["count"][Y == 1].mean())
    rows, labels = model.sample(3000, seed=0)
    assert list(rows) == list(frame) and model.score(rows, labels) > 0.9
    assert (rows["tone"][labels == 0] == "dark").mean() == pytest.approx((X[:50, 1] > 3).mean(), abs=0.04)


def test_unusualness_is_a_tail_probability():
    model = th.Classifier().fit(np.array([[-1.0], [1.0]]), [0, 0])
    z = np.array([0, 1, 2, 3, 50])
    assert model.unusualness(z[:, None]) == pytest.approx(2 * stats.norm.cdf(z) - 1, abs=0.01)


def test_constant_columns():
    rows = np.column_stack([X[:, 0], np.ones(150), np.where(Y == 0, 0, X[:, 3])])
    model = th.Classifier().fit(rows, Y)
    assert len(model.notes_) == 2 and model.score(rows, Y) > 0.9
    assert model.unusualness([[5, 2, 0]]) == [1]


def test_a_row_that_no_class_allows():
    rows, labels = [[0, 1], [0, 1], [1, 0], [1, 0]], list("aabb")
    with pytest.raises(th.DataError, match="smoothing=1"):
        th.Classifier("bernoulli").fit(rows, labels).predict([[1, 1]])
    for options in ({"smoothing": 1}, {"prior": {"p": th.Beta(a=2, b=2)}}):
        model = th.Classifier("bernoulli", **options).fit(rows, labels)
        assert model.predict_proba([[1, 1]])[0] == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize(
    ("options", "cell", "words"),
    [
        ({"family": "gamma"}, -1, "Column '2', class 2.*-1 in row 120"),
        ({}, np.nan, "Column '2' is nan in row 120"),
        ({"family": "nromal"}, 1, "Did you mean 'normal'"),
        ({"family": ["normal"]}, 1, "1 entries"),
        ({"class_prior": [0.5, 0.5]}, 1, "3 classes"),
        ({"smoothing": -1}, 1, "smoothing is -1"),
    ],
)
def test_bad_input(options, cell, words):
    rows = X.copy()
    rows[120, 2] = cell
    with pytest.raises(th.DataError, match=words):
        th.Classifier(**options).fit(rows, Y)
