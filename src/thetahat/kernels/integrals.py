"""Integrals inside a formula, by one fixed rule. They are differentiated under the integral sign.

An integral and its derivatives share their arguments, so `fused` takes them all in one sweep over the nodes.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import cache, cached_property

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.kernels.graph import Node, Op, Rule, as_node, differentiate, expand, symbol, walk
from thetahat.kernels.runners.numpy_runner import rows_function
from thetahat.kernels.runners.program import Program

NODES = 32
STRETCH = 2.0  # with 32 nodes, any from 1.5 to 3 gives the tails to rounding error
BLOCK = 384  # rows whose values at every node stay in cache
PLACE = symbol("place of integration")

Orders = tuple[int, ...]  # the positions of the arguments in which a derivative is taken


@cache
def rule() -> tuple[Array, Array]:
    """Nodes and weights on [0, 1]: Gauss-Legendre's, drawn towards 0, where a falling integrand has its detail."""
    nodes, weights = np.polynomial.legendre.leggauss(NODES)
    stretched, whole = STRETCH * (nodes + 1) / 2, np.expm1(STRETCH)
    return np.expm1(stretched) / whole, weights / 2 * STRETCH * np.exp(stretched) / whole


class Integral(Op):
    """`integral(length, *args)` is that of a smooth `integrand(t, *args)` from 0 to `length`, or of a derivative.

    The length has no derivative: it is fixed, or lies where the integrand has faded. A length of 0 costs nothing,
    whatever the arguments, which lets a formula keep an integral for rare rows.
    """

    def __init__(self, integrand: Rule, orders: Orders = ()) -> None:
        super().__init__(integrand.__name__ + "".join(f"_d{i}" for i in orders), "python", self._value)
        self.integrand, self.orders = integrand, orders

    def _value(self, *args: Real) -> Real:
        return _sweep(self.integrand, (self.orders,))(*args)[0]

    def partial(self, position: int, args: Sequence[Real]) -> Real:
        return _derivative(self.integrand, tuple(sorted((*self.orders, position))))(*args) if position else 0.0


_derivative = cache(Integral)


class Sweep(Op):
    """Several derivatives of one integral, as a tuple. `program` gives their integrands at `PLACE`."""

    def __init__(self, integrand: Rule, wanted: Sequence[Orders]) -> None:
        name = "_".join([integrand.__name__.strip("_"), *("d" + "".join(map(str, orders)) for orders in wanted)])
        super().__init__(name, "sweep", self._totals)
        args = [PLACE, *(symbol(f"integrand:{arg}") for arg in list(inspect.signature(integrand).parameters)[1:])]
        outputs = [as_node(integrand(*args))] * len(wanted)
        for j, orders in enumerate(wanted):
            for position in orders:
                (outputs[j],) = differentiate([outputs[j]], args[position])
        self.program = Program(expand(outputs), args[1:], [PLACE], {})

    @cached_property
    def _integrands(self) -> Callable[..., tuple[Real, ...]]:
        return rows_function(self.program)

    def _totals(self, length: Real, *args: Real) -> Array:
        count = len(self.program.outputs)
        if not np.count_nonzero(length):
            return np.zeros(count)
        (nodes, weights), shape = rule(), np.broadcast(length, *args).shape
        lengths = (length + np.zeros(shape)).reshape(-1)
        flat = [_flat(arg, shape) for arg in args]
        totals, needed = np.zeros((count, len(lengths))), lengths.nonzero()[0]
        for first in range(0, len(needed), BLOCK):
            rows = needed[first : first + BLOCK]
            values = self._integrands(*(a[rows] if np.ndim(a) else a for a in flat), nodes[:, None] * lengths[rows])
            for total, value in zip(totals, values, strict=True):
                total[rows] = weights @ value if np.ndim(value) == 2 else value
        return (totals * lengths).reshape(count, *shape)


def _flat(value: Real, shape: tuple[int, ...]) -> Real:
    """A vector with an entry for each row; a single number stays one."""
    if not np.ndim(value):
        return value
    return (value if value.shape == shape else np.broadcast_to(value, shape)).reshape(-1)


_sweep = cache(Sweep)


@cache
def _item(index: int) -> Op:
    return Op(f"item_{index}", "sweep", template=f"{{}}[{index}]")


def fused(roots: Sequence[Node]) -> list[Node]:
    """Expanded roots, with the integrals that share an integrand and arguments read from one sweep."""
    order = walk(roots)
    wanted: dict[tuple[object, ...], list[Orders]] = {}
    for node in order:
        if isinstance(node.op, Integral):
            wanted.setdefault((node.op.integrand, *map(id, node.args)), []).append(node.op.orders)
    if not wanted:
        return list(roots)
    new: dict[Node, Node] = {}
    for node in order:
        args = [new[arg] for arg in node.args]
        if isinstance(node.op, Integral):
            together = tuple(sorted(wanted[node.op.integrand, *map(id, node.args)]))
            sweep = _sweep(node.op.integrand, together).node(*args)
            new[node] = _item(together.index(node.op.orders)).node(sweep)
        else:
            new[node] = node if all(a is b for a, b in zip(args, node.args, strict=True)) else node.op.node(*args)
    return [new[root] for root in roots]
