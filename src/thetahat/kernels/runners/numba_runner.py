"""Print a program as loops for Numba. Printing needs no Numba; `cache.load` compiles."""

from collections.abc import Sequence

from thetahat.kernels.graph import Node, where
from thetahat.kernels.integrals import PLACE, Sweep, rule
from thetahat.kernels.runners.program import Program, uses

_VECTORISED = ("exp", "expm1", "log", "log1p", "erfcx", "i0e", "i1e")  # in `vector_math`
_ONE_AT_A_TIME = ("sin", "cos", "arctan")  # in the C library
SCRATCH = 4096  # values that a block's phases hand on; they stay in the nearest cache
LEAST_BLOCK, MOST_BLOCK = 64, 512  # rows


def compilable(program: Program) -> bool:
    """Whether compiled code can call every function in the program."""
    return all(op.home != "python" for op in program.ops)


def _call(node: Node, args: list[str]) -> str:
    name = node.op.name
    if node.op is where:
        name, args = "select", [f"{args[0]} != 0", *args[1:]]
    elif node.op.home == "special" and name not in _VECTORISED:
        args = [*args, "0"]  # Cython's own trailing argument
    elif node.op.home == "numpy" and name not in _VECTORISED:
        name = f"np.{name}"
    return f"{name}({', '.join(args)})"


def _indent(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]


def _stops_vectors(node: Node) -> bool:
    return node.op.name in _ONE_AT_A_TIME or (node.op.home != "numpy" and node.op.name not in _VECTORISED)


def _phases(nodes: Sequence[Node]) -> list[list[Node]]:
    """The operations on a row, cut into loops that run one after another on a block of rows.

    No long function waits for another in the same loop, so the processor overlaps many rows. Calls that do not
    vectorise have the odd phases to themselves. Arithmetic waits until it is needed, so that little is stored.
    """
    ready: dict[Node, int] = {}  # the last phase of a function that the node depends on
    phase: dict[Node, int] = {}
    for node in nodes:
        after = max(ready.get(arg, -1) for arg in node.args)
        if any(isinstance(arg.op, Sweep) for arg in node.args):  # an item leaves its tuple at once
            phase[node] = after
        elif _stops_vectors(node):
            phase[node] = after + 1 + after % 2
        elif node.op.name in _VECTORISED:
            phase[node] = after + 2 - after % 2
        ready[node] = phase.get(node, after)
    last = max(ready.values(), default=0)
    last += last % 2
    needed: dict[Node, int] = {}
    for node in reversed(nodes):
        own = phase.setdefault(node, needed.get(node, last))
        for arg in node.args:
            needed[arg] = min(needed.get(arg, last), own - own % 2)
    return [[node for node in nodes if phase[node] == number] for number in range(last + 1)]


