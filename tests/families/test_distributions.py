import pickle

import mpmath as mp
import numpy as np
import pytest
from members import CONTINUOUS, DENSITY, MODELS, exact_density, holes, name
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th
from thetahat.families.catalogue import UNIVARIATE
from thetahat.families.continuous.far_tails import WaldTail

LEVELS = np.array([1e-4, 0.02, 0.31, 0.5, 0.83, 0.999])
WRAPPED = [
    th.Shifted(th.Weibull(shape=2.5, scale=2), shift=-3),
    th.Truncated(th.Normal(mu=1, sigma=2), lower=0, upper=4),
    th.Truncated(th.Normal(mu=0, sigma=1), lower=45),
    th.Truncated(th.Poisson(rate=2), lower=0),
    th.ZeroInflated(th.Poisson(rate=3), zero=0.2),
]


def test_every_family_has_an_example():
    assert [type(model) for model in MODELS] == list(UNIVARIATE)
    assert list(DENSITY) == [model.name for model in MODELS]


@pytest.mark.parametrize("model", MODELS, ids=name)
def test_agrees_with_scipy(model):
    frozen = model.to_scipy()
    x = frozen.ppf(LEVELS)
    assert_allclose(model.quantile(LEVELS), x, rtol=1e-7, atol=1e-12)
    assert_allclose(model.logpdf(x), (frozen.logpmf if model.discrete else frozen.logpdf)(x), rtol=1e-11, atol=1e-13)
    assert_allclose(model.cdf(x), frozen.cdf(x), rtol=1e-8)
    assert_allclose(model.sf(x), frozen.sf(x), rtol=1e-8, atol=1e-15)
    assert_allclose([model.mean(), model.var()], frozen.stats(), rtol=1e-8)


@pytest.mark.parametrize(
    "model",
    [
        *MODELS,
        th.GEV(loc=0, scale=1, shape=1e-11),
        th.GEV(loc=0, scale=1, shape=-0.3),
        th.GPD(scale=1, shape=-1e-11),
        th.StudentT(mu=0, sigma=1, df=1e13),
        th.NegativeBinomial(mean=4, size=1e13),
        th.BetaBinomial(a=2e12, b=3e12, trials=9),
        th.Pearson3(mu=0, sigma=1, skew=-1e-8),
        th.Lomax(shape=1e12, scale=2e12),
        th.ExGaussian(mu=0, sigma=1, tau=1e-6),
        th.Gamma(shape=1e9, scale=1e-9),
        th.Rice(nu=1e5, sigma=1),
        th.VonMises(mu=0, kappa=1e7),
    ],
    ids=repr,
)
def test_log_density_is_accurate_in_the_tails_and_near_limits(model):
    x = model.quantile([1e-9, 0.2, 0.7, 1 - 1e-9])
    with mp.workdps(60):
        exact = [float(mp.log(exact_density(model, value))) for value in x]
    assert_allclose(model.logpdf(x), exact, rtol=2e-8)


def exact_log_tail(model, x, side):
    """Integrate outward in steps that grow, relative to the density at x."""
    low, high = model.quantile([0, 1])
    end, height = high if side > 0 else low, exact_density(model, x)
    if model.discrete:
        first = int(x) + (side > 0)
        last = int(np.clip(first + side * 400, low, high))
        return mp.log(mp.fsum(exact_density(model, k) for k in range(first, last + side, side)))
    if 0 < x < 1e-100:
        return mp.log(mp.quad(lambda t: exact_density(model, t * x) / height, [0, 1]) * height * x)
    width = 1 / abs(mp.diff(lambda t: mp.log(exact_density(model, t)), x, h=abs(x) * mp.mpf(10) ** -20))
    points = [x + side * width * (4**k - 1) for k in range(5 if abs(width / x) < 0.05 else 30)]
    points = [point for point in points if side * (end - point) > 0]
    points += [end] if np.isfinite(end) and len(points) < 5 else []
    return mp.log(abs(mp.quad(lambda t: exact_density(model, t) / height, points, method="gauss-legendre")) * height)


