"""Backends that trace the function and run it as generated code.

The compiler is imported only when one of them prepares something.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar

from opsapi.arrays import Array, Place, Spec
from opsapi.backends.base import Arrays, Backend, Constants, Function, Runner
from opsapi.errors import BackendError
from opsapi.forking import importing

if TYPE_CHECKING:
    from opsapi.compiler.cpu.runtime import LoadedProgram
    from opsapi.compiler.cuda import CudaTarget
    from opsapi.compiler.program import Loaded, Program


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


class CudaRunner(CompiledRunner):
    """Stacked samples get a program of their own, when they first come."""

    stacks_from_host = True

    def __init__(
        self,
        compiled: Callable[[CudaTarget], Program],
        target: CudaTarget,
        place: Place,
        cupy: Any,
    ) -> None:
        from opsapi.compiler import cuda

        super().__init__(
            cuda.LoadedProgram(compiled(target), place.device, cupy), place
        )
        many = replace(target, stacked=True)
        self.for_samples = cache(
            lambda: cuda.StackedProgram(compiled(many), place.device, cupy)
        )

    def stacked(
        self, inputs: Arrays, count: int, out: Arrays | None, scratch: Array
    ) -> Arrays:
        return self.for_samples().stacked(inputs, count, out)


@dataclass(frozen=True, kw_only=True)
class CpuBackend(Backend):
    """Compiles for this processor, or for a ``target`` that it can also run."""

    compiles: ClassVar[bool] = True
    name: str = "cpu"
    target: str | None = None

    def unavailable(self) -> str | None:
        if self.target is None:
            return None
        with importing:
            from opsapi.compiler import cpu

        try:
            cpu.target(self.target)
        except BackendError as error:
            return str(error)
        return None

    def prepare(
        self, function: Function, specs: Sequence[Spec], constants: Constants
    ) -> Runner:
        with importing:
            from opsapi.compiler import compile_function, cpu

        target = cpu.target(self.target, self.threads)
        compiled = partial(compile_function, function, specs, constants)
        bundled = partial(compiled, replace(target, bundled=True))
        loaded = cpu.LoadedProgram(compiled(target), target.threads, bundled)
        return CpuRunner(loaded, self.place)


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

        cupy, place = importlib.import_module("cupy"), self.place
        target = cuda.CudaTarget(cuda.architecture(place.device, cupy))
        compiled = partial(compile_function, function, specs, constants)
        return CudaRunner(compiled, target, place, cupy)
