"""The ``opsapi`` command. Each subcommand is the function of its name, in its file."""

from __future__ import annotations

import importlib
from collections.abc import Sequence

import click

from opsapi.cli.terminal import Exit, complain
from opsapi.errors import OpsapiError

SUBCOMMANDS = [
    "run",
    "inspect",
    "bench",
    "quantize",
    "record",
    "compare",
    "diagnose",
    "eval",
    "backends",
]


class _Subcommands(click.Group):
    """Imports a subcommand only when it is wanted."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return SUBCOMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUBCOMMANDS:
            return None
        return getattr(importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name)


@click.group(cls=_Subcommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="opsapi")
def command() -> None:
    """Run and examine .tflite and .onnx models, with your runtime's exact integers.

    The exit code is 0 for success, 1 for an error, 2 for wrong usage, and 3 for a
    result with a finding that needs your attention.
    """


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, report any error in one line, and return the exit code."""
    try:
        return int(command.main(arguments, "opsapi", standalone_mode=False) or Exit.OK)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return Exit.USAGE
    except click.UsageError as error:
        where = error.ctx.command_path if error.ctx else "opsapi"
        complain(f"{error.format_message()} See '{where} --help'.")
        return Exit.USAGE
    except click.Abort:
        return Exit.INTERRUPTED
    except OpsapiError as error:
        complain(error)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError as error:
        complain(f"out of memory. {error}")
    return Exit.ERROR
