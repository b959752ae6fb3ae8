import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import thetahat as th
from thetahat.kernels.graph import as_node, second_order
from thetahat.kernels.runners.kernel import RowKernel
from thetahat.kernels.tracing import arguments, trace

P = th.positive
RNG = np.random.default_rng(0)
Y, Z = RNG.gamma(2.5, 2, 121), RNG.normal(size=121)
SHAPE = 2.0


@th.family(k=P, s=P, support=P)
def Traced(x, k, s):
    return (k - 1) * np.log(x) - x / s - k * np.log(s) - special.gammaln(k)


@th.family(k=P, s=P, support=P)
def Opaque(x, k, s):
    return stats.gamma.logpdf(x, k, scale=s)


@th.family(k=P, s=P, support=P)
def OneAtATime(x, k, s):
    if x <= 0:
        return -math.inf
    return (k - 1) * math.log(x) - x / s - k * math.log(s) - math.lgamma(k)


def assert_same(fit, native, rtol=1e-6):
    assert fit.status == native.status
    assert_allclose(fit.vector, native.vector, rtol=rtol)
    assert_allclose(list(fit.se.values()), list(native.se.values()), rtol=10 * rtol)
    assert fit.loglik == pytest.approx(native.loglik, abs=1e-6)


def test_traced_density_runs_on_both_runners(engine):
    shape, _, scale = stats.gamma.fit(Y, floc=0)
    assert Traced.traced
    assert_allclose(th.fit(Y, Traced).vector, [shape, scale], rtol=1e-7)


@pytest.mark.parametrize("family", [Traced, Opaque, OneAtATime], ids=repr)
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_same_answers_in_any_units(family, unit):
    assert_same(th.fit(Y * unit, family), th.fit(Y * unit, "gamma"))


@pytest.mark.parametrize(("offset", "unit"), [(1e9, 1), (0, 1e-9), (3e12, 1e12)])
def test_numerical_location_in_any_units(offset, unit):
    family = th.family(s=P)(lambda x, m, s: stats.norm.logpdf(x, m, s))
    assert not family.traced
    assert_same(th.fit(offset + unit * Z, family), th.fit(offset + unit * Z, "normal"))


@pytest.mark.parametrize("family", [Traced, Opaque], ids=repr)
def test_combines_with_censoring_truncation_and_formulas(family):
    censored, data = th.Censored.right(Y, Z < 0.5), {"y": Y, "z": Z}
    assert_same(th.fit(censored, family), th.fit(censored, "gamma"))
    assert_same(th.fit(Y[Y > 2], th.Truncated(family, lower=2)), th.fit(Y[Y > 2], th.Truncated("gamma", lower=2)), 1e-5)
    assert_same(th.fit("y", family(s="~ z"), data=data), th.fit("y", th.Gamma(scale="~ z"), data=data), 1e-5)


@pytest.mark.parametrize("shape", [0.05, 0.5, 3, 1e4])
@pytest.mark.parametrize("scale", [1e-8, 2, 1e8])
def test_integrated_tails_and_quantiles(shape, scale):
    own, exact = Traced(k=shape, s=scale), stats.gamma(shape, scale=scale)
    q = np.array([1e-9, 0.01, 0.5, 0.9, 1 - 1e-9])
    x = exact.ppf(q)
    assert_allclose(own.logcdf(x), exact.logcdf(x), rtol=1e-8)
    assert_allclose(own.logsf(x), exact.logsf(x), rtol=1e-8)
    assert_allclose(own.quantile(q), x, rtol=1e-8)
    assert own.mean() == pytest.approx(exact.mean(), rel=1e-7)


def test_tails_where_the_probability_underflows():
    normal = th.family(s=P)(lambda x, m, s: -0.5 * ((x - m) / s) ** 2 - np.log(s * np.sqrt(2 * np.pi)))
    assert_allclose(normal(m=5, s=2).logsf([125, 2005]), stats.norm.logsf([60, 1000]), rtol=1e-10)
    cauchy = th.family(s=P)(lambda x, s: -np.log(np.pi * s) - np.log1p((x / s) ** 2))
    assert_allclose(cauchy(s=1).cdf([-1e30, -3, 7]), stats.cauchy.cdf([-1e30, -3, 7]), rtol=1e-9)


