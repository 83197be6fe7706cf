"""The CUDA backend without a GPU: its own kernels and runtime, on a fake CuPy.

The IR is the one that becomes PTX, and `warps` runs it. Where ptxas is installed it
assembles the PTX too.
"""

import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import partial

import fake_cupy
import warps

from opsapi.arrays import HOST, Place
from opsapi.backends import Backend, Runner
from opsapi.backends.compiled import CudaRunner
from opsapi.compiler import compile_function
from opsapi.compiler.cuda import CudaTarget

PTXAS = shutil.which("ptxas")
ASSEMBLES = bool(PTXAS)


def assemble(ptx, architecture):
    """Return what ptxas says of each kernel's registers and spills."""
    command = [PTXAS, f"-arch=sm_{architecture}", "-v", "-o", os.devnull, "-"]
    done = subprocess.run(command, input=ptx, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stderr.decode()


class StandInTarget(CudaTarget):
    def machine_code(self, ir):
        ptx = super().machine_code(ir)
        if ASSEMBLES:
            assemble(ptx, self.architecture)
        return warps.host_code(ir)


class StandInRunner(Runner):
    """Takes NumPy's arrays to the fake card and back."""

    place = HOST

    def __init__(self, runner):
        self._runner, self.program = runner, runner.program
        self.stacked, self.explain = runner.stacked, runner.explain

    def run(self, inputs, out, scratch):
        results = self._runner.run(tuple(map(fake_cupy.asarray, inputs)), None, None)
        return tuple(y.get() for y in results)


@dataclass(frozen=True, kw_only=True)
class StandInBackend(Backend):
    compiles = True
    name: str = "cuda-stand-in"
    architecture: int = 90

    def prepare(self, function, specs, constants):
        compiled = partial(compile_function, function, specs, constants)
        target, place = StandInTarget(self.architecture), Place("cupy", 0)
        return StandInRunner(CudaRunner(compiled, target, place, fake_cupy))
