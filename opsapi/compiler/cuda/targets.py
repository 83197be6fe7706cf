"""The GPUs that code is generated for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opsapi.arrays import as_dtype
from opsapi.compiler import llvm
from opsapi.compiler.cuda.kernels import Arranger, joined
from opsapi.compiler.cuda.products.emitter import TilingEmitter
from opsapi.compiler.schedule.fusion import Group
from opsapi.compiler.schedule.ir import Buffer, Kernel
from opsapi.compiler.simplify.abilities import HALVES, Multiplier

ARCHITECTURES = (75, 80, 86, 89, 90)
"""The driver compiles the PTX of the last for any newer GPU."""

_BYTES = Multiplier(as_dtype("int8"), as_dtype("int8"))
_USUAL_SAMPLES = 128


@dataclass(frozen=True)
class CudaTarget:
    architecture: int
    stacked: bool = False
    """Whether a launch takes any number of samples, and has tiles that suit many."""
    converts_float16: bool = True
    fast_byte_tables: bool = False
    fuses_floats: bool = True
    machine: None = None
    recompute: int = 256
    llvm_version: tuple[int, ...] = llvm.VERSION

    @property
    def _has_tensor_cores(self) -> bool:
        """Those of sm_75 lack the shapes that the tiles use."""
        return self.architecture >= 80

    @property
    def multipliers(self) -> tuple[Multiplier, ...]:
        return (_BYTES, HALVES) if self._has_tensor_cores else (_BYTES,)

    @property
    def _arranger(self) -> Arranger:
        samples = _USUAL_SAMPLES if self.stacked else 1
        return Arranger(self.multipliers, self._has_tensor_cores, samples)

    def fuses(self, group: Group) -> bool:
        return self._arranger.fuses(group)

    def kernels(self, group: Group) -> list[Kernel]:
        return self._arranger.kernels(group)

    def joined(self, kernels: list[Kernel]) -> list[Kernel]:
        return joined(kernels)

    def function(
        self, kernel: Kernel, operands: Sequence[Buffer]
    ) -> tuple[str, set[str]]:
        emitter = TilingEmitter(kernel, stacked=self.stacked)
        return emitter.function(kernel, operands), emitter.b.declarations

    def machine_code(self, ir: str) -> bytes:
        return llvm.generate(
            ir, "nvptx64-nvidia-cuda", f"sm_{self.architecture}", "+ptx80"
        )
