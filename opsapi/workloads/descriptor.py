"""What a descriptor is, and what descriptors share."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any, Literal, Protocol, TypeAlias, runtime_checkable

from opsapi.arrays import Shape, is_float
from opsapi.errors import ArgumentError, ArgumentTypeError, DescriptorError
from opsapi.quant import Arithmetic, Function, Infos, TensorInfo

__all__ = ["Descriptor"]


@runtime_checkable
class Descriptor(Protocol):
    """The parameters of a layer, as a frozen, keyword-only dataclass.

    One whose outputs may be of another type than `infer` gives says so with a class
    variable ``converts = True``. Another, ``layers``, names the Arm NN layers that it
    stands for, where that is not just its own name. One that must see the values of
    constant inputs to check them has a method ``check_constants(operands)``. One
    that sums products counts them in ``multiply_adds(*inputs)``, and one whose
    work outgrows its tensors in another way estimates that in ``steps(*inputs)``.

    Two more matter in a network: ``measures = True`` if the outputs depend on the
    inputs' shapes alone, and ``on_host = True`` if the function cannot be traced and
    must be given NumPy arrays.
    """

    def infer(self, *inputs: Any, **named: Any) -> Infos:
        """Check the inputs and describe the outputs. Parameters name the inputs."""

    def bind(self, inputs: Infos, outputs: Infos, arithmetic: Arithmetic) -> Function:
        """Do the host's work once, and return a plain function of arrays."""


@contextmanager
def blaming(descriptor: object) -> Iterator[None]:
    """Report a bad argument as the mistake of this descriptor."""
    try:
        yield
    except (ArgumentError, ArgumentTypeError) as error:
        raise DescriptorError(f"{descriptor}: {error}") from None


def fields_of(descriptor: Any) -> dict[str, Any]:
    """Return a descriptor's fields by name, without the copies that `asdict` makes."""
    return {field.name: getattr(descriptor, field.name) for field in fields(descriptor)}


def settle(descriptor: object, **values: Any) -> None:
    """Store checked, immutable forms of a frozen descriptor's fields."""
    for name, value in values.items():
        object.__setattr__(descriptor, name, value)


STEPS_OF_A_TURN = 2**14
"""The ``steps`` that each turn of a recurrence takes, however few its values."""

FusedActivation: TypeAlias = Literal["none", "relu", "relu6", "relu_n1_to_1"]
FUSED_BOUNDS: dict[str, tuple[float, float] | None] = {
    "none": None,
    "relu": (0, math.inf),
    "relu6": (0, 6),
    "relu_n1_to_1": (-1, 1),
}
"""What a descriptor's ``activation`` clamps its result to, through `quant.clamped`."""


def check_real(**tensors: TensorInfo) -> None:
    """Refuse tensors that do not stand for real values."""
    for name, info in tensors.items():
        if not (is_float(info.dtype) or info.quantized):
            raise ArgumentError(
                f"{name} must be float or quantized, but got {info.dtype} with no "
                "scale; give it one"
            )


def computed(x: TensorInfo, shape: Shape) -> TensorInfo:
    """Describe new values, of the type of ``x``. No scale can be inferred for them."""
    return TensorInfo(shape, x.dtype)


def selected(x: TensorInfo, shape: Shape, axis: int | None) -> TensorInfo:
    """Describe values within the range of ``x``, whose quantization passes through.

    ``axis`` is where a quantized axis ends up, or None if it does not survive.
    """
    if x.axis is not None and axis is None:
        return computed(x, shape)
    return replace(x, shape=shape, axis=axis, name=None)
