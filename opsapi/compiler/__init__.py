"""Compiles array API functions: trace, simplify, schedule, emit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache as once
from itertools import chain

import numpy as np

from opsapi.arrays import Array, Spec
from opsapi.compiler import cache
from opsapi.compiler.graph import Graph
from opsapi.compiler.linking import link
from opsapi.compiler.program import Program, Target
from opsapi.compiler.schedule.fusion import fuse
from opsapi.compiler.schedule.lowering import lower
from opsapi.compiler.simplify import simplify
from opsapi.compiler.trace import trace
from opsapi.forking import importing


def compile_function(
    function: Callable[..., Sequence[Array]],
    specs: Sequence[Spec],
    constants: Mapping[int, Array],
    target: Target,
) -> Program:
    """Compile a function, or find on disk what the same computation compiled to.

    A function with a string ``identity``, which must cover all that it computes and its
    constants, is found without being called.
    """
    graph = once(lambda: trace(function, specs, constants))
    if identity := getattr(function, "identity", None):
        key = cache.name_for(identity, specs, target, np.__version__)
    else:
        key = cache.key(graph(), target)
    program = cache.load(key)
    if program is None:
        program = compile_graph(graph(), target)
        cache.save(key, program)
    return program


def compile_graph(graph: Graph, target: Target) -> Program:
    with importing:
        import numpy.ma  # noqa: F401 (np.unique would, where a fork does not wait.)
    blocks = lower(simplify(graph, target), target.recompute)
    touched = [
        {a.buffer for s in b.stages for a in (s.target, *s.loads)} for b in blocks
    ]
    public = {buffer for buffer, n in Counter(chain(*touched)).items() if n > 1}
    kernels = [
        replace(kernel, step=step)
        for step, stages in blocks
        for group in fuse(stages, target.fuses, public)
        for kernel in target.kernels(group)
    ]
    return link(graph, target.joined(kernels), target)
