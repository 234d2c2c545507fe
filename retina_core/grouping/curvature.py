"""Curvature from the exponential curve in SE(2) that best fits an orientation score (thesis 6.2.4)."""

from collections.abc import Sequence

import numpy as np

from retina_core.lifting import OrientationScore, iterate_derivative_layers
from retina_core.utils.typing import Array

SCALES = (1.5, 2.5, 3.5)
# μ: the rotation in radians equivalent to one pixel. At 0.1, curvature is underestimated by up to 10%.
STIFFNESS = 0.2
# Row i holds the derivatives of ∂i U. ξ and η commute.
_DERIVATIVE_NAMES = (
    "xi xi",
    "xi eta",
    "theta xi",
    "eta eta",
    "theta eta",
    "xi theta",
    "eta theta",
    "theta theta",
)
_HESSIAN_INDICES = np.array([[0, 1, 2], [1, 3, 4], [5, 6, 7]])


def compute_curvature(
    score: OrientationScore, points: Array, angles: Array, scales: Sequence[float] = SCALES
) -> tuple[Array, Array]:
    """Return the curvature dθ/ds along `angles`, and its confidence, at integer `points` of bright lines.

    The tangent c of the best-fitting exponential curve minimizes the change of the gradient
    (Bekkers 2015): with H the left-invariant Hessian and M = diag(μ, μ, 1), M c is the eigenvector
    of M⁻¹ Hᵀ M⁻² H M⁻¹ with the smallest eigenvalue. Then κ = c_θ sign(c_ξ) / √(c_ξ² + c_η²), and
    the confidence is the negated Laplacian orthogonal to c. Each point uses the scale with the
    highest confidence (eq. 6.20).

    Examples
    --------
    >>> from retina_core.lifting import lift
    >>> y, x = np.mgrid[-50:51, -50:51]
    >>> ring = np.exp(-((np.hypot(x, y) - 25) ** 2) / 4)
    >>> curvatures, _ = compute_curvature(lift(ring), points=np.array([[50, 25]]), angles=np.array([0]))
    >>> round(1 / float(curvatures[0]))
    25
    """
    layers = np.rint(angles / score.angles[1]).astype(int) % len(score.values)
    curvatures, confidences = np.array(
        [_compute_curvature_at_scale(score, points, layers, sigma) for sigma in scales]
    ).swapaxes(0, 1)
    best_indices = confidences.argmax(axis=0), np.arange(len(points))
    # Negate the curvature where the layer's direction is opposite to `angles`.
    return curvatures[best_indices] * np.sign(np.cos(angles - score.angles[layers])), confidences[
        best_indices
    ]


def _compute_curvature_at_scale(
    score: OrientationScore, points: Array, layers: Array, sigma: float
) -> tuple[Array, Array]:
    derivatives = np.zeros((len(points), len(_DERIVATIVE_NAMES)))
    for layer, maps in enumerate(
        iterate_derivative_layers(score, _DERIVATIVE_NAMES, sigma, STIFFNESS * sigma)
    ):
        x, y = points[layers == layer].T
        derivatives[layers == layer] = maps[:, y, x].T
    metric = np.array([STIFFNESS, STIFFNESS, 1])
    hessian = derivatives[:, _HESSIAN_INDICES] / np.outer(metric, metric)
    tangent = np.linalg.eigh(hessian.swapaxes(1, 2) @ hessian)[1][..., 0]
    xi, eta, theta = (tangent / metric).T
    tangential_derivative = np.einsum("ni,nij,nj->n", tangent, hessian, tangent)
    # σ² makes second derivatives comparable between scales.
    confidence = (STIFFNESS * sigma) ** 2 * (tangential_derivative - np.trace(hessian, axis1=1, axis2=2))
    return theta * np.sign(xi) / np.maximum(np.hypot(xi, eta), 1e-6), confidence
