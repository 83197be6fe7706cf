"""Kernels as text, for people."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from opsapi.arrays import Spec
from opsapi.compiler.dag import postorder
from opsapi.compiler.program import SLIDE, Schedule
from opsapi.compiler.schedule.ir import (
    Access,
    Buffer,
    Expr,
    Kernel,
    Lane,
    Loop,
    Stage,
    Statement,
    Tile,
)

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "shl": "<<", "shr": ">>"}
_INFIX |= {"and": "&", "or": "|", "xor": "^"}
_INFIX |= {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_LONGEST_INLINE = 48


def title(kernel: Kernel) -> str:
    """Say in a few words what a kernel makes, and from how many terms."""
    stores = kernel.stores()
    buffer, depth = stores[-1].target.buffer, max(store.depth for store in stores)
    made = Spec(tuple(n for n in buffer.shape if n > 1), buffer.dtype)
    if all(store.value.op == "literal" for store in stores):
        return f"padding of {made}"
    return f"{made}" + f", in sums of {depth}" * (depth > 1)


def _chains(schedule: Schedule) -> Iterator[str]:
    for bands, cost, _ in schedule.launches:
        if cost is None:
            counts = Counter(call.kernel for call in bands[-1] if call.kernel != SLIDE)
            numbers = {call.kernel for band in bands for call in band} - {SLIDE}
            yield (
                f"kernels {min(numbers)} to {max(numbers)} run in {len(bands)} "
                f"band(s) of {max(counts.values(), default=1)} strip(s)"
            )


def listing(kernels: Sequence[Kernel], schedule: Schedule) -> str:
    names: dict[Buffer, str] = {}
    counts: Counter[str] = Counter()
    lines = [f"{len(kernels)} kernel(s), {schedule.scratch_bytes} bytes of scratch"]
    lines += _chains(schedule)
    for number, kernel in enumerate(kernels):
        lines.append(
            f"kernel {number}: for {kernel.task} in parallel({kernel.task.extent})"
        )
        if kernel.step:
            lines[-1] += f", at each {kernel.step} in range({kernel.step.extent})"
        for buffer in kernel.buffers():
            if buffer not in names:
                given = buffer.space in ("input", "output")
                names[buffer] = (
                    f"{buffer.space}{buffer.detail if given else counts[buffer.space]}"
                )
                counts[buffer.space] += 1
            lines.append(f"  {names[buffer]}: {Spec(buffer.shape, buffer.dtype)}")
        lines += _statements(kernel.body, names)
    return "\n".join(lines)


def _statements(body: Sequence[Statement], names: dict[Buffer, str]) -> Iterator[str]:
    for statement in body:
        if isinstance(statement, Tile):
            first, *others = statement.stores
            lines = _store(first, names)
            lines += [f"and {len(others)} more vector(s) like it"] * bool(others)
        else:
            if isinstance(statement, Loop):
                heading = f"for {statement.var} in range({statement.var.extent})"
            else:
                heading = f"if 0 <= {statement.guard.value} < {statement.guard.extent}"
            lines = [heading, *_statements(statement.body, names)]
        yield from (f"  {line}" for line in lines)


def _store(store: Stage, names: dict[Buffer, str]) -> list[str]:
    order = postorder([store.value])
    uses = Counter(arg for e in order for arg in e.args)
    lines: list[str] = []
    text: dict[Expr, str] = {}
    for e in order:
        text[e] = _expression(e, [text[arg] for arg in e.args], names)
        shared = uses[e] > 1 and e.op != "literal"
        if e is not store.value and (shared or len(text[e]) > _LONGEST_INLINE):
            lines.append(f"v{len(lines)} = {text[e]}")
            text[e] = f"v{len(lines) - 1}"
    lanes = [v.extent for v in store.target.offset.variables if isinstance(v, Lane)]
    width = f"  # {lanes[0]} lanes" if lanes else ""
    if store.axes:
        width = (
            f"  # in registers: {', '.join(f'{a} < {a.extent}' for a in store.axes)}"
        )
    return [*lines, f"{_access(store.target, [], names)} = {text[store.value]}{width}"]


def _access(access: Access, picks: list[str], names: dict[Buffer, str]) -> str:
    picked = "".join(f" + {access.stride}*{pick}" for pick in picks)
    return f"{names[access.buffer]}[{access.offset}{picked}]"


def _expression(e: Expr, args: list[str], names: dict[Buffer, str]) -> str:
    match e.op:
        case "literal" | "position":
            return str(e.detail)
        case "within":
            return f"(0 <= {e.detail.value} < {e.detail.extent})"
        case "load":
            return _access(e.detail, args, names)
        case "lookup":
            return f"{names[e.detail]}[{args[0]}]"
        case "reduce":
            loops = " ".join(f"for {v} in range({v.extent})" for v in e.detail[1])
            return f"reduce_{e.detail[0]}({args[0]} {loops})"
        case "fold":
            return "fold_{}({}, lanes={}, threads={})".format(
                e.detail[0], *args, *e.detail[1:]
            )
        case "cast":
            return f"{e.dtype}({args[0]})"
    if e.op in _INFIX:
        return f"({args[0]} {_INFIX[e.op]} {args[1]})"
    return f"{e.op}({', '.join(args)})"
