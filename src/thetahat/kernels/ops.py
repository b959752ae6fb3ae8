"""The elementary functions that a formula may use, each with its derivative rule."""

# A derivative rule names ops that are defined further down.
# mypy: disable-error-code="has-type"

import operator
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce

import numpy as np

from thetahat.aliases import Real
from thetahat.kernels.graph import (
    CONSTANT,
    TRACEABLE,
    Node,
    Op,
    Rule,
    floor,
    multiply,
    reciprocal,
    sign,
    split_number,
    where,
)

__all__ = ["floor", "sign", "where"]

LOG_2 = float(np.log(2))
LOG_ROOT_2PI = float(np.log(2 * np.pi) / 2)
ROOT_HALF = float(np.sqrt(0.5))


def macro(*partials: Rule | None) -> Callable[[Rule], Op]:
    """Keep a formula whole during differentiation, with a rule for any of its leading arguments."""
    rules = {position: rule for position, rule in enumerate(partials) if rule}
    return lambda function: Op(function.__name__, "macro", function, rules)


def _unary(name: str, derivative: Rule) -> Op:
    return Op(name, "numpy", None, {0: derivative})


exp: Op = _unary("exp", lambda x: exp(x))
expm1 = _unary("expm1", lambda x: exp(x))
log = _unary("log", lambda x: 1 / x)
log1p = _unary("log1p", lambda x: 1 / (1 + x))
sqrt: Op = _unary("sqrt", lambda x: 0.5 / sqrt(x))
absolute = _unary("absolute", sign)
sin: Op = _unary("sin", lambda x: cos(x))
cos: Op = _unary("cos", lambda x: -sin(x))
arctan = _unary("arctan", lambda x: 1 / (1 + x * x))
gammaln = Op("gammaln", "special", None, {0: lambda x: digamma(x)})
digamma = Op("psi", "special", None, {0: lambda x: trigamma(x)})
erfcx: Op = Op("erfcx", "special", None, {0: lambda x: 2 * x * erfcx(x) - 2 / np.sqrt(np.pi)})
i0e: Op = Op("i0e", "special", None, {0: lambda x: i1e(x) - sign(x) * i0e(x)})
i1e: Op = Op("i1e", "special", None, {0: lambda x: where(x == 0, 0.5, i0e(x) - i1e(x) * (1 / x + sign(x)))})


def polynomial(x: Real, coefficients: Sequence[float]) -> Real:
    """The polynomial with these coefficients, constant term first."""
    return reduce(lambda total, c: total * x + c, coefficients[-2::-1], coefficients[-1])


def maximum(a: Real, b: Real) -> Real:
    """The larger of two values."""
    return where(a < b, b, a)


def minimum(a: Real, b: Real) -> Real:
    """The smaller of two values."""
    return where(b < a, b, a)


def power(base: Real, exponent: Real) -> Real:
    """`base ** exponent` without a call to `pow`, which would stop a loop from vectorising."""
    if isinstance(exponent, Node) and exponent.op is CONSTANT:
        exponent = exponent.value
    if not isinstance(exponent, Node):
        if not isinstance(base, Node):
            return np.power(base, exponent)
        if exponent < 0:
            return power(1 / base, -exponent)
        if exponent <= 32 and 2 * exponent % 1 == 0:
            whole = reduce(operator.mul, [base] * int(exponent), 1.0)
            return whole * sqrt(base) if exponent % 1 else whole
    return exp(exponent * log(base))


def weigh(count: Real, log_probability: Real) -> Real:
    """`count * log_probability`, where an outcome that is impossible and absent adds nothing."""
    product = count * log_probability
    return product if isinstance(product, Node) else np.where(count == 0, 0.0, product)


@macro()
def trigamma(x: Real) -> Real:
    """The derivative of digamma, for x > 0. SciPy's is not callable from compiled code."""
    r = 1 / (x + 10)
    series = polynomial(r * r, (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6))
    return sum(power(x + j, -2) for j in range(10)) + r * (1 + r * (0.5 + r * series))


@macro(lambda z: expit(z) * expit(-z))
def expit(z: Real) -> Real:
    """The logistic function."""
    small = exp(-abs(z))
    return where(z < 0, small, 1.0) / (1 + small)


def logit(p: Real) -> Real:
    """The log odds."""
    return log(p) - log1p(-p)


@macro(expit)
def softplus(z: Real) -> Real:
    """log(1 + exp(z))."""
    return maximum(z, 0.0) + log1p(exp(-abs(z)))


@macro(lambda a: -exp(a - log1mexp(a)))
def log1mexp(a: Real) -> Real:
    """log(1 - exp(a)), for a <= 0."""
    return where(a > -LOG_2, log(-expm1(a)), log1p(-exp(a)))


def log_difference(larger: Real, smaller: Real) -> Real:
    """log(exp(larger) - exp(smaller))."""
    return where(smaller < larger, larger + log1mexp(smaller - larger), -np.inf)


