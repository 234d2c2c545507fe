"""The anatomical landmarks on the grid, and the centring and scale derived from them."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from retina_core.anatomy.disc import NOMINAL_DIAMETER_PX, OpticDisc, segment_disc
from retina_core.anatomy.eye_size import (
    STANDARD_FIELD_DISTANCE_PX,
    estimate_disc_fovea_distance,
    suggests_wide_field,
)
from retina_core.anatomy.localization import Landmark, Localization
from retina_core.imaging.grid import COARSE_SIZE, GRID_SIZE, GridImage
from retina_core.models.registry import Model
from retina_core.options import Eye, Modality
from retina_core.result import Centring
from retina_core.utils.typing import Array

# Adult population means.
DISC_TO_FOVEA_MICRONS = 4760
DISC_DIAMETER_MICRONS = 1800
DISC_TO_FOVEA_DIAMETERS = DISC_TO_FOVEA_MICRONS / DISC_DIAMETER_MICRONS
# The retinal diameter of a 45° field.
NOMINAL_FIELD_MICRONS = 13_000

MIN_LANDMARK_PROBABILITY = 0.5
FOVEA_DISTANCE_RANGE_DIAMETERS = (1.4, 5.0)

# A landmark below `MIN_LANDMARK_PROBABILITY` is kept if it lies where the other one predicts.
MIN_JOINT_PROBABILITY = 0.004
MIN_SIDE_PROBABILITY = 0.9
MAX_AXIS_ANGLE_DEGREES = 25
SUPPORTED_DISTANCE_RANGE_PX = (0.28 * GRID_SIZE, 0.58 * GRID_SIZE)
SUPPORTED_DISTANCE_RANGE_DIAMETERS = (1.5, 3.6)

# Beyond these limits, an outline includes atrophy, myelinated fibres or glare.
MAX_OUTLINE_IRREGULARITY = 0.075
MIN_PLAUSIBLE_DISTANCE_DIAMETERS = 1.8


@dataclass(frozen=True)
class Anatomy:
    """The optic disc and the fovea in grid pixels. A landmark that was not detected is None."""

    disc: OpticDisc | None
    fovea: Array | None
    right_eye_probability: float = 0.5
    """The probability of a right eye if the image is upright."""
    fovea_probability: float = 1.0
    """The probability that the fovea is at `fovea`."""
    is_round_field: bool = False

    @cached_property
    def disc_fovea_distance(self) -> float | None:
        """The estimated distance in grid pixels, which discounts an uncertain `fovea`."""
        if self.disc is None:
            return None
        expected_distance = self.disc.diameter * DISC_TO_FOVEA_DIAMETERS
        return estimate_disc_fovea_distance(
            expected_distance if self.disc.irregularity <= MAX_OUTLINE_IRREGULARITY else None,
            None if self.fovea is None else float(np.hypot(*(self.fovea - self.disc.centre))),
            self.fovea_probability,
            self.is_round_field,
        )

    @cached_property
    def has_implausible_disc(self) -> bool:
        """Whether the disc's outline is too irregular, or too large for its distance from the fovea."""
        if self.disc is None:
            return False
        return (
            self.disc.irregularity > MAX_OUTLINE_IRREGULARITY
            or (self.disc_fovea_distance or 0) < MIN_PLAUSIBLE_DISTANCE_DIAMETERS * self.disc.diameter
        )

    @property
    def has_ambiguous_scale(self) -> bool:
        """Whether a small disc in a 45° field and an average disc in a wider field both explain the image."""
        if self.disc is None or self.fovea is not None or not self.is_round_field:
            return False
        return suggests_wide_field(self.disc.diameter * DISC_TO_FOVEA_DIAMETERS)

    @property
    def centring(self) -> Centring:
        """The landmark nearest to the image centre, or "other" if none is within 0.3 grid widths of it."""
        landmarks: dict[Centring, Array | None] = {
            "macula": self.fovea,
            "disc": self.disc.centre if self.disc else None,
        }
        offsets = {
            name: np.hypot(*(point - GRID_SIZE / 2)) for name, point in landmarks.items() if point is not None
        }
        offsets["other"] = 0.3 * GRID_SIZE
        return min(offsets, key=offsets.__getitem__)

    @property
    def microns_per_pixel(self) -> float | None:
        """The grid's scale for an average eye."""
        return self.disc_fovea_distance and DISC_TO_FOVEA_MICRONS / self.disc_fovea_distance

    @property
    def magnification(self) -> float:
        """The size of the eye on the grid relative to an average eye in a 45° field, or 1 if unknown."""
        return (self.disc_fovea_distance or STANDARD_FIELD_DISTANCE_PX) / STANDARD_FIELD_DISTANCE_PX

    def get_temporal_direction(self, eye: Eye | None) -> Array | None:
        """Return an (x, y) vector from the disc towards the temporal side, or None if it is unknown."""
        if self.disc and self.fovea is not None:
            return np.asarray(self.fovea - self.disc.centre)
        return None if eye is None else np.array([-1.0 if eye == "right" else 1.0, 0.0])


