"""Writing the text of an LLVM function.

LLVM's IR optimizer would double the time to compile, so it is not run. The builder
does the two things that matter: it never computes a value twice, and it computes
each in the outermost loop where its operands are known.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_FLOATS = {"float": "f32", "double": "f64"}


class Value(NamedTuple):
    """A scalar or vector of ``element``, known from the scope at ``depth`` inward."""

    text: str
    element: str
    lanes: int = 1
    depth: int = 0

    @property
    def type(self) -> str:
        return vector_type(self.element, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def constant(value: Any, element: str) -> Value:
    if element in _FLOATS:  # LLVM spells both as the bits of a double.
        return Value(f"0x{struct.pack('>d', value).hex()}", element)
    return Value(str(int(value)), element)


def constants(values: Sequence[int], element: str) -> Value:
    if len(values) == 1:
        return constant(values[0], element)
    return Value(
        f"<{', '.join(f'{element} {v}' for v in values)}>", element, len(values)
    )


@dataclass
class _Scope:
    lines: list[str] = field(default_factory=list)
    known: dict[str, Value] = field(default_factory=dict)
    conditional: bool = False


class Builder:
    def __init__(self, index_type: str) -> None:
        self.index_type = index_type
        self.declarations: set[str] = set()
        self._scopes = [_Scope()]
        self._numbers = itertools.count()

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    def body(self) -> str:
        return "\n".join(self._scopes[0].lines)

    def fresh(self, element: str, lanes: int = 1, depth: int | None = None) -> Value:
        depth = self.depth if depth is None else depth
        return Value(f"%v{next(self._numbers)}", element, lanes, depth)

    def effect(self, line: str) -> None:
        """Append an instruction that must run here."""
        self._scopes[-1].lines.append(line)

    def compute(
        self, text: str, element: str, lanes: int, *operands: Value, depth: int = 0
    ) -> Value:
        """Return a pure instruction's result, placed no farther out than ``depth``."""
        depth = max([depth, *(operand.depth for operand in operands)])
        for scope in self._scopes[depth:]:
            if text in scope.known:
                return scope.known[text]
        # Nothing leaves a branch, outside of which it may be unsafe or wasted.
        branches = (k for k, scope in enumerate(self._scopes) if scope.conditional)
        depth = max([depth, *branches])
        self._scopes[depth].known[text] = result = self.fresh(element, lanes, depth)
        self._scopes[depth].lines.append(f"{result.text} = {text}")
        return result

    def stack(self, element: str, count: int) -> Value:
        result = self.fresh("ptr", depth=0)
        self._scopes[0].lines.insert(
            0, f"{result.text} = alloca [{count} x {element}], align 64"
        )
        return result

    def splat(self, x: Value, lanes: int) -> Value:
        if x.lanes == lanes:
            return x
        if not x.text.startswith("%"):
            return Value(f"splat ({x})", x.element, lanes)
        return self.shuffle(
            self.insert(Value("poison", x.element, lanes), x, 0), [0] * lanes
        )

    def matched(self, *values: Value) -> list[Value]:
        lanes = max(value.lanes for value in values)
        return [self.splat(value, lanes) for value in values]

    def binary(self, op: str, a: Value, b: Value | int, *, depth: int = 0) -> Value:
        """Apply an arithmetic instruction or a comparison, such as ``"icmp ult"``."""
        a, b = self.matched(a, b if isinstance(b, Value) else constant(b, a.element))
        element = "i1" if "cmp" in op else a.element
        return self.compute(f"{op} {a}, {b.text}", element, a.lanes, a, b, depth=depth)

    def select(self, test: Value, yes: Value, no: Value) -> Value:
        yes, no = (
            self.matched(test, yes, no)[1:] if test.lanes > 1 else self.matched(yes, no)
        )
        return self.compute(
            f"select {test}, {yes}, {no}", yes.element, yes.lanes, test, yes, no
        )

    def convert(
        self, op: str, x: Value, element: str, lanes: int | None = None
    ) -> Value:
        lanes = lanes or x.lanes
        if (element, lanes) == (x.element, x.lanes):
            return x
        return self.compute(
            f"{op} {x} to {vector_type(element, lanes)}", element, lanes, x
        )

    def resize(self, x: Value, element: str, *, signed: bool) -> Value:
        """Convert between integer types."""
        narrower = int(element[1:]) < int(x.element[1:])
        return self.convert(
            "trunc" if narrower else "sext" if signed else "zext", x, element
        )

    def call(
        self, name: str, element: str, lanes: int, *args: Value, depth: int = 0
    ) -> Value:
        result = vector_type(element, lanes)
        self.declarations.add(
            f"declare {result} @{name}({', '.join(a.type for a in args)})"
        )
        text = f"call {result} @{name}({', '.join(map(str, args))})"
        return self.compute(text, element, lanes, *args, depth=depth)

    def intrinsic(self, name: str, *args: Value, flag: bool = False) -> Value:
        """Call an elementwise intrinsic, with a last argument of false if ``flag``."""
        first, *rest = self.matched(*args)
        suffix = f"v{first.lanes}" * (first.lanes > 1) + _FLOATS.get(
            first.element, first.element
        )
        rest += [constant(0, "i1")] * flag
        return self.call(
            f"llvm.{name}.{suffix}", first.element, first.lanes, first, *rest
        )

    def extract(self, x: Value, lane: int) -> Value:
        if x.lanes == 1:
            return x
        return self.compute(f"extractelement {x}, i32 {lane}", x.element, 1, x)

    def insert(self, vector: Value, x: Value, lane: int) -> Value:
        text = f"insertelement {vector}, {x}, i32 {lane}"
        return self.compute(text, x.element, vector.lanes, vector, x)

    def assemble(self, scalars: Sequence[Value]) -> Value:
        vector = Value("poison", scalars[0].element, len(scalars))
        for lane, x in enumerate(scalars):
            vector = self.insert(vector, x, lane) if len(scalars) > 1 else x
        return vector

    def shuffle(self, a: Value, picks: Sequence[int], b: Value | None = None) -> Value:
        """Pick lanes of ``a``, or of ``a`` followed by ``b``; -1 picks anything."""
        if list(picks) == list(range(a.lanes)):
            return a
        if a.lanes == 1:
            return self.splat(a, len(picks))
        if len(picks) == 1:
            return self.extract(a, picks[0])
        b = b or Value("poison", a.element, a.lanes)
        mask = ", ".join(f"i32 {'poison' if pick < 0 else pick}" for pick in picks)
        text = f"shufflevector {a}, {b}, <{len(picks)} x i32> <{mask}>"
        return self.compute(text, a.element, len(picks), a, b)

    def concatenate(self, vectors: Sequence[Value]) -> Value:
        """Join equal vectors, whose number is a power of two."""
        while len(vectors) > 1:
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [self.shuffle(a, range(2 * a.lanes), b) for a, b in pairs]
        return vectors[0]

    def pointer(self, base: Value, element: str, offset: Value | int) -> Value:
        if offset == 0:
            return base
        offset = (
            offset if isinstance(offset, Value) else constant(offset, self.index_type)
        )
        return self.compute(
            f"getelementptr {element}, {base}, {offset}", "ptr", 1, base, offset
        )

    def load(
        self, pointer: Value, element: str, lanes: int, align: int, depth: int = 0
    ) -> Value:
        """Read memory that has not changed since the scope at ``depth`` began."""
        text = f"load {vector_type(element, lanes)}, {pointer}, align {align}"
        return self.compute(text, element, lanes, pointer, depth=depth)

    def prefetch(self, pointer: Value, *, write: bool) -> None:
        self.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.effect(
            f"call void @llvm.prefetch.p0({pointer}, i32 {write:d}, i32 3, i32 1)"
        )

    def copy(self, to: Value, source: Value, nbytes: Value) -> None:
        name = f"llvm.memcpy.p0.p0.{nbytes.element}"
        self.declarations.add(f"declare void @{name}(ptr, ptr, {nbytes.type}, i1)")
        self.effect(f"call void @{name}({to}, {source}, {nbytes}, i1 0)")

    def loop(
        self,
        start: Value,
        stop: Value,
        body: Callable[[Value, list[Value]], Sequence[Value] | None],
        carried: Sequence[Value] = (),
    ) -> list[Value]:
        """Run ``body`` from ``start`` to ``stop``, at least once.

        It takes the counter and the carried values, and returns their next values.
        """
        label = f"loop{next(self._numbers)}"
        self._scopes.append(scope := _Scope())
        counter = self.fresh(start.element)
        current = [self.fresh(x.element, x.lanes) for x in carried]
        following = list(body(counter, current) or ())
        count = self.binary("add nsw", counter, 1)
        again = self.binary("icmp slt", count, stop)
        self._scopes.pop()
        self.effect(f"br label %{label}.in\n{label}.in:\nbr label %{label}\n{label}:")
        for x, a, b in zip(
            [counter, *current], [start, *carried], [count, *following], strict=True
        ):
            sources = f"[{a.text}, %{label}.in], [{b.text}, %{label}.end]"
            self.effect(f"{x.text} = phi {x.type} {sources}")
        self._scopes[-1].lines += scope.lines
        self.effect(f"br label %{label}.end\n{label}.end:")
        self.effect(f"br {again}, label %{label}, label %{label}.out\n{label}.out:")
        return [x._replace(depth=self.depth) for x in following]

    def all(self, tests: Value) -> Value:
        if tests.lanes == 1:
            return tests
        return self.call(f"llvm.vector.reduce.and.v{tests.lanes}i1", "i1", 1, tests)

    def unless(
        self, test: Value, body: Callable[[], Value | None], usual: Value | None = None
    ) -> Any:
        """Run ``body`` if ``test`` fails, as it seldom does, to replace ``usual``."""
        label = f"unless{next(self._numbers)}"
        self._scopes.append(scope := _Scope(conditional=True))
        other = body()
        other = other and usual and self.splat(other, usual.lanes)
        self._scopes.pop()
        likely = '!prof !{!"branch_weights", i32 1000, i32 1}'
        self.effect(f"br label %{label}.in\n{label}.in:")
        self.effect(
            f"br {test}, label %{label}.out, label %{label}, {likely}\n{label}:"
        )
        self._scopes[-1].lines += scope.lines
        self.effect(f"br label %{label}.end\n{label}.end:")
        self.effect(f"br label %{label}.out\n{label}.out:")
        if not (other and usual):
            return None
        result = self.fresh(usual.element, usual.lanes)
        sources = f"[{usual.text}, %{label}.in], [{other.text}, %{label}.end]"
        self.effect(f"{result.text} = phi {result.type} {sources}")
        return result
