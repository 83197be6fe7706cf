"""Conversions between float32 and the 16-bit floats, in integer arithmetic."""

from __future__ import annotations

from opsapi.arrays import FLOAT16, FLOAT32, INT32
from opsapi.compiler.graph import Node
from opsapi.compiler.simplify.ranges import Ranges
from opsapi.compiler.simplify.rewriting import Rule
from opsapi.compiler.trace.array import Tracer, bitcast
from opsapi.compiler.trace.elementwise import cast, isnan, minimum, where


def expand_halves(keep_float16: bool) -> Rule:
    """Make the rule that spells out these casts; float16 only if the target must."""
    expansions = {
        ("bfloat16", "float32"): _from_bfloat16,
        ("float32", "bfloat16"): _to_bfloat16,
    }
    if not keep_float16:
        expansions |= {
            ("float16", "float32"): _from_float16,
            ("float32", "float16"): _to_float16,
        }

    def rule(node: Node, _: Ranges) -> Node | None:
        if node.op == "cast" and (
            expand := expansions.get((node.args[0].dtype.name, node.dtype.name))
        ):
            return expand(Tracer(node.args[0])).node
        return None

    return rule


def _drop_bits(bits: Tracer, count: int) -> Tracer:
    """Shift right, rounding to nearest with ties to even."""
    return (bits + (2 ** (count - 1) - 1) + (bits >> count & 1)) >> count


def _from_bfloat16(x: Tracer) -> Tracer:
    return bitcast(cast(bitcast(x, "uint16"), "uint32") << 16, FLOAT32)


def _to_bfloat16(x: Tracer) -> Tracer:
    bits = where(isnan(x), 0x7FC0, _drop_bits(bitcast(x, "uint32"), 16))
    return bitcast(cast(bits, "uint16"), "bfloat16")


def _from_float16(x: Tracer) -> Tracer:
    bits = cast(bitcast(x, "uint16"), INT32)
    size = bits & 0x7FFF
    # The exponents' biases differ by 112, and their greatest values by 224.
    normal = (size << 13) + where(size >= 0x7C00, cast(224 << 23, INT32), 112 << 23)
    subnormal = bitcast(cast(size, FLOAT32) * 2.0**-24, INT32)
    return bitcast(where(size < 0x400, subnormal, normal) | (bits >> 15 << 31), FLOAT32)


def _to_float16(x: Tracer) -> Tracer:
    size = abs(x)
    normal = minimum(_drop_bits(bitcast(size, INT32) - (112 << 23), 13), 0x7C00)
    # Floats near 0.5 are 2**-24 apart, as are the subnormals of float16.
    subnormal = bitcast(size + 0.5, INT32) - (126 << 23)
    bits = where(isnan(x), 0x7E00, where(size < 2.0**-14, subnormal, normal))
    return bitcast(cast(bits | (bitcast(x, INT32) >> 16 & 0x8000), "uint16"), FLOAT16)
