"""Finding a tensor's value while its network is built, or what stands in the way."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

from opsapi.arrays import Shape, is_float
from opsapi.network.evaluation import bound, evaluate, needed
from opsapi.network.graph import Tensor, Undecided, Value
from opsapi.quant import TensorInfo

if TYPE_CHECKING:
    from opsapi.network.builder import Network

_LARGEST_SETTING = 64


class NeedsInputs(BaseException):
    """The network can be built only for given values of the inputs in ``args``."""


def described(net: Network, tensor: Tensor) -> Value:
    root = net._lineage()[-1]
    if not tensor.decided:
        if root.specializes and any(map(_setting, root.inputs)):
            _ask_for_settings(root, tensor)
        raise Undecided(f"the value of {tensor} depends on data")
    function_of = partial(bound, arithmetic=net.arithmetic)
    (held,) = evaluate([tensor], root._values, function_of)
    return Value(held, tensor.info) if tensor.shaped else held


def _ask_for_settings(root: Network, tensor: Tensor) -> None:
    """Raise `NeedsInputs` if a few small inputs are all that a value depends on."""
    _, leaves = needed([tensor], lambda x: x.decided or not x.shaped)
    free = [x for x in leaves if not x.decided]
    if all(x in root.inputs and _setting(x) for x in free):
        raise NeedsInputs(*map(root.inputs.index, free))


def _setting(x: Tensor) -> bool:
    return is_setting(x.shape, x.info)


def is_setting(shape: Shape, info: TensorInfo) -> bool:
    """Tell whether an input looks like a shape, an axis or a scale, and not data."""
    few = math.prod(shape) <= _LARGEST_SETTING
    return few and (len(shape) <= 1 or not (is_float(info.dtype) or info.quantized))
