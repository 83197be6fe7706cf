"""The importers, a module for each family. Importing a module registers its own."""

from opsapi.formats.tflite.operators import (  # noqa: F401
    activations,
    arrangement,
    complexes,
    control,
    convolutions,
    detection,
    elementwise,
    indexing,
    movement,
    numbers,
    products,
    recurrent,
    searching,
    segments,
    sequences,
    slicing,
    spatial,
    spectra,
    stablehlo,
    vision,
)
