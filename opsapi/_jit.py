"""Compiling a user's own array API function."""

from __future__ import annotations

import copy
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import fields, is_dataclass, replace
from enum import Enum
from functools import partial, update_wrapper
from types import MappingProxyType, NoneType
from typing import Any, NamedTuple, cast

import numpy as np

from opsapi.arrays import (
    HOST,
    TRACED,
    Array,
    Spec,
    checks,
    dtype_of,
    is_array,
    library,
    place_of,
)
from opsapi.backends import Backend, Runner, get_backend
from opsapi.errors import ArgumentTypeError, BackendError, TraceError
from opsapi.keeping import Kept

MOST_KEPT = 256
"""Kinds of call whose code one function keeps."""

_ARRAY = object()
"""Marks the position of an array in a structure."""

_PLAIN = (NoneType, int, float, str, bytes, Enum, np.dtype, type)
"""What a function may return besides arrays. Other objects could hide traced ones."""


class _Compiled(NamedTuple):
    runner: Runner
    results: Any


class Jitted:
    """A function that `jit` compiles, once for each kind of call."""

    def __init__(
        self, function: Callable[..., Any], backend: Backend | None, threads: int | None
    ) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._backend, self._threads = function, backend, threads
        self._compiled: Kept[_Compiled] = Kept(MOST_KEPT)
        self._latest: _Compiled | None = None  # Of the calls with only arrays.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        latest = self._latest
        if latest and not kwargs:
            results = latest.runner.attempt(args, None, None)
            if results is not None:
                if latest.results is _ARRAY:
                    return results[0]
                return _rebuilt(latest.results, iter(results))
        arrays: list[Array] = []
        arguments = _skeleton((args, kwargs), arrays)
        if any(library(x) == TRACED for x in arrays):
            return self._function(*args, **kwargs)
        compiled = self._for_call(arguments, arrays)
        if not kwargs and all(map(is_array, args)):
            self._latest = compiled
        inputs = tuple(arrays)
        results = compiled.runner.attempt(inputs, None, None) or compiled.runner(inputs)
        return _rebuilt(compiled.results, iter(results))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> Any:
        """Pickle by name, if this took its function's place. Code is not copied."""
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is self:
            return name
        return Jitted, (self._function, self._backend, self._threads)

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """List the kernels that a call with these arguments runs."""
        arrays: list[Array] = []
        arguments = _skeleton((args, kwargs), arrays)
        return self._for_call(arguments, arrays).runner.explain()

    def _for_call(self, arguments: Any, arrays: list[Array]) -> _Compiled:
        specs = tuple(Spec(tuple(x.shape), dtype_of(x)) for x in arrays)
        gpu = (place_of(arrays[0]) if arrays else HOST).gpu
        key = (_fingerprint(arguments), specs, gpu)
        return self._compiled.get(key, partial(self._compile, arguments, specs, gpu))

    def _compile(
        self, arguments: Any, specs: tuple[Spec, ...], gpu: int | None
    ) -> _Compiled:
        results = []

        def flat(*inputs: Array) -> tuple[Array, ...]:
            args, kwargs = _rebuilt(arguments, iter(inputs))
            outputs: list[Array] = []
            results.append(_skeleton(self._traced(args, kwargs), outputs))
            return tuple(outputs)

        runner = self._backend_on(gpu).prepare(flat, specs, {})
        if not results:
            raise BackendError("jit needs a backend that compiles: 'cpu' or 'cuda'")
        return _Compiled(runner, results[0])

    def _traced(self, args: Any, kwargs: Any) -> Any:
        try:
            return _mapped(_checked_result, self._function(*args, **kwargs))
        except TypeError as error:
            if type(error) is not TypeError:
                raise
            raise TraceError.of(error, "Under jit") from error

    def _backend_on(self, gpu: int | None) -> Backend:
        backend = self._backend or get_backend("cpu" if gpu is None else "cuda")
        if reason := backend.unavailable():
            raise BackendError(f"backend {backend.name!r} declined: {reason}")
        if backend.library == "cupy" and backend.device is None:
            backend = replace(backend, device=gpu)
        return replace(backend, threads=self._threads or backend.threads)


