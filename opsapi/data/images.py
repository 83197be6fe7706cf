"""From an image file to one sample of an input, by steps that can be printed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from opsapi.arrays import Array, checks
from opsapi.data.scaling import checked_scaling, pixel_table
from opsapi.data.slots import Slot, dimensions
from opsapi.errors import ArgumentError
from opsapi.files import PathLike

if TYPE_CHECKING:
    from PIL.Image import Image

Size: TypeAlias = tuple[int, int]
"""A height and a width."""

FILTERS = ("nearest", "bilinear", "bicubic", "lanczos", "box")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_MOST_PIXELS = 2**27


class Frame(NamedTuple):
    """How an input holds an image. A size is None where the model leaves it open."""

    height: int | None
    width: int | None
    channels: int
    layout: str


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """What is done to an image, in this order.

    Parameters
    ----------
    resize
        The length of the shorter side, or a height and a width. With neither this
        nor ``crop``, the image is stretched to the input's size.
    crop
        The side, or the height and the width, of the central part that is kept.
        After ``resize``, the default is the input's size.
    mean, std
        ``(pixel - mean) / std``, of pixels from 0 to 255, is the real value, which a
        quantized input encodes. Each is a number, or one for each channel in the
        input's order. Without them pixels go in as they are, which only uint8 takes.
    bgr
        Whether the input has blue first.
    layout
        ``"NHWC"`` or ``"NCHW"``. It is needed only if the shape allows both.
    filter
        Pillow's resampling filter.
    """

    resize: int | Size | None = None
    crop: int | Size | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    bgr: bool = False
    layout: Literal["NHWC", "NCHW"] | None = None
    filter: str = "bilinear"

    def __post_init__(self) -> None:
        mean, std = checked_scaling(self.mean, self.std)
        sizes = {name: _size(name, getattr(self, name)) for name in ("resize", "crop")}
        for name, value in {**sizes, "mean": mean, "std": std}.items():
            object.__setattr__(self, name, value)  # Arrays would not compare.
        checks.flag("bgr", self.bgr)
        checks.choice("filter", self.filter, FILTERS)
        if self.layout is not None:
            checks.choice("layout", self.layout, ("NHWC", "NCHW"))

    def to(self, slot: Slot, /) -> Pipeline:
        """Check these steps against an input, and return what carries them out."""
        return Pipeline(self, slot)


class Pipeline:
    """Preprocessing for one input. Call it with a path or a Pillow image."""

    def __init__(self, steps: Preprocessing, slot: Slot) -> None:
        self._steps, self._slot = steps, slot
        self._frame = frame = _frame(slot, steps.layout)
        self._crop = None if steps.crop is None else _pair(steps.crop)
        if self._crop and any(
            wanted not in (None, size)
            for wanted, size in zip(frame[:2], self._crop, strict=True)
        ):
            raise ArgumentError(f"a crop of {_shown(self._crop)} does not fit {slot}")
        if steps.bgr and frame.channels != 3:
            raise ArgumentError(f"bgr needs three channels, unlike {slot}")
        self._table, self._scaling = pixel_table(
            steps.mean, steps.std, slot, frame.channels
        )

    def __call__(self, source: PathLike | Image, /) -> Array:
        """Return the sample, in the input's type and shape."""
        return self.explained(source)[0]

    def __str__(self) -> str:
        resize, size = self._steps.resize, self._frame[:2]
        geometry = []
        if isinstance(resize, int):
            geometry.append(self._resizing(f"{resize} on the shorter side"))
        elif resize or not (self._crop or size == (None, None)):
            geometry.append(self._resizing(_shown(resize or size)))
        if self._crop or (resize and resize != size and size != (None, None)):
            geometry.append(f"central {_shown(self._crop or size)} kept")
        return ", ".join([*geometry, *self._encoding()])

    def of_pixels(self, x: Array, /) -> Array:
        """Return the samples for the pixels of one image or several, channels last."""
        from PIL.Image import fromarray

        coloured = x.ndim > 2 and x.shape[-1] in _MODES
        if x.dtype != np.uint8 or x.ndim - coloured not in (2, 3) or not x.size:
            raise ArgumentError(
                "the options for images need uint8 pixels with the channels last, but "
                f"got {x.dtype} {dimensions(x.shape)}"
            )
        stack = x if coloured else x[..., None]
        stack = stack.reshape(-1, *stack.shape[-3:])
        *size, channels = stack.shape[1:]
        if channels == self._frame.channels and self._keeps(_pair(size)):
            return self._encoded(stack)
        images = stack[..., 0] if channels == 1 else stack
        return np.concatenate([self(fromarray(image)) for image in images])

    def explained(self, source: PathLike | Image, /) -> tuple[Array, str]:
        """Return the sample, and what was done to this image."""
        from opsapi.data.decoding import decode

        image, done = decode(source, _MODES[self._frame.channels])
        pixels = np.atleast_3d(np.asarray(self._fitted(image, done)))
        return self._encoded(pixels[None]), ", ".join([*done, *self._encoding()])

    def _encoded(self, stack: Array) -> Array:
        """Turn NHWC pixels of the right size into the input's values and layout."""
        if self._steps.bgr:
            stack = stack[..., ::-1]
        planes = [row.take(stack[..., k]) for k, row in enumerate(self._table)]
        if self._frame.layout == "HW":
            return planes[0]
        x = np.stack(planes, axis=1 if self._frame.layout == "NCHW" else -1)
        return x if len(self._slot.shape) == 4 else x.reshape(-1, *x.shape[2:])

    def _keeps(self, size: Size) -> bool:
        """Tell whether an image of this size is neither resized nor cropped."""
        return size == self._resized(*size) == (self._crop or self._closed(size))

    def _fitted(self, image: Image, done: list[str]) -> Image:
        from PIL.Image import Resampling

        height, width = size = self._resized(image.height, image.width)
        if height * width > _MOST_PIXELS:
            raise ArgumentError(f"resizing to {_shown(size)} passes 2**27 pixels")
        if size != (image.height, image.width):
            # Pillow would weigh the colours by alpha.
            method = Resampling[self._steps.filter.upper()]
            image = _by_band(image, (width, height), method)
            done.append(self._resizing(_shown(size)))
        rows, columns = self._crop or self._closed(size)
        if rows > height or columns > width:
            raise ArgumentError(
                f"an image of {_shown(size)} is too small to crop to {rows}x{columns}"
            )
        if (rows, columns) == size:
            return image
        done.append(f"central {rows}x{columns} kept")
        top, left = round((height - rows) / 2), round((width - columns) / 2)
        return image.crop((left, top, left + columns, top + rows))

    def _resized(self, height: int, width: int) -> Size:
        resize = self._steps.resize
        if isinstance(resize, int):
            shorter = min(height, width)
            return height * resize // shorter, width * resize // shorter
        if resize:
            return _pair(resize)
        return (height, width) if self._crop else self._closed((height, width))

    def _closed(self, size: Size) -> Size:
        return self._frame.height or size[0], self._frame.width or size[1]

    def _resizing(self, size: str) -> str:
        return f"resized to {size} ({self._steps.filter})"

    def _encoding(self) -> list[str]:
        order = {1: "grey", 3: "BGR" if self._steps.bgr else "RGB", 4: "RGBA"}
        first = ["channels first"] if self._frame.layout == "NCHW" else []
        return [*first, f"{order[self._frame.channels]} {self._scaling}"]


