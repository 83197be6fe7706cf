"""A kernel as a function that one thread runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

from opsapi.arrays import is_float
from opsapi.compiler.cuda.tiling import BLOCK, VECTOR_BYTES, Share, padded
from opsapi.compiler.emit.arithmetic import element, stored_element
from opsapi.compiler.emit.builder import Builder, Value, constant
from opsapi.compiler.emit.emitter import Emitter
from opsapi.compiler.index import Index, ceil_div
from opsapi.compiler.schedule.ir import Access, Buffer, Expr, Kernel, Statement

# frem is inexact on this target. Taking away halved multiples of the divisor is exact.
_REMAINDER = """\
define internal double @exact_remainder(double %x, double %y) {
entry:
  %a = call double @llvm.fabs.f64(double %x)
  %b = call double @llvm.fabs.f64(double %y)
  %finite = fcmp olt double %a, 0x7FF0000000000000
  %nonzero = fcmp ogt double %b, 0.0
  %defined = and i1 %finite, %nonzero
  br i1 %defined, label %grow, label %undefined
grow:
  %multiple = phi double [%b, %entry], [%doubled, %grow]
  %doubled = fadd double %multiple, %multiple
  %fits = fcmp ole double %doubled, %a
  br i1 %fits, label %grow, label %shrink
shrink:
  %step = phi double [%multiple, %grow], [%halved, %shrink]
  %rest = phi double [%a, %grow], [%left, %shrink]
  %less = fsub double %rest, %step
  %goes = fcmp oge double %rest, %step
  %left = select i1 %goes, double %less, double %rest
  %halved = fmul double %step, 0.5
  %more = fcmp ogt double %step, %b
  br i1 %more, label %shrink, label %done
done:
  %signed = call double @llvm.copysign.f64(double %left, double %x)
  ret double %signed
undefined:
  ret double 0x7FF8000000000000
}"""


def _needs_64_bits(kernel: Kernel) -> bool:
    indices = [
        i for s in kernel.stores() for i in (s.target.offset, *s.value.indices())
    ]
    indices += [op.index for index in indices for op in index.operations()]
    largest = [abs(end) for index in indices for end in index.bounds]
    return (
        max(*largest, *(b.size for b in kernel.buffers()), kernel.task.extent) >= 2**31
    )


def _pitch(buffer: Buffer) -> int:
    """Return how far apart stacked samples lie. A caller's arrays have no gaps."""
    if buffer.space == "scratch":
        return padded(buffer.nbytes)
    return buffer.nbytes if buffer.space in ("input", "output") else 0


