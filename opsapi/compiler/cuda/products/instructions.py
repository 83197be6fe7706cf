"""The instructions that multiply. Their operands are words of 32 bits."""

from __future__ import annotations

from collections.abc import Sequence

from opsapi.compiler.emit.builder import Builder, Value

Words = Sequence[Value]


def words(b: Builder, x: Value) -> list[Value]:
    """Cut a value, whose size is a multiple of theirs, into words."""
    bits = 32 if x.element == "float" else int(x.element[1:])
    vector = b.convert("bitcast", x, "i32", x.lanes * bits // 32)
    return [b.extract(vector, k) for k in range(vector.lanes)]


def multiply_add(b: Builder, totals: Words, left: Words, right: Words) -> list[Value]:
    """Add to each total the product of two floats, or four products of signed bytes."""

    def one(total: Value, x: Value, y: Value) -> Value:
        if total.element == "i32":
            return b.call("llvm.nvvm.idp4a.s.s", "i32", 1, x, y, total)
        floats = (b.convert("bitcast", word, "float") for word in (x, y))
        return b.intrinsic("fmuladd", *floats, total)

    return list(map(one, totals, left, right))


def matrix_multiply_add(
    b: Builder, totals: Sequence[Value], upper: Words, lower: Words, right: Words
) -> list[Value]:
    """Let the warp multiply 16 rows by 8 columns, over 32 bytes of terms.

    A lane brings the same 8 bytes of two rows and of a column. Its four ``totals`` are
    two columns of the upper row, and then of the lower.
    """
    element = totals[0].element
    operands = [upper[0], lower[0], upper[1], lower[1], *right]
    name = "m16n8k32.row.col.s8"
    if element == "float":
        name = "m16n8k16.row.col.f32.f32"
        operands = [b.convert("bitcast", word, "half", 2) for word in operands]
    four = f"{{{', '.join([element] * 4)}}}"
    result = b.call(f"llvm.nvvm.mma.{name}", four, 1, *operands, *totals)
    return [
        b.compute(f"extractvalue {result}, {k}", element, 1, result) for k in range(4)
    ]


def transposed(b: Builder, rows: Words) -> list[Value]:
    """Transpose four words of four bytes, by eight permutes."""
    w, x, y, z = (b.convert("bitcast", row, "i8", 4) for row in rows)
    columns = []
    for k in (0, 2):
        first, second = (
            b.shuffle(p, [k, k + 4, k + 1, k + 5], q) for p, q in [(w, x), (y, z)]
        )
        columns += [b.shuffle(first, [j, j + 1, j + 4, j + 5], second) for j in (0, 2)]
    return [b.convert("bitcast", column, "i32", 1) for column in columns]
