"""Adapters turn an operator into a function of stored values.

They alone know storage types. Each takes the operator, the descriptions of its
inputs and outputs, and the profile's rule, and returns a plain function from the
input arrays to a tuple of output arrays.
"""

from opsapi.quant.adapters.common import *
from opsapi.quant.adapters.dynamic_range import *
from opsapi.quant.adapters.floats import *
from opsapi.quant.adapters.movement import *
from opsapi.quant.adapters.scatters import *
from opsapi.quant.adapters.sums import *
from opsapi.quant.adapters.tables import *
