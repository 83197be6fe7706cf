"""A recording as plain data, and its folder of ``.npy`` files."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from opsapi.arrays import Array, is_bfloat16
from opsapi.errors import ArgumentError, OpsapiError
from opsapi.files import (
    NPY_DAMAGE,
    PathLike,
    as_path,
    file_errors,
    read_text,
    replacing,
)
from opsapi.network.evaluation import read_only
from opsapi.network.recording.exporting import c_header, hex_lines
from opsapi.network.recording.folders import replacing_folder
from opsapi.network.recording.reading import (
    LayerValues,
    Rescaling,
    look_up,
    shown,
)
from opsapi.quant import TensorInfo

__all__ = ["Archive", "load_recording"]

FORMAT, VERSION, MANIFEST = "opsapi recording", 1, "manifest.json"
_ID = re.compile("[a-z][a-z0-9_]*")
_QUANTIZATION = ("scale", "zero_point", "axis", "bits")


class Archive:
    """A recording without its network: ``arrays`` by id, and their ``manifest``."""

    def __init__(
        self, manifest: Mapping[str, Any], arrays: Mapping[str, Array]
    ) -> None:
        self.manifest, self.arrays = manifest, arrays
        self.name, self.backend = manifest["model"], manifest["backend"]
        self.arithmetic = manifest["arithmetic"]
        entries, layers = manifest["arrays"], manifest["layers"]
        self.infos = {name: _info_of(entry) for name, entry in entries.items()}
        self.positions = [layer["position"] for layer in layers]
        self._layers = {x[key]: x for x in layers for key in ("position", "name")}
        self._ids = {
            key: name
            for name, entry in entries.items()
            for key in (*entry.get("names", ()), *entry.get("indices", ()))
        }

    def tensor(self, key: str | int, /, *, dequantize: bool = False) -> Array:
        """Return a tensor's stored values, or the real ones that they stand for."""
        name = look_up(self._ids, key, "tensor")
        return shown(self.arrays[name], self.infos[name], dequantize)

    def info(self, key: str | int, /) -> TensorInfo:
        return self.infos[look_up(self._ids, key, "tensor")]

    @property
    def outputs(self) -> tuple[Array | None, ...]:
        """The model's outputs, with None for each that was left out."""
        return tuple(map(self.arrays.get, self.manifest["outputs"]))

    def layer(self, key: str | int, /) -> LayerValues:
        """Return an operator's tensors, accumulators, multipliers, shifts and clamp."""
        layer = look_up(self._layers, key, "layer")
        inputs, outputs, clamp = layer["inputs"], layer["outputs"], layer["clamp"]
        return LayerValues(
            layer["position"],
            layer["kind"],
            layer["name"],
            tuple(None if name is None else self.arrays[name] for name in inputs),
            tuple(self.arrays[name] for name in outputs),
            tuple(name and self.infos[name] for name in inputs),
            tuple(self.infos[name] for name in outputs),
            tuple(
                Rescaling(**{part: self.arrays[name] for part, name in parts.items()})
                for parts in layer["rescalings"]
            ),
            clamp and _with_infinities(*clamp),
        )

    def save(self, folder: PathLike, /) -> None:
        """Write a ``.npy`` file for each array, and ``manifest.json``.

        An earlier recording there is replaced only once this one is complete.
        """
        with self._folder(folder, "npy") as draft:
            for name, array in self.arrays.items():
                bits = array.view(np.uint16) if is_bfloat16(array.dtype) else array
                np.save(draft / f"{name}.npy", np.require(bits, None, "C"))

    def export_hex(self, folder: PathLike, /) -> None:
        """Write as `save` does, but each array as a ``.hex`` file for ``$readmemh``."""
        with self._folder(folder, "hex") as draft:
            for name, array in self.arrays.items():
                (draft / f"{name}.hex").write_bytes(hex_lines(array))

    def export_c(self, path: PathLike, /, *, prefix: str | None = None) -> None:
        """Write one C header. Its names start with ``prefix``, or the file's name."""
        if prefix is None:
            prefix = "_".join(re.findall("[A-Za-z0-9]+", as_path(path).stem))
            prefix = prefix if prefix[:1].isalpha() else f"recording{prefix}"
        if not (isinstance(prefix, str) and re.fullmatch(r"(?a)[A-Za-z]\w*", prefix)):
            raise ArgumentError(f"prefix must be a C identifier but got {prefix!r}")
        with replacing(path) as file:
            for text in c_header(self, prefix):
                file.write(text.encode("ascii"))

    @contextmanager
    def _folder(self, folder: PathLike, encoding: str) -> Iterator[Path]:
        with replacing_folder(folder, lambda old: _files(old, encoding)) as draft:
            yield draft
            text = json.dumps({**self.manifest, "encoding": encoding}, indent=1)
            (draft / MANIFEST).write_text(text, encoding="ascii")

    def __repr__(self) -> str:
        return f"<Archive of {self.name} on {self.backend} under {self.arithmetic}>"


