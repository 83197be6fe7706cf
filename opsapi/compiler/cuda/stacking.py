"""Running many stacked samples, in chunks that fit the card."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from opsapi.arrays import Array
from opsapi.compiler.cuda.runtime import Arrays, OnDevice
from opsapi.compiler.cuda.tiling import padded
from opsapi.compiler.program import Program

_MOST_SAMPLES = 65535
"""The longest that a grid's second axis may be."""
_CHUNK_BYTES = 1 << 30
"""Of all buffers together. This also keeps the number of a row within 32 bits."""
_HOST_CHUNK_BYTES = 32 << 20
_FEEDERS = 4


class StackedProgram(OnDevice):
    """A program that was compiled for stacked samples."""

    def __init__(self, program: Program, device: int, cupy: Any) -> None:
        super().__init__(program, device, cupy)
        self._sizes = [spec.nbytes for spec in (*program.inputs, *program.outputs)]
        with cupy.cuda.Device(device):
            self._streams = [
                cupy.cuda.Stream(non_blocking=True) for _ in range(_FEEDERS)
            ]

    def stacked(self, inputs: Arrays, count: int, out: Arrays | None) -> Arrays:
        """Take arrays on the card, or all on the host, and give the same kind."""
        if inputs and all(isinstance(x, np.ndarray) for x in inputs):
            return self._fed(inputs, count)
        with self.entered():
            return self._on_card(inputs, count, out)

    def _on_card(self, inputs: Arrays, count: int, out: Arrays | None) -> Arrays:
        stacked = self.program.stacked(count)
        inputs, specs = self.packed(inputs, stacked.inputs), stacked.outputs
        if out is None or not self.can_write(out, specs, inputs):
            out = tuple(self.cupy.empty(*spec) for spec in specs)
        scratch, chunk = self._scratch(count)
        arrays = list(zip((*inputs, *out), self._sizes, strict=True))
        for start in range(0, count, chunk):
            pointers = [x.data.ptr + start * nbytes for x, nbytes in arrays]
            self.launcher(pointers, scratch.data.ptr, min(chunk, count - start))
        return out

    def _scratch(self, count: int) -> tuple[Array, int]:
        """Return an arena and the samples that it serves: fewer, on a crowded card."""
        each = padded(self.program.scratch_bytes)
        fitting = _CHUNK_BYTES // max(each + sum(self._sizes), 1)
        chunk = max(min(count, fitting, _MOST_SAMPLES), 1)
        while True:
            try:
                return self.cupy.empty(each * chunk, np.uint8), chunk
            except MemoryError:
                if not (chunk := chunk // 2):
                    raise

    def _fed(self, inputs: Arrays, count: int) -> Arrays:
        """Let a few threads, each with a stream, take chunks there and back.

        CuPy uploads through pinned memory. While one thread fills that, which is the
        slowest step, the chunks of the others travel and are computed.
        """
        results = tuple(np.empty(*spec) for spec in self.program.stacked(count).outputs)
        chunk = max(_HOST_CHUNK_BYTES // max(sum(self._sizes), 1), 1)
        parts = [slice(k, min(k + chunk, count)) for k in range(0, count, chunk)]

        def carry(part: slice) -> None:
            xs = tuple(self.cupy.asarray(x[part], order="C") for x in inputs)
            ys = self._on_card(xs, part.stop - part.start, None)
            for y, result in zip(ys, results, strict=True):
                y.get(out=result[part])

        def feed(number: int) -> None:
            with self.entered(), self._streams[number % _FEEDERS]:
                carry(parts[number])

        if len(parts) == 1:
            feed(0)
        else:
            with ThreadPoolExecutor(_FEEDERS, "opsapi") as feeders:
                list(feeders.map(feed, range(len(parts))))
        return results