def find_anatomy(
    retina: GridImage, localization: Localization, modality: Modality, disc_model: Model
) -> Anatomy:
    """Segment the disc, and keep the fovea if its distance from the disc is plausible."""
    has_disc, has_fovea = (
        landmark.probability >= MIN_LANDMARK_PROBABILITY
        for landmark in (localization.disc, localization.fovea)
    )
    is_supported = _are_landmarks_consistent(localization)
    disc = None
    if has_disc or (is_supported and _is_near_edge(localization.disc, retina)):
        disc = segment_disc(retina, localization.disc.point, disc_model)
    if disc and modality == "slo":
        disc = replace(disc, cup=None)
    fovea = localization.fovea.point if has_fovea or (is_supported and disc) else None
    if disc and fovea is not None:
        min_distance, max_distance = (
            FOVEA_DISTANCE_RANGE_DIAMETERS if has_fovea else SUPPORTED_DISTANCE_RANGE_DIAMETERS
        )
        is_plausible = min_distance <= np.hypot(*(fovea - disc.centre)) / disc.diameter <= max_distance
        if not has_disc and not is_plausible:
            disc, fovea = None, fovea if has_fovea else None
        elif not is_plausible or (not has_fovea and _is_near_edge(localization.fovea, retina)):
            fovea = None
    return Anatomy(
        disc, fovea, localization.right_eye_probability, localization.fovea.probability, retina.is_round
    )


def _are_landmarks_consistent(localization: Localization) -> bool:
    """Return whether the fovea's peak is on the temporal side of the disc's, at a typical distance."""
    dx, dy = localization.fovea.point - localization.disc.point
    side_probability = (
        localization.right_eye_probability if dx < 0 else 1 - localization.right_eye_probability
    )
    min_distance, max_distance = SUPPORTED_DISTANCE_RANGE_PX
    return bool(
        localization.disc.probability * localization.fovea.probability >= MIN_JOINT_PROBABILITY
        and side_probability >= MIN_SIDE_PROBABILITY
        and np.degrees(np.arctan2(abs(dy), abs(dx))) <= MAX_AXIS_ANGLE_DEGREES
        and min_distance <= np.hypot(dx, dy) <= max_distance
    )


def _is_near_edge(landmark: Landmark, retina: GridImage) -> bool:
    """Return whether the edge of the field is within a disc's radius, so the landmark may lie beyond it."""
    mask = np.pad(retina.coarse_fov_mask, 1).view(np.uint8)
    x, y = (landmark.point * COARSE_SIZE / GRID_SIZE).astype(int).clip(0, COARSE_SIZE - 1) + 1
    distance = cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_5)[y, x] * GRID_SIZE / COARSE_SIZE
    return bool(distance < NOMINAL_DIAMETER_PX / 2)
