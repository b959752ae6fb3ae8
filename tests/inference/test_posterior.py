import numpy as np
import pytest
from scipy import integrate, special, stats

import thetahat as th

RNG = np.random.default_rng(8)
REAL, POSITIVE, COUNTS = RNG.normal(3, 2, 12), RNG.gamma(2, 1, 12) + 1, RNG.poisson(2, 12)
BETA, GAMMA, NORMAL = th.Beta(a=2, b=3), th.Gamma(shape=3, scale=0.5), th.Normal(mu=1, sigma=1.5)
INVERSE = th.InverseGamma(shape=3, scale=2)
PAIRS = [
    (th.Bernoulli(), "p", BETA, COUNTS > 1),
    (th.Bernoulli(), "p", th.Uniform(lower=0, upper=1), COUNTS > 1),
    (th.Binomial(trials=9), "p", BETA, COUNTS),
    (th.Geometric(), "p", BETA, COUNTS),
    (th.Poisson(), "rate", GAMMA, COUNTS),
    (th.Poisson(), "rate", th.Exponential(rate=2), COUNTS),
    (th.Exponential(), "rate", GAMMA, POSITIVE),
    (th.Pareto(scale=0.9), "shape", GAMMA, POSITIVE),
    (th.InverseGamma(shape=2), "scale", GAMMA, POSITIVE),
    (th.Gamma(shape=2), "scale", INVERSE, POSITIVE),
    (th.Laplace(loc=3), "scale", INVERSE, REAL),
    (th.Normal(sigma=2), "mu", NORMAL, REAL),
    (th.LogNormal(sdlog=0.5), "meanlog", NORMAL, POSITIVE),
    (th.Uniform(lower=0), "upper", th.Pareto(shape=2, scale=1), POSITIVE),
]


def assert_matches_integral(post, name, log_joint, low, high, rel=1e-6, points=None):
    def total(power, end=high):
        inside = [point for point in points or [post.mean[name]] if low < point < end]
        return integrate.quad(
            lambda v: v**power * np.exp(log_joint(v) - post.log_evidence), low, end, points=inside or None, limit=200
        )[0]

    assert total(0) == pytest.approx(1, rel=rel)
    assert post.mean[name] == pytest.approx(total(1), rel=rel)
    assert post.sd[name] == pytest.approx(np.sqrt(total(2) - total(1) ** 2), rel=10 * rel)
    assert [total(0, end) for end in post.interval(0.9)[name]] == pytest.approx([0.05, 0.95], abs=10 * rel)


@pytest.mark.parametrize(("model", "name", "prior", "y"), PAIRS, ids=lambda v: getattr(v, "name", ""))
def test_conjugate_pairs(model, name, prior, y):
    post = th.fit(y, model, prior={name: prior}).posterior()
    assert post.method == "exact"
    low, high = post[name].quantile([1e-12, 1 - 1e-13])
    assert_matches_integral(post, name, lambda v: model(**{name: v}).loglik(y) + prior.logpdf(v), low, high)
    first = th.fit(y[:5], model, prior={name: prior}).posterior()
    for again in (first, {name: first}, {name: first[name]}):
        second = th.fit(y[5:], model, prior=again).posterior()
        assert second[name].given == pytest.approx(post[name].given, rel=1e-12)
        assert first.log_evidence + second.log_evidence == pytest.approx(post.log_evidence, abs=1e-9)


def test_conjugate_with_weights_and_censoring():
    y = th.Censored.right([2.0, 3.0, 5.0], [1, 0, 1])
    post = th.fit(y, "exponential", weights=[1, 2, 3], prior={"rate": GAMMA}).posterior()
    assert post["rate"].given == pytest.approx({"shape": 7, "scale": 1 / 25})


