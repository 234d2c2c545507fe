"""Connectivity kernels: lookup tables of the likelihood that two line elements lie on one curve.

Lengths are in the thesis's pixels of 25 µm.
"""

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from retina_core.grouping.elements import Elements
from retina_core.utils.typing import Array

PAIR_BATCH_SIZE = 20_000


@dataclass(frozen=True, eq=False)
class Kernel:
    """The density of a second element relative to a first, on the projective line bundle ℝ² × P¹.

    `table` has axes (curvature, across, along, angle). Layer i is for a first element of curvature
    i × `curvature_step`, in the coordinates of its osculating circle: pixels along and across the circle
    from the table's centre, and the angle to its tangent in equal steps from 0 to π. Layers differ little
    in these coordinates, so a few cover all curvatures. A table with one layer ignores curvature, and its
    axes are y, x and θ.
    """

    table: Array
    curvature_step: float = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "table", np.ascontiguousarray(self.table))  # lookups use flat indices

    @classmethod
    def from_forward_density(cls, forward: Array, curvature_step: float = 0) -> Kernel:
        """Add the backward process to the `forward` density (eq. 5.2), and normalize each layer to sum 1."""
        symmetric = forward + np.roll(forward[:, :, ::-1, ::-1], 1, axis=-1)
        return cls(
            np.asarray(symmetric / symmetric.sum(axis=(1, 2, 3), keepdims=True), np.float32), curvature_step
        )

    @property
    def max_distance(self) -> float:
        """An upper bound on the distance between two elements in the table, in pixels."""
        return math.hypot(*self.table.shape[1:3]) / 2

    def apply_blur(self, position_sigma: float, angle_sigma: float) -> Kernel:
        """Return the kernel blurred by Gaussians in position (pixels) and orientation (radians)."""
        sigmas = 0, position_sigma, position_sigma, angle_sigma * self.table.shape[-1] / np.pi
        modes = "constant", "constant", "constant", "wrap"
        return replace(self, table=ndimage.gaussian_filter(self.table, sigmas, mode=modes))

    def get_collinear_density(self, distances: Array) -> Array:
        """Return the density of collinear elements at `distances`, clamped to the extent of the table."""
        _, height, width, _ = self.table.shape
        profile = self.table[0, height // 2, width // 2 :, 0]
        return np.asarray(np.interp(distances, np.arange(len(profile)), profile))

    def compute_affinity(
        self,
        first_elements: Elements,
        second_elements: Elements,
        intensity_sigma: float,
        curvature_sigma: float = np.inf,
    ) -> Array:
        """Return the symmetric affinity of `first_elements[i]` and `second_elements[i]` (eq. 4.8 and 6.13).

        ½ (Γ_κ(g, g′) + Γ_κ′(g′, g)) exp(−(κ − κ′)² / 2σ_κ²) exp(−(f − f′)² / 2σ_f²)
        """
        if len(first_elements) != len(second_elements):
            raise ValueError(
                "first_elements and second_elements must have equal lengths, "
                f"got {len(first_elements)} and {len(second_elements)}."
            )
        sigmas = intensity_sigma, curvature_sigma
        forward = self._compute_directed_affinity(first_elements, second_elements, *sigmas)
        backward = self._compute_directed_affinity(second_elements, first_elements, *sigmas)
        return np.asarray((forward + backward) / 2)

    def compute_affinity_matrix(
        self, elements: Elements, intensity_sigma: float, curvature_sigma: float = np.inf
    ) -> Array:
        """Return the (N, N) affinity matrix of `elements`, with a zero diagonal (eq. 4.9 and 6.14)."""
        pairs = KDTree(elements.points).query_pairs(self.max_distance, output_type="ndarray")
        upper = np.zeros((len(elements), len(elements)))
        for start in range(0, len(pairs), PAIR_BATCH_SIZE):
            rows, columns = pairs[start : start + PAIR_BATCH_SIZE].T
            upper[rows, columns] = self.compute_affinity(
                elements[rows], elements[columns], intensity_sigma, curvature_sigma
            )
        return np.asarray(upper + upper.T)

    def _compute_directed_affinity(
        self, sources: Elements, targets: Elements, intensity_sigma: float, curvature_sigma: float
    ) -> Array:
        has_curvature = len(self.table) > 1
        curvatures = sources.curvatures * has_curvature
        dx, dy = (targets.points - sources.points).T
        cos, sin = np.cos(sources.angles), np.sin(sources.angles)
        along, across = to_circle_coordinates(cos * dx + sin * dy, cos * dy - sin * dx, curvatures)
        relative_angles = targets.angles - sources.angles - curvatures * along
        # A negative curvature is the mirror image of a positive one.
        signs = np.where(curvatures < 0, -1, 1)
        densities = self._interpolate_table(
            signs * curvatures, signs * across, along, signs * relative_angles
        )
        dissimilarities = ((sources.intensities - targets.intensities) / intensity_sigma) ** 2
        if has_curvature:
            # The curvature changes sign if the target is traversed against its direction.
            is_reversed = np.rint(relative_angles / np.pi).astype(int) % 2
            aligned_curvatures = np.where(is_reversed, -targets.curvatures, targets.curvatures)
            dissimilarities += ((curvatures - aligned_curvatures) / curvature_sigma) ** 2
        return np.asarray(np.maximum(densities, 0) * np.exp(-dissimilarities / 2))

    def _interpolate_table(self, curvatures: Array, across: Array, along: Array, angles: Array) -> Array:
        """Interpolate linearly within the layer of the nearest curvature. Outside the table, return 0."""
        layer_count, height, width, orientation_count = self.table.shape
        layers = np.minimum(np.rint(curvatures / (self.curvature_step or 1)), layer_count - 1).astype(int)
        coordinates = np.array([across + height // 2, along + width // 2, angles * orientation_count / np.pi])
        floors = np.floor(coordinates)
        (rows, columns, bins), (y, x, t) = floors.astype(int), coordinates - floors
        is_in_table = (rows >= 0) & (rows < height - 1) & (columns >= 0) & (columns < width - 1)
        cells = np.where(is_in_table, (layers * height + rows) * width + columns, 0) * orientation_count
        lower_indices, upper_indices = (
            cells + bins % orientation_count,
            cells + (bins + 1) % orientation_count,
        )
        densities = np.zeros(len(cells))
        for (row_step, y_weight), (column_step, x_weight) in product(
            ((0, 1 - y), (1, y)), ((0, 1 - x), (1, x))
        ):
            values = self.table.ravel()[(row_step * width + column_step) * orientation_count :]
            lower, upper = values.take(lower_indices), values.take(upper_indices)
            densities += y_weight * x_weight * (lower + t * (upper - lower))
        return np.asarray(densities * is_in_table)


def to_circle_coordinates(x: Array, y: Array, curvature: Array | float) -> tuple[Array, Array]:
    """Return the coordinates of (x, y) along and across the circle tangent to the x axis at the origin."""
    is_straight = np.abs(curvature) < 1e-6
    if is_straight.all():
        return x, y
    curvature = np.where(is_straight, 1, curvature)
    sine, cosine = curvature * x, 1 - curvature * y
    along, across = np.arctan2(sine, cosine) / curvature, (1 - np.sqrt(sine**2 + cosine**2)) / curvature
    return np.where(is_straight, x, along), np.where(is_straight, y, across)
