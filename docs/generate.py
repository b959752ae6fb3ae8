"""Write the pages that come from the code: `python docs/generate.py`. A test fails if they are out of date."""

import inspect
from pathlib import Path
from typing import Any

import thetahat as th
from thetahat.families.catalogue import UNIVARIATE
from thetahat.families.distribution import Distribution
from thetahat.families.domains import Domain

NOTICE = "<!-- Written by docs/generate.py. Edit that, or the code, and run it. -->"
JOINT = ("Categorical", "Multinomial", "Dirichlet", "MultivariateNormal")
FAMILIES_INTRO = """\
Give a family by its name, as in `th.fit(y, "student_t")`, or by its class, as in `th.StudentT(df=4)`. The formula is
what its parameters mean. `Gamma`, `B` and `C` are the gamma and beta functions and the binomial coefficient, `phi`
and `Phi` are the standard normal density and CDF, and `I0` is the modified Bessel function. The last column is the
same distribution in `scipy.stats`.

A formula on a parameter acts through a link: the identity for a real parameter, the log for a positive one and the
logit for a probability. Any family of numbers can be [censored or truncated](censoring.md), or be a component of a
`th.Mixture`."""
REFERENCE_INTRO = """\
Everything is in the one module: `import thetahat as th`. The families are in [their own table](families.md).

A model is a distribution with holes. Each parameter is left out to be estimated, given a number, an array or a
column name to be fixed, or given a formula to be regressed:

```python
import thetahat as th

th.Normal()  # the same as "normal"
th.Normal(sigma=5)  # estimate mu alone
th.Normal(mu="~ age", sigma="~ group")  # coefficients mu.Intercept, mu.age, sigma.Intercept, ...
th.Normal(mu=170, sigma=5).quantile(0.9)  # no holes: a distribution
```"""
SECTIONS = {
    "Fitting": ("fit", "rank", "maximize", "fit_curve", "select_components", "load"),
    "Results": ("Fit", "Estimate"),
    "Data and models": ("read_table", "Censored", "Model", "Shifted", "Truncated", "ZeroInflated", "Mixture"),
    "Your own families": ("family", "from_scipy", "interval", "real", "positive", "unit", "counts"),
    "Across fits": ("lrtest", "compare", "kl", "study", "bayes", "Classifier"),
    "Errors": ("Error", "DataError", "NoMaximum", "NotIdentified", "NotConverged"),
}
TABLES = {"Args:": ["Argument", "Meaning"], "Raises:": ["Raises", "When"], "Attributes:": ["Attribute", "Meaning"]}
FIT_FIELDS = {
    "family": 'The name of the family, such as "weibull".',
    "loglik": "The log-likelihood at the estimate, with every constant and no prior.",
    "nobs": "The number of rows, or the sum of their frequency weights.",
    "notes": "Plain remarks on the fit, which `print(fit)` shows.",
}
# The classes whose members are listed, with any that are for the package's own use.
LISTED = {
    "Fit": ("search", "by_name"),
    "Estimate": (),
    "Censored": ("bounds",),
    "Model": (
        "at",
        "children",
        "with_children",
        "mixture",
        "untruncated",
        "in_base_units",
        "hints",
        "checked",
        "link",
        "replaced",
    ),
}


