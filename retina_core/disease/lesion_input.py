"""The input of the lesion network."""

import cv2
import numpy as np

from retina_core.imaging.grid import GRID_SIZE, GridImage
from retina_core.utils.typing import Array

LESION_INPUT_CHANNELS = 4
BAND_STRIDE = 16
BAND_SIGMA_PX = 112
BAND_GAIN = 12


def build_lesion_input(image: GridImage) -> Array:
    """Return the local contrast of red, green and blue, and a low-frequency band of green.

    Local contrast is zero inside a lesion that is wider than the background filter, such as a plaque of
    exudate. The fourth channel compares that background with a far wider one, in which the lesion shows.

    Returns
    -------
    (GRID_SIZE, GRID_SIZE, 4) float32 array
        Values in [-8, 8]; 0 outside the field of view.
    """
    coarse = np.s_[BAND_STRIDE // 2 :: BAND_STRIDE, BAND_STRIDE // 2 :: BAND_STRIDE]
    weights = image.fov_mask[coarse].astype(np.float32)
    green = image.background[..., 1][coarse] * weights
    total, total_weight = (cv2.GaussianBlur(x, (0, 0), BAND_SIGMA_PX / BAND_STRIDE) for x in (green, weights))
    wide_background = total / (total_weight + 1e-4)
    floor = 0.25 * green.sum() / (weights.sum() + 1e-4) + 2
    band = np.clip(BAND_GAIN * weights * (green - wide_background) / (wide_background + floor), -8, 8)
    return cv2.merge([image.contrast, cv2.resize(band, (GRID_SIZE, GRID_SIZE)) * image.fov_mask])
