"""The calls into LLVM."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from llvmlite import binding

from opsapi import forking

# llvmlite holds this during every call, those of its finalizers too. A fork in the
# middle of one would leave it held in the child.
lock = binding.ffi.lib._lock._lock
forking.locks.append(lock)

binding.initialize_all_targets()
binding.initialize_all_asmprinters()

VERSION = binding.llvm_version_info


def host() -> tuple[str, str, frozenset[str]]:
    """Return this machine's triple, processor and instruction set extensions."""
    features = frozenset(f for f, on in binding.get_host_cpu_features().items() if on)
    simd = np.show_config(mode="dicts")["SIMD Extensions"]
    if "ASIMDDP" in (*simd.get("baseline", ()), *simd.get("found", ())):
        features |= {"dotprod"}  # LLVM does not look for this everywhere.
    return binding.get_process_triple(), binding.get_host_cpu_name(), features


def _machine(triple: str, cpu: str, features: str) -> Any:
    # The loader may put an object's sections far apart. Unless the code allows for
    # that, as this model does, it then aborts the process.
    model = "default" if triple.startswith("nvptx") else "jitdefault"
    target = binding.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, opt=2, codemodel=model)


def generate(ir: str, triple: str, cpu: str, features: str) -> bytes:
    """Turn IR into an object file or, for a GPU, into PTX."""
    with (
        lock,
        _machine(triple, cpu, features) as machine,
        binding.parse_assembly(ir) as module,
    ):
        module.triple, module.data_layout = triple, str(machine.target_data)
        module.verify()
        if triple.startswith("nvptx"):
            return machine.emit_assembly(module).encode()
        return machine.emit_object(module)


class Library:
    """An object file, loaded into this process for as long as this lives."""

    def __init__(self, code: bytes, imports: Mapping[str, int] = {}) -> None:
        with lock:
            for name, address in imports.items():
                binding.add_symbol(name, address)
            machine = _machine(binding.get_process_triple(), "", "")
            self._engine = binding.create_mcjit_compiler(
                binding.parse_assembly(""), machine
            )
            self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        return self._engine.get_global_value_address(symbol)
