"""The importers, a module for each family. Importing a module registers its own."""

from opsapi.formats.tflite.operators import (  # noqa: F401
    control,
    detection,
    elementwise,
    linear,
    movement,
    recurrent,
    spatial,
)
