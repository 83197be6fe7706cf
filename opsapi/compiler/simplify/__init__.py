"""Rewriting a graph into a cheaper one that gives the same bits."""

from __future__ import annotations

from opsapi.compiler.graph import Graph
from opsapi.compiler.simplify import scaling, staging
from opsapi.compiler.simplify.abilities import Abilities
from opsapi.compiler.simplify.halves import expand_halves
from opsapi.compiler.simplify.ranges import Ranges
from opsapi.compiler.simplify.rebasing import Rebaser
from opsapi.compiler.simplify.rewriting import rewrite
from opsapi.compiler.simplify.rules import LAST_RULES, RULES
from opsapi.compiler.simplify.speculation import expand_rounding
from opsapi.compiler.simplify.tabulation import Tabulator


def simplify(graph: Graph, target: Abilities) -> Graph:
    """Fold constants, share subexpressions, and use what ranges and tables prove."""
    ranges = Ranges()
    if target.multipliers:
        graph = staging.staged(rewrite(graph, [Rebaser(target.multipliers)], ranges))
    for rules in (
        # Tables come first, since the rules do away with the bytes between two steps.
        [Tabulator(target.fast_byte_tables)],
        [expand_rounding, staging.converted],
        [*RULES, scaling.absorbed],
        [
            expand_halves(target.converts_float16),
            scaling.expanding(target.fuses_floats),
            *RULES,
        ],
        LAST_RULES,
    ):
        graph = rewrite(graph, rules, ranges)
    return graph
