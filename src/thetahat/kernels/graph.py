"""Expression graphs: what a formula becomes when it is called with symbols.

Equal expressions are the same object, so common subexpressions are shared as they are built. The
only algebra applied is exact (`x + 0`, `x * 1`, `log(exp(x))`): a formula keeps the accuracy that
its author gave it.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import Any, Literal
from weakref import WeakValueDictionary

import numpy as np
import scipy

from thetahat.aliases import Real

Rule = Callable[..., Real]

# What a NumPy or scipy.special function, by name, does when it meets a symbol.
TRACEABLE: dict[str, Rule] = {}
# What turns an array into a symbol, while a function that may read arrays of its own is traced.
CAPTURE: ContextVar[Callable[[Any], Node] | None] = ContextVar("capture", default=None)


class Untraceable(Exception):
    """A function did something with a symbol that only a number can do."""


class Op:
    """A function that stays whole while a graph is differentiated.

    `home` says what evaluates it: a function of the same name in NumPy or `scipy.special`, a
    Python `function` of arrays (never compiled), a `function` of other ops (a macro, expanded once
    the derivatives are taken), or a sweep of `kernels.integrals`. `partials` maps an argument's
    position to its derivative, as a function of the arguments; a macro may leave any out.
    """

    def __init__(
        self,
        name: str,
        home: Literal["numpy", "special", "python", "macro", "sweep"],
        function: Rule | None = None,
        partials: Mapping[int, Rule] | None = None,
        template: str | None = None,
    ) -> None:
        self.name, self.home, self.template = name, home, template
        self.partials = dict(partials or {})
        self.digest = zlib.crc32(name.encode())
        self.simplify: Callable[..., Real | None] | None = None
        self._function = function
        if home in ("numpy", "special"):
            TRACEABLE[name] = self

    @cached_property
    def function(self) -> Rule:
        """The function of numbers, imported when first needed."""
        if self._function is not None:
            return self._function
        return getattr(np if self.home == "numpy" else scipy.special, self.name)

    def __call__(self, *args: Real) -> Real:
        for arg in args:
            if type(arg) is Node:
                return self.node(*args)
        return self.function(*args)

    def node(self, *args: Real) -> Node:
        """This op applied to `args`, as a node even where they are all numbers."""
        nodes = tuple(map(as_node, args))
        if all(node.op is CONSTANT for node in nodes) and self.home != "macro":
            with np.errstate(all="ignore"):
                return constant(self.function(*(np.float64(node.value) for node in nodes)))
        if self.simplify and (simpler := self.simplify(*nodes)) is not None:
            return as_node(simpler)
        if self is add or self is multiply:
            nodes = nodes if nodes[0].digest <= nodes[1].digest else nodes[::-1]
        return _intern(self, nodes, None, hash((self.digest, *(node.digest for node in nodes))))

    def partial(self, position: int, args: Sequence[Real]) -> Real:
        """The derivative in one argument, at `args`."""
        if position not in self.partials:
            if self.home != "macro":
                raise Untraceable(f"{self.name} has no derivative in argument {position + 1}")
            self.partials[position] = self.derived(position).node
        return self.partials[position](*args)

    def derived(self, position: int) -> Op:
        """The derivative of a macro, from its own formula. Arguments that are numbers stay so, and simplify it."""

        # Nodes compare by making a node, so the key is their identity; the value keeps them alive.
        slopes: dict[tuple[int, ...], tuple[list[Node], list[Node]]] = {}

        def at(*args: Node) -> Node:
            pattern = [
                arg if arg.op is CONSTANT and i != position else symbol(f"{self.name}:{i}")
                for i, arg in enumerate(args)
            ]
            if (key := tuple(map(id, pattern))) not in slopes:
                slopes[key] = pattern, differentiate([as_node(self.function(*pattern))], pattern[position])
            return substitute(slopes[key][1], dict(zip(pattern, args, strict=True)))[0]

        return Op(f"{self.name}_d{position}", "macro", at)


def _operators(name: str) -> tuple[Rule, Rule]:
    """An operator and its reflection, which follow the rule for the NumPy function of this name."""
    return lambda node, other: TRACEABLE[name](node, other), lambda node, other: TRACEABLE[name](other, node)


class Node:
    """One value in a graph: a constant, a symbol, or an op applied to other nodes."""

    __slots__ = ("__weakref__", "args", "digest", "op", "value")
    op: Op
    args: tuple[Node, ...]
    value: Any
    digest: int  # the same in every process, so generated source is too

    __hash__ = object.__hash__
    __pandas_priority__ = 5000  # so that a series leaves its arithmetic with a node to the node

    def __add__(self, other: Real) -> Real:
        return add.node(self, other)

    def __mul__(self, other: Real) -> Real:
        return multiply.node(self, other)

    __radd__, __rmul__ = __add__, __mul__
    __sub__, __rsub__ = _operators("subtract")
    __truediv__, __rtruediv__ = _operators("divide")
    __pow__, __rpow__ = _operators("power")
    __lt__, __gt__ = _operators("less")
    __le__, __ge__ = _operators("less_equal")

    def __neg__(self) -> Real:
        return self * -1.0

    def __pos__(self) -> Real:
        return self

    def __abs__(self) -> Real:
        return TRACEABLE["absolute"](self)

    def __eq__(self, other: Real) -> Real:
        return equal.node(self, other)

    def __ne__(self, other: Real) -> Real:
        return where(self == other, 0.0, 1.0)

    def __and__(self, other: Real) -> Real:
        return where(self, other, 0.0)

    def __or__(self, other: Real) -> Real:
        return where(self, 1.0, other)

    __rand__, __ror__ = __and__, __or__

    def __invert__(self) -> Real:
        return where(self, 0.0, 1.0)

    def sum(self) -> Real:
        """The total over the rows."""
        return TRACEABLE["sum"](self)

    def __bool__(self) -> bool:
        raise Untraceable("the function branches on a value")

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise Untraceable("the function makes an array of a value")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Real, **kwargs: Any) -> Real:
        if method != "__call__" or kwargs or ufunc.__name__ not in TRACEABLE:
            raise Untraceable(f"{ufunc.__name__} cannot be traced")
        return TRACEABLE[ufunc.__name__](*map(as_node, args))

    def __array_function__(self, function: Rule, types: Any, args: Any, kwargs: Any) -> Real:
        if kwargs or function.__name__ not in TRACEABLE:
            raise Untraceable(f"{function.__name__} cannot be traced")
        return TRACEABLE[function.__name__](*map(as_node, args))


_NODES: WeakValueDictionary[tuple[Any, ...], Node] = WeakValueDictionary()
CONSTANT, SYMBOL = Op("constant", "python"), Op("symbol", "python")


def _intern(op: Op, args: tuple[Node, ...], value: Any, digest: int) -> Node:
    key = (op, value, *map(id, args))
    node = _NODES.get(key)
    if node is None:
        node = Node()
        node.op, node.args, node.value, node.digest = op, args, value, digest
        node = _NODES.setdefault(key, node)
    return node


def constant(value: float) -> Node:
    """A number as a node."""
    value = float(value) if value == value else np.nan
    return _intern(CONSTANT, (), value, zlib.crc32(repr(value).encode()))


def symbol(name: str) -> Node:
    """An input of a graph."""
    return _intern(SYMBOL, (), name, zlib.crc32(name.encode()))


def as_node(value: Real) -> Node:
    """A node for a node or a single number."""
    if type(value) is Node:
        return value
    if isinstance(value, int | float) or np.ndim(value) == 0:
        return constant(value)
    if capture := CAPTURE.get():
        return capture(value)
    raise Untraceable("the function uses an array that is not one of its arguments")


ZERO, ONE, MINUS_ONE = constant(0.0), constant(1.0), constant(-1.0)

add = Op("add", "numpy", None, {0: lambda a, b: 1.0, 1: lambda a, b: 1.0}, "{} + {}")
multiply = Op("multiply", "numpy", None, {0: lambda a, b: b, 1: lambda a, b: a}, "{} * {}")
reciprocal = Op("reciprocal", "numpy", None, {0: lambda a: -((1 / a) * (1 / a))}, "1.0 / {}")
less = Op("less", "numpy", template="{} < {}")
less_equal = Op("less_equal", "numpy", template="{} <= {}")
equal = Op("equal", "numpy", template="{} == {}")
where = Op("where", "numpy")
floor = Op("floor", "numpy")
sign = Op("sign", "numpy")
STEPWISE = (less, less_equal, equal, floor, sign)
TRACEABLE["subtract"] = lambda a, b: add.node(a, -as_node(b))
TRACEABLE["divide"] = lambda a, b: multiply.node(a, reciprocal.node(b))


def split_number(node: Node) -> tuple[float, Node]:
    """A node as a number times the rest."""
    if node.op is CONSTANT:
        return node.value, ONE
    if node.op is multiply:
        a, b = node.args
        if a.op is CONSTANT:
            return a.value, b
        if b.op is CONSTANT:
            return b.value, a
    return 1.0, node


def _simplify_sum(a: Node, b: Node) -> Real | None:
    if a is ZERO or b is ZERO:
        return b if a is ZERO else a
    (m, x), (n, y) = split_number(a), split_number(b)
    return (m + n) * x if x is y else None


def _simplify_product(a: Node, b: Node) -> Real | None:
    if a is ZERO or b is ZERO:
        return ZERO
    if a is ONE or b is ONE:
        return b if a is ONE else a
    (m, x), (n, y) = split_number(a), split_number(b)
    if (x is a and y is b) or (x is ONE and y is b) or (y is ONE and x is a):
        return None
    return (m * n) * (x * y)  # numbers gather in front, where they fold


def _simplify_choice(condition: Node, a: Node, b: Node) -> Node | None:
    if condition.op is CONSTANT:
        return a if condition.value else b
    return a if a is b else None


add.simplify, multiply.simplify, where.simplify = _simplify_sum, _simplify_product, _simplify_choice


def walk(roots: Iterable[Node]) -> list[Node]:
    """Every node under `roots`, once, each after its arguments."""
    order: dict[Node, None] = {}
    stack = list(roots)[::-1]
    while stack:
        node = stack[-1]
        waiting = [arg for arg in node.args if arg not in order]
        if waiting:
            stack.extend(waiting)
        else:
            order[stack.pop()] = None
    return list(order)


def differentiate(roots: Sequence[Node], variable: Node) -> list[Node]:
    """The derivative of each root in `variable`."""
    slopes: dict[Node, Node] = {}
    for node in walk(roots):
        slope = ONE if node is variable else ZERO
        if node.op is where:
            # Choosing, not multiplying by zero, keeps a NaN in the unused branch out.
            slope = where.node(node.args[0], slopes[node.args[1]], slopes[node.args[2]])
        elif node.op not in STEPWISE:
            for position, arg in enumerate(node.args):
                if slopes[arg] is not ZERO:
                    slope = slope + slopes[arg] * node.op.partial(position, node.args)
        slopes[node] = slope
    return [slopes[root] for root in roots]


def second_order(value: Node, variables: Sequence[Node]) -> list[Node]:
    """The value, its gradient and its Hessian row by row, in one list."""
    gradient = [differentiate([value], variable)[0] for variable in variables]
    lower = [differentiate(gradient[: j + 1], variable) for j, variable in enumerate(variables)]
    size = range(len(variables))
    return [value, *gradient, *(lower[max(i, j)][min(i, j)] for i in size for j in size)]


def substitute(roots: Sequence[Node], values: Mapping[Node, Real]) -> list[Node]:
    """The roots with some nodes replaced."""
    new = {node: as_node(value) for node, value in values.items()}
    for node in walk(roots):
        if node not in new:
            new[node] = node.op.node(*(new[arg] for arg in node.args)) if node.args else node
    return [new[root] for root in roots]


def expand(roots: Sequence[Node]) -> list[Node]:
    """The roots with every macro written out."""
    new: dict[Node, Node] = {}

    def visit(root: Node) -> Node:
        stack = [root]
        while stack:
            node = stack[-1]
            if waiting := [arg for arg in node.args if arg not in new]:
                stack.extend(waiting)
            elif stack.pop() not in new:
                args = [new[arg] for arg in node.args]
                if node.op.home == "macro":
                    result = visit(as_node(node.op.function(*args)))
                elif all(a is b for a, b in zip(args, node.args, strict=True)):
                    result = node
                else:
                    result = node.op.node(*args)
                    result = visit(result) if result.op is not node.op else result
                new[node] = new[result] = result
        return new[root]

    return [visit(root) for root in roots]
