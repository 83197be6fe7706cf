"""Kernels that were given other zero points or scales than the model's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from opsapi import workloads
from opsapi.analysis.diagnosis.faults.fault import Fault
from opsapi.analysis.diagnosis.setups import Setup
from opsapi.quant import Function, TensorInfo
from opsapi.workloads.descriptor import FUSED_BOUNDS


@dataclass(frozen=True)
class ZeroPoint:
    """The zero point of the input at a ``position``, or else of the output."""

    name: str
    position: int | None = None
    of_weights: bool = False
    keeps_clamp: bool = False
    """Whether the activation's bounds are still those of the right zero point."""

    def tensor(self, setup: Setup) -> TensorInfo | None:
        """Return the tensor, if the layer has it, and it has one zero point."""
        if self.position is None:
            activation = getattr(setup.descriptor, "activation", None)
            if self.keeps_clamp and not FUSED_BOUNDS.get(activation or "none"):
                return None
            info = setup.outputs[0]
        elif self.position >= len(setup.inputs) or (
            self.position and self.of_weights != bool(setup.product)
        ):
            return None
        else:
            info = setup.inputs[self.position]
        plain = info and info.quantized and isinstance(info.zero_point, int)
        return info if plain and setup.rules and info.dtype.itemsize <= 2 else None

    def changed(self, to: Callable[[int], int], setup: Setup) -> Function | None:
        info: Any = self.tensor(setup)
        if info is None or (value := to(info.zero_point)) == info.zero_point:
            return None
        if self.position is not None:
            return setup.with_input(self.position, zero_point=value).bind()
        moved = setup.with_outputs(zero_point=value)
        if not self.keeps_clamp:
            return moved.bind()
        return setup.clamped(moved.with_options(activation="none").bind())

    def fault(self, what: str, to: Callable[[int], int], rare: bool = False) -> Fault:
        text = what.format(f"the {self.name} zero point")
        text += ", but clamps as the model does" * self.keeps_clamp
        of_inputs = self.position is None
        change = partial(self.changed, to)
        return Fault("zero point", text, change, rare, of_inputs=of_inputs)

    def taken_for(self, value: int, usual: int) -> Fault:
        return self.fault(f"has {value} for {{}} of {usual}", lambda _: value)


ZERO_POINTS = (
    ZeroPoint("input's", 0),
    ZeroPoint("second input's", 1),
    ZeroPoint("weights'", 1, of_weights=True),
    ZeroPoint("output's"),
    ZeroPoint("output's", keeps_clamp=True),
)


def _usual_mistakes() -> Iterator[Fault]:
    for point in ZERO_POINTS:
        yield point.fault("leaves out {}", lambda _: 0)
        yield point.fault("has the wrong sign on {}", lambda usual: -usual)
        yield point.fault("has {} one too high", lambda usual: usual + 1, rare=True)
        yield point.fault("has {} one too low", lambda usual: usual - 1, rare=True)


def _one_scale(pick: Callable[..., Any], setup: Setup) -> Setup | None:
    if not setup.product or setup.inputs[1].axis is None:
        return None
    weights: Any = setup.inputs[1]
    scales = (float(pick(weights.scale)),) * len(weights.scale)
    setup = setup.with_input(1, scale=scales)
    if len(setup.inputs) > 2 and setup.inputs[2].quantized:
        # The bias is still added as the integers that are stored.
        return setup.with_input(2, scale=None, zero_point=0, axis=None)
    return setup


def _not_rescaled(setup: Setup) -> Setup | None:
    """Copy codes, as the runtimes' kernels do that expect equal parameters."""
    copying = {"movement", "concatenation", "extreme", "binary", "relu"}
    if not any(k in copying or "pool" in k or "resize" in k for k in setup.rules):
        return None
    x = setup.inputs[0]
    if not x.quantized or x.axis is not None or x.dtype != setup.outputs[0].dtype:
        return None
    coding = {"scale": x.scale, "zero_point": x.zero_point, "axis": None}
    for position, other in enumerate(setup.inputs):
        if other and other.quantized:
            setup = setup.with_input(position, **coding)
    setup = setup.with_outputs(**coding)
    return Setup.of(setup.descriptor, setup.inputs, setup.outputs, setup.arithmetic)


def _symmetric_weights(setup: Setup) -> Setup | None:
    convolution = setup.product and not isinstance(
        setup.descriptor, workloads.FullyConnected | workloads.BatchMatMul
    )
    if convolution and setup.inputs[1].dtype == np.int8 and setup.inputs[1].zero_point:
        return setup.with_input(1, zero_point=0)
    return None


_PICKS: dict[str, Callable[..., Any]] = {
    "first": itemgetter(0),
    "last": itemgetter(-1),
    "largest": max,
    "smallest": min,
    "mean": lambda scales: np.mean(np.asarray(scales, np.float32)),
}

FAULTS = [
    *_usual_mistakes(),
    *(
        Fault(
            "per-tensor scale",
            f"uses the {which} of the weights' scales for every channel",
            partial(_one_scale, pick),
            rare=which != "first",
        )
        for which, pick in _PICKS.items()
    ),
    Fault(
        "known fault",
        "keeps the input's codes although the output has other parameters, as LiteRT "
        "and TensorFlow Lite Micro do",
        _not_rescaled,
    ),
    Fault(
        "known fault",
        "ignores the zero point of int8 weights, as TensorFlow Lite Micro does",
        _symmetric_weights,
    ),
]
