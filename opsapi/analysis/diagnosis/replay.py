"""Running a network beside a dump, as it is and with faults put in.

Each layer takes the board's own values wherever the dump has all of a tensor. So one
fault shows in one layer, and hides no later one.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opsapi.analysis.costs import multiply_adds
from opsapi.analysis.diagnosis.dumps import Dumped
from opsapi.analysis.diagnosis.faults import Fault
from opsapi.analysis.diagnosis.setups import Setup
from opsapi.arrays import Array, quietly
from opsapi.errors import OpsapiError
from opsapi.network import Layer, Node, Recording, Reinterpret, Tensor
from opsapi.network.evaluation import bound
from opsapi.network.graph import Value
from opsapi.quant import Arithmetic, Function
from opsapi.workloads import Quantize

# Work is counted, not timed, so that a diagnosis is the same on every machine. These
# are about the seconds that NumPy takes for a call, a value, a product, and a product
# that is taken on its own.
_CALL, _VALUE, _PRODUCT, _TERM = 2e-4, 4e-9, 1e-10, 3e-9
_CALLS_IN_A_LOOP = 500


@dataclass(eq=False)
class Step:
    """A layer of a ``node``, or with none, the filling of an input or a constant."""

    layer: Layer
    node: Node | None
    arithmetic: Arithmetic
    function: Function = field(init=False)
    setup: Setup | None = field(init=False, default=None)
    """None for control flow, in which no fault is tried."""

    def __post_init__(self) -> None:
        self.function = bound(self.layer, self.arithmetic)
        if not hasattr(self.layer.descriptor, "controlling"):
            self.setup = self._setup(self.arithmetic)

    def _setup(self, arithmetic: Arithmetic) -> Setup:
        layer = self.layer
        inputs: Any = [x and x.info for x in layer.inputs]
        outputs = [y.info for y in layer.outputs]
        rules = arithmetic.in_layer(layer.name)
        return Setup.of(layer.descriptor, inputs, outputs, rules)

    def under(self, arithmetic: Arithmetic) -> Function | None:
        """Return its function under another profile, unless that is the same."""
        if self.setup is None:
            return bound(self.layer, arithmetic)
        rules = arithmetic.in_layer(self.layer.name).rules
        if all(rules[k] == self.setup.arithmetic.rules[k] for k in self.setup.rules):
            return None
        changed = self._setup(arithmetic)
        return None if changed.rules == self.setup.rules else changed.bind()

    def having(self, fault: Fault) -> Function | None:
        """Return its function with a fault, if it can have that."""
        if self.setup is None or not (self.node or fault.of_inputs):
            return None
        try:
            changed = fault.change(self.setup)
            if isinstance(changed, Setup):
                return None if changed == self.setup else changed.bind()
        except OpsapiError:
            return None
        return changed

    def cost(self) -> float:
        tensors = (*self.layer.operands, *self.layer.outputs)
        sizes = [math.prod(x.shape) for x in tensors if x.shaped and not x.decided]
        calls = 1 if self.setup else _CALLS_IN_A_LOOP
        products = multiply_adds([self.layer]) or 0
        return calls * _CALL + sum(sizes) * _VALUE + products * _PRODUCT

    def cost_by_term(self) -> float:
        product: Any = self.setup and self.setup.product
        return product.terms * (_CALL + math.prod(product.shape) * _TERM)


Changes: TypeAlias = Callable[[Step], Function | None]
"""Gives the function that a trial has for a step, or None for the model's own."""


class Outcome(NamedTuple):
    """What a trial did, as far as it went."""

    changed: tuple[Step, ...]
    """The steps whose other function gave other values."""
    mended: frozenset[Tensor]
    """The tensors that depart from the model, and that it reproduces."""
    failed: Tensor | None
    """The first tensor that it changes, or was to mend, and that is not as dumped."""


class Run:
    """The model's own run."""

    def __init__(self, recording: Recording) -> None:
        self.network, self.arithmetic = recording.network, recording.arithmetic
        self.steps = [
            Step(layer, node, self.arithmetic)
            for node in self.network.nodes
            for layer in node.layers
            if not all(y.decided for y in layer.outputs)
        ]
        self._recording = recording
        self._values: dict[Tensor, Value] = {}

    def described(self, tensor: Tensor) -> Value:
        if tensor not in self._values:
            recording = self._recording
            self._values[tensor] = Value(
                recording.tensor(tensor), recording.info(tensor)
            )
        return self._values[tensor]

    def held(self, tensor: Tensor) -> Any:
        """Return a tensor's values as layers take them."""
        value = self.described(tensor)
        return value.array if tensor.shaped else value


