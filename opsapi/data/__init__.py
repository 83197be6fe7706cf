"""Users' images, arrays and label lists, and how they become a model's inputs."""

from opsapi.data.arrays import read_arrays, read_raw, write_arrays
from opsapi.data.feeding import samples
from opsapi.data.images import Preprocessing
from opsapi.data.inputs import Inputs, read_inputs
from opsapi.data.labels import read_labels
from opsapi.data.slots import Slot, slots_of

__all__ = [
    "Inputs",
    "Preprocessing",
    "Slot",
    "read_arrays",
    "read_inputs",
    "read_labels",
    "read_raw",
    "samples",
    "slots_of",
    "write_arrays",
]
