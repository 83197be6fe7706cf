"""From kernels to a program: their code, the order of their calls, and their memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain, groupby
from typing import NamedTuple

from opsapi.compiler.graph import Graph
from opsapi.compiler.program import SLIDE, Call, Launch, Program, Schedule, Target
from opsapi.compiler.schedule import arena, listing
from opsapi.compiler.schedule.chains import Machine, planned
from opsapi.compiler.schedule.footprints import Span
from opsapi.compiler.schedule.ir import Buffer, Kernel, raw_bytes
from opsapi.compiler.schedule.strips import Band, Flow, Part, Place, Slide

_Step = Kernel | list[Band]


class _Room(NamedTuple):
    """The memory of one band: its thread's number, and where each window lies."""

    seat: int
    windows: dict[Buffer, int]


def link(graph: Graph, kernels: Sequence[Kernel], target: Target) -> Program:
    linker = _Linker(graph, kernels)
    symbols: dict[str, str] = {}  # Buffers arrive by pointer, so equal kernels are one.
    declarations: set[str] = set()
    names = []
    for kernel in kernels:
        text, declared = target.function(kernel, linker.operands[kernel])
        declarations.update(declared)
        names.append(symbols.setdefault(text, f"kernel{len(symbols)}"))
    functions = [text.replace("@kernel", f"@{name}") for text, name in symbols.items()]
    schedule = serial = linker.schedule(target.machine)
    if target.machine and target.machine.threads > 1:
        serial = linker.schedule(target.machine._replace(threads=1))
    return Program(
        inputs=tuple(node.spec for node in graph.inputs),
        outputs=tuple(node.spec for node in graph.outputs),
        symbols=names,
        titles=list(map(listing.title, kernels)),
        schedule=schedule,
        serial=serial,
        waits_on_weights=_waits_on_weights(kernels),
        listing=listing.listing(kernels, schedule),
        code=target.machine_code("\n".join([*sorted(declarations), *functions])),
        constants=linker.constants,
    )


def _waits_on_weights(kernels: Sequence[Kernel]) -> bool:
    cycles: Counter[bool] = Counter()
    for kernel in kernels:
        cycles[kernel.few_rows] += kernel.cost * (
            kernel.step.extent if kernel.step else 1
        )
    return 4 * cycles[True] > cycles[False]


class _Linker:
    def __init__(self, graph: Graph, kernels: Sequence[Kernel]) -> None:
        self._inputs = len(graph.inputs)
        self._arguments = self._inputs + len(graph.outputs)
        self._numbers = {kernel: number for number, kernel in enumerate(kernels)}
        self.operands = {
            k: [b for b in k.buffers() if b.space != "local"] for k in kernels
        }
        self._offsets, self.constants = arena.constants(chain(*self.operands.values()))
        self._runs = [list(run) for _, run in groupby(kernels, lambda k: k.step)]
        self._flows: dict[int, Flow] = {}

    def schedule(self, machine: Machine | None) -> Schedule:
        runs = self._steps(machine)
        places, size = self._placed(runs, machine)

        def call(item: Part | Slide) -> Call:
            operands = []
            for buffer, shift in self._operands(item):
                slot, offset = places.get(buffer) or self._slot(buffer)
                operands.append((slot, offset + shift))
            if isinstance(item, Slide):
                return Call(SLIDE, operands, 0, item.kept.size)
            return Call(self._numbers[item.kernel], operands, *item.tasks)

        def launch(step: _Step) -> Launch:
            if not isinstance(step, Kernel):
                return Launch([list(map(call, band)) for band in step], None, None)
            whole = call(Part(step, Span(0, step.task.extent), {}))
            loop = (step.step.name, step.step.extent) if step.step else None
            return Launch([[whole]], step.cost, loop)

        return Schedule([launch(step) for step in chain(*runs)], size)

    def _steps(self, machine: Machine | None) -> list[Sequence[_Step]]:
        """Return the steps in order: each alone, or together if they form a loop."""
        touched = ({b for k in run for b in self.operands[k]} for run in self._runs)
        public = {buffer for buffer, n in Counter(chain(*touched)).items() if n > 1}
        steps: list[Sequence[_Step]] = []
        for number, run in enumerate(self._runs):
            if run[0].step:
                steps.append(run)
            elif machine and len(run) > 1:
                if number not in self._flows:
                    self._flows[number] = Flow(run, public)
                steps += [[step] for step in planned(self._flows[number], machine)]
            else:
                steps += [[kernel] for kernel in run]
        return steps

    def _operands(self, item: Part | Slide) -> list[Place]:
        if isinstance(item, Slide):
            return [(item.window, 0), (item.window, item.kept.start)]
        return [item.windows.get(b, (b, 0)) for b in self.operands[item.kernel]]

    def _slot(self, buffer: Buffer) -> tuple[int, int]:
        if buffer.space == "constant":
            return self._arguments + 1, self._offsets[buffer]
        return buffer.detail + self._inputs * (buffer.space == "output"), 0

    def _placed(
        self, runs: Sequence[Sequence[_Step]], machine: Machine | None
    ) -> tuple[dict[Buffer, tuple[int, int]], int]:
        """Lay out the arena, in which each band's windows share a room."""
        steps: list[list[Buffer]] = []
        rooms: dict[Buffer, _Room] = {}
        for run in runs:
            kernels = (step for step in run if isinstance(step, Kernel))
            steps.append([buffer for k in kernels for buffer in self.operands[k]])
            for seat, band in enumerate(() if isinstance(run[0], Kernel) else run[0]):
                parts = (item for item in band if isinstance(item, Part))
                own = {window for part in parts for window, _ in part.windows.values()}
                used = [[buffer for buffer, _ in self._operands(item)] for item in band]
                windows, size = arena.scratch(filter(own.__contains__, u) for u in used)
                rooms[room := raw_bytes(size)] = _Room(seat, windows)
                steps[-1] += [room, *(b for b in chain(*used) if b not in own)]
        if machine is None or machine.threads == 1:
            offsets, size = arena.scratch(steps)
        else:
            offsets, size = _placed_apart(steps, rooms, machine)
        for room, (_, windows) in rooms.items():
            offsets |= {window: offsets[room] + at for window, at in windows.items()}
        return {buffer: (self._arguments, at) for buffer, at in offsets.items()}, size


def _placed_apart(
    steps: Sequence[Sequence[Buffer]], rooms: Mapping[Buffer, _Room], machine: Machine
) -> tuple[dict[Buffer, int], int]:
    """Let each thread keep to one room, and the small buffers between share nothing.

    Writing where another core has just been is slow.
    """
    seats = ([r for r in rooms if rooms[r].seat == k] for k in range(machine.threads))
    homes = {raw_bytes(max(room.nbytes for room in own)): own for own in seats if own}
    shared = [[*homes, *(b for b in step if b not in rooms)] for step in steps]
    offsets, size = arena.scratch(shared, spare=machine.cache_bytes // 8)
    offsets |= {room: offsets[home] for home, own in homes.items() for room in own}
    return offsets, size