def _by_band(image: Image, size: Size, method: Any) -> Image:
    from PIL.Image import merge

    if image.mode != "RGBA":
        return image.resize(size, method)
    return merge("RGBA", [band.resize(size, method) for band in image.split()])


def _frame(slot: Slot, layout: str | None) -> Frame:
    shape, frames = slot.shape, []
    if len(shape) == 3 or (len(shape) == 4 and slot.stacks):
        a, b, c = shape[-3:]
        if c in _MODES and layout != "NCHW":
            frames.append(Frame(a, b, c, "NHWC"))
        if a in _MODES and layout != "NHWC" and (len(shape) == 4 or a != 1):
            frames.append(Frame(b, c, a, "NCHW"))
        if len(shape) == 3 and slot.stacks and not frames:
            frames.append(Frame(b, c, 1, "HW"))
    if len(frames) > 1:
        raise ArgumentError(
            f"the channels of {slot} may be first or last; use --layout"
        )
    if not frames or 1 in frames[0][:2]:
        raise ArgumentError(f"{slot} is not shaped like an image; give it an array")
    return frames[0]


def _size(name: str, size: Any) -> int | Size | None:
    if size is None:
        return None
    if isinstance(size, int | np.integer):
        return checks.integer(name, size, least=1)
    if len(sides := checks.integers(name, size, least=1)) != 2:
        raise ArgumentError(f"{name} must be a side, or a height and a width: {size}")
    return _pair(sides)


def _pair(size: int | Sequence[int]) -> Size:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def _shown(size: Sequence[int | None]) -> str:
    return "x".join(str(side or "?") for side in size)
