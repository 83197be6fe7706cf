"""Compiling a user's own array API function."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, NamedTuple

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
from opsapi.errors import ArgumentTypeError, BackendError

_ARRAY = object()
"""Marks the position of an array in a structure."""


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
        self._compiled: dict[Hashable, _Compiled] = {}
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
        compiled = self._compile(arguments, arrays)
        if not kwargs and all(map(is_array, args)):
            self._latest = compiled
        inputs = tuple(arrays)
        results = compiled.runner.attempt(inputs, None, None) or compiled.runner(inputs)
        return _rebuilt(compiled.results, iter(results))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """List the kernels that a call with these arguments runs."""
        arrays: list[Array] = []
        return self._compile(_skeleton((args, kwargs), arrays), arrays).runner.explain()

    def _compile(self, arguments: Any, arrays: list[Array]) -> _Compiled:
        specs = tuple(Spec(tuple(x.shape), dtype_of(x)) for x in arrays)
        gpu = (place_of(arrays[0]) if arrays else HOST).gpu
        key = (_fingerprint(arguments), specs, gpu)
        if key not in self._compiled:
            results = []

            def flat(*inputs: Array) -> tuple[Array, ...]:
                args, kwargs = _rebuilt(arguments, iter(inputs))
                outputs: list[Array] = []
                results.append(_skeleton(self._function(*args, **kwargs), outputs))
                return tuple(outputs)

            runner = self._backend_on(gpu).prepare(flat, specs, {})
            if not results:
                raise BackendError("jit needs a backend that compiles: 'cpu' or 'cuda'")
            self._compiled[key] = _Compiled(runner, results[0])
        return self._compiled[key]

    def _backend_on(self, gpu: int | None) -> Backend:
        backend = self._backend or get_backend("cpu" if gpu is None else "cuda")
        if reason := backend.unavailable():
            raise BackendError(f"backend {backend.name!r} declined: {reason}")
        if backend.library == "cupy" and backend.device is None:
            backend = replace(backend, device=gpu)
        return replace(backend, threads=self._threads or backend.threads)


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    backend: str | Backend | None = None,
    threads: int | None = None,
) -> Any:
    """Compile an array API function, once per set of shapes and types.

    Arrays may be nested in tuples, lists and dicts, in the arguments and in the
    result. Any other argument must be hashable, and each value of it compiles anew.
    Arrays that the function closes over are constants, copied when it is traced:
    pass what changes as an argument.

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
    """Apply a function to the leaves of nested tuples, lists and dicts."""
    if type(value) is dict:
        return {key: _mapped(function, item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_mapped(function, item) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_mapped(function, item) for item in value)
    return function(value)


def _skeleton(value: Any, arrays: list[Array]) -> Any:
    """Take the arrays out of a structure, and append them to ``arrays``."""

    def take(leaf: Any) -> Any:
        if isinstance(leaf, np.ma.MaskedArray):
            raise ArgumentTypeError("jit would lose the mask of a MaskedArray; fill it")
        if not is_array(leaf):
            return leaf
        arrays.append(leaf)
        return _ARRAY

    return _mapped(take, value)


def _rebuilt(skeleton: Any, arrays: Iterator[Array]) -> Any:
    return _mapped(lambda leaf: next(arrays) if leaf is _ARRAY else leaf, skeleton)


def _fingerprint(value: Any) -> Hashable:
    """Tell apart what tracing would: 1, 1.0 and True, or 0.0 and -0.0."""
    if type(value) is dict:
        return dict, tuple(map(_fingerprint, value.items()))
    if isinstance(value, tuple | list):
        return type(value), tuple(map(_fingerprint, value))
    if not isinstance(value, Hashable):
        raise ArgumentTypeError(
            f"jit needs arrays or hashable values but got a {type(value).__name__}"
        )
    return type(value), value.hex() if isinstance(value, float) else value
