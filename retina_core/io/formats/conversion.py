"""Conversion of decoded samples of any bit depth, channel count and orientation to 8-bit RGB."""

import numpy as np
from numpy.typing import NDArray

from retina_core.utils.typing import Array

_SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16, 32)
_MAX_UINT16 = 65535
# Filtering overshoots the nominal range of floating-point samples, so these are compared with a percentile.
_FLOAT_PEAK_PERCENTILE = 99.9
_MAX_UNIT_RANGE_PEAK = 4
_MAX_FLOAT_OVERSHOOT = 1.1
# EXIF orientation -> (transpose, row step, column step).
_ORIENTATION_TRANSFORMS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def convert_to_uint8(samples: Array, bit_depth: int | None = None) -> Array:
    """Keep the 8 most significant of `bit_depth` bits. By default, infer the depth from the maximum."""
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype.kind == "f":
        return _convert_float_to_uint8(samples)
    if samples.dtype.kind == "i":
        samples = samples.astype(np.int32) - min(0, int(samples.min()))
    if bit_depth is None:
        # Burned-in text and borders have the container's maximum value, whatever the sensor's depth.
        max_sample = int(samples.max(initial=0, where=samples != _MAX_UINT16))
        bit_depth = next(depth for depth in _SENSOR_BIT_DEPTHS if max_sample < 2**depth)
    return np.asarray(np.minimum(samples >> max(0, bit_depth - 8), 255), np.uint8)


def _convert_float_to_uint8(samples: Array) -> Array:
    """Infer whether the nominal range is [0, 1] or that of an integer bit depth, and clip to it."""
    samples = np.nan_to_num(samples.clip(0, np.inf), posinf=0)
    peak = float(np.percentile(samples, _FLOAT_PEAK_PERCENTILE, method="lower"))
    if peak <= _MAX_UNIT_RANGE_PEAK:
        return np.asarray(np.rint(samples.clip(0, 1).astype(np.float32) * 255), np.uint8)
    bit_depth = next(
        (depth for depth in _SENSOR_BIT_DEPTHS[:-1] if peak < _MAX_FLOAT_OVERSHOOT * 2**depth), 16
    )
    integer_samples = np.rint(np.minimum(samples, np.float32(_MAX_UINT16))).astype(np.uint16)
    return convert_to_uint8(integer_samples, bit_depth)


def convert_to_rgb(samples: Array) -> Array:
    """Convert greyscale or colour samples to (H, W, 3) uint8, compositing any alpha channel over black."""
    samples = np.atleast_3d(samples)
    channel_count = 3 if samples.shape[2] >= 3 else 1
    image = convert_to_uint8(samples[..., :channel_count])
    if samples.shape[2] > channel_count:
        alpha = samples[..., channel_count : channel_count + 1]
        # Alpha is relative to its maximum, because some writers fill an unused alpha channel with zeros.
        if alpha.min() < alpha.max():
            image = np.rint(image * (alpha / np.float32(alpha.max()))).astype(np.uint8)
    return image if channel_count == 3 else np.dstack([image] * 3)


def apply_exif_orientation(image: Array, orientation: int = 1) -> NDArray[np.uint8]:
    """Return `image` in its display orientation, as a C-contiguous and writeable array."""
    transpose, row_step, column_step = _ORIENTATION_TRANSFORMS.get(orientation, (False, 1, 1))
    oriented_image = (image.swapaxes(0, 1) if transpose else image)[::row_step, ::column_step]
    return np.require(oriented_image, np.uint8, ["C_CONTIGUOUS", "WRITEABLE"])
