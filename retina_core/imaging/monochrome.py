"""Detection of a monochrome image that is stored as RGB, with or without a tint."""

from dataclasses import replace

import cv2
import numpy as np

from retina_core.imaging.grid import GridImage

# Chroma compression leaves a residual of up to 0.1 in a tinted image, and colour images have at least 0.08.
# No retina is green or blue, so the higher limit applies to those tints.
MAX_RED_TINT_RESIDUAL = 0.06
MAX_OTHER_TINT_RESIDUAL = 0.11
MIN_PIXEL_COUNT = 100


def compute_colour_residual(image: GridImage) -> float:
    """Return the part of the colour variation that no function of the luminance explains.

    The channels of a tinted image are all functions of one channel, whatever the tint or tone curve. The
    result is the root mean square residual of a quintic fit, relative to the channels' standard deviation.
    """
    interior_mask = cv2.erode(image.coarse_fov_mask.astype(np.uint8), np.ones((5, 5), np.uint8)).view(bool)
    colours = image.coarse_pixels[interior_mask][::3].astype(float)
    if len(colours) < MIN_PIXEL_COUNT:
        return np.inf
    design_matrix = np.polynomial.chebyshev.chebvander(colours.mean(axis=1) / 127.5 - 1, 5)
    residuals = colours - design_matrix @ np.linalg.lstsq(design_matrix, colours)[0]
    return float(np.sqrt(residuals.var(axis=0).sum() / (colours.var(axis=0).sum() + 1e-6)))


def is_monochrome(image: GridImage) -> bool:
    """Return whether the three channels of `image` hold the information of one."""
    red, green, blue = image.coarse_pixels.sum(axis=(0, 1))
    max_residual = MAX_OTHER_TINT_RESIDUAL if max(green, blue) > 1.1 * red else MAX_RED_TINT_RESIDUAL
    return compute_colour_residual(image) <= max_residual


def remove_tint(image: GridImage) -> GridImage:
    """Return a monochrome `image` with its channel of highest contrast in all three channels."""
    channel_index = image.coarse_pixels[image.coarse_fov_mask].std(axis=0).argmax()
    return replace(image, pixels=cv2.merge([np.ascontiguousarray(image.pixels[..., channel_index])] * 3))
