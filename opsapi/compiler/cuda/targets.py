"""The GPUs that code is generated for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opsapi.compiler import llvm
from opsapi.compiler.cuda import tiling
from opsapi.compiler.cuda.emitter import CudaEmitter
from opsapi.compiler.schedule.fusion import Group
from opsapi.compiler.schedule.ir import Buffer, Kernel
from opsapi.compiler.simplify.abilities import Multiplier

ARCHITECTURES = (75, 80, 86, 89, 90)
"""The driver compiles the PTX of the last for any newer GPU."""


@dataclass(frozen=True)
class CudaTarget:
    architecture: int
    converts_float16: bool = True
    fast_byte_tables: bool = False
    fuses_floats: bool = False
    multipliers: tuple[Multiplier, ...] = ()
    machine: None = None
    recompute: int = 256
    llvm_version: tuple[int, ...] = llvm.VERSION

    def fuses(self, group: Group) -> bool:
        return tiling.fuses(group)

    def kernels(self, group: Group) -> list[Kernel]:
        return tiling.kernels(group)

    def joined(self, kernels: list[Kernel]) -> list[Kernel]:
        return kernels

    def function(
        self, kernel: Kernel, operands: Sequence[Buffer]
    ) -> tuple[str, set[str]]:
        emitter = CudaEmitter(kernel)
        return emitter.function(kernel, operands), emitter.b.declarations

    def machine_code(self, ir: str) -> bytes:
        return llvm.generate(
            ir, "nvptx64-nvidia-cuda", f"sm_{self.architecture}", "+ptx80"
        )
