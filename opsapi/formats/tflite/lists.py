"""Finding the writes to a list of tensors, in the body of a loop.

The converter spells ``rows[i] = row`` as ``concat(rows[:i], row, rows[i + 1:])``. Those
slices have another shape in each trip, so the loop would have to be unrolled. As one
DYNAMIC_UPDATE_SLICE, it keeps its shapes.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

from opsapi.formats.tflite.container import Operator, Subgraph


def with_updates(body: Subgraph) -> Subgraph:
    """Replace each such write, and drop its two slices."""
    matcher = _Matcher(body)
    replaced: dict[Operator, Operator | None] = {}
    for op in body.operators:
        replaced |= matcher.write(op)
    operators = (replaced.get(op, op) for op in body.operators)
    return replace(body, operators=tuple(filter(None, operators)))


class _Matcher:
    def __init__(self, body: Subgraph) -> None:
        self.tensors = body.tensors
        self.writers = {k: op for op in body.operators for k in op.outputs}
        self.uses = Counter(k for op in body.operators for k in op.inputs)
        self.uses.update(body.outputs)

    def write(self, op: Operator) -> dict[Operator, Operator | None]:
        """Say what becomes of a write's three operators, if this one ends a write."""
        if not (_is(op, "CONCATENATION", 3) and op.options.axis == 0):
            return {}
        head, tail = (self.made(k, "SLICE", 3) for k in op.inputs[::2])
        if not (head and tail and self.only_here(op) and self.surround(head, tail)):
            return {}
        # The head's size is (i, -1, ...), which an update moves to (i, 0, ...).
        inputs = head.inputs[0], op.inputs[1], head.inputs[2]
        name, options = "DYNAMIC_UPDATE_SLICE", SimpleNamespace()
        update = replace(op, name=name, inputs=inputs, options=options)
        return {head: None, tail: None, op: update}

    def only_here(self, op: Operator) -> bool:
        """Tell whether one plain row is joined to slices that nothing else reads."""
        row = self.tensors[op.inputs[1]]
        plain = all(self.tensors[k].quantization is None for k in op.inputs)
        single = (row.signature or row.shape)[:1] == (1,)
        return plain and single and all(self.uses[k] == 1 for k in op.inputs[::2])

    def surround(self, head: Operator, tail: Operator) -> bool:
        """Tell whether two slices are ``rows[:i]`` and ``rows[i + 1:]``."""
        (rows, start, size), (others, begin, rest) = head.inputs, tail.inputs
        position, following = self.leader(size, -1), self.leader(begin, 0)
        if following is None or not (step := self.made(following, "ADD", 2)):
            return False
        adjacent = step.inputs[0] == position and self.holds(step.inputs[1], 1)
        return (
            adjacent
            and rows == others
            and self.holds(start, 0)
            and self.holds(rest, -1)
        )

    def leader(self, vector: int, rest: int) -> int | None:
        """Return the scalar ``i`` of a vector that is ``(i, rest, rest, ...)``."""
        if joined := self.made(vector, "CONCATENATION", 2):
            vector = joined.inputs[0]
            if not self.holds(joined.inputs[1], rest):
                return None
        shaped = self.made(vector, "RESHAPE", 2)
        single = shaped and self.holds(shaped.inputs[1], 1)
        return shaped.inputs[0] if shaped and single else None

    def made(self, index: int, name: str, count: int) -> Operator | None:
        op = self.writers.get(index)
        return op if op and _is(op, name, count) else None

    def holds(self, index: int, value: int) -> bool:
        """Tell whether a tensor is a constant of int32, all of this value."""
        entry, word = self.tensors[index], value.to_bytes(4, "little", signed=True)
        words = entry.type == "INT32" and not entry.sparsity and entry.data.size // 4
        return 0 < words <= 64 and entry.data.tobytes() == word * words


def _is(op: Operator, name: str, count: int) -> bool:
    """Match a builtin that has this many inputs, one output and no activation."""
    whole = (len(op.inputs), len(op.outputs)) == (count, 1) and -1 not in op.inputs
    fused = getattr(op.options, "fused_activation_function", 0)
    return op.name == name and whole and not (op.custom or op.unsupported or fused)


def appended(body: Subgraph, condition: Subgraph) -> dict[int, int]:
    """Find the carried lists that a trip never reads, but only makes longer.

    For the position of each, give the tensor that is joined to its end.
    """
    matcher, tests, found = _Matcher(body), _Matcher(condition), {}
    ends = zip(body.inputs, body.outputs, condition.inputs, strict=False)
    for k, (before, after, tested) in enumerate(ends):
        op = matcher.made(after, "CONCATENATION", 2)
        if op and op.options.axis == 0 and op.inputs[0] == before:
            plain = all(
                body.tensors[i].quantization is None for i in (*op.inputs, after)
            )
            once = matcher.uses[before] == matcher.uses[after] == 1
            if plain and once and not tests.uses[tested]:
                found[k] = op.inputs[1]
    return found