def _row_loops(
    program: Program, start: str, stop: str, loads: list[str], wanted: Sequence[Node], ends: list[str]
) -> list[str]:
    """Loops that run `loads`, work out the `wanted` values and run `ends`, for each `i` from `start` to `stop`."""
    *early, final = _phases(program.stages[1])
    phases = [*filter(None, early), final]
    slots: dict[Node, int] = {}
    for number, nodes in enumerate(phases[:-1]):
        later = {*wanted, *uses([node for phase in phases[number + 1 :] for node in phase])}
        slots |= {node: len(slots) + j for j, node in enumerate(node for node in nodes if node in later)}
    # Unsigned indices spare the test for negative ones, which would stop vectorisation.
    if not slots:
        body = [*loads, *program.lines(final, _call, wanted), *ends]
        return [f"for i in range(np.uint64({start}), np.uint64({stop})):", *_indent(body)]
    block = min(max(SCRATCH // len(slots) // LEAST_BLOCK, 1) * LEAST_BLOCK, MOST_BLOCK)
    places = {node: f"held[{slot * block} + j]" for node, slot in slots.items()}
    loops = []
    for nodes in phases:
        results = wanted if nodes is final else [node for node in nodes if node in slots]
        read = [node for node in {**uses(nodes), **dict.fromkeys(results)} if node in slots and node not in set(nodes)]
        body = ["i = np.uint64(first + j)", *loads, *(f"{program.name(node)} = {places[node]}" for node in read)]
        body += program.lines(nodes, _call, results)
        body += ends if nodes is final else [f"{places[node]} = {program.name(node)}" for node in results]
        loops += [f"for j in range(min({stop} - first, {block})):", *_indent(body)]
    return [f"held = scratch({len(slots) * block})", f"for first in range({start}, {stop}, {block}):", *_indent(loops)]


def _additions(terms: dict[str, str]) -> list[str]:
    return [f"{total} = accumulate({total}, {term})" for total, term in terms.items()]


def _sweep_source(sweep: Sweep) -> list[str]:
    """A function for a sweep, whose loops run over the nodes of the rule."""
    program = sweep.program
    before, inside, _ = program.stages
    terms = {f"s{j}": f"WEIGHTS[i] * {program.name(output)}" for j, output in enumerate(program.outputs)}
    loads = [f"{program.name(PLACE)} = length * NODES[i]"]
    work = program.lines(before, _call, [*uses(inside), *program.outputs])
    work += _row_loops(program, "0", str(len(rule()[0])), loads, program.outputs, _additions(terms))
    body = [f"{' = '.join(terms)} = 0.0", "if length != 0:", *_indent(work)]
    return [
        "@inlined",
        f"def {sweep.name}(length, {', '.join(map(program.name, program.scalars))}):",
        *_indent([*body, f"return ({''.join(f'{total} * length, ' for total in terms)})"]),
    ]


def _module(program: Program, kinds: list[str], arguments: list[str], body: list[str]) -> str:
    sweeps = [op for op in program.ops if isinstance(op, Sweep)]
    ops = [*program.ops, *(op for sweep in sweeps for op in sweep.program.ops)]
    special = sorted({op.name for op in ops if op.home == "special"} - {*_VECTORISED})
    columns = [f"column{j}" for j in range(len(program.columns))]
    return "\n".join(
        [
            "from math import inf, nan",
            "import numpy as np",
            "from thetahat.kernels.runners.vector_math import accumulate, inlined, scipy_function, scratch, select",
            f"from thetahat.kernels.runners.vector_math import {', '.join(_VECTORISED)}",
            *(f"{name} = scipy_function({name!r})" for name in special),
            *([f"NODES, WEIGHTS = map(np.array, {[part.tolist() for part in rule()]})"] if sweeps else []),
            *(line for sweep in sweeps for line in _sweep_source(sweep)),
            f"KINDS = {kinds + ['vector'] * len(columns)}",
            f"def kernel({', '.join(arguments + columns)}):",
            *_indent(body),
            "",
        ]
    )


def _loads(program: Program) -> list[str]:
    return [f"{program.name(column)} = column{j}[i]" for j, column in enumerate(program.columns)]


def sums_source(program: Program) -> str:
    """A module whose `kernel` fills each row of `out` from that row of `scalars` and its segment of the columns."""
    before, rows, after = program.stages
    body = [f"{program.name(scalar)} = scalars[k, {j}]" for j, scalar in enumerate(program.scalars)]
    body += program.lines(before, _call, [*uses([*rows, *after]), *program.outputs])
    if terms := {program.name(total): program.name(value) for total, value in program.sums.items()}:
        body += [f"{' = '.join(terms)} = 0.0", "start, stop = starts[k], stops[k]"]
        wanted = list(program.sums.values())
        body += _row_loops(program, "start", "stop", _loads(program), wanted, _additions(terms))
    body += program.lines(after, _call, program.outputs)
    body += [f"out[k, {j}] = {program.name(output)}" for j, output in enumerate(program.outputs)]
    kinds = ["matrix", "indices", "indices", "out matrix"]
    return _module(program, kinds, ["scalars", "starts", "stops", "out"], ["for k in range(len(out)):", *_indent(body)])


def rows_source(program: Program) -> str:
    """A module whose `kernel` fills one vector for each output."""
    before, rows, _ = program.stages
    outs = [f"out{j}" for j in range(len(program.outputs))]
    stores = [f"{out}[i] = {program.name(output)}" for out, output in zip(outs, program.outputs, strict=True)]
    body = [f"{program.name(scalar)} = scalars[{j}]" for j, scalar in enumerate(program.scalars)]
    body += program.lines(before, _call, [*uses(rows), *program.outputs])
    body += _row_loops(program, "0", "len(out0)", _loads(program), program.outputs, stores)
    return _module(program, ["vector"] + ["out vector"] * len(outs), ["scalars", *outs], body)
