"""A descriptor and its tensors: validated once, executed many times."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from opsapi.arrays import place_of
from opsapi.backends import Choice, chosen_backends
from opsapi.backends.base import Arrays
from opsapi.errors import (
    BackendError,
    DescriptorError,
)
from opsapi.quant import Arithmetic, Constant, Infos, TensorInfo
from opsapi.workloads.descriptor import Descriptor, blaming
from opsapi.workloads.execution import Executable, WorkingMemory
from opsapi.workloads.operands import (
    check_descriptor,
    checked_outputs,
    function_of,
    in_order,
    inferred_by,
)
from opsapi.workloads.selection import Prepared, Selection, first_willing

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
        check_descriptor("Workload", descriptor)
        self.descriptor = descriptor
        profile = Arithmetic.named(arithmetic)
        backend = chosen_backends(backend) or None
        name = type(descriptor).__name__ if name is None else str(name)
        with blaming(descriptor):
            operands = in_order(descriptor, inputs, (TensorInfo, Constant))
            infos: list[Any] = [
                x.info if isinstance(x, Constant) else x for x in operands
            ]
            inferred = inferred_by(descriptor, infos)
            outputs = checked_outputs(descriptor, outputs, inferred)
            if hasattr(descriptor, "check_constants"):
                descriptor.check_constants(operands)
            function = function_of(descriptor, infos, outputs, profile.in_layer(name))
        super().__init__(name, profile)
        present = [x for x in operands if x is not None]
        self.inputs = tuple(x for x in present if isinstance(x, TensorInfo))
        self.outputs = tuple(outputs)
        specs = [info.spec for info in infos if info is not None]
        constants = {
            i: x.array for i, x in enumerate(present) if isinstance(x, Constant)
        }
        prepare = partial(first_willing, (function, specs, constants), name)
        self._selection = Selection(prepare, backend, threads)
        if self._selection.chosen:
            self._use(self._selection.chosen)
        options = {"backend": backend, "arithmetic": profile, "threads": threads}
        self._recipe = (descriptor, operands, self.outputs), {**options, "name": name}

    @property
    def backend(self) -> str:
        """The backend's name. With none chosen, it is that of the latest call."""
        return self._latest.backend.name if self._latest else "cpu"

    def explain(self) -> str:
        """Say which backend runs this and why, and list its kernels if it has any."""
        backend, runner, refusals = self._latest or self._selection.for_arrays_in(None)
        heading = f"{self.name} on backend {backend.name!r}"
        return "\n".join([heading, *refusals, runner.explain()])

    def working_memory(self) -> WorkingMemory:
        """Allocate buffers for one caller, on the backend's device."""
        inputs, outputs = ([x.spec for x in xs] for xs in (self.inputs, self.outputs))
        return self._memory(self._selection.for_arrays_in(None), inputs, outputs)

    def _use(self, prepared: Prepared) -> Prepared:
        self._latest, self._attempt = prepared, prepared.runner.attempt
        return prepared

    def _execute(
        self, inputs: Arrays, out: Any, memory: WorkingMemory | None
    ) -> Arrays:
        self._check("input", inputs, self.inputs)
        targets = None if out is None else self._checked_out(out, self.outputs)
        if memory is None:
            place = place_of(inputs[0]) if inputs else None
            prepared, scratch = self._use(self._selection.for_arrays_in(place)), None
        else:
            prepared, scratch = memory._prepared, memory.scratch
        run = partial(prepared.runner, inputs, targets, scratch)
        return self._run(run, inputs, prepared, memory)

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
