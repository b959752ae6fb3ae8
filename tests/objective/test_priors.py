import pickle

import numpy as np
import pytest
from scipy import optimize, special, stats

import thetahat as th

RNG = np.random.default_rng(5)
Y = RNG.normal(12, 2, 30)
POSITIVE = RNG.weibull(2, 25) * 3
X = RNG.normal(size=(60, 4)) + RNG.normal(size=(60, 1))
TABLE = {f"x{j}": X[:, j] for j in range(4)} | {"y": 1 + X @ [1.5, 0, -0.8, 0.05] + RNG.normal(size=60)}
DESIGN, FORMULA = np.column_stack([np.ones(60), X]), "y ~ x0 + x1 + x2 + x3"


def peak(objective, start):
    options = {"xatol": 1e-10, "fatol": 1e-13, "maxfev": 20_000, "maxiter": 20_000}
    return optimize.minimize(lambda v: -objective(v), start, method="Nelder-Mead", options=options).x


def hessian(objective, point, step=1e-4):
    moves = np.eye(len(point)) * step
    return np.array(
        [
            [sum(s * t * objective(point + s * a + t * b) for s in (1, -1) for t in (1, -1)) for a in moves]
            for b in moves
        ]
    ) / (4 * step**2)


@pytest.mark.parametrize(
    "prior",
    [
        th.Normal(mu=1, sigma=0.3),
        th.Gamma(shape=4, scale=0.3),
        th.LogNormal(meanlog=0, sdlog=0.5),
        th.StudentT(mu=3, sigma=0.5, df=3),
        th.HalfNormal(sigma=1),
        th.Exponential(rate=3),
        th.Uniform(lower=0.1, upper=30),
        th.Laplace(loc=1, scale=1),
        th.Truncated(th.Cauchy(loc=0, scale=1), lower=0),
        th.Shifted(th.Gamma(shape=3, scale=1), shift=2.5),
        th.Beta(a=3, b=2),
        stats.fisk(3),
    ],
    ids=lambda prior: getattr(prior, "name", "scipy"),
)
def test_the_mode_is_in_the_named_parameters(prior):
    def loglik(v):
        return stats.weibull_min.logpdf(POSITIVE, v[0], scale=v[1]).sum()

    def objective(v):
        return loglik(v) + prior.logpdf(v[0])

    fit = th.fit(POSITIVE, "weibull", prior={"shape": prior})
    assert fit.status == "converged"
    assert fit.vector == pytest.approx(peak(objective, fit.vector * 1.001), rel=1e-6)
    assert fit.loglik == pytest.approx(loglik(fit.vector), abs=1e-9)
    assert fit.cov == pytest.approx(np.linalg.inv(-hessian(objective, fit.vector)), rel=1e-3)


def test_a_prior_gives_an_estimate_for_constant_data():
    fit = th.fit([3.0] * 4, "normal", prior={"sigma": th.InverseGamma(shape=2, scale=1.4)})
    assert fit.params == pytest.approx({"mu": 3, "sigma": 1.4 / 7})
    with pytest.raises(th.NoMaximum):
        th.fit([3.0] * 4, "normal", prior={"mu": th.Normal(mu=0, sigma=10)})


def test_a_prior_gives_an_estimate_without_failures():
    prior = {"shape": th.Gamma(shape=9, scale=0.2), "scale": th.LogNormal(meanlog=2, sdlog=0.5)}
    fit = th.fit(th.Censored.right([5.0] * 6, [0] * 6), "weibull", prior=prior)
    want = peak(lambda v: -6 * (5 / v[1]) ** v[0] + prior["shape"].logpdf(v[0]) + prior["scale"].logpdf(v[1]), [2, 8])
    assert fit.vector == pytest.approx(want, rel=1e-6)


@pytest.mark.parametrize("a", [1, 0.5, 0.01])
@pytest.mark.parametrize("value", [0, 1])
def test_a_mode_at_the_end_of_a_probability(a, value):
    fit = th.fit([value] * 10, "bernoulli", prior={"p": th.Beta(a=a, b=a)})
    assert (fit.status, fit.params["p"]) == ("boundary", value)
    assert fit.loglik == pytest.approx(0, abs=1e-6)
    assert fit.posterior().mean["p"] == pytest.approx((a + 10 * value) / (2 * a + 10))


