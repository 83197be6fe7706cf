"""The graph that tracing records: typed nodes, of a small closed set of operations.

=========  ============  =========================================================
op         args          detail
=========  ============  =========================================================
input                    its position among the arguments
constant                 its values
position                 an `Index` of the node's own axes
view       source        an `Index` into each axis of the source
pad        source, fill  the same, and ``fill`` is read where one is out of range
store      source, fill  a `Storage`
concat     parts         the axis
gather     source, picks the axis of the source along which ``picks`` index
lookup     table, picks  (the table is a constant vector)
reduce     source        the `POINTWISE` op that combines, and the axes, kept as 1
dot        a, b          the axes to sum the broadcast product over, kept as 1
scatter    source, rows, wanted, updates: the `POINTWISE` op that combines, or None
scan       starts, next states, results: the step's `Var`, and the number of states
carried                  the step, and which state: both copies of it, in the body
scanned    scan          which state's copies, or stacked result, after the loop
POINTWISE  operands      (they broadcast, and share one type)
=========  ============  =========================================================

A view in the body of a scan may also index by its step. The constructors fold
constants, so no other node is empty.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opsapi.arrays import (
    BOOL,
    FLOAT64,
    INT64,
    DType,
    Shape,
    Spec,
    checks,
    limits,
    quietly,
)
from opsapi.arrays.rounding import TIES, Ties, to_integer
from opsapi.arrays.scaling import Scaling, scaled
from opsapi.compiler.index import Index, Var, flatten, unflatten, variables
from opsapi.errors import ArgumentError, TraceError
from opsapi.limits import extent


def _scale(x: Any, *line: Any) -> Any:
    *parts, zero, low, high = line
    return np.clip(scaled(x, by=Scaling(*parts)).astype(INT64) + zero, low, high)


POINTWISE: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "muladd": lambda a, b, c: a * b + c,  # The one operation that may be fused.
    "fma": lambda a, b, c: a.astype(FLOAT64) * b + c,  # Rounded once.
    "high": lambda a, b, c: (a.astype(INT64) * b + c) >> 32,  # Of int32, int32, int64.
    "scale": _scale,  # See `simplify.scaling.Line`.
    "quot": lambda a, b: (a - np.fmod(a, b)) // b,  # Toward zero; b is not 0 or -1.
    "rem": np.fmod,
    "neg": np.negative,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
    "ldexp": lambda x, k: np.ldexp(x, k.astype(int)),  # k is whole; see the emitter.
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rint": np.rint,
    "copysign": np.copysign,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,  # Shifts are by less than the width.
    "shr": np.right_shift,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "select": np.where,
    "usually": np.where,  # The last arg is always right, but costs more.
    "cast": lambda x, dtype: x.astype(dtype),  # A float must fit an integer type.
    "saturate": lambda x, dtype: np.clip(x, *limits(dtype)).astype(dtype),  # Of int32.
    "bitcast": lambda x, dtype: x.view(dtype),
}
COMPARISONS = ("lt", "le", "eq", "ne")
ROUNDINGS: dict[str, Ties] = {f"to_integer_{ties}": ties for ties in TIES}
POINTWISE |= {op: partial(to_integer, ties=ties) for op, ties in ROUNDINGS.items()}
CONVERSIONS = ("cast", "saturate", "bitcast")


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    op: str
    shape: Shape
    dtype: DType
    args: tuple[Node, ...] = ()
    detail: Any = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"<{self.op} {self.spec}>"


@dataclass(frozen=True, slots=True)
class Graph:
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]


def axes_of(shape: Shape) -> tuple[Var, ...]:
    """Return the variables in which a node of this shape writes its indices."""
    return variables("i", shape)


def own_indices(shape: Shape) -> list[Index]:
    return [axis.index for axis in axes_of(shape)]


def constant(values: Any, dtype: DType | None = None) -> Node:
    """Make a node of values, which nothing may change afterwards."""
    array = np.asarray(values, dtype)
    return Node("constant", array.shape, array.dtype, detail=array)


def full(shape: Shape, value: Any, dtype: DType) -> Node:
    return broadcast(constant(value, dtype), shape)


def _spread(values: Any, shape: Shape) -> Node:
    if extent(shape) * values.itemsize >= 2**63:
        raise ArgumentError(f"no array has shape {shape}: the limit is 2**63 bytes")
    return constant(np.broadcast_to(values, shape))


def compact(node: Node) -> Any:
    """Return a constant's values, with length 1 along the axes it was broadcast on."""
    values = node.detail
    return values[(*(slice(None if step else 1) for step in values.strides), ...)]


