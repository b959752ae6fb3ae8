"""Print a program as one fused loop for Numba. Printing needs no Numba; `cache.load` compiles."""

from thetahat.kernels.graph import Node, where
from thetahat.kernels.program import Program, uses

_VECTORISED = ("exp", "expm1", "log", "log1p", "erfcx", "i0e", "i1e")


def compilable(program: Program) -> bool:
    """Whether compiled code can call every function in the program."""
    return all(node.op.home != "python" for stage in program.stages for node in stage)


def _call(node: Node, args: list[str]) -> str:
    name = node.op.name
    if node.op is where:
        name, args = "select", [f"{args[0]} != 0", *args[1:]]
    elif node.op.home == "special" and name not in _VECTORISED:
        args = [*args, "0"]  # Cython's own trailing argument
    elif name not in _VECTORISED:
        name = f"np.{name}"
    return f"{name}({', '.join(args)})"


def _module(program: Program, kinds: list[str], arguments: list[str], body: list[str]) -> str:
    special = sorted(
        {node.op.name for stage in program.stages for node in stage if node.op.home == "special"} - {*_VECTORISED}
    )
    columns = [f"column{j}" for j in range(len(program.columns))]
    return "\n".join(
        [
            "from math import inf, nan",
            "import numpy as np",
            f"from thetahat.kernels.vector_math import accumulate, scipy_function, select, {', '.join(_VECTORISED)}",
            *(f"{name} = scipy_function({name!r})" for name in special),
            f"KINDS = {kinds + ['vector'] * len(columns)}",
            f"def kernel({', '.join(arguments + columns)}):",
            *_indent(body),
            "",
        ]
    )


def _indent(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]


def _loads(program: Program) -> list[str]:
    return [f"{program.name(column)} = column{j}[i]" for j, column in enumerate(program.columns)]


def sums_source(program: Program) -> str:
    """A module whose `kernel` fills each row of `out` from that row of `scalars` and its segment of the columns."""
    before, rows, after = program.stages
    loop = [*_loads(program), *program.lines(rows, _call, list(program.sums.values()))]
    loop += [f"{program.name(s)} = accumulate({program.name(s)}, {program.name(v)})" for s, v in program.sums.items()]
    body = [f"{program.name(scalar)} = scalars[k, {j}]" for j, scalar in enumerate(program.scalars)]
    body += program.lines(before, _call, [*uses([*rows, *after]), *program.outputs])
    if program.sums:
        body += [f"{program.name(total)} = 0.0" for total in program.sums]
        # Unsigned indices spare the test for negative ones, which would stop vectorisation.
        body += ["for i in range(np.uint64(starts[k]), np.uint64(stops[k])):", *_indent(loop)]
    body += program.lines(after, _call, program.outputs)
    body += [f"out[k, {j}] = {program.name(output)}" for j, output in enumerate(program.outputs)]
    kinds = ["matrix", "indices", "indices", "out matrix"]
    return _module(program, kinds, ["scalars", "starts", "stops", "out"], ["for k in range(len(out)):", *_indent(body)])


def rows_source(program: Program) -> str:
    """A module whose `kernel` fills one vector for each output."""
    before, rows, _ = program.stages
    outs = [f"out{j}" for j in range(len(program.outputs))]
    loop = [*_loads(program), *program.lines(rows, _call, program.outputs)]
    loop += [f"{out}[i] = {program.name(output)}" for out, output in zip(outs, program.outputs, strict=True)]
    body = [f"{program.name(scalar)} = scalars[{j}]" for j, scalar in enumerate(program.scalars)]
    body += program.lines(before, _call, [*uses(rows), *program.outputs])
    body += ["for i in range(np.uint64(len(out0))):", *_indent(loop)]
    return _module(program, ["vector"] + ["out vector"] * len(outs), ["scalars", *outs], body)
