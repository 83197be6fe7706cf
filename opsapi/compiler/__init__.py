"""Compiles array API functions: trace, simplify, schedule, emit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from opsapi.arrays import Array, Spec
from opsapi.compiler import cache
from opsapi.compiler.graph import Graph
from opsapi.compiler.program import Launch, Program, Target
from opsapi.compiler.schedule import arena
from opsapi.compiler.schedule.fusion import fuse
from opsapi.compiler.schedule.ir import Buffer, Kernel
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


def _scheduled(graph: Graph, target: Target) -> list[list[Kernel]]:
    """Return the kernels in order: each on its own, or together if they form a loop."""
    blocks = lower(simplify(graph, target), target.recompute)
    touched = [
        {a.buffer for s in b.stages for a in (s.target, *s.loads)} for b in blocks
    ]
    public = {buffer for buffer, n in Counter(chain(*touched)).items() if n > 1}
    runs = []
    for step, stages in blocks:
        groups = fuse(stages, target.fuses, public)
        kernels = [replace(k, step=step) for g in groups for k in target.kernels(g)]
        runs += [kernels] if step else [[kernel] for kernel in kernels]
    return runs


def _operands(kernel: Kernel) -> list[Buffer]:
    return [buffer for buffer in kernel.buffers() if buffer.space != "local"]


def compile_graph(graph: Graph, target: Target) -> Program:
    runs = _scheduled(graph, target)
    kernels = list(chain(*runs))
    plan = arena.plan([list(chain(*map(_operands, run))) for run in runs])
    arguments = len(graph.inputs) + len(graph.outputs)

    def location(buffer: Buffer) -> tuple[int, int]:
        if buffer.space in ("input", "output"):
            return buffer.detail + len(graph.inputs) * (buffer.space == "output"), 0
        return arguments + (buffer.space == "constant"), plan.offsets[buffer]

    symbols: dict[str, str] = {}  # Buffers arrive by pointer, so equal kernels are one.
    declarations: set[str] = set()

    def launch(kernel: Kernel) -> Launch:
        buffers = _operands(kernel)
        text, declared = target.function(kernel, buffers)
        declarations.update(declared)
        symbol = symbols.setdefault(text, f"kernel{len(symbols)}")
        places = list(map(location, buffers))
        loop = (kernel.step.name, kernel.step.extent) if kernel.step else None
        return Launch(symbol, kernel.task.extent, kernel.cost, places, loop)

    launches = tuple(map(launch, kernels))
    functions = [text.replace("@kernel", f"@{name}") for text, name in symbols.items()]
    return Program(
        inputs=tuple(node.spec for node in graph.inputs),
        outputs=tuple(node.spec for node in graph.outputs),
        launches=launches,
        scratch_bytes=plan.scratch_bytes,
        listing=listing(kernels, plan.scratch_bytes),
        code=target.machine_code("\n".join([*sorted(declarations), *functions])),
        constants=plan.constants,
    )
