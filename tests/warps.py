"""Runs the IR of the CUDA target's kernels on the host, a warp at a time.

The instructions are modelled from NVIDIA's PTX manual, and share no code with the
compiler. For those that join a warp's lanes, the warp is replayed, each lane reading
what the others posted, until no post changes. A misaligned access is fatal, as on a
card, and so is a warp whose lanes do not all reach such an instruction.
"""

import ctypes
import mmap
import re

from opsapi.compiler import llvm

MOST_POSTS = 1 << 20
POSTS = mmap.mmap(-1, MOST_POSTS * 768, mmap.MAP_PRIVATE)
"""For each instruction of a warp, room for two matrices with rows of 32 bytes."""

STATE = f"""
@tid.x = internal global i32 0
@ctaid.x = internal global i32 0
@ctaid.y = internal global i32 0
@nctaid.y = internal global i32 0
@posted = internal global i32 0
@changed = internal global i1 0
@round = internal global i32 0
@stopped = internal global i1 0

define internal void @require(i1 %fine) {{
  br i1 %fine, label %done, label %fault
fault:
  call void @llvm.trap()
  unreachable
done:
  ret void
}}
define internal void @aligned(ptr %pointer, i64 %bytes) {{
  %address = ptrtoint ptr %pointer to i64
  %low = sub i64 %bytes, 1
  %skew = and i64 %address, %low
  %fine = icmp eq i64 %skew, 0
  call void @require(i1 %fine)
  ret void
}}
define internal ptr @board() {{
  %n = load i32, ptr @posted
  %next = add i32 %n, 1
  store i32 %next, ptr @posted
  %fits = icmp ult i32 %n, {MOST_POSTS}
  call void @require(i1 %fits)
  %board = getelementptr [768 x i8], ptr @stand_in_posts, i32 %n
  ret ptr %board
}}
define internal void @post(ptr %at, i32 %x) {{
  %old = load i32, ptr %at
  store i32 %x, ptr %at
  %differs = icmp ne i32 %old, %x
  %before = load i1, ptr @changed
  %now = or i1 %before, %differs
  store i1 %now, ptr @changed
  ret void
}}
@stand_in_posts = external global i8

define void @launch(ptr %kernel, ptr %arguments, i32 %blocks, i32 %ys, i32 %threads) {{
entry:
  store i32 %ys, ptr @nctaid.y
  %warps = udiv i32 %threads, 32
  %row = mul i32 %blocks, %warps
  %all = mul i32 %row, %ys
  br label %warp
warp:
  %done = phi i32 [0, %entry], [%count, %replay]
  %round = phi i32 [0, %entry], [%rounds, %replay]
  store i32 %round, ptr @round
  store i1 0, ptr @changed
  ; Any order is allowed, and the reverse shows up a reliance on the natural one.
  %left = sub i32 %all, %done
  %number = sub i32 %left, 1
  %block = udiv i32 %number, %warps
  %x = urem i32 %block, %blocks
  %y = udiv i32 %block, %blocks
  store i32 %x, ptr @ctaid.x
  store i32 %y, ptr @ctaid.y
  %within = urem i32 %number, %warps
  %first = mul i32 %within, 32
  br label %lanes
lanes:
  %lane = phi i32 [0, %warp], [%next, %lanes]
  %others = phi i32 [0, %warp], [%posted, %lanes]
  %thread = add i32 %first, %lane
  store i32 %thread, ptr @tid.x
  store i32 0, ptr @posted
  call void %kernel(ptr %arguments)
  %posted = load i32, ptr @posted
  %same = icmp eq i32 %posted, %others
  %leads = icmp eq i32 %lane, 0
  %converged = or i1 %same, %leads
  call void @require(i1 %converged)
  %next = add i32 %lane, 1
  %more = icmp ult i32 %next, 32
  br i1 %more, label %lanes, label %replay
replay:
  %changed = load i1, ptr @changed
  %following = add i32 %done, 1
  %count = select i1 %changed, i32 %done, i32 %following
  %later = add i32 %round, 1
  %rounds = select i1 %changed, i32 %later, i32 0
  %again = icmp ult i32 %count, %all
  br i1 %again, label %warp, label %end
end:
  ret void
}}
"""

