import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opsapi import DescriptorError, TensorInfo, Workload, workloads

CONDITION = np.array([[True], [False]])


def test_select_broadcasts_and_keeps_real_values(everywhere):
    a = TensorInfo((3,), "int8", scale=0.5, zero_point=2)
    b = TensorInfo((), "int8", scale=2)
    y = TensorInfo((2, 3), "int8", scale=1)
    inputs = [TensorInfo((2, 1), bool), a, b]
    work = Workload(workloads.Select(), inputs, [y], backend=everywhere)

    (actual,) = work.execute(CONDITION, np.int8([2, 6, -8]), np.array(7, "int8"))

    assert_array_equal(actual, np.int8([[0, 2, -5], [14, 14, 14]]), strict=True)


def test_select_refuses_a_condition_of_numbers():
    with pytest.raises(DescriptorError, match="bool condition"):
        Workload(workloads.Select(), [TensorInfo((2,), "float32")] * 3)
