"""What the figures hold, read back from their lines."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats

import thetahat as th
from thetahat.display.plots import plot_groups

RNG = np.random.default_rng(0)
Y, X = RNG.gamma(3, 2, 40), RNG.uniform(0, 2, 40)
TABLE = {"y": Y, "x": X, "k": RNG.poisson(np.exp(X)), "g": ["$\\bad{$", "_hidden"] * 20}


def line(figure, name, panel=0):
    return next(each for each in figure.axes[panel].lines if each.get_label().startswith(name)).get_xydata().T


def titles(figure):
    return [ax.get_title("left") for ax in figure.axes]


@pytest.fixture(scope="module")
def fit():
    return th.fit(Y, "gamma")


def test_the_histogram_has_unit_area_under_the_fitted_density(fit):
    figure = fit.plot("density", bins=7)
    heights, edges, _ = figure.axes[0].patches[0].get_data()
    np.testing.assert_allclose(heights, np.histogram(Y, edges, density=True)[0])
    x, density = line(figure, "gamma")
    np.testing.assert_allclose(density, stats.gamma.pdf(x, fit.params["shape"], scale=fit.params["scale"]))


def test_weights_draw_what_repeated_rows_do():
    figure = th.fit([0, 1, 3], "poisson", weights=[5, 3, 2]).plot("density")
    assert [bar.get_height() for bar in figure.axes[0].patches][:4] == pytest.approx([0.5, 0.3, 0, 0.2])
    np.testing.assert_allclose(line(figure, "poisson")[1][:4], stats.poisson.pmf(range(4), 0.9))


def test_probability_plots(fit):
    p, frozen = (np.arange(40) + 0.5) / 40, fit.dist.to_scipy()
    np.testing.assert_allclose(line(fit.plot("qq"), "data"), [frozen.ppf(p), np.sort(Y)])
    np.testing.assert_allclose(line(fit.plot("pp"), "data"), [frozen.cdf(np.sort(Y)), p])
    period, level = line(fit.plot("return_level", per_period=2), "gamma")
    np.testing.assert_allclose(frozen.sf(level), 1 / (2 * period))


def test_the_qq_band_is_that_of_order_statistics(fit):
    corners = fit.plot("qq").axes[0].collections[0].get_paths()[0].vertices
    first = corners[corners[:, 0] == corners[:, 0].min(), 1]
    np.testing.assert_allclose(fit.dist.cdf(np.unique(first)), stats.beta.ppf([0.025, 0.975], 1, 40))


def test_a_weibull_is_straight_on_its_paper():
    fit = th.fit(Y, "weibull")
    x, height = line(fit.plot("weibull"), "weibull")
    np.testing.assert_allclose(np.diff(height) / np.diff(np.log(x)), fit.params["shape"])


def test_components_add_up_to_the_mixture():
    figure = th.fit(np.append(X, X + 5), th.Mixture("normal", k=2)).plot("density")
    np.testing.assert_allclose(line(figure, "1:")[1] + line(figure, "2:")[1], line(figure, "normal")[1])


def test_the_likelihood_and_the_posterior_of_a_proportion():
    figure = th.fit([4], th.Binomial(trials=12)).plot("likelihood")
    p, drop = figure.axes[0].lines[1].get_xydata().T
    np.testing.assert_allclose(drop, stats.binom.logpmf(4, 12, p) - stats.binom.logpmf(4, 12, 1 / 3), atol=1e-5)
    figure = th.fit([4], th.Binomial(trials=12), prior={"p": th.Beta(a=5, b=2)}).plot("posterior")
    p, posterior = line(figure, "posterior")
    np.testing.assert_allclose(posterior, stats.beta.pdf(p, 9, 10))
    ratio = line(figure, "likelihood")[1] / stats.binom.pmf(4, 12, p)
    np.testing.assert_allclose(ratio, ratio[0])


def test_the_contour_shows_the_path_from_the_start():
    fit = th.fit(Y, "gamma", solver="gradient", start={"shape": 1, "scale": 1})
    np.testing.assert_allclose(line(fit.plot("contour"), "the solver").T[[0, -1]], [[1, 1], fit.vector])


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: th.fit(Y, "gumbel"), "Return levels"),
        (lambda: th.fit(th.Censored.right(np.minimum(Y, 8), Y < 8), "weibull"), "Weibull paper"),
        (lambda: th.fit(th.Censored(np.floor(Y), np.ceil(Y)), "gamma"), "Survival"),
        (lambda: th.fit(th.Censored.right([5, 5], [0, 0]), "exponential"), "Survival"),
        (lambda: th.fit(Y, th.Truncated("gamma", lower=Y * X / 4)), "Survival"),
        (lambda: th.fit("k ~ x", "poisson", data=TABLE), "Regression"),
        (lambda: th.fit("y ~ g", "gamma", data=TABLE), "Coefficients"),
        (lambda: th.fit(TABLE["g"], "categorical"), "Frequencies"),
        (lambda: th.fit("y", "gamma", data=TABLE, by="g")["_hidden"], "Q-Q"),
        (lambda: th.fit([0, 0], "poisson"), "Frequencies"),
        (lambda: th.fit_curve(lambda x, a: a * x, X, Y, {"a": 1}), "Fitted curve"),
        (lambda: th.maximize(lambda a: -((Y - a) ** 2) / 2, {"a": 0}), "Likelihood"),
        (lambda: th.rank(Y, ["gamma", "normal"]), "The leaders by AIC"),
        (lambda: th.study(th.Poisson(rate=3), n=[5, 20], derived={"half": lambda p: p["rate"] / 2}), "half: normality"),
    ],
)
def test_each_result_draws_what_suits_it(make, expected):
    figure = make().plot()
    figure.draw_without_rendering()
    assert expected in titles(figure)


def test_labels_are_not_read_as_mathematics_or_hidden():
    rows = np.stack([X, Y], axis=1)
    figure = th.Classifier("normal").fit(rows, TABLE["g"]).plot(rows, TABLE["g"])
    figure.draw_without_rendering()
    assert [text.get_text() for text in figure.axes[1].get_legend().texts][:2] == [r"\$\bad{\$", " _hidden"]
    plot_groups(th.fit("y", "gamma", data=TABLE, by="g")).draw_without_rendering()


def test_groups_show_each_entry_of_a_matrix_with_its_interval():
    groups = th.fit(["y", "x"], "multivariate_normal", data=TABLE, by="g")
    (ax,) = groups.plot(name="cov[0, 1]").axes
    np.testing.assert_allclose(ax.lines[0].get_xdata(), groups.params["cov[0, 1]"])
    for segment, fit in zip(ax.collections[0].get_segments(), groups.values(), strict=True):
        np.testing.assert_allclose(segment[:, 0], [end[0, 1] for end in fit.confint(method="wald_link")["cov"]])


def test_the_ellipse_of_a_normal_pair_holds_95_percent():
    fit = th.fit(np.stack([X, X + Y], axis=1), "multivariate_normal")
    offsets = fit.plot().axes[2].lines[-1].get_xydata() - fit.params["mean"]
    distance = np.sum(offsets @ np.linalg.inv(fit.params["cov"]) * offsets, axis=1)
    np.testing.assert_allclose(stats.chi2.cdf(distance, 2), 0.95)


def test_long_tails_and_many_rows_stay_legible():
    values = np.random.default_rng(1).standard_cauchy(100_000)
    figure = th.fit(values, "cauchy").plot()
    assert np.ptp(figure.axes[0].get_xlim()) < 30
    assert "off the axis" in figure.axes[0].get_title("right")
    assert line(figure, "data", 2)[1].max() == values.max()
    assert max(len(each.get_xdata()) for ax in figure.axes for each in ax.lines) < 2000
    assert th.fit(np.abs(values), "lomax").plot("density").axes[0].get_xscale() == "log"


def test_given_axes_are_used_and_no_global_state_changes(fit):
    before, figure = (plt.get_fignums(), dict(matplotlib.rcParams)), Figure()
    assert fit.plot(ax=figure.add_subplot()) is figure
    assert titles(figure) == ["Histogram"]
    assert len(fit.plot(ax=Figure()).axes) == 4
    assert fit.plot("cdf")._repr_png_().startswith(b"\x89PNG")
    assert (plt.get_fignums(), dict(matplotlib.rcParams)) == before


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("densty", {}, "Did you mean 'density'"),
        ("density", {"bin": 3}, "Did you mean 'bins'"),
        ("density", {"bins": 0}, "bins"),
        ("qq", {"ax": "left"}, "needs a Matplotlib Axes"),
        ("regression", {}, "one numeric column"),
        ("return_level", {"per_period": 0}, "above zero"),
    ],
)
def test_mistakes_are_explained(fit, kind, options, message):
    with pytest.raises(th.DataError, match=message):
        fit.plot(kind, **options)


def test_the_animation_climbs_to_the_estimate(tmp_path):
    fit = th.fit(Y, "normal")
    animation = fit.animate(tmp_path / "climb.gif")
    assert animation.logliks[0] < fit.loglik - 4
    assert (np.diff(animation.logliks) > -1e-6).all()
    assert animation.logliks[-1] == pytest.approx(fit.loglik)
    with Image.open(tmp_path / "climb.gif") as gif:
        assert gif.n_frames > 15
    assert "data:image/gif" in animation._repr_html_()
    with pytest.raises(th.DataError, match="must end in .gif"):
        fit.animate(tmp_path / "climb.mp4")


def test_an_exact_fit_shows_its_line_and_no_residuals(tmp_path):
    exact = th.fit("y ~ x", "normal", data={"x": [1, 2, 3.0], "y": [2, 4, 6.0]}, method="least_squares")
    x, y = line(exact.plot(), "fitted")
    assert y == pytest.approx(2 * x)
    with pytest.raises(th.DataError, match="exact"):
        exact.plot("qq")
    exact.report(tmp_path / "exact.html")
    assert "data:image/png" in (tmp_path / "exact.html").read_text()
    assert "density:" not in str(exact)
