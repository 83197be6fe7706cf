"""ONNX's standard backend interface, over `opsapi.load`.

As with other runtimes, the module itself is the backend: ``prepare``, ``run_model``,
``run_node``, ``is_compatible`` and ``supports_device``.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import opsapi
from opsapi.arrays import Array, is_array
from opsapi.errors import ArgumentError, ArgumentTypeError, OpsapiError

__all__ = [
    "Backend",
    "PreparedModel",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

_BACKENDS = {"CPU": "cpu", "CUDA": "cuda", "CUDA:0": "cuda", "CPU:0": "cpu"}
_TEST_OPTIONS = ("rtol", "atol")  # ONNX's test runner hands these on.


class PreparedModel(base.BackendRep):
    """A loaded `opsapi.Model`, as ``model``."""

    def __init__(self, model: opsapi.Model, output_names: Sequence[str]) -> None:
        self.model = model
        self._results = base.namedtupledict("Outputs", output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Array, ...]:
        """Take an array, a sequence or a dict by name; results go by either too."""
        if kwargs:
            raise ArgumentError(
                f"run takes no {', '.join(kwargs)}; prepare has options"
            )
        names = [str(info.name) for info in self.model.inputs]
        if isinstance(inputs, Mapping):
            names += [name for name in inputs if name in self.model.optional_inputs]
        return self._results(*self.model.execute(_by_name(inputs, names)))


class Backend(base.Backend):
    """The device "CPU" is the backend "cpu", and "CUDA" is "cuda".

    Other keywords are those of `opsapi.load`, where ``backend`` overrides the device.
    """

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return _BACKENDS.get(device) in opsapi.available_backends()

    @classmethod
    def is_compatible(
        cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any
    ) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except OpsapiError:
            return False
        return True

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any
    ) -> PreparedModel:
        if not isinstance(model, onnx.ModelProto):
            raise ArgumentTypeError(
                f"prepare needs a ModelProto but got {type(model).__name__}; "
                "opsapi.load opens files"
            )
        if device not in _BACKENDS:
            raise ArgumentError(f"device must be 'CPU' or 'CUDA' but got {device!r}")
        options = {k: v for k, v in kwargs.items() if k not in _TEST_OPTIONS}
        options.setdefault("backend", _BACKENDS[device])
        loaded = opsapi.load(model.SerializeToString(), **options)
        return PreparedModel(loaded, [y.name for y in model.graph.output])

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Array, ...]:
        """Run one node at ``opset_version``, by default the newest.

        Its outputs are inferred, so it has no use for ``outputs_info``.
        """
        names = [name for name in node.input if name]
        feeds = _by_name(inputs, names)
        opset = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        graph = onnx.helper.make_graph(
            [node], "node", [_described(*item) for item in feeds.items()], outputs
        )
        versions = {node.domain: 1, "": opset}
        opsets = [onnx.helper.make_opsetid(*item) for item in versions.items()]
        model = onnx.helper.make_model(graph, opset_imports=opsets)
        return cls.run_model(model, feeds, device, **kwargs)


def _described(name: str, x: Array) -> onnx.ValueInfoProto:
    kind = onnx.helper.np_dtype_to_tensor_dtype(opsapi.arrays.dtype_of(x))
    return onnx.helper.make_tensor_value_info(name, kind, tuple(x.shape))


def _by_name(inputs: Any, names: Sequence[str]) -> dict[str, Array]:
    if isinstance(inputs, Mapping):
        if set(inputs) != set(names):
            raise ArgumentError(f"needs the inputs {names} but got {list(inputs)}")
        inputs = [inputs[name] for name in names]
    given = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if len(given) != len(names):
        raise ArgumentError(f"needs the inputs {names} but got {len(given)} value(s)")
    return dict(zip(names, map(_array, given), strict=True))


def _array(x: Any) -> Array:
    if isinstance(x, onnx.TensorProto):
        return onnx.numpy_helper.to_array(x)
    return np.asarray(x) if isinstance(x, np.generic) or not is_array(x) else x


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
