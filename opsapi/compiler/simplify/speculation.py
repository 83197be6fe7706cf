"""Rounding a quotient to a byte, mostly without dividing.

``x * (1 / d)`` is not ``x / d``, but the two round alike unless they are very near a
tie. So the product is used, with a test for that, and a vector that fails the test
is computed again in full.
"""

from __future__ import annotations

import numpy as np

from opsapi.arrays import FLOAT32, INT32, limits, to_integer
from opsapi.compiler import graph
from opsapi.compiler.graph import Node
from opsapi.compiler.simplify.ranges import Ranges
from opsapi.compiler.trace.array import Tracer, bitcast
from opsapi.compiler.trace.elementwise import apply, cast, clip

_LEAST_SIZE = 1024

# From 512 to 1024, a float32 is a fixed-point number with 14 bits of fraction.
_ORIGIN, _FRACTION_BITS = 640, 14
# Wherever the result does not saturate, the quotient is at most 256 in size. In units
# of the last bit, rounding 1 / d then costs 1/4, the product and the true quotient
# 1/4 each, and the sum 1/2. A margin of 2 covers that.
_MARGIN = 2


def expand_rounding(node: Node, _: Ranges) -> Node | None:
    """Spell out the nodes of `arrays.to_integer`."""
    if node.op not in graph.ROUNDINGS:
        return None
    x, offset = map(Tracer, node.args)
    exact = to_integer.portable(
        x, offset, dtype=node.dtype, ties=graph.ROUNDINGS[node.op]
    )
    if node.size < _LEAST_SIZE or not _is_slow_division(x.node):
        return exact.node
    dividend, divisor = map(Tracer, x.node.args)
    start = cast(offset, FLOAT32) + (_ORIGIN + 0.5 + _MARGIN * 2.0**-_FRACTION_BITS)
    fixed = apply("muladd", dividend, 1 / divisor, start)
    bits, origin = bitcast(fixed, INT32), np.float32(_ORIGIN).view(INT32)
    # It is clear of a tie if its fraction is at least twice the margin. NaN is not.
    clear = bitcast(bits & ~(2**_FRACTION_BITS - 2 * _MARGIN), FLOAT32) < fixed
    guess = clip((bits - origin) >> _FRACTION_BITS, *limits(node.dtype))
    return graph.pointwise(
        "usually", clear.node, cast(guess, node.dtype).node, exact.node
    )


def _is_slow_division(node: Node) -> bool:
    if node.op != "div" or node.dtype != FLOAT32 or node.args[1].op != "constant":
        return False
    fraction, exponent = np.frexp(graph.compact(node.args[1]))
    ordinary = np.all((fraction >= 0.5) & (fraction < 1) & (np.abs(exponent) < 120))
    return bool(ordinary and np.any(fraction != 0.5))
