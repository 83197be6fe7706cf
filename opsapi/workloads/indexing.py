"""Descriptors of layers that gather and scatter at positions that come from data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from opsapi import ops, quant
from opsapi.arrays import Array, Resident, Shape, checks, filled, namespace
from opsapi.arrays.scattering import Combine
from opsapi.errors import ArgumentError
from opsapi.ops.indexing import FUNCTIONS, SELECTIONS
from opsapi.quant import Arithmetic, Constant, Function, Infos, Operator, TensorInfo
from opsapi.workloads.choosing import rule_for
from opsapi.workloads.descriptor import blaming, computed, selected, settle
from opsapi.workloads.forwarding import Described, Forwarding
from opsapi.workloads.movement import shapes_from

__all__ = ["Gather", "GatherElements", "GatherNd", "ScatterElements", "ScatterNd"]


class _Gathering:
    """An index that is out of range gives real zero."""

    __slots__ = ()

    def _operator(self) -> Operator:
        raise NotImplementedError

    def _indexed(self, x: TensorInfo, indices: TensorInfo) -> range:
        """Return the axes of ``x`` that the indices replace."""
        raise NotImplementedError

    def infer(self, x: TensorInfo, indices: TensorInfo) -> tuple[TensorInfo]:
        with blaming(self):
            _check_plain(indices)
            (shape,) = shapes_from(self._operator(), x, indices)
        indexed, axis = self._indexed(x, indices), x.axis
        if axis is not None and axis >= indexed.start:
            axis = None if axis in indexed else axis + len(shape) - len(x.shape)
        return (selected(x, shape, axis),)

    def check_constants(self, operands: Sequence[Any]) -> None:
        x, indices = map(_info, operands)
        _check_range(operands[1], [x.shape[k] for k in self._indexed(x, indices)])

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        rule = rule_for(arithmetic, "movement", inputs, outputs)
        operator = self._operator()
        after = None if inputs[0].axis is None else self.infer(*inputs)
        return quant.moving(operator, inputs, outputs, rule, moved=after, pads=True)


@dataclass(frozen=True, slots=True, kw_only=True)
class Gather(_Gathering):
    """`ops.gather` of the inputs ``x`` and ``indices``."""

    axis: int = 0
    batch_dims: int = 0

    def __post_init__(self) -> None:
        with blaming(self):
            count = checks.integer("batch_dims", self.batch_dims, least=0)
            settle(self, axis=checks.integer("axis", self.axis), batch_dims=count)

    def _operator(self) -> Operator:
        return partial(ops.gather, axis=self.axis, batch_dims=self.batch_dims)

    def _indexed(self, x: TensorInfo, indices: TensorInfo) -> range:
        axis = self.axis % len(x.shape)
        return range(axis, axis + 1)


@dataclass(frozen=True, slots=True, kw_only=True)
class GatherNd(_Gathering):
    """`ops.gather_nd` of the inputs ``x`` and ``indices``."""

    batch_dims: int = 0

    def __post_init__(self) -> None:
        with blaming(self):
            count = checks.integer("batch_dims", self.batch_dims, least=0)
            settle(self, batch_dims=count)

    def _operator(self) -> Operator:
        return partial(ops.gather_nd, batch_dims=self.batch_dims)

    def _indexed(self, x: TensorInfo, indices: TensorInfo) -> range:
        return range(self.batch_dims, self.batch_dims + indices.shape[-1])


@dataclass(frozen=True, slots=True, kw_only=True)
class GatherElements(_Gathering):
    """`ops.gather_elements` of the inputs ``x`` and ``indices``."""

    axis: int

    def __post_init__(self) -> None:
        with blaming(self):
            settle(self, axis=checks.integer("axis", self.axis))

    def _operator(self) -> Operator:
        return partial(ops.gather_elements, axis=self.axis)

    def _indexed(self, x: TensorInfo, indices: TensorInfo) -> range:
        axis = self.axis % len(x.shape)
        return range(axis, axis + 1)

    def infer(self, x: TensorInfo, indices: TensorInfo) -> tuple[TensorInfo]:
        # Short indices would crop per-axis scales, so none pass through.
        plain = x if x.axis is None else computed(x, x.shape)
        return _Gathering.infer(self, plain, indices)


@dataclass(frozen=True, slots=True, kw_only=True)
class ScatterElements(Forwarding):
    """`ops.scatter_elements` of the inputs ``x``, ``indices`` and ``updates``."""

    _function = ops.scatter_elements

    axis: int
    function: Combine

    def infer(
        self, x: TensorInfo, indices: TensorInfo, updates: TensorInfo
    ) -> Described:
        return self._infer(x, indices, updates)

    def check_constants(self, operands: Sequence[Any]) -> None:
        _check_range(operands[1], [_info(operands[0]).shape[self.axis]])


@dataclass(frozen=True, slots=True, kw_only=True)
class ScatterNd:
    """`ops.scatter_nd` of the inputs ``indices``, ``updates`` and, if given, ``x``.

    Without ``x`` it starts from real zeros of ``shape``. Sums and products saturate,
    except those of 64-bit integers, which wrap.
    """

    function: Combine
    shape: Shape | None = None

    def __post_init__(self) -> None:
        with blaming(self):
            checks.choice("function", self.function, FUNCTIONS)
            if self.shape is not None:
                settle(self, shape=checks.integers("shape", self.shape, least=0))

    def infer(
        self, indices: TensorInfo, updates: TensorInfo, x: TensorInfo | None = None
    ) -> tuple[TensorInfo]:
        with blaming(self):
            _check_plain(indices)
            base = self._base(updates, x)
            shapes_from(self._scatter, indices, updates, base)
        aligned = _aligned(updates, base.shape, len(indices.shape) - 1)
        passes = aligned and (x is None or aligned == replace(x, name=None))
        if aligned and passes and self.function in SELECTIONS:
            return (aligned,)
        return (computed(base, base.shape),)

    def check_constants(self, operands: Sequence[Any]) -> None:
        indices, *values = map(_info, operands)
        _check_range(operands[0], self._base(*values).shape[: indices.shape[-1]])

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        # Zeros to start from are coded as the output is.
        (indices, updates, x, *_), (output,) = (*inputs, *outputs), outputs
        infos, part = [updates, x], _aligned(output, updates.shape, indices.shape[-1])
        if self.function in SELECTIONS:
            rule = rule_for(arithmetic, "movement", infos, outputs)
            run = quant.overwriting(self._scatter, infos, outputs, rule, part=part)
        else:
            rule = rule_for(arithmetic, "scatter", infos, outputs)
            run = self._combining(indices, updates, x, output, rule)
        if self.shape is None:
            return run
        zero = Resident(quant.code_of(0, output))
        return lambda i, u: run(
            i, u, namespace(u).broadcast_to(zero.beside(u), output.shape)
        )

    def _combining(
        self,
        indices: TensorInfo,
        updates: TensorInfo,
        x: TensorInfo,
        output: TensorInfo,
        rule: quant.Rule,
    ) -> Function:
        adds, tensors = self.function != "mul", (updates, x, output)
        combine = partial(quant.combining, self._scatter, rule=rule, adds=adds)
        dense = combine([updates, x], [output])
        one_scale = all(t.quantized and t.axis is None for t in tensors)
        if not (one_scale and 0 < 2 * updates.spec.nbytes < x.spec.nbytes):
            return dense
        *picks, depth = indices.shape
        shape = math.prod(picks), math.prod(x.shape[depth:])
        *few, result = (replace(t, shape=shape) for t in tensors)
        requantize = quant.requantizer(x, output, rule)
        return _sparsely(combine(few, [result]), requantize, shape)

    def _scatter(self, indices: Array, updates: Array, x: Array) -> Array:
        return ops.scatter_nd(
            x, indices=indices, updates=updates, function=self.function
        )

    def _base(self, updates: TensorInfo, x: TensorInfo | None = None) -> TensorInfo:
        if self.shape is None and x is not None:
            return x
        if self.shape is not None and x is None:
            return computed(updates, self.shape)
        raise ArgumentError(
            "needs either an input x, after indices and updates, or the shape of the "
            "zeros to start from"
        )


def _sparsely(combine: Function, requantize: Operator, shape: Shape) -> Function:
    """Widen only the slices that a scatter touches, as the rows of a small matrix.

    A slice is combined in the row of its last update, which is the one that wins when
    the rows are written back.
    """
    numbers = Resident(np.arange(shape[0], dtype=np.int32))

    def run(indices: Array, updates: Array, x: Array) -> tuple[Array]:
        xp = namespace(indices)
        write = partial(ops.scatter_nd, indices=indices, function="update")
        order = xp.reshape(numbers.beside(indices), tuple(indices.shape[:-1]))
        last = write(filled(x.shape[: indices.shape[-1]], 0, like=order), updates=order)
        rows = xp.reshape(ops.gather_nd(last, indices, fill=shape[0]), (-1, 1))
        touched = ops.gather_nd(x, indices)
        (new,) = combine(rows, xp.reshape(updates, shape), xp.reshape(touched, shape))
        return (write(requantize(x), updates=xp.reshape(new, tuple(updates.shape))),)

    return run


def _aligned(x: TensorInfo, shape: Shape, leading: int) -> TensorInfo | None:
    """Give the quantization of ``x`` to a shape that differs in its leading axes."""
    if x.axis is None:
        return selected(x, shape, None)
    axis = x.axis + len(shape) - len(x.shape)
    return selected(x, shape, axis) if x.axis >= leading else None


def _info(operand: TensorInfo | Constant) -> TensorInfo:
    return operand.info if isinstance(operand, Constant) else operand


def _check_plain(indices: TensorInfo) -> None:
    if indices.quantized:
        raise ArgumentError(f"indices must have no scale but got {indices}")


def _check_range(indices: TensorInfo | Constant, lengths: Sequence[int]) -> None:
    """Refuse constant indices outside of axes of these lengths."""
    if not isinstance(indices, Constant) or not indices.array.size:
        return
    columns = indices.array.reshape(-1, len(lengths)).T
    for column, n in zip(columns, lengths, strict=True):
        for index in (int(np.min(column)), int(np.max(column))):
            if not -n <= index < n:
                raise ArgumentError(
                    f"the constant index {index} is outside of an axis of length {n}; "
                    f"it must be at least {-n} and under {n}"
                )
