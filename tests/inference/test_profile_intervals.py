"""Profile intervals against closed forms, and against SciPy's densities maximised with the parameter held."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import thetahat as th

DROP = stats.chi2.ppf(0.95, 1) / 2
approx = pytest.approx


def best(loglik, start):
    with np.errstate(all="ignore"):
        found = optimize.minimize(
            lambda p: -np.nan_to_num(loglik(*p), nan=-1e300, neginf=-1e300),
            start,
            method="Nelder-Mead",
            options={"xatol": 1e-7, "fatol": 1e-9},
        )
    return -found.fun


FAMILIES = [
    (th.Gamma(shape=2, scale=3), lambda y, shape, scale: stats.gamma.logpdf(y, shape, 0, scale)),
    (th.Cauchy(loc=1, scale=2), lambda y, loc, scale: stats.cauchy.logpdf(y, loc, scale)),
    (th.Laplace(loc=1, scale=2), lambda y, loc, scale: stats.laplace.logpdf(y, loc, scale)),
    (th.Beta(a=2, b=5), lambda y, a, b: stats.beta.logpdf(y, a, b)),
    (th.GEV(loc=0, scale=1, shape=0.1), lambda y, loc, scale, shape: stats.genextreme.logpdf(y, -shape, loc, scale)),
    (th.VonMises(mu=3.1, kappa=2), lambda y, mu, kappa: stats.vonmises.logpdf(y, kappa, mu)),
    (th.NegativeBinomial(mean=5, size=1), lambda y, mean, size: stats.nbinom.logpmf(y, size, size / (size + mean))),
]


@pytest.mark.parametrize(("truth", "logpdf"), FAMILIES, ids=[truth.name for truth, _ in FAMILIES])
def test_the_likelihood_has_dropped_by_the_cutoff_at_each_end(truth, logpdf):
    y = truth.sample(41, seed=1)
    fit = th.fit(y, truth.name)
    for name, ends in fit.confint().items():
        rest = {key: value for key, value in fit.params.items() if key != name}
        assert ends[0] < fit.params[name] < ends[1]
        for end in ends:

            def held(*values, given={name: end}, names=tuple(rest)):  # noqa: B006
                return logpdf(y, **dict(zip(names, values, strict=True)), **given).sum()

            assert fit.loglik - best(held, list(rest.values())) == approx(DROP, abs=1e-4)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e9, 1), (0, 1e-9), (0, 1e12)])
def test_a_normal_mean_in_any_units(engine, offset, unit):
    z = np.random.default_rng(0).normal(size=12)
    half = z.std() * np.sqrt(np.expm1(2 * DROP / 12))
    fit = th.fit(offset + unit * z, "normal")
    for ends in (fit.confint()["mu"], fit.mean().confint(), fit.derive(lambda p: p["mu"]).confint()):
        assert (np.array(ends) - offset) / unit == approx([z.mean() - half, z.mean() + half], abs=1e-5)


def test_a_bound_is_an_end_of_the_interval_with_twice_the_tail():
    fit = th.fit(th.Weibull(shape=2, scale=3).sample(20, seed=0), "weibull")
    for method in ("profile", "wald", "wald_link"):
        low, high = fit.confint(0.9, method)["shape"]
        assert fit.confint(0.95, method, "lower")["shape"] == approx((low, np.inf))
        assert fit.confint(0.95, method, "upper")["shape"] == approx((0, high))


def test_regression_coefficients_against_refits_with_an_offset():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"x": rng.normal(size=60), "z": rng.normal(size=60) + 2000})
    data["y"] = (rng.random(60) < special.expit(2 * data.x)).astype(int)
    fit = th.fit("y ~ x + z", "bernoulli", data=data)
    for end in fit.confint()["p.x"]:
        held = th.fit("y ~ z + offset(known)", "bernoulli", data=data.assign(known=end * data.x))
        assert fit.loglik - held.loglik == approx(DROP, abs=1e-6)


def test_a_life_test_with_no_failures_gives_a_bound():
    hours = np.array([100.0, 250, 400])
    fit = th.fit(th.Censored.right(hours, [0, 0, 0]), th.Weibull(shape=2))
    least = np.sqrt((hours**2).sum() / -np.log(0.025))
    assert fit.confint()["scale"] == approx((least, np.inf))
    assert fit.quantile(0.1).confint() == approx((least * np.sqrt(-np.log(0.9)), np.inf))
    assert fit.sf(200).confint() == approx((np.exp(-((200 / least) ** 2)), 1))


def test_a_probability_of_zero_or_one():
    most = 1 - 0.025 ** (1 / 20)
    assert th.fit([0] * 20, "bernoulli").confint()["p"] == approx((0, most))
    assert th.fit([1] * 20, "bernoulli").confint()["p"] == approx((1 - most, 1))
    assert th.fit(list("ab") * 10, th.Categorical(labels=list("abc"))).confint()["p_c"] == approx((0, most))
    assert th.fit([[9, 0, 3], [4, 0, 4]], th.Multinomial()).confint()["p"][1][1] == approx(most)


def test_an_infinite_df_has_a_lower_end():
    y = np.random.default_rng(0).uniform(size=80)
    fit = th.fit(y, "student_t")
    low, high = fit.confint()["df"]
    assert high == np.inf
    assert fit.loglik - best(lambda *p: stats.t.logpdf(y, low, *p).sum(), [0.5, 0.3]) == approx(DROP, abs=1e-4)
    assert fit.confint()["mu"] == approx(th.fit(y, "normal").confint()["mu"], abs=1e-5)


def test_a_profile_that_never_drops_far_enough_is_open_and_the_limit_counts_for_the_others():
    y = th.NegativeBinomial(mean=4, size=15).sample(40, seed=1)
    fit = th.fit(y, "negative_binomial")
    assert fit.status == "converged"
    assert fit.confint()["size"][1] == np.inf
    assert fit.derive(lambda p: 1 / p["size"]).confint()[0] == approx(0, abs=1e-6)
    custom = th.maximize(
        lambda m, k: stats.nbinom.logpmf(y, k, k / (k + m)), {"m": 4, "k": 5}, {"m": th.positive, "k": th.positive}
    )
    assert custom.confint()["k"] == approx(fit.confint()["size"], rel=1e-4)


def test_the_way_back_from_an_infinite_skew():
    y = th.SkewNormal(loc=0, scale=1, shape=4).sample(12, seed=1)
    fit = th.fit(y, "skew_normal")
    low, high = fit.confint()["shape"]
    assert (fit.status, high) == ("boundary", np.inf)
    assert fit.loglik - best(lambda *p: stats.skewnorm.logpdf(y, low, *p).sum(), [0.2, 0.5]) == approx(DROP, abs=1e-4)


def test_ends_of_the_data_use_two_degrees_of_freedom():
    y = np.random.default_rng(0).uniform(2, 5, 15)
    grown = 0.05 ** (-1 / 15)
    assert th.fit(y, th.Uniform(lower=0)).confint()["upper"] == approx((y.max(), y.max() * grown))
    assert th.fit(y, th.Uniform(lower=0)).confint(side="upper")["upper"][1] == approx(y.max() * grown)
    assert th.fit(y, "uniform").confint()["lower"] == approx((y.max() - np.ptp(y) * grown, y.min()))
    shifted = th.fit(y, th.Shifted(th.Exponential())).confint()
    assert shifted["shift"] == approx((y.mean() - (y.mean() - y.min()) * grown, y.min()))
    assert shifted["rate"] == approx(th.fit(y - y.min(), "exponential").confint()["rate"], rel=1e-5)
    pareto = th.fit(y, th.Pareto(shape=2)).confint()["scale"]
    assert pareto == approx((y.min() * 0.05 ** (1 / 30), y.min()))


def test_a_prior_is_part_of_the_profile():
    fit = th.fit([1, 1, 1, 0, 1], "bernoulli", prior={"p": th.Beta(a=2, b=3)})
    assert fit.confint()["p"] == approx(th.fit([1] * 5 + [0] * 3, "bernoulli").confint()["p"])


def test_a_mixture_of_distant_components_is_two_samples():
    rng = np.random.default_rng(0)
    first, second = rng.normal(0, 1, 30), rng.normal(40, 2, 50)
    ends = th.fit(np.r_[first, second], th.Mixture("normal", k=2)).confint()
    assert ends["sigma_2"] == approx(th.fit(second, "normal").confint()["sigma"], rel=1e-5)
    assert ends["weight_1"] == approx(th.fit([1] * 30 + [0] * 50, "bernoulli").confint()["p"], rel=1e-5)


def test_components_at_a_limit_keep_their_places():
    y = np.random.default_rng(0).uniform(size=60)
    ends = th.fit(np.r_[y, y + 50], th.Mixture("student_t", k=2)).confint()
    for name, alone in th.fit(y, "student_t").confint().items():
        assert ends[f"{name}_1"] == approx(alone, rel=1e-3)


def test_a_multivariate_normal_has_its_margins_intervals():
    x = np.random.default_rng(0).normal(size=(25, 2)) @ [[1, 0.5], [0, 2]]
    ends, margin = th.fit(x, th.MultivariateNormal()).confint(), th.fit(x[:, 1], "normal").confint()
    assert [end[1] for end in ends["mean"]] == approx(margin["mu"], abs=1e-5)
    assert [end[1, 1] ** 0.5 for end in ends["cov"]] == approx(margin["sigma"], rel=1e-5)


def test_a_member_of_a_group_is_profiled_on_its_own_rows():
    y, labels = th.Gamma(shape=2, scale=1).sample(60, seed=0), np.arange(60) % 3
    ends = th.fit(y, "gamma", by=labels)[2].confint()["shape"]
    assert ends == approx(th.fit(y[labels == 2], "gamma").confint()["shape"])


def test_curves_and_surfaces_match_the_closed_form():
    y = np.random.default_rng(0).normal(size=15)
    fit = th.fit(y, "normal")
    curve = fit.profile("mu")
    assert curve.deviance == approx(15 * np.log1p((curve.values - y.mean()) ** 2 / y.var()), abs=1e-4)
    assert curve.confint() == approx(fit.confint()["mu"])
    assert curve.cutoff() == approx(fit.loglik - DROP)
    surface = fit.profile("mu", "sigma")
    exact = stats.norm.logpdf(y, surface.x[:, None], surface.y[:, None, None]).sum(axis=2)
    assert surface.loglik == approx(exact, abs=1e-3)
    assert surface.cutoff() == approx(fit.loglik + np.log(0.05))


def test_a_curve_at_a_boundary_rises_to_the_limit():
    curve = th.fit([0] * 20, "bernoulli").profile("p")
    assert curve.loglik == approx(20 * np.log1p(-curve.values), abs=1e-4)


def test_fits_that_have_no_profile_say_so():
    y = th.Gamma(shape=2, scale=1).sample(50, seed=0)
    irregular = th.fit(th.GEV(loc=0, scale=1, shape=-0.7).sample(200, seed=0), "gev")
    for fit, words in (
        (th.fit(y, "gamma", method="moments"), "moments"),
        (th.fit(y, "gamma").sandwich(), "sandwich"),
        (irregular, "bootstrap"),
    ):
        with pytest.raises(th.DataError, match=words):
            fit.confint(method="profile")
        with pytest.raises(th.DataError, match=words):
            fit.profile("shape")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda fit: fit.confint(95), "between 0 and 1"),
        (lambda fit: fit.confint("profile"), "between 0 and 1"),
        (lambda fit: fit.confint(method="profil"), "Did you mean 'profile'"),
        (lambda fit: fit.confint(side="left"), "side"),
        (lambda fit: fit.confint(0.3, side="lower"), "above 0.5"),
        (lambda fit: fit.profile("sigm"), "Did you mean 'sigma'"),
        (lambda fit: fit.profile("mu", "mu"), "two parameters"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(th.DataError, match=words):
        call(th.fit([1, 2, 4], "normal"))


@pytest.mark.parametrize("seed", [2, 3])
def test_a_shape_beside_a_scipy_end_on_the_data(seed):
    y = stats.powerlaw(2.5, 1, 3).rvs(200, random_state=seed)
    fit = th.fit(y, th.from_scipy(stats.powerlaw)(loc=1))
    ends = np.array(fit.confint()["a"])
    ratio = ends / fit.params["a"]
    assert 2 * len(y) * (ratio - 1 - np.log(ratio)) == pytest.approx(stats.chi2.ppf(0.95, 1), rel=1e-3)


def skew_normal(y, loc, scale, shape):
    return stats.skewnorm.logpdf(y, shape, loc, scale)


def ex_gaussian(y, mu, sigma, tau):
    return stats.exponnorm.logpdf(y, tau / sigma, mu, sigma)


def generalized_gamma(y, shape, power, scale):
    return stats.gengamma.logpdf(y, shape, power, 0, scale)


# A sample, an end of one parameter, and where the others start for the peak that is highest there.
OTHER_PEAKS = [
    (th.SkewNormal(loc=0, scale=1, shape=2), 30, 17, skew_normal, "scale", 0, {"loc": 0, "shape": 2}),
    (th.SkewNormal(loc=0, scale=1, shape=2), 30, 105, skew_normal, "scale", 0, {"loc": 0, "shape": 1}),
    (th.ExGaussian(mu=0, sigma=1, tau=1), 20, 7, ex_gaussian, "tau", 0, {"mu": -0.3, "sigma": 0.7}),
    (
        th.GeneralizedGamma(shape=2, power=1.5, scale=1),
        20,
        116,
        generalized_gamma,
        "scale",
        1,
        {"shape": 0.03, "power": 40},
    ),
]


@pytest.mark.parametrize(("truth", "rows", "seed", "logpdf", "name", "end", "start"), OTHER_PEAKS)
def test_an_end_that_lies_on_another_peak(truth, rows, seed, logpdf, name, end, start):
    y = truth.sample(rows, seed=seed)
    fit = th.fit(y, truth.name)
    held = {name: fit.confint()[name][end]}
    highest = best(lambda *p: logpdf(y, **dict(zip(start, p, strict=True)), **held).sum(), list(start.values()))
    assert fit.loglik - highest == approx(DROP, abs=1e-3)


def test_an_interval_and_a_curve_span_two_peaks_with_a_valley_between():
    y, grid = np.array([-5.2, -5, -4.7, 4.6, 5, 5.3]), np.linspace(-7, 7, 14_001)
    loglik = stats.cauchy.logpdf(y[:, None], grid).sum(axis=0)
    inside = grid[loglik > loglik.max() - DROP]
    fit = th.fit(y, th.Cauchy(scale=1))
    assert fit.confint()["loc"] == approx((inside[0], inside[-1]), abs=2e-3)
    assert fit.quantile(0.75).confint() == approx((inside[0] + 1, inside[-1] + 1), abs=2e-3)
    curve = fit.profile("loc")
    assert curve.loglik == approx(np.interp(curve.values, grid, loglik), abs=1e-3)
