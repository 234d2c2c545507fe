"""Line co-occurrence statistics: a connectivity kernel estimated from labelled vessels (thesis 5.2.1)."""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy.spatial import KDTree
from skimage.morphology import skeletonize

from retina_core.grouping.elements import compute_dominant_angles
from retina_core.grouping.kernel import Kernel
from retina_core.lifting import CakeWavelets, lift
from retina_core.models.registry import Model
from retina_core.utils.typing import Array

MAX_DISTANCE_PX = 65
ORIENTATION_COUNT = 16
HISTOGRAM_SHAPE = (2 * MAX_DISTANCE_PX + 1, 2 * MAX_DISTANCE_PX + 1, ORIENTATION_COUNT)

_kernel_cache: dict[Hashable, Kernel] = {}


def count_cooccurrences(image: Array, masks: Sequence[Array]) -> Array:
    """Return a (y, x, θ) histogram of centreline pixel pairs for each mask (Algorithm 2, steps 1 to 7).

    Vessels are bright in `image`. A pair up to `MAX_DISTANCE_PX` apart is counted at
    (R_θp^T (x_q − x_p), θ_q − θ_p), which is invariant to translation and rotation.
    """
    score = lift(image, CakeWavelets(ORIENTATION_COUNT))
    centrelines = [np.argwhere(skeletonize(mask))[:, ::-1] for mask in masks]
    return np.array(
        [_compute_histogram(points, compute_dominant_angles(score, points)) for points in centrelines]
    )


def _compute_histogram(points: Array, angles: Array) -> Array:
    pairs = KDTree(points).query_pairs(MAX_DISTANCE_PX, output_type="ndarray")
    self_indices = np.arange(len(points))
    first_indices, second_indices = (
        np.concatenate([pairs[:, column], pairs[:, 1 - column], self_indices]) for column in (0, 1)
    )
    positions = points @ np.array([1, 1j])
    offsets = positions[second_indices] - positions[first_indices]
    relative_positions = offsets * np.exp(-1j * angles)[first_indices]
    relative_angles = (angles[second_indices] - angles[first_indices]) * ORIENTATION_COUNT / np.pi
    bin_indices = np.rint(
        [
            relative_positions.imag + MAX_DISTANCE_PX,
            relative_positions.real + MAX_DISTANCE_PX,
            relative_angles,
        ]
    ).astype(int)
    counts = np.bincount(
        np.ravel_multi_index(tuple(bin_indices), HISTOGRAM_SHAPE, mode="wrap"),
        minlength=np.prod(HISTOGRAM_SHAPE),
    )
    # Lines are undirected, so average with the histogram rotated by π.
    return np.asarray(counts.reshape(HISTOGRAM_SHAPE) + counts.reshape(HISTOGRAM_SHAPE)[::-1, ::-1]) / 2


def load_learned_kernel(
    model: Model,
    *,
    by_vessel_type: bool = True,
    radius: int = MAX_DISTANCE_PX,
    blur: tuple[float, float] = (0, 0),
) -> Kernel:
    """Load the co-occurrence kernel, cropped to `radius` pixels and blurred by `blur` (pixels, radians).

    With `by_vessel_type` it counts only artery-artery and vein-vein pairs; otherwise all pairs.
    """
    cache_key = model.card.sha256, by_vessel_type, radius, blur
    if cache_key not in _kernel_cache:
        crop = slice(MAX_DISTANCE_PX - radius, MAX_DISTANCE_PX + radius + 1)
        table = model.run(np.array([[not by_vessel_type, by_vessel_type]]))["kernel"]
        _kernel_cache[cache_key] = Kernel(table[:, crop, crop]).apply_blur(*blur)
    return _kernel_cache[cache_key]
