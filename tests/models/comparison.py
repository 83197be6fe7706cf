"""Checks of one model. Each yields a `Finding`.

What only integer arithmetic leads to must be equal. Float outputs may differ by 1e-6
plus 1e-4 of their largest size or, if that is more, by four times the distance among
LiteRT's own kernel sets. Where computed floats are rounded to codes, an ulp can flip
one: there each operator must be within 1e-4 given the reference's inputs, and the
outputs within 5e-2.
"""

from contextlib import suppress
from itertools import combinations, filterfalse

import numpy as np
from differential.runtimes import RESOLVERS, Aborted, Refused, trace

import opsapi
from models.files import File
from models.findings import Finding, distance, judged, magnitude
from models.samples import photos, sample, shape_for

BATCH = 7


class Comparison:
    def __init__(self, data, *, noise=2, pictures=2, backends=("numpy", "cpu")):
        self.file, self.backends = File(data), backends
        self.inexact, self.rounds = self.file.inexact(), self.file.rounds_floats()
        self.rng = np.random.default_rng(0)
        self.photos = [*photos()[:pictures], *[None] * noise]
        self.model = self.load("numpy")
        self.samples = [self.draw(photo) for photo in self.photos]
        self.outputs = range(len(self.file.graph.outputs))

    def load(self, backend, **options):
        return opsapi.load(self.file.data, backend=backend, **options)

    def draw(self, photo=None):
        graph = self.file.graph
        shapes = (shape_for(graph.tensors[k]) for k in graph.inputs)
        pairs = zip(self.model.inputs, shapes, strict=True)
        return [sample(info, shape, self.rng, photo) for info, shape in pairs]

    def theirs(self, runtime, inputs, tensors=()):
        if runtime != "xnnpack" or not tensors:
            return trace(runtime, self.file.data, [inputs], self.outputs, tensors)[0]
        # The delegate keeps its inner tensors to itself, unless they are outputs.
        data, positions = self.file.exposing(tensors), range(len(tensors))
        ((inner, _),) = trace(runtime, data, [inputs], positions)
        return self.theirs(runtime, inputs)[0], dict(zip(tensors, inner, strict=True))

    def against(self, runtime):
        """Compare with "litert", "xnnpack" or "tflm", under that profile."""
        tensors = self.file.computed
        if runtime == "xnnpack":  # It never writes the weights that it unpacks.
            tensors = list(filterfalse(self.file.unpacked.__contains__, tensors))
        try:
            answers = [self.theirs(runtime, x, tensors) for x in self.samples]
        except (Refused, Aborted) as error:
            yield Finding(runtime, None, str(error).partition("\n")[0][:100])
            return
        exact = [k for k in tensors if k not in self.inexact]
        allowances = [
            self._allowances(x, outputs)
            for x, (outputs, _) in zip(self.samples, answers, strict=True)
        ]
        for backend in self.backends:
            model = self.load(backend, arithmetic=runtime)
            label = f"{runtime} {backend}"
            yield judged(f"{label} outputs", self._outputs(model, answers, allowances))
            if exact:
                found = judged(f"{label} tensors", self._tensors(model, answers, exact))
                yield found
                if not found.passed and runtime == "litert":
                    yield self._culprits(backend, answers)
            if self.rounds and runtime == "litert":
                cases = self._operators(backend, self.samples[0], answers[0][1])
                yield judged(f"{label} operators", cases)
            if self.file.stateful:
                yield judged(f"{label} state", self._in_sequence(model, runtime))

    def _allowances(self, inputs, outputs):
        loose = [k in self.inexact for k in self.file.graph.outputs]
        if self.rounds or not any(loose):
            return [
                5e-2 * magnitude(y) * k for y, k in zip(outputs, loose, strict=True)
            ]
        sets = []
        for runtime in RESOLVERS:
            with suppress(Refused, Aborted):
                sets.append(self.theirs(runtime, inputs)[0])
        spreads = [
            max((distance(a[k], b[k]) for a, b in combinations(sets, 2)), default=0)
            for k in self.outputs
        ]
        return [
            loose[k] * max(1e-6 + 1e-4 * magnitude(outputs[k]), 4 * spreads[k])
            for k in self.outputs
        ]

    def _outputs(self, model, answers, allowances):
        for n, inputs in enumerate(self.samples):
            ours = model.execute(*inputs)
            for k in self.outputs:
                label = f"sample {n}, output {k}"
                yield label, ours[k], answers[n][0][k], allowances[n][k]

    def _tensors(self, model, answers, indices):
        for inputs, (_, tensors) in zip(self.samples, answers, strict=True):
            recording = model.record(*inputs, backend=model.backend)
            for k in filter(tensors.__contains__, indices):
                yield self.file.where(k), recording.tensor(k), tensors[k], 0

    def _culprits(self, backend, answers):
        """List the operators that differ even when given the reference's inputs."""
        labels = {
            label: None
            for inputs, (_, tensors) in zip(self.samples, answers, strict=True)
            for label, *arrays, allowed in self._operators(backend, inputs, tensors)
            if distance(*arrays) > allowed
        }
        return Finding(f"litert {backend} causes", not labels, "; ".join(labels))

    def _operators(self, backend, inputs, tensors):
        values = dict(zip(self.file.graph.inputs, inputs, strict=True)) | tensors
        for operator in self.file.operators:
            if cut := self.file.alone(operator, values):
                results = opsapi.load(cut[0], backend=backend).execute(*cut[1])
                share = 5e-2 if self.file.name(operator) in ("WHILE", "IF") else 1e-4
                for k, y in zip(operator.outputs, results, strict=True):
                    allowed = (1e-6 + share * magnitude(y)) * (y.dtype.kind == "f")
                    yield self.file.where(k), y, values[k], allowed

    def _in_sequence(self, model, runtime):
        """Call with one working memory, so that state carries over."""
        memory, calls = model.working_memory(), self.samples * 2
        answers = trace(runtime, self.file.data, calls, self.outputs)
        for n, (inputs, (outputs, _)) in enumerate(zip(calls, answers, strict=True)):
            ours = model.execute(*inputs, memory=memory)
            allowances = self._allowances(inputs, outputs)
            for k in self.outputs:
                yield f"call {n}, output {k}", ours[k], outputs[k], allowances[k]

    def signatures(self):
        """Call each signature by the names of its inputs and outputs."""
        for signature in self.file.model.signatureDefs or []:
            key, cases = signature.signatureKey.decode(), []
            model = self.load(self.backends[0], signature=key)
            inputs = {x.name: sample(x, x.shape, self.rng) for x in model.inputs}
            names = [y.name for y in model.outputs]
            try:
                ((theirs, _),) = trace(
                    "litert", self.file.data, [inputs], names, (), key
                )
            except (Refused, Aborted) as error:
                yield Finding(f"signature {key}", None, str(error)[:100])
                continue
            ours = model.execute(*inputs.values())
            for name, y, wanted in zip(names, ours, theirs, strict=True):
                share = 5e-2 if self.inexact or signature.subgraphIndex else 0
                cases.append((name, y, wanted, share * magnitude(wanted)))
            yield judged(f"signature {key}", cases)

    def batches(self):
        """Require the same bits of stacked samples as of single ones."""
        if not all(x.shape[:1] == (1,) for x in self.samples[0]):
            return
        singles = (self.samples + [self.draw() for _ in range(BATCH)])[:BATCH]
        for backend in self.backends:
            model = self.load(backend)
            stacked = model.execute(*map(np.concatenate, zip(*singles, strict=True)))
            apart = zip(*(model.execute(*x) for x in singles), strict=True)
            cases = (
                (f"output {k}", stacked[k], np.concatenate(np.atleast_1d(*parts)), 0)
                for k, parts in enumerate(apart)
            )
            yield judged(f"batch {backend}", cases)
