"""Conversion of the Python API's image sources to the contents of an image file."""

import io
import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from retina_core.exceptions import InputError
from retina_core.io.formats.conversion import convert_to_rgb
from retina_core.utils.typing import Array

__all__ = ["ImageSource", "convert_to_array", "read_source"]

type ImageSource = str | os.PathLike[str] | bytes | bytearray | memoryview | Array | Image.Image

MAX_CHANNEL_COUNT = 4
# A fundus reflects much more red than blue, so an array above this ratio has its channels reversed.
MAX_BLUE_TO_RED_RATIO = 1.25
# Filtering undershoots zero by a small fraction of the maximum. Subtracting a mean does so by much more.
MAX_UNDERSHOOT_FRACTION = 0.1


def read_source(source: ImageSource) -> bytes:
    """Return the contents of an image file. Pixels in memory are encoded losslessly, without metadata.

    Parameters
    ----------
    source : path-like, bytes, array or PIL image

    Returns
    -------
    bytes

    Raises
    ------
    InputError
        If `source` has another type, or is an array that is not a greyscale, RGB or RGBA image.
    OSError
        If `source` is a path that cannot be read.
    """
    if isinstance(source, str | os.PathLike):
        return Path(source).read_bytes()
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    samples = convert_to_array(source, "source")
    _validate_range(samples)
    pixels = convert_to_rgb(samples)
    if isinstance(source, np.ndarray):
        _validate_channel_order(pixels)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "TIFF")
    return file.getvalue()


def convert_to_array(image: object, name: str) -> Array:
    """Return the samples of an array, or of a PIL image in its display orientation.

    Parameters
    ----------
    image : array or PIL image
    name : str
        The name of `image` in error messages.

    Returns
    -------
    (H, W) or (H, W, C) array
        A boolean array becomes uint8, 0 or 255.

    Raises
    ------
    InputError
        If `image` has another type, shape or dtype, or integers outside the range of int32.
    """
    if isinstance(image, Image.Image):
        upright_image = ImageOps.exif_transpose(image)
        if not upright_image.mode.startswith(("I", "F")):  # these modes have more than 8 bits
            upright_image = upright_image.convert("RGBA" if upright_image.has_transparency_data else "RGB")
        image = np.asarray(upright_image)
    if not isinstance(image, np.ndarray):
        raise InputError(
            f"{name} must be a path, bytes, a NumPy array or a PIL image, not {type(image).__name__}."
        )
    if image.ndim not in (2, 3) or not image.size or np.atleast_3d(image).shape[2] > MAX_CHANNEL_COUNT:
        raise InputError(
            f"{name} must have the shape (height, width) or (height, width, channels) with at most "
            f"{MAX_CHANNEL_COUNT} channels, not {image.shape}."
        )
    if image.dtype.kind not in "buif":
        raise InputError(f"{name} must have a boolean, integer or floating-point dtype, not {image.dtype}.")
    if image.dtype.kind in "ui" and max(int(image.max()), -int(image.min())) >= 2**31:
        raise InputError(f"{name} must have integer values that fit in int32.")
    return image * np.uint8(255) if image.dtype == bool else image


def _validate_range(samples: Array) -> None:
    if samples.dtype.kind != "f":
        return
    minimum, maximum = np.percentile(np.nan_to_num(samples[::8, ::8]), [1, 99], method="nearest")
    if minimum < -MAX_UNDERSHOOT_FRACTION * maximum:
        raise InputError(
            f"source must have values from 0 to 1 or 0 to 255, but has values from {minimum:.3g} to "
            f"{maximum:.3g}. Pass the image before it is normalized."
        )


def _validate_channel_order(pixels: Array) -> None:
    red, _, blue = pixels[::8, ::8].mean(axis=(0, 1))
    if blue > MAX_BLUE_TO_RED_RATIO * red:
        raise InputError(
            f"source must be RGB, but appears to be BGR, as OpenCV reads it: its first channel has the mean "
            f"{red:.0f} and its third {blue:.0f}. Pass source[..., ::-1] or, if the image is really blue, "
            "PIL.Image.fromarray(source)."
        )
