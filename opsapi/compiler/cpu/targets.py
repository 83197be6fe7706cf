"""The instruction sets that code is generated for."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from opsapi.compiler import llvm
from opsapi.compiler.cpu import tasks
from opsapi.compiler.cpu.emitter import CpuEmitter
from opsapi.compiler.cpu.vectors import VectorUnit
from opsapi.compiler.schedule.fusion import Group
from opsapi.compiler.schedule.ir import Buffer, Kernel
from opsapi.errors import BackendError

_AVX2 = frozenset({"avx2", "bmi", "bmi2", "f16c", "fma"})
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
_BASELINES = {"avx512": _AVX512, "avx2": _AVX2, "generic": frozenset[str]()}


@dataclass(frozen=True)
class CpuTarget:
    triple: str
    processor: str
    features: str
    unit: VectorUnit
    converts_float16: bool
    recompute: int = 8
    llvm_version: tuple[int, ...] = llvm.VERSION

    @property
    def fast_byte_tables(self) -> bool:
        return self.unit.permutes_bytes

    def fuses(self, group: Group) -> bool:
        return tasks.fuses(group)

    def kernels(self, group: Group) -> list[Kernel]:
        return tasks.kernels(group, self.unit)

    def function(
        self, kernel: Kernel, operands: Sequence[Buffer]
    ) -> tuple[str, set[str]]:
        emitter = CpuEmitter(self.unit, self.processor)
        return emitter.function(kernel, operands), emitter.b.declarations

    def machine_code(self, ir: str) -> bytes:
        return llvm.generate(ir, self.triple, "", self.features)


def target(name: str | None = None) -> CpuTarget:
    """Return the named target, else that of ``OPSAPI_CPU_TARGET``, else the host's."""
    return _target(name or os.environ.get("OPSAPI_CPU_TARGET") or "host")


@cache
def _target(name: str) -> CpuTarget:
    triple, processor, features = llvm.host()
    if name != "host":
        if name not in _BASELINES:
            known = ", ".join(["host", *_BASELINES])
            raise BackendError(
                f"there is no CPU target {name!r}; the targets are {known}"
            )
        if missing := _BASELINES[name] - features:
            raise BackendError(f"this processor lacks {', '.join(sorted(missing))}")
        processor, features = "", _BASELINES[name]
    arm = triple.startswith(("aarch64", "arm64"))
    if features >= _AVX512:
        unit = VectorUnit(64, 32, permutes_bytes="avx512vbmi" in features)
    else:
        unit = VectorUnit(32 if "avx2" in features else 16, 32 if arm else 16)
    # A virtual machine may hide what a processor's name implies, so that only tunes.
    flags = ",".join(f"+{feature}" for feature in sorted(features))
    return CpuTarget(triple, processor, flags, unit, arm or "f16c" in features)
