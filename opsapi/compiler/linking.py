"""From kernels to a program: their code, the order of their calls, and their memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain, groupby

from opsapi.arrays import as_dtype
from opsapi.compiler.graph import Graph
from opsapi.compiler.program import SLIDE, Call, Launch, Program, Schedule, Target
from opsapi.compiler.schedule import arena, listing
from opsapi.compiler.schedule.footprints import Span
from opsapi.compiler.schedule.ir import Buffer, Kernel
from opsapi.compiler.schedule.strips import Band, Chains, Machine, Part, Place, Slide

_Step = Kernel | list[Band]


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
        listing=listing.listing(kernels, schedule),
        code=target.machine_code("\n".join([*sorted(declarations), *functions])),
        constants=linker.constants,
    )


class _Linker:
    def __init__(self, graph: Graph, kernels: Sequence[Kernel]) -> None:
        self._inputs, self._arguments = (
            len(graph.inputs),
            len(graph.inputs) + len(graph.outputs),
        )
        self._numbers = {kernel: number for number, kernel in enumerate(kernels)}
        self.operands = {
            k: [b for b in k.buffers() if b.space != "local"] for k in kernels
        }
        self._offsets, self.constants = arena.constants(
            list(chain(*self.operands.values()))
        )
        self._runs = [list(run) for _, run in groupby(kernels, lambda k: k.step)]
        self._chains: dict[int, Chains] = {}

    def _steps(self, machine: Machine | None) -> list[Sequence[_Step]]:
        """Return the steps in order: each alone, or together if they form a loop."""
        touched = ({b for k in run for b in self.operands[k]} for run in self._runs)
        public = {buffer for buffer, n in Counter(chain(*touched)).items() if n > 1}
        steps: list[Sequence[_Step]] = []
        for number, run in enumerate(self._runs):
            if run[0].step:
                steps.append(run)
            elif machine and len(run) > 1:
                if number not in self._chains:
                    self._chains[number] = Chains(run, public)
                steps += [[step] for step in self._chains[number].planned(machine)]
            else:
                steps += [[kernel] for kernel in run]
        return steps

    def _places(self, item: Part | Slide) -> list[Place]:
        if isinstance(item, Slide):
            return [(item.window, 0), (item.window, item.kept.start)]
        return [item.windows.get(b, (b, 0)) for b in self.operands[item.kernel]]

    def schedule(self, machine: Machine | None) -> Schedule:
        steps = self._steps(machine)
        rooms: dict[Buffer, Place] = {}  # A band's windows share a room in the arena.

        def buffers(step: _Step) -> list[Buffer]:
            if isinstance(step, Kernel):
                return self.operands[step]
            found = []
            for band in step:
                own = {
                    w
                    for i in band
                    if isinstance(i, Part)
                    for w, _ in i.windows.values()
                }
                used = [[buffer for buffer, _ in self._places(item)] for item in band]
                offsets, size = arena.scratch(
                    [b for b in each if b in own] for each in used
                )
                room = Buffer("scratch", (size,), as_dtype("uint8"))
                rooms.update(
                    {window: (room, start) for window, start in offsets.items()}
                )
                found += [room, *(b for b in chain(*used) if b not in own)]
            return found

        offsets, size = arena.scratch(
            [b for step in run for b in buffers(step)] for run in steps
        )
        offsets |= self._offsets

        def call(item: Part | Slide) -> Call:
            operands = [
                self._located(place, rooms, offsets) for place in self._places(item)
            ]
            if isinstance(item, Slide):
                return Call(SLIDE, operands, 0, item.kept.size)
            return Call(self._numbers[item.kernel], operands, *item.tasks)

        def launch(step: _Step) -> Launch:
            if not isinstance(step, Kernel):
                return Launch([list(map(call, band)) for band in step], None, None)
            whole = call(Part(step, Span(0, step.task.extent), {}))
            loop = (step.step.name, step.step.extent) if step.step else None
            return Launch([[whole]], step.cost, loop)

        return Schedule([launch(step) for step in chain(*steps)], size)

    def _located(
        self, place: Place, rooms: Mapping[Buffer, Place], offsets: Mapping[Buffer, int]
    ) -> tuple[int, int]:
        buffer, shift = place
        if buffer.space in ("input", "output"):
            return buffer.detail + self._inputs * (buffer.space == "output"), 0
        buffer, start = rooms.get(buffer, (buffer, 0))
        return self._arguments + (buffer.space == "constant"), offsets[
            buffer
        ] + start + shift
