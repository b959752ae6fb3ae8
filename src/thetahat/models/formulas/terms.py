"""From a formula's factors to the columns of its terms. This is the one place where a design matrix is made."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError
from thetahat.models.formulas.factors import Coded, Numbers
from thetahat.models.formulas.formula import Factor, parse
from thetahat.models.formulas.transforms import MOST_COLUMNS, too_wide

Values = Mapping[Factor, Numbers | Coded]
Part = tuple[tuple[Factor, bool], ...]  # a product of factors, each with whether it is reduced to contrasts


class Term(NamedTuple):
    """A term's columns are those of its `parts`, times `scale`."""

    factors: tuple[Factor, ...]
    parts: tuple[Part, ...]
    scale: float


def full_rank_terms(formula: str, values: Values) -> tuple[Term, ...]:
    """The terms of a formula, each without what the terms before it span."""
    terms, spanned, width = [], set[frozenset](), 0
    for factors in parse(formula):
        own = [factor for factor in factors if factor.method != "literal"]
        require_narrow(formula, math.prod(len(values[factor]) for factor in own))
        # A factor that spans the intercept is the sum of its contrasts and a constant.
        choices = [[((one, True),), ()] if values[one].spans_intercept else [((one, False),)] for one in own]
        products: list[Part] = [sum(chosen, ()) for chosen in itertools.product(*choices)]
        parts = _merged([part for part in products if frozenset(part) not in spanned])
        spanned.update(map(frozenset, products))
        width += sum(math.prod(len(values[factor]) - reduced for factor, reduced in part) for part in parts)
        require_narrow(formula, width)
        scale = math.prod(float(factor.text) for factor in factors if factor.method == "literal") * 1.0
        terms.append(Term(factors, tuple(parts), scale))
    return tuple(terms)


def require_narrow(formula: str, columns: int) -> None:
    """Refuse a formula that is known to make this many columns."""
    if columns > MOST_COLUMNS:
        raise too_wide(f"The formula {formula!r}", columns)


def _merged(parts: Sequence[Part]) -> list[Part]:
    """Fewer parts with the same span: a product, and the same times a factor's contrasts, make it times the factor."""
    merged: list[Part] = []
    for part in sorted(parts, key=len):
        for other in merged:
            extra = set(part) - set(other)
            if len(part) == len(other) + 1 and len(extra) == 1 and next(iter(extra))[1]:
                whole = tuple((factor, reduced and (factor, reduced) not in extra) for factor, reduced in part)
                merged = _merged([*(kept for kept in merged if kept != other), whole])
                break
        else:
            merged.append(part)
    return merged


def term_columns(terms: Sequence[Term], values: Values, size: int) -> list[dict[str, Array]]:
    """For each term, its columns by name."""
    return [
        by_name(
            (name, column if term.scale == 1 else term.scale * column)
            for part in term.parts
            for name, column in _product(part, values, size)
        )
        for term in terms
    ]


def by_name(columns: Iterable[tuple[str, Array]]) -> dict[str, Array]:
    """Some named columns, of which none may hide another."""
    found = {}
    for name, column in columns:
        if name in found:
            raise DataError(f"Two columns of the formula are called {name!r}. Rename a column or a label.")
        found[name] = column
    return found


def _product(part: Part, values: Values, size: int) -> Iterator[tuple[str, Array]]:
    """The columns of a part, in which the first factor varies fastest."""
    if not part:
        yield "Intercept", np.broadcast_to(1.0, size)
        return
    for chosen in itertools.product(*(values[factor].columns(reduced) for factor, reduced in reversed(part))):
        names, (first, *others) = zip(*reversed(chosen), strict=True)
        with np.errstate(all="ignore"):
            column = math.prod(others, start=first)
        yield ":".join(names), column
