"""Decoding images of any mode to upright 8-bit pixels."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from opsapi.errors import ArgumentError, OpsapiError
from opsapi.files import PathLike


def decode(source: PathLike | Image.Image, mode: str) -> tuple[Image.Image, list[str]]:
    """Return an image in one of Pillow's modes, and the steps that this took."""
    if isinstance(source, Image.Image):
        return _converted(source, mode)
    with open(source, "rb") as file:
        try:
            with Image.open(file) as image:
                if image.format == "EPS":  # A program, which Pillow would have run.
                    raise UnidentifiedImageError
                return _converted(image, mode)
        except UnidentifiedImageError:
            raise ArgumentError("it is empty, or no image of a known format") from None
        except OpsapiError:
            raise
        except Exception as error:  # Each of Pillow's decoders has its own.
            raise ArgumentError(f"the image cannot be decoded: {error}") from None


def has_image_suffix(path: PathLike) -> bool:
    return Path(path).suffix.lower() in Image.registered_extensions()


def _converted(image: Image.Image, mode: str) -> tuple[Image.Image, list[str]]:
    done = [f"{image.height}x{image.width} {image.mode} image"]
    if getattr(image, "is_animated", False):
        done.append("first frame")
    # Pillow opens 16-bit PGM as "I", and its own conversion clips at 255.
    deep = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    if image.mode in ("I", "F") and not deep:
        raise ArgumentError("32-bit pixels have no known range; save them as an .npy")
    if image.has_transparency_data and mode != "RGBA":
        done.append("alpha dropped")
    if image.getexif().get(ExifTags.Base.Orientation, 1) in range(2, 9):
        image = ImageOps.exif_transpose(image)
        done.append("turned as its EXIF says")
    if deep:
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
        done.append("16 bits scaled to 8")
    elif image.has_transparency_data:
        image = image.convert("RGBA")
    return image.convert(mode), done