@file_errors()
def load_recording(folder: PathLike, /) -> Archive:
    """Read the folder that `Recording.save` wrote."""
    folder = as_path(folder)
    manifest = _manifest(folder, "npy")
    try:
        arrays: dict[str, Array] = {}
        archive = Archive(manifest, arrays)
        for name, info in archive.infos.items():
            arrays[name] = _array(folder / f"{name}.npy", info)
        for position in dict.fromkeys(archive.positions):
            archive.layer(position)
        _check_types(manifest)
        archive.outputs  # noqa: B018 (It must be readable too.)
    except (OSError, EOFError, OpsapiError, ValueError) as error:
        raise ArgumentError(f"the recording {folder} is damaged: {error}") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise ArgumentError(f"{folder / MANIFEST} is damaged: {error!r}") from None
    return archive


def _manifest(folder: Path, encoding: str) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        raise ArgumentError(f"{folder} is no recording: it has no {MANIFEST}")
    try:
        manifest = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"{path} is damaged: {error}") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ArgumentError(f"{folder} is no recording: its {MANIFEST} is not ours")
    if (version := manifest.get("version")) != VERSION:
        raise ArgumentError(
            f"{path} has version {version!r}; this opsapi reads {VERSION}"
        )
    if (found := manifest.get("encoding")) != encoding:
        raise ArgumentError(f"{folder} holds {found!r} files, not {encoding!r} ones")
    names = manifest.get("arrays")
    if not isinstance(names, dict) or not all(map(_ID.fullmatch, names)):
        raise ArgumentError(f"{path} is damaged: an array's id is no plain name")
    return manifest


def _check_types(manifest: Mapping[str, Any]) -> None:
    """Check the values that reading does not use, but exporting does."""
    typed: list[tuple[Any, Any]] = []
    typed += [(manifest[key], str) for key in ("model", "backend", "arithmetic")]
    typed += [(manifest[key], list) for key in ("inputs", "outputs", "layers")]
    for entry in manifest["arrays"].values():
        typed += [(name, str) for name in entry.get("names", ())]
    for layer in manifest["layers"]:
        typed += [(layer["position"], int), (layer["kind"], str), (layer["name"], str)]
        typed += [(x, str) for x in layer["inputs"] if x is not None]
        typed += [(end, int | float | None) for end in layer["clamp"] or ()]
    for value, kind in typed:
        if not isinstance(value, kind):
            raise TypeError(f"{value!r} is of the wrong type")
    if len({layer["position"] for layer in manifest["layers"]}) < len(
        manifest["layers"]
    ):
        raise ValueError("two layers have one position")


def _files(folder: Path, encoding: str) -> set[str]:
    """Name the files of an earlier recording, which a new one may replace."""
    try:
        names = _manifest(folder, encoding)["arrays"]
    except ArgumentError as error:
        raise ArgumentError(f"{error}; choose a new or an empty folder") from None
    return {MANIFEST, *(f"{name}.{encoding}" for name in names)}


def _array(path: Path, info: TensorInfo) -> Array:
    try:  # Mapped, so that a header cannot ask for more memory than its file has.
        mapped = np.lib.format.open_memmap(path, "r")
    except NPY_DAMAGE as error:
        raise ArgumentError(f"{path.name}: {error}") from None
    array = mapped.view(info.dtype) if is_bfloat16(info.dtype) else mapped
    if (array.shape, array.dtype) != info.spec:
        raise ArgumentError(f"{path.name} does not hold {info.spec}")
    return read_only(np.array(array))


def entry_of(info: TensorInfo) -> dict[str, Any]:
    extra = {key: getattr(info, key) for key in _QUANTIZATION if info.quantized}
    return {"shape": list(info.shape), "dtype": info.dtype.name, **extra}


def _info_of(entry: Mapping[str, Any]) -> TensorInfo:
    extra = {key: entry[key] for key in _QUANTIZATION if key in entry}
    name = next(iter(entry.get("names", ())), None)
    return TensorInfo(entry["shape"], entry["dtype"], name=name, **extra)


def _with_infinities(low: Any, high: Any) -> tuple[Any, Any]:
    return -np.inf if low is None else low, np.inf if high is None else high
