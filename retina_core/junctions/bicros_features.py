"""Junction candidates and their features, from an orientation score (thesis 3.2.2)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from retina_core.geometry.curves import sample_nearest
from retina_core.junctions.arms import ARM_COUNT, MIN_ARM_SEPARATION, compute_line_and_arm_strengths
from retina_core.junctions.non_max_suppression import find_local_maxima
from retina_core.lifting import CakeWavelets, OrientationScore, lift
from retina_core.lifting.gaussian import compute_gaussian_derivative, compute_hessian
from retina_core.lifting.resampling import ResampledImage, microns_to_pixels
from retina_core.utils.typing import Array

WAVELETS = CakeWavelets(24, single_sided=True, taper=microns_to_pixels(175))
THRESHOLD_SIGMAS = 1.2
CANDIDATE_MICRONS = 100
BLUR_MICRONS = (50, 100, 150, 200, 400)
# The shift is outwards along the arm; the thesis uses −100 µm.
SHIFT_MICRONS = 100
SHIFT_BLUR_MICRONS = (200, 100)
TRACK_STEPS = 10
TRACK_STEP_MICRONS = 50
HESSIAN_MICRONS = 100
RING_MICRONS = (0, 125, 250)
FEATURE_COUNT = 58


@dataclass(frozen=True, eq=False)
class JunctionScore:
    """A single-sided orientation score, in units of its standard deviation over the field of view."""

    resampled: ResampledImage
    score: OrientationScore

    @classmethod
    def from_image(cls, resampled: ResampledImage) -> JunctionScore:
        """Lift `resampled` and standardize its score."""
        values = lift(resampled.image, WAVELETS).values
        values /= values[:, ::3, ::3][:, resampled.fov_mask[::3, ::3]].std() + 1e-9
        return cls(resampled, OrientationScore(values, full_circle=True))

    @cached_property
    def dominant_orientations(self) -> tuple[Array, Array]:
        """Layers and scores of the dominant orientations. L2 and L3 are the second and third scores."""
        return self.score.peaks(ARM_COUNT, min_separation=MIN_ARM_SEPARATION, threshold=THRESHOLD_SIGMAS)

    def find_candidates(self) -> Array:
        """Return the (x, y) of the local maxima of L3 within `CANDIDATE_MICRONS`."""
        third_peak = self.dominant_orientations[1][2] * self.resampled.fov_mask
        return find_local_maxima(third_peak, microns_to_pixels(CANDIDATE_MICRONS), threshold=0)

    def compute_features(self, points: Array) -> Array:
        """Return the (N, FEATURE_COUNT) float32 features of `points`.

        The columns are BlurredPropMaps; FrameShift, TrackLength and Profit of each dominant orientation;
        the Hessian eigenvalue; and the count, strengths and relative angles of the arms.
        """
        layers, heights = (
            sample_nearest(np.moveaxis(component, 0, -1), points) for component in self.dominant_orientations
        )
        has_arm = layers >= 0
        lengths, profits, displacements = self._track_arms(points, layers)
        return np.column_stack(
            [
                self._sample_blurred_maps(points),
                self._compute_frame_shift(points, layers) * has_arm,
                lengths,
                profits,
                self._compute_min_eigenvalue(points),
                has_arm.sum(axis=1),
                heights[:, [0, -1]],
                _compute_arm_cosines(self._get_directions(layers) * has_arm),
                _compute_arm_cosines(displacements * has_arm),
                *(
                    compute_line_and_arm_strengths(self._sample_ring(points, microns_to_pixels(microns)))
                    for microns in RING_MICRONS
                ),
            ]
        ).astype(np.float32)

    def _sample_blurred_maps(self, points: Array) -> Array:
        peak_maps = self.dominant_orientations[1][1:3]
        blurred_maps = [
            compute_gaussian_derivative(peak_map, microns_to_pixels(microns))
            for peak_map in peak_maps
            for microns in BLUR_MICRONS
        ]
        return np.column_stack([sample_nearest(peak_map, points) for peak_map in (*peak_maps, *blurred_maps)])

    def _compute_frame_shift(self, points: Array, layers: Array) -> Array:
        """Sample the score, shifted along ξ and blurred anisotropically, at `points` and `layers` only."""
        along, across = (axis.ravel() for axis in np.mgrid[-2:2:17j, -2:2:17j])
        weights = np.exp(-(along**2 + across**2) / 2)
        sigma_along, sigma_across = map(microns_to_pixels, SHIFT_BLUR_MICRONS)
        offsets = microns_to_pixels(SHIFT_MICRONS) + sigma_along * along + 1j * sigma_across * across
        positions = _to_complex(points)[:, None, None] + self._get_directions(layers)[..., None] * offsets
        return np.asarray(self._sample_score(layers[..., None], positions) @ weights / weights.sum())

    def _track_arms(self, points: Array, layers: Array) -> tuple[Array, Array, Array]:
        """Track each arm, at most ±1 layer per step, while the score is above half the threshold."""
        is_active = layers >= 0
        positions = np.broadcast_to(_to_complex(points)[:, None], layers.shape)
        lengths, profits = np.zeros((2, *layers.shape))
        for _ in range(TRACK_STEPS):
            next_layers = (layers + np.array([0, -1, 1])[:, None, None]) % WAVELETS.orientations
            next_positions = positions + microns_to_pixels(TRACK_STEP_MICRONS) * self._get_directions(
                next_layers
            )
            scores = self._sample_score(next_layers, next_positions)
            best_indices = scores.argmax(axis=0)
            layers, positions, score = (
                best_indices.choose(next_layers),
                best_indices.choose(next_positions),
                best_indices.choose(scores),
            )
            is_active &= score >= THRESHOLD_SIGMAS / 2
            lengths += is_active
            profits += is_active * score
        return lengths, profits, positions - _to_complex(points)[:, None]

    def _compute_min_eigenvalue(self, points: Array) -> Array:
        """Return the smaller eigenvalue of the negated Hessian, which is high only at blob-like maxima."""
        xx, xy, yy = (
            sample_nearest(component, points)
            for component in compute_hessian(self.resampled.image, microns_to_pixels(HESSIAN_MICRONS))
        )
        return np.asarray(-(xx + yy) / 2 - np.hypot((xx - yy) / 2, xy))

    def _sample_ring(self, points: Array, radius: float) -> Array:
        """Sample each layer at distance `radius` from each point, in the direction of that layer."""
        layers = np.arange(WAVELETS.orientations)
        return self._sample_score(
            layers, _to_complex(points)[:, None] + radius * self._get_directions(layers)
        )

    def _get_directions(self, layers: Array) -> Array:
        return np.asarray(np.exp(1j * self.score.angles)[layers])

    def _sample_score(self, layers: Array, positions: Array) -> Array:
        max_index = len(self.resampled.image) - 1
        x, y = (
            np.clip(np.rint(component), 0, max_index).astype(int)
            for component in (positions.real, positions.imag)
        )
        return np.asarray(self.score.values[layers, y, x])


def _to_complex(points: Array) -> Array:
    return np.asarray(points[:, 0] + 1j * points[:, 1])


def _compute_arm_cosines(arms: Array) -> Array:
    """Return the cosine between each pair of a point's arms, or 0 if either is absent."""
    first_arms, second_arms = np.triu_indices(ARM_COUNT, 1)
    product = arms[:, first_arms] * arms[:, second_arms].conj()
    return np.asarray(product.real / (np.abs(product) + 1e-9))
