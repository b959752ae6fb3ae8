"""The report and the notebook displays."""

from html.parser import HTMLParser

import numpy as np
import pandas
import pytest
from scipy import stats

import thetahat as th
from thetahat.display.html import table_html
from thetahat.display.report import write_report
from thetahat.display.reproduce import fit_code, ranking_code

MARKUP = "<script>x</script>"
RNG = np.random.default_rng(0)
Y = RNG.gamma(3, 2, 30)
TABLE = pandas.DataFrame(
    {"y": Y, "w": RNG.integers(1, 4, 30), "entry": Y / 3, "g": pandas.Categorical(["a", "b"] * 15, ["b", "a"])}
)


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def reported(result, folder, code=None):
    write_report(result, folder / "report.html", code)
    page = Parsed((folder / "report.html").read_text("utf-8"))
    assert "script" not in page.tags
    assert all(link.startswith("data:image/png") for link in page.links)
    return page


def test_the_report_of_a_fit(tmp_path):
    fit = th.fit(MARKUP, "exponential", data={MARKUP: Y**0.2})
    page = reported(fit, tmp_path)
    assert f"exponential fitted to {MARKUP}" in page.text
    assert "95% interval {:.5g} to {:.5g}".format(*fit.confint(method="profile")["rate"]) in page.text
    assert "The data departs from this model" in page.text
    assert len(page.links) == 5


def test_the_report_of_a_ranking(tmp_path):
    page = reported(th.rank(Y, ["gamma", "cauchy", "poisson"]), tmp_path, code="thetahat fit <file>")
    for words in ("gamma is best by AIC", "is consistent with this model", "left out: 1", "thetahat fit <file>"):
        assert words in page.text


def test_the_report_of_groups_gives_the_reason_for_a_failure(tmp_path):
    groups = th.fit([1, 2, 4, 5, 5], "normal", by=["a", "a", "a", MARKUP, MARKUP])
    page = reported(groups, tmp_path)
    assert MARKUP in page.text
    assert str(groups.failed[MARKUP]) in page.text


def test_a_loaded_fit_has_a_report_without_its_data(tmp_path):
    th.fit(Y, "gamma").save(tmp_path / "fit.json")
    assert "The fit was not tested" in reported(th.load(tmp_path / "fit.json"), tmp_path).text
    with pytest.raises(th.DataError, match="Cannot write"):
        th.load(tmp_path / "fit.json").report(tmp_path / "absent" / "report.html")


@pytest.mark.parametrize(
    "make",
    [
        lambda: th.fit(Y, "gamma", method="moments"),
        lambda: th.fit("y ~ g", "gamma", data=TABLE, weights="w", weight_kind="sampling"),
        lambda: th.fit(th.Censored.right(np.minimum(Y, 9), Y < 9), th.Truncated("weibull", lower=np.minimum(Y, 9) / 3)),
        lambda: th.fit(Y, th.Gamma(shape=3), prior={"scale": th.LogNormal(meanlog=0, sdlog=1)}),
        lambda: th.fit([*Y, np.nan], "normal", missing="drop").sandwich(),
        lambda: th.fit(np.append(Y, Y + 30), th.Mixture("normal", k=2)),
    ],
)
def test_the_code_in_a_report_repeats_the_fit(make):
    fit, names = make(), {}
    exec(fit_code(fit), names)
    assert list(names["fit"].params) == list(fit.params)
    np.testing.assert_allclose(names["fit"].vector, fit.vector)
    np.testing.assert_allclose(names["fit"].cov, fit.cov, atol=1e-12)


def test_the_code_of_a_ranking_repeats_it():
    ranking, names = th.rank(Y, ["gamma", "normal", "weibull"], criterion="bic"), {}
    exec(ranking_code(ranking), names)
    np.testing.assert_allclose(names["ranking"].deltas, ranking.deltas)


def test_large_data_stays_out_of_the_page():
    assert len(fit_code(th.fit(np.arange(1001.0), "normal"))) < 200


def test_notebook_displays_keep_labels_as_text():
    frame = pandas.DataFrame({MARKUP: [1.5, np.nan]}, index=[MARKUP, "b"])
    for shown in (th.fit([MARKUP, "b"], "categorical")._repr_html_(), table_html(frame)):
        page = Parsed(shown)
        assert MARKUP in page.text
        assert page.tags >= {"table"}
        assert "script" not in page.tags
    assert "gamma" in Parsed(th.rank(Y, ["gamma", "normal"])._repr_html_()).text
    assert "940 more rows" in table_html(pandas.DataFrame({"a": range(1000)}))


def test_a_prior_from_scipy_is_shown_and_repeated_with_its_values(tmp_path):
    fit = th.fit([1.0, 2, 4, 7], "gamma", prior={"shape": stats.gamma(2, scale=3)})
    fit.save(tmp_path / "fit.json")
    for shown in (fit, th.load(tmp_path / "fit.json")):
        assert "scipy.stats.gamma(2, scale=3)" in str(shown)
    exec(fit_code(fit), names := {})
    assert names["fit"].params == pytest.approx(fit.params)


@pytest.mark.parametrize("method", ["report", "animate", "save"])
def test_what_is_not_a_path_is_refused(method):
    with pytest.raises(th.DataError, match="path is 3"):
        getattr(th.fit([1.0, 2, 4, 7], "gamma"), method)(3)