@pytest.mark.parametrize("counts", [[5, 2, 1], [5, 3, 0]])
def test_dirichlet(counts):
    alpha, labels = np.array([2.0, 3.0, 4.0]), np.repeat(list("abc"), counts)
    prior = {"p": th.Dirichlet(alpha=alpha)}
    fit = th.fit(labels, th.Categorical(labels="abc"), prior=prior)
    assert fit.vector == pytest.approx((alpha + counts - 1) / 14)
    assert list(fit.posterior().mean.values()) == pytest.approx((alpha + counts) / 17)
    post = th.fit([counts], "multinomial", prior=prior).posterior()
    assert (post.method, post.mean["p"]) == ("exact", pytest.approx((alpha + counts) / 17))
    assert post.log_evidence == pytest.approx(stats.dirichlet_multinomial.logpmf(counts, alpha, 8))


@pytest.mark.parametrize(
    ("model", "name", "prior", "y", "low", "high", "points"),
    [
        (th.Normal(mu=3), "sigma", th.HalfNormal(sigma=1), REAL, 0.2, 9, None),
        (th.Normal(sigma=2), "mu", th.Uniform(lower=-5, upper=1), REAL, -5, 1, None),
        (th.Normal(sigma=2), "mu", th.Laplace(loc=2, scale=0.2), REAL, -5, 9, [2]),
        (th.Laplace(scale=2), "loc", NORMAL, REAL, -9, 12, sorted(REAL)),
        (th.Poisson(), "rate", th.HalfNormal(sigma=2), [0, 0, 0], 0, 20, None),
        (th.StudentT(sigma=0.3, df=8), "mu", th.StudentT(mu=0, sigma=0.3, df=8), [12.0], -20, 30, [0, 12]),
        (th.Uniform(lower=0), "upper", GAMMA, POSITIVE, POSITIVE.max(), 40, None),
    ],
    ids=["smooth", "bounded", "corner", "kinked", "edge", "two peaks", "pinned"],
)
def test_quadrature_in_one_parameter(model, name, prior, y, low, high, points):
    post = th.fit(y, model, prior={name: prior}).posterior()
    assert post.method == "quadrature"
    assert_matches_integral(
        post, name, lambda v: model(**{name: v}).loglik(y) + prior.logpdf(v), low, high, 1e-5, points
    )
    middle = post[name].quantile(0.3)
    assert post[name].cdf(middle) == pytest.approx(0.3)
    want = np.exp(model(**{name: middle}).loglik(y) + prior.logpdf(middle) - post.log_evidence)
    assert post[name].pdf(middle) == pytest.approx(want, rel=1e-3)


@pytest.mark.parametrize("n", [5, 12])
@pytest.mark.parametrize("units", [1e-6, 1e6])
def test_flat_priors_give_students_t(n, units):
    y = REAL[:n] * units
    post = th.fit(y, "normal").posterior()
    t = stats.t(n - 2, y.mean(), y.std() / np.sqrt(n - 2))
    assert post.interval(0.95)["mu"] == pytest.approx(t.interval(0.95), rel=1e-4)
    assert post.sd["mu"] == pytest.approx(t.std(), rel=1e-4)
    variance = stats.invgamma((n - 2) / 2, scale=n * y.var() / 2)
    assert post.interval(0.95)["sigma"] == pytest.approx(np.sqrt(variance.interval(0.95)), rel=1e-4)
    assert np.isnan(post.log_evidence) and "flat prior" in str(post)


def test_moments_that_diverge_and_posteriors_that_do():
    post = th.fit(REAL[:4], "normal").posterior()
    assert post.sd == {"mu": np.inf, "sigma": np.inf}
    for y, family in ((REAL[:2], "normal"), (REAL, "student_t")):
        with pytest.raises(th.DataError, match="not a distribution"):
            th.fit(y, family).posterior()


