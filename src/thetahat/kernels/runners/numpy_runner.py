"""Print a program as NumPy code, which runs at once."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from thetahat.aliases import Array, Real
from thetahat.kernels.graph import Node, multiply, where
from thetahat.kernels.runners.program import Program, uses

BLOCK = 8192  # rows whose temporaries stay in cache
_ONES = np.ones(BLOCK)
_VARIABLE = re.compile(r"\bv\d+\b")


def _choose(condition: Real, a: Real, b: Real) -> Real:
    return np.float64(a if condition else b)


def _define(program: Program, body: list[str], arguments: list[str]) -> Callable[..., Any]:
    names: dict[str, Any] = {"inf": np.inf, "nan": np.nan}
    names |= {_function_name(program, n): n.op.function for s in program.stages for n in s if not n.op.template}
    source = "\n    ".join([f"def kernel({', '.join(arguments)}):", *body])
    exec(compile(source, "<thetahat kernel>", "exec"), names)
    return names["kernel"]


def _function_name(program: Program, node: Node) -> str:
    # Two users' functions can share a name.
    return f"f_{program.names[node]}" if node.op.home == "python" else node.op.name


def _printer(program: Program, choose: str) -> Callable[[Node, list[str]], str]:
    return lambda node, args: f"{choose if node.op is where else _function_name(program, node)}({', '.join(args)})"


def _return(program: Program) -> str:
    return f"return ({''.join(program.name(output) + ', ' for output in program.outputs)})"


def _releasing(assignments: list[str], consumers: list[str], kept: str = "") -> list[str]:
    """The lines, each consumer as early as it can run, and each array freed after its last use unless in `kept`.

    Few live arrays stay in cache, and the allocator reuses their memory instead of asking the system for more.
    """
    made = {line.partition(" ")[0]: i for i, line in enumerate(assignments)}
    ready = [(max(made.get(name, -1) for name in _VARIABLE.findall(line) or [""]), 1, line) for line in consumers]
    lines = [line for *_, line in sorted([*((i, 0, line) for i, line in enumerate(assignments)), *ready])]
    last = {name: i for i, line in enumerate(lines) for name in _VARIABLE.findall(line) if name in made}
    for name in sorted(last.keys() - _VARIABLE.findall(kept)):
        lines[last[name]] += f"; del {name}"
    return lines


def rows_function(program: Program) -> Callable[..., tuple[Real, ...]]:
    """A function from the scalars and columns, as anything that broadcasts, to the outputs."""
    before, rows, _ = program.stages
    lines = program.lines([*before, *rows], _printer(program, "where"), program.outputs)
    body = [*_releasing(lines, [], _return(program)), _return(program)]
    return _define(program, body, [program.name(node) for node in (*program.scalars, *program.columns)])


class NumpySums:
    """Runs a program's sums on one segment of the rows, or on many."""

    def __init__(self, program: Program) -> None:
        before, rows, after = program.stages
        used, by_row = uses(rows), {*rows, *program.columns}
        wanted, additions = [], []
        for total, row in program.sums.items():
            # A product that is only summed needs no array of its own.
            fused = row.op is multiply and not used[row] and by_row.issuperset(row.args)
            factors = list(row.args) if fused else [row]
            wanted += factors
            names = [*map(program.name, factors), "ones"]
            additions.append(f"{program.name(total)} += dot({names[0]}, {names[1]})")
        loop = _releasing(program.lines(rows, _printer(program, "where"), wanted), additions)
        once = _printer(program, "choose")
        body = program.lines(before, once, [*uses([*rows, *after]), *program.outputs])
        if program.sums:
            body += [f"{program.name(total)} = 0.0" for total in program.sums]
            body.append(f"for {', '.join(map(program.name, program.columns))}, ones in blocks:")
            body += ["    " + line for line in loop]
        body += program.lines(after, once, program.outputs)
        body.append(_return(program))
        self.function = _define(program, body, ["blocks", "dot", "choose", *map(program.name, program.scalars)])
        self.needs_rows = bool(program.sums)

    def __call__(self, scalars: Array, starts: Array, stops: Array, columns: Sequence[Array], out: Array) -> None:
        """Fill each row of `out` from that row of `scalars` and its segment of `columns`."""
        if len(scalars) < 4:
            for k in range(len(scalars)):
                self._one(scalars[k], starts[k], stops[k], columns, out[k])
            return
        sizes = stops - starts if self.needs_rows else np.zeros(len(scalars), int)
        order = np.argsort(sizes, kind="stable")
        for alike in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
            size = sizes[alike[0]]
            width = max(2 * BLOCK // max(size, 1), 1)
            for first in range(0, len(alike), width):
                chosen = alike[first : first + width]
                if len(chosen) < 4:
                    for k in chosen:
                        self._one(scalars[k], starts[k], stops[k], columns, out[k])
                    continue
                # Segments of one size lie side by side, so parameters broadcast along the rows.
                index = starts[chosen] + np.arange(size)[:, None]
                block = (*(column[index] for column in columns), np.ones(index.shape))
                for j, value in enumerate(self.function([block], _dot_columns, np.where, *scalars[chosen].T)):
                    out[chosen, j] = value

    def _one(self, scalars: Array, start: int, stop: int, columns: Sequence[Array], out: Array) -> None:
        out[:] = self.function(_blocks(columns, int(start), int(stop)), np.ndarray.dot, _choose, *scalars)


def _dot_columns(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->j", a, b)


def _blocks(columns: Sequence[Array], start: int, stop: int) -> Iterator[tuple[Array, ...]]:
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, stop)
        yield *[column[first:last] for column in columns], _ONES[: last - first]