class Replay:
    """The run that the board would have made, had each of its layers been right."""

    @quietly
    def __init__(self, run: Run, dump: Mapping[Tensor, Dumped]) -> None:
        self.run, self.dump, self.spent = run, dump, 0.0
        computed = {y for step in run.steps for y in step.layer.outputs}
        given = dict.fromkeys([*run.network.inputs, *dump])
        self.steps = [self._filling(x) for x in given if x not in computed] + run.steps
        self.producers = {y: step for step in self.steps for y in step.layer.outputs}
        self._positions = {step: k for k, step in enumerate(self.steps)}
        self._costs = {step: step.cost() for step in self.steps}
        self.computed: dict[Tensor, Any] = {}
        """What each step gives from the board's inputs."""
        self._board: dict[Tensor, Any] = {}
        """What later steps take, where that is not what they take in the run."""
        for step in self.steps:
            self._follow(step)
        self.departing = [
            y
            for y in self.producers
            if y in dump and not dump[y].matches(array_of(self.computed[y]))
        ]
        self._departing = set(self.departing)
        self._by_start: dict[tuple[Any, ...], list[Tensor]] = defaultdict(list)
        for y in self.producers:
            self._by_start[_start(run.described(y).array)].append(y)

    def _filling(self, tensor: Tensor) -> Step:
        """Return a step that copies a tensor onto itself."""
        array, info = self.run.described(tensor)
        plain = info.quantized and info.dtype.itemsize <= 2 and not tensor.decided
        source = Tensor(self.run.network, info, decided=True, stored=array)
        copy = Quantize() if plain else Reinterpret()
        layer = Layer(copy, (source,), (tensor,), name="", serial=-1)
        return Step(layer, None, self.run.arithmetic)

    def _follow(self, step: Step) -> None:
        outputs = step.layer.outputs
        if any(x in self._board for x in step.layer.operands):
            results = self._apply(step, step.function, {})
        else:
            results = tuple(map(self.run.held, outputs))
        for y, result in zip(outputs, results, strict=True):
            self.computed[y] = result
            board = self.dump[y].like(result) if self.settles(y) else result
            if not _same(board, self.run.held(y)):
                self._board[y] = board

    def settles(self, tensor: Tensor) -> bool:
        """Tell whether the dump says all that the board had in this tensor."""
        return tensor.shaped and tensor in self.dump and self.dump[tensor].complete

    def starting_as(self, values: Array) -> list[Tensor]:
        """List the tensors that have the same first few values in the model's run."""
        return self._by_start[_start(values)]

    def suspects(self, tensor: Tensor) -> list[Step]:
        """List the steps at which this tensor may have gone wrong, in order."""
        found, open_ends = set(), [tensor]
        while open_ends:
            step = self.producers.get(open_ends.pop())
            if step is not None and step not in found:
                found.add(step)
                open_ends += [x for x in step.layer.operands if not self.settles(x)]
        return sorted(found, key=self._positions.__getitem__)

    def _apply(
        self, step: Step, function: Function, fresh: Mapping[Tensor, Any]
    ) -> tuple[Any, ...]:
        self.spent += self._costs[step]
        operands = (
            fresh[x] if x in fresh else self._board.get(x, self.run.held(x))
            for x in step.layer.operands
        )
        return tuple(map(_held, function(*operands)))

    @quietly
    def trial(
        self, changes: Changes, steps: Iterable[Step], mend: Tensor | None = None
    ) -> Outcome:
        """Run ``steps`` with some changed, until a tensor is not as dumped."""
        fresh: dict[Tensor, Any] = {}
        changed: list[Step] = []
        mended: set[Tensor] = set()
        for step in steps:
            results, own = self._results(step, changes(step), fresh)
            changed += [step] * own
            for y, result in results.items():
                if y in self.dump and not self.dump[y].matches(array_of(result)):
                    return Outcome(tuple(changed), frozenset(mended), y)
                mended |= {y} & self._departing
            if mend in step.layer.outputs and mend not in mended:
                return Outcome(tuple(changed), frozenset(mended), mend)
        return Outcome(tuple(changed), frozenset(mended), None)

    @quietly
    def result(self, changes: Changes, steps: Iterable[Step], tensor: Tensor) -> Array:
        """Return the dumped part of a tensor, as it is with some steps changed."""
        fresh: dict[Tensor, Any] = {}
        found = self.computed[tensor]
        for step in steps:
            found = self._results(step, changes(step), fresh)[0].get(tensor, found)
        return self.dump[tensor].ours(array_of(found))

    def _results(
        self, step: Step, function: Function | None, fresh: dict[Tensor, Any]
    ) -> tuple[dict[Tensor, Any], bool]:
        """Return a step's outputs that have changed, and whether it may be the cause.

        Those that later steps take from here are also put in ``fresh``.
        """
        if function is None and not any(x in fresh for x in step.layer.operands):
            return {}, False
        results = self._apply(step, function or step.function, fresh)
        pairs = zip(step.layer.outputs, results, strict=True)
        new = {y: result for y, result in pairs if not _same(result, self.computed[y])}
        for y, result in new.items():
            if not self.settles(y):
                fresh[y] = result.astype(y.dtype, copy=False) if y.shaped else result
        return new, bool(function and new)


def array_of(held: Any) -> Array:
    return held.array if isinstance(held, Value) else held


def _start(x: Array) -> tuple[Any, ...]:
    return tuple(x.flat[:16].tolist())


def _held(result: Any) -> Any:
    return result if isinstance(result, Value) else np.asarray(result)


def _same(a: Any, b: Any) -> bool:
    return a is b or np.array_equal(array_of(a), array_of(b))
