"""Loading a program onto a GPU, and launching it with CuPy arrays."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from opsapi.arrays import Array, Spec
from opsapi.compiler.cuda.targets import ARCHITECTURES, CudaTarget
from opsapi.compiler.cuda.tiling import BLOCK, VECTOR_BYTES
from opsapi.compiler.program import Program
from opsapi.errors import BackendError


def target(device: int) -> CudaTarget:
    capability = int(
        importlib.import_module("cupy").cuda.Device(device).compute_capability
    )
    if capability < ARCHITECTURES[0]:
        raise BackendError(
            f"the GPU is sm_{capability}, but sm_{ARCHITECTURES[0]} is the least"
        )
    return CudaTarget(max(known for known in ARCHITECTURES if known <= capability))


class LoadedProgram:
    """Kernels go to the caller's current stream, and nothing waits for them."""

    def __init__(self, program: Program, device: int) -> None:
        self.program, self._device = program, device
        self._cupy = cupy = importlib.import_module("cupy")
        with cupy.cuda.Device(device):
            self._module = cupy.cuda.function.Module()
            self._module.load(program.code)
            self._constants = cupy.asarray(np.frombuffer(program.constants, np.uint8))
            cupy.cuda.get_current_stream().synchronize()  # Any stream may read them.
            self._kernels = list(map(self._module.get_function, program.symbols))

    def _is_ready(self, x: Any, spec: Spec) -> bool:
        return (
            type(x) is self._cupy.ndarray
            and x.shape == spec.shape
            and x.dtype == spec.dtype
            and x.flags.c_contiguous
            and (x.data.device_id == self._device or not x.size)
            and not x.data.ptr % VECTOR_BYTES
        )

    def attempt(
        self, inputs: tuple[Array, ...], out: Any, scratch: Array
    ) -> tuple[Array, ...] | None:
        program, cupy = self.program, self._cupy
        if (
            len(inputs) != len(program.inputs)
            or cupy.cuda.runtime.getDevice() != self._device
        ):
            return None
        if not all(map(self._is_ready, inputs, program.inputs)):
            return None
        if out is None:
            out = tuple([cupy.empty(*spec) for spec in program.outputs])
        elif not self._can_write(
            out := tuple(out) if type(out) in (tuple, list) else (out,), inputs
        ):
            return None
        if scratch is None and program.scratch_bytes:
            scratch = cupy.empty(program.scratch_bytes, np.uint8)
        arrays = (*inputs, *out, scratch, self._constants)
        slots = [0 if x is None else x.data.ptr for x in arrays]
        for (kernel, operands, _, threads), step in program.schedule.calls():
            pointers = [slots[k] + n for k, n in operands]
            self._kernels[kernel]((threads // BLOCK,), (BLOCK,), (*pointers, step))
        return out

    def _can_write(self, out: tuple[Any, ...], inputs: tuple[Array, ...]) -> bool:
        specs = self.program.outputs
        if len(out) != len(specs) or not all(map(self._is_ready, out, specs)):
            return False
        spans = [(x.data.ptr, x.data.ptr + x.nbytes) for x in (*inputs, *out)]
        return not any(
            start < other_end and other_start < end
            for k, (start, end) in enumerate(spans[len(inputs) :], len(inputs))
            for other_start, other_end in spans[:k]
        )

    def run(
        self, inputs: tuple[Array, ...], out: tuple[Array, ...] | None, scratch: Array
    ) -> tuple[Array, ...]:
        with self._cupy.cuda.Device(self._device):
            pairs = zip(inputs, self.program.inputs, strict=True)
            packed = tuple(
                x if self._is_ready(x, s) else self._cupy.array(x, order="C")
                for x, s in pairs
            )
            results = self.attempt(packed, out, scratch) or self.attempt(
                packed, None, scratch
            )
        assert results is not None
        return results


def load(program: Program, device: int) -> LoadedProgram:
    return LoadedProgram(program, device)