def scalar(node: Node) -> Any:
    """Return the one value that a node has everywhere, or None."""
    if node.op != "constant" or (values := compact(node)).size != 1:
        return None
    return values.ravel()[0]


def identity(op: str, dtype: DType) -> Any:
    """Return the value that a reduction starts from."""
    low, high = limits(dtype)
    return dtype.type({"add": 0, "mul": 1, "max": low, "min": high}[op])


@quietly
def evaluate(op: str, dtype: DType, *operands: Any) -> Any:
    typed = {"dtype": dtype} if op in CONVERSIONS or op in ROUNDINGS else {}
    return np.asarray(POINTWISE[op](*operands, **typed), dtype)


def pointwise(op: str, *args: Node, dtype: DType | None = None) -> Node:
    dtype = dtype or (BOOL if op in COMPARISONS else args[-1].dtype)
    shape = checks.broadcast(*(arg.shape for arg in args))
    if 0 in shape:
        return full(shape, 0, dtype)
    if all(arg.op == "constant" for arg in args):
        return broadcast(constant(evaluate(op, dtype, *map(compact, args))), shape)
    return Node(op, shape, dtype, args)


def position(shape: Shape, index: Index) -> Node:
    if 0 in shape or not index.terms:
        return full(shape, index.offset, INT64)
    return Node("position", shape, INT64, detail=index)


def _steps_in(shape: Shape, indices: Sequence[Index]) -> set[Var]:
    return {var for index in indices for var in index.variables} - set(axes_of(shape))


def steps(order: Sequence[Node]) -> dict[Node, Var | None]:
    """Find the scan, if any, in whose body each node of a postorder is computed."""
    found: dict[Node, Var | None] = {}
    for node in order:
        inside = {found[arg] for arg in node.args} - {None}
        if node.op == "view":
            inside |= _steps_in(node.shape, node.detail)
        elif node.op == "scan" and inside <= {node.detail[0]}:
            inside = set()
        if len(inside) > 1:
            raise TraceError("a scan inside another cannot be compiled")
        found[node] = inside.pop() if inside else None
    return found


def view(source: Node, shape: Shape, indices: Sequence[Index]) -> Node:
    own = own_indices(shape)
    if shape == source.shape and list(indices) == own:
        return source
    if 0 in shape:
        return full(shape, 0, source.dtype)
    if (value := scalar(source)) is not None:
        return full(shape, value, source.dtype)
    if source.op == "constant" and not _steps_in(shape, indices):
        grid = dict(zip(axes_of(shape), np.indices(shape, sparse=True), strict=True))
        values = compact(source)
        picks = tuple(
            i.evaluate(grid) for i in broadcast_indices(indices, values.shape)
        )
        return broadcast(constant(values[picks]), shape)
    return Node("view", shape, source.dtype, (source,), tuple(indices))


def broadcast_indices(indices: Sequence[Index], shape: Shape) -> tuple[Index, ...]:
    """Return the element of an operand of this shape that a result's element reads."""
    pairs = zip(indices[len(indices) - len(shape) :], shape, strict=True)
    return tuple(index if extent != 1 else Index() for index, extent in pairs)


def broadcast(source: Node, shape: Shape) -> Node:
    if source.shape == shape:
        return source
    if source.op == "constant":
        return _spread(source.detail, shape)
    own = own_indices(shape)
    return view(source, shape, broadcast_indices(own, source.shape))


def reshape(source: Node, shape: Shape) -> Node:
    if source.op == "constant" and scalar(source) is None:
        return constant(source.detail.reshape(shape))
    if source.shape == shape:
        return source
    flat = flatten(own_indices(shape), shape)
    return view(source, shape, unflatten(flat, source.shape))


def permuted(source: Node, order: Sequence[int]) -> Node:
    """Make the axes of the result those of the source, in this order."""
    shape = tuple(source.shape[axis] for axis in order)
    own = dict(zip(order, axes_of(shape), strict=True))
    return view(source, shape, [own[axis].index for axis in range(len(shape))])


def unreshaped(node: Node) -> Node:
    """Return the node that has the same elements in the same order, and is no view."""
    while node.op == "view" and node.size == node.args[0].size:
        own = flatten(own_indices(node.shape), node.shape)
        if flatten(node.detail, node.args[0].shape) != own:
            break
        node = node.args[0]
    return node