@pytest.mark.parametrize("units", [1e-6, 1, 1e6])
@pytest.mark.parametrize(("low", "high"), [(0, 10), (14, 20), (0, 100), (-1e6, 11.5)])
def test_a_bounded_prior_clips_the_estimate(low, high, units):
    fit = th.fit(Y * units, "normal", prior={"mu": th.Uniform(lower=low * units, upper=high * units)})
    mu = np.clip(Y.mean(), low, high)
    assert fit.vector / units == pytest.approx([mu, np.sqrt(np.mean((Y - mu) ** 2))], rel=1e-8)
    assert (fit.status == "boundary") == (mu != Y.mean()) == np.isnan(fit.se["mu"])
    assert fit.loglik == pytest.approx(fit.dist.loglik(Y * units))


def test_bounded_coefficients_match_bounded_least_squares():
    prior = {f"mu.x{j}": th.Uniform(lower=0, upper=1) for j in range(4)}
    fit = th.fit(FORMULA, "normal", data=TABLE, prior=prior)
    want = optimize.lsq_linear(DESIGN, TABLE["y"], ([-np.inf, 0, 0, 0, 0], [np.inf, 1, 1, 1, 1]), method="bvls").x
    assert fit.vector[:5] == pytest.approx(want, abs=1e-8)
    assert fit.predict(TABLE).mean() == pytest.approx(DESIGN @ want)


@pytest.mark.parametrize("scale", [1, 0.1, 0.03, 0.001])
def test_laplace_priors_give_the_lasso(scale):
    from sklearn.linear_model import Lasso

    prior = {f"mu.x{j}": th.Laplace(loc=0, scale=scale) for j in range(4)}
    fit = th.fit(FORMULA, th.Normal(sigma=1), data=TABLE, prior=prior)
    want = Lasso(alpha=1 / (60 * scale), tol=1e-14, max_iter=100_000).fit(X, TABLE["y"])
    assert fit.vector == pytest.approx([want.intercept_, *want.coef_], abs=1e-7)
    assert list(fit.vector[1:] == 0) == list(want.coef_ == 0)


def test_pinned_ends():
    y, model = [1.0, 2.5, 4.0], th.Uniform(lower=0)
    assert th.fit(y, model, prior={"upper": th.Pareto(shape=2, scale=1)}).params["upper"] == 4
    assert th.fit(y, model, prior={"upper": th.Pareto(shape=2, scale=6)}).params["upper"] == 6
    pulled = th.fit(y, "uniform", prior={"upper": th.Normal(mu=20, sigma=1)})
    assert pulled.vector == pytest.approx([1, (21 + np.sqrt(19**2 - 12)) / 2])
    assert th.fit(y, "pareto", prior={"shape": th.Gamma(shape=2, scale=1)}).vector == pytest.approx(
        [4 / (1 + np.log(10)), 1]
    )
    with pytest.raises(th.DataError, match="rules out"):
        th.fit(y, model, prior={"upper": th.Uniform(lower=0, upper=3)})


def test_a_limit_keeps_the_prior_or_is_ruled_out_by_it():
    y, belief = np.linspace(-1, 1, 40), {"mu": th.Normal(mu=1, sigma=0.2)}
    limit, normal = th.fit(y, "student_t", prior=belief), th.fit(y, "normal", prior=belief)
    assert limit.vector == pytest.approx([*normal.vector, np.inf])
    assert limit.loglik == pytest.approx(normal.loglik)
    assert th.fit(y, "student_t", prior={"df": th.Gamma(shape=2, scale=10)}).status == "converged"
    assert th.fit(y, "student_t", prior={"df": th.Uniform(lower=1, upper=50)}).params["df"] == 50


def test_the_higher_of_two_peaks_wins():
    fit = th.fit([8.0], th.Cauchy(scale=1), prior={"loc": th.Cauchy(loc=0, scale=0.1)})
    assert abs(fit.params["loc"]) < 0.01


@pytest.mark.parametrize(
    "prior", [th.Normal(mu=10, sigma=1), th.Uniform(lower=11.5, upper=12.2), th.Laplace(loc=12, scale=0.3)], ids=repr
)
def test_groups_equal_separate_fits(prior):
    labels = np.arange(30) // 5
    fits = th.fit(Y, "normal", by=labels, prior={"mu": prior})
    for label in range(6):
        alone = th.fit(Y[labels == label], "normal", prior={"mu": prior})
        assert fits[label].vector == pytest.approx(alone.vector, rel=1e-7)
        assert (fits[label].status, fits[label].loglik) == (alone.status, pytest.approx(alone.loglik))


