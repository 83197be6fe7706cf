"""Which values are stored, and which are computed again wherever they are needed."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from opsapi.compiler.graph import Node, unreshaped
from opsapi.compiler.index import Index, Var, are_tangled
from opsapi.compiler.schedule.ir import Guard

_FREE = ("input", "constant", "position", "view", "pad", "cast", "bitcast")
_ALWAYS_STORED = ("store", "concat", "scatter", "carried", "scan", "scanned")
_UNSAFE_ON_PADDING = ("gather", "lookup", "quot", "rem")
"""These rely on their operands' ranges, and padding is read as arbitrary values."""
_MOST_COPIES = 64
_LONGEST_CHAIN = 2048
_MOST_COPIED_OPERATIONS = 96


class Use(NamedTuple):
    """A stage's need for one element of a node, so many ``times`` in all."""

    stage: int
    step: Var | None
    indices: tuple[Index, ...]
    times: int
    guards: tuple[Guard, ...] = ()
    reducing: bool = False


class Policy:
    """A value is stored if computing it again takes over ``recompute`` operations."""

    def __init__(self, order: Sequence[Node], recompute: int) -> None:
        self._recompute, self._costs = recompute, _costs(order)
        self._cuts = _cuts(order)
        self.gathered = {unreshaped(n.args[0]) for n in order if n.op == "gather"}

    def stores(self, node: Node, step: Var | None, uses: Collection[Use]) -> bool:
        """Decide for a node that belongs to the loop of ``step``, or to none."""
        if not uses and node not in self.gathered:
            return False
        if node.op in _ALWAYS_STORED or node in self.gathered or node in self._cuts:
            return True
        if len(uses) > _MOST_COPIES or any(are_tangled(use.indices) for use in uses):
            return True
        guarded, cost = any(use.guards for use in uses), self._costs[node]
        if node.op in _UNSAFE_ON_PADDING and guarded:
            return True
        if node.op in ("view", "pad") or cost <= 1:
            return False
        if any(use.step != step for use in uses):
            return True
        repeats = sum(use.times for use in uses) / node.size - 1
        if cost == math.inf:  # Reductions do not nest, and take no guards.
            nested = any(use.reducing for use in uses)
            return repeats > 0 or len(uses) > 1 or guarded or nested
        copied = (len(uses) - 1) * cost
        most_copied = max(self._recompute, _MOST_COPIED_OPERATIONS)
        return repeats * cost > self._recompute or copied > most_copied


def _cuts(order: Sequence[Node]) -> set[Node]:
    """Find where to cut chains of operations that would be slow to compile whole."""
    lengths: dict[Node, int] = {}
    for node in order:
        inlined = () if node.op in (*_ALWAYS_STORED, "reduce", "dot") else node.args
        before = (lengths[arg] % _LONGEST_CHAIN for arg in inlined)
        lengths[node] = 1 + max(before, default=0)
    return {node for node in order if lengths[node] == _LONGEST_CHAIN}


def _costs(order: Sequence[Node]) -> dict[Node, float]:
    """Estimate the operations that an element takes, if it is computed on demand."""
    costs: dict[Node, float] = {}
    for node in order:
        if node.op in ("reduce", "dot", *_ALWAYS_STORED):
            costs[node] = 0 if node.op in _ALWAYS_STORED else math.inf
            continue
        # An arg that is read twice over gets stored, unless it is cheap.
        args = node.args[1:] if node.op == "gather" else node.args
        inner = [costs[a] for a in set(args) if 2 * a.size > node.size or costs[a] <= 1]
        total = (node.op not in _FREE) + sum(inner)
        costs[node] = math.inf if math.inf in inner else min(total, 1e6)
    return costs
