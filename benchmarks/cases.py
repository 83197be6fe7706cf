"""The work that is timed: chains of layers, which each contender builds its own way."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

import opsapi
from opsapi import Constant, TensorInfo, Workload, ops, workloads

EPS = 1e-3
SHAPES = [
    ((1, 8, 8, 16), "NHWC"),
    ((1, 224, 224, 3), "NHWC"),
    ((1, 56, 56, 37), "NHWC"),
    ((1, 112, 112, 64), "NHWC"),
    ((8, 64, 64, 192), "NHWC"),
    ((1, 3, 224, 224), "NCHW"),
    ((1, 515, 7, 7), "NCHW"),
    ((4, 64, 56, 56), "NCHW"),
]
REDUCTIONS = ("mean", "sum", "max", "prod")


@dataclass(frozen=True)
class Case:
    """Layers applied in turn. Reductions and blocks are over height and width."""

    layers: tuple[str, ...]
    dtype: str
    shape: tuple[int, ...]
    layout: str

    def __str__(self) -> str:
        shape = "x".join(map(str, self.shape))
        return f"{'+'.join(self.layers)} {self.dtype} {shape} {self.layout}"

    @property
    def channel_axis(self) -> int:
        return self.layout.index("C")

    @property
    def spatial_axes(self) -> tuple[int, int]:
        return self.layout.index("H"), self.layout.index("W")

    @property
    def padding(self) -> tuple[tuple[int, int], ...]:
        return tuple((1, 1 + self.shape[axis] % 2) for axis in self.spatial_axes)

    @cached_property
    def vectors(self) -> dict[str, Any]:
        rng, channels = np.random.default_rng(1), self.shape[self.channel_axis]
        ranges = {
            "mean": (-1, 1),
            "variance": (0.5, 2),
            "beta": (-1, 1),
            "gamma": (0.5, 1.2),
            "alpha": (0.05, 0.4),
        }
        return {k: rng.uniform(*r, channels).astype("f4") for k, r in ranges.items()}

    def aligned(self, vector: Any) -> Any:
        """Shape a vector of channels so that it broadcasts."""
        return vector if self.layout == "NHWC" else vector[:, None, None]

    @property
    def folded(self) -> tuple[Any, Any]:
        """Batch normalization as a slope and an offset."""
        v = self.vectors
        slope = v["gamma"] / np.sqrt(v["variance"] + EPS)
        return self.aligned(slope), self.aligned(v["beta"] - slope * v["mean"])

    @cached_property
    def tensors(self) -> list[TensorInfo]:
        """The input, and the output of each layer."""

        def info(
            shape: Sequence[int], real: bool, scale: float, offset: int
        ) -> TensorInfo:
            if real:
                return TensorInfo(shape, "float32")
            zero_point = offset + 128 * (self.dtype == "uint8")
            return TensorInfo(shape, self.dtype, scale=scale, zero_point=zero_point)

        real = self.dtype == "float32"
        infos = [info(self.shape, real or self.layers[0] == "quantize", 0.0513, 3)]
        for k, layer in enumerate(self.layers):
            descriptor, constants = self.descriptor(layer)
            (natural,) = descriptor.infer(infos[-1], *(c.info for c in constants))
            area = np.prod([self.shape[axis] for axis in self.spatial_axes])
            scale = (0.0671 + 0.0043 * k) * (area if layer == "sum" else 1)
            changed = info(natural.shape, real or layer == "dequantize", scale, -5)
            infos.append(natural if layer in ("max", "space_to_batch") else changed)
        return infos

    def input(self) -> Any:
        real = np.random.default_rng(0).standard_normal(self.shape, "f4") * 2
        return self.tensors[0].quantize(
            1 + real / 100 if "prod" in self.layers else real
        )

    def descriptor(self, layer: str) -> tuple[Any, list[Constant]]:
        *statistics, alpha = map(Constant, self.vectors.values())
        if layer in REDUCTIONS:
            return workloads.Reduce(operation=layer, axes=self.spatial_axes), []
        return {
            "batch_norm": (
                workloads.BatchNormalization(eps=EPS, layout=self.layout),
                statistics,
            ),
            "prelu": (workloads.Prelu(axis=self.channel_axis), [alpha]),
            "space_to_batch": (
                workloads.SpaceToBatchNd(
                    block_shape=(2, 2), padding=self.padding, layout=self.layout
                ),
                [],
            ),
            "quantize": (workloads.Quantize(), []),
            "dequantize": (workloads.Dequantize(), []),
        }[layer]

    def workload(self, **options: Any) -> Workload:
        (layer,), (x, y) = self.layers, self.tensors
        descriptor, constants = self.descriptor(layer)
        return Workload(descriptor, [x, *constants], [y], **options)

    def jitted(self, **options: Any) -> Any:
        """The chain as a user writes it, with each layer's result in its own type."""
        v = self.vectors

        def chain(x: Any) -> Any:
            for layer, before, after in zip(
                self.layers, self.tensors, self.tensors[1:], strict=False
            ):
                x = before.dequantize(x)
                if layer == "batch_norm":
                    x = ops.batch_norm(
                        x,
                        v["mean"],
                        v["variance"],
                        beta=v["beta"],
                        gamma=v["gamma"],
                        eps=EPS,
                        layout=self.layout,
                    )
                elif layer == "prelu":
                    x = ops.prelu(x, v["alpha"], axis=self.channel_axis)
                elif layer in REDUCTIONS:
                    x = ops.reduce(x, operation=layer, axes=self.spatial_axes)
                x = after.quantize(x)
            return x

        return opsapi.jit(chain, **options)


def with_headroom(info: TensorInfo) -> TensorInfo:
    """Describe a product to which an offset is still to be added."""
    return replace(info, scale=1.4 * info.scale) if info.quantized else info


def cases(
    work: Sequence[tuple[str, str]],
    shapes: Sequence[tuple[tuple[int, ...], str]],
    only: str,
) -> Iterator[Case]:
    """Yield each of ``work``, a chain such as "a+b" and a type, on each shape."""
    for layers, dtype in work:
        for shape, layout in shapes:
            case = Case(tuple(layers.split("+")), dtype, shape, layout)
            if re.search(only, str(case)):
                yield case
