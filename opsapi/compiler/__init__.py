"""Compiles array API functions: trace, simplify, schedule, emit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from opsapi.arrays import Array, Spec
from opsapi.compiler import cache
from opsapi.compiler.graph import Graph
from opsapi.compiler.program import Launch, Program, Target
from opsapi.compiler.schedule import arena
from opsapi.compiler.schedule.fusion import fuse
from opsapi.compiler.schedule.ir import Buffer
from opsapi.compiler.schedule.listing import listing
from opsapi.compiler.schedule.lowering import lower
from opsapi.compiler.simplify import simplify
from opsapi.compiler.trace import trace


def compile_function(
    function: Callable[..., Sequence[Array]],
    specs: Sequence[Spec],
    constants: Mapping[int, Array],
    target: Target,
) -> Program:
    """Compile a function, or find on disk what the same computation compiled to."""
    graph = trace(function, specs, constants)
    key = cache.key(graph, target)
    program = cache.load(key)
    if program is None:
        program = compile_graph(graph, target)
        cache.save(key, program)
    return program


def compile_graph(graph: Graph, target: Target) -> Program:
    stages = lower(simplify(graph, target), target.recompute)
    kernels = [k for group in fuse(stages, target.fuses) for k in target.kernels(group)]
    operands = [
        [b for b in kernel.buffers() if b.space != "local"] for kernel in kernels
    ]
    plan = arena.plan(operands)
    arguments = len(graph.inputs) + len(graph.outputs)

    def location(buffer: Buffer) -> tuple[int, int]:
        if buffer.space in ("input", "output"):
            return buffer.detail + len(graph.inputs) * (buffer.space == "output"), 0
        return arguments + (buffer.space == "constant"), plan.offsets[buffer]

    symbols: dict[str, str] = {}  # Buffers arrive by pointer, so equal kernels are one.
    declarations: set[str] = set()
    launches = []
    for kernel, buffers in zip(kernels, operands, strict=True):
        text, declared = target.function(kernel, buffers)
        declarations |= declared
        symbol = symbols.setdefault(text, f"kernel{len(symbols)}")
        places = list(map(location, buffers))
        launches.append(Launch(symbol, kernel.task.extent, kernel.cost, places))
    functions = [text.replace("@kernel", f"@{name}") for text, name in symbols.items()]
    return Program(
        inputs=tuple(node.spec for node in graph.inputs),
        outputs=tuple(node.spec for node in graph.outputs),
        launches=tuple(launches),
        scratch_bytes=plan.scratch_bytes,
        listing=listing(kernels, plan.scratch_bytes),
        code=target.machine_code("\n".join([*sorted(declarations), *functions])),
        constants=plan.constants,
    )
