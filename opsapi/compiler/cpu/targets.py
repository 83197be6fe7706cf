"""The instruction sets that code is generated for."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from opsapi.arrays import as_dtype
from opsapi.compiler import llvm
from opsapi.compiler.cpu import tasks
from opsapi.compiler.cpu.cores import default_threads
from opsapi.compiler.cpu.native import MOST_THREADS
from opsapi.compiler.cpu.products.emitter import TilingEmitter
from opsapi.compiler.cpu.vectors import PAIRS, VectorUnit
from opsapi.compiler.schedule.chains import Machine
from opsapi.compiler.schedule.fusion import Group
from opsapi.compiler.schedule.ir import Buffer, Kernel
from opsapi.compiler.simplify.abilities import Multiplier
from opsapi.errors import BackendError

_INT8, _UINT8 = as_dtype("int8"), as_dtype("uint8")
_AVX2 = frozenset({"avx2", "bmi", "bmi2", "f16c", "fma"})
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
_BASELINES = {
    "avx512vnni": _AVX512 | {"avx512vnni"},
    "avx512": _AVX512,
    "avxvnni": _AVX2 | {"avxvnni"},
    "avx2": _AVX2,
    "generic": frozenset[str](),
}


@dataclass(frozen=True)
class CpuTarget:
    triple: str
    processor: str
    features: str
    unit: VectorUnit
    converts_float16: bool
    threads: int = 1
    bundled: bool = False
    """Whether each call takes a bundle of samples."""
    recompute: int = 8
    llvm_version: tuple[int, ...] = llvm.VERSION

    @property
    def fast_byte_tables(self) -> bool:
        return self.unit.permutes_bytes

    @property
    def fuses_floats(self) -> bool:
        return not self.unit.x86 or "+fma" in self.features.split(",")

    @property
    def multipliers(self) -> tuple[Multiplier, ...]:
        return self.unit.multipliers

    @property
    def machine(self) -> Machine:
        return Machine(self.threads, self.unit.cache_bytes)

    def fuses(self, group: Group) -> bool:
        return tasks.fuses(group, self.unit)

    def kernels(self, group: Group) -> list[Kernel]:
        return tasks.kernels(group, self.unit, bundled=self.bundled)

    def joined(self, kernels: list[Kernel]) -> list[Kernel]:
        return kernels

    def function(
        self, kernel: Kernel, operands: Sequence[Buffer]
    ) -> tuple[str, set[str]]:
        emitter = TilingEmitter(self.unit, self.processor)
        return emitter.function(kernel, operands), emitter.b.declarations

    def machine_code(self, ir: str) -> bytes:
        return llvm.generate(ir, self.triple, "", self.features)


def target(name: str | None = None, threads: int | None = None) -> CpuTarget:
    """Return the named target, else that of ``OPSAPI_CPU_TARGET``, else the host's."""
    chosen = _target(name or os.environ.get("OPSAPI_CPU_TARGET") or "host")
    return replace(chosen, threads=min(threads or default_threads(), MOST_THREADS))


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
    return described(triple, processor, features)


def described(triple: str, processor: str, features: frozenset[str]) -> CpuTarget:
    """Return the target for a processor with these extensions."""
    arm = triple.startswith(("aarch64", "arm64"))
    width = 64 if features >= _AVX512 else 32 if "avx2" in features else 16
    dots: dict[Multiplier, str] = {}
    if {64: "avx512vnni", 32: "avxvnni"}.get(width) in features:
        dots[Multiplier(_UINT8, _INT8)] = f"llvm.x86.avx512.vpdpbusd.{8 * width}"
        dots[PAIRS] = f"llvm.x86.avx512.vpdpwssd.{8 * width}"
    elif "dotprod" in features:
        dots[Multiplier(_INT8, _INT8)] = "llvm.aarch64.neon.sdot.v4i32.v16i8"
    unit = VectorUnit(
        bytes=width,
        registers=32 if arm or width == 64 else 16,
        permutes_bytes=width == 64 and "avx512vbmi" in features,
        x86=triple.startswith("x86_64"),
        dots=tuple(dots.items()),
        cache_bytes=1 << 20 if width == 64 else 512 << 10,
    )
    # A virtual machine may hide what a processor's name implies, so that only tunes.
    flags = ",".join(f"+{feature}" for feature in sorted(features))
    return CpuTarget(triple, processor, flags, unit, arm or "f16c" in features)
