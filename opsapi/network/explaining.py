"""Saying what runs where, and why."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opsapi.network.control import Deferred, If, While
from opsapi.network.steps import Step
from opsapi.text import printable

_WHY_ON_HOST = {
    Deferred: "its shapes depend on data",
    If: "it chooses a branch",
    While: "it tests a condition",
}


def explained(heading: str, steps: Sequence[Step]) -> str:
    return "\n".join([heading, *_lines(steps)])


def _lines(steps: Sequence[Step]) -> Iterator[str]:
    for step in steps:
        if step.prepared:
            yield f"On backend {step.prepared.backend.name!r}:"
        else:
            why = _WHY_ON_HOST.get(
                type(step.layers[0].descriptor), "it cannot be traced"
            )
            yield f"On the host, since {why}:"
        for layer, refusals in zip(step.layers, step.refusals or [()], strict=False):
            descriptor = layer.descriptor
            deferred = isinstance(descriptor, Deferred)
            kind = descriptor.kind if deferred else type(descriptor).__name__
            yield printable(f"  {layer.name} ({kind})")
            yield from (f"    {refusal}" for refusal in refusals)
        inner = step.prepared.runner.explain().split("\n") if step.prepared else []
        yield from (f"  {line}" for line in (*inner, *_lines(step.inner)))
