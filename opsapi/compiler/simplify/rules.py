"""Identities that hold bit for bit, each for every input that can reach it."""

from __future__ import annotations

import math

import numpy as np

from opsapi.arrays import BOOL, FLOAT32, FLOAT64, INT32, is_float, is_integer, limits
from opsapi.compiler import graph
from opsapi.compiler.graph import Node, constant, pointwise, scalar
from opsapi.compiler.simplify.ranges import Range, Ranges
from opsapi.compiler.simplify.rewriting import Rule

_MOST_PARTS = 8
"""Of a concatenation that a rule takes apart."""


def known_value(node: Node, ranges: Ranges) -> Node | None:
    """An integer whose range is one value is that value, and so is ``x != x``."""
    if node.op == "constant":
        # A vector of equal values is a scalar.
        values = graph.compact(node)
        bits = values.view(f"u{values.itemsize}")
        return (
            constant(values[(0,) * values.ndim])
            if bits.size > 1 and bits.min() == bits.max()
            else None
        )
    if (
        node.op == "ne"
        and node.args[0] is node.args[1]
        and not ranges[node.args[0]].nan
    ):
        return constant(False)
    low, high, _ = ranges[node]
    return (
        constant(low, node.dtype) if low == high and not is_float(node.dtype) else None
    )


def constant_last(node: Node, _: Ranges) -> Node | None:
    """c + x == x + c, so that the other rules need look at one side only."""
    commutes = node.op in ("add", "mul", "min", "max", "and", "or", "xor", "eq", "ne")
    if commutes and node.args[0].op == "constant":
        return pointwise(node.op, *node.args[::-1])
    return None


def neutral_operand(node: Node, _: Ranges) -> Node | None:
    """x + 0 == x and x * 1 == x. For floats -0.0 is the zero that adds nothing."""
    if node.op not in graph.POINTWISE or len(node.args) != 2:
        return None
    value = scalar(node.args[1])
    if value is None:
        return None
    if node.op in ("mul", "div", "quot") or (node.op == "and" and node.dtype == BOOL):
        neutral = value == 1
    elif is_float(node.dtype):
        neutral = value == 0 and node.op == ("add" if np.signbit(value) else "sub")
    else:
        neutral = value == 0 and node.op in ("add", "sub", "or", "xor", "shl", "shr")
    return node.args[0] if neutral else None


def integer_offsets(node: Node, _: Ranges) -> Node | None:
    """x - c == x + -c, and (x + c) + d == x + (c + d), even where they wrap."""
    if node.op not in ("add", "sub") or not is_integer(node.dtype):
        return None
    x, c = node.args
    if c.op != "constant":
        return None
    if node.op == "sub":
        return (
            pointwise("add", x, pointwise("neg", c)) if node.dtype.kind == "i" else None
        )
    if x.op == "add" and x.args[1].op == "constant":
        return pointwise("add", x.args[0], pointwise("add", x.args[1], c))
    return None


def exact_reciprocal(node: Node, _: Ranges) -> Node | None:
    """x / 2**k == x * 2**-k."""
    if node.op != "div" or node.args[1].op != "constant":
        return None
    inverse = pointwise("div", constant(1, node.dtype), node.args[1])
    fractions = (np.frexp(graph.compact(n))[0] for n in (node.args[1], inverse))
    if all(np.all(np.abs(fraction) == 0.5) for fraction in fractions):
        return pointwise("mul", node.args[0], inverse)
    return None


def decided_choice(node: Node, ranges: Ranges) -> Node | None:
    """A selection, minimum or maximum that always goes one way."""
    if node.op in ("select", "usually"):
        test, yes, no = node.args
        if yes is no or (value := scalar(test)) is None:
            return yes if yes is no else None
        return yes if value else no
    if node.op in ("min", "max"):
        for winner, loser in (node.args, node.args[::-1]):
            low, high = (winner, loser) if node.op == "min" else (loser, winner)
            if ranges[low].high <= ranges[high].low and not ranges[loser].nan:
                return winner
    return None


def short_cast(node: Node, ranges: Ranges) -> Node | None:
    """Skip a step of a conversion that changes no value."""
    if node.op not in graph.CONVERSIONS:
        return None
    (middle,) = node.args
    if middle.dtype == node.dtype:
        return middle
    if node.op == middle.op == "bitcast":
        return pointwise("bitcast", middle.args[0], dtype=node.dtype)
    if node.op != "cast":
        return None
    if middle.op == "trunc" and is_integer(node.dtype):  # The cast truncates.
        return pointwise("cast", middle.args[0], dtype=node.dtype)
    if middle.op != "cast":
        return None
    (source,) = middle.args
    if is_float(source.dtype):
        widened = (
            is_float(middle.dtype) and middle.dtype.itemsize > source.dtype.itemsize
        )
        return source if widened and source.dtype == node.dtype else None
    low, high, _ = ranges[source]
    if middle.dtype in (FLOAT32, FLOAT64):
        exact = max(-low, high) <= 2 ** (np.finfo(middle.dtype).nmant + 1)
        exact = exact and node.dtype in (FLOAT32, FLOAT64)
    else:  # Processors convert to float from int32, so that step is kept.
        exact = is_integer(middle.dtype) and ranges[source].fits(middle.dtype)
        exact = exact and is_integer(node.dtype)
    return pointwise("cast", source, dtype=node.dtype) if exact else None


