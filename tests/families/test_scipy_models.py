import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import thetahat as th

Y = np.random.default_rng(0).gamma(4, 2, 150)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        *[("fisk", [3]), ("genlogistic", [0.5]), ("genextreme", [-0.1]), ("weibull_min", [3]), ("weibull_max", [3])],
        *[("lognorm", [0.6]), ("t", [4]), ("beta", [3, 4]), ("moyal", []), ("expon", []), ("uniform", [])],
        *[("laplace", []), ("pareto", [3]), ("gompertz", [0.9]), ("halfgennorm", [0.7]), ("johnsonsb", [1, 1.5])],
    ],
)
def test_no_lower_than_scipy_from_the_truth(name, shapes):
    generator = getattr(stats, name)
    y = generator.rvs(*shapes, loc=1e3, scale=50, size=150, random_state=1)
    fit = th.fit(y, generator)
    with np.errstate(all="ignore"):
        theirs = generator.fit(y, *shapes, loc=1e3, scale=50)
    assert list(fit.params)[-2:] == ["loc", "scale"]
    assert fit.loglik >= generator.logpdf(y, *theirs).sum() - 1e-6
    assert fit.dist.loglik(y) == pytest.approx(fit.loglik, abs=1e-6)


def test_fixed_regressed_and_censored():
    data = {"x": np.linspace(0, 1, 150)}
    y = th.Censored.right(Y, np.arange(150) % 4 > 0)
    fit = th.fit(y, th.from_scipy(stats.fisk)(loc=0, scale="~ x"), data=data)
    native = th.fit(y, th.LogLogistic(scale="~ x"), data=data)
    assert_allclose(fit.vector, native.vector, rtol=1e-5)
    assert_allclose(fit.cov, native.cov, rtol=1e-4, atol=1e-9)


def test_counts():
    y = np.round(Y**1.3)
    assert th.fit(y, stats.poisson).params == pytest.approx({"mu": y.mean()})
    assert th.fit(y, stats.nbinom).loglik == pytest.approx(th.fit(y, "negative_binomial").loglik)
    assert th.fit(y, th.from_scipy(stats.binom)(n=200)).params["p"] == pytest.approx(y.mean() / 200)
    with pytest.raises(th.DataError, match="cannot estimate n"):
        th.fit(y, stats.binom)


def test_thresholds():
    rng = np.random.default_rng(2)
    with pytest.raises(th.NoMaximum, match="loc=0"):
        th.fit(3 + rng.weibull(0.6, 100), stats.weibull_min)
    assert np.isnan(th.fit(3 + rng.weibull(1.5, 300), stats.weibull_min).se["loc"])
    assert th.fit(Y, th.from_scipy(stats.pareto)(loc=0)).params["scale"] == Y.min()


def test_frozen_subclassed_and_pickled():
    class Doubled(stats.rv_continuous):
        def _pdf(self, x, rate):
            return rate**2 * x * np.exp(-rate * x)

    assert th.from_scipy(stats.gamma(2, scale=3)).cdf(4) == pytest.approx(stats.gamma.cdf(4, 2, scale=3))
    assert th.fit(Y, th.from_scipy(Doubled(a=0))(loc=0, scale=1)).params["rate"] == pytest.approx(2 / Y.mean())
    fit = th.fit(Y, stats.gumbel_r)
    assert pickle.loads(pickle.dumps(fit)).confint() == fit.confint()
    with pytest.raises(th.DataError, match="one variable"):
        th.fit(Y, stats.multivariate_normal)


@pytest.mark.parametrize("generator", [stats.uniform, stats.pareto], ids=["uniform", "pareto"])
def test_a_fit_at_a_limit_can_be_pickled(generator):
    fit = th.fit(np.random.default_rng(0).uniform(1, 2, 50) ** 8, generator)
    assert fit.status == "boundary"
    assert pickle.loads(pickle.dumps(fit)).params == fit.params


