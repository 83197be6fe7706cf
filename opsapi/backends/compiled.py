"""Backends that trace the function and run it as generated code.

The compiler is imported only when one of them prepares something.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from opsapi.arrays import Array, Place, Spec
from opsapi.backends.base import Arrays, Backend, Constants, Function, Runner
from opsapi.errors import BackendError

if TYPE_CHECKING:
    from opsapi.compiler.cpu.runtime import LoadedProgram
    from opsapi.compiler.program import Loaded


class CompiledRunner(Runner):
    def __init__(self, loaded: Loaded, place: Place) -> None:
        self.place = place
        self.program = loaded.program
        self.scratch_bytes = loaded.program.scratch_bytes
        self._loaded = loaded
        self.attempt = loaded.attempt  # type: ignore[method-assign]

    def run(self, inputs: Arrays, out: Arrays | None, scratch: Array) -> Arrays:
        return self._loaded.run(inputs, out, scratch)

    def explain(self) -> str:
        return self.program.listing


class CpuRunner(CompiledRunner):
    def __init__(self, loaded: LoadedProgram, place: Place) -> None:
        super().__init__(loaded, place)
        self.scratch_bytes = loaded.scratch_bytes
        self.kernel_times = loaded.kernel_times
        self.stacked = loaded.stacked  # type: ignore[method-assign]


@dataclass(frozen=True, kw_only=True)
class CpuBackend(Backend):
    """Compiles for this processor, or for a ``target`` that it can also run."""

    compiles: ClassVar[bool] = True
    name: str = "cpu"
    target: str | None = None

    def unavailable(self) -> str | None:
        if self.target is None:
            return None
        from opsapi.compiler import cpu

        try:
            cpu.target(self.target)
        except BackendError as error:
            return str(error)
        return None

    def prepare(
        self, function: Function, specs: Sequence[Spec], constants: Constants
    ) -> Runner:
        from opsapi.compiler import compile_function, cpu

        target = cpu.target(self.target, self.threads)
        program = compile_function(function, specs, constants, target)
        return CpuRunner(cpu.LoadedProgram(program, target.threads), self.place)


@dataclass(frozen=True, kw_only=True)
class CudaBackend(Backend):
    """Compiles to PTX, which CuPy loads and launches."""

    compiles: ClassVar[bool] = True
    name: str = "cuda"
    library: str = "cupy"

    def prepare(
        self, function: Function, specs: Sequence[Spec], constants: Constants
    ) -> Runner:
        from opsapi.compiler import compile_function, cuda

        place = self.place
        program = compile_function(
            function, specs, constants, cuda.target(place.device)
        )
        return CompiledRunner(cuda.load(program, place.device), place)
