"""Runs the CUDA target's kernels on the host, to test them where there is no GPU.

The IR is the one that becomes PTX. A harness loops over the threads, and models the
warp's shuffles: it replays a warp, each thread reading what its neighbour posted the
last time, until no post changes. As on a card, a misaligned access is fatal. Where
ptxas is installed it assembles the PTX too.
"""

import ctypes
import os
import re
import shutil
import subprocess
import threading
from dataclasses import dataclass

import numpy as np
from helpers import fenced

from opsapi.arrays import HOST
from opsapi.backends import Backend, Runner
from opsapi.compiler import compile_function, llvm
from opsapi.compiler.cuda import CudaTarget
from opsapi.compiler.cuda.tiling import BLOCK, VECTOR_BYTES

PTXAS = shutil.which("ptxas")

HARNESS = """
@thread = internal global i32 0
@shuffles = internal global i32 0
@changed = internal global i1 0
@posts = internal global [4096 x [32 x i32]] zeroinitializer

define internal void @host.aligned(ptr %pointer, i64 %bytes) {
  %address = ptrtoint ptr %pointer to i64
  %skew = urem i64 %address, %bytes
  %fine = icmp eq i64 %skew, 0
  br i1 %fine, label %done, label %fault
fault:
  call void @llvm.trap()
  unreachable
done:
  ret void
}
define internal i32 @host.read.ptx.sreg.ctaid.x() {
  %thread = load i32, ptr @thread
  %block = udiv i32 %thread, BLOCK
  ret i32 %block
}
define internal i32 @host.read.ptx.sreg.tid.x() {
  %thread = load i32, ptr @thread
  %inner = urem i32 %thread, BLOCK
  ret i32 %inner
}
define internal i32 @host.shfl.sync.bfly.i32(i32 %all, i32 %x, i32 %flip, i32 %last) {
  %thread = load i32, ptr @thread
  %lane = and i32 %thread, 31
  %n = load i32, ptr @shuffles
  %n.next = add i32 %n, 1
  store i32 %n.next, ptr @shuffles
  %own = getelementptr [32 x i32], ptr @posts, i32 %n, i32 %lane
  %old = load i32, ptr %own
  store i32 %x, ptr %own
  %differs = icmp ne i32 %old, %x
  %before = load i1, ptr @changed
  %now = or i1 %before, %differs
  store i1 %now, ptr @changed
  %other = xor i32 %lane, %flip
  %theirs = getelementptr [32 x i32], ptr @posts, i32 %n, i32 %other
  %result = load i32, ptr %theirs
  ret i32 %result
}
"""

PACK = """
define internal i32 @host.pack.KIND(i32 %a, i32 %b, i32 %rest) {
  %one = insertelement <2 x i32> poison, i32 %b, i32 0
  %two = insertelement <2 x i32> %one, i32 %a, i32 1
  %up = call <2 x i32> @llvm.smax.v2i32(<2 x i32> %two, <2 x i32> splat (i32 LOW))
  %capped = call <2 x i32> @llvm.smin.v2i32(<2 x i32> %up, <2 x i32> splat (i32 TOP))
  %bytes = trunc <2 x i32> %capped to <2 x i8>
  %half = bitcast <2 x i8> %bytes to i16
  %low = zext i16 %half to i32
  %high = shl i32 %rest, 16
  %word = or i32 %high, %low
  ret i32 %word
}
"""

LAUNCHER = """
define void @launch.NAME(i32 %threads, PARAMETERS) {
entry:
  br label %warp
warp:
  %first = phi i32 [0, %entry], [%start, %replay]
  store i1 0, ptr @changed
  %end = add i32 %first, 32
  br label %lane
lane:
  %thread = phi i32 [%first, %warp], [%next, %lane]
  store i32 %thread, ptr @thread
  store i32 0, ptr @shuffles
  call void @NAME(PARAMETERS)
  %next = add i32 %thread, 1
  %more = icmp ult i32 %next, %end
  br i1 %more, label %lane, label %replay
replay:
  %changed = load i1, ptr @changed
  %start = select i1 %changed, i32 %first, i32 %end
  %again = icmp ult i32 %start, %threads
  br i1 %again, label %warp, label %done
done:
  ret void
}
"""


def assemble(ptx, architecture):
    command = [PTXAS, f"-arch=sm_{architecture}", "-o", os.devnull, "-"]
    done = subprocess.run(command, input=ptx, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


class StandInTarget(CudaTarget):
    def machine_code(self, ir):
        ptx = super().machine_code(ir)
        if PTXAS:
            assemble(ptx, self.architecture)
        access = r".*(?:load|store) .*, (ptr %\w+), align (\d+)"
        ir = re.sub(access, r"call void @host.aligned(\1, i64 \2)\n\g<0>", ir)
        parts = [re.sub(r"declare .*@llvm\.nvvm.*", "", ir), HARNESS]
        parts[0] = re.sub(r'asm "cvt.pack.sat.(.8)[^(]*', r"@host.pack.\1", parts[0])
        for kind, low, top in ("s8", "-128", "127"), ("u8", "0", "255"):
            parts.append(
                PACK.replace("KIND", kind).replace("LOW", low).replace("TOP", top)
            )
        for name, parameters in re.findall(r"ptx_kernel void @(\w+)\((.*)\)", ir):
            parts.append(
                LAUNCHER.replace("NAME", name).replace("PARAMETERS", parameters)
            )
        text = "\n".join(parts).replace("ptx_kernel", "").replace("BLOCK", str(BLOCK))
        triple, _, features = llvm.host()
        half = "+f16c" if "f16c" in features else ""
        return llvm.generate(text.replace("llvm.nvvm", "host"), triple, "", half)


def on_card(contents):
    """Copy bytes to aligned memory, past whose last vector nothing may be touched."""
    padded = contents + bytes(-len(contents) % VECTOR_BYTES)
    return fenced(np.frombuffer(padded, np.uint8), at_end=True)[: len(contents)]


class StandInRunner(Runner):
    place = HOST

    def __init__(self, program):
        self.program = program
        self._library = llvm.Library(program.code)
        self._lock = threading.Lock()

    def run(self, inputs, out, scratch):
        program = self.program
        results = [on_card(b"\xa5" * spec.nbytes) for spec in program.outputs]
        slots = [on_card(x.tobytes()) for x in inputs] + results
        slots += [on_card(b"\xa5" * program.scratch_bytes), on_card(program.constants)]
        for (kernel, operands, _, threads), step in program.schedule.calls():
            symbol = program.symbols[kernel]
            assert threads % BLOCK == 0
            pointers = [ctypes.c_void_p(slots[k].ctypes.data + n) for k, n in operands]
            launch = ctypes.CFUNCTYPE(None)(self._library.address(f"launch.{symbol}"))
            with self._lock:
                launch(threads, *pointers, ctypes.c_int64(step))
        pairs = zip(results, program.outputs, strict=True)
        return tuple(raw.view(spec.dtype).reshape(spec.shape) for raw, spec in pairs)

    def explain(self):
        return self.program.listing


@dataclass(frozen=True, kw_only=True)
class StandInBackend(Backend):
    name: str = "cuda-stand-in"
    architecture: int = 90

    def prepare(self, function, specs, constants):
        target = StandInTarget(self.architecture)
        return StandInRunner(compile_function(function, specs, constants, target))