@pytest.mark.parametrize("belief", [th.Normal(mu=10, sigma=1), th.Uniform(lower=0, upper=10)], ids=repr)
def test_maximize_agrees_with_fit(belief):
    prior = {"mu": belief, "sigma": th.Gamma(shape=2, scale=1)}
    own = th.maximize(
        lambda mu, sigma: -0.5 * ((Y - mu) / sigma) ** 2 - np.log(sigma * np.sqrt(2 * np.pi)),
        {"mu": 5, "sigma": 1},
        {"sigma": th.positive},
        prior=prior,
    )
    fit = th.fit(Y, "normal", prior=prior)
    assert own.vector == pytest.approx(fit.vector, rel=1e-6)
    assert own.loglik == pytest.approx(fit.loglik)


def test_a_large_sample_counts_the_prior_once(engine):
    y = np.random.default_rng(0).normal(1, 1, 40_000)
    fit = th.fit(y, th.Normal(sigma=1), prior={"mu": th.Normal(mu=0, sigma=0.01)})
    assert fit.params["mu"] == pytest.approx(y.sum() / 50_000, rel=1e-10)
    assert pickle.loads(pickle.dumps(fit)).posterior().mean == pytest.approx(fit.params)


@pytest.mark.parametrize(
    ("prior", "words"),
    [
        ({"sigm": th.Normal(mu=0, sigma=1)}, "Did you mean 'sigma'"),
        ({"mu": th.Normal(mu=0)}, "no value for sigma"),
        ({"mu": 3}, "must be a distribution"),
        ({"mu": th.Poisson(rate=3)}, "whole numbers"),
        ({"mu": th.Normal(mu=[0, 1], sigma=1)}, "many distributions"),
        ({"sigma": th.Uniform(lower=-2, upper=-1)}, "must be a finite number, above 0"),
        (th.Normal(mu=0, sigma=1), "for each of some parameters"),
        ("frith", "Did you mean 'firth'"),
        ("firth", "no formula"),
    ],
)
def test_bad_priors(prior, words):
    with pytest.raises(th.DataError, match=words):
        th.fit(Y, "normal", prior=prior)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_firth_maximises_the_penalised_likelihood(link):
    x = np.linspace(-1, 1, 12)
    y, design = 1.0 * (x > 0.2), np.column_stack([np.ones(12), x])
    curve = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}[link]

    def loglik(b):
        return np.where(y, curve.logcdf(design @ b), curve.logsf(design @ b)).sum()

    def objective(b):
        eta = design @ b
        weight = np.exp(2 * curve.logpdf(eta) - curve.logcdf(eta) - curve.logsf(eta))
        return loglik(b) + np.linalg.slogdet(design.T * weight @ design)[1] / 2

    fit = th.fit("y ~ x", th.Bernoulli(link={"p": link}), data={"x": x, "y": y}, prior="firth")
    assert fit.vector == pytest.approx(peak(objective, [0, 1]), rel=1e-5)
    assert fit.loglik == pytest.approx(loglik(fit.vector))
    assert fit.cov == pytest.approx(np.linalg.inv(-hessian(objective, fit.vector)), rel=1e-4)


def test_firth_adds_a_half_to_each_cell():
    data = {"g": ["a", "b"], "y": [0, 7], "n": [10, 12]}
    fit = th.fit("y ~ 0 + g", th.Binomial(trials="n"), data=data, prior="firth")
    assert fit.vector == pytest.approx(special.logit([0.5 / 11, 7.5 / 13]))
    counts = th.fit("y ~ 0 + g", "poisson", data=data, weights="n", prior="firth")
    assert np.exp(counts.vector) == pytest.approx([0.5 / 10, 84.5 / 12])


def test_firth_with_censoring_uses_the_observed_information():
    time, group = POSITIVE[:20], np.arange(20) % 2
    event = 1 - group

    def objective(v):
        hazard = (time / np.exp(v[1] + v[2] * group)) ** v[0]
        penalty = 2 * np.log(v[0]) + np.log(hazard[group == 0].sum() * hazard[group == 1].sum()) / 2
        return np.sum(event * np.log(v[0] * hazard / time) - hazard) + penalty

    fit = th.fit(th.Censored.right(time, event), th.Weibull(scale="~ g"), data={"g": group}, prior="firth")
    assert fit.vector == pytest.approx(peak(objective, [2, 1, 1]), rel=1e-5)


def test_the_mode_under_a_mixture_is_its_highest_peak():
    spiked = th.Mixture("normal", k=2)(weight_1=0.2, weight_2=0.8, mu_1=-20, mu_2=0, sigma_1=0.05, sigma_2=5)
    fit = th.fit([1.0], th.Normal(sigma=15), prior={"mu": spiked})
    assert fit.params["mu"] == pytest.approx((1 / 15**2 - 20 / 0.05**2) / (1 / 15**2 + 1 / 0.05**2))