def float_through_int32(node: Node, ranges: Ranges) -> Node | None:
    """Convert between floats and integers by way of int32, where the values fit."""
    if node.op != "cast" or is_float(node.dtype) == is_float(node.args[0].dtype):
        return None
    (source,) = node.args
    if INT32 in (node.dtype, source.dtype) or not ranges[source].fits(INT32):
        return None
    return pointwise("cast", pointwise("cast", source, dtype=INT32), dtype=node.dtype)


def offset_after_widening(node: Node, ranges: Ranges) -> Node | None:
    """wide(x + c) == wide(x) + wide(c), where the sum does not wrap."""
    if node.op != "cast" or (inner := node.args[0]).op != "add":
        return None
    widens = (
        is_integer(inner.dtype) and node.dtype == INT32 and inner.dtype.itemsize < 4
    )
    if not widens or inner.args[1].op != "constant":
        return None
    x, c = (ranges[arg] for arg in inner.args)
    if not Range(x.low + c.low, x.high + c.high).fits(inner.dtype):
        return None
    return pointwise(
        "add", *(pointwise("cast", arg, dtype=INT32) for arg in inner.args)
    )


def offset_last(node: Node, _: Ranges) -> Node | None:
    """(x + c) * d == x * d + c * d, and (x + c) + y == (x + y) + c, in int32."""
    if node.op not in ("add", "mul") or node.dtype != INT32:
        return None
    for inner, other in (node.args, node.args[::-1]):
        if inner.op == "add" and (c := inner.args[1]).op == "constant":
            if (other.op == "constant") != (node.op == "mul"):
                continue
            c = pointwise("mul", c, other) if node.op == "mul" else c
            return pointwise("add", pointwise(node.op, inner.args[0], other), c)
    return None


def offset_after_reshaping(node: Node, _: Ranges) -> Node | None:
    """reshape(x + c) == reshape(x) + reshape(c), which lets integer offsets meet."""
    if node.op != "view" or (total := node.args[0]).op != "add":
        return None
    x, c = (graph.broadcast(arg, total.shape) for arg in total.args)
    if node.dtype.kind != "i" or c.op != "constant" or graph.unreshaped(node) is node:
        return None
    moved = graph.view(c, node.shape, node.detail)
    if graph.compact(moved).size > 16 * graph.compact(c).size:
        return None
    return pointwise("add", graph.view(x, node.shape, node.detail), moved)


def bound_before_narrowing(node: Node, ranges: Ranges) -> Node | None:
    """min(narrow(x), c) == narrow(min(x, c)), where a scaling can take the bound in."""
    if node.op not in ("min", "max") or node.args[1].op != "constant":
        return None
    narrow, c = node.args
    if narrow.op != "cast" or (x := narrow.args[0]).op != "scale":
        return None
    if not (
        is_integer(node.dtype)
        and node.dtype.itemsize < 4
        and ranges[x].fits(node.dtype)
    ):
        return None
    bounded = pointwise(node.op, x, pointwise("cast", c, dtype=INT32))
    return pointwise("cast", bounded, dtype=node.dtype)


def interleaved_parts(node: Node, _: Ranges) -> Node | None:
    """Concatenate short rows by padding each with the others, so vectors span them."""
    if node.op != "concat" or len(node.args) > _MOST_PARTS:
        return None
    axis, row = node.detail, math.prod(node.shape[node.detail :])
    if row * node.dtype.itemsize > 64 or row == node.size:
        return None
    indices = graph.own_indices(node.shape)
    result = constant(0, node.dtype)
    for part in node.args:
        result = graph.pad(part, node.shape, indices, result)
        indices[axis] -= part.shape[axis]
    return result


def view_of_parts(node: Node, _: Ranges) -> Node | None:
    """Slice the parts of a concatenation, if that leaves its axis alone."""
    if node.op != "view" or (whole := node.args[0]).op != "concat":
        return None
    if len(whole.args) > _MOST_PARTS or any(p.op == "concat" for p in whole.args):
        return None
    axis, own = whole.detail, graph.axes_of(node.shape)
    if len(own) != len(whole.shape) or node.size >= whole.size:
        return None
    users = [index for index in node.detail if own[axis] in index.variables]
    if (
        users != [own[axis].index]
        or node.detail[axis] != users[0]
        or node.shape[axis] != whole.shape[axis]
    ):
        return None
    views = []
    for part in whole.args:
        shape = (*node.shape[:axis], part.shape[axis], *node.shape[axis + 1 :])
        indices = list(node.detail)
        indices[axis] = graph.axes_of(shape)[axis].index
        views.append(graph.view(part, shape, indices))
    return graph.concat(views, axis)


