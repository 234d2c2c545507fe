"""Fundamental solutions of the Fokker–Planck equations, from random paths (thesis 4.4.1 and 6.2.3)."""

import math
from dataclasses import dataclass

import numpy as np

from retina_core.grouping.kernel import Kernel, to_circle_coordinates
from retina_core.utils.typing import Array

CURVATURE_STEP = 0.05
CURVATURE_LAYERS = 3
PATH_BATCH_SIZE = 2_000


@dataclass(frozen=True)
class RandomWalk:
    """Random paths of `steps` unit steps: x′ = cos θ, y′ = sin θ, θ′ = κ + N(0, σ²), κ′ = N(0, σ₀²).

    With `angle_noise` σ alone this is Mumford's direction process (eq. 4.12). With `curvature_noise`
    σ₀ it is the 5D process (eq. 6.15), run from several curvatures. `initial_angle_noise` is the standard
    deviation of the initial orientation. A path survives t steps with probability exp(−`decay` t).
    """

    steps: int
    angle_noise: float = 0
    curvature_noise: float = 0
    initial_angle_noise: float = 0
    decay: float = 0
    path_count: int = 100_000
    seed: int = 0


def simulate_kernel(
    walk: RandomWalk, along_radius: int, across_radius: int, orientation_count: int
) -> Kernel:
    """Estimate a kernel as the histogram of path positions within the given radii, in pixels."""
    rng = np.random.default_rng(walk.seed)
    layer_count = CURVATURE_LAYERS if walk.curvature_noise else 1
    counts = np.zeros((layer_count, 2 * across_radius + 1, 2 * along_radius + 1, orientation_count))
    survival = np.exp(-walk.decay * np.arange(walk.steps + 1))
    survival[0] /= 2  # the trapezium rule
    for batch_start in range(0, walk.path_count, PATH_BATCH_SIZE):
        drift = _sample_angle_drift(walk, min(PATH_BATCH_SIZE, walk.path_count - batch_start), rng)
        for layer, table in enumerate(counts):
            curvature = layer * CURVATURE_STEP
            angles = drift + np.float32(curvature) * np.arange(walk.steps + 1, dtype=np.float32)
            table += _count_path_positions(table.shape, angles, curvature, survival)
    # Zero initial curvature is symmetric under reflection, so count each path's mirror image too.
    counts[0] += np.roll(counts[0, ::-1, :, ::-1], 1, axis=-1)
    return Kernel.from_forward_density(counts, CURVATURE_STEP)


def _sample_angle_drift(walk: RandomWalk, path_count: int, rng: np.random.Generator) -> Array:
    """Sample each path's orientation at each step, excluding the rotation due to its initial curvature."""
    noise = rng.standard_normal((2, path_count, walk.steps + 1), np.float32)
    noise[1, :, 0] = 0
    midpoint_curvature = walk.curvature_noise * (noise[1].cumsum(axis=1) - noise[1] / 2)
    angle_increments = walk.angle_noise * noise[0] + midpoint_curvature
    angle_increments[:, 0] = walk.initial_angle_noise * noise[0, :, 0]
    return np.asarray(angle_increments.cumsum(axis=1))


def _count_path_positions(shape: tuple[int, ...], angles: Array, curvature: float, survival: Array) -> Array:
    """Return the histogram of the paths with the (path, step) `angles`, weighting each step by `survival`."""
    height, width, orientation_count = shape
    midpoint_angles = (angles[:, 1:] + angles[:, :-1]) / 2
    x, y = (
        np.cumulative_sum(steps, axis=1, dtype=float, include_initial=True)
        for steps in (np.cos(midpoint_angles), np.sin(midpoint_angles))
    )
    along, across = to_circle_coordinates(x, y, curvature)
    rows, columns = np.rint(across).astype(int) + height // 2, np.rint(along).astype(int) + width // 2
    angle_bins = np.rint((angles - curvature * along) * orientation_count / math.pi).astype(int)
    is_in_table = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    bins = (rows * width + columns) * orientation_count + angle_bins % orientation_count
    weights = np.broadcast_to(survival, angles.shape)
    return np.bincount(bins[is_in_table], weights[is_in_table], math.prod(shape)).reshape(shape)
