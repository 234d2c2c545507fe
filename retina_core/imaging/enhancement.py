"""Features that reveal local contrast enhancement, such as CLAHE."""

from itertools import pairwise

import cv2
import numpy as np

from retina_core.imaging.grid import GRID_SIZE, GridImage, resize_square
from retina_core.utils.typing import Array

FEATURE_IMAGE_SIZE = 256
BAND_SIGMAS_PX = (1, 2.5, 6)
ENHANCEMENT_FEATURE_COUNT = 8 * len(BAND_SIGMAS_PX) + 6
MIN_PIXEL_COUNT = 100


def extract_enhancement_features(image: GridImage) -> Array:
    """Return the amplitude of the CIELAB channels in three frequency bands, and their correlations.

    Enhancement amplifies the detail of the lightness, relative to the chroma and to the range of the image.
    """
    stride = GRID_SIZE // FEATURE_IMAGE_SIZE
    fov_mask = image.fov_mask[::stride, ::stride].astype(np.uint8)
    indices = np.flatnonzero(cv2.erode(fov_mask, np.ones((17, 17), np.uint8), borderValue=0))[::5]
    if len(indices) < MIN_PIXEL_COUNT:
        return np.zeros(ENHANCEMENT_FEATURE_COUNT)
    pixels = resize_square(image.pixels, FEATURE_IMAGE_SIZE)
    lab = cv2.cvtColor(pixels * np.float32(1 / 255), cv2.COLOR_RGB2LAB)
    levels = [
        level.reshape(-1, 3).take(indices, axis=0)
        for level in (lab, *(cv2.GaussianBlur(lab, (0, 0), sigma) for sigma in BAND_SIGMAS_PX))
    ]
    features = [levels[0].mean(axis=0) / 20, np.log(levels[0].std(axis=0) + 0.1)]
    for finer, coarser in pairwise(levels):
        band = finer - coarser
        norms = np.linalg.norm(band, axis=0) + 1e-6
        features += [
            np.log(np.median(np.abs(band), axis=0) + 1e-3),
            np.log(np.abs(band).mean(axis=0) + 1e-3),
            band[:, 0] @ band[:, 1:] / (norms[0] * norms[1:]),
        ]
    return np.concatenate(features)
