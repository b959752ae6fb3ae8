import numpy as np
import pytest
import statsmodels.api as sm
from scipy import integrate, stats

import thetahat as th

RNG = np.random.default_rng(5)
Z, TIMES, COUNTS = RNG.normal(size=150), RNG.gamma(1.3, 2, 150), RNG.negative_binomial(15, 0.8, 150)
DATA = {"x": Z, "w": RNG.normal(size=150), "g": RNG.choice(list("abc"), 150)}


def ratio(y, smaller, larger, **options):
    return th.lrtest(th.fit(y, smaller, data=DATA), th.fit(y, larger, data=DATA), **{"n": 40} | options)


@pytest.mark.parametrize(
    ("y", "smaller", "larger", "df", "method"),
    [
        (Z, th.Normal(mu=0, sigma=1), "normal", 2, "chi2"),
        (Z, "gumbel", "gev", 1, "chi2"),
        (Z, "laplace", "generalized_normal", 1, "chi2"),
        (Z, "cauchy", "student_t", 1, "chi2"),
        (Z, "normal", "student_t", 1, "chi2_mixture"),
        (Z, th.Normal(mu=0), "student_t", 2, "chi2_mixture"),
        (Z, "normal", th.Mixture("normal", k=2), 3, "bootstrap"),
        (np.c_[Z, TIMES], th.MultivariateNormal(mean=[0, 2.5]), th.MultivariateNormal(), 2, "chi2"),
        (TIMES, "exponential", "gamma", 1, "chi2"),
        (TIMES, "exponential", "lomax", 1, "chi2_mixture"),
        (TIMES, "exponential", th.Shifted("exponential"), 1, "bootstrap"),
        (TIMES, th.Uniform(lower=0), "uniform", 1, "bootstrap"),
        (
            th.Censored.right(np.minimum(TIMES, 3), TIMES < 3),
            th.Exponential(rate="~x"),
            th.Weibull(scale="~x+g"),
            3,
            "chi2",
        ),
        (COUNTS, "geometric", "negative_binomial", 1, "chi2"),
        (COUNTS, "poisson", "negative_binomial", 1, "chi2_mixture"),
        (COUNTS, "poisson", th.ZeroInflated("poisson"), 1, "chi2_mixture"),
        (COUNTS, th.Poisson(rate="~x"), th.NegativeBinomial(mean="~x"), 1, "chi2_mixture"),
        (COUNTS, "poisson", th.ZeroInflated("negative_binomial"), 2, "bootstrap"),
    ],
)
def test_the_law_suits_the_pair(y, smaller, larger, df, method):
    test = ratio(y, smaller, larger)
    assert (test.df, test.method) == (df, method)
    if method == "chi2":
        assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic, df))
    elif method == "chi2_mixture" and test.statistic > 1e-6:
        tails = np.nan_to_num(stats.chi2.sf(test.statistic, [df - 1, df]))
        assert test.pvalue == pytest.approx(tails.mean())


def test_a_regression_matches_statsmodels():
    small, large = (sm.Poisson(COUNTS, sm.add_constant(x)).fit(disp=0) for x in (Z, np.c_[Z, DATA["w"]]))
    test = ratio(COUNTS, th.Poisson(rate="~x"), th.Poisson(rate="~x+w"))
    assert test.statistic == pytest.approx(2 * (large.llf - small.llf))


def test_a_likelihood_function_may_return_its_sum():
    def loglik(mu, sigma):
        return stats.norm.logpdf(Z, mu, sigma).sum()

    null = th.maximize(loglik, start={"sigma": 1.0}, fixed={"mu": 0.0})
    test = th.lrtest(null, th.maximize(loglik, start={"mu": 0.0, "sigma": 1.0}))
    assert test.pvalue == pytest.approx(ratio(Z, th.Normal(mu=0), "normal").pvalue, rel=1e-4)


def test_simulation_matches_the_exact_t_test():
    y = Z[:6] + 0.9
    test = ratio(y, th.Normal(mu=0), "normal", method="bootstrap", n=4000)
    assert test.pvalue == pytest.approx(stats.ttest_1samp(y, 0).pvalue, abs=0.02)


