"""The operators, as eager functions: any array library in, the same one out."""

from opsapi.ops.activation import *
from opsapi.ops.bits import *
from opsapi.ops.blocks import *
from opsapi.ops.convolution import *
from opsapi.ops.detection import *
from opsapi.ops.dynamic_slicing import *
from opsapi.ops.elementwise import *
from opsapi.ops.filling import *
from opsapi.ops.indexing import *
from opsapi.ops.linear import *
from opsapi.ops.normalization import *
from opsapi.ops.pooling import *
from opsapi.ops.quantization import *
from opsapi.ops.rearrangement import *
from opsapi.ops.recurrent import *
from opsapi.ops.reduction import *
from opsapi.ops.resizing import *
from opsapi.ops.selecting import *
from opsapi.ops.slicing import *
from opsapi.ops.softmax import *
from opsapi.ops.svdf import *
from opsapi.ops.transposed_convolution import *
