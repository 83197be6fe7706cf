"""What the compiler produces, and what it asks of a target."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple, Protocol

from opsapi.arrays import Array, Spec
from opsapi.compiler.schedule.fusion import Group
from opsapi.compiler.schedule.ir import Buffer, Kernel
from opsapi.compiler.simplify import Abilities


class Launch(NamedTuple):
    """One call of a kernel.

    Each operand is a slot and an offset in bytes. The slots are the inputs, the
    outputs, the scratch arena and the constants, in that order.
    """

    symbol: str
    tasks: int
    cost: int
    operands: Sequence[Sequence[int]]
    loop: tuple[str, int] | None
    """The name and the length of the loop that it is in, with its neighbours."""


@dataclass(frozen=True)
class Program:
    """All that it takes to run a function. Holding no addresses, it can be saved."""

    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    launches: tuple[Launch, ...]
    scratch_bytes: int
    listing: str
    code: bytes
    constants: bytes

    def loops(self) -> Iterator[tuple[range, int]]:
        """Yield the positions of each run of launches, and how often it is made."""
        start = 0
        for loop, run in groupby(self.launches, lambda launch: launch.loop):
            positions = range(start, start := start + len(list(run)))
            yield positions, loop[1] if loop else 1

    def calls(self) -> Iterator[tuple[int, int]]:
        """Yield the position of each launch to make, and the step of its loop."""
        for positions, count in self.loops():
            yield from ((k, step) for step in range(count) for k in positions)


class Target(Abilities, Protocol):
    """A kind of processor. Its ``repr`` tells it from any that compiles differently."""

    @property
    def recompute(self) -> int:
        """The operations per element that cost as much as storing and loading it."""

    def fuses(self, group: Group) -> bool:
        """Tell whether these stages run better as one kernel."""

    def kernels(self, group: Group) -> list[Kernel]:
        """Arrange stages into loops, vectors and tasks."""

    def function(
        self, kernel: Kernel, operands: Sequence[Buffer]
    ) -> tuple[str, set[str]]:
        """Return the IR of a function named ``@kernel``, and what it must declare."""

    def machine_code(self, ir: str) -> bytes: ...


class Loaded(Protocol):
    """A program on its device. The methods are those of `backends.Runner`."""

    program: Program

    def run(
        self, inputs: tuple[Array, ...], out: tuple[Array, ...] | None, scratch: Array
    ) -> tuple[Array, ...]: ...

    def attempt(
        self, inputs: tuple[Array, ...], out: Any, scratch: Array
    ) -> tuple[Array, ...] | None: ...