@pytest.mark.parametrize(
    ("y", "smaller", "larger"),
    [
        (TIMES, "exponential", "lognormal"),
        (TIMES, "gamma", "burr"),
        (TIMES + 1, "exponential", th.Truncated("weibull", lower=1)),
        (TIMES, "gamma", "weibull"),
        (TIMES, "gamma", "exponential"),
        (Z, "logistic", "student_t"),
        (Z, th.Normal(mu=0, sigma=2), th.Normal(sigma=1)),
        (COUNTS, th.Poisson(rate="~x"), th.Poisson(rate="~w+g")),
        (COUNTS, th.Poisson(rate="~x"), th.NegativeBinomial(mean="~w")),
    ],
)
def test_fits_that_are_not_nested_are_refused(y, smaller, larger):
    with pytest.raises(th.DataError, match="not nested"):
        ratio(y, smaller, larger)


@pytest.mark.parametrize("call", [th.lrtest, th.compare])
@pytest.mark.parametrize(
    ("other", "words"),
    [
        (lambda: th.fit(TIMES[1:], "gamma"), "same data"),
        (lambda: th.fit(TIMES * 2, "gamma"), "same data"),
        (lambda: th.fit(th.Censored.right(TIMES, TIMES < 3), "gamma"), "same data"),
        (lambda: th.fit(TIMES, "gamma", method="moments"), "maximum"),
        (lambda: th.fit(TIMES, "gamma", prior={"shape": th.Gamma(shape=2, scale=1)}), "prior"),
        (lambda: th.fit(TIMES, "gamma", weights=np.ones(150), weight_kind="sampling"), "sampling"),
        (lambda: th.Gamma(), "result of th.fit"),
    ],
)
def test_fits_that_cannot_be_compared_are_refused(call, other, words):
    with pytest.raises(th.DataError, match=words):
        call(th.fit(TIMES, "exponential"), other())


def test_compare_takes_the_same_rows_in_any_form():
    values, weights = np.unique(COUNTS, return_counts=True)
    fits = [th.fit(COUNTS, "geometric"), th.fit(values, "poisson", weights=weights), th.fit(COUNTS[::-1], "poisson")]
    table = th.compare(*fits, criterion="bic").table()
    assert table["family"].iloc[-1] == "geometric"
    np.testing.assert_allclose(table["weight"], [0.5, 0.5, 0], atol=1e-9)
    assert th.compare({"mine": fits[0]})["mine"] is fits[0]
    with pytest.raises(th.DataError, match="densities"):
        th.compare(fits[0], th.fit(COUNTS, "normal"))


@pytest.mark.parametrize(
    ("p", "q"),
    [
        (th.Normal(mu=0, sigma=1), th.Normal(mu=1, sigma=2)),
        (th.LogNormal(meanlog=0, sdlog=0.5), th.LogNormal(meanlog=1, sdlog=0.7)),
        (th.Gamma(shape=3, scale=2), th.Gamma(shape=2, scale=1)),
        (th.Beta(a=2, b=3), th.Beta(a=4, b=1.5)),
        (th.Exponential(rate=2), th.Exponential(rate=0.3)),
        (th.Gamma(shape=0.6, scale=2), th.Weibull(shape=0.8, scale=1)),
        (th.StudentT(mu=0, sigma=1, df=3), th.Normal(mu=0.5, sigma=2)),
        (th.Normal(mu=0, sigma=1), th.Laplace(loc=0.3, scale=0.5)),
        (th.Cauchy(loc=0, scale=1), th.Cauchy(loc=3, scale=0.1)),
        (th.Uniform(lower=0, upper=1), th.Beta(a=2, b=2)),
    ],
)
def test_kl_matches_quadrature(p, q):
    first, second = p.to_scipy(), q.to_scipy()
    cuts = first.ppf([0, 0.01, 0.5, 0.62, 0.9, 0.99, 1])

    def integrand(x):
        return first.pdf(x) * (first.logpdf(x) - second.logpdf(x)) if first.pdf(x) > 0 else 0.0

    expected = sum(integrate.quad(integrand, a, b)[0] for a, b in zip(cuts, cuts[1:], strict=False))
    assert th.kl(p, q) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("p", "q", "same_as_q"),
    [
        (th.Beta(a=0.3, b=0.3), th.Uniform(lower=0, upper=1), th.Beta(a=1, b=1)),
        (th.Gamma(shape=0.02, scale=1), th.Exponential(rate=1), th.Gamma(shape=1, scale=1)),
    ],
)
def test_kl_with_an_infinite_density_matches_the_closed_form(p, q, same_as_q):
    assert th.kl(p, q) == pytest.approx(th.kl(p, same_as_q), rel=1e-7)


