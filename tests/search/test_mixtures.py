"""Mixtures of single numbers, against likelihoods and searches written with SciPy alone."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import thetahat as th
from thetahat.data.condensed import condense
from thetahat.data.sample import Sample
from thetahat.search.solve import model_search, solve

TWO = th.Mixture("normal", k=2)


def two_groups(seed=0, n=300):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(n) < 0.65, rng.normal(0, 1, n), rng.normal(4, 0.6, n))


def assert_is_maximum(fit, loglik, implied="weight_2"):
    """The value, zero slope and standard errors agree with differences of an independent log-likelihood."""
    names = [name for name in fit.params if name != implied]
    at, se = (np.array([values[name] for name in names]) for values in (fit.params, fit.se))
    steps = 2e-3 * np.diag(se)
    assert fit.status == "converged"
    assert loglik(*at) == pytest.approx(fit.loglik, abs=1e-8)
    assert max(abs(loglik(*at + a) - loglik(*at - a)) for a in steps) < 1e-7
    bend = [
        [loglik(*at + a + b) - loglik(*at + a - b) - loglik(*at - a + b) + loglik(*at - a - b) for a in steps]
        for b in steps
    ]
    assert np.diag(np.linalg.inv(-np.array(bend) / 16e-6)) == pytest.approx(1, rel=2e-3)


def many_start_em(x, k, rng, starts=60):
    """The best log-likelihood of plain EM among ends whose components are all plainly proper."""
    mu, w = rng.choice(x, (starts, k, 1)), np.full((starts, k, 1), 1 / k)
    sd = x.std() * np.exp(rng.uniform(-2.5, 0, mu.shape))
    for _ in range(150):
        with np.errstate(under="ignore"):
            parts = w / sd * np.exp(-0.5 * ((x - mu) / sd) ** 2) + 1e-200
            shares = parts / parts.sum(axis=1, keepdims=True)
            sizes = shares.sum(axis=2, keepdims=True)
            w, mu = sizes / len(x), (shares @ x)[..., None] / sizes
            sd = np.sqrt((shares * (x - mu) ** 2).sum(axis=2, keepdims=True) / sizes) + 1e-9 * x.std()
    proper = (sizes.min(axis=1) > 6) & (sd.min(axis=1) > 0.12 * sd.max(axis=1))
    return (np.log(parts.sum(axis=1)).sum(axis=1) - len(x) * np.log(2 * np.pi) / 2)[proper[:, 0]].max()


@pytest.mark.parametrize("seed", range(12))
def test_no_independent_search_finds_a_higher_proper_peak(seed):
    rng = np.random.default_rng(seed)
    k = 2 + seed % 2
    label = rng.choice(k, 150, p=rng.dirichlet(np.full(k, 6.0)))
    x = rng.normal(rng.normal(0, 3, k)[label], np.exp(rng.normal(0, 0.4, k))[label])
    x = (x, x.round(1), rng.choice(x, 150))[seed % 3] * 10.0 ** rng.integers(-8, 9)
    assert th.fit(x, th.Mixture("normal", k=k)).loglik > many_start_em(x, k, rng) - 1e-6


@pytest.mark.parametrize("seed", [0, 2, 3, 4, 11])
def test_a_spare_component_finds_the_best_stretch_of_ten_rows_or_more(seed, n=300):
    x = np.sort(np.random.default_rng(seed).normal(size=n))
    windows = [(first, size) for size in (11, 16, 30) for first in range(0, n - size + 1, size // 3)]
    share = 0.9 * np.array([(np.arange(n) >= first) & (np.arange(n) < first + size) for first, size in windows])
    shares = np.stack([share, 1 - share], axis=1)
    with np.errstate(under="ignore"):
        for _ in range(150):
            sizes = shares.sum(axis=2, keepdims=True)
            offsets = x - (shares @ x)[..., None] / sizes
            variance = (shares * offsets**2).sum(axis=2, keepdims=True) / sizes + 1e-18
            parts = sizes / n * np.exp(-0.5 * offsets**2 / variance) / np.sqrt(2 * np.pi * variance) + 1e-200
            shares, before = parts / parts.sum(axis=1, keepdims=True), shares
    proper = (sizes.min(axis=(1, 2)) > 10) & (np.abs(shares - before).max(axis=(1, 2)) < 1e-4)
    assert th.fit(x, TWO).loglik > np.log(parts.sum(axis=1)).sum(axis=1)[proper].max() - 1e-6


def test_two_normals(engine):
    x = two_groups()
    loglik = lambda w, a, s, b, t: np.log(w * stats.norm.pdf(x, a, s) + (1 - w) * stats.norm.pdf(x, b, t)).sum()  # noqa: E731
    fit = th.fit(x, TWO)
    assert_is_maximum(fit, loglik)
    assert list(fit.params) == ["weight_1", "mu_1", "sigma_1", "weight_2", "mu_2", "sigma_2"]
    assert fit.free == 5 and fit.params["mu_1"] < fit.params["mu_2"]


def test_unlike_components_where_one_cannot_reach_every_value():
    rng = np.random.default_rng(1)
    x = np.r_[rng.gamma(20, 0.3, 150), rng.normal(0, 1, 100), 0.0]

    def loglik(w, shape, scale, mu, sigma):
        return np.log(w * stats.gamma.pdf(x, shape, scale=scale) + (1 - w) * stats.norm.pdf(x, mu, sigma)).sum()

    assert_is_maximum(th.fit(x, th.Mixture(th.Gamma(), th.Normal())), loglik)


@pytest.mark.parametrize("solver", ["auto", "em"])
def test_censored_and_weighted(solver):
    rng = np.random.default_rng(2)
    life, stop = np.r_[2 * rng.weibull(0.9, 120), 10 * rng.weibull(5, 120)], rng.uniform(0, 25, 240)
    time, event, weights = np.minimum(life, stop), life < stop, rng.integers(1, 4, 240)

    def loglik(w, a, s, b, t):
        one, other = (
            np.where(event, d.pdf(time), d.sf(time)) for d in (stats.weibull_min(a, 0, s), stats.weibull_min(b, 0, t))
        )
        return weights @ np.log(w * one + (1 - w) * other)

    fit = th.fit(th.Censored.right(time, event), th.Mixture("weibull", k=2), weights=weights, solver=solver)
    assert_is_maximum(fit, loglik)


def test_crossing_regressions_and_a_regressed_weight():
    rng = np.random.default_rng(3)
    u = rng.uniform(-2, 2, 250)
    y = np.where(rng.random(250) < special.expit(u), -u, 1 + 2 * u) + rng.normal(0, 0.4, 250)

    def loglik(w0, w1, a0, a1, s, b0, b1, t):
        w = special.expit(w0 + w1 * u)
        return np.log(w * stats.norm.pdf(y, a0 + a1 * u, s) + (1 - w) * stats.norm.pdf(y, b0 + b1 * u, t)).sum()

    fit = th.fit("y ~ u", th.Mixture("normal", k=2, weight_1="~ u"), data={"y": y, "u": u})
    assert_is_maximum(fit, loglik)
    assert fit.loglik >= loglik(0, 1, 0, -1, 0.4, 1, 2, 0.4)


def test_truncated():
    x = two_groups()
    x = x[x > -0.5]

    def loglik(w, a, s, b, t):
        mass = w * stats.norm.sf(-0.5, a, s) + (1 - w) * stats.norm.sf(-0.5, b, t)
        return np.log((w * stats.norm.pdf(x, a, s) + (1 - w) * stats.norm.pdf(x, b, t)) / mass).sum()

    assert_is_maximum(th.fit(x, th.Truncated(TWO, lower=-0.5)), loglik)


def test_kinked_components_reach_the_best_pair_of_values():
    x = two_groups(n=60)
    fit = th.fit(x, th.Mixture("laplace", k=2))

    def best_at(a, b):
        one, other, w, s, t = np.abs(x - a[..., None]), np.abs(x - b[..., None]), 0.5, 1.0, 1.0
        for _ in range(60):
            p, q = w / (2 * s) * np.exp(-one / s), (1 - w) / (2 * t) * np.exp(-other / t)
            w = (r := p / (p + q)).mean(-1, keepdims=True)
            s, t = (r * one).mean(-1, keepdims=True) / w, ((1 - r) * other).mean(-1, keepdims=True) / (1 - w)
        return np.log(p + q).sum(-1).max()

    assert fit.loglik == pytest.approx(best_at(*np.meshgrid(x[np.abs(x) < 1], x[np.abs(x - 4) < 0.6])), abs=1e-5)


def test_a_fixed_weight_gives_the_constrained_maximum():
    x = two_groups()
    fit = th.fit(x, th.Mixture(th.Normal(sigma=1), k=2, weight_1=0.3))
    loss = lambda m: -np.log(0.3 * stats.norm.pdf(x, m[0]) + 0.7 * stats.norm.pdf(x, m[1])).sum()  # noqa: E731
    assert -fit.loglik == pytest.approx(min(optimize.minimize(loss, s).fun for s in ([0, 4], [4, 0])), abs=1e-7)
    three = th.fit(x, th.Mixture("normal", k=3, weight_1=0.3))
    assert three.params["weight_2"] + three.params["weight_3"] == pytest.approx(0.7) and three.free == 7


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e8), (-1, 0)])
def test_units_do_not_matter(scale, offset):
    x = two_groups()
    plain, moved = th.fit(x, TWO), th.fit(x * scale + offset, TWO)
    assert moved.loglik + len(x) * np.log(abs(scale)) == pytest.approx(plain.loglik, abs=1e-5)
    assert moved.params["mu_1"] < moved.params["mu_2"]


@pytest.mark.parametrize("family", ["normal", "logistic"])
@pytest.mark.parametrize("start", [None, {"weight_1": 0.2}])
def test_plain_em_never_falls_and_ends_at_the_same_peak(family, start):
    x, model = two_groups(), th.Mixture(family, k=2)
    fit = th.fit(x, model, solver="em", start=start)
    heights = [step.loglik for step in fit.history]
    assert len(heights) > 5 and (np.diff(heights) >= 0).all()
    assert fit.vector == pytest.approx(th.fit(x, model).vector, rel=1e-6)
    assert model(**fit.history[2].params).loglik(x) == pytest.approx(heights[2])


def test_near_ties_inside_the_data_are_no_cluster_but_far_ones_are():
    x, tight = two_groups(), np.array([0.0, 1e-6, 3e-6])
    inside = th.fit(np.r_[x, 0.5 + tight], th.Mixture("normal", k=3))
    assert inside.responsibilities(np.r_[x, 0.5 + tight]).sum(axis=0).min() > 10
    assert inside.params[f"sigma_{inside.responsibilities(0.5).argmax() + 1}"] > 0.5
    far = th.fit(np.r_[x, 50 + tight], th.Mixture("normal", k=3))
    assert far.params["sigma_3"] == pytest.approx(tight.std(), rel=1e-5)


def test_a_small_far_cluster_in_a_large_sample_is_found():
    rng = np.random.default_rng(4)
    far = rng.normal(40, 0.5, 5)
    fit = th.fit(rng.permutation(np.r_[two_groups(n=30_000), far]), th.Mixture("normal", k=3))
    assert (fit.params["mu_3"], fit.params["sigma_3"]) == pytest.approx((far.mean(), far.std()))


def test_condensing_keeps_the_weight_mean_and_variance():
    x = np.random.default_rng(5).normal(size=20_000)
    values, weights = condense(x, None, False)
    assert len(values) < 400 and weights.sum() == pytest.approx(len(x))
    assert np.average(values**2, weights=weights) == pytest.approx(np.mean(x**2), rel=5e-3)


def test_only_spikes_is_no_maximum():
    with pytest.raises(th.NoMaximum, match="fewer components"):
        th.fit([1.0, 1, 1, 2, 2, 2], TWO)


@pytest.mark.parametrize("k", [2, 3])
def test_spare_count_components_are_a_boundary(k):
    y = np.random.default_rng(6).binomial(10, 0.5, 200)
    fit = th.fit(y, th.Mixture("poisson", k=k))
    assert (fit.status, fit.params["weight_1"], fit.params[f"weight_{k}"], fit.free) == ("boundary", 1, 0, 2 * k - 1)
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(y, y.mean()).sum())
    assert fit.dist.loglik(y) == pytest.approx(fit.loglik)


def test_components_reach_their_own_limits():
    rng = np.random.default_rng(7)
    x = np.r_[rng.uniform(-1, 1, 80), rng.uniform(4, 6, 60)]
    fit = th.fit(x, th.Mixture("student_t", k=2))
    assert (fit.status, fit.params["df_1"], fit.params["df_2"]) == ("boundary", np.inf, np.inf)
    assert fit.loglik == pytest.approx(th.fit(x, TWO).loglik) and fit.params["mu_1"] < fit.params["mu_2"]


def test_a_batch_gives_what_each_sample_gets_alone():
    samples = [two_groups(seed, 80 + 10 * seed) * (-1) ** seed for seed in range(5)]
    offsets = np.cumsum([0, *map(len, samples)])
    together = solve(model_search(TWO, Sample({"y": np.concatenate(samples)}, offsets)).problem).estimates[0]
    assert together == pytest.approx(np.array([th.fit(x, TWO).vector for x in samples]), rel=1e-6)


def test_a_seed_repeats_and_another_finds_the_same_peak():
    x, model = two_groups(), th.Mixture("gumbel", k=2)
    assert th.fit(x, model, seed=3).params == th.fit(x, model, seed=3).params
    assert th.fit(x, model, seed=4).loglik == pytest.approx(th.fit(x, model, seed=3).loglik)


def test_responsibilities_are_bayes_rule():
    fit = th.fit(two_groups(), TWO)
    w, mu, sigma = fit.vector.reshape(2, 3).T
    density, tail = w * stats.norm.pdf([[1.0], [2.5]], mu, sigma), w * stats.norm.sf(2.0, mu, sigma)
    assert fit.responsibilities([1.0, 2.5]) == pytest.approx(density / density.sum(axis=1, keepdims=True))
    assert fit.responsibilities(th.Censored([2.0], [np.inf]))[0] == pytest.approx(tail / tail.sum())
    assert fit.responsibilities(1e4).tolist() == [1, 0] and np.isnan(fit.responsibilities([np.nan])).all()
    with pytest.raises(th.DataError, match="need a mixture"):
        th.fit(two_groups(), "normal").responsibilities([1.0])


def test_bic_chooses_the_number_of_components():
    x = two_groups()
    chosen = th.select_components(x, k=3)
    assert chosen.k == 2 and chosen.best.bic == pytest.approx(th.fit(x, TWO).bic)
    assert chosen.by_k[1].bic == pytest.approx(th.fit(x, "normal").bic)
    assert sorted(chosen.table()["k"]) == [1, 2, 3] and "k=2" in str(chosen)
    assert list(th.select_components([1.0, 1, 1, 2, 2, 2], k=2).left_out) == [2]


def test_the_distribution_agrees_with_its_parts():
    dist = th.Mixture(th.Gamma(shape=3, scale=2), th.Normal(mu=-1, sigma=0.5), weights=[0.3, 0.7])
    parts, x = (stats.gamma(3, scale=2), stats.norm(-1, 0.5)), np.array([-3, -1, 0, 2, 90])
    for method in ("pdf", "cdf", "sf"):
        expected = 0.3 * getattr(parts[0], method)(x) + 0.7 * getattr(parts[1], method)(x)
        assert getattr(dist, method)(x) == pytest.approx(expected, rel=1e-10, abs=0)
    assert dist.logcdf(90) == pytest.approx(-0.3 * parts[0].sf(90), rel=1e-9, abs=0)
    assert dist.cdf(dist.quantile([0.01, 0.7, 0.99])) == pytest.approx([0.01, 0.7, 0.99])
    assert (dist.mean(), dist.var()) == pytest.approx((1.1, 0.3 * 48 + 0.7 * 1.25 - 1.21))
    assert stats.kstest(dist.sample(3000, seed=0), dist.cdf).pvalue > 0.01
    assert dist(weight_1=0.5).weights.tolist() == [0.5, 0.5] and dist(mu_2=None).components[1] == th.Normal(sigma=0.5)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: th.Mixture("normal"), "k=2"),
        (lambda: th.Mixture("normal", k=2.5), "whole number"),
        (lambda: th.Mixture("normal", k=10**9), "at most"),
        (lambda: th.Mixture("normal", "poisson"), "one kind"),
        (lambda: th.Mixture("normal", "uniform"), "Fix lower and upper"),
        (lambda: th.Mixture("normal", "multivariate_normal"), "one family"),
        (lambda: th.Mixture("normal", k=2, weights=[0.5, 0.6]), "add up to 1.1"),
        (lambda: th.Mixture("normal", k=2, sigma1=1), "sigma_1"),
        (lambda: th.fit([1.0, 2, 4], "normal", solver="em"), "mixture"),
        (lambda: th.select_components([1.0, np.nan, 4]), "row 1"),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises(th.DataError, match=words):
        call()


def test_a_narrow_line_on_a_large_background_is_found():
    line = np.random.default_rng(8).normal(1.5, 0.003, 150)
    fit = th.fit(np.r_[two_groups(n=40_000), line], th.Mixture("normal", k=3))
    assert (fit.params["mu_2"], fit.params["sigma_2"]) == pytest.approx((1.5, 0.003), abs=1e-3)


def test_a_limit_that_lies_beyond_a_wall_is_reached():
    rng = np.random.default_rng(9)
    x = np.r_[rng.gamma(4, 1, 150), 20 * np.exp(0.2 * stats.skewnorm(3).rvs(100, random_state=rng))]
    fit = th.fit(x, th.Mixture(th.Gamma(), th.GeneralizedGamma()))
    assert fit.loglik >= th.fit(x, th.Mixture(th.Gamma(), th.LogNormal())).loglik - 1e-6


def test_a_wide_group_of_small_values_is_no_spike():
    ranks = (np.arange(36) + 0.5) / 36
    y = np.r_[stats.lognorm.ppf(ranks, 1.25, scale=2), stats.lognorm.ppf(ranks[1::3], 0.3, scale=0.2)]

    def loglik(weight, *rest):
        first, second = (stats.lognorm.pdf(y, sd, scale=np.exp(mean)) for mean, sd in (rest[:2], rest[2:]))
        return np.log(weight * first + (1 - weight) * second).sum()

    fit = th.fit(y, th.Mixture("lognormal", k=2))
    assert_is_maximum(fit, loglik)
    assert fit.loglik > loglik(0.25, np.log(0.2), 0.3, np.log(2), 1.25)


@pytest.mark.parametrize("seed", range(6))
def test_a_gamma_component_that_shrinks_past_rounding_is_a_spike(seed):
    y = np.r_[np.random.default_rng(seed).gamma(1.5, 1e9, 49), 3e10]
    try:
        fit = th.fit(y, th.Mixture("gamma", k=2))
    except th.NoMaximum:
        return
    weight, shape, scale = np.reshape(list(fit.params.values()), (2, 3)).T
    assert fit.loglik == pytest.approx(np.log(stats.gamma.pdf(y[:, None], shape, scale=scale) @ weight).sum())


@pytest.mark.parametrize("seed", [1, 13])
def test_a_mixture_is_no_worse_than_one_of_its_limits(seed):
    rng = np.random.default_rng(seed)
    y = np.r_[rng.standard_t(8, 200), rng.normal(rng.uniform(0, 4), 1, 100)]
    fit = th.fit(y, th.Mixture("student_t", k=2))
    assert fit.loglik >= th.fit(y, th.Mixture("student_t", "normal")).loglik - 1e-6
    assert fit.params["mu_1"] < fit.params["mu_2"]


def test_a_component_of_zeros_alone_is_a_boundary():
    y = np.repeat(np.arange(10), [9, 14, 28, 38, 39, 31, 21, 12, 6, 2])
    fit = th.fit(y, th.Mixture("poisson", k=3))
    assert (fit.status, fit.params["rate_1"]) == ("boundary", 0)
    assert fit.loglik == pytest.approx(th.fit(y, th.ZeroInflated("poisson")).loglik, abs=1e-5)


def test_components_that_merge_slowly_leave_a_weight_of_zero():
    rng = np.random.default_rng(103)
    y = rng.poisson(rng.uniform(1, 7), 200)
    fit = th.fit(y, th.Mixture("poisson", k=3))
    assert (fit.status, fit.params["weight_3"]) == ("boundary", 0)
    assert fit.loglik == pytest.approx(th.fit(y, th.Mixture("poisson", k=2)).loglik, abs=1e-6)


def test_a_component_fixed_at_no_weight_is_not_identified():
    with pytest.raises(th.NotIdentified, match="mu_2, sigma_2"):
        th.fit(two_groups(), TWO(weight_1=1))


@pytest.mark.parametrize(
    ("name", "prior", "log_prior"),
    [
        ("mu_1", th.Normal(mu=4, sigma=10), stats.norm(4, 10).logpdf),
        ("mu_1", th.Uniform(lower=2.5, upper=6), stats.uniform(2.5, 3.5).logpdf),
        ("sigma_2", th.Gamma(shape=2, scale=3), stats.gamma(2, scale=3).logpdf),
    ],
)
def test_a_prior_on_one_component_goes_to_the_one_that_it_suits(name, prior, log_prior):
    x, names = two_groups(), ["weight_1", "mu_1", "sigma_1", "mu_2", "sigma_2"]

    def loss(values):
        w, a, s, b, t = values
        mixed = w * stats.norm.pdf(x, a, s) + (1 - w) * stats.norm.pdf(x, b, t)
        return -np.log(mixed).sum() - log_prior(values[names.index(name)])

    fit, best = (
        th.fit(x, TWO, prior={name: prior}),
        optimize.minimize(loss, [0.4, 4, 0.6, 0.1, 1], method="Nelder-Mead", tol=1e-6),
    )
    assert best.fun < loss([1 - best.x[0], *best.x[3:], *best.x[1:3]])
    assert [fit.params[name] for name in names] == pytest.approx(best.x, abs=1e-4)


def test_components_that_a_prior_treats_alike_stay_in_order():
    x, model = np.r_[two_groups(), two_groups(1, 60) / 4 + 10], th.Mixture("normal", k=3)
    singled = th.fit(x, model, prior={"mu_1": th.Normal(mu=10, sigma=20)}).params
    assert singled["mu_2"] < singled["mu_3"] < singled["mu_1"]
    shared = th.fit(x, model, prior={"mu": th.Normal(mu=10, sigma=20)}).params
    assert shared["mu_1"] < shared["mu_2"] < shared["mu_3"]


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("counts", [[41, 8, 1], [9, 0, 0]])
def test_a_slight_excess_of_zeros_is_a_first_component_of_rate_zero(k, counts):
    y = np.repeat(np.arange(3), counts)
    fit = th.fit(y, th.Mixture("poisson", k=k))
    loss = lambda v: -np.log(v[0] * (y == 0) + (1 - v[0]) * stats.poisson.pmf(y, v[1])).sum()  # noqa: E731
    best = optimize.minimize(loss, [0.1, 0.3], method="Nelder-Mead", bounds=[(0, 0.9), (1e-12, 1)], tol=1e-9)
    assert (fit.status, fit.params["rate_1"], fit.loglik) == ("boundary", 0, pytest.approx(-best.fun, abs=1e-5))


def test_a_narrow_weibull_component_climbs_past_an_outlier_that_overflows_it():
    ranks = (np.arange(40) + 0.5) / 40
    line = stats.weibull_min.ppf(ranks[1::3], 250, scale=9)
    y = np.r_[stats.weibull_min.ppf(ranks, 0.6, scale=8), line, 500]
    fit = th.fit(y, th.Mixture("weibull", k=2))
    weight, shape, scale = fit.vector.reshape(2, 3).T
    with np.errstate(all="ignore"):
        logs = stats.weibull_min.logpdf(y[:, None], shape, scale=scale)
        assert fit.loglik == pytest.approx(special.logsumexp(logs, b=weight, axis=1).sum())
    assert (shape[1], scale[1]) == (pytest.approx(250, rel=0.2), pytest.approx(9, rel=1e-3))
