"""Inference of the colour space and sample order of a fundus image whose tags may be stale.

Software that decompresses a DICOM file often leaves PhotometricInterpretation and PlanarConfiguration
unchanged. A tag is overridden only when the samples contradict it.
"""

import numpy as np

from retina_core.utils.typing import Array

_SAMPLING_STEP_PX = 8
_GAMUT_TOLERANCE = 24  # Grey levels by which lossy compression can exceed the RGB gamut.
_NEUTRAL_CHROMA_TOLERANCE = 8
_MAX_BLACK_LUMA = 24
_MAX_OUTLIER_FRACTION = 0.02
_MAX_ROUGHNESS_RATIO = 0.8
# Noise dominates at a smaller lag. At a multiple of 3, interleaved samples read as planar would be smooth.
_ROW_LAG = 7


def is_ycbcr(samples: Array, *, default: bool) -> bool:
    """Return whether (H, W, 3) uint8 `samples` are full-range YCbCr, or `default` if they fit RGB too."""
    channels = np.moveaxis(samples[::_SAMPLING_STEP_PX, ::_SAMPLING_STEP_PX], -1, 0).astype(np.float32)
    luma, blue_chroma, red_chroma = channels[0], channels[1] - 128, channels[2] - 128
    rgb = np.stack(
        [
            luma + 1.402 * red_chroma,
            luma - 0.344 * blue_chroma - 0.714 * red_chroma,
            luma + 1.772 * blue_chroma,
        ]
    )
    # RGB black and dark red are outside the RGB gamut when they are interpreted as YCbCr.
    is_out_of_gamut = ((rgb < -_GAMUT_TOLERANCE) | (rgb > 255 + _GAMUT_TOLERANCE)).any(axis=0)
    if is_out_of_gamut.mean() >= _MAX_OUTLIER_FRACTION:
        return False
    # YCbCr black and red are teal and violet when they are interpreted as RGB.
    is_neutral = np.maximum(abs(blue_chroma), abs(red_chroma)) <= _NEUTRAL_CHROMA_TOLERANCE
    is_black = is_neutral & (luma <= _MAX_BLACK_LUMA)
    is_red_or_neutral = np.maximum(blue_chroma, -red_chroma) <= _NEUTRAL_CHROMA_TOLERANCE
    if is_black.mean() >= _MAX_OUTLIER_FRACTION or is_red_or_neutral.mean() > 1 - _MAX_OUTLIER_FRACTION:
        return True
    # An RGB fundus without a black border has R > G > B.
    has_rgb_order = (np.diff(channels, axis=0) < -_NEUTRAL_CHROMA_TOLERANCE).all(axis=0)
    return default and bool(has_rgb_order.mean() < 0.5)


def correct_planar_configuration(samples: Array, *, is_tagged_planar: bool) -> Array:
    """Reorder (H, W, 3) `samples` if nearby rows are more similar in the other planar configuration."""
    height, width, _ = samples.shape
    if is_tagged_planar:
        reordered_samples = np.moveaxis(samples, -1, 0).reshape(height, width, 3)
    else:
        reordered_samples = np.moveaxis(samples.reshape(3, height, width), 0, -1)
    is_tag_stale = _compute_roughness(reordered_samples) < _MAX_ROUGHNESS_RATIO * _compute_roughness(samples)
    return reordered_samples if is_tag_stale else samples


def _compute_roughness(samples: Array) -> float:
    """Return the total absolute difference between samples that are `_ROW_LAG` rows apart."""
    columns = samples[:, ::_SAMPLING_STEP_PX].astype(np.float32)
    return float(np.abs(columns[_ROW_LAG:] - columns[:-_ROW_LAG]).sum())
