"""pytest fixtures that run a test on every array library, or on every backend.

Put ``pytest_plugins = ["opsapi.testing"]`` in a ``conftest.py``. What is missing on
this machine is skipped, with the reason, unless ``OPSAPI_REQUIRE`` names it (as in
``OPSAPI_REQUIRE=cupy,cuda``) or is ``all``: then the test fails.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import pytest

from opsapi.arrays import HOST, Array, Namespace, move, place_of
from opsapi.arrays.libraries import module
from opsapi.backends import (
    Backend,
    EagerBackend,
    backend_names,
    get_backend,
    use_backend,
)

LIBRARIES = ("numpy", "array_api_strict", "torch", "torch-cuda", "jax", "cupy")


def require(name: str, reason: str | None) -> None:
    """Skip or fail the running test, given a ``reason`` why ``name`` is missing."""
    if reason:
        required = os.environ.get("OPSAPI_REQUIRE", "").replace(",", " ").split()
        if name in required or "all" in required:
            pytest.fail(f"{name} is required, but {reason}", pytrace=False)
        pytest.skip(reason)


@pytest.fixture(params=LIBRARIES)
def xp(request: pytest.FixtureRequest) -> Iterator[Namespace]:
    """The array API namespace of each library in turn, making arrays on its device."""
    library, _, device = request.param.partition("-")
    require(request.param, EagerBackend(name=library, library=library).unavailable())
    namespace = module(library)
    if device and not namespace.cuda.is_available():
        require(request.param, "torch finds no GPU")
    with namespace.device(device) if device else nullcontext():
        yield namespace


def backend_fixture(backends: Mapping[str, str | Backend]) -> Any:
    """Make a fixture like `backend`, over backends of one's own, by their labels."""

    @pytest.fixture(params=list(backends))
    def fixture(request: pytest.FixtureRequest) -> Iterator[str | Backend]:
        choice = backends[request.param]
        require(request.param, get_backend(choice).unavailable())
        with use_backend(choice):
            yield choice

    return fixture


backend = backend_fixture({name: name for name in backend_names()})
"""The name of each backend in turn, which is also in use during the test."""


def from_numpy(x: Array, xp: Namespace, /) -> Array:
    """Put a NumPy array where ``xp`` makes its arrays."""
    return move(x, place_of(xp.empty((1,))))


def to_numpy(x: Array, /) -> Array:
    """Bring an array of any library and device to the host."""
    return move(x, HOST)
