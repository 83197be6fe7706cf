"""Reading what a board or a simulator dumped."""

from opsapi.analysis.diagnosis.dumps.dumped import Dumped
from opsapi.analysis.diagnosis.dumps.labels import title
from opsapi.analysis.diagnosis.dumps.sources import read_dump, read_inputs

__all__ = ["Dumped", "read_dump", "read_inputs", "title"]
