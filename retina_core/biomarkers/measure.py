"""The biomarker stage of the pipeline: measures every catalogue entry in its unit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retina_core.anatomy.landmarks import Anatomy
from retina_core.biomarkers import catalogue
from retina_core.biomarkers.bifurcations import BifurcationGeometry, measure_bifurcations
from retina_core.biomarkers.calibre import MIN_VISIBLE_FRACTION, build_hidden_zone_reason, measure_zone
from retina_core.biomarkers.pattern import measure_pattern
from retina_core.biomarkers.region import Region, draw_half_plane, draw_zone_mask, select_region
from retina_core.imaging.grid import GridImage
from retina_core.options import Eye, Modality
from retina_core.result import (
    IMPLAUSIBLE_DISC,
    NO_DISC,
    NO_SCALE,
    Measurements,
    Missing,
    RegionName,
    Scale,
)
from retina_core.trees.tree import Tree
from retina_core.trees.vasculature import Vasculature
from retina_core.utils.typing import Array

__all__ = ["VascularMeasurements", "measure_biomarkers"]

MIN_DISC_VISIBLE_FRACTION = 0.85
NO_AXIS = Missing("Neither the fovea nor the eye is known.")


@dataclass(frozen=True)
class VascularMeasurements:
    """The biomarkers in their catalogue units, and the structures on the grid that they summarize."""

    vasculature: Vasculature
    bifurcations: Sequence[BifurcationGeometry]
    region_name: RegionName
    biomarkers: Measurements


def measure_biomarkers(
    retina: GridImage,
    anatomy: Anatomy,
    vasculature: Vasculature,
    eye: Eye | None,
    modality: Modality,
    scale: Scale | None,
    *,
    is_inverted: bool = False,
) -> VascularMeasurements:
    """Measure every biomarker in the catalogue.

    Parameters
    ----------
    retina : GridImage
    anatomy : Anatomy
    vasculature : Vasculature
    eye : {"left", "right"} or None
        The eye as the image is oriented. Determines the temporal side if the fovea was not detected.
    modality : Modality
    scale : Scale or None
        Scale of the input image. If None, biomarkers in physical units are `Missing`.
    is_inverted : bool
        Whether the image is rotated by 180°, which exchanges the superior and inferior halves.

    Returns
    -------
    VascularMeasurements
    """
    geometries = measure_bifurcations(vasculature.trees, vasculature.junctions.bifurcations)
    region = select_region(retina.fov_mask, anatomy)
    directions = _get_half_directions(anatomy, eye, is_inverted)
    subregion_masks = {
        suffix: _draw_subregion(subregion, region, anatomy, directions, retina.fov_mask)
        for suffix, subregion in catalogue.SUBREGIONS.items()
    }
    grid_values = (
        measure_pattern(vasculature, geometries, region, subregion_masks)
        | _measure_calibres(vasculature.trees, anatomy, directions, retina.fov_mask)
        | _measure_disc(anatomy, modality)
    )
    biomarkers = _convert_units(grid_values, retina.grid.step, scale.microns_per_pixel if scale else None)
    return VascularMeasurements(vasculature, geometries, region.name, biomarkers)


def _get_half_directions(anatomy: Anatomy, eye: Eye | None, is_inverted: bool) -> dict[catalogue.Half, Array]:
    """Return the direction from the disc into each half, or nothing if the disc-fovea axis is unknown."""
    if (temporal := anatomy.get_temporal_direction(eye)) is None:
        return {}
    dx, dy = temporal
    superior = np.array([dy, -dx]) * (1 if (dx > 0) != is_inverted else -1)
    return {"temporal": temporal, "superior": superior, "inferior": -superior}


def _draw_subregion(
    subregion: catalogue.Zone | catalogue.Half,
    region: Region,
    anatomy: Anatomy,
    directions: dict[catalogue.Half, Array],
    fov_mask: Array,
) -> Array | Missing:
    if (disc := anatomy.disc) is None:
        return NO_DISC
    if not isinstance(subregion, catalogue.Zone):
        if not directions:
            return NO_AXIS
        return np.asarray(region.mask & draw_half_plane(fov_mask.shape, disc.centre, directions[subregion]))
    if anatomy.has_implausible_disc:
        return IMPLAUSIBLE_DISC
    mask = draw_zone_mask(fov_mask, disc, subregion)
    total_area = np.pi * disc.diameter**2 * ((0.5 + subregion.outer_distance) ** 2 - 1)
    is_visible = np.count_nonzero(mask) >= MIN_VISIBLE_FRACTION * total_area
    return mask if is_visible else build_hidden_zone_reason(subregion)


def _measure_calibres(
    trees: list[Tree], anatomy: Anatomy, directions: dict[catalogue.Half, Array], fov_mask: Array
) -> Measurements:
    values: Measurements = {}
    for zone in catalogue.ZONES:
        if anatomy.disc and not anatomy.has_implausible_disc and (directions or not zone.half):
            values |= measure_zone(trees, anatomy.disc, zone, directions, fov_mask)
        else:
            missing = (
                IMPLAUSIBLE_DISC if anatomy.has_implausible_disc else NO_AXIS if anatomy.disc else NO_DISC
            )
            values |= {biomarker.name: missing for biomarker in catalogue.iterate_zone_biomarkers(zone)}
    return values


def _measure_disc(anatomy: Anatomy, modality: Modality) -> Measurements:
    disc, names = anatomy.disc, [biomarker.name for biomarker in catalogue.DISC_MEASURES]
    if disc is None:
        return dict.fromkeys(names, NO_DISC)
    if disc.visible_fraction < MIN_DISC_VISIBLE_FRACTION:
        return dict.fromkeys(names, Missing("Part of the optic disc is outside the picture."))
    if anatomy.has_implausible_disc:
        return dict.fromkeys(names, IMPLAUSIBLE_DISC)
    disc_width, disc_height = np.ptp(disc.outline, axis=0).tolist()
    values: Measurements = {
        "disc_diameter": disc.diameter,
        "disc_height": disc_height,
        "disc_width": disc_width,
    }
    if modality == "slo":
        return dict.fromkeys(names, Missing("The cup cannot be outlined on an SLO picture.")) | values
    if disc.cup is None:
        return dict.fromkeys(names, Missing("No cup could be made out, or the disc is overexposed.")) | values
    cup_width, cup_height = np.ptp(disc.cup, axis=0).tolist()
    return values | {
        "cup_height": cup_height,
        "cup_width": cup_width,
        "cup_to_disc_ratio": cup_height / disc_height,
        "cup_to_disc_ratio_horizontal": cup_width / disc_width,
    }


def _convert_units(grid_values: Measurements, step: float, microns_per_pixel: float | None) -> Measurements:
    """Convert from grid pixels, each `step` input pixels wide, to the catalogue's units and order."""
    grid_scale = microns_per_pixel and microns_per_pixel * step
    factors = {"px": step, catalogue.MICROMETRES: grid_scale, "1/mm": grid_scale and 1000 / grid_scale}
    values: Measurements = {}
    for name, biomarker in catalogue.CATALOGUE.items():
        value, factor = grid_values[name.removesuffix("_px")], factors.get(biomarker.unit, 1)
        values[name] = value if isinstance(value, Missing) else NO_SCALE if factor is None else value * factor
    return values
