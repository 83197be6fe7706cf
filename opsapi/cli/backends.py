"""``opsapi backends``."""

from __future__ import annotations

from typing import Any

import click

from opsapi.backends import chosen_backends, get_backend
from opsapi.backends.registry import backend_names
from opsapi.cli.options import json_option
from opsapi.cli.terminal import show
from opsapi.quant.profiles.family import PROFILES
from opsapi.text import table


@click.command()
@json_option
def backends(as_json: bool) -> None:
    """List the backends, and the kinds of arithmetic."""
    found = [_described(name) for name in backend_names()]
    default = [backend.name for backend in chosen_backends(None)] or ["cpu"]
    rows = [
        (b["name"], b["arrays"], "yes" if b["available"] else f"no: {b['reason']}")
        for b in found
    ]
    lines = [
        *table(["backend", "arrays", "available"], rows),
        "",
        f"Default backend: {', '.join(default)}",
        f"Arithmetic: {', '.join(PROFILES)}",
    ]
    report = {"backends": found, "default": default, "arithmetic": list(PROFILES)}
    show(as_json, report, lines)


def _described(name: str) -> dict[str, Any]:
    backend = get_backend(name)
    reason = backend.unavailable()
    return {
        "name": name,
        "arrays": backend.library,
        "available": reason is None,
        "reason": reason and " ".join(reason.split()),
    }
