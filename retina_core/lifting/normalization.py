"""Luminosity and contrast normalization from background pixels (thesis 2.3.1, after Foracchia)."""

import cv2
import numpy as np

from retina_core.utils.typing import Array


def normalise(image: Array, span: float, fov_mask: Array | None = None, floor: float = 0.2) -> Array:
    """Normalize luminosity and contrast as (I − L) / C (thesis 2.3.1).

    L and C are the local mean and standard deviation of the background: the pixels within one standard
    deviation of their local mean. Vessels and lesions therefore keep their contrast.

    Parameters
    ----------
    image : (H, W) array
    span : float
        Standard deviation of the Gaussian neighbourhood, in pixels.
    fov_mask : (H, W) bool array, optional
        Pixels to normalize; all by default.
    floor : float
        Lower bound on C as a multiple of its mean, which limits noise amplification in smooth regions.

    Returns
    -------
    (H, W) float32 array
        Zero outside `fov_mask`.
    """
    image = np.asarray(image, np.float32)
    fov_mask = np.ones(image.shape, bool) if fov_mask is None else np.asarray(fov_mask, bool)
    if not fov_mask.any():
        return np.zeros_like(image)
    residual, local_std = _compute_residual_and_std(image, fov_mask, span)
    residual, contrast = _compute_residual_and_std(image, fov_mask & (np.abs(residual) <= local_std), span)
    # The second term keeps the rounding error of a constant image from being amplified.
    min_contrast = floor * contrast[fov_mask].mean() + 1e-3 * np.abs(image[fov_mask]).mean() + 1e-12
    return np.asarray(residual / np.maximum(contrast, min_contrast) * fov_mask, np.float32)


def _compute_residual_and_std(image: Array, mask: Array, span: float) -> tuple[Array, Array]:
    """Return `image` minus its local mean over `mask`, and the local standard deviation over `mask`."""
    height, width = image.shape
    tile_size = max(1.0, span / 3)
    tile_counts = max(1, round(width / tile_size)), max(1, round(height / tile_size))

    def downsample_and_blur(values: Array) -> Array:
        return cv2.GaussianBlur(
            cv2.resize(values, tile_counts, interpolation=cv2.INTER_AREA), (0, 0), span / tile_size
        )

    weights = mask.astype(np.float32)
    weight_sum = downsample_and_blur(weights) + 1e-12

    def compute_local_mean(values: Array) -> Array:
        return cv2.resize(downsample_and_blur(values * weights) / weight_sum, (width, height))

    residual = image - compute_local_mean(image)
    return residual, np.sqrt(compute_local_mean(residual**2))
