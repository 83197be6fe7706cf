"""The explanations that are tried: each is our own layer with one thing changed."""

from opsapi.analysis.diagnosis.faults import (
    accumulators,
    padding,
    parameters,
    rounding,
    storage,
)
from opsapi.analysis.diagnosis.faults.fault import Fault

__all__ = ["FAULTS", "Fault"]

FAULTS = (
    *rounding.FAULTS,
    *parameters.FAULTS,
    *padding.FAULTS,
    *accumulators.FAULTS,
    *storage.FAULTS,
)
