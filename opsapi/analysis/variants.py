"""The second side of a comparison: another model, arithmetic or backend."""

from __future__ import annotations

import os
from typing import Any

from opsapi._load import load
from opsapi.backends import Backend
from opsapi.backends.registry import backend_names
from opsapi.errors import ArgumentError
from opsapi.network import Model, Network
from opsapi.quant import Arithmetic
from opsapi.quant.profiles.family import PROFILES


def as_model(model: Any) -> Model:
    """Take a model, a network, or what `opsapi.load` takes."""
    if isinstance(model, Model):
        return model
    return Model(model) if isinstance(model, Network) else load(model)


def kind_of(other: Any) -> str:
    """Say whether this is an ``"arithmetic"``, a ``"backend"`` or a ``"model"``."""
    name = other if isinstance(other, str) else None
    if isinstance(other, Arithmetic) or name in PROFILES:
        return "arithmetic"
    if isinstance(other, Backend) or name in backend_names():
        return "backend"
    if name is not None and not (os.path.exists(name) or "." in name):
        raise ArgumentError(
            f"{name!r} is no file, arithmetic ({', '.join(PROFILES)}) or backend "
            f"({', '.join(backend_names())})"
        )
    return "model"


def variant(model: Model, other: Any) -> Model:
    kind = kind_of(other)
    return as_model(other) if kind == "model" else model.using(**{kind: other})
