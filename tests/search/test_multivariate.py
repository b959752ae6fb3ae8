"""Families of rows and labels, against closed forms, SciPy and scikit-learn."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import optimize, special, stats

import thetahat as th
from thetahat.objective.terms.term import unpack

ONLY = np.zeros(1, int)
RNG = np.random.default_rng(0)
COV = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])
ONE = RNG.multivariate_normal([1, 2, 3], COV, 120)
ROWS = {
    "multivariate_normal": np.r_[ONE, RNG.multivariate_normal([4, 1, 3], COV[::-1, ::-1], 80)],
    "dirichlet": np.r_[RNG.dirichlet([2, 5, 9], 90), RNG.dirichlet([8, 4, 4], 60)],
    "multinomial": np.r_[RNG.multinomial(12, [0.2, 0.7, 0.1], 90), RNG.multinomial(9, [0.5, 0.2, 0.3], 60)],
}
DENSITIES = {
    "multivariate_normal": lambda x, mean, cov: stats.multivariate_normal.logpdf(x, mean, cov),
    "dirichlet": lambda x, alpha: stats.dirichlet.logpdf(x.T, alpha),
    "multinomial": lambda x, p: stats.multinomial.logpmf(x, x.sum(axis=1), p / p.sum()),
}


def test_the_normal_has_its_closed_form_estimates_and_covariance():
    fit, n = th.fit(ONE, "multivariate_normal"), len(ONE)
    cov = np.cov(ONE.T, bias=True)
    assert fit.params["mean"] == pytest.approx(ONE.mean(axis=0)) and fit.params["cov"] == pytest.approx(cov)
    assert fit.cov[:3, :3] == pytest.approx(cov / n) and fit.free == 9
    wishart = np.einsum("ik,jl->ijkl", cov, cov) + np.einsum("il,jk->ijkl", cov, cov)
    assert fit.cov[3:, 3:] == pytest.approx(wishart.reshape(9, 9) / n)


def test_fixed_parameters():
    about = th.fit(ONE, th.MultivariateNormal(mean=[1, 2, 3]))
    assert about.params["cov"] == pytest.approx((ONE - [1, 2, 3]).T @ (ONE - [1, 2, 3]) / len(ONE))
    known = th.fit(ONE[:1], th.MultivariateNormal(cov=COV))
    assert list(known.params) == ["mean"] and known.cov == pytest.approx(COV)
    whole = th.MultivariateNormal(mean=[1, 2, 3], cov=COV)
    assert th.fit(ONE, whole).loglik == pytest.approx(whole.to_scipy().logpdf(ONE).sum())


@pytest.mark.parametrize("alpha", [[0.05, 0.1, 0.2], [2, 3], [4e4, 1e4, 9e4]])
def test_dirichlet_against_a_general_optimiser(alpha):
    x = th.Dirichlet(alpha=alpha).sample(80, seed=1)
    fit = th.fit(x, "dirichlet")
    loss = lambda a: -stats.dirichlet.logpdf(x.T, np.exp(a)).sum()  # noqa: E731
    assert fit.loglik == pytest.approx(-optimize.minimize(loss, np.log(alpha), method="Nelder-Mead").fun, abs=1e-5)
    found = fit.params["alpha"]
    information = 80 * (np.diag(special.polygamma(1, found)) - special.polygamma(1, found.sum()))
    assert fit.cov == pytest.approx(np.linalg.inv(information), rel=1e-5)


@pytest.mark.parametrize("family", ROWS)
@pytest.mark.parametrize("solver", ["auto", "em"])
def test_a_mixture_has_the_value_and_derivatives_of_scipys_density(family, solver):
    x = ROWS[family]
    fit = th.fit(x, th.Mixture(family, k=2), solver=solver)
    problem = fit.outcomes.problem

    def loglik(theta):
        dist = problem.likelihood.distribution(theta, 0)
        logs = [DENSITIES[family](x, **component.given) for component in dist.components]
        return special.logsumexp(logs, axis=0, b=dist.weights[:, None]).sum()

    rng, h = np.random.default_rng(2), 1e-4
    assert fit.status == "converged" and loglik(fit.outcomes.theta[0]) == pytest.approx(fit.loglik)
    assert np.ravel(fit.dist.components[0].given[next(iter(fit.dist.family.parameters))])[0] < 3
    theta = 0.05 * rng.normal(size=problem.size)
    value, gradient, hessian = unpack(problem.evaluate(theta[None], ONLY)[0], problem.size)
    assert problem.likelihood.unit_scores(theta)[0].sum(axis=0) == pytest.approx(gradient)
    for step in rng.normal(size=(3, problem.size)):
        up, down = loglik(theta + h * step), loglik(theta - h * step)
        assert (up - down) / (2 * h) == pytest.approx(gradient @ step, rel=1e-4)
        assert (up - 2 * value + down) / h**2 == pytest.approx(step @ hessian @ step, rel=1e-4)
        values, jacobian = problem.parameters.report(np.array([theta + h * step, theta - h * step, theta]), ONLY)
        assert (values[0] - values[1]) / (2 * h) == pytest.approx(jacobian[2] @ step, rel=1e-4, abs=1e-7)
    if solver == "em":
        heights = [step.loglik for step in fit.history]
        assert len(heights) > 3 and (np.diff(heights) >= 0).all()


@pytest.mark.parametrize("seed", range(4))
def test_scikit_learn_finds_nothing_higher_and_units_do_not_matter(seed):
    from sklearn.mixture import GaussianMixture

    rng = np.random.default_rng(seed)
    label = rng.choice(3, 300)
    x = rng.normal(0, 2.5, (3, 2))[label] + np.einsum(
        "nij,nj->ni", rng.normal(0, 0.8, (3, 2, 2))[label], rng.normal(size=(300, 2))
    )
    with np.errstate(all="ignore"):
        peer = 300 * GaussianMixture(3, n_init=4, tol=1e-6, max_iter=500, random_state=0).fit(x).score(x)
    model = th.Mixture(th.MultivariateNormal(), k=3)
    fit = th.fit(x, model)
    assert fit.loglik > peer - 1e-6
    assert th.fit(x * [1e9, 1e-9] + [1e13, 0], model).loglik == pytest.approx(fit.loglik, abs=1e-6)
    assert np.all(np.diff([fit.params[f"mean_{j}"][0] for j in (1, 2, 3)]) > 0)
    assert fit.responsibilities(x).mean(axis=0) == pytest.approx(fit.dist.weights)


def test_a_small_far_cluster_in_a_large_sample_is_found():
    rng = np.random.default_rng(3)
    far = rng.normal(30, 1, (8, 2))
    fit = th.fit(rng.permutation(np.r_[rng.normal(size=(40_000, 2)), far]), th.Mixture("multivariate_normal", k=2))
    assert fit.params["cov_2"] == pytest.approx(np.cov(far.T, bias=True))


@pytest.mark.parametrize("family", ROWS)
@pytest.mark.parametrize("k", [None, 2])
def test_weights_frames_and_missing_rows(family, k):
    x, model = ROWS[family], family if k is None else th.Mixture(family, k=k)
    weights = np.random.default_rng(4).integers(0, 3, len(x))
    expected = th.fit(x.repeat(weights, axis=0), model)
    frame = pd.DataFrame(np.r_[x, [[np.nan, 1, 1]]], columns=list("abc")).assign(w=np.r_[weights, 1])
    for fit in (
        th.fit(list("abc"), model, data=pl.from_pandas(frame), weights="w", missing="drop"),
        th.fit(frame[list("abc")], model, weights=frame["w"], missing="drop"),
    ):
        assert fit.vector == pytest.approx(expected.vector, rel=1e-6) and fit.nobs == weights.sum()
        assert fit.cov == pytest.approx(expected.cov, rel=1e-4, abs=1e-9) and "1 row was dropped" in fit.notes[0]


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (ONE[:3], "too few rows"),
        (np.c_[ONE, np.full(120, 0.1)], "column 3 are constant"),
        (np.c_[ONE, ONE[:, 0] - 1e6 * ONE[:, 2] + 1e9], "collinear"),
        (ROWS["dirichlet"], "collinear"),
    ],
)
def test_singular_data_is_diagnosed(x, words):
    for model in (th.MultivariateNormal, th.Mixture("multivariate_normal", k=2)):
        with pytest.raises(th.NoMaximum, match=words):
            th.fit(x, model)


def test_an_empty_outcome_is_a_boundary():
    counts = np.array([[3, 1, 0], [2, 4, 0]])
    fit = th.fit(counts, "multinomial")
    assert (fit.status, fit.free, fit.params["p"].tolist()) == ("boundary", 2, [0.5, 0.5, 0])
    assert fit.se["p"] == pytest.approx([0.025**0.5, 0.025**0.5, np.nan], nan_ok=True)
    assert fit.loglik == pytest.approx(stats.binom.logpmf([3, 2], [4, 6], 0.5).sum())


@pytest.mark.parametrize("labels", [["a", "b b", "c"], [1, 2, 10], [0.5, 2.0, 3.0], [7, "x", "y"]])
def test_categorical_takes_any_labels(labels):
    y = [labels[i] for i in (2, 0, 0, 1, 0, 2)]
    fit, p = th.fit([*y, None], "categorical", missing="drop"), np.array([3, 1, 2]) / 6
    assert list(fit.params) == [f"p_{label}".removesuffix(".0") for label in labels] and fit.free == 2
    assert fit.vector == pytest.approx(p) and fit.cov == pytest.approx((np.diag(p) - np.outer(p, p)) / 6)
    assert fit.dist.loglik(y) == pytest.approx(fit.loglik) == pytest.approx(6 * p @ np.log(p))
    assert fit.dist.pdf("never") == 0 and set(fit.dist.sample(60, seed=0).tolist()) == set(labels)


def test_categorical_with_fixed_unseen_and_prior_probabilities():
    assert th.fit(list("abbc"), th.Categorical(p_a=0.4)).params == pytest.approx({"p_b": 0.4, "p_c": 0.2})
    declared = th.fit(pd.Series(pd.Categorical(list("aab"), categories=list("cab"))), "categorical")
    assert declared.status == "boundary" and declared.params == pytest.approx({"p_c": 0, "p_a": 2 / 3, "p_b": 1 / 3})
    smoothed = th.fit(list("aab"), th.Categorical(labels="abc"), prior={"p": th.Dirichlet(alpha=[2, 2, 2])})
    assert smoothed.vector == pytest.approx(np.array([3, 2, 1]) / 6)


@pytest.mark.parametrize(
    "dist",
    [
        th.MultivariateNormal(mean=[1, 2, 3], cov=COV),
        th.Dirichlet(alpha=[0.7, 2, 5]),
        th.Multinomial(p=[0.2, 0.3, 0.5], trials=7),
        th.Mixture(th.Dirichlet(alpha=[1, 9]), th.Dirichlet(alpha=[4, 2]), weight_1=0.3),
    ],
    ids=lambda dist: dist.name,
)
def test_draws_have_the_stated_moments_and_density(dist):
    x = dist.sample(20_000, seed=5)
    assert np.all(np.abs(x.mean(axis=0) - dist.mean()) < 4 * np.sqrt(dist.var() / len(x)))
    assert np.cov(x.T) == pytest.approx(dist.cov(), abs=0.04 * dist.var().max())
    if dist.name in DENSITIES:
        given = {name: value for name, value in dist.given.items() if name != "trials"}
        assert dist.logpdf(x[:9]) == pytest.approx(DENSITIES[dist.name](x[:9], **given))
    assert np.ndim(dist.pdf(x[0])) == 0


@pytest.mark.parametrize("kind", ["parametric", "nonparametric"])
def test_the_bootstrap_matches_the_standard_errors(kind):
    for fit in (th.fit(ONE, th.MultivariateNormal(cov=np.cov(ONE.T))), th.fit(list("aabc" * 20), "categorical")):
        assert fit.bootstrap(200, kind).estimates.std(axis=0) == pytest.approx(np.sqrt(fit.cov.diagonal()), rel=0.2)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: th.fit([[1, 2], [np.nan, 3]], "multivariate_normal"), "row 1"),
        (lambda: th.fit([[1, 2], [np.inf, 3]], "multivariate_normal"), "inf in row 1, column 0"),
        (lambda: th.fit([[1, 2], [3]], "multivariate_normal"), "differ in length"),
        (lambda: th.fit(ONE, th.MultivariateNormal(mean=[0, 0])), "3 columns"),
        (lambda: th.fit(np.zeros((3, 500)), "multivariate_normal"), "limit"),
        (lambda: th.fit([[0.5, 0.5], [0.5, 0.6]], "dirichlet"), "row 1 add up to 1.1"),
        (lambda: th.fit([[0.5, 0.5], [0, 1]], "dirichlet"), "0 in row 1"),
        (lambda: th.fit([[1, 2.5]], "multinomial"), "2.5 in row 0"),
        (lambda: th.fit(list("abd"), th.Categorical(labels="abc")), "'d'"),
        (lambda: th.fit(list("abd"), th.Categorical(p={"a": 0.5, "b": 0.5})), "'d' in row 2"),
        (lambda: th.fit(ONE, "multivariate_normal", method="moments"), "mle"),
        (lambda: th.MultivariateNormal(cov=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: th.MultivariateNormal(means=[0, 0]), "Did you mean 'mean'"),
        (lambda: th.Multinomial(p=[0.5, 0.5]).sample(2), "trials"),
        (lambda: th.Dirichlet().pdf([0.5, 0.5]), "no value for alpha"),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises(th.DataError, match=words):
        call()


def test_labels_that_are_numbers_have_tails_and_moments():
    die = th.Categorical(p=dict.fromkeys([3, 1, 2, 6, 5, 4], 1 / 6))
    peer, x = stats.randint(1, 7), [0, 1, 2.5, 5, 6]
    for method in ("cdf", "sf"):
        assert getattr(die, method)(x) == pytest.approx(getattr(peer, method)(x))
    assert die.quantile([0.1, 0.5, 0.51, 1]).tolist() == [1, 3, 4, 6] and die.hazard(5) == pytest.approx(0.5)
    assert (die.mean(), die.var(), die.to_scipy().mean()) == pytest.approx((3.5, 35 / 12, 3.5))


@pytest.mark.parametrize("k", [2, 3])
def test_spare_multinomial_components_are_a_boundary(k, tmp_path):
    y = np.tile([[3, 3, 4], [4, 3, 3], [3, 4, 3], [2, 4, 4]], (6, 1))
    fit, p = th.fit(y, th.Mixture("multinomial", k=k)), y.sum(axis=0) / y.sum()
    assert (fit.status, fit.params["weight_1"], fit.params[f"weight_{k}"], fit.free) == ("boundary", 1, 0, 3 * k - 1)
    assert fit.params["p_1"] == pytest.approx(p) and np.isnan(fit.params[f"p_{k}"]).all()
    assert fit.se["p_1"] == pytest.approx(np.sqrt(p * (1 - p) / y.sum()))
    assert fit.loglik == pytest.approx(stats.multinomial(10, p).logpmf(y).sum())
    fit.save(tmp_path / "fit.json")
    assert th.load(tmp_path / "fit.json").dist.loglik(y) == pytest.approx(fit.loglik)


def test_single_draws_cannot_tell_components_apart():
    with pytest.raises(th.NotIdentified):
        th.fit(np.eye(3).repeat([5, 7, 9], axis=0), th.Mixture("multinomial", k=2))


def test_a_weak_prior_on_one_component_goes_to_the_one_that_it_suits():
    rows, model = np.r_[ONE, ONE[:80] + 9], th.Mixture("multivariate_normal", k=2)
    fit = th.fit(rows, model, prior={"mean_1": th.MultivariateNormal(mean=[10, 11, 12], cov=1e4 * np.eye(3))})
    assert fit.params["mean_1"] == pytest.approx(rows[120:].mean(axis=0), abs=1e-3)


def test_one_odd_row_of_counts_gets_a_component():
    y = np.r_[np.tile([[3, 2, 1, 0], [2, 3, 0, 1], [2, 2, 1, 1]], (40, 1)), [[0, 0, 6, 0]]]
    fit, p = th.fit(y, th.Mixture("multinomial", k=2)), y[:-1].sum(axis=0) / y[:-1].sum()
    assert fit.loglik >= np.log(stats.multinomial(6, p).pmf(y) * 120 / 121 + (y[:, 2] == 6) / 121).sum() - 1e-6
