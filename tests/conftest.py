import os
from importlib.util import find_spec

from stand_in import StandInBackend

from opsapi.backends import CpuBackend, EagerBackend
from opsapi.testing import backend_fixture

# Its files are made with LiteRT's schema.
collect_ignore = [] if find_spec("ai_edge_litert") else ["test_bad_files.py"]

COMPILERS = {
    "cpu": "cpu",
    "cpu-avx512": CpuBackend(target="avx512"),
    "cpu-avx2": CpuBackend(target="avx2"),
    "cpu-generic": CpuBackend(target="generic"),
    "cuda": "cuda",
    "cuda-stand-in": StandInBackend(),
}
EAGER = {name: name for name in ("numpy", "torch", "jax", "cupy")}
STRICT = EagerBackend(name="array_api_strict", library="array_api_strict")

compiler = backend_fixture(COMPILERS)
engine = backend_fixture(EAGER | {"array_api_strict": STRICT} | COMPILERS)

# The same without two of the CPU targets, for tests that have many cases.
_MORE_TARGETS = ("cpu-avx512", "cpu-generic")
everywhere = backend_fixture(
    {
        k: v
        for k, v in (EAGER | {"array_api_strict": STRICT} | COMPILERS).items()
        if k not in _MORE_TARGETS
    }
)

# One of each kind, unless a long run is asked for.
_KINDS = {"array_api_strict": STRICT, "torch": "torch", "cpu": "cpu"}
_LONG = "OPSAPI_TEST_OUTPUTS" in os.environ
sampled = backend_fixture(_KINDS | (EAGER | COMPILERS if _LONG else {}))