class _Method(partial[Any]):
    """A `Jitted` with its first argument bound."""

    def explain(self, *args: Any, **kwargs: Any) -> str:
        return cast(Jitted, self.func).explain(*self.args, *args, **kwargs)


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    backend: str | Backend | None = None,
    threads: int | None = None,
) -> Any:
    """Compile an array API function, once per set of shapes and types.

    Arrays may be nested in tuples, lists, dicts and dataclasses, in the arguments
    and in the result. Any other argument must be hashable, and each value of it
    compiles anew. What the function closes over, or reads from any other object, is
    constant, and copied when it is traced: pass what changes as an argument.

    Arrays on a GPU run on ``"cuda"`` and all others on ``"cpu"``, unless ``backend``
    names one of the two. Results come back beside the first array.
    """
    if function is None:
        return partial(jit, backend=backend, threads=threads)
    if not callable(function):
        raise ArgumentTypeError(f"jit needs a function but got {function!r}")
    if threads is not None:
        threads = checks.integer("threads", threads, least=1)
    return Jitted(function, None if backend is None else get_backend(backend), threads)


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to the leaves of nested tuples, lists, dicts and dataclasses."""
    if type(value) in (tuple, list):
        return type(value)(_mapped(function, item) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_mapped(function, item) for item in value)
    if type(value) in (dict, OrderedDict, defaultdict):
        mapping = copy.copy(value)
        for key, item in value.items():
            mapping[key] = _mapped(function, item)
        return mapping
    if _is_record(value):
        record = copy.copy(value)
        for name, item in _fields(value).items():
            object.__setattr__(record, name, _mapped(function, item))
        return record
    return function(value)


def _is_record(value: Any) -> bool:
    """Tell a dataclass that is compared by its fields, and not by its identity."""
    equal: object = type(value).__eq__
    return is_dataclass(type(value)) and equal is not object.__eq__


def _fields(record: Any) -> dict[str, Any]:
    names = (field.name for field in fields(record))
    return {name: getattr(record, name) for name in names if hasattr(record, name)}


def _checked_result(leaf: Any) -> Any:
    if not (isinstance(leaf, _PLAIN) or is_array(leaf)):
        raise TraceError(
            f"a compiled function cannot return a {type(leaf).__name__}; return "
            "arrays, numbers or strings, in tuples, lists, dicts or dataclasses"
        )
    return leaf


def _skeleton(value: Any, arrays: list[Array]) -> Any:
    """Take the arrays out of a structure, and append them to ``arrays``."""

    def take(leaf: Any) -> Any:
        if not is_array(leaf):
            return leaf
        arrays.append(leaf)
        return _ARRAY

    return _mapped(take, value)


def _rebuilt(skeleton: Any, arrays: Iterator[Array]) -> Any:
    return _mapped(lambda leaf: next(arrays) if leaf is _ARRAY else leaf, skeleton)


def _fingerprint(value: Any) -> Hashable:
    """Tell apart what tracing would: 1, 1.0 and True, or 0.0 and -0.0."""
    if isinstance(value, tuple | list):
        return type(value), tuple(map(_fingerprint, value))
    if isinstance(value, dict | MappingProxyType):
        return type(value), tuple(map(_fingerprint, value.items()))
    if _is_record(value):
        return _fingerprint((type(value), _fields(value)))
    if isinstance(value, slice):  # It is hashable only from Python 3.12.
        return slice, _fingerprint((value.start, value.stop, value.step))
    if not isinstance(value, Hashable):
        raise ArgumentTypeError(
            f"jit needs arrays or hashable values but got a {type(value).__name__}"
        )
    return type(value), value.hex() if isinstance(value, float) else value
