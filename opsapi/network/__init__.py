"""Graphs of descriptors, and the models that execute them."""

from opsapi.network.builder import *
from opsapi.network.control import *
from opsapi.network.graph import *
from opsapi.network.layout import *
from opsapi.network.model import *
from opsapi.network.passes import *
from opsapi.network.recording import *
from opsapi.network.source import *
