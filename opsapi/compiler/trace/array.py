"""The lazy array, and NumPy's rules for mixing types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from opsapi.arrays import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    HOST,
    TRACED,
    DType,
    Namespace,
    Shape,
    as_dtype,
    is_array,
    is_bfloat16,
    is_float,
    is_integer,
    limits,
    move,
    working_type,
)
from opsapi.arrays.libraries import module
from opsapi.compiler import graph
from opsapi.compiler.graph import Node
from opsapi.compiler.trace.effort import spend
from opsapi.errors import ArgumentError, TraceError


class Alias(NamedTuple):
    """How an array follows from another, with which NumPy would share its memory."""

    base: Tracer
    derive: Callable[[Node], Node]
    write: Callable[[Node, Node], Node] | None = None
    """Gives the base's new contents, from its old ones and the alias's new ones."""
    in_order: bool = False
    """Whether it has all of the base's elements, in the same order."""


def _method(name: str, *, swap: bool = False) -> Callable[..., Tracer]:
    def method(*args: Any, **kwargs: Any) -> Tracer:
        return getattr(module(TRACED), name)(*(args[::-1] if swap else args), **kwargs)

    return method


def _operator(name: str) -> tuple[Callable[..., Tracer], ...]:
    """Return the plain, the reflected and the in-place form of an operator."""
    plain = _method(name)

    def in_place(self: Tracer, other: Any) -> Tracer:
        result = plain(self, other)
        if self.immutable:
            return result
        if result.shape != self.shape or is_float(result.dtype) > is_float(self.dtype):
            raise TraceError(f"cannot store the result {result!r} in {self!r}")
        self.node = convert(result.node, self.dtype)
        return self

    return plain, _method(name, swap=True), in_place


