"""Each message's advice, followed as it is printed, ends in the answer of the clean data, at any size of file."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

RNG = np.random.default_rng(3)
Y = (RNG.weibull(1.5, 40) * 20 + 1).round(2)
SEEN = RNG.random(40) < 0.7
MEAN, SD = Y.mean(), Y.std(ddof=1)
OPTION = r"--(?:no-)?(?:multiline|censored-cells)|(?: ?--(?:skip-lines|na|encoding|missing|event) \S*[^\s.,;])+"


def rows(cell=lambda y, seen: y, header="id,y"):
    return header + "\n" + "".join(f"r{i},{cell(y, seen)}\n" for i, (y, seen) in enumerate(zip(Y, SEEN, strict=True)))


def inserted(*lines, at):
    own = rows().splitlines()
    return "\n".join([*own[:at], *lines, *own[at:], ""])


def followed(thetahat, content, line, code=""):
    """The result of a command that is refused, and is then given each message's first option until it runs."""
    Path("a.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    line = f"fit a.csv {line} --json"
    assert (outcome := thetahat(line)).status == 2
    for _ in range(5):
        error = outcome.err[outcome.err.index("error:") :]
        line += " " + re.search(OPTION, error)[0].replace("COLUMN", "state").replace("CODE", code)
        if not (outcome := thetahat(line)).status:
            break
    return outcome.json


def subtotals(word, summary):
    lines = rows().splitlines()
    blocks = [[*lines[i + 1 : i + 11], f"{word},{summary(Y[i : i + 10]):.2f}"] for i in range(0, 40, 10)]
    return "\n".join(["id,y", *(line for block in blocks for line in block), ""])


UNCLEAN = {
    "units": inserted(",kg", at=1),
    "a repeated header": inserted("id,y", at=20),
    "a footnote": rows() + "Source: the lab\n",
    "a word for missing": inserted("x,lost", "z,NA", "w,gone", at=20),
    "a row that is commented out": inserted("# r99,7.5", at=20),
    "a total at the top": inserted(f"Total,{Y.sum():.2f}", at=1),
    "the whole above its parts": inserted(f"World,{Y.sum():.2f}", at=1),
    "a mean and SD at the top": inserted(f"Mean,{MEAN:.1f}", f"SD,{SD:.1f}", at=1),
    "an overall mean": rows() + f"Overall mean,{MEAN:.2f}\n",
    "a bare sum": rows() + f",{Y.sum():.2f}\n",
    "a bare sum and mean": rows() + f",{Y.sum():.2f}\n,{MEAN:.2f}\n",
    "a long footer": rows()
    + f"N,40\nMean,{MEAN:.1f}\nSD,{SD:.1f}\n"
    + "".join(f"P{p},{p / 3:.1f}\n" for p in range(5, 50, 5)),
    "a footer of short words": rows() + f"Min,{Y.min()}\nMax,{Y.max()}\n",
    "a total above notes": rows() + f"Total,{Y.sum():.0f}\n" + "note,\n" * 8,
    "subtotals": subtotals("Subtotal", np.sum) + f"Total,{Y.sum():.2f}\n",
    "a mean after each block": subtotals("Mean", np.mean),
    "all after each block": subtotals("All", np.sum),
    "a named mean after each block": subtotals("Site mean", np.mean),
    "ditto marks": rows().replace("r3,", '",').replace("r4,", '",'),
    "a stray mark, closed by inches": rows().replace("r1,", '"r1,').replace("r4,", 'r4",'),
    "windows": rows(header="Größe,y").encode("cp1252"),
}


@pytest.mark.parametrize("form", UNCLEAN)
def test_advice_on_a_file_ends_in_the_clean_fit(thetahat, any_size, form):
    result = followed(thetahat, UNCLEAN[form], "-c y -f normal")
    assert result["nobs"] == 40
    assert result["params"] == pytest.approx({"mu": MEAN, "sigma": Y.std()})


@pytest.mark.parametrize(
    "content",
    [
        rows().replace("r38", "SC").replace("r39", "SD"),
        rows().replace("r0,", "Max,").replace("r39", "Min"),
        rows().replace("r0,", "Total lead,"),
        re.sub(r"r\d*[05],", "Average,", rows()),
        re.sub(r"\nr", "\n#", rows()),
        rows().replace("r7,", '"12 Main St, Apt 4\nSpringfield",'),
    ],
    ids=["states", "names", "an analyte", "a rating", "numbered", "an address"],
)
def test_rows_that_only_resemble_trouble_are_data(thetahat, any_size, content):
    Path("a.csv").write_text(content)
    assert thetahat("fit a.csv -c y -f normal --json").json["params"]["mu"] == pytest.approx(MEAN)


def survival_loglik(params):
    dist = stats.weibull_min(params["shape"], scale=params["scale"])
    return dist.logpdf(Y[SEEN]).sum() + dist.logsf(Y[~SEEN]).sum()


@pytest.mark.parametrize(
    ("content", "line", "code"),
    [
        (rows(lambda y, seen: f"{y}{'' if seen else '+'}"), "-c y", ""),
        (rows(lambda y, seen: f"{'' if seen else '> '}{y}"), "-c y", ""),
        (rows(lambda y, seen: f"{y},{'F' if seen else 'S'}", "id,y,state"), "-c y --event state", "F"),
        (rows(lambda y, seen: f"{y},{2 if seen else 1}", "id,y,state"), "-c y --event state", "2"),
        (rows(lambda y, seen: f"{y},{1 if seen else ''}", "id,y,state"), "-c y --event state", ""),
        (rows(lambda y, seen: f"{y},{'F' if seen else 0}", "id,y,state"), "-c y --event state", "F"),
    ],
    ids=["plus", "above", "letters", "1 and 2", "1 and empty", "a letter and 0"],
)
def test_advice_on_censoring_keeps_the_survivors(thetahat, any_size, content, line, code):
    result = followed(thetahat, content, f"{line} -f weibull", code)
    assert result["nobs"] == 40
    assert result["loglik"] == pytest.approx(survival_loglik(result["params"]))


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (rows(lambda y, seen: f"{y},{y if seen else ''}", "id,low,high"), "--between low high"),
        (rows(lambda y, seen: f"{y},{y if seen else 'NA'}", "id,low,high"), "--between low high"),
        (rows(lambda y, seen: f"{y},{'' if seen else '>'}", "id,y,sign"), "--remark sign"),
        (rows(lambda y, seen: f"{y},{'failed' if seen else ''}", "id,y,a=b"), "--event a=b=Failed"),
        (rows(lambda y, seen: f"{y},{2.0 if seen else 1.0}", "id,y,status"), "--event status=2"),
    ],
    ids=["empty", "NA", "remark", "word", "number"],
)
def test_codes_of_censoring_alone_and_in_groups(thetahat, any_size, content, line):
    Path("a.csv").write_text(content)
    result = thetahat(f"fit a.csv {line} -f weibull --json").json
    assert (result["nobs"], result["loglik"]) == (40, pytest.approx(survival_loglik(result["params"])))
    Path("a.csv").write_text(re.sub(r"r\d+,", "one,", content))
    assert thetahat(f"fit a.csv {line} -f weibull --by id --json").json[0]["loglik"] == pytest.approx(result["loglik"])


