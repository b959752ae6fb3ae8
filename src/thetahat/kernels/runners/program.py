"""Arrange a sum over rows so that as little as possible is done for each row.

Each output is rewritten as a combination of a few row sums, with coefficients computed once. Sums
that involve no parameter are sufficient statistics: they are taken once for the data.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from thetahat.kernels.graph import CONSTANT, MINUS_ONE, ONE, ZERO, Node, Op, add, multiply, symbol, walk

Monomial = tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """Straight-line code for `outputs`, from `scalars`, `columns` and the row totals of `sums`."""

    outputs: Sequence[Node]
    scalars: Sequence[Node]
    columns: Sequence[Node]
    sums: dict[Node, Node]  # the symbol for a total, and the row value that it adds up

    @cached_property
    def stages(self) -> tuple[list[Node], list[Node], list[Node]]:
        """The operations to run before the rows, for each row, and after the rows."""
        stage = dict.fromkeys(self.columns, 1) | dict.fromkeys(self.sums, 2)
        stages: tuple[list[Node], list[Node], list[Node]] = ([], [], [])
        for node in walk([*self.sums.values(), *self.outputs]):
            if node.args:
                stage[node] = max(stage.get(arg, 0) for arg in node.args)
                stages[stage[node]].append(node)
        return stages

    @cached_property
    def ops(self) -> list[Op]:
        """The distinct ops, in the order of their first use."""
        return list(dict.fromkeys(node.op for stage in self.stages for node in stage))

    @cached_property
    def names(self) -> dict[Node, str]:
        """A variable name for every input and operation."""
        groups = {"p": self.scalars, "x": self.columns, "s": self.sums, "v": [n for s in self.stages for n in s]}
        return {node: f"{letter}{i}" for letter, nodes in groups.items() for i, node in enumerate(nodes)}

    def name(self, node: Node) -> str:
        """How generated code refers to a node."""
        return repr(node.value) if node.op is CONSTANT else self.names[node]

    def lines(self, nodes: Sequence[Node], call: Callable[[Node, list[str]], str], wanted: Sequence[Node]) -> list[str]:
        """Assignments for `nodes`, less those that neither `wanted` nor a later stage needs."""
        needed, inside, lines = set(wanted), set(nodes), []
        for node in reversed(nodes):
            if node not in needed:
                continue
            args, template = node.args, node.op.template
            if node.op is add:
                for kept, other in (args, args[::-1]):
                    if other in inside and other.op is multiply and any(a is MINUS_ONE for a in other.args):
                        args, template = (kept, next(a for a in other.args if a is not MINUS_ONE)), "{} - {}"
            needed.update(args)
            names = [self.name(arg) for arg in args]
            lines.append(f"{self.names[node]} = {template.format(*names) if template else call(node, names)}")
        return lines[::-1]


def dependents(order: Sequence[Node], inputs: Sequence[Node]) -> set[Node]:
    """The nodes in `order` whose value depends on any of `inputs`."""
    found = set(inputs)
    for node in order:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


class _Combiner:
    """Rewrites row values as sums of (coefficient that is the same for all rows) x (product of row values)."""

    def __init__(self, outputs: Sequence[Node], parameters: Sequence[Node], columns: Sequence[Node]) -> None:
        order = walk(outputs)
        self.by_row, self.varying = dependents(order, columns), dependents(order, parameters)
        self.columns = set(columns)
        self.factored: dict[Node, tuple[Node, Monomial]] = {}
        self.terms: dict[Node, dict[tuple[int, ...], tuple[Node, Monomial]]] = {}
        self.products: dict[tuple[int, ...], Node] = {}
        for node in order:
            self._visit(node)

    def _visit(self, node: Node) -> None:
        coefficient, monomial = (ONE, (node,)) if node in self.by_row else (node, ())
        self.factored[node] = coefficient, monomial
        splits = node in self.by_row and node in self.varying
        if splits and node.op is multiply:
            (a, left), (b, right) = (self.factored[arg] for arg in node.args)
            self.factored[node] = a * b, tuple(sorted(left + right, key=lambda factor: factor.digest))
            for scale, rest in (node.args, node.args[::-1]):
                if scale not in self.by_row:
                    self.terms[node] = {key: (scale * c, m) for key, (c, m) in self.terms[rest].items()}
                    return
        # x - mu stays whole: with a large offset, the sum of x would lose what matters.
        elif splits and node.op is add and not any(self._is_raw(arg) for arg in node.args):
            merged = dict(self.terms[node.args[0]])
            for key, (c, m) in self.terms[node.args[1]].items():
                merged[key] = (merged[key][0] + c if key in merged else c), m
            self.terms[node] = merged
            return
        self.terms[node] = {tuple(map(id, self.factored[node][1])): self.factored[node]}

    def _is_raw(self, node: Node) -> bool:
        if node.op is multiply and any(arg is MINUS_ONE for arg in node.args):
            return not self.columns.isdisjoint(node.args)
        return node in self.columns

    def product(self, monomial: Monomial) -> Node:
        """The node for a monomial, built on a shorter one already at hand where there is one."""
        if len(monomial) < 2:
            return monomial[0] if monomial else ONE
        key = tuple(map(id, monomial))
        if key not in self.products:
            last = next((i for i in range(len(key)) if key[:i] + key[i + 1 :] in self.products), len(key) - 1)
            self.products[key] = self.product(monomial[:last] + monomial[last + 1 :]) * monomial[last]
        return self.products[key]


def summed(
    outputs: Sequence[Node],
    parameters: Sequence[Node],
    constants: Sequence[Node],
    columns: Sequence[Node],
    weight: Node | None,
) -> tuple[Program, Program]:
    """Two programs for the weighted row totals of `outputs`.

    The first takes `constants` and gives statistics of the data. The second takes `parameters`,
    `constants`, the total weight and those statistics; it is linear in the last two and its own
    sums, so it can run on pieces of the rows and be added.
    """
    combiner = _Combiner(outputs, parameters, columns)
    monomials = {key: m for output in outputs for key, (c, m) in combiner.terms[output].items() if c is not ZERO}
    count = symbol("total weight")
    totals: dict[tuple[int, ...], Node] = {(): count}
    fixed: dict[Node, Node] = {}
    moving: dict[Node, Node] = {}
    for key, monomial in sorted(monomials.items(), key=lambda item: len(item[1])):
        if monomial:
            totals[key] = symbol(f"total {len(totals)}")
            row = combiner.product(monomial)
            group = fixed if combiner.varying.isdisjoint(monomial) else moving
            group[totals[key]] = row if weight is None else row * weight
    results = [
        sum((c * totals[key] for key, (c, _) in combiner.terms[output].items() if c is not ZERO), ZERO)
        for output in outputs
    ]
    every = [*columns, weight] if weight is not None else list(columns)
    return (
        Program(list(fixed), constants, every, fixed),
        Program(results, [*parameters, *constants, count, *fixed], every, moving),
    )


def uses(nodes: Sequence[Node]) -> Counter[Node]:
    """How often each node is an argument of one of `nodes`."""
    return Counter(arg for node in nodes for arg in node.args)
