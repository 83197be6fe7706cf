"""`Network`: a graph of descriptors, and the way to build one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opsapi.arrays import Array, checks, is_array
from opsapi.errors import ArgumentError, ArgumentTypeError, DescriptorError, ModelError
from opsapi.network import flow, garbage, variables
from opsapi.network.adding import merged, one_layer
from opsapi.network.budget import Budget
from opsapi.network.evaluation import read_only
from opsapi.network.graph import (
    Convert,
    Layer,
    Node,
    Reinterpret,
    Tensor,
    Undecided,
    Value,
    Variable,
)
from opsapi.network.nodes import add_node, check_nesting, with_shape
from opsapi.network.trips import checked_trips
from opsapi.network.values import described
from opsapi.quant import Arithmetic, Constant, Infos, TensorInfo
from opsapi.workloads import Descriptor
from opsapi.workloads.descriptor import blaming
from opsapi.workloads.operands import check_descriptor, in_order

__all__ = ["Network"]

_IN_A_NODE = "build this inside Network.node"


class Network:
    """A graph of descriptors. Each layer is checked as it is added.

    ``arithmetic`` is the profile that `value` follows, and the default of a `Model`.
    A loop that makes ``max_trips`` trips without ending is an error.
    """

    def __init__(
        self, *, arithmetic: Arithmetic | str = "litert", max_trips: int | None = None
    ) -> None:
        self.arithmetic = Arithmetic.named(arithmetic)
        self.max_trips = checked_trips(max_trips)
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.layers: list[Layer] = []
        self.nodes: list[Node] = []
        self.producers: dict[Tensor, Layer] = {}
        self.labels: dict[str | int, Tensor] = {}
        """Tensors by name, and by their index in the file."""
        self.variables: dict[str, Variable] = {}
        self.state: dict[str, Tensor] = {}
        """What each variable holds after the layers so far."""
        self.parent: Network | None = None
        self.is_running = False
        """Whether this is a deferred node's network, whose every value is known."""
        self.specializes = False
        """Whether its builder will start again, given the values of some inputs."""
        self.budget: Budget | None = None
        """What holds a network to `limits`, if it comes from a file."""
        self._values: dict[Tensor, Any] = {}
        self._names: set[str] = set()
        self._ends: set[Tensor] = set()
        """The inputs and the outputs so far, which keep their names."""
        self._open: list[str] = []
        self._initializing = self._waiting = False
        self._origin: Network | None = None

    # Tensors

    def input(self, info: TensorInfo, /, *, name: str | None = None) -> Tensor:
        """Add an input."""
        if not isinstance(info, TensorInfo):
            raise ArgumentTypeError(f"an input needs a TensorInfo but got {info!r}")
        x = self.label(Tensor(self, info), name=name or info.name)
        self.inputs.append(x)
        self._ends.add(x)
        return x

    def constant(
        self,
        values: Any,
        /,
        info: TensorInfo | None = None,
        *,
        name: str | None = None,
        **quantization: Any,
    ) -> Tensor:
        """Add a `Constant`, or an array with the keywords that `Constant` takes.

        ``info`` may describe it instead. Then ``values`` may also be a function that
        returns the array, and is not called before that is needed.
        """
        if not isinstance(info, TensorInfo | None):
            raise ArgumentTypeError(f"info must be a TensorInfo but got {info!r}")
        if quantization and (info or isinstance(values, Constant)):
            raise ArgumentError(
                f"{min(quantization)} cannot go with a Constant or a TensorInfo, which "
                "has its own quantization"
            )
        if info is None or not callable(values):
            if not isinstance(values, Constant):
                values = Constant(values, **quantization)
            if info is not None and info.spec != values.info.spec:
                raise ArgumentError(f"{info} does not describe {values}")
            values, info = values.array, info or values.info
            if self.budget is None:  # A file's bytes are counted as it is opened.
                garbage.take_on(values.nbytes)
        tensor = Tensor(self, info, decided=True, stored=values)
        if self.budget:
            self.budget.hold(tensor)
        return self.label(tensor, name=name or info.name)

    def zeros(self, info: TensorInfo, /) -> Tensor:
        """Add a constant whose stored values are all 0."""
        return self.constant(partial(np.zeros, info.shape, info.dtype), info)

    def output(self, *tensors: Tensor, **named: Tensor) -> None:
        """Add outputs; a keyword names one."""
        for name, given in (*((None, y) for y in tensors), *named.items()):
            y = self._own(given)
            if name is not None:
                if y in self._ends:
                    y = self.add(Reinterpret(), y, like=y.declared, name=name)
                y.name, self.labels[name] = name, y
            self.outputs.append(y)
            self._ends.add(y)

    def label(
        self, tensor: Tensor, /, *, name: str | None = None, index: int | None = None
    ) -> Tensor:
        """Let a recording find a tensor by a name or an index. It may have several.

        Inside a node this does nothing: a branch's tensors are not the file's own.
        """
        if name is not None:
            checks.text("name", name)
        if not self._open:
            for key in (name, index):
                if key is not None:
                    self.labels.setdefault(key, tensor)
            tensor.name = tensor.name or name
            tensor.index = index if tensor.index is None else tensor.index
        return tensor

    def _own(self, x: Any) -> Tensor:
        if isinstance(x, Constant) or is_array(x):
            return self.constant(x)
        if not isinstance(x, Tensor):
            raise ArgumentTypeError(
                f"expected a tensor, a Constant or an array but got {type(x).__name__}"
            )
        if x.network is not self and not self._sees(x.network):
            advice = "; use the one that the function of a branch or a loop is given"
            raise ArgumentError(
                f"{x} belongs to another network{advice if self._waiting else ''}"
            )
        return x

    def _sees(self, other: Network) -> bool:
        outer = self.parent or self._origin
        return other is self or (outer is not None and outer._sees(other))

    def _lineage(self) -> list[Network]:
        return [self, *(self.parent._lineage() if self.parent else [])]

    # Layers

    def add(
        self,
        descriptor: Descriptor,
        /,
        *inputs: Any,
        outputs: TensorInfo | Infos | None = None,
        like: TensorInfo | Sequence[TensorInfo | None] | None = None,
        quantized: tuple[float, int] | None = None,
        name: str | None = None,
        **named: Any,
    ) -> Any:
        """Add a layer, and return its output, or a tuple if it has several.

        Inputs go by position or by name; an array or a `Constant` becomes a constant.
        Where the outputs are not as inferred, give one of three: ``outputs``, in full;
        ``like``, whose types and quantization they take; or ``quantized``, a scale and
        a zero point.
        """
        check_descriptor("Network.add", descriptor)
        if name is not None:
            checks.text("name", name)
        given = [x if x is None else self._own(x) for x in inputs]
        named = {key: x if x is None else self._own(x) for key, x in named.items()}
        with blaming(descriptor):
            operands = in_order(descriptor, merged(descriptor, given, named), (Tensor,))
        convert = partial(one_layer, descriptor, outputs, like, quantized)
        if self._open:
            results = convert(self, *(x and with_shape(self, x) for x in operands))
        else:
            kind = type(descriptor).__name__
            declared = like if outputs is None else outputs
            listed = declared if isinstance(declared, Sequence) else [declared]
            results = add_node(self, convert, operands, kind, name, None, listed)
            self.label(results[0], name=self.nodes[-1].name)
        return results[0] if len(results) == 1 else results

    def reinterpret(self, x: Tensor, info: TensorInfo, /) -> Tensor:
        """Give the stored values of ``x`` the quantization of ``info``."""
        info = replace(info, shape=x.shape, name=x.info.name)
        if info == x.info:
            return x
        if x.stored is not None and info.dtype == x.dtype:
            return Tensor(self, info, decided=True, stored=x.stored)
        return self.add(Reinterpret(), x, outputs=info)

    def append(
        self,
        descriptor: Any,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[TensorInfo | None],
    ) -> tuple[Tensor, ...]:
        """Add a layer unchecked. An output of None has a shape that a run decides."""
        decided = getattr(descriptor, "measures", False) or all(
            x is None or x.decided for x in inputs
        )
        results = tuple(Tensor(self, y, y is not None, decided) for y in outputs)
        self.place(descriptor, tuple(inputs), results, self.layer_name)
        if self.budget:
            self.budget.spend(self.layers[-1])
        return results

    def place(
        self,
        descriptor: Any,
        inputs: tuple[Tensor | None, ...],
        outputs: tuple[Tensor, ...],
        name: str,
    ) -> None:
        """Add a layer whose tensors exist, as a pass that copies layers does."""
        serial = self.layers[-1].serial + 1 if self.layers else 0
        self.layers.append(Layer(descriptor, inputs, outputs, name, serial))
        self.producers.update(dict.fromkeys(outputs, self.layers[-1]))

    @property
    def layer_name(self) -> str:
        """The name of the outermost node that is being added."""
        return self._open[0]

    def node(
        self,
        convert: Convert,
        /,
        *inputs: Tensor | None,
        kind: str,
        outputs: Sequence[TensorInfo | None],
        name: str | None = None,
        position: int | None = None,
    ) -> tuple[Tensor, ...]:
        """Add one operator of a file: the layers that ``convert(net, *inputs)`` adds.

        If that needs a shape or a value that depends on data, runs call it instead,
        with another ``net``, where all can be known. So it must use no tensor but
        those passed to it. ``outputs`` has what the file declares of each, or None.
        """
        try:
            return add_node(self, convert, inputs, kind, name, position, outputs)
        except (ArgumentError, ArgumentTypeError, DescriptorError, ModelError) as error:
            number = len(self.nodes) if position is None else position
            where = f"{name!r}" if self.is_running else f"operator {number}"
            raise ModelError(f"{where} ({kind}): {error}") from None

    # Values

    def value(self, tensor: Tensor, /) -> Array | None:
        """Return a tensor's array if constants and shapes decide it, or else None."""
        if not isinstance(tensor, Tensor):
            raise ArgumentTypeError(f"value needs a tensor but got {tensor!r}")
        return read_only(self.known(tensor)) if tensor.decided else None

    def known(self, tensor: Tensor, /) -> Array:
        """Return a tensor's array, for a node that cannot be built without it."""
        return self.described(tensor).array

    def described(self, tensor: Tensor, /) -> Value:
        """Return what `known` does, and its description."""
        return described(self, tensor)

    def forget_values(self) -> None:
        """Free what `value` has computed."""
        self._values.clear()

    # State

    def variable(self, name: str, initial: Any, /) -> None:
        """Declare state, which starts from a constant. Declared again, it stays."""
        variables.declare(self, checks.text("name", name), initial)

    def read(self, name: str, /) -> Tensor:
        """Return what a variable holds at this point."""
        return variables.read(self, checks.text("name", name))

    def assign(self, name: str, value: Any, /) -> None:
        """Let a variable hold ``value`` from here on. A new one starts from zeros."""
        variables.assign(self, checks.text("name", name), self._own(value))

    @contextmanager
    def initializing(self) -> Iterator[None]:
        """Inside this block, `assign` sets what a variable starts from."""
        before, self._initializing = self._initializing, True
        try:
            yield
        finally:
            self._initializing = before

    # Control flow

    def branch(
        self, condition: Tensor, then: Convert, otherwise: Convert, /, *inputs: Any
    ) -> tuple[Tensor, ...]:
        """Give the results of ``then(net, *inputs)`` if the condition holds.

        Else give those of ``otherwise``. Both may use tensors of this network too.
        """
        flow.check_functions(len(inputs), then=then, otherwise=otherwise)

        def convert(net: Network, test: Tensor, *given: Tensor) -> tuple[Tensor, ...]:
            return flow.branch(net, test, then, otherwise, given)

        return self._control(convert, (condition, *inputs), "If")

    def loop(
        self,
        condition: Convert | None,
        body: Convert,
        /,
        *inputs: Any,
        trips: int | None = None,
    ) -> tuple[Tensor, ...]:
        """Replace ``inputs`` by ``body(net, *inputs)`` while the condition holds.

        That is ``condition(net, *inputs)``; ``trips`` ends the loop too. Any further
        results of the body are stacked along a new first axis, and returned last.
        """
        flow.check_functions(len(inputs), body=body)
        if condition is not None:
            flow.check_functions(len(inputs), condition=condition)

        def convert(net: Network, *given: Tensor) -> tuple[Tensor, ...]:
            return flow.loop(net, condition, body, given, trips)

        return self._control(convert, inputs, "While")

    def _control(
        self, convert: Callable[..., Any], inputs: Sequence[Any], kind: str
    ) -> tuple[Tensor, ...]:
        given = list(map(self._own, inputs))
        if self._open:
            return convert(self, *(with_shape(self, x) for x in given))
        for x in given:
            if not (x.shaped or x.decided):
                raise ArgumentError(f"the shape of {x} depends on data; {_IN_A_NODE}")
        return add_node(self, partial(_at_once, convert), given, kind, None, None, [])

    def snapshot(self, outputs: Sequence[Tensor] | None = None) -> Network:
        """Return a copy that later additions leave alone, or one with other outputs."""
        net = copy(self)
        for name, part in vars(self).items():
            if isinstance(part, list | dict | set):
                setattr(net, name, copy(part))
        net._origin = self
        if outputs is not None:
            net.outputs = list(map(self._own, outputs))
            net._ends = {*net.inputs, *net.outputs}
            self._ends.update(net.outputs)  # The copy shares these tensors' names.
        return net

    @contextmanager
    def inner(self) -> Iterator[Network]:
        """Build the network of a branch or a loop. Meanwhile, it has the variables."""
        net = Network(arithmetic=self.arithmetic, max_trips=self.max_trips)
        net.parent, net._open = self, [*self._open, ""]
        net.budget = self.budget
        check_nesting(net)
        self._waiting = True
        try:
            yield net
        finally:
            self._waiting = False

    def running(self, arithmetic: Arithmetic) -> Network:
        """Start the network in which a deferred node is converted and computed."""
        net = Network(arithmetic=arithmetic, max_trips=self.max_trips)
        net.is_running, net.budget = True, self.budget and self.budget.for_a_run()
        return net


def _at_once(convert: Convert, net: Network, *inputs: Tensor) -> Any:
    try:
        return convert(net, *inputs)
    except Undecided as error:
        raise ArgumentError(f"{error}; {_IN_A_NODE}") from None
