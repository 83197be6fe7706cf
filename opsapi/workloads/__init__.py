"""Descriptors, and the workloads that execute them."""

from opsapi.workloads.activation import *
from opsapi.workloads.bits import *
from opsapi.workloads.blocks import *
from opsapi.workloads.convolution import *
from opsapi.workloads.descriptor import *
from opsapi.workloads.detection import *
from opsapi.workloads.dynamic_slicing import *
from opsapi.workloads.elementwise import *
from opsapi.workloads.execution import *
from opsapi.workloads.filling import *
from opsapi.workloads.indexing import *
from opsapi.workloads.linear import *
from opsapi.workloads.normalization import *
from opsapi.workloads.pooling import *
from opsapi.workloads.quantization import *
from opsapi.workloads.rearrangement import *
from opsapi.workloads.recurrent import *
from opsapi.workloads.reduction import *
from opsapi.workloads.resizing import *
from opsapi.workloads.slicing import *
from opsapi.workloads.softmax import *
from opsapi.workloads.svdf import *
from opsapi.workloads.workload import *