class CudaEmitter(Emitter):
    """If samples are ``stacked``, they are the grid's second axis."""

    def __init__(self, kernel: Kernel, *, stacked: bool) -> None:
        super().__init__(Builder("i64" if _needs_64_bits(kernel) else "i32"))
        self._stacked = stacked
        self._first_samples: dict[Buffer, Value] = {}
        self.sample = constant(0, self.b.index_type)

    def function(self, kernel: Kernel, operands: Sequence[Buffer]) -> str:
        b, written = self.b, {store.target.buffer for store in kernel.stores()}
        parameters = []
        for k, buffer in enumerate(operands):
            self.pointers[buffer] = Value(f"%operand{k}", "ptr")
            parameters.append(
                f"ptr noalias {'readonly ' * (buffer not in written)}%operand{k}"
            )
        parameters.append("i64 %step")
        self.enter(kernel)
        if self._stacked:
            self._first_samples = {x: self.pointers[x] for x in operands if _pitch(x)}
            self.enter_sample(self.special("ctaid.y"))
        self.task(kernel.task, self._thread(0), kernel.body)
        heading = f"define ptx_kernel void @kernel({', '.join(parameters)})"
        return f"{heading} {{\n{b.body()}\nret void\n}}"

    def special(self, register: str) -> Value:
        value = self.b.call(f"llvm.nvvm.read.ptx.sreg.{register}", "i32", 1)
        return self.b.resize(value, self.b.index_type, signed=False)

    def _block(self, first_thread: int) -> Value:
        return self.b.binary("sub", self.special("ctaid.x"), first_thread // BLOCK)

    def _thread(self, first: int) -> Value:
        earlier = self.b.binary("mul", self._block(first), BLOCK)
        return self.b.binary("add", earlier, self.special("tid.x"))

    def enter_sample(self, sample: Value) -> None:
        """Point to one sample's part of each buffer."""
        b, self.sample = self.b, sample
        for buffer, first in self._first_samples.items():
            wide = b.resize(sample, "i64", signed=False)
            self.pointers[buffer] = b.pointer(
                first, "i8", b.binary("mul", wide, _pitch(buffer))
            )

    def _statement(self, statement: Statement) -> None:
        if not isinstance(statement, Share):
            return super()._statement(statement)
        var, start = statement.var, statement.start
        others = self.b.binary("icmp uge", self._block(start), var.extent // BLOCK)
        return self.b.unless(
            others, lambda: self.task(var, self._thread(start), statement.body)
        )

    def alignment(self, buffer: Buffer, offset: Index) -> int:
        pitch = _pitch(buffer) * self._stacked
        return math.gcd(offset.divisor * buffer.dtype.itemsize, pitch, VECTOR_BYTES)

    def moved(self, pointer: Value, buffer: Buffer, offset: Index) -> Value:
        """Return an address in a buffer that is some elements after another."""
        stored = stored_element(buffer.dtype)
        if offset.terms:
            pointer = self.b.pointer(pointer, stored, self.index(Index(offset.terms)))
        return self.b.pointer(pointer, stored, offset.offset)

    def load_together(self, accesses: Sequence[Access]) -> dict[Access, Value]:
        """Start every load before anything waits for one."""
        return {access: self.load(access) for access in accesses}

    def read(
        self, buffer: Buffer, pointer: Value, lanes: int = 1, align: int = 0
    ) -> Value:
        """Read an unaligned vector as the words that hold it, shifted into place."""
        b, nbytes = self.b, lanes * buffer.dtype.itemsize
        if align >= 4 or lanes < 4 or buffer.dtype.itemsize >= 4:
            return super().read(buffer, pointer, lanes, align)
        skew = b.binary("and", b.convert("ptrtoint", pointer, "i32"), 3)
        first = b.pointer(pointer, "i8", b.binary("sub", constant(0, "i32"), skew))
        # The last word is not needed, and may not exist, if there is no skew.
        last = b.select(
            b.binary("icmp eq", skew, 0), constant(0, "i32"), constant(nbytes, "i32")
        )
        words = [
            b.load(b.pointer(first, "i8", k), "i32", 1, 4, self.unchanged_since(buffer))
            for k in (*range(0, nbytes, 4), last)
        ]
        bits = b.binary("shl", skew, 3)
        joined = [b.intrinsic("fshr", high, low, bits) for low, high in pairwise(words)]
        return b.convert(
            "bitcast", b.assemble(joined), stored_element(buffer.dtype), lanes
        )

    def fold(self, e: Expr, x: Value) -> Value:
        """After the lanes, combine a team's threads. Each ends with the same result."""
        x = super().fold(e, x)
        for bit in range(e.detail[2].bit_length() - 1):
            x = self.combine(e, x, self._from_neighbour(e, x, 1 << bit))
        return x

    def _from_neighbour(self, e: Expr, x: Value, distance: int) -> Value:
        b, size = self.b, e.dtype.itemsize
        bits = b.convert("bitcast", x, f"i{8 * size}")
        wide = b.resize(bits, "i64" if size == 8 else "i32", signed=False)
        words = b.convert("bitcast", wide, "i32", ceil_div(size, 4))
        everyone, flip, last = (constant(n, "i32") for n in (-1, distance, 31))
        theirs = [
            b.call(
                "llvm.nvvm.shfl.sync.bfly.i32",
                "i32",
                1,
                everyone,
                b.extract(words, k),
                flip,
                last,
            )
            for k in range(words.lanes)
        ]
        wide = b.convert("bitcast", b.assemble(theirs), wide.element, 1)
        return b.convert(
            "bitcast", b.resize(wide, bits.element, signed=False), element(e.dtype)
        )

    def pointwise(self, e: Expr, args: Sequence[Value]) -> Value:
        if e.op == "saturate" and e.dtype.itemsize == 1 and args[0].lanes >= 4:
            return self._packed(args[0], "s8" if e.dtype.kind == "i" else "u8")
        if e.op == "rem" and is_float(e.dtype):
            return self._remainder(e, args)
        return super().pointwise(e, args)

    def _packed(self, x: Value, kind: str) -> Value:
        """Each instruction saturates two lanes, and shifts them into a word."""
        b, words = self.b, []
        pack = f'call i32 asm "cvt.pack.sat.{kind}.s32.b32 $0, $1, $2, $3;", "=r,r,r,r"'
        for start in range(0, x.lanes, 4):
            word = constant(0, "i32")
            for lane in (start + 2, start):
                args = b.extract(x, lane + 1), b.extract(x, lane), word
                word = b.compute(
                    f"{pack}({', '.join(map(str, args))})", "i32", 1, *args
                )
            words.append(word)
        return b.convert("bitcast", b.assemble(words), "i8", x.lanes)

    def _remainder(self, e: Expr, args: Sequence[Value]) -> Value:
        b = self.b
        b.declarations.add(_REMAINDER)
        x, y = (b.convert("fpext", arg, "double") for arg in b.matched(*args))
        pairs = [(b.extract(x, k), b.extract(y, k)) for k in range(x.lanes)]
        results = [
            b.compute(f"call double @exact_remainder({p}, {q})", "double", 1, p, q)
            for p, q in pairs
        ]
        return b.convert("fptrunc", b.assemble(results), element(e.dtype))