def table(header: list[str], rows: list[list[str]]) -> str:
    """A Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def ranged(name: str, domain: Domain) -> str:
    """A name with the range in which it lies."""
    if domain.high == float("inf"):
        return name if domain.low == -domain.high else f"{name} {'≥' if domain.has_low else '>'} {domain.low:g}"
    return f"{domain.low:g} {'≤' if domain.has_low else '<'} {name} {'≤' if domain.has_high else '<'} {domain.high:g}"


def family_row(family: Any) -> list[str]:
    """What a family declares."""
    parameters = [
        ranged(f"`{name}`", domain) + " (given)" * (domain.role == "data") for name, domain in family.parameters.items()
    ]
    values = "any" if (values := ranged("y", family.support)) == "y" else values
    return [
        f"`{family.name}`<br>`th.{family.__name__}`",
        values + ", within ends set by the parameters" * (family.moving_support and not family.support.whole),
        "<br>".join(parameters),
        f"`{family.density}`",
        f"`{family.scipy_equivalent}`",
    ]


def families() -> str:
    """The table of families."""
    groups: dict[str, list[list[str]]] = {"On the real line": [], "Positive values and proportions": [], "Counts": []}
    for family in UNIVARIATE:
        groups[list(groups)[2 if family.support.whole else int(family.support.low >= 0)]].append(family_row(family))
    parts = ["# Families", NOTICE, FAMILIES_INTRO]
    for title, rows in groups.items():
        formula = "Probability" if title == "Counts" else "Density"
        parts += [f"## {title}", table(["Family", "Values", "Parameters", formula, "SciPy"], rows)]
    joint = [getattr(th, name) for name in JOINT]
    rows = [[f"`{each.name}`<br>`th.{each.__name__}`", first_line(each), f"`{each.density}`"] for each in joint]
    return "\n\n".join([*parts, "## Labels and rows", table(["Family", "Describes", "Density"], rows)]) + "\n"


def first_line(thing: Any) -> str:
    """A docstring's first paragraph, on one line."""
    return " ".join((inspect.getdoc(thing) or "").partition("\n\n")[0].split())


def arguments(function: Any) -> str:
    """A signature without annotations or `self`."""
    own = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return str(inspect.Signature(own)).replace(repr(th.real), "th.real")


def prose(thing: Any) -> str:
    """A docstring as Markdown, with its lists of arguments and errors as lists."""
    blocks = []
    for block in (inspect.getdoc(thing) or "").split("\n\n"):
        heading, _, body = block.partition("\n")
        if heading in TABLES:
            items = [line.strip().partition(": ") for line in body.replace("\n        ", " ").splitlines()]
            block = table(TABLES[heading], [[f"`{name}`", text] for name, _, text in items])
        elif heading == "Returns:":
            block = f"Returns: {' '.join(body.split())}"
        blocks.append(block)
    return "\n\n".join(blocks)


def entry(name: str) -> list[str]:
    """The paragraphs on one public name."""
    thing = getattr(th, name)
    if isinstance(thing, Domain):
        return [f"### `th.{name}`", f"A range for a parameter or for values: {thing.rule}."]
    called = name not in (*SECTIONS["Errors"], *SECTIONS["Results"], "Model")
    parts = [f"### `th.{name}`", *([f"`th.{name}{arguments(thing)}`"] if called else []), prose(thing)]
    if name in LISTED:
        shared = [member for member, value in vars(Distribution).items() if inspect.isfunction(value)]
        own = dict.fromkeys([*(shared if issubclass(thing, Distribution) else ()), *vars(thing)])
        members = [member for member in own if member[0] != "_" and member not in LISTED[name]]
        members = [member for member in members if member not in getattr(thing, "__dataclass_fields__", ())]
        values = {member: getattr(thing, member) for member in members}
        rows = [
            [f"`{m}{arguments(v) if inspect.isfunction(v) or inspect.ismethod(v) else ''}`", first_line(v)]
            for m, v in values.items()
        ]
        fields = [[f"`{field}`", text] for field, text in FIT_FIELDS.items() if name == "Fit"]
        parts.append(table(["Member", "Meaning"], fields + rows))
    return parts


def reference() -> str:
    """Every public name but the families, from its docstring."""
    placed = {*JOINT, *(family.__name__ for family in UNIVARIATE), *sum(SECTIONS.values(), ())}
    parts = ["# Reference", NOTICE, REFERENCE_INTRO]
    for title, names in (SECTIONS | {"Other names": [name for name in dir(th) if name not in placed]}).items():
        parts += [f"## {title}"] * bool(names) + [paragraph for name in names for paragraph in entry(name)]
    return "\n\n".join(parts) + "\n"


PAGES = {"families.md": families, "reference.md": reference}

if __name__ == "__main__":
    for page, write in PAGES.items():
        Path(__file__).with_name(page).write_text(write(), "utf-8")
