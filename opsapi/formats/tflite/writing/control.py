"""Loops and resource variables, which take subgraphs of their own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from opsapi.arrays import BOOL, INT32
from opsapi.formats.tflite.writing.elementwise import binary, compare
from opsapi.formats.tflite.writing.flatbuffer import Slot
from opsapi.formats.tflite.writing.writer import Writer, constant, integers
from opsapi.quant import TensorInfo
from opsapi.workloads import Concat, DynamicUpdateSlice, LogicalBinary


class Loop:
    """A WHILE that is being written. Add to ``body``, and then `close` it.

    There, ``carried`` and ``captured`` stand for the slots that were given, and
    ``trip`` counts from 0. ``trips`` ends the loop, if nothing else does first.
    """

    def __init__(
        self,
        outer: Writer,
        carried: Sequence[Slot],
        captured: Sequence[Slot],
        trips: int | None,
    ) -> None:
        self._outer, self._given, self._trips = outer, (carried, captured), trips
        self.body = Writer(outer.subgraphs)
        self.trip, self.carried, self.captured = self._parameters(self.body)
        self.trip.natural = True

    def _parameters(self, w: Writer) -> tuple[Slot, list[Slot], list[Slot]]:
        carried, captured = self._given
        return (
            w.input(TensorInfo((), INT32)),
            [w.input(x.info) for x in carried],
            [x if x.data is not None else w.input(x.info) for x in captured],
        )

    def close(
        self,
        carried: Sequence[Slot],
        rows: Sequence[Slot] = (),
        condition: Callable[[Writer, list[Slot]], Slot] | None = None,
    ) -> list[Slot]:
        """Return the last values that were carried, and each of ``rows`` stacked."""
        body, count = self.body, len(carried)
        passed = body.graph.inputs[1 + count :]
        stacks = [
            replace(row.info, shape=(self._trips or 0, *row.shape)) for row in rows
        ]
        filled = [
            self._put(body.input(s), row) for s, row in zip(stacks, rows, strict=True)
        ]
        following = [binary(body, "add", self.trip, 1), *carried]
        body.finish([*map(body.distinct, following), *passed, *filled])
        first, captured = self._given
        operands = [integers(0), *first, *(x for x in captured if x.data is None)]
        operands += [constant(np.zeros(info.shape), info) for info in stacks]
        results = self._outer.emit(
            "WHILE",
            operands,
            [x.info for x in operands],
            cond_subgraph_index=self._test(condition, stacks),
            body_subgraph_index=body.number,
        )
        return results[1 : 1 + count] + results[len(results) - len(rows) :]

    def _put(self, stack: Slot, row: Slot) -> Slot:
        w = self.body
        corner = w.add(
            Concat(axis=0), w.reshape(self.trip, (1,)), integers([0] * len(row.shape))
        )
        return w.add(
            DynamicUpdateSlice(), stack, w.reshape(row, (1, *row.shape)), corner
        )

    def _test(
        self,
        condition: Callable[[Writer, list[Slot]], Slot] | None,
        stacks: Sequence[TensorInfo],
    ) -> int:
        w = Writer(self._outer.subgraphs)
        trip, carried, captured = self._parameters(w)
        for info in stacks:
            w.input(info)
        tests = [] if self._trips is None else [compare(w, "less", trip, self._trips)]
        if condition:
            tests.append(w.reshape(w.cast(condition(w, carried + captured), BOOL), ()))
        holds = w.add(LogicalBinary(operation="and"), *tests) if tests[1:] else tests[0]
        w.finish([w.distinct(holds)])
        return w.number


def declare_variables(w: Writer, initial: Mapping[str, Slot]) -> None:
    """Give resource variables their first values, once."""
    if initial:
        setup = Writer(w.subgraphs)
        for name, value in initial.items():
            assign(setup, name, value)
        w.emit("CALL_ONCE", [], [], init_subgraph_index=setup.number)


def read(w: Writer, name: str, info: TensorInfo) -> Slot:
    return w.emit("READ_VARIABLE", [_handle(w, name)], [info])[0]


def assign(w: Writer, name: str, value: Slot) -> None:
    w.emit("ASSIGN_VARIABLE", [_handle(w, name), value], [])


def _handle(w: Writer, name: str) -> Slot:
    if name not in w.handles:
        w.handles[name] = Slot(TensorInfo((), INT32), resource=True)
        w.emit("VAR_HANDLE", [], [w.handles[name]], container="", shared_name=name)
    return w.handles[name]
