"""The vessel segmentation, junctions and trees of one image."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from retina_core.geometry.curves import to_pixel_indices
from retina_core.junctions.peaks import Junctions
from retina_core.result import VesselType
from retina_core.trees.tree import Tree
from retina_core.utils.typing import Array
from retina_core.vessels.centreline import Centreline

# A vessel pixel at least this far from every centreline belongs to no tree.
MAX_TREE_DISTANCE_PX = 14


@dataclass(frozen=True)
class Vasculature:
    """The vessel probability map, mask, junctions and trees, all on the working grid."""

    probability: Array
    mask: Array
    junctions: Junctions
    trees: list[Tree]

    @cached_property
    def tree_ids(self) -> Array:
        """The tree id of each pixel in or near a vessel, else 0. At a crossing, that of the wider vessel."""
        centreline_ids = np.zeros(self.mask.shape, np.uint16)
        for tree, centreline in self._centrelines_by_radius:
            centreline_ids[to_pixel_indices(centreline.points, centreline_ids.shape)] = tree.id
        distance, nearest_labels = cv2.distanceTransformWithLabels(
            (centreline_ids == 0).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_3, labelType=cv2.DIST_LABEL_PIXEL
        )
        # OpenCV numbers the centreline's pixels from 1, row by row.
        label_image = np.append(np.uint16(0), centreline_ids[centreline_ids > 0]).take(nearest_labels) * (
            distance < MAX_TREE_DISTANCE_PX
        )
        for tree, centreline in self._centrelines_by_radius:
            _draw_centreline(label_image, centreline, tree.id)
        return np.asarray(label_image)

    def get_vessel_mask(self, vessel_type: VesselType) -> Array:
        """Return the read-only mask in or near trees of `vessel_type`. A crossing is in both types' masks."""
        return self._vessel_masks[vessel_type]

    @cached_property
    def _vessel_masks(self) -> dict[VesselType, Array]:
        return {"artery": self._draw_vessel_mask("artery"), "vein": self._draw_vessel_mask("vein")}

    def _draw_vessel_mask(self, vessel_type: VesselType) -> Array:
        has_type = np.array([0, *(tree.vessel_type == vessel_type for tree in self.trees)], np.uint8)
        type_mask = has_type.take(self.tree_ids)
        for tree, centreline in self._centrelines_by_radius:
            if tree.vessel_type == vessel_type:
                _draw_centreline(type_mask, centreline, 1)
        type_mask.flags.writeable = False
        return np.asarray(type_mask.view(bool))

    @cached_property
    def _centrelines_by_radius(self) -> list[tuple[Tree, Centreline]]:
        centrelines = [(tree, branch.centreline) for tree in self.trees for branch in tree.parents]
        return sorted(centrelines, key=lambda pair: pair[1].median_radius)


def _draw_centreline(image: Array, centreline: Centreline, value: int) -> None:
    thickness = max(1, round(2 * centreline.median_radius) - 2)
    cv2.polylines(image, [centreline.points.round().astype(np.int32)], False, value, thickness)
