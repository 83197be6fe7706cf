"""A descriptor and its tensors: validated once, executed many times."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, TypeAlias

from opsapi.backends import Choice, chosen_backends
from opsapi.errors import (
    ArgumentError,
    ArgumentTypeError,
    BackendError,
    DescriptorError,
)
from opsapi.quant import Arithmetic, Constant, Infos, TensorInfo
from opsapi.workloads.descriptor import Descriptor, blaming
from opsapi.workloads.execution import Executable

__all__ = ["Support", "Workload", "supports"]

Operand: TypeAlias = TensorInfo | Constant
Operands: TypeAlias = Sequence[Operand | None] | Mapping[str, Operand | None]


class Workload(Executable):
    """One layer, ready to run.

    Parameters
    ----------
    descriptor
        The layer's parameters, from `opsapi.workloads`.
    inputs
        A `TensorInfo` or a `Constant` for each of the descriptor's inputs, in its
        order or by name. `execute` takes those that are not constant, in its order.
    outputs
        May be left out unless a scale is needed that the inputs do not imply.
    backend
        A name, or a list in order of preference. By default the choice is that of
        `use_backend`, then that of ``OPSAPI_BACKEND``, and then each call's inputs
        decide.
    arithmetic
        The profile that quantized results follow.
    threads
        The most threads that ``"cpu"`` uses for one call.
    name
        What profiles, errors and `Arithmetic.derive` call it; by default, the
        descriptor's class.
    """

    def __init__(
        self,
        descriptor: Descriptor,
        inputs: Operands,
        outputs: Infos | None = None,
        *,
        backend: Choice | None = None,
        arithmetic: Arithmetic | str = "armnn",
        threads: int | None = None,
        name: str | None = None,
    ) -> None:
        if isinstance(descriptor, type) or not isinstance(descriptor, Descriptor):
            raise ArgumentTypeError(
                "Workload needs a descriptor, such as workloads.Prelu(), but got "
                f"{descriptor!r}"
            )
        self.descriptor = descriptor
        profile = Arithmetic.named(arithmetic)
        backend = chosen_backends(backend) or None
        name = type(descriptor).__name__ if name is None else str(name)
        with blaming(descriptor):
            operands = _in_order(descriptor, inputs)
            infos: list[Any] = [
                x.info if isinstance(x, Constant) else x for x in operands
            ]
            outputs = _checked_outputs(descriptor, outputs, descriptor.infer(*infos))
            if hasattr(descriptor, "check_constants"):
                descriptor.check_constants(operands)
            function = descriptor.bind(infos, outputs, profile.in_layer(name))
        super().__init__(
            function,
            [x for x in operands if x is not None],
            outputs,
            name=name,
            backend=backend,
            arithmetic=profile,
            threads=threads,
        )
        options = {"backend": backend, "arithmetic": profile, "threads": threads}
        self._recipe = (descriptor, operands, self.outputs), {**options, "name": name}

    def __getstate__(self) -> Any:
        """A copy is constructed anew, since compiled code belongs to its process."""
        return self._recipe

    def __setstate__(self, recipe: Any) -> None:
        Workload.__init__(self, *recipe[0], **recipe[1])

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(str(info.spec) for info in side)
            for side in (self.inputs, self.outputs)
        )
        return f"<Workload {self.descriptor}: {inputs} -> {outputs} on {self.backend}>"


@dataclass(frozen=True, slots=True)
class Support:
    """The answer of `supports`: true if it can run, else false with a ``reason``."""

    reason: str | None = None

    def __bool__(self) -> bool:
        return self.reason is None


def supports(
    descriptor: Descriptor,
    inputs: Operands,
    outputs: Infos | None = None,
    *,
    backend: Choice | None = None,
    **options: Any,
) -> Support:
    """Tell whether `Workload` would accept these arguments, and if not, why.

    It answers by preparing the workload, so the two never disagree.
    """
    choice = chosen_backends(backend) or "cpu"
    try:
        Workload(descriptor, inputs, outputs, backend=choice, **options)
    except (BackendError, DescriptorError) as error:
        return Support(str(error))
    return Support()


def _in_order(descriptor: Descriptor, inputs: Any) -> list[Any]:
    """List the operands, with None for an optional one that a later one follows."""
    signature = inspect.signature(descriptor.infer)
    try:
        named = isinstance(inputs, Mapping)
        inputs = inputs if named else list(inputs)
        bound = signature.bind(**inputs) if named else signature.bind(*inputs)
    except TypeError as error:
        names = ", ".join(signature.parameters)
        raise ArgumentError(
            f"inputs must be a list or dict of {names}; {error}"
        ) from None
    bound.apply_defaults()
    optional = [p.default is None for p in signature.parameters.values()]
    for x, may_lack in zip_longest(bound.args, optional[: len(bound.args)]):
        if not (isinstance(x, TensorInfo | Constant) or (x is None and may_lack)):
            raise ArgumentError(
                f"each input must be a TensorInfo or a Constant, not {type(x).__name__}"
            )
    operands = list(bound.args)
    while operands and operands[-1] is None:
        operands.pop()
    return operands


def _checked_outputs(descriptor: Descriptor, given: Any, inferred: Infos) -> Infos:
    if given is None:
        return inferred
    kinds = list(map(type, given)) if isinstance(given, Sequence) else None
    if kinds != [TensorInfo] * len(inferred):
        raise ArgumentError(
            f"outputs must be a list of {len(inferred)} TensorInfo but got {given!r}"
        )
    for position, (info, wanted) in enumerate(zip(given, inferred, strict=True)):
        if info.shape != wanted.shape:
            raise ArgumentError(
                f"output {position} must have shape {wanted.shape} but got {info.shape}"
            )
        if info.dtype != wanted.dtype and not getattr(descriptor, "converts", False):
            raise ArgumentError(
                f"output {position} must be {wanted.dtype} but got {info.dtype}; "
                "Quantize and Dequantize change types"
            )
    return given
