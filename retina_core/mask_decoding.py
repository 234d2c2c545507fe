"""Decoding and validation of masks from a person or another tool."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import get_args

import numpy as np

from retina_core.exceptions import InputError, RejectedImageError
from retina_core.io.formats.conversion import convert_to_rgb
from retina_core.io.pixels import read_pixels
from retina_core.options import MASK_NAMES
from retina_core.result import LesionType
from retina_core.sources import ImageSource, convert_to_array
from retina_core.utils.typing import Array

__all__ = ["decode_masks"]

# `Result.masks` contains these too. They are outputs only, and are ignored so that it can be passed back.
OUTPUT_MASK_NAMES = ("trees", *get_args(LesionType))
MAX_FOREGROUND_FRACTION = 0.5
ARTERY_LABEL, VEIN_LABEL, CROSSING_LABEL = 1, 2, 3
INVALID_AV_MESSAGE = (
    "The av mask must have red arteries and blue veins, or the labels 1 (artery), 2 (vein) and 3 (crossing)."
)


def decode_masks(sources: Mapping[str, ImageSource], input_shape: tuple[int, int]) -> dict[str, Array]:
    """Decode and validate masks.

    Parameters
    ----------
    sources : mapping of str to path-like, bytes, array or PIL image
        Masks by name.
    input_shape : (int, int)
        The height and width of the image, which each mask must have.

    Returns
    -------
    dict of str to (H, W) bool array
        `av` is split into "arteries", "veins" and "vessels".

    Raises
    ------
    InputError
        If a name is unknown, or a mask is unreadable, inverted or of another size than the image.
    """
    if not isinstance(sources, Mapping):
        raise InputError(
            'from_masks must be a mapping from names to masks, such as {"vessels": mask}, '
            f"not {type(sources).__name__}."
        )
    if unknown_names := [name for name in sources if name not in (*MASK_NAMES, *OUTPUT_MASK_NAMES)]:
        raise InputError(f"A mask's name must be one of {', '.join(MASK_NAMES)}, not {unknown_names[0]!r}.")
    if "av" in sources and sources.keys() & {"arteries", "veins"}:
        raise InputError("Give either the av mask, or the arteries and veins masks.")
    if ("arteries" in sources) != ("veins" in sources):
        raise InputError("The arteries and veins masks must be given together.")
    masks: dict[str, Array] = {}
    for name in filter(sources.__contains__, MASK_NAMES):
        pixels = _read_mask(name, sources[name], input_shape)
        decoded_masks = (
            _split_av_mask(pixels) if name == "av" else {name: _binarize_channels(pixels).any(axis=2)}
        )
        if max(mask.mean() for mask in decoded_masks.values()) > MAX_FOREGROUND_FRACTION:
            raise InputError(f"The {name} mask covers most of the image. Its background must be black.")
        masks = decoded_masks | masks
    if "arteries" in masks:
        masks.setdefault("vessels", masks["arteries"] | masks["veins"])
    if "vessels" in masks and not masks["vessels"].any():
        raise InputError("The given masks contain no vessel. Vessels must be brighter than the background.")
    return masks


def _read_mask(name: str, source: ImageSource, expected_shape: tuple[int, int]) -> Array:
    """Return the mask as (H, W, 3) uint8."""
    if isinstance(source, str | os.PathLike):
        source = Path(source).read_bytes()
    try:
        pixels = (
            read_pixels(bytes(source))
            if isinstance(source, bytes | bytearray | memoryview)
            else _convert_mask_to_rgb(convert_to_array(source, f"The {name} mask"))
        )
    except RejectedImageError as error:
        raise InputError(f"The {name} mask is not a readable image. Save it as PNG.") from error
    if pixels.shape[:2] != expected_shape:
        raise InputError(
            f"The {name} mask has {pixels.shape[1]} × {pixels.shape[0]} pixels, but the image has "
            f"{expected_shape[1]} × {expected_shape[0]}."
        )
    return pixels


def _convert_mask_to_rgb(samples: Array) -> Array:
    """Keep the values of a floating-point label image, which `convert_to_rgb` would read as intensities."""
    is_label_image = samples.ndim == 2 and np.isin(samples, range(CROSSING_LABEL + 1)).all()
    return convert_to_rgb(samples.astype(np.uint8) if is_label_image else samples)


def _binarize_channels(pixels: Array) -> Array:
    """Threshold at half of the maximum. In a label image, every label is foreground."""
    return np.asarray(pixels > (pixels.max() // 2 if pixels.max() > CROSSING_LABEL else 0))


def _split_av_mask(pixels: Array) -> dict[str, Array]:
    """Decode a label image, or the colours of `av.png`. Green and white are vessels of unknown type."""
    labels = pixels[..., 0]
    if pixels.max() <= CROSSING_LABEL and (pixels == labels[..., None]).all():
        if VEIN_LABEL not in labels:
            raise InputError(INVALID_AV_MESSAGE)
        return {
            "vessels": labels > 0,
            "arteries": np.isin(labels, (ARTERY_LABEL, CROSSING_LABEL)),
            "veins": np.isin(labels, (VEIN_LABEL, CROSSING_LABEL)),
        }
    red, green, blue = np.moveaxis(_binarize_channels(pixels), 2, 0)
    if np.array_equal(red, blue):
        raise InputError(INVALID_AV_MESSAGE)
    return {"vessels": red | green | blue, "arteries": red & ~(green & blue), "veins": blue & ~(green & red)}