SHUFFLE = """
define internal i32 @NAME(i32 %all, i32 %x, i32 %flip, i32 %last) {
  %thread = load i32, ptr @tid.x
  %lane = and i32 %thread, 31
  %board = call ptr @board()
  %own = getelementptr i32, ptr %board, i32 %lane
  call void @post(ptr %own, i32 %x)
  ; Each round gets one shuffle further, and the lane stops where others have not been.
  %posted = load i32, ptr @posted
  %round = load i32, ptr @round
  %early = icmp ugt i32 %posted, %round
  store i1 %early, ptr @stopped
  %before = load i1, ptr @changed
  %now = or i1 %before, %early
  store i1 %now, ptr @changed
  %other = xor i32 %lane, %flip
  %theirs = getelementptr i32, ptr %board, i32 %other
  %result = load i32, ptr %theirs
  ret i32 %result
}
"""

STOP = r"""\g<0>
  %\1.stopped = load i1, ptr @stopped
  br i1 %\1.stopped, label %\1.stop, label %\1.on
\1.stop:
  ret void
\1.on:"""

DOT = """
define internal i32 @NAME(i32 %a, i32 %b, i32 %c) {
  %a.bytes = bitcast i32 %a to <4 x i8>
  %b.bytes = bitcast i32 %b to <4 x i8>
  %a.wide = sext <4 x i8> %a.bytes to <4 x i32>
  %b.wide = sext <4 x i8> %b.bytes to <4 x i32>
  %products = mul <4 x i32> %a.wide, %b.wide
  %sum = call i32 @llvm.vector.reduce.add.v4i32(<4 x i32> %products)
  %d = add i32 %sum, %c
  ret i32 %d
}
"""


def pack(low, top):
    return f"""
define internal i32 @NAME(i32 %a, i32 %b, i32 %rest) {{
  %one = insertelement <2 x i32> poison, i32 %b, i32 0
  %two = insertelement <2 x i32> %one, i32 %a, i32 1
  %up = call <2 x i32> @llvm.smax.v2i32(<2 x i32> %two, <2 x i32> splat (i32 {low}))
  %capped = call <2 x i32> @llvm.smin.v2i32(<2 x i32> %up, <2 x i32> splat (i32 {top}))
  %bytes = trunc <2 x i32> %capped to <2 x i8>
  %half = bitcast <2 x i8> %bytes to i16
  %low = zext i16 %half to i32
  %high = shl i32 %rest, 16
  %word = or i32 %high, %low
  ret i32 %word
}}
"""