@pytest.mark.parametrize(
    ("content", "line", "words", "harmful"),
    [
        ("y\n1\n2\nND\n3\n", "", "Write the limit", "--na"),
        ("y\n1\n2\n17*\n3\n", "", "if it is marked as censored", "--na"),
        ("y\n1\n2\n5-9\n3\n", "", "--between LOW HIGH", "--na"),
        ("y,s\n1,F\n2,S\n3,F\n", "--event s=X", "codes: F, S", "--na"),
        ("y,s\n1,\n2,U\n3,<\n", "--remark s", "'U' in line 3", "--missing"),
        ("y,s\n1,\n,<\n3,<\n", "--remark s", "Write the limit", "--missing"),
        ("a,b\n1,2\n2,#REF!\n3,5\n", "--between a b", "not an open end", "--missing"),
        ("y\n1\n2\n3+\n", "--censored-cells", "unclear for a count", "--na"),
        ('g,y\na,1\n",2\nb,3\n', "--by g", "ditto mark", "--na"),
        ("g,x,y\na,1,2\nb,2,3\n4,5\nc,3,1\n", "-c y", "needs its separator", "--missing"),
        ("g,x,y\na,1,2\nb,2,3\nc,3", "-c x", "cut short", "--missing"),
        ("x,y\n1,2,5\n2,3,5\n3,1,5\n", "-c y", "decimal comma", "--missing"),
    ],
)
def test_what_only_the_user_can_settle_is_not_talked_away(thetahat, content, line, words, harmful):
    outcome = thetahat(f"fit - -f poisson {line}", content)
    assert outcome.status == 2 and words in outcome.err and harmful not in outcome.err


