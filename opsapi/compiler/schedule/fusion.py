"""Grouping stages that can share outer loops, with local buffers between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace

from opsapi.compiler.index import Index, Var, volume
from opsapi.compiler.schedule.ir import Access, Buffer, Stage

_MOST_STAGES = 16
_SMALL_WORK = 4096


@dataclass(frozen=True)
class Group:
    """Stages that all have the ``shared`` axes. Only the last is read elsewhere.

    At one point of those axes, a stage reads only what others wrote at that point.
    """

    shared: tuple[Var, ...]
    stages: tuple[Stage, ...]

    @property
    def points(self) -> int:
        return volume(self.shared)

    @property
    def work_per_point(self) -> int:
        return sum(stage.work for stage in self.stages) // self.points

    @property
    def local_bytes_per_point(self) -> int:
        return (
            sum(stage.target.buffer.nbytes for stage in self.stages[:-1]) // self.points
        )

    def localized(
        self, starts: Mapping[Var, Index], box: Mapping[Var, Var]
    ) -> list[Stage]:
        """Return the stages for one box of the shared axes, with buffers to match.

        Each shared axis becomes its start plus its variable in ``box``.
        """
        shrunk: dict[Buffer, tuple[Buffer, dict[int, Var]]] = {}
        for stage in self.stages[:-1]:
            buffer, indices = stage.target.buffer, stage.target.indices
            inner = {indices.index(axis.index): box[axis] for axis in self.shared}
            shape = (
                inner[k].extent if k in inner else n for k, n in enumerate(buffer.shape)
            )
            shrunk[buffer] = Buffer("local", tuple(shape), buffer.dtype), inner

        def localize(access: Access) -> Access:
            if access.buffer not in shrunk:
                return access
            local, inner = shrunk[access.buffer]
            indices = (
                inner[k].index if k in inner else i
                for k, i in enumerate(access.indices)
            )
            return replace(access, buffer=local, indices=tuple(indices))

        values = {axis: starts[axis] + box[axis].index for axis in self.shared}
        return [
            stage.with_accesses(localize).substitute(
                values, [box.get(a, a) for a in stage.axes]
            )
            for stage in self.stages
        ]


def fuse(
    stages: Sequence[Stage], pays: Callable[[Group], bool], public: Container[Buffer]
) -> list[Group]:
    """Draw producers into their consumers' loops, wherever the target says it pays.

    ``public`` buffers are also used by stages that are not among these.
    """
    readers, writers = defaultdict(set), defaultdict(list)
    for number, stage in enumerate(stages):
        writers[stage.target.buffer].append(number)
        for access in stage.loads:
            readers[access.buffer].add(number)
    producers: dict[int, list[int]] = defaultdict(list)
    for buffer, (number, *others) in writers.items():
        if buffer.space == "scratch" and buffer not in public and not others:
            for reader in (each for each in readers[buffer] if each > number):
                producers[reader].append(number)

    def grown(last: int) -> tuple[Group, set[int]]:
        group, members = Group(stages[last].axes, (stages[last],)), {last}
        waiting = [] if stages[last].scatters else sorted(producers[last])
        while waiting and len(members) < _MOST_STAGES:
            number = waiting.pop()
            if readers[stages[number].target.buffer] <= members:
                larger = _joined(stages[number], group)
                if larger and pays(larger):
                    group, members = larger, members | {number}
                    waiting = sorted({*waiting, *producers[number]})
        return group, members

    groups: list[Group] = []
    taken: set[int] = set()
    for last in reversed(range(len(stages))):
        if last not in taken:
            group, members = grown(last)
            groups.append(group)
            taken |= members
    return groups[::-1]


def _joined(producer: Stage, group: Group) -> Group | None:
    """Share the axes along which the group reads the producer's result in step."""
    buffer = producer.target.buffer
    reads = [a for stage in group.stages for a in stage.loads if a.buffer is buffer]
    work = max(stage.work for stage in group.stages)
    # A few values that all of a large stage reads would only spoil its loops.
    slight = work > max(16 * producer.work, _SMALL_WORK)
    if slight or any(read.stride for read in reads):
        return None
    matches: dict[Var, Var] = {}
    for axis in producer.axes:
        k = producer.target.indices.index(axis.index)
        for shared in set(group.shared) - set(matches.values()):
            if shared.extent == axis.extent and all(
                r.indices[k] == shared.index for r in reads
            ):
                matches[axis] = shared
    values = {axis: shared.index for axis, shared in matches.items()}
    renamed = producer.substitute(values, [matches.get(a, a) for a in producer.axes])
    shared_axes = tuple(axis for axis in group.shared if axis in matches.values())
    return Group(shared_axes, (renamed, *group.stages))
