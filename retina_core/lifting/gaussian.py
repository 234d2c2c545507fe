"""Gaussian derivatives of a two-dimensional image."""

from functools import lru_cache

import cv2
import numpy as np
from numpy.polynomial import hermite_e

from retina_core.utils.typing import Array


def compute_gaussian_derivative(
    image: Array, sigma: float, x_order: int = 0, y_order: int = 0, output: Array | None = None
) -> Array:
    """Return the float32 Gaussian derivative of the given orders at scale `sigma`, in pixels."""
    return cv2.sepFilter2D(
        image,
        cv2.CV_32F,
        _compute_taps(sigma, x_order),
        _compute_taps(sigma, y_order),
        output,
        borderType=cv2.BORDER_REFLECT,
    )


def compute_hessian(image: Array, sigma: float) -> tuple[Array, Array, Array]:
    """Return the Gaussian derivatives ∂x², ∂x∂y and ∂y² at scale `sigma`, in pixels."""
    xx, xy, yy = (compute_gaussian_derivative(image, sigma, 2 - y_order, y_order) for y_order in range(3))
    return xx, xy, yy


@lru_cache(maxsize=256)
def _compute_taps(sigma: float, order: int) -> Array:
    """Return the taps of a Gaussian derivative filter that is exact on polynomials up to degree `order`.

    A sampled and truncated analytic derivative would have a non-zero response to a constant.
    """
    if sigma < 0.5:
        raise ValueError(f"sigma must be at least 0.5 px, got {sigma}.")
    radius = max(int(np.ceil(3.5 * sigma)), order)
    offsets = np.arange(-radius, radius + 1) / sigma
    basis = hermite_e.hermevander(offsets, order)
    weighted = basis * np.exp(-(offsets**2) / 2)[:, None]
    target_moments = np.zeros(order + 1)
    target_moments[order] = np.prod(np.arange(1, order + 1)) / sigma**order
    taps = weighted @ np.linalg.solve(basis.T @ weighted, target_moments)
    # Exact symmetry lets OpenCV halve its multiplications.
    return np.asarray((taps + (-1) ** order * taps[::-1]) / 2, np.float32)
