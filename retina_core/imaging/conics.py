"""Robust fitting of circles and axis-aligned ellipses to the points of a contour."""

from dataclasses import dataclass

import numpy as np

from retina_core.utils.typing import Array

INLIER_TOLERANCE_PX = 1.2
MAX_ASPECT_RATIO = 2.5
# A digital circle has about 4√2 pixels for each pixel of radius.
PIXELS_PER_RADIUS = 5.66


@dataclass(frozen=True)
class Ellipse:
    """An axis-aligned ellipse. `radius` is the vertical semi-axis, and `aspect_ratio` is width / height."""

    centre: Array
    radius: float
    aspect_ratio: float = 1.0

    def compute_distances(self, points: Array) -> Array:
        """Return the approximate signed distance of each (x, y) from the curve; positive is outside."""
        x, y = self.centre
        return _compute_distances(points, x, y, self.radius, self.aspect_ratio)

    def find_inliers(self, points: Array) -> Array:
        """Return whether each of `points` lies on the curve."""
        return np.asarray(np.abs(self.compute_distances(points)) < INLIER_TOLERANCE_PX)

    def compute_arc_fraction(self, points: Array) -> float:
        """Return the fraction of the circumference that the contour pixels `points` cover."""
        mean_radius = self.radius * np.sqrt(self.aspect_ratio)
        return float(self.find_inliers(points).sum() / (PIXELS_PER_RADIUS * mean_radius))


def fit_ellipse(points: Array, max_radius: float, *, is_circle: bool) -> Ellipse:
    """Return the circle or ellipse with the most inliers among the ordered (N, 2) contour `points`.

    Notches and clipped sides are outliers. Without `max_radius`, a straight side would fit a large circle.
    """
    sample_size = 3 if is_circle else 4
    start_indices = np.linspace(0, len(points), 24, endpoint=False)[:, None, None]
    spacings = np.array([1 / sample_size, 1 / 6, 1 / 14])
    index_offsets = len(points) * spacings[:, None] * np.arange(sample_size)
    samples = points[(start_indices + index_offsets).astype(int).reshape(-1, sample_size) % len(points)]
    candidates = _solve_least_squares(samples, is_circle)
    is_inlier = np.abs(_compute_distances(points, *candidates.T[..., None])) < INLIER_TOLERANCE_PX
    scores = (candidates[:, 2] < max_radius) * np.count_nonzero(is_inlier, axis=1)
    ellipse = _build_ellipse(candidates[scores.argmax()])
    for _ in range(2):
        if (inliers := ellipse.find_inliers(points)).sum() >= sample_size:
            ellipse = _build_ellipse(_solve_least_squares(points[inliers][None], is_circle)[0])
    return ellipse


def _build_ellipse(parameters: Array) -> Ellipse:
    return Ellipse(parameters[:2], *parameters[2:].tolist())


def _compute_distances(
    points: Array, x: Array | float, y: Array | float, radius: Array | float, aspect_ratio: Array | float
) -> Array:
    """Return the distances of `points` from one ellipse, or from each of several with (K, 1) parameters."""
    squared_distances = ((points[:, 0] - x) / aspect_ratio) ** 2 + (points[:, 1] - y) ** 2
    return np.asarray((np.sqrt(squared_distances) - radius) * np.minimum(aspect_ratio, 1))


def _solve_least_squares(groups: Array, is_circle: bool) -> Array:
    """Solve k x² + y² = 2 k x₀ x + 2 y₀ y + c for each group of points. A circle has k = 1.

    Each row of the result is x₀, y₀, the radius and the aspect ratio.
    """
    x, y = groups[..., 0], groups[..., 1]
    columns = [2 * x, 2 * y, np.ones_like(x), *(() if is_circle else (-(x**2),))]
    solutions = (np.linalg.pinv(np.stack(columns, axis=-1)) @ (y**2 + is_circle * x**2)[..., None])[..., 0].T
    k = np.ones(len(groups)) if is_circle else solutions[3].clip(MAX_ASPECT_RATIO**-2, MAX_ASPECT_RATIO**2)
    centre_x, centre_y = solutions[0] / k, solutions[1]
    radii = np.sqrt(np.maximum(solutions[2] + k * centre_x**2 + centre_y**2, 1))
    return np.column_stack([centre_x, centre_y, radii, k**-0.5])
