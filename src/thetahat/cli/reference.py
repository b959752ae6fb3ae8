"""`thetahat families` and `thetahat bayes`: the commands that need no file."""

from argparse import Namespace

import thetahat
from thetahat.cli.models import CLASSES, family, numbers
from thetahat.cli.output import as_asked, as_csv, as_json, as_text
from thetahat.families.multivariate.catalogue import JOINT


def families(arguments: Namespace) -> None:
    """Print each family's density, parameters and SciPy equivalent."""
    records = []
    for name in arguments.names or CLASSES:
        model = family(name).run()
        rules = {parameter: domain.rule for parameter, domain in model.parameters.items()}
        if model.name in JOINT:
            rules |= {p: ("a vector", "a matrix")[axes - 1] for p, axes in model.dimensions.items()}
            values = "a row of several columns" if rules else "labels"
            rules = rules or {"p_<label>": "a probability for each label"}
        else:
            values = model.support.rule
        records.append(
            {
                "family": model.name,
                "density": model.density,
                "values": values,
                "parameters": rules if arguments.json else "; ".join(f"{p}: {rule}" for p, rule in rules.items()),
                "scipy": getattr(model, "scipy_equivalent", ""),
            }
        )
    if arguments.json or arguments.csv:
        print(as_asked(records, arguments))
        return
    for record in records:
        print(record.pop("family"), *(f"  {key:<11}{text}" for key, text in record.items() if text), "", sep="\n")


def bayes(arguments: Namespace) -> None:
    """Print each hypothesis's posterior probability."""
    prior, likelihood = numbers(arguments.prior, "--prior"), numbers(arguments.likelihood, "--likelihood")
    posterior = thetahat.bayes(prior=prior, likelihood=likelihood)
    rows = [{"hypothesis": h, "prior": prior[h], "likelihood": likelihood[h], "posterior": posterior[h]} for h in prior]
    if arguments.json:
        print(as_json({"posterior": dict(posterior), "evidence": posterior.evidence}))
    elif arguments.csv:
        print(as_csv(rows))
    else:
        print(f"{as_text(rows)}\n\nThe evidence has probability {posterior.evidence:.6g}.")