def offset_outside_sum(node: Node, _: Ranges) -> Node | None:
    """sum(x + c) == sum(x) + n * c for integers."""
    if node.op != "reduce" or node.detail[0] != "add" or not is_integer(node.dtype):
        return None
    (terms,), axes = node.args, node.detail[1]
    if terms.op != "add" or terms.args[1].op != "constant":
        return None
    x, c = (graph.broadcast(arg, terms.shape) for arg in terms.args)
    values = graph.compact(c)
    if any(values.shape[axis] > 1 for axis in axes):
        return None
    count = constant(
        np.asarray(math.prod(terms.shape[k] for k in axes)).astype(c.dtype)
    )
    offset = pointwise("mul", constant(values), count)
    return pointwise("add", graph.reduce("add", x, axes), offset)


def narrow_sum(node: Node, ranges: Ranges) -> Node | None:
    """Sum in int32 where the result is known to fit."""
    is_sum = node.op == "dot" or (node.op == "reduce" and node.detail[0] == "add")
    if not (is_sum and is_integer(node.dtype) and node.dtype.itemsize == 8):
        return None
    if not ranges[node].fits(INT32):
        return None
    args = tuple(pointwise("cast", arg, dtype=INT32) for arg in node.args)
    return pointwise("cast", graph.rebuilt(node, args), dtype=node.dtype)


def joined_tables(node: Node, _: Ranges) -> Node | None:
    """f(table[i]) == f(table)[i], for a conversion or another table."""
    if node.op not in ("lookup", "bitcast") or node.args[-1].op != "lookup":
        return None
    table, picks = node.args[-1].args
    return graph.lookup(graph.rebuilt(node, (*node.args[:-1], table)), picks)


def plain_table(node: Node, _: Ranges) -> Node | None:
    """A table that counts up, wrapping, is an addition."""
    if node.op != "lookup" or not is_integer(node.dtype):
        return None
    table, picks = node.args
    if picks.dtype.itemsize != node.dtype.itemsize or np.any(
        np.diff(table.detail) != 1
    ):
        return None
    codes = pointwise("bitcast", picks, dtype=node.dtype)
    return pointwise("add", codes, constant(table.detail[0]))


def narrow_offset(node: Node, _: Ranges) -> Node | None:
    """narrow(wide(x) + c) == x + narrow(c), wrapping."""
    if node.op != "cast" or (total := node.args[0]).op != "add":
        return None
    wide, c = total.args
    if wide.op != "cast" or c.op != "constant":
        return None
    (x,) = wide.args
    integers = all(is_integer(n.dtype) for n in (x, wide, node))
    if not (integers and x.dtype.itemsize <= node.dtype.itemsize < wide.dtype.itemsize):
        return None
    return pointwise("add", *(pointwise("cast", n, dtype=node.dtype) for n in (x, c)))


def saturating_cast(node: Node, ranges: Ranges) -> Node | None:
    """Narrow with saturation, as processors do best. It hides casts, so goes last."""
    if node.op != "cast" or not is_integer(node.dtype) or node.dtype.itemsize > 2:
        return None
    (x,) = node.args
    if x.dtype != INT32 or not ranges[x].fits(node.dtype):
        return None
    # Drop the clamps that saturation implies, also from under an offset.
    inner, offset = x.args if x.op == "add" else (x, constant(0, INT32))
    shift = scalar(offset)
    ends = dict(zip(("max", "min"), limits(node.dtype), strict=True))
    while shift is not None and inner.op in ends:
        low, high, _ = ranges[inner.args[0]]
        wraps = not Range(low + int(shift), high + int(shift)).fits(INT32)
        if wraps or scalar(inner.args[1]) != ends[inner.op] - int(shift):
            break
        inner = inner.args[0]
        x = pointwise("add", inner, offset) if shift else inner
    # Any others then take fewer instructions after it.
    clamps = []
    while x.op in ends and (bound := scalar(x.args[1])) is not None:
        if not Range(bound, bound).fits(node.dtype):
            break
        clamps.append((x.op, bound))
        x = x.args[0]
    result = pointwise("saturate", x, dtype=node.dtype)
    for op, bound in reversed(clamps):
        if bound != ends[op]:
            result = pointwise(op, result, constant(bound, node.dtype))
    return result


RULES: list[Rule] = [
    known_value,
    constant_last,
    neutral_operand,
    integer_offsets,
    exact_reciprocal,
    decided_choice,
    short_cast,
    float_through_int32,
    offset_after_widening,
    interleaved_parts,
    view_of_parts,
    offset_outside_sum,
    narrow_sum,
    joined_tables,
    plain_table,
    offset_last,
    offset_after_reshaping,
    bound_before_narrowing,
]
LAST_RULES: list[Rule] = [narrow_offset, saturating_cast]