@cache
def _log_sum_exp(count: int) -> Op:
    def scaled(terms: Sequence[Real]) -> tuple[Real, list[Real]]:
        top = maximum(reduce(maximum, terms), -1e300)
        return top, [exp(term - top) for term in terms]

    def total(*terms: Real) -> Real:
        top, parts = scaled(terms)
        return top + log(sum(parts))

    def share(i: int, *terms: Real) -> Real:
        parts = scaled(terms)[1]
        return parts[i] / sum(parts)

    def share_slope(i: int, j: int, *terms: Real) -> Real:
        return shares[i](*terms) * ((i == j) - shares[j](*terms))

    shares = [
        Op(f"share_{i}_of_{count}", "macro", partial(share, i), {j: partial(share_slope, i, j) for j in range(count)})
        for i in range(count)
    ]
    return Op(f"log_sum_exp_{count}", "macro", total, dict(enumerate(shares)))


def log_sum_exp(*terms: Real) -> Real:
    """log(exp(a) + exp(b) + ...)."""
    return _log_sum_exp(len(terms))(*terms)


def _normal_tail(z: Real) -> tuple[Real, Real, Real]:
    """The smaller tail over the bell curve, the bell curve, and the smaller tail."""
    ratio, bell = 0.5 * erfcx(abs(z) * ROOT_HALF), exp(-0.5 * z * z)
    return ratio, bell, ratio * bell


@macro(lambda z: -_reverse_hazard(z) * (z + _reverse_hazard(z)))
def _reverse_hazard(z: Real) -> Real:
    ratio, bell, tail = _normal_tail(z)
    return where(z < 0, 1 / ratio, bell / (1 - tail)) / np.sqrt(2 * np.pi)


def _log_ratio_or_bulk(z: Real, ratio: Real, tail: Real) -> Real:
    """Below 0, the log of the tail over the bell curve; above, the log of the CDF as rounded. One log serves both."""
    return log(where(z < 0, ratio, 1 - tail))


@macro(_reverse_hazard)
def log_ndtr(z: Real) -> Real:
    """The log of the normal CDF. It and its derivatives share one call to `erfcx`."""
    ratio, _, tail = _normal_tail(z)
    rounded_off = (1 - (1 - tail) - tail) / (1 - tail)
    return _log_ratio_or_bulk(z, ratio, tail) + where(z < 0, -0.5 * z * z, rounded_off)


@macro(lambda z: z + _reverse_hazard(z))
def log_ndtr_over_bell(z: Real) -> Real:
    """log_ndtr(z) + z^2 / 2. Its derivatives lose digits far below 0."""
    ratio, _, tail = _normal_tail(z)
    return _log_ratio_or_bulk(z, ratio, tail) + where(z < 0, 0.0, 0.5 * z * z)


@macro(lambda z: exp(-0.5 * z * z - LOG_ROOT_2PI))
def ndtr(z: Real) -> Real:
    """The normal CDF."""
    tail = _normal_tail(z)[2]
    return where(z < 0, tail, 1 - tail)


@macro(lambda z: exp(z - exp(minimum(z, 700.0))))
def cexpexp(z: Real) -> Real:
    """1 - exp(-exp(z)), the inverse of the complementary log-log link."""
    return -expm1(-exp(z))


@macro(lambda z: exp(z - exp(minimum(z, 700.0)) - log_cexpexp(z)))
def log_cexpexp(z: Real) -> Real:
    """log(1 - exp(-exp(z)))."""
    return where(z < -36, z, log1mexp(-exp(z)))


# A formula says log(p) and log1p(-p); through a link, these keep the far tails that p itself loses.
_LOG_OF: dict[Op, Rule] = {
    exp: lambda z: z,
    sqrt: lambda z: 0.5 * log(z),
    reciprocal: lambda z: -log(z),
    expit: lambda z: -softplus(-z),
    ndtr: log_ndtr,
    cexpexp: log_cexpexp,
}
_LOG_OF_COMPLEMENT: dict[Op, Rule] = {
    expit: lambda z: -softplus(z),
    ndtr: lambda z: log_ndtr(-z),
    cexpexp: lambda z: -exp(z),
}


def _simplify_log1p(x: Node) -> Real | None:
    number, p = split_number(x)
    return _LOG_OF_COMPLEMENT[p.op](*p.args) if number == -1 and p.op in _LOG_OF_COMPLEMENT else None


def _simplify_reciprocal(x: Node) -> Real | None:
    if x.op is multiply:
        return (1 / x.args[0]) * (1 / x.args[1])
    if x.op is exp:
        return exp(-x.args[0])
    return x.args[0] if x.op is reciprocal else None


def _simplify_absolute(x: Node) -> Real | None:
    number, rest = split_number(x)
    return None if rest is x else abs(number) * abs(rest)


log.simplify = lambda x: _LOG_OF[x.op](*x.args) if x.op in _LOG_OF else None
log1p.simplify, reciprocal.simplify, absolute.simplify = _simplify_log1p, _simplify_reciprocal, _simplify_absolute

TRACEABLE.update(
    negative=operator.neg,
    greater=operator.gt,
    greater_equal=operator.ge,
    power=power,
    maximum=maximum,
    minimum=minimum,
    expit=expit,
    ndtr=ndtr,
    log_ndtr=log_ndtr,
    logaddexp=log_sum_exp,
)