@pytest.mark.parametrize("traced", [True, False])
def test_a_changed_global_is_seen(monkeypatch, traced):
    @th.family(s=P, support=P)
    def Fixed(x, s):
        if traced:
            return (SHAPE - 1) * np.log(x) - x / s - SHAPE * np.log(s) - special.gammaln(SHAPE)
        return stats.gamma.logpdf(x, SHAPE, scale=s)

    wrapped, before = th.Truncated(Fixed, lower=1e-9), th.fit(Y, Fixed)
    interval = before.confint()["s"]
    monkeypatch.setitem(globals(), "SHAPE", 4.0)
    assert before.params["s"] == pytest.approx(Y.mean() / 2)
    assert th.fit(Y, Fixed).params["s"] == pytest.approx(Y.mean() / 4)
    assert th.fit(Y, wrapped).params["s"] == pytest.approx(Y.mean() / 4)
    if traced:
        assert_allclose(before.confint()["s"], interval)
    else:
        with pytest.raises(th.DataError, match="changed since the fit"):
            before.confint()


def test_a_branch_never_gets_the_wrong_kernel():
    def exponential(x, s):
        return -x / s - np.log(s)

    def half_normal(x, s):
        return -0.5 * (x / s) ** 2 - np.log(s * np.sqrt(np.pi / 2))

    honest = th.fit(Y, th.family(s=P, support=P)(exponential))
    assert honest.params["s"] == pytest.approx(Y.mean())
    for branching in (
        lambda x, s: half_normal(x, s) if s > 3 else exponential(x, s),
        lambda x, s: half_normal(x, s) if isinstance(s, float | np.ndarray) else exponential(x, s),
    ):
        assert th.fit(Y, th.family(s=P, support=P)(branching)).params["s"] == pytest.approx(np.sqrt(np.mean(Y**2)))


def test_ends_and_corners():
    pareto = th.family(a=P, m=P, support=P)(lambda x, a, m: np.where(x > m, np.log(a / x) + a * np.log(m / x), -np.inf))
    fit = th.fit(Y, pareto)
    assert fit.status == "boundary"
    assert_allclose(fit.vector, [1 / np.log(Y / Y.min()).mean(), Y.min()])
    laplace = th.family(b=P)(lambda x, m, b: -np.abs(x - m) / b - np.log(2 * b))
    opaque = th.family(b=P)(lambda x, m, b: stats.laplace.logpdf(x, m, b))
    for family in (laplace, opaque):
        assert_same(th.fit(Z, family), th.fit(Z, "laplace"))


def test_an_asymmetric_corner_gives_a_quantile():
    check = th.family(b=P)(lambda x, m, b: np.log(0.16 / b) - (x - m) / b * np.where(x < m, -0.2, 0.8))
    fit = th.fit(Y, check)
    assert fit.params["m"] == np.quantile(Y, 0.8, method="inverted_cdf")
    assert fit.se["m"] == pytest.approx(fit.params["b"] / np.sqrt(0.16 * len(Y)), rel=1e-3)


def shifted_gamma(x, k, s, t):
    return special.xlogy(k - 1, (x - t) / s) - (x - t) / s - np.log(s * special.gamma(k))


@pytest.mark.parametrize("shifted", [True, False])
def test_thresholds(shifted):
    family, rng = th.Shifted(Traced) if shifted else th.family(k=P, s=P)(shifted_gamma), np.random.default_rng(1)
    for shape in (1.5, 4):
        y = 10 + rng.gamma(shape, size=300)
        assert_same(th.fit(y, family), th.fit(y, th.Shifted("gamma")))
    with pytest.raises(th.NoMaximum, match="spacings"):
        th.fit(10 + rng.gamma(0.6, size=300), family)


