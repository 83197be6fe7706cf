"""Loading a program onto a GPU, and running it on CuPy's arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from opsapi.arrays import Array, Spec
from opsapi.compiler.cuda.launching import Launcher
from opsapi.compiler.cuda.targets import ARCHITECTURES
from opsapi.compiler.cuda.tiling import VECTOR_BYTES
from opsapi.compiler.program import Program
from opsapi.errors import BackendError, OutOfMemoryError

Arrays: TypeAlias = tuple[Array, ...]


def architecture(device: int, cupy: Any) -> int:
    """Return the newest of the `ARCHITECTURES` that a GPU runs."""
    count = cupy.cuda.runtime.getDeviceCount()
    if device not in range(count):
        raise BackendError(
            f"there is no GPU {device!r}; this machine has {count}, from 0"
        )
    capability = int(cupy.cuda.Device(device).compute_capability)
    if capability < ARCHITECTURES[0]:
        raise BackendError(
            f"the GPU is sm_{capability}, but sm_{ARCHITECTURES[0]} is the least"
        )
    return max(known for known in ARCHITECTURES if known <= capability)


class OnDevice:
    """Kernels go to the caller's current stream, and nothing waits for them."""

    def __init__(self, program: Program, device: int, cupy: Any) -> None:
        self.program, self.device, self.cupy = program, device, cupy
        with self.entered():
            self.launcher = Launcher(program, cupy)

    @contextmanager
    def entered(self) -> Iterator[None]:
        try:
            with self.cupy.cuda.Device(self.device):
                yield
        except self.cupy.cuda.memory.OutOfMemoryError as error:
            raise OutOfMemoryError(
                f"GPU {self.device} has too little memory left; free some, or pass "
                f"fewer samples, or pass them as NumPy arrays ({error})"
            ) from None

    def is_ready(self, x: Any, spec: Spec) -> bool:
        return (
            type(x) is self.cupy.ndarray
            and x.shape == spec.shape
            and x.dtype == spec.dtype
            and x.flags.c_contiguous
            and (x.data.device_id == self.device or not x.size)
            and not x.data.ptr % VECTOR_BYTES
        )

    def packed(self, inputs: Arrays, specs: Sequence[Spec]) -> Arrays:
        return tuple(
            x if self.is_ready(x, spec) else self.cupy.array(x, order="C")
            for x, spec in zip(inputs, specs, strict=True)
        )

    def can_write(self, out: Arrays, specs: Sequence[Spec], inputs: Arrays) -> bool:
        if len(out) != len(specs) or not all(map(self.is_ready, out, specs)):
            return False
        spans = [(x.data.ptr, x.data.ptr + x.nbytes) for x in (*inputs, *out)]
        return not any(
            start < other_end and other_start < end
            for k, (start, end) in enumerate(spans[len(inputs) :], len(inputs))
            for other_start, other_end in spans[:k]
        )


class LoadedProgram(OnDevice):
    """A program for one sample."""

    def attempt(self, inputs: Arrays, out: Any, scratch: Array) -> Arrays | None:
        program = self.program
        if (
            len(inputs) != len(program.inputs)
            or self.cupy.cuda.runtime.getDevice() != self.device
            or not all(map(self.is_ready, inputs, program.inputs))
        ):
            return None
        if out is not None:
            out = tuple(out) if type(out) in (tuple, list) else (out,)
            if not self.can_write(out, program.outputs, inputs):
                return None
        try:
            return self._launched(inputs, out, scratch)
        except MemoryError:
            return None  # The long way says so.

    def run(self, inputs: Arrays, out: Arrays | None, scratch: Array) -> Arrays:
        with self.entered():
            inputs = self.packed(inputs, self.program.inputs)
            usable = out is not None and self.can_write(
                out, self.program.outputs, inputs
            )
            return self._launched(inputs, out if usable else None, scratch)

    def _launched(self, inputs: Arrays, out: Arrays | None, scratch: Array) -> Arrays:
        program, cupy = self.program, self.cupy
        if out is None:
            out = tuple([cupy.empty(*spec) for spec in program.outputs])
        if scratch is None and program.scratch_bytes:
            scratch = cupy.empty(program.scratch_bytes, np.uint8)
        pointers = [x.data.ptr for x in (*inputs, *out)]
        self.launcher(pointers, 0 if scratch is None else scratch.data.ptr)
        return out
