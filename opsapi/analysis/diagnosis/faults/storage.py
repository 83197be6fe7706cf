"""Memory that is read or written in another order, or with another sign."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opsapi.analysis.diagnosis.faults.fault import Fault
from opsapi.analysis.diagnosis.setups import Setup, feeding, followed
from opsapi.arrays import Array, is_integer
from opsapi.quant import Function

Move = Callable[[Array], Array]


@dataclass(frozen=True)
class View:
    """A way to store a tensor, and the way back. Both keep its shape."""

    cause: str
    text: str
    stored: Move
    read: Move


def _stored_in(order: tuple[int, ...], x: Array) -> Array:
    return x.transpose(order).reshape(x.shape) if x.ndim == len(order) else x


def _read_in(order: tuple[int, ...], x: Array) -> Array:
    if x.ndim != len(order):
        return x
    return x.reshape([x.shape[axis] for axis in order]).transpose(np.argsort(order))


def _ordered(text: str, *order: int) -> View:
    return View("layout", text, partial(_stored_in, order), partial(_read_in, order))


def other_sign(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the type of the same width that is unsigned if this is signed, or back."""
    if not is_integer(dtype) or dtype.itemsize > 2:
        return dtype
    return np.dtype(f"{'u' if dtype.kind == 'i' else 'i'}{dtype.itemsize}")


def _recast(x: Array) -> Array:
    return x.astype(other_sign(x.dtype))


def _top_bit_flipped(x: Array) -> Array:
    bytes_ = is_integer(x.dtype) and x.dtype.itemsize == 1
    return (x.astype(np.int16) + 128).astype(x.dtype) if bytes_ else x


def _rebased(x: Array) -> Array:
    return _recast(_top_bit_flipped(x)) if x.dtype.itemsize == 1 else x


def _colours_swapped(x: Array) -> Array:
    colours = [axis for axis in (3, 1) if x.ndim == 4 and x.shape[axis] == 3]
    return np.flip(x, tuple(colours[:1]))


ORDERS = (
    _ordered("with the last axis second (NCHW for NHWC)", 0, 3, 1, 2),
    _ordered("with the second axis last (NHWC for NCHW)", 0, 2, 3, 1),
    _ordered("with the second and third axes swapped (W before H)", 0, 2, 1, 3),
    _ordered("with its last two axes swapped", 0, 2, 1),
)
RECAST = View("signedness", "with the same bits, but the other sign", _recast, _recast)
VIEWS = (
    RECAST,
    View("signedness", "128 apart, as uint8 for int8 or back", _rebased, _rebased),
    View("signedness", "with the top bit flipped", _top_bit_flipped, _top_bit_flipped),
    *ORDERS,
)
"""Ways in which a board may hold all of its tensors."""

_WEIGHT_ORDERS = (
    _ordered("transposed", 1, 0),
    _ordered("with the last axis second (OIHW for OHWI)", 0, 3, 1, 2),
    _ordered("with the second axis last (OHWI for OIHW)", 0, 2, 3, 1),
    _ordered("with the first axis last (HWIO for OHWI)", 1, 2, 3, 0),
    _ordered("with the second and third axes swapped (W before H)", 0, 2, 1, 3),
)


def _moves(move: Move, shape: tuple[int, ...]) -> bool:
    places = np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape)
    return not np.array_equal(move(places), places)


def _reading(position: int, move: Move, setup: Setup) -> Function | None:
    if position and not setup.product:
        return None
    moves = _moves(move, setup.inputs[position].shape)
    return feeding(setup.bind(), position, move) if moves else None


def _writing(move: Move, setup: Setup) -> Function | None:
    return (
        followed(setup.bind(), move) if _moves(move, setup.outputs[0].shape) else None
    )


def _misread(position: int, of_weights: bool, setup: Setup) -> Function | None:
    if position and of_weights != bool(setup.product):
        return None
    if not setup.rules or position >= len(setup.inputs):
        return None
    x = setup.inputs[position]
    if not x or other_sign(x.dtype) == x.dtype or "movement" in setup.rules:
        return None
    changed = setup.with_input(position, dtype=other_sign(x.dtype), bits=None)
    function = feeding(changed.bind(), position, _recast)
    return followed(function, lambda y: y.astype(setup.outputs[0].dtype))


def _misread_with_zero_point(setup: Setup) -> Function | None:
    x = setup.inputs[0]
    if not (x.quantized and isinstance(x.zero_point, int)):
        return None
    point = _recast(np.array(x.zero_point, x.dtype)).item()
    if point == x.zero_point:
        return None
    return _misread(0, False, setup.with_input(0, zero_point=point))


def _resigned(move: Move, setup: Setup) -> Function | None:
    dtype = setup.outputs[0].dtype
    return None if other_sign(dtype) == dtype else followed(setup.bind(), move)


def _of_images(move: Move, setup: Setup) -> Function | None:
    is_copy = setup.inputs == setup.outputs
    return _writing(move, setup) if is_copy else None


FAULTS = [
    *(
        Fault(
            "signedness",
            f"reads its {name} as unsigned where it is signed, or the reverse",
            partial(_misread, position, name == "weights"),
        )
        for position, name in ((0, "input"), (1, "weights"), (1, "second input"))
    ),
    Fault(
        "signedness",
        "reads both its input and that zero point with the other sign",
        _misread_with_zero_point,
        rare=True,
    ),
    *(
        Fault(
            view.cause,
            f"gives its result {view.text}",
            partial(_writing if view in ORDERS else _resigned, view.stored),
            rare=view is not ORDERS[0],
            of_inputs=True,
        )
        for view in VIEWS
    ),
    *(
        Fault(
            "layout",
            f"reads its input as if stored {view.text}",
            partial(_reading, 0, view.read),
            rare=view is not ORDERS[0],
        )
        for view in ORDERS
    ),
    *(
        Fault("layout", text.format(view.text), partial(_reading, 1, move), rare=True)
        for view in _WEIGHT_ORDERS
        for text, move in (
            ("reads its weights as if stored {}", view.read),
            ("was given its weights {}", view.stored),
        )
    ),
    Fault(
        "layout",
        "has the colours in reverse (BGR for RGB)",
        partial(_of_images, _colours_swapped),
        of_inputs=True,
    ),
]