def pad(source: Node, shape: Shape, indices: Sequence[Index], fill: Node) -> Node:
    """Read ``source`` at ``indices``, and ``fill``, which broadcasts, outside."""
    ranges = [(*i.bounds, n) for i, n in zip(indices, source.shape, strict=True)]
    if not source.size or 0 in shape or any(hi < 0 or lo >= n for lo, hi, n in ranges):
        return broadcast(fill, shape)
    if all(low >= 0 and high < n for low, high, n in ranges):
        return view(source, shape, indices)
    if source.op == "constant" and scalar(fill) is not None:
        after = [max(high + 1 - n, 0) for _, high, n in ranges]
        before = [max(-low, 0) for low, _, _ in ranges]
        widths = list(zip(before, after, strict=True))
        padded = constant(np.pad(source.detail, widths, constant_values=scalar(fill)))
        return view(
            padded, shape, [i + n for i, n in zip(indices, before, strict=True)]
        )
    return Node("pad", shape, source.dtype, (source, fill), tuple(indices))


class Storage(NamedTuple):
    """The cells before and after each axis, and what is added to every value."""

    widths: tuple[tuple[int, int], ...]
    shift: int

    @property
    def padded(self) -> bool:
        return any(map(any, self.widths))


def store(source: Node, storage: Storage, fill: Node) -> Node:
    """Keep values in memory, in the type of ``fill``, with a halo of that."""
    sides = zip(source.shape, storage.widths, strict=True)
    shape = tuple(n + sum(ends) for n, ends in sides)
    return Node("store", shape, fill.dtype, (source, fill), storage)


def concat(parts: Sequence[Node], axis: int) -> Node:
    if all(part.op == "constant" for part in parts):
        return constant(np.concatenate([part.detail for part in parts], axis))
    parts = [part for part in parts if part.size]
    if len(parts) == 1:
        return parts[0]
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return Node("concat", tuple(shape), parts[0].dtype, tuple(parts), axis)


def gather(source: Node, picks: Node, axis: int) -> Node:
    """Index one axis by ``picks``, which are in range. The other axes broadcast."""
    others = (*source.shape[:axis], 1, *source.shape[axis + 1 :])
    shape = checks.broadcast(others, picks.shape)
    if 0 in shape:
        return full(shape, 0, source.dtype)
    if source.op == picks.op == "constant":
        return constant(np.take_along_axis(source.detail, picks.detail, axis))
    return Node("gather", shape, source.dtype, (source, picks), axis)


def lookup(table: Node, picks: Node) -> Node:
    """Index a constant vector by ``picks``, which are in range."""
    if picks.op == "constant":
        return constant(table.detail[picks.detail])
    return Node("lookup", picks.shape, table.dtype, (table, picks))


@quietly
def reduce(op: str, source: Node, axes: Sequence[int]) -> Node:
    axes = tuple(sorted(axis for axis in axes if source.shape[axis] != 1))
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(source.shape))
    if not axes:
        return source
    if not source.size:
        return full(shape, identity(op, source.dtype), source.dtype)
    if source.op == "constant":
        combine: Any = POINTWISE[op]
        return constant(
            combine.reduce(source.detail, axes, source.dtype, keepdims=True)
        )
    return Node("reduce", shape, source.dtype, (source,), (op, axes))


def dot(a: Node, b: Node, axes: Sequence[int]) -> Node:
    product = checks.broadcast(a.shape, b.shape)
    axes = tuple(sorted(axis for axis in axes if product[axis] != 1))
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(product))
    if not axes or 0 in product:
        return reduce("add", pointwise("mul", a, b), axes)
    if a.op == b.op == "constant":
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        every = list(range(len(shape)))
        # NumPy would take a repeated factor out of the sum, and lose inf - inf.
        left, right = (np.ascontiguousarray(side.detail) for side in (a, b))
        return constant(np.einsum(left, every, right, every, kept).reshape(shape))
    return Node("dot", shape, a.dtype, (a, b), axes)


def rebuilt(node: Node, args: tuple[Node, ...]) -> Node:
    """Apply a node's operation to other args of the same shapes, folding constants."""
    if args == node.args:
        return node
    if node.op in POINTWISE:
        return pointwise(node.op, *args, dtype=node.dtype)
    match node.op:
        case "view":
            return view(args[0], node.shape, node.detail)
        case "pad":
            return pad(args[0], node.shape, node.detail, args[1])
        case "concat":
            return concat(args, node.detail)
        case "gather":
            return gather(args[0], args[1], node.detail)
        case "lookup":
            return lookup(*args)
        case "reduce":
            return reduce(node.detail[0], args[0], node.detail[1])
        case "dot":
            return dot(args[0], args[1], node.detail)
    return replace(node, args=args)
