"""The 32 features of a centreline pixel in location regression (Proc. SPIE 7965, 796507, section 3.2)."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from retina_core.junctions.arms import ARM_COUNT, compute_line_and_arm_strengths
from retina_core.junctions.templates import (
    TEMPLATE_COLUMN_COUNT,
    VESSEL_COUNT_COLUMN,
    Skeleton,
    sample_offsets,
)
from retina_core.lifting.resampling import ResampledImage, microns_to_pixels
from retina_core.utils.typing import Array

TEMPLATE_MICRONS = (150, 75)
ORIENTATION_COUNT = 24
FILTER_MICRONS = (150, 50)  # along and across the vessel
TEMPLATE_FEATURE_COUNT = TEMPLATE_COLUMN_COUNT * len(TEMPLATE_MICRONS)
FEATURE_COUNT = TEMPLATE_FEATURE_COUNT + ORIENTATION_COUNT
# The junction type also uses a four-vessel flag per template, two line strengths and the arm strengths.
INPUT_COUNT = FEATURE_COUNT + len(TEMPLATE_MICRONS) + 2 + ARM_COUNT
PIXEL_BATCH_SIZE = 256


@dataclass(frozen=True)
class CentrelinePixels:
    """The (N, 2) skeleton pixels of a resampled image, and their (N, INPUT_COUNT) model inputs."""

    points: Array
    features: Array

    @classmethod
    def from_image(cls, resampled: ResampledImage, vessel_probability: Array) -> CentrelinePixels:
        """Skeletonize `vessel_probability`, a working-grid probability map, and compute the features."""
        skeleton = Skeleton.from_probability(resampled, vessel_probability)
        points = skeleton.points
        templates = [skeleton.compute_template(points, microns) for microns in TEMPLATE_MICRONS]
        responses = _align_to_strongest(_compute_filter_responses(resampled.image, points))
        has_four_vessels = [template[:, VESSEL_COUNT_COLUMN] >= 4 for template in templates]
        # The square root compresses the range, so that a faint fourth arm counts next to a wide vessel.
        arms = compute_line_and_arm_strengths(np.sign(responses) * np.sqrt(np.abs(responses)))
        return cls(
            points.astype(float),
            np.column_stack([*templates, responses, *has_four_vessels, arms]).astype(np.float32),
        )

    def iterate_batches(self) -> list[Array]:
        """Split the features into batches whose kNN distance matrices fit the CPU cache."""
        return np.array_split(self.features, len(self.features) // PIXEL_BATCH_SIZE + 1)

    def pool_neighbourhood(self, values: Array, centres: Array, radius_microns: float) -> Array:
        """Average the per-pixel `values` within `radius_microns` of `centres`, a subset of `points`."""
        pairs = KDTree(centres).sparse_distance_matrix(
            KDTree(self.points), microns_to_pixels(radius_microns), output_type="ndarray"
        )
        weights = 1 / np.bincount(pairs["i"])[pairs["i"]]
        return np.asarray(
            csr_array((weights, (pairs["i"], pairs["j"])), (len(centres), len(values))) @ values
        )


def _compute_filter_responses(image: Array, points: Array) -> Array:
    """Apply oriented second-derivative filters: anisotropic Gaussians centred one σ from each point."""
    sigma_along, sigma_across = map(microns_to_pixels, FILTER_MICRONS)
    axis_offsets = np.arange(-round(3.5 * sigma_along), round(3.5 * sigma_along) + 1)
    offsets = (axis_offsets + 1j * axis_offsets[:, None]).ravel()
    offsets = offsets[np.abs(offsets) <= axis_offsets[-1]]
    rotated = offsets[:, None] * np.exp(-2j * np.pi * np.arange(ORIENTATION_COUNT) / ORIENTATION_COUNT)
    along, across = rotated.real / sigma_along - 1, rotated.imag / sigma_across
    kernels = (1 - across**2) * np.exp(-(along**2 + across**2) / 2) / (2 * np.pi * sigma_along * sigma_across)
    return np.asarray(sample_offsets(image, points, offsets) @ kernels.astype(np.float32))


def _align_to_strongest(responses: Array) -> Array:
    """Rotate each row to start at its maximum, and reflect it so that the stronger half comes first.

    This makes the features invariant to rotation and reflection of the junction.
    """
    steps = np.arange(ORIENTATION_COUNT)
    rotated = np.take_along_axis(
        responses, (responses.argmax(axis=1)[:, None] + steps) % ORIENTATION_COUNT, axis=1
    )
    is_forward_dominant = np.maximum(rotated, 0) @ np.sin(2 * np.pi * steps / ORIENTATION_COUNT) >= 0
    return np.where(is_forward_dominant[:, None], rotated, rotated[:, -steps])
