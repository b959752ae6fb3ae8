"""From a formula's factors to the columns of its terms. This is the one place where a design matrix is made."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from thetahat.aliases import Array
from thetahat.errors import DataError
from thetahat.models.formulas.coded import Block, Column, Level
from thetahat.models.formulas.factors import Coded, Numbers
from thetahat.models.formulas.formula import Factor, parse
from thetahat.models.formulas.transforms import MOST_COLUMNS, MOST_LEVELS, too_wide

MANY_LEVELS = 40  # from this many columns, the indicators of a product of factors are kept as codes
MOST_CROSSED = 10_000_000  # the widest factor's columns times the others: the entries of the Hessian

Values = Mapping[Factor, Numbers | Coded]
Part = tuple[tuple[Factor, bool], ...]  # a product of factors, each with whether it is reduced to contrasts


class Term(NamedTuple):
    """A term's columns are those of its `parts`, times `scale`."""

    factors: tuple[Factor, ...]
    parts: tuple[Part, ...]
    scale: float


def full_rank_terms(formula: str, values: Values) -> tuple[Term, ...]:
    """The terms of a formula, each without what the terms before it span."""
    terms, spanned = [], set[frozenset]()
    for factors in parse(formula):
        own = [factor for factor in factors if factor.method != "literal"]
        if (width := math.prod(len(values[factor]) for factor in own)) > MOST_COLUMNS:
            require_narrow(formula, width, _levels(tuple((factor, False) for factor in own), values))
        # A factor that spans the intercept is the sum of its contrasts and a constant.
        choices = [[((one, True),), ()] if values[one].spans_intercept else [((one, False),)] for one in own]
        products: list[Part] = [sum(chosen, ()) for chosen in itertools.product(*choices)]
        parts = _merged([part for part in products if frozenset(part) not in spanned])
        spanned.update(map(frozenset, products))
        scale = math.prod(float(factor.text) for factor in factors if factor.method == "literal") * 1.0
        terms.append(Term(factors, tuple(parts), scale))
    require_narrow_terms(formula, terms, values)
    return tuple(terms)


def require_narrow_terms(formula: str, terms: Sequence[Term], values: Values) -> None:
    """Refuse terms that would make too many columns."""
    parts = [part for term in terms for part in term.parts]
    width = sum(math.prod(len(values[factor]) - reduced for factor, reduced in part) for part in parts)
    if width > MOST_COLUMNS:
        require_narrow(formula, width, max(_levels(part, values) for part in parts))


def require_narrow(formula: str, columns: int, levels: int = 0) -> None:
    """Refuse a formula that is known to make this many columns, of which one block of codes holds `levels`."""
    if levels > MOST_LEVELS:
        raise too_wide(f"A factor of the formula {formula!r}", levels, MOST_LEVELS)
    if columns - levels > (most := min(MOST_COLUMNS, MOST_CROSSED // max(levels, 1))):
        besides = f", besides the {levels:,} of its widest factor," * bool(levels)
        raise too_wide(f"The formula {formula!r}{besides}", columns - levels, most)


def _indicated(part: Part, values: Values) -> dict[Factor, Coded]:
    """The factors of a part whose columns each mark one level."""
    return {factor: own for factor, _ in part if isinstance(own := values[factor], Coded) and own.has_indicators}


def _levels(part: Part, values: Values) -> int:
    """The width of each of a part's blocks of codes, or 0 if its columns are dense."""
    if not (indicated := _indicated(part, values)):
        return 0
    width = math.prod(len(values[factor]) - reduced for factor, reduced in part if factor in indicated)
    return width if width >= MANY_LEVELS else 0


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


def term_columns(terms: Sequence[Term], values: Values, size: int) -> list[dict[str, Column]]:
    """For each term, its columns by name."""
    return [by_name(pair for part in term.parts for pair in _columns(part, term.scale, values, size)) for term in terms]


def by_name(columns: Iterable[tuple[str, Column]]) -> dict[str, Column]:
    """Some named columns, of which none may hide another."""
    found = {}
    for name, column in columns:
        if name in found:
            raise DataError(f"Two columns of the formula are called {name!r}. Rename a column or a label.")
        found[name] = column
    return found


def _columns(part: Part, scale: float, values: Values, size: int) -> Iterator[tuple[str, Column]]:
    """The columns of a part, in which the first factor varies fastest."""
    if not part:
        yield "Intercept", np.broadcast_to(scale, size)
    elif _levels(part, values):
        yield from _coded_columns(part, scale, values, size)
    else:
        for chosen in itertools.product(*(values[factor].columns(reduced) for factor, reduced in reversed(part))):
            names, columns = zip(*reversed(chosen), strict=True)
            yield ":".join(names), _product(columns, scale)


def _product(columns: Sequence[Array], scale: float) -> Array:
    if len(columns) == 1 and scale == 1:
        return columns[0]
    with np.errstate(all="ignore"):
        return scale * math.prod(columns[1:], start=columns[0])


def _coded_columns(part: Part, scale: float, values: Values, size: int) -> Iterator[tuple[str, Level]]:
    """The indicators' products share one code, and make a block for each product of the other factors' columns."""
    indicated, codes, marked, width = _indicated(part, values), np.zeros(size, np.intp), np.ones(size), 1
    # Each column of a factor has a name, what it adds to the code, and its place among the `others`.
    choices: list[list[tuple[str, int, tuple[int, ...]]]] = []
    others: list[Array] = []
    for factor, reduced in part:
        if factor in indicated:
            names, own = indicated[factor].indicators(reduced)
            choices.append([(name, code * width, ()) for code, name in enumerate(names)])
            codes += width * np.maximum(own, 0)
            marked *= own >= 0
            width *= len(names)
        else:
            columns = values[factor].columns(reduced)
            choices.append([(name, 0, (place,)) for place, (name, _) in enumerate(columns, len(others))])
            others += [column for _, column in columns]
    blocks: dict[tuple[int, ...], Block] = {}
    for chosen in itertools.product(*reversed(choices)):
        labels, steps, places = zip(*reversed(chosen), strict=True)
        if (key := sum(places, ())) not in blocks:
            blocks[key] = Block(codes, _product([marked, *(others[place] for place in key)], scale), width)
        yield ":".join(labels), Level(blocks[key], sum(steps))
