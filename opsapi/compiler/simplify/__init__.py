"""Rewriting a graph into a cheaper one that gives the same bits."""

from __future__ import annotations

from typing import Protocol

from opsapi.compiler.graph import Graph
from opsapi.compiler.simplify.halves import expand_halves
from opsapi.compiler.simplify.rewriting import rewrite
from opsapi.compiler.simplify.rules import RULES, saturating_cast
from opsapi.compiler.simplify.speculation import expand_rounding
from opsapi.compiler.simplify.tabulation import Tabulator


class Abilities(Protocol):
    """What simplification needs to know of a target."""

    @property
    def converts_float16(self) -> bool: ...

    @property
    def fast_byte_tables(self) -> bool: ...


def simplify(graph: Graph, target: Abilities) -> Graph:
    """Fold constants, share subexpressions, and use what ranges and tables prove."""
    # Tables come first, since the rules do away with the bytes between two steps.
    graph = rewrite(graph, [Tabulator(target.fast_byte_tables)])
    graph = rewrite(graph, [expand_rounding])
    graph = rewrite(graph, RULES)
    graph = rewrite(graph, [expand_halves(target.converts_float16), *RULES])
    return rewrite(graph, [saturating_cast])