def test_kl_of_counts_labels_and_rows():
    values = np.arange(200)
    for q in (th.Poisson(rate=2), th.Geometric(p=0.2)):
        expected = stats.entropy(stats.poisson.pmf(values[:60], 4), np.r_[q.pdf(values[:59]), q.sf(58)])
        assert th.kl(th.Poisson(rate=4), q) == pytest.approx(expected)
    labels = th.Categorical(p={"a": 0.2, "b": 0.8}), th.Categorical(p={"b": 0.4, "a": 0.6})
    assert th.kl(*labels) == pytest.approx(stats.entropy([0.2, 0.8], [0.6, 0.4]))
    rows = th.MultivariateNormal(mean=[0, 0], cov=np.eye(2)), th.MultivariateNormal(mean=[1, 1], cov=4 * np.eye(2))
    assert th.kl(*rows) == pytest.approx(2 * th.kl(th.Normal(mu=0, sigma=1), th.Normal(mu=1, sigma=2)))


@pytest.mark.parametrize(
    ("p", "q"),
    [
        (th.Normal(mu=50, sigma=1), th.Exponential(rate=1)),
        (th.Cauchy(loc=0, scale=1), th.Normal(mu=0, sigma=1)),
        (th.StudentT(mu=0, sigma=1, df=2), th.Normal(mu=0, sigma=1)),
        (th.Poisson(rate=1), th.Binomial(trials=50, p=0.02)),
        (th.Zipf(a=2), th.Poisson(rate=2)),
    ],
)
def test_kl_is_infinite_where_it_should_be(p, q):
    assert th.kl(p, q) == np.inf


def test_kl_of_a_mixture_on_the_circle_covers_one_turn():
    p = th.Mixture(th.VonMises(mu=0, kappa=30), th.VonMises(mu=2, kappa=3), weights=[0.5, 0.5])
    q = th.VonMises(mu=3, kappa=1)
    expected = integrate.quad(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), -np.pi, np.pi, points=[0, 2])[0]
    assert th.kl(p, q) == pytest.approx(expected, rel=1e-6)


def test_kl_refusals():
    normal = th.Normal(mu=0, sigma=1)
    for other, words in ((th.Normal(), "no value"), (th.Poisson(rate=1), "density"), ("normal", "distribution")):
        with pytest.raises(th.DataError, match=words):
            th.kl(normal, other)


CLUSTERS = np.r_[RNG.exponential(1, 80), RNG.exponential(30, 70)]


@pytest.mark.parametrize(
    ("smaller", "larger", "method"),
    [
        (th.Mixture("exponential", k=2), th.Mixture("weibull", k=2), "chi2"),
        (th.Mixture("exponential", k=2), th.Mixture("gamma", "exponential"), "chi2"),
        (th.Mixture("exponential", k=2), th.Mixture("exponential", "lomax"), "chi2_mixture"),
        (th.Mixture("exponential", k=2, rate_2=1), th.Mixture(th.Gamma(scale=1), "exponential"), "chi2"),
        (th.Mixture("exponential", k=2, weight_1=0.5), th.Mixture("gamma", k=2, weight_1=0.5), "chi2"),
        (th.Mixture("exponential", k=2), th.Mixture("gamma", k=2, weight_1=0.5), None),
        (th.Mixture("exponential", k=2), th.Mixture("lognormal", k=2), None),
        (th.Mixture("exponential", k=2, weight_1="~ x"), th.Mixture("gamma", k=2), None),
        (th.Normal(sigma=30), th.Mixture(th.Normal(sigma=10), k=2), None),
    ],
)
def test_mixtures_are_nested_component_by_component(smaller, larger, method):
    if method:
        assert ratio(CLUSTERS, smaller, larger).method == method
    else:
        with pytest.raises(th.DataError, match="not a special case"):
            ratio(CLUSTERS, smaller, larger)
