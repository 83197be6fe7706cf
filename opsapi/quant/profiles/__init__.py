"""What each runtime does in each family of operators, as data."""

from opsapi.quant.profiles.activation import *
from opsapi.quant.profiles.choosing import *
from opsapi.quant.profiles.conversion import *
from opsapi.quant.profiles.elementwise import *
from opsapi.quant.profiles.linear import *
from opsapi.quant.profiles.movement import *
from opsapi.quant.profiles.normalization import *
from opsapi.quant.profiles.recurrent import *
from opsapi.quant.profiles.reduction import *
from opsapi.quant.profiles.spatial import *
