"""The macular grade, from the distance between the fovea and the nearest exudate."""

from dataclasses import dataclass

import numpy as np

from retina_core.anatomy.landmarks import Anatomy
from retina_core.anatomy.readability import compute_illumination_mask
from retina_core.imaging.grid import GRID_SIZE, GridImage
from retina_core.utils.typing import Array

# Assumed when the disc is not visible, which implies a narrow field. An overestimate favours referral.
NARROW_FIELD_DISC_DIAMETER_PX = 0.22 * GRID_SIZE
MIN_VISIBLE_FRACTION = 0.85


@dataclass(frozen=True)
class Macula:
    """The circle within one disc diameter of the fovea, in grid pixels."""

    fovea: Array
    radius: float
    is_visible: bool
    has_disc: bool
    """Whether `radius` is a measured disc diameter."""

    def measure_distance(self, points: Array) -> float | None:
        """Return the distance from the fovea to the nearest of `points`, in disc diameters."""
        return float(np.hypot(*(points - self.fovea).T).min() / self.radius) if len(points) else None

    def grade_exudates(self, points: Array) -> int | None:
        """Return the macular grade of the exudate pixels `points`: 2 or None if the macula is occluded."""
        distance = self.measure_distance(points)
        if distance is not None and distance <= 1:
            return 2
        return int(distance is not None) if self.is_visible else None


def locate_macula(retina: GridImage, anatomy: Anatomy) -> Macula | None:
    """Return the macula, or None if the fovea was not detected."""
    if anatomy.fovea is None:
        return None
    radius = anatomy.disc.diameter if anatomy.disc else NARROW_FIELD_DISC_DIAMETER_PX
    illumination_mask = compute_illumination_mask(retina)
    step = GRID_SIZE / len(illumination_mask)
    y, x = (np.indices(illumination_mask.shape) + 0.5) * step
    macula_mask = np.hypot(x - anatomy.fovea[0], y - anatomy.fovea[1]) <= radius
    is_visible = illumination_mask[macula_mask].sum() * step**2 >= MIN_VISIBLE_FRACTION * np.pi * radius**2
    return Macula(anatomy.fovea, radius, bool(is_visible), anatomy.disc is not None)