def test_quadrature_in_two_parameters_and_in_steps():
    prior = {"shape": th.Gamma(shape=4, scale=1), "scale": th.Uniform(lower=0.2, upper=1.5)}
    post = th.fit(POSITIVE, "gamma", prior=prior).posterior()
    nodes, weights = np.polynomial.legendre.leggauss(200)
    shape, scale = 15 * (nodes[:, None] + 1), 0.85 + 0.65 * nodes
    logs = sum(stats.gamma.logpdf(y, shape, scale=scale) for y in POSITIVE) + stats.gamma.logpdf(shape, 4)
    mass = np.exp(logs) * np.outer(weights, weights) * 15 * 0.65 / 1.3
    assert post.log_evidence == pytest.approx(np.log(mass.sum()), abs=1e-6)
    assert post.mean == pytest.approx(
        {"shape": (mass * shape).sum() / mass.sum(), "scale": (mass * scale).sum() / mass.sum()}
    )
    first = th.fit(POSITIVE[:5], "gamma", prior=prior).posterior()
    second = th.fit(POSITIVE[5:], "gamma", prior=first).posterior()
    assert (second.mean, second.mode) == (pytest.approx(post.mean), pytest.approx(post.mode))
    assert first.log_evidence + second.log_evidence == pytest.approx(post.log_evidence)


def test_vague_priors_keep_their_constants():
    prior = th.InverseGamma(shape=0.001, scale=0.001)
    post = th.fit(REAL, th.Normal(mu=3), prior={"sigma": prior}).posterior()
    assert_matches_integral(post, "sigma", lambda v: stats.norm.logpdf(REAL, 3, v).sum() + prior.logpdf(v), 0.1, 60)
    with pytest.raises(th.NotConverged, match="piles up"):
        th.fit([0, 0], th.NegativeBinomial(size=2), prior={"mean": th.Gamma(shape=0.001, scale=1000)}).posterior()


def test_an_angle_near_the_cut():
    y = np.array([3.0, -3.1, 3.1, -2.9, 2.8])
    post = th.fit(y, th.VonMises(kappa=4), prior={"mu": th.VonMises(mu=3, kappa=2)}).posterior()
    pull = 4 * np.exp(1j * y).sum() + 2 * np.exp(3j)
    assert post.interval(0.9)["mu"] == pytest.approx(stats.vonmises(abs(pull), np.angle(pull)).interval(0.9), abs=1e-5)


def test_separated_data_under_normal_priors():
    x = np.linspace(-1, 2, 10)
    prior = dict.fromkeys(["p.Intercept", "p.x"], th.Normal(mu=0, sigma=5))
    post = th.fit("y ~ x", "bernoulli", data={"x": x, "y": x > 0.5}, prior=prior).posterior()
    a, b = np.meshgrid(*[np.arange(-35, 35, 0.25)] * 2)
    mass = np.prod([special.expit(np.sign(v - 0.5) * (a + b * v)) for v in x], axis=0) * np.exp(-(a**2 + b**2) / 50)
    assert post.evidence == pytest.approx(mass.sum() / 16 / (50 * np.pi), rel=1e-5)
    assert list(post.mean.values()) == pytest.approx(
        np.array([(mass * a).sum(), (mass * b).sum()]) / mass.sum(), rel=1e-5
    )


def test_a_linear_model_is_exact_and_updates_in_steps():
    x, model = np.arange(12.0), th.Normal(sigma=2)
    design = np.column_stack([np.ones(12), x, x**2])
    prior = dict.fromkeys(["mu.Intercept", "mu.x", "mu.z"], NORMAL)

    def update(rows, prior):
        return th.fit(
            "y ~ x + z", model, data={"y": REAL[rows], "x": x[rows], "z": x[rows] ** 2}, prior=prior
        ).posterior()

    post = update(slice(None), prior)
    marginal = stats.multivariate_normal(design.sum(axis=1), 2.25 * design @ design.T + 4 * np.eye(12))
    assert (post.method, post.log_evidence) == ("exact", pytest.approx(marginal.logpdf(REAL)))
    stepwise = update(slice(6, None), update(slice(6), prior))
    assert (stepwise.mean, stepwise.sd) == (pytest.approx(post.mean), pytest.approx(post.sd))


