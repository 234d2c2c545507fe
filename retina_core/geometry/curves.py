"""Geometry of curves, given as (N, 2) arrays of ordered (x, y) points in pixels.

A function with a `point_counts` parameter also accepts several concatenated curves of those sizes.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from retina_core.utils.typing import Array

_REMAP_ROW_LENGTH = 1024  # cv2.remap needs fewer than 32,767 rows and columns
SMOOTHING_HALF_WINDOW = 14
# A local quartic (Savitzky-Golay) removes the pixel staircase without flattening bends as a Gaussian would.
_SMOOTHING_KERNEL = np.linalg.pinv(
    np.vander(np.arange(-SMOOTHING_HALF_WINDOW, SMOOTHING_HALF_WINDOW + 1), 5)
)[-1]


def compute_arc_lengths(points: Array) -> Array:
    """Return the (N,) cumulative arc length at each point, starting at 0."""
    steps = points[1:] - points[:-1]
    arc_lengths = np.zeros(len(points))
    np.hypot(steps[:, 0], steps[:, 1]).cumsum(out=arc_lengths[1:])
    return arc_lengths


def smooth_curve(points: Array, point_counts: Sequence[int] | None = None) -> Array:
    """Smooth a curve sampled at about 1 px intervals. With 15 points or more, both endpoints stay fixed."""
    indices, first_indices, last_indices = _index_curves(point_counts or [len(points)], SMOOTHING_HALF_WINDOW)
    # Beyond an endpoint, the curve is extended by point reflection.
    pivots = np.minimum(np.maximum(indices, first_indices), last_indices)
    mirrored = np.minimum(np.maximum(2 * pivots - indices, first_indices), last_indices)
    extended = 2.0 * points.take(pivots, axis=0) - points.take(mirrored, axis=0)
    smoothed = np.array([np.correlate(column, _SMOOTHING_KERNEL, "same") for column in extended.T])
    return np.asarray(smoothed.compress(indices == pivots, axis=1).T)


def _index_curves(point_counts: Sequence[int], margin: int = 0) -> tuple[Array, Array, Array]:
    """Return each curve's indices, extended by `margin` at both ends, with its first and last index."""
    counts = np.array(point_counts)
    stops = counts.cumsum()
    curve_indices = np.arange(len(counts)).repeat(counts + 2 * margin)
    indices = np.arange(len(curve_indices)) - 2 * margin * curve_indices - margin
    return indices, (stops - counts)[curve_indices], (stops - 1)[curve_indices]


def resample_curve(table: Array) -> Array:
    """Resample `table` at 1 px intervals along its (x, y) columns 0 and 1, interpolating all columns."""
    arc_lengths = compute_arc_lengths(table[:, :2])
    step_count = max(1, round(arc_lengths[-1]))
    positions = np.arange(step_count + 1) * (arc_lengths[-1] / step_count)
    positions[-1] = arc_lengths[-1]
    return np.array([np.interp(positions, arc_lengths, column) for column in table.T]).T


def normalize_vectors(vectors: Array) -> Array:
    """Scale (..., 2) `vectors` to unit length; zero vectors stay zero."""
    return np.asarray(vectors / (np.hypot(vectors[..., :1], vectors[..., 1:]) + 1e-9))


def compute_tangents(points: Array, point_counts: Sequence[int] | None = None, half_window: int = 3) -> Array:
    """Return the (N, 2) unit tangents, as central differences over ±`half_window` points."""
    indices, first_indices, last_indices = _index_curves(point_counts or [len(points)])
    next_points = points.take(np.minimum(indices + half_window, last_indices), axis=0)
    previous_points = points.take(np.maximum(indices - half_window, first_indices), axis=0)
    return normalize_vectors(next_points - previous_points)


def fit_direction(points: Array) -> Array:
    """Return the unit direction of the least-squares line through `points`, from first to last."""
    return normalize_vectors((np.arange(len(points)) - (len(points) - 1) / 2) @ points)


def compute_signed_angle(source: Array, target: Array) -> Array:
    """Return the signed angle from direction `source` to direction `target`, in radians."""
    cross = source[..., 0] * target[..., 1] - source[..., 1] * target[..., 0]
    return np.asarray(np.arctan2(cross, (source * target).sum(axis=-1)))


def to_pixel_indices(points: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Return the row and column indices of the pixel nearest to each point, clipped to `shape`."""
    x, y = np.rint(points[..., 0]).astype(int), np.rint(points[..., 1]).astype(int)
    return np.minimum(np.maximum(y, 0), shape[0] - 1), np.minimum(np.maximum(x, 0), shape[1] - 1)


def sample_nearest(image: Array, points: Array) -> Array:
    """Sample `image` at (x, y) `points` by nearest-neighbour interpolation."""
    return np.asarray(image[to_pixel_indices(points, image.shape)])


def sample_bilinear(image: Array, x: Array, y: Array) -> Array:
    """Sample the (H, W) float32 `image` at float32 `x` and `y`, of one shape. Outside it, values are NaN."""
    shape = (x.size // _REMAP_ROW_LENGTH + 1, _REMAP_ROW_LENGTH)
    x_map, y_map = np.zeros((2, *shape), np.float32)
    x_map.ravel()[: x.size], y_map.ravel()[: y.size] = x.ravel(), y.ravel()
    values = cv2.remap(image, x_map, y_map, cv2.INTER_LINEAR, borderValue=np.nan)
    return np.asarray(values.ravel()[: x.size].reshape(x.shape))
