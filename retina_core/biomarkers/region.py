"""The measurement region, defined by landmarks so that all images of an eye cover the same retinal area."""

from dataclasses import dataclass

import cv2
import numpy as np

from retina_core.anatomy.disc import OpticDisc
from retina_core.anatomy.landmarks import DISC_TO_FOVEA_MICRONS, NOMINAL_FIELD_MICRONS, Anatomy
from retina_core.biomarkers.catalogue import Zone
from retina_core.geometry.curves import sample_nearest
from retina_core.imaging.grid import GRID_SIZE
from retina_core.result import RegionName
from retina_core.utils.typing import Array

MIN_POLE_VISIBLE_FRACTION = 0.8
# In multiples of the disc-fovea distance.
POLE_CENTRE_OFFSET = 0.75
POLE_RADIUS = 1.05
AROUND_DISC_RADIUS = 0.9
DISC_EXCLUSION_RADIUS = 0.25


@dataclass(frozen=True)
class Region:
    """The grid pixels in which the vessel pattern is measured."""

    name: RegionName
    mask: Array
    visible_fraction: float
    pixels_per_mm: float
    """Scale of the grid for an average eye. Sets the window sizes of the shape metrics."""

    def contains_points(self, points: Array) -> Array:
        """Return whether each of the (x, y) `points` is in the region."""
        return sample_nearest(self.mask, points)


def select_region(fov_mask: Array, anatomy: Anatomy) -> Region:
    """Return the posterior pole if it is mostly visible, else a circle around the disc, else the field."""
    microns_per_pixel = anatomy.microns_per_pixel or NOMINAL_FIELD_MICRONS / GRID_SIZE
    if anatomy.disc is None:
        return Region("whole_field", fov_mask, 1.0, 1000 / microns_per_pixel)
    disc_centre, disc_fovea_px = anatomy.disc.centre, DISC_TO_FOVEA_MICRONS / microns_per_pixel

    def create_circular_region(name: RegionName, centre: Array, radius: float) -> Region:
        visible_mask = (
            fov_mask
            & _draw_disk(fov_mask.shape, centre, radius * disc_fovea_px)
            & ~_draw_disk(fov_mask.shape, disc_centre, DISC_EXCLUSION_RADIUS * disc_fovea_px)
        )
        total_area = np.pi * disc_fovea_px**2 * (radius**2 - DISC_EXCLUSION_RADIUS**2)
        return Region(
            name,
            visible_mask,
            min(1.0, np.count_nonzero(visible_mask) / total_area),
            1000 / microns_per_pixel,
        )

    if anatomy.fovea is not None:
        pole = create_circular_region(
            "posterior_pole", disc_centre + POLE_CENTRE_OFFSET * (anatomy.fovea - disc_centre), POLE_RADIUS
        )
        if pole.visible_fraction >= MIN_POLE_VISIBLE_FRACTION:
            return pole
    return create_circular_region("around_disc", disc_centre, AROUND_DISC_RADIUS)


def draw_zone_mask(fov_mask: Array, disc: OpticDisc, zone: Zone) -> Array:
    """Return the visible pixels of the complete annulus of `zone`."""
    outer_mask = _draw_disk(fov_mask.shape, disc.centre, (0.5 + zone.outer_distance) * disc.diameter)
    return np.asarray(fov_mask & outer_mask & ~_draw_disk(fov_mask.shape, disc.centre, disc.diameter))


def draw_half_plane(shape: tuple[int, ...], origin: Array, normal: Array) -> Array:
    """Return the pixels on the side of the (x, y) `origin` to which `normal` points."""
    column_terms = (np.arange(shape[1]) - origin[0]) * normal[0]
    row_terms = (np.arange(shape[0]) - origin[1]) * normal[1]
    return np.asarray(column_terms > -row_terms[:, None])


def _draw_disk(shape: tuple[int, ...], centre: Array, radius: float) -> Array:
    mask = np.zeros(shape, np.uint8)
    cv2.circle(mask, centre.round().astype(int).tolist(), round(radius), 1, cv2.FILLED)
    return mask.view(bool)