EXAMPLE = {model.name: model for model in MODELS}


@pytest.mark.parametrize(
    ("family", "x", "side"),
    [
        *((family, 3000.0, 1) for family in ("normal", "logistic", "laplace", "gumbel", "skew_normal", "ex_gaussian")),
        *(
            (family, 3000.0, 1)
            for family in ("pearson3", "exponential", "gamma", "weibull", "inverse_gaussian", "rice")
        ),
        *(
            (family, 3000.0, 1)
            for family in ("rayleigh", "half_normal", "chi_squared", "nakagami", "generalized_gamma")
        ),
        *((family, 3000.0, 1) for family in ("poisson", "negative_binomial", "geometric", "log_series")),
        *((family, 1e100, 1) for family in ("student_t", "cauchy", "gev", "loglogistic", "inverse_gamma", "frechet")),
        *((family, 1e100, 1) for family in ("pareto", "lomax", "gpd", "burr", "lognormal", "johnson_su")),
        *((family, -300.0, -1) for family in ("normal", "skew_normal", "generalized_normal", "ex_gaussian")),
        *((family, 1e-3, -1) for family in ("inverse_gaussian", "inverse_gamma", "birnbaum_saunders")),
        *((family, 1e-140, -1) for family in ("exponential", "half_normal", "rayleigh", "rice", "burr", "lomax")),
    ],
)
def test_log_tails_are_accurate_where_the_probability_underflows(family, x, side):
    model = EXAMPLE[family]
    with mp.workdps(30):
        exact = float(exact_log_tail(model, x, side))
    assert_allclose((model.logsf if side > 0 else model.logcdf)(x), exact, rtol=1e-9)


def test_gamma_and_beta_lower_tails_past_underflow():
    assert_allclose(
        th.Gamma(shape=2.5, scale=3).logcdf(1e-200),
        float(mp.log(mp.gammainc(2.5, 0, mp.mpf(1e-200) / 3, regularized=True))),
    )
    assert_allclose(th.Beta(a=900, b=4).logcdf(0.1), float(mp.log(mp.betainc(900, 4, 0, 0.1, regularized=True))))


@pytest.mark.parametrize("model", MODELS + WRAPPED, ids=name)
def test_tails_quantiles_and_hazard_fit_together(model):
    x = model.quantile(LEVELS)
    assert_allclose(model.cdf(x) + model.sf(x), 1, rtol=1e-11)
    assert_allclose(model.hazard(x) * model.sf(x - model.discrete), model.pdf(x), rtol=1e-11)
    if model.discrete:
        assert np.all(model.cdf(x - 1) < LEVELS) and np.all(model.cdf(x) >= LEVELS - 1e-14)
        assert_allclose(model.cdf(x) - model.cdf(x - 1), model.pdf(x), rtol=1e-9)
        assert np.all(model.pdf(x + 0.5) == 0)
    else:
        assert_allclose(model.cdf(x), LEVELS, rtol=1e-7)
    assert model.cdf([-np.inf, np.inf]).tolist() == [0, 1]
    assert model.pdf([-np.inf, np.inf]).tolist() == [0, 0]
    assert np.isnan(model.cdf(np.nan)) and np.isnan(model.pdf(np.nan))


@pytest.mark.parametrize("model", MODELS + WRAPPED, ids=name)
def test_samples_follow_the_distribution(model):
    draws = model.sample(4000, seed=1)
    x = model.quantile(LEVELS)
    assert_allclose((draws[:, None] <= x).mean(axis=0), model.cdf(x), atol=0.03)
    assert np.array_equal(draws, model.sample(4000, seed=1))
    assert pickle.loads(pickle.dumps(model)) == model


@pytest.mark.parametrize("model", [m for m in CONTINUOUS if m.support.low == 0], ids=name)
def test_nothing_lies_below_the_support(model):
    assert (model.pdf(-1), model.cdf(-1), model.sf(0)) == (0, 0, 1)


