"""Line elements: points lifted to position, orientation, curvature and intensity (thesis eq. 6.22)."""

from dataclasses import dataclass, replace

import numpy as np

from retina_core.lifting import OrientationScore
from retina_core.utils.typing import Array


@dataclass(frozen=True, eq=False)
class Elements:
    """A set of N line elements.

    Attributes
    ----------
    points : (N, 2) array
        Coordinates (x, y), in pixels.
    angles : (N,) array
        Radians from the x axis towards the y axis.
    curvatures : (N,) array
        dθ/ds in the direction of the angle, so (θ + π, −κ) is the same element as (θ, κ).
    intensities : (N,) array
        From 0 to 1.
    """

    points: Array
    angles: Array
    curvatures: Array
    intensities: Array

    def __post_init__(self) -> None:
        features = self.angles, self.curvatures, self.intensities
        if np.shape(self.points) != (len(self), 2) or any(
            np.shape(feature) != (len(self),) for feature in features
        ):
            raise ValueError(
                f"points must have shape (N, 2), and angles, curvatures and intensities shape (N,), "
                f"got {[np.shape(values) for values in (self.points, *features)]}."
            )
        if not all(np.isfinite(values).all() for values in (self.points, *features)):
            raise ValueError("points, angles, curvatures and intensities must be finite.")

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: slice | Array) -> Elements:
        return Elements(self.points[rows], self.angles[rows], self.curvatures[rows], self.intensities[rows])

    def scale_coordinates(self, factor: float) -> Elements:
        """Return the elements in the coordinates of an image enlarged by `factor`."""
        return replace(self, points=self.points * factor, curvatures=self.curvatures / factor)


def compute_dominant_angles(score: OrientationScore, points: Array) -> Array:
    """Return argmax_θ Re U(x, θ) at integer (x, y) `points`, with parabolic interpolation (eq. 4.11)."""
    responses = score.values.real[:, points[:, 1], points[:, 0]]
    best_layers = responses.argmax(axis=0)
    previous_response, peak, next_response = responses[
        (best_layers + np.arange(-1, 2)[:, None]) % len(responses), np.arange(len(best_layers))
    ]
    shift = (next_response - previous_response) / (2 * (2 * peak - previous_response - next_response) + 1e-12)
    return np.asarray((best_layers + shift) * score.angles[1])