def test_a_threshold_with_bins_and_spacings():
    family = th.family(k=P, s=P, logcdf=lambda x, k, s, t: np.log(special.gammainc(k, np.maximum(x - t, 0) / s)))(
        shifted_gamma
    )
    rng = np.random.default_rng(1)
    y = 10 + rng.gamma(4, size=300)
    binned = th.Censored(np.floor(y), np.floor(y) + 1)
    assert th.fit(binned, family).loglik == pytest.approx(th.fit(binned, th.Shifted("gamma")).loglik)
    steep = 10 + rng.gamma(0.6, size=300)
    own, built_in = (th.fit(steep, model, method="spacings") for model in (family, th.Shifted("gamma")))
    assert_allclose(list(own.se.values()), list(built_in.se.values()), rtol=1e-3)


def test_counts():
    poisson = th.family(m=P, support=th.counts)(lambda x, m: x * np.log(m) - m - special.gammaln(x + 1))
    y = np.ceil(Y)
    assert_same(th.fit(y, th.Truncated(poisson, lower=0)), th.fit(y, th.Truncated("poisson", lower=0)))
    assert_allclose(poisson(m=4).logsf([0, 5, 90]), stats.poisson.logsf([0, 5, 90], 4), rtol=1e-10)
    assert_allclose(poisson(m=4).quantile([0.1, 0.99]), stats.poisson.ppf([0.1, 0.99], 4))


def test_given_cdf_is_used_and_checked():
    def build(logcdf):
        return th.family(s=P, support=P, logcdf=logcdf)(lambda x, s: -x / s - np.log(s))

    fit = th.fit(th.Censored.right(Y, Z < 0), build(lambda x, s: np.log(-np.expm1(-x / s))))
    assert fit.params["s"] == pytest.approx(Y.sum() / (Z < 0).sum())
    with pytest.raises(th.DataError, match="logcdf= gives"):
        th.fit(Y, build(lambda x, s: -x / s))


@pytest.mark.parametrize(
    ("density", "words"),
    [
        (lambda x, s: -0.5 * (x / s) ** 2 - np.log(s), "integrates to 2.5066"),
        (lambda x, s: stats.norm.pdf(x, 0, s), "integrate to one"),
        (lambda x, s: np.log(x) - s, r"NaN for x = -.*row \d"),
        (lambda x, s: np.sum(-x * x / s), "shape"),
        (lambda x, s: None, "real numbers"),
        (lambda x, s: x + {}["key"], "KeyError"),
    ],
)
def test_refusals(density, words):
    with pytest.raises(th.DataError, match=words):
        th.fit(Z, th.family(s=P)(density))


def test_misspelt_parameter():
    with pytest.raises(th.DataError, match="Did you mean 'scale'"):
        th.family(scael=P)(lambda x, scale: x)


@pytest.mark.parametrize("family", [Traced, Opaque], ids=repr)
def test_pickle(family):
    fit = pickle.loads(pickle.dumps(th.fit(Y, family)))
    assert_allclose(fit.confint()["k"], th.fit(Y, "gamma").confint()["shape"], rtol=1e-6)


UNARY = [np.square, np.exp2, np.tan, np.sinh, np.cosh, np.tanh, np.arcsinh, np.arctanh, np.fabs, special.erf]
UNARY += [special.erfc, special.log_expit, special.i0, special.i1, lambda x: np.clip(x, -0.5, 0.5)]
UNARY += [lambda x, f=f: f(x + 1) for f in (np.log2, np.log10, special.gamma, special.loggamma)]
UNARY += [lambda x, f=f: f(x + 1, x + 2) for f in (special.betaln, special.beta, np.hypot, np.float_power)]
UNARY += [lambda x, f=f: f(x, x + 2) for f in (special.xlogy, special.xlog1py)] + [lambda x: special.logit(x / 2 + 0.5)]