def test_laplace_is_near_importance_sampling():
    rng = np.random.default_rng(1)
    x = rng.normal(size=200)
    y = 1 + 2 * x + rng.normal(size=200)
    prior = {"mu.Intercept": NORMAL, "mu.x": NORMAL, "sigma": GAMMA}
    fit = th.fit("y ~ x", "normal", data={"x": x, "y": y}, prior=prior)
    post, proposal = fit.posterior(), stats.multivariate_normal(fit.vector, 1.5 * fit.cov)
    draws = proposal.rvs(20_000, random_state=rng)
    a, b, sigma = draws.T[:, :, None]
    logs = stats.norm.logpdf(y, a + b * x, sigma).sum(axis=1) - proposal.logpdf(draws)
    logs += sum(belief.logpdf(column) for belief, column in zip(prior.values(), draws.T, strict=True))
    assert post.method == "laplace" and "Laplace" in str(post)
    assert post.log_evidence == pytest.approx(special.logsumexp(logs) - np.log(20_000), abs=0.03)
    assert list(post.mean.values()) == pytest.approx(special.softmax(logs) @ draws, abs=0.01)


def test_refusals():
    fit = th.fit(REAL, th.Normal(sigma=2), prior={"mu": NORMAL})
    with pytest.raises(th.DataError, match="level is 95"):
        fit.posterior().interval(95)
    with pytest.raises(th.DataError, match="needs a likelihood"):
        th.fit(REAL, "normal", weights=POSITIVE, weight_kind="sampling", prior={"mu": NORMAL}).posterior()
    with pytest.raises(th.DataError, match="Pass it whole"):
        th.fit(REAL, "normal", prior={"mu": th.fit(REAL, "normal").posterior()})


@pytest.mark.parametrize(
    ("model", "name", "prior", "y", "method"),
    [
        (th.Bernoulli(), "p", stats.beta(2, 3), COUNTS > 1, "exact"),
        (th.Bernoulli(), "p", stats.beta(2, 3, scale=0.6), COUNTS > 1, "quadrature"),
        (th.Bernoulli(), "p", stats.uniform(), COUNTS > 1, "exact"),
        (th.Bernoulli(), "p", stats.uniform(0.2, 0.5), COUNTS > 1, "quadrature"),
        (th.Poisson(), "rate", stats.gamma(3, scale=2), COUNTS, "exact"),
        (th.Poisson(), "rate", stats.gamma(3, loc=1), COUNTS, "quadrature"),
        (th.Poisson(), "rate", stats.expon(scale=2), COUNTS, "exact"),
        (th.Poisson(), "rate", stats.chi2(3, scale=2), COUNTS, "exact"),
        (th.Gamma(shape=2), "scale", stats.invgamma(3, scale=2), POSITIVE, "exact"),
        (th.Normal(sigma=2), "mu", stats.norm(1, 1.5), REAL, "exact"),
    ],
)
def test_a_prior_from_scipy_keeps_its_own_loc_and_scale(model, name, prior, y, method):
    post = th.fit(y, model, prior={name: prior}).posterior()
    assert post.method == method
    ends = np.minimum(prior.ppf([1e-14, 1 - 1e-14]), 40)
    assert_matches_integral(post, name, lambda v: model(**{name: v}).loglik(y) + prior.logpdf(v), *ends, rel=1e-4)


def test_a_joint_prior_from_scipy_is_the_same_prior():
    post = th.fit(list("aabbbc"), "categorical", prior={"p": stats.dirichlet([2, 3, 4])}).posterior()
    assert list(post.mean.values()) == pytest.approx(np.array([4, 6, 5]) / 15)
    rows, model = REAL.reshape(6, 2), th.MultivariateNormal(cov=np.eye(2))
    fit = th.fit(rows, model, prior={"mean": stats.multivariate_normal([1, 2], 0.5)})
    assert fit.params["mean"] == pytest.approx((rows.sum(axis=0) + [2, 4]) / 8)