@pytest.mark.parametrize(
    ("truth", "given"),
    [
        (stats.truncexpon(2, 1, 3), {}),
        (stats.truncexpon(2, 1, 3), {"b": 2}),
        (stats.loguniform(1, 30), {"loc": 0}),
        (stats.loguniform(0.01, 1.25, 0), {}),
        (stats.powerlaw(2.5, 1, 3), {}),
        (stats.powerlaw(2.5, 1, 3), {"loc": 1}),
        (stats.truncpareto(2, 5), {"loc": 0}),
        (stats.uniform(1, 2), {"loc": 1}),
    ],
)
def test_an_abrupt_end_lies_on_the_data(truth, given):
    y = truth.rvs(200, random_state=1)
    fit = th.fit(y, th.from_scipy(truth.dist)(**given))
    assert fit.status == "boundary"
    assert truth.dist.support(**given, **fit.params)[1] == pytest.approx(y.max())
    inside = np.clip(y, y.min() + 1e-10, y.max() - 1e-10)
    assert fit.loglik == pytest.approx(truth.dist.logpdf(inside, **given, **fit.params).sum())

    def loss(values):
        return min(-truth.dist.logpdf(y, **given, **dict(zip(fit.params, values, strict=True))).sum(), 1e10)

    true = {"scale": 1} | dict(zip(th.from_scipy(truth.dist).parameters, truth.args, strict=False))
    start = [true[name] for name in fit.params]
    assert fit.loglik >= -optimize.minimize(loss, start, method="Nelder-Mead").fun - 1e-8


def test_a_pole_at_the_other_end_has_no_maximum():
    with pytest.raises(th.NoMaximum):
        th.fit(stats.powerlaw.rvs(0.5, size=200, random_state=1), stats.powerlaw)


@pytest.mark.skipif(not hasattr(stats, "Binomial"), reason="an older SciPy")
def test_newer_classes():
    assert th.fit(Y, stats.Normal).params == pytest.approx({"mu": Y.mean(), "sigma": Y.std()})
    for known in (stats.Normal(), stats.Normal(mu=1, sigma=2), stats.Uniform(a=1, b=5), stats.Binomial(n=5, p=0.3)):
        assert th.from_scipy(known).cdf(2) == pytest.approx(known.cdf(2))


@pytest.mark.parametrize("seed", range(12))
def test_rounding_leaves_the_ends_of_the_data_inside_the_fitted_support(seed):
    y = stats.truncexpon.rvs(2, -1.7, 3, size=60, random_state=seed)
    fit = th.fit(y, stats.truncexpon)
    assert fit.dist.loglik(y) == pytest.approx(fit.loglik)
    assert fit.dist.pdf([y.min() - 1e-9, y.max() + 1e-9]).tolist() == [0, 0]


def test_limits_of_shapes_are_exact():
    y = np.random.default_rng(0).exponential(size=12)
    half = th.fit(y, stats.skewnorm)
    assert half.status == "boundary"
    assert_allclose(half.vector, [np.inf, y.min(), np.sqrt(np.mean((y - y.min()) ** 2))])
    left = -Y[:40]
    assert_allclose(th.fit(left, stats.exponnorm).vector, [0, left.mean(), left.std()])
    assert th.fit(-y, stats.loggamma).loglik == pytest.approx(stats.expon.logpdf(y, *stats.expon.fit(y)).sum())


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        *[(name, [c]) for name in ("genextreme", "genpareto", "skewnorm") for c in (-1.5, -0.2, 0, 2)],
        *[(name, [c]) for name in ("fisk", "gamma", "lognorm", "t", "weibull_min") for c in (0.5, 3)],
        *[("beta", [0.5, 3]), ("cauchy", []), ("gumbel_r", [])],
    ],
)
def test_built_in_formulas_stand_in_faithfully(name, shapes):
    frozen, x = getattr(stats, name)(*shapes, loc=1, scale=2), np.array([-3.1, 0.7, 1.1, 2.2, 2.9, 7.3])
    model = th.from_scipy(frozen)
    for method in ("pdf", "cdf", "sf"):
        assert_allclose(getattr(model, method)(x), getattr(frozen, method)(x), rtol=1e-8, atol=1e-14)


def test_a_threshold_very_near_the_data_is_found():
    y = 1 + stats.lognorm(5).ppf((np.arange(500) + 0.5) / 500) * (np.arange(500) > 0) + 3e-8
    assert_allclose(th.fit(y, stats.lognorm).loglik, th.fit(y, th.Shifted("lognormal")).loglik, atol=1e-5)