@pytest.mark.parametrize("function", UNARY)
def test_traced_functions_and_their_derivatives(function):
    x, step, holes = np.array([-0.7, -0.05, 0.003, 0.4, 0.8]), 1e-4, arguments(1)
    value, slope, bend = RowKernel(second_order(as_node(trace(function, 1)), holes), holes, []).numpy(x)
    below, here, above = (function(x + k * step) for k in (-1, 0, 1))
    assert_allclose(value, here, rtol=1e-12)
    assert_allclose(slope, (above - below) / (2 * step), rtol=1e-6, atol=1e-8)
    assert_allclose(bend, (above - 2 * here + below) / step**2, rtol=1e-5, atol=1e-6)


OwnPoisson = th.family(m=th.positive, support=th.counts)(lambda x, m: x * np.log(m) - m - special.gammaln(x + 1))


@pytest.mark.parametrize("mean", [0.01, 300, 1e7, np.linspace(3000, 9000, 600)[:, None]], ids=np.size)
def test_tails_of_counts_of_any_size(mean):
    x = np.floor(np.maximum(mean + np.sqrt(mean) * np.array([-3, 0, 2]), 0))
    assert_allclose(OwnPoisson(m=mean).logcdf(x), stats.poisson.logcdf(x, mean), atol=1e-7)
    mean = np.max(mean)
    assert_allclose(OwnPoisson(m=mean).quantile([0.01, 0.7]), stats.poisson.ppf([0.01, 0.7], mean), rtol=0)


def test_counts_with_long_tails_or_distant_peaks():
    geometric = th.family(p=th.unit, support=th.counts)(lambda x, p: np.log(p) + x * np.log1p(-p))
    x = np.array([0, 5e4, 1e12])
    assert_allclose(geometric(p=1e-3).logsf(x), (x + 1) * np.log1p(-1e-3), rtol=1e-9)
    yule = th.family(a=th.positive, support=th.counts)(lambda x, a: np.log(a) + special.betaln(x + 1, a + 1))
    x = np.array([1e3, 1e8, 1e200])
    assert_allclose(yule(a=0.5).logsf(x), stats.yulesimon.logsf(x + 1, 0.5), rtol=1e-7)

    @th.family(a=th.positive, b=th.positive, support=th.counts)
    def Two(x, a, b):
        return np.logaddexp(x * np.log(a) - a, x * np.log(b) - b) - special.gammaln(x + 1) - np.log(2)

    assert_allclose(Two(a=2, b=1000).cdf(1000), (1 + stats.poisson.cdf(1000, 1000)) / 2)


@th.family(mean=th.positive, size=th.positive, support=th.counts)
def OwnNegativeBinomial(x, mean, size):
    ways = special.gammaln(x + size) - special.gammaln(size) - special.gammaln(x + 1)
    return ways + size * np.log(size / (size + mean)) + x * np.log(mean / (size + mean))


@th.family(df=th.positive, s=th.positive)
def OwnT(x, m, s, df):
    constant = special.gammaln((df + 1) / 2) - special.gammaln(df / 2) - np.log(df * np.pi) / 2
    return constant - np.log(s) - (df + 1) / 2 * np.log1p(((x - m) / s) ** 2 / df)


@pytest.mark.parametrize("rows", [30, 1000])
def test_rounding_on_the_way_to_a_limit_makes_no_peak(rows):
    y = np.random.default_rng(0).binomial(10, 0.6, rows)
    poisson = stats.poisson.logpmf(y, y.mean()).sum()
    flat = np.linspace(0, 1, rows)
    for data, model, limit, loglik in (
        (y, OwnNegativeBinomial, [y.mean(), np.inf], poisson),
        (y, stats.nbinom, [np.inf, 1], poisson),
        (flat, OwnT, [0.5, flat.std(), np.inf], stats.norm.logpdf(flat, 0.5, flat.std()).sum()),
    ):
        fit = th.fit(data, model)
        assert fit.status == "boundary"
        assert_allclose(fit.vector, limit, rtol=1e-5)
        assert fit.loglik == pytest.approx(loglik, abs=1e-6 * rows)
