"""The importers, a module for each family. Importing them fills the table."""

from opsapi.formats.onnx.importers import (  # noqa: F401
    activation,
    arranging,
    constants,
    elementwise,
    indexing,
    movement,
    normalization,
    recurrent,
    reduction,
    resizing,
    sampling,
    searching,
    transformer,
)