class Tracer:
    """An array whose shape and type are known, and whose values come later."""

    __array_ufunc__ = None  # NumPy's operators then leave mixed arithmetic to ours.
    __hash__ = None  # type: ignore[assignment]
    device = "traced"

    def __init__(self, source: Node | Alias) -> None:
        spend()
        self._alias: Alias | None = None
        self.contiguous = True
        """Whether NumPy is sure to reshape it without a copy."""
        if isinstance(source, Node):
            self._node = source
        else:
            self._alias, base = source, source.base
            self._origin: Tracer = base._origin if base._alias else base
            self.contiguous = source.in_order and base.contiguous
            self._derive(source)
        self.shape: Shape = self._node.shape
        self.dtype: DType = self._node.dtype
        # NumPy computes scalars at rank 0, and ``+=`` makes a new one of those.
        self.immutable = not self.shape and self._alias is None

    def _derive(self, alias: Alias) -> None:
        self._node = alias.derive(alias.base.node)
        self._seen = self._origin._node

    @property
    def node(self) -> Node:
        """Its present contents. An alias catches up with the first of its bases."""
        stale, x = [], self
        while x._alias and x._seen is not x._origin._node:
            stale.append((x, x._alias))
            x = x._alias.base
        for x, alias in reversed(stale):
            x._derive(alias)
        return self._node

    @node.setter
    def node(self, contents: Node) -> None:
        x = self
        while alias := x._alias:
            if alias.write is None:
                raise TraceError(
                    "cannot assign to a broadcast array, or to a reshaped slice or "
                    "transpose; copy it first with asarray(x, copy=True)"
                )
            x, contents = alias.base, alias.write(alias.base.node, contents)
        x._node = contents

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.node.size

    @property
    def T(self) -> Tracer:
        return module(TRACED).permute_dims(self, tuple(range(self.ndim))[::-1])

    mT = property(_method("matrix_transpose"))

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Namespace:
        return module(TRACED)

    def to_device(self, device: Any, /, *, stream: Any = None) -> Tracer:
        return self

    def __len__(self) -> int:
        if not self.shape:
            raise TraceError("an array of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Any:
        return iter([self[k, ...] for k in range(len(self))])

    def __repr__(self) -> str:
        return f"<traced {self.node.spec}>"

    def known(self) -> Any:
        """Return the values, if they follow from constants alone."""
        if self.node.op != "constant":
            raise TraceError(
                f"the values of {self!r} are not known while compiling, so Python and "
                "NumPy cannot use them; use the functions of x.__array_namespace__(), "
                "and where() in place of if"
            )
        return self.node.detail

    def __bool__(self) -> bool:
        return bool(self.known())

    def __int__(self) -> int:
        return int(self.known())

    def __float__(self) -> float:
        return float(self.known())

    def __index__(self) -> int:
        return self.known().__index__()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.known(), dtype)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        # Some, such as array_equal, would swallow the error of __array__.
        if function not in (np.ndim, np.shape, np.size, np.result_type):
            self.known()
        return np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs)

    def __getattr__(self, name: str) -> NoReturn:
        raise NotInTheStandard(
            f"a traced array has no attribute {name!r}; use the array API functions "
            "of x.__array_namespace__()"
        )

    __getitem__, __setitem__ = _method("_getitem"), _method("_setitem")
    __abs__, __invert__ = _method("abs"), _method("bitwise_invert")
    __neg__, __pos__ = _method("negative"), _method("positive")
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __eq__, __ne__ = _method("equal"), _method("not_equal")  # type: ignore[assignment]
    __add__, __radd__, __iadd__ = _operator("add")
    __sub__, __rsub__, __isub__ = _operator("subtract")
    __mul__, __rmul__, __imul__ = _operator("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operator("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operator("floor_divide")
    __mod__, __rmod__, __imod__ = _operator("remainder")
    __pow__, __rpow__, __ipow__ = _operator("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operator("matmul")
    __and__, __rand__, __iand__ = _operator("bitwise_and")
    __or__, __ror__, __ior__ = _operator("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operator("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operator("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operator("bitwise_right_shift")


class NotInTheStandard(TraceError, AttributeError):
    """A traced function asked for a name that tracing does not offer."""


def is_number(x: object) -> bool:
    """Tell a Python number, which takes on the type of the arrays that it meets."""
    return isinstance(x, int | float) and not isinstance(x, np.generic)


def lift(x: Any, dtype: DType | None = None) -> Node:
    """Return the node of a traced array, or a constant copy of anything else."""
    if isinstance(x, Tracer):
        node = x.node
    else:
        values = np.array(move(x, HOST)) if is_array(x) else _from_python(x, dtype)
        node = graph.constant(values, as_dtype(values.dtype))
    return node if dtype is None else convert(node, dtype)


def _from_python(x: Any, dtype: DType | None) -> Any:
    try:
        return np.array(x, None if dtype is None or is_bfloat16(dtype) else dtype)
    except (OverflowError, ValueError) as error:
        raise ArgumentError(
            f"{x!r:.60} does not fit {dtype or 'an array'}: {error}"
        ) from None


def result_type(*operands: Any) -> DType:
    """Return the type that NumPy gives a mix of arrays, types and Python numbers."""
    numbers = [x for x in operands if is_number(x)]
    types = {
        as_dtype(x.dtype if is_array(x) else x) for x in operands if not is_number(x)
    }
    brain = set(filter(is_bfloat16, types))
    if not brain:
        return as_dtype(np.result_type(*types, *numbers))
    others = np.result_type(BOOL, *types - brain)
    return brain.pop() if others.itemsize == 1 else np.result_type(FLOAT32, others)


def promoted(*operands: Any, real: DType | None = None) -> list[Node]:
    """Bring operands to their common type; given ``real``, integers join that too."""
    operands = tuple(x if is_number(x) else Tracer(lift(x)) for x in operands)
    dtype = result_type(*operands)
    if real is not None and not is_float(dtype):
        dtype = np.result_type(dtype, real)
    return [lift(x, dtype) for x in operands]


def convert(node: Node, dtype: DType) -> Node:
    """Cast as NumPy does. A float outside an integer type saturates; NaN gives 0."""
    if node.dtype == dtype:
        return node
    if node.dtype != working_type(node.dtype):
        return convert(graph.pointwise("cast", node, dtype=FLOAT32), dtype)
    if dtype == BOOL:
        return graph.pointwise("ne", node, graph.constant(0, node.dtype))
    if dtype == FLOAT16 and node.dtype == FLOAT64:
        node = _rounded_to_odd(Tracer(node)).node
    elif dtype != working_type(dtype):
        node = convert(node, FLOAT32)
    elif is_float(node.dtype) and is_integer(dtype):
        return _saturated(Tracer(node), dtype).node
    return graph.pointwise("cast", node, dtype=dtype)


def bitcast(x: Tracer, dtype: Any) -> Tracer:
    return Tracer(graph.pointwise("bitcast", x.node, dtype=as_dtype(dtype)))


def _saturated(x: Tracer, dtype: DType) -> Tracer:
    xp = module(TRACED)
    low, high = limits(dtype)
    last = min(high, float(np.nextafter(x.dtype.type(high + 1), 0)))
    inside = xp.clip(xp.where(x != x, 0, x), low, last)
    result = Tracer(graph.pointwise("cast", inside.node, dtype=dtype))
    return result if last == high else xp.where(x > last, high, result)


def _rounded_to_odd(x: Tracer) -> Tracer:
    """Narrow to float32 in such a way that rounding further still rounds only once."""
    xp = module(TRACED)
    near = xp.astype(x, FLOAT32)
    bits = bitcast(near, "int32") - xp.astype(abs(near) > abs(x), xp.int32)
    return xp.where(near == x, near, bitcast(bits | 1, FLOAT32))
