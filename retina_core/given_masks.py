"""Masks from a person or another tool, which replace the segmentations of the bundled models."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from retina_core.anatomy.disc import OpticDisc
from retina_core.anatomy.landmarks import FOVEA_DISTANCE_RANGE_DIAMETERS, MIN_LANDMARK_PROBABILITY, Anatomy
from retina_core.anatomy.localization import Localization
from retina_core.exceptions import InputError
from retina_core.geometry.components import remove_short_components
from retina_core.geometry.curves import sample_nearest
from retina_core.imaging.grid import GridImage
from retina_core.junctions.peaks import Junctions
from retina_core.mask_decoding import decode_masks
from retina_core.sources import ImageSource
from retina_core.utils.typing import Array

__all__ = ["GivenMasks"]

GIVEN_ARTERY_LOGIT = 12
# In grid pixels.
MAX_JUNCTION_DISTANCE_PX = 3
MAX_IGNORED_EXTENT_PX = 30
MIN_OUTLINE_AREA_PX = 25
IGNORED_LABELS_WARNING = "Arteries or veins that are missing from the given vessel mask were not measured."


@dataclass(frozen=True)
class GivenMasks:
    """Boolean masks by name, in input pixels. `av` is already split into arteries, veins and vessels."""

    masks: Mapping[str, Array]
    retina: GridImage

    @classmethod
    def from_sources(cls, sources: Mapping[str, ImageSource] | None, retina: GridImage) -> Self:
        """Decode `sources` with `decode_masks`. None means that no mask is given."""
        return cls({} if sources is None else decode_masks(sources, retina.grid.input_shape), retina)

    @property
    def warnings(self) -> list[str]:
        """The entries for `Result.warnings`."""
        if "arteries" not in self.masks:
            return []
        ignored_mask = (self.masks["arteries"] | self.masks["veins"]) & ~self.masks["vessels"]
        has_ignored_vessel = remove_short_components(
            self._resample(ignored_mask) > 0.5, MAX_IGNORED_EXTENT_PX
        )
        return [IGNORED_LABELS_WARNING] if has_ignored_vessel.any() else []

    def get_vessel_probability(self) -> Array | None:
        """Return the fraction of each grid pixel that the vessel mask covers, or None if none was given."""
        return self._resample(self.masks["vessels"]) if "vessels" in self.masks else None

    def override_artery_logits(self, logits: Array) -> Array:
        """Replace `logits` where a vessel is labelled. An unlabelled vessel keeps the model's type."""
        if "arteries" not in self.masks:
            return logits
        artery, vein = (self._resample(self.masks[name]) for name in ("arteries", "veins"))
        return np.where(artery + vein > 0.1, GIVEN_ARTERY_LOGIT * (artery - vein), logits)

    def filter_junctions(self, junctions: Junctions) -> Junctions:
        """Remove the junctions that do not lie on the vessel mask."""
        if (probability := self.get_vessel_probability()) is None:
            return junctions
        kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * MAX_JUNCTION_DISTANCE_PX + 1,) * 2)
        is_on_vessel = sample_nearest(cv2.dilate(probability, kernel) > 0.5, junctions.points)
        return Junctions(junctions.points[is_on_vessel], junctions.crossing_probability[is_on_vessel])

    def override_anatomy(self, anatomy: Anatomy, localization: Localization) -> Anatomy:
        """Replace the disc, cup and fovea that were given. An empty mask means not visible."""
        disc, fovea = anatomy.disc, anatomy.fovea
        if "disc" in self.masks:
            disc = self._build_disc(disc.cup if disc else None)
            # The detected fovea may have been discarded for its distance from the wrong disc.
            if fovea is None and disc and localization.fovea.probability >= MIN_LANDMARK_PROBABILITY:
                min_distance, max_distance = FOVEA_DISTANCE_RANGE_DIAMETERS
                distance = np.hypot(*(localization.fovea.point - disc.centre)) / disc.diameter
                fovea = localization.fovea.point if min_distance <= distance <= max_distance else None
        if "cup" in self.masks and disc:
            disc = replace(disc, cup=_clip_outline(self._trace_outline("cup"), disc.outline))
        if "fovea" in self.masks:
            anatomy = replace(anatomy, fovea_probability=1.0)
            points = np.argwhere(self.masks["fovea"])[:, ::-1]
            fovea = self.retina.grid.points_from_input(points.mean(axis=0)) if len(points) else None
        if disc and fovea is not None and np.hypot(*(fovea - disc.centre)) < disc.diameter / 2:
            raise InputError("The fovea lies inside the optic disc. Check the disc and fovea masks.")
        return replace(anatomy, disc=disc, fovea=fovea)

    def remove_hidden_landmarks(self, anatomy: Anatomy) -> Anatomy:
        """Remove the landmarks whose mask is empty.

        Coverage uses this and not `override_anatomy`: another tool may mark a landmark that is not in view.
        """
        hidden_names = {name for name, mask in self.masks.items() if not mask.any()}
        return replace(
            anatomy,
            disc=None if "disc" in hidden_names else anatomy.disc,
            fovea=None if "fovea" in hidden_names else anatomy.fovea,
        )

    def _resample(self, mask: Array) -> Array:
        coverage = self.retina.grid.image_from_input(mask * np.uint8(255))
        return np.asarray(coverage * self.retina.fov_mask / np.float32(255))

    def _build_disc(self, detected_cup: Array | None) -> OpticDisc | None:
        if (outline := self._trace_outline("disc")) is None:
            return None
        # A mask stops at the edge of the field, so its enclosing circle estimates the whole disc.
        _, radius = cv2.minEnclosingCircle(outline)
        is_at_edge = not sample_nearest(self.retina.fov_mask, outline).all()
        visible_area = np.count_nonzero(self._resample(self.masks["disc"]) > 0.5)
        visible_fraction = min(1, visible_area / (np.pi * radius**2)) if is_at_edge else 1
        return OpticDisc.from_outline(outline, _clip_outline(detected_cup, outline), visible_fraction)

    def _trace_outline(self, name: str) -> Array | None:
        """Return the convex hull of the largest component in grid pixels, or None if the mask is empty."""
        mask = self.masks[name].astype(np.uint8)
        if not mask.any():
            return None
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        points = self.retina.grid.points_from_input(max(contours, key=cv2.contourArea)[:, 0])
        outline = np.asarray(cv2.convexHull(points.astype(np.float32))[:, 0])
        if cv2.contourArea(outline) < MIN_OUTLINE_AREA_PX:
            raise InputError(f"The {name} mask has no region large enough to outline.")
        return outline


def _clip_outline(outline: Array | None, boundary: Array) -> Array | None:
    """Return the part of the convex `outline` inside the convex `boundary`, or None if there is none."""
    if outline is None:
        return None
    area, intersection = cv2.intersectConvexConvex(outline, boundary)
    return np.asarray(intersection).reshape(-1, 2) if area > 0 else None
