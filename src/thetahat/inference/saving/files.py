"""Write a fit to a file, and read it back."""

import json
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from thetahat.data.files.paths import as_path, write_bytes
from thetahat.errors import DataError, require_choice
from thetahat.families.model import Model
from thetahat.inference.fit import Fit
from thetahat.inference.origin import Options, Origin
from thetahat.inference.predict import filled, limiting
from thetahat.inference.saving.consistency import require_consistent
from thetahat.inference.saving.designs import read_design, write_design
from thetahat.inference.saving.models import read_model, users_own, write_model
from thetahat.inference.saving.values import (
    expect,
    read_covariance,
    read_domain,
    read_numbers,
    write_covariance,
    write_domain,
    write_numbers,
)
from thetahat.objective.terms.prior_densities import spelled

FORMAT, VERSION = "thetahat fit", 1
MOST_BYTES = 2**28
OLD_EXP10 = "In this fit exp10(x) is x ** 10, as thetahat 0.2.0 computed it. For 10 ** x, fit the data again."


def save(fit: Fit, path: Any) -> None:
    """Write the fit, without its data. The file is replaced whole or not at all."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **_written(fit)}, allow_nan=False, indent=1)
    if len(content := f"{text}\n".encode()) > MOST_BYTES:
        raise DataError(
            f"This fit takes {len(content) >> 20:,} MiB as JSON; the limit is {MOST_BYTES >> 20}. Pickle it."
        )
    write_bytes(path, content)


def load(path: Any, family: Any = None) -> Fit:
    """Read a fit that `Fit.save` wrote. It prints, predicts and gives Wald intervals; it runs no code from the file.

    Args:
        path: the file.
        family: for a fit of your own `th.family`, that family, or a list of them for a mixture.
            Without it the fit has its estimates but no density.
    """
    source, own = as_path(path), users_own(family)
    name = repr(str(source))
    try:
        with source.open("rb") as file:
            if len(content := file.read(MOST_BYTES + 1)) > MOST_BYTES:
                raise DataError(f"{name} is larger than {MOST_BYTES >> 20} MiB, which no saved fit is.")
    except OSError as error:
        raise DataError(f"Cannot read {name}: {error.strerror}. Give a file that fit.save wrote.") from None
    try:
        stored = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{name} is not JSON ({error}). Give a file that fit.save wrote.") from None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise DataError(f'{name} is not a saved fit: it lacks "format": "{FORMAT}". Give a file that fit.save wrote.')
    if stored.get("version") != VERSION:
        raise DataError(
            f"{name} has format version {reprlib.repr(stored.get('version'))}, but this thetahat reads version "
            f"{VERSION}. Upgrade thetahat, or save the fit again."
        )
    try:
        with np.errstate(all="ignore"):
            return _read(stored, own)
    except DataError as error:
        raise DataError(f"Cannot load {name}. {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        fault = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
        raise DataError(f"{name} is damaged: {fault}. Save the fit again.") from None


def _written(fit: Fit) -> dict[str, Any]:
    limit, options = limiting(fit), fit.options
    has_model = fit.model is not None
    stored: dict[str, Any] = {
        "family": fit.family,
        "status": fit.status,
        "method": fit.method,
        "params": {name: write_numbers(value) for name, value in fit.params.items()},
        "se": {name: write_numbers(value) for name, value in fit.se.items()},
        "cov": write_covariance(fit.stored_cov),
        "covariance": fit.covariance,
        "loglik": write_numbers(fit.loglik),
        "nobs": write_numbers(fit.nobs),
        "free": int(fit.free),
        "notes": list(fit.notes),
        "ranges": [write_domain(domain) for domain in fit.domains],
        "weight_kind": options.weight_kind,
        "response": fit.origin.response,
        "model": write_model(fit.model) if has_model else None,
        "designs": {name: write_design(design) for name, design in fit.designs.items()},
    }
    if isinstance(options.prior, Mapping):
        stored["notes"] += [f"The prior of {name} is {spelled(belief)}." for name, belief in options.prior.items()]
    if limit is not fit:
        stored["limit"] = _written(limit)
    elif has_model:
        stored["filled"] = {name: write_numbers(value) for name, value in sorted(filled(fit).items())}
    if fixed := {name: value for name, value in fit.fixed.items() if isinstance(value, int | float)}:
        stored["fixed"] = {name: write_numbers(value) for name, value in fixed.items()}
    if fit.stored_rss is not None:
        stored["rss"] = write_numbers(fit.stored_rss)
    if fit.is_debiased:
        stored["debiased"] = True
    return stored


def _read(stored: Any, own: Mapping[str, Model]) -> Fit:
    designs = {name: read_design(design) for name, design in stored["designs"].items()}
    formulas = {name: design.formula for name, design in designs.items()}
    model = None if stored["model"] is None and not designs else read_model(stored["model"], own, formulas)
    filled = {name: read_numbers(value) for name, value in stored["filled"].items()} if "filled" in stored else None
    if (model is None) != (filled is None and "limit" not in stored) or (filled is not None and "limit" in stored):
        raise ValueError("a model must have either the values that fill it or a limit")
    limit = dist = None
    if "limit" in stored:
        limit = _read(stored["limit"], own)
        dist = limit.dist
    elif model is not None:
        dist = read_model(stored["model"] | {"given": stored["model"]["given"] | stored["filled"]}, own, formulas)
    require_choice("status", stored["status"], ("converged", "boundary"))
    domains, nobs = tuple(map(read_domain, stored["ranges"])), expect(read_numbers(stored["nobs"]), float)
    notes = [expect(note, str) for note in expect(stored["notes"], list)]
    if any(design.functions for design in designs.values()) and OLD_EXP10 not in notes:
        notes.append(OLD_EXP10)
    fit = Fit(
        family=expect(stored["family"], str),
        params={name: read_numbers(value) for name, value in stored["params"].items()},
        stored_cov=read_covariance(stored["cov"], len(domains)),
        loglik=expect(read_numbers(stored["loglik"]), float),
        nobs=int(nobs) if nobs.is_integer() and nobs < 2**63 else nobs,
        free=expect(stored["free"], int),
        status=stored["status"],
        notes=tuple(notes),
        domains=domains,
        model=model,
        designs=designs,
        method=expect(stored["method"], str),
        covariance=expect(stored["covariance"], str),
        options=Options(stored["weight_kind"]),
        origin=Origin(expect(stored.get("response", "y"), str)),
        fixed={name: read_numbers(value) for name, value in stored.get("fixed", {}).items()},
        is_debiased=expect(stored.get("debiased", False), bool),
        stored_rss=expect(read_numbers(stored["rss"]), float) if "rss" in stored else None,
        stored_dist=dist,
        stored_limit=limit,
    )
    require_consistent(fit, {name: read_numbers(value) for name, value in stored["se"].items()}, filled)
    return fit