def test_wrappers_match_scipy_and_convert_to_it():
    truncated, exact = WRAPPED[1], stats.truncnorm(-0.5, 1.5, 1, 2)
    assert_allclose([truncated.mean(), truncated.var()], exact.stats(), rtol=1e-9)
    assert_allclose(truncated.to_scipy().cdf(2.0), exact.cdf(2.0))
    assert_allclose(WRAPPED[3].mean(), 2 / -np.expm1(-2))
    assert_allclose(WRAPPED[4].to_scipy().pmf([0, 2]), [0.2, 0] + 0.8 * stats.poisson(3).pmf([0, 2]))
    assert WRAPPED[0].base == th.Weibull(shape=2.5, scale=2)
    assert th.Truncated(th.Cauchy(loc=0, scale=1), lower=0).mean() == np.inf
    assert_allclose(th.Truncated(th.Pareto(shape=1.1, scale=1), lower=2).mean(), 22, rtol=1e-9)
    assert_allclose(
        th.Truncated(th.Zipf(a=2.2), lower=1).mean(), float((mp.zeta(1.2) - 1) / (mp.zeta(2.2) - 1)), rtol=1e-5
    )


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: th.fit([1, 2], "weibul"), "Did you mean 'weibull'"),
        (lambda: th.Normal(sigam=1), "Did you mean 'sigma'"),
        (lambda: th.Normal(sigma=-2), "sigma is -2"),
        (lambda: th.Normal(sigma=[1, 0]), "row 1"),
        (lambda: th.Uniform(lower=2, upper=1), "lower must be below upper"),
        (lambda: th.Normal(mu=0).pdf(1), "no value for sigma"),
        (lambda: th.Normal(mu=0, sigma=1).quantile(95), "not 95"),
        (lambda: th.Shifted(th.Normal()), "starts at zero"),
        (lambda: th.Shifted(th.Truncated("gamma", upper=1)), "Shift first"),
        (lambda: th.ZeroInflated(th.Gamma()), "counts"),
    ],
)
def test_mistakes_in_a_model_are_named(call, words):
    with pytest.raises(th.DataError, match=words):
        call()


@pytest.mark.parametrize(
    "model",
    [
        th.Gamma(shape=1e12, scale=3),
        th.Nakagami(shape=1e11, spread=3),
        th.Beta(a=1e11, b=3e11),
        th.Poisson(rate=1e12),
        th.Binomial(p=0.3, trials=1e12),
        th.NegativeBinomial(mean=1e13, size=3),
        th.NegativeBinomial(mean=1e11, size=1e10),
        th.BetaBinomial(a=2, b=3, trials=1e13),
    ],
    ids=repr,
)
def test_the_log_likelihood_keeps_its_digits_at_huge_shapes_and_counts(model):
    y = model.sample(30, seed=0)
    fit = th.fit(y, holes(model))
    with mp.workdps(60):
        exact = float(mp.fsum(mp.log(exact_density(fit.dist, float(value))) for value in y))
    assert_allclose([fit.loglik, fit.dist.loglik(y)], exact, rtol=0, atol=1e-7)


def test_huge_counts_keep_their_digits_in_a_regression_and_beside_small_ones():
    y, large = th.Poisson(rate=np.repeat([4, 1e12], 10)).sample(seed=0), np.repeat([0.0, 1.0], 10)
    with mp.workdps(60):
        exact = [
            float(mp.fsum(mp.log(exact_density(th.Poisson(rate=part.mean()), float(value))) for value in part))
            for part in (y[:10], y[10:])
        ]
    assert_allclose(th.fit("y ~ large", "poisson", data={"y": y, "large": large}).loglik, sum(exact), rtol=1e-9)
    assert_allclose([fit.loglik for fit in th.fit(y, "poisson", by=large).values()], exact, rtol=1e-9)


@pytest.mark.parametrize("model", MODELS, ids=name)
def test_tails_are_probabilities_at_any_size(model):
    x = np.array([-1e300, -1e160, -1e-300, 1e-300, 1e160, 1e300])
    assert_allclose(model.cdf(x) + model.sf(x), 1, rtol=1e-11)