def mma(depth, element, register, total):
    """D = A * B + C for 16 x ``depth`` by ``depth`` x 8, as "Matrix Fragments" has it.

    With n elements to a register, g = lane >> 2 and t = lane % 4, register r starts at:
    of A, row g + 8 * (r % 2) and column n * t + depth / 2 * (r // 2); of B, row
    n * t + depth / 2 * r and column g; of C, row g + 8 * (r // 2) and column
    2 * t + r % 2.
    """
    n, line, wide = depth // 8, f"<{depth} x {element}>", f"<{depth} x {total}>"
    four = f"{{{total}, {total}, {total}, {total}}}"
    registers = [f"a{r}" for r in range(4)] + ["b0", "b1"]
    parameters = [f"{register} %{r}" for r in registers]
    parameters += [f"{total} %c{r}" for r in range(4)]
    text = f"""
define internal {four} @NAME({", ".join(parameters)}) {{
  %thread = load i32, ptr @tid.x
  %lane = and i32 %thread, 31
  %g = lshr i32 %lane, 2
  %t = and i32 %lane, 3
  %nt = mul i32 %t, {n}
  %tt = mul i32 %t, 2
  %a = call ptr @board()
  %b = getelementptr {line}, ptr %a, i32 16
  %round = load i32, ptr @round
  %replaying = icmp ne i32 %round, 0
  %before = load i1, ptr @changed
  %now = select i1 %replaying, i1 %before, i1 1
  store i1 %now, ptr @changed
"""
    places = [(8 * (r % 2), r // 2) for r in range(4)] + [(0, r) for r in range(2)]
    for name, (down, half) in zip(registers, places, strict=True):
        text += f"""
  %{name}.line = add i32 %g, {down}
  %{name}.k = add i32 %nt, {depth // 2 * half}
  %{name}.at = getelementptr [{depth} x {element}], ptr %{name[0]}, i32 %{name}.line, i32 %{name}.k
  %{name}.bits = bitcast {register} %{name} to i32
  call void @post(ptr %{name}.at, i32 %{name}.bits)"""  # noqa: E501
    widen, times, plus, summed = (
        ("sext", "mul", "add", f"add.v{depth}i32(")
        if total == "i32"
        else ("fpext", "fmul", "fadd", f"fadd.v{depth}f32(float -0.0, ")
    )
    for r in range(4):  # Until all have posted, it adds nothing.
        text += f"""
  %row{r} = add i32 %g, {8 * (r // 2)}
  %column{r} = add i32 %tt, {r % 2}
  %x{r}.at = getelementptr {line}, ptr %a, i32 %row{r}
  %y{r}.at = getelementptr {line}, ptr %b, i32 %column{r}
  %x{r} = load {line}, ptr %x{r}.at
  %y{r} = load {line}, ptr %y{r}.at
  %x{r}.wide = {widen} {line} %x{r} to {wide}
  %y{r}.wide = {widen} {line} %y{r} to {wide}
  %products{r} = {times} {wide} %x{r}.wide, %y{r}.wide
  %sum{r} = call {total} @llvm.vector.reduce.{summed}{wide} %products{r})
  %whole{r} = {plus} {total} %sum{r}, %c{r}
  %d{r} = select i1 %replaying, {total} %whole{r}, {total} %c{r}
  %four{r} = insertvalue {four} {f"%four{r - 1}" if r else "poison"}, {total} %d{r}, {r}"""  # noqa: E501
    return f"{text}\n  ret {four} %four3\n}}"


MODELS = {
    "shfl.sync.bfly.i32": SHUFFLE,
    "idp4a.s.s": DOT,
    "pack.s8": pack(-128, 127),
    "pack.u8": pack(0, 255),
    "mma.m16n8k32.row.col.s8": mma(32, "i8", "i32", "i32"),
    "mma.m16n8k16.row.col.f32.f32": mma(16, "half", "<2 x half>", "float"),
}


def entry(name, parameters):
    """Return a function that calls a kernel with the words of an array."""
    kinds = [parameter.split()[0] for parameter in parameters.split(", ")]
    loads = "".join(
        f"%at{k} = getelementptr i64, ptr %words, i64 {k}\n"
        f"%word{k} = load {kind}, ptr %at{k}\n"
        for k, kind in enumerate(kinds)
    )
    words = ", ".join(f"{kind} %word{k}" for k, kind in enumerate(kinds))
    body = f"{loads}call void @{name}({words})\nret void"
    return f"define void @enter.{name}(ptr %words) {{\n{body}\n}}"


def host_code(ir):
    access = r".*(?:load|store) .*, (ptr %\w+), align (?!1$)(\d+)"
    ir = re.sub(access, r"call void @aligned(\1, i64 \2)\n\g<0>", ir, flags=re.M)
    ir = re.sub(r"declare .*@llvm\.nvvm.*", "", ir)
    ir = re.sub(r"call i32 @llvm.nvvm.read.ptx.sreg.(.*)\(\)", r"load i32, ptr @\1", ir)
    ir = re.sub(r'asm "cvt.pack.sat.(.8)[^(]*', r"@llvm.nvvm.pack.\1", ir)
    ir = re.sub(r"%(\w+) = call i32 @llvm.nvvm.shfl.*", STOP, ir)
    used = sorted(set(re.findall(r"@llvm\.nvvm\.([\w.]+)", ir)))
    parts = [
        ir,
        STATE,
        *(MODELS[name].replace("NAME", f"host.{name}") for name in used),
    ]
    parts += [entry(*k) for k in re.findall(r"ptx_kernel void @(\w+)\((.*)\)", ir)]
    text = "\n".join(parts).replace("ptx_kernel", "").replace("llvm.nvvm", "host")
    triple, _, features = llvm.host()
    flags = ",".join(f"+{name}" for name in ("avx2", "f16c", "fma") if name in features)
    return llvm.generate(text, triple, "", flags)


class Kernels:
    """The result of `host_code`, loaded. Only one kernel may run at a time."""

    def __init__(self, code):
        posts = ctypes.addressof(ctypes.c_char.from_buffer(POSTS))
        self._library = llvm.Library(code, {"stand_in_posts": posts})
        kind = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, *[ctypes.c_int32] * 3)
        self._launch = kind(self._library.address("launch"))

    def run(self, symbol, grid, threads, arguments):
        words = (ctypes.c_int64 * len(arguments))(*arguments)
        self._launch(self._library.address(f"enter.{symbol}"), words, *grid, threads)