def test_limits_of_counts_mean_what_they_say(thetahat):
    result = thetahat("fit - -f poisson --censored-cells --json", "y\n3\n<2\n<=1\n>=5\n>6\n4\n").json
    dist = stats.poisson(*result["params"].values())
    assert result["loglik"] == pytest.approx(dist.logpmf([3, 4]).sum() + 2 * dist.logcdf(1) + dist.logsf([4, 6]).sum())


def test_lines_are_not_to_be_skipped_in_every_file_for_the_fault_of_one(thetahat):
    Path("a.csv").write_text(rows())
    Path("b.csv").write_text("id,y\na,1\nb,2\nTotal,3\n")
    error = thetahat("fit '?.csv' -c y -f normal").err
    assert "line 4 of b.csv" in error and "--skip-lines" not in error


@pytest.mark.parametrize(
    "options", ["-f normal", "-f normal --csv", "-f normal --method moments --json", "-f normal,gamma"]
)
def test_groups_count_the_rows_that_they_drop(thetahat, any_size, options):
    Path("a.csv").write_text(re.sub(r"r\d*(\d),", lambda m: f"{int(m[1]) % 2},", rows()) + ",1\n,2\n0,\n1,\n1,NA\n")
    outcome = thetahat(f"fit a.csv -c y --by id --missing drop {options}")
    assert "2 rows were dropped for a missing label" in outcome.out + outcome.err
    assert "3 rows were dropped for a missing value" in outcome.out + outcome.err


def test_codes_of_censoring_in_the_rankings_of_groups_and_in_a_report(thetahat):
    content = rows(lambda y, seen: f"{y},{'F' if seen else 'S'}", "id,y,state")
    Path("a.csv").write_text(re.sub(r"r\d+,", "07,", content) + "7,1.5,F\n7,2.5,S\n7,4,F\n7,9,F\n")
    first = thetahat("fit a.csv -c y --event state=F --by id -f weibull,beta --json").json[0]
    assert (first["group"], first["loglik"]) == ("07", pytest.approx(survival_loglik(first["params"])))
    result = thetahat("fit a.csv -c y --event state=F -f weibull --json --report page.html").json
    code = re.search(r"import thetahat.*?print\(result\)", Path("page.html").read_text("utf-8"), re.S)[0]
    exec(html.unescape(code), names := {})
    assert names["result"].params == pytest.approx(result["params"])


def test_advice_on_labels_sheets_and_regressions(thetahat):
    Path("a.csv").write_text(re.sub(r"r(\d+),", lambda m: ["1,", "2,", "2,", "2a,"][int(m[1]) % 4], rows()))
    assert "--labels id" in thetahat("fit a.csv --formula y~0+id -f normal").err
    line = "fit a.csv --formula y~0+id -f normal --labels id"
    assert "--save fit.json" in thetahat(f"{line} -q 0.5").err
    thetahat(f"{line} --save fit.json")
    (row,) = thetahat("predict fit.json - --quantile 0.5 --json", "id\n1\n").json
    assert (row["id"], row["quantile 0.5"]) == ("1", pytest.approx(Y[::4].mean()))
    pd.DataFrame({"kind": ["a", "b", "a"]}).to_excel("a.xlsx", index=False, sheet_name="kinds")
    assert "kinds with --sheet NAME" in thetahat("fit a.xlsx -f categorical").err
    assert thetahat("fit a.xlsx -f categorical --sheet kinds --json").json["nobs"] == 3
