"""One layer with its data, spelled for opsapi and for its peers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.tflite_model import Operator, Tensor
from opsapi import Constant, TensorInfo, Workload


@dataclass
class Layer:
    """``inputs`` are in the descriptor's order, or by name.

    ``torch`` takes the inputs as tensors, in order. ``onnx`` is an operator's name,
    its attributes, and its inputs.
    """

    descriptor: Any
    inputs: Sequence[Tensor] | dict[str, Tensor]
    outputs: Sequence[Tensor] | None = None
    tflite: Operator | Sequence[Operator] | None = None
    torch: Callable[..., Any] | None = None
    onnx: tuple[str, dict[str, Any], Sequence[Tensor | None]] | None = None

    @property
    def operands(self) -> list[Tensor]:
        return list(
            self.inputs.values() if isinstance(self.inputs, dict) else self.inputs
        )

    @property
    def arguments(self) -> list[Any]:
        """The arrays that ``execute`` takes. By name, list them in the same order."""
        return [np.asarray(t.array) for t in self.operands if not t.constant]

    @property
    def operators(self) -> Sequence[Operator]:
        return [self.tflite] if isinstance(self.tflite, Operator) else self.tflite or []

    def workload(self, **options: Any) -> Workload:
        inputs: Any = [
            Constant(t.array, **t.parameters) if t.constant else described(t)
            for t in self.operands
        ]
        if isinstance(self.inputs, dict):
            inputs = dict(zip(self.inputs, inputs, strict=True))
        outputs = self.outputs and list(map(described, self.outputs))
        return Workload(self.descriptor, inputs, outputs, **options)


def described(tensor: Tensor) -> TensorInfo:
    array = np.asarray(tensor.array)
    return TensorInfo(array.shape, array.dtype, **tensor.parameters)


def random_tensor(
    rng: Any, shape: Sequence[int], dtype: str, *, spread: float = 4, **options: Any
) -> Tensor:
    """Draw values, and for integers a quantization, that reach about ``spread``."""
    if np.dtype(dtype).kind not in "iu":
        return Tensor(
            np.asarray(rng.normal(0, spread / 3, shape), "f4").astype(dtype), **options
        )
    info = np.iinfo(dtype)
    codes = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
    middle = (info.min + info.max + 1) // 2
    drawn = {
        "scale": float(
            np.float32(rng.uniform(0.7, 1.4) * spread / 2 ** (info.bits - 1))
        ),
        "zero_point": middle + int(rng.integers(-40, 40)) * (info.bits == 8),
    }
    return Tensor(codes, **drawn | options)
