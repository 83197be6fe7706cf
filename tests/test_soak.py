"""Short runs of `make soak` and `make stress`."""

import sys

import pytest
import soak
from helpers import python
from network.nets import classifier

from opsapi import Model


@pytest.mark.parametrize("seed", range(1020, 1080))
def test_a_random_graph_between_guard_pages(seed):
    soak.check(seed)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_model_under_load(tmp_path):
    Model(classifier()).save(path := tmp_path / "model.tflite")
    code = "import sys; sys.path.append('tests'); import stress; "
    code += "del stress.SCENARIOS['shapes']; stress.main()"  # It is slow to fill up.
    assert python(code, str(path), "--scale=0.05").endswith("work in flight\n")
