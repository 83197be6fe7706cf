"""What the compiler produces, and what it asks of a target."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple, Protocol

from opsapi.arrays import Array, Spec
from opsapi.compiler.schedule.chains import Machine
from opsapi.compiler.schedule.fusion import Group
from opsapi.compiler.schedule.ir import Buffer, Kernel
from opsapi.compiler.simplify.abilities import Abilities

SLIDE = -1
"""In place of a kernel's number: move ``stop`` bytes from one operand to the other."""


class Call(NamedTuple):
    """A kernel, by its number, for a range of its tasks.

    Each operand is a slot and an offset in bytes. The slots are the inputs, the
    outputs, the scratch arena and the constants, in that order.
    """

    kernel: int
    operands: Sequence[Sequence[int]]
    start: int
    stop: int


class Launch(NamedTuple):
    """Bands of calls, which may run at once. All end before the next launch begins."""

    bands: Sequence[Sequence[Call]]
    cost: int | None
    """If there is just one call, whose tasks threads may share: its cycles."""
    loop: tuple[str, int] | None
    """The name and the length of the loop that it is in, with its neighbours."""


class Schedule(NamedTuple):
    launches: Sequence[Launch]
    scratch_bytes: int

    def loops(self) -> Iterator[tuple[range, int]]:
        """Yield the positions of each run of launches, and how often it is made."""
        start = 0
        for loop, run in groupby(self.launches, lambda launch: launch.loop):
            positions = range(start, start := start + len(list(run)))
            yield positions, loop[1] if loop else 1

    def calls(self) -> Iterator[tuple[Call, int]]:
        """Yield each call to make, in an order for one thread, with its loop's step."""
        for positions, count in self.loops():
            calls = [c for k in positions for b in self.launches[k].bands for c in b]
            yield from ((call, step) for step in range(count) for call in calls)


@dataclass(frozen=True)
class Program:
    """All that it takes to run a function. Holding no addresses, it can be saved."""

    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    symbols: Sequence[str]
    titles: Sequence[str]
    """Each kernel's function, and a few words on what it does."""
    schedule: Schedule
    serial: Schedule
    """The schedule for one thread, as each sample of a batch gets."""
    waits_on_weights: bool
    """Whether much of its time goes to kernels that have `Kernel.few_rows`."""
    listing: str
    code: bytes
    constants: bytes | memoryview

    @property
    def scratch_bytes(self) -> int:
        return self.schedule.scratch_bytes

    def stacked(self, count: int) -> Program:
        """Describe its arrays as they are when a call takes so many samples."""
        inputs, outputs = (
            tuple(Spec((count, *shape), dtype) for shape, dtype in side)
            for side in (self.inputs, self.outputs)
        )
        return replace(self, inputs=inputs, outputs=outputs)


class Target(Abilities, Protocol):
    """A kind of processor. Its ``repr`` tells it from any that compiles differently."""

    @property
    def recompute(self) -> int:
        """The operations per element that cost as much as storing and loading it."""

    @property
    def machine(self) -> Machine | None:
        """What to plan strips for, if kernels can run in strips."""

    def fuses(self, group: Group) -> bool:
        """Tell whether these stages run better as one kernel."""

    def kernels(self, group: Group) -> list[Kernel]:
        """Arrange stages into loops, vectors and tasks."""

    def joined(self, kernels: list[Kernel]) -> list[Kernel]:
        """Make one kernel of neighbours that are not worth a launch each."""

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