def test_counts_too_large_for_numpy_can_be_drawn():
    draws = th.Poisson(rate=1e22).sample(2000, seed=0)
    assert stats.kstest((draws - 1e22) / 1e11, "norm").pvalue > 0.01


def test_beta_binomial_tails_with_parameters_for_each_row():
    trials, a, x = np.array([3, 40, 7]), np.array([0.5, 2, 9]), np.array([[0], [2], [30]])
    model, exact = th.BetaBinomial(a=a, b=3, trials=trials), stats.betabinom(trials, a, 3)
    assert_allclose([model.cdf(x), model.sf(x)], [exact.cdf(x), exact.sf(x)], rtol=1e-10)


@pytest.mark.parametrize(
    ("model", "exact"),
    [
        (th.Normal(mu=0, sigma=1), lambda x: x + 1 / x),
        (th.Weibull(shape=2.5, scale=1), lambda x: 2.5 * x**1.5),
        (th.Gamma(shape=2, scale=1), lambda x: x / (1 + x)),
        (th.Gumbel(loc=0, scale=1), np.ones_like),
        (th.Geometric(p=0.3), lambda x: 0.3),
        (th.NegativeBinomial(mean=2, size=2), lambda x: 0.5 * (x + 1) / (x + 2)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_hazard_keeps_its_digits_far_in_the_tail(model, exact):
    x = np.array([3e3, 1e6, 1e9, 1e15, 1e40])
    assert_allclose(model.hazard(x), exact(x), rtol=1e-8)


@pytest.mark.parametrize("kappa", [1e4, 1e12, 1e20, 1e200])
def test_the_von_mises_tail_is_its_density_over_its_slope_far_out(kappa):
    x = np.array([0.5, 2, 3])
    exact = -2 * kappa * np.sin(x / 2) ** 2 - np.log(2 * np.pi * kappa) / 2 - np.log(np.sin(x))
    assert_allclose(th.VonMises(mu=0, kappa=kappa).logsf(x), exact, rtol=1e-3 / kappa**0.5 + 1e-14)


def test_a_beta_quantile_is_found_where_scipy_gives_up():
    # Near 0 the CDF is 10 y^3.
    assert_allclose(th.Beta(a=3, b=3).quantile([1e-300, 0.5, np.nan]), [1e-301 ** (1 / 3), 0.5, np.nan], rtol=1e-12)


@pytest.mark.parametrize("kappa", [1e9, 1e13, 1e20])
def test_a_narrow_von_mises_is_fitted_as_a_normal(kappa):
    y = np.random.default_rng(0).normal(0.5, kappa**-0.5, 200)
    fit = th.fit(y, "von_mises")
    assert_allclose(fit.params["kappa"], 1 / y.var(), rtol=1e-6)
    assert_allclose(fit.loglik, stats.norm(y.mean(), y.std()).logpdf(y).sum(), rtol=0, atol=1e-6)


@pytest.mark.parametrize("scale", [0.01, 1e9])
def test_the_far_tail_of_an_inverse_gaussian_holds_at_any_size(scale):
    model, x = WaldTail(scale=scale, truncation_lower=2), np.array([3, 1e4, 1e15, 1e200])
    exact = [float(mp.log(mp.gammainc(-0.5, value / scale) / mp.gammainc(-0.5, 2 / scale))) for value in x]
    assert_allclose(model.logsf(x), exact, rtol=1e-10)
    assert_allclose(model.cdf(model.quantile([0.1, 0.9])), [0.1, 0.9], rtol=1e-9)


def test_the_hazard_is_a_number_next_to_the_end_of_the_support():
    x = 1 - 2.0**-53
    assert_allclose(th.Beta(a=1, b=1e5).hazard(x), 1e5 / (1 - x), rtol=1e-8)


def test_many_counts_have_the_tails_that_each_has_alone():
    x = np.tile([-2.5, 0, 1.5, 7, 12, 13], (9, 1))
    model, exact = th.Binomial(p=0.3, trials=12), stats.binom(12, 0.3)
    assert_allclose([model.cdf(x), model.sf(x)], [exact.cdf(x), exact.sf(x)], rtol=1e-12)
