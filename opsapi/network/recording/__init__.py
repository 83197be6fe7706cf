"""Recordings: every tensor of a run, and the inside of each quantized layer."""

from opsapi.network.recording.archive import *
from opsapi.network.recording.layers import *
from opsapi.network.recording.live import *
from opsapi.network.recording.reading import *
