"""Segmentation masks at the input's resolution or on the working grid."""

import cv2
import numpy as np

from retina_core.anatomy.landmarks import Anatomy
from retina_core.imaging.grid import GRID_SIZE, Grid
from retina_core.state import PipelineState
from retina_core.trees.tree import Tree
from retina_core.trees.vasculature import Vasculature
from retina_core.utils.typing import Array

WORKING_GRID = Grid(0, 0, GRID_SIZE, (GRID_SIZE, GRID_SIZE))
SUBPIXEL_BITS = 4


def to_fixed_point(points: Array) -> Array:
    """Convert `points` to the fixed-point format of OpenCV's drawing functions with `shift=SUBPIXEL_BITS`."""
    return np.asarray(np.round(points * 2**SUBPIXEL_BITS), np.int32)


def draw_masks(state: PipelineState, grid: Grid) -> dict[str, Array]:
    """Return the masks of the completed stages by name, with the shape `grid.input_shape`.

    `av` is RGB: red for arteries, blue for veins, both at crossings, and green for unclassified vessels.
    `trees` contains uint16 tree ids. The other masks are uint8, 0 or 255.
    """
    vasculature, anatomy, disease = state.vasculature, state.anatomy, state.disease
    masks = _draw_vessel_masks(vasculature, grid) if vasculature else {}
    if anatomy:
        masks |= _draw_disc_masks(anatomy, grid)
    if disease:
        masks |= {
            lesion_type: _resample_and_threshold(lesion_map.quantized_logits, grid)
            for lesion_type, lesion_map in disease.lesion_maps.items()
        }
    return masks


def build_mask_arrays(state: PipelineState) -> dict[str, Array]:
    """Return the masks of `Result.masks` in input pixels: uint16 `trees`, and the others boolean."""
    masks = draw_masks(state, state.retina.grid) if state.retina else {}
    if (artery_vein_mask := masks.pop("av", None)) is not None:
        masks |= {"arteries": artery_vein_mask[..., 0], "veins": artery_vein_mask[..., 2]}
    return {name: mask if name == "trees" else mask > 0 for name, mask in masks.items()}


def _resample_and_threshold(scores: Array, grid: Grid) -> Array:
    """Threshold the uint8 `scores` at 128 after resampling, so that edges are smooth in a large input."""
    return cv2.threshold(_resample_image(scores, grid), 127, 255, cv2.THRESH_BINARY)[1]


def _resample_image(image: Array, grid: Grid, interpolation: int = cv2.INTER_LINEAR) -> Array:
    """Return `image` in the input pixels of `grid`, without a copy if it is already there."""
    if grid == WORKING_GRID and image.shape[:2] == grid.input_shape:
        return image
    return grid.image_to_input(image, interpolation)


def _draw_vessel_masks(vasculature: Vasculature, grid: Grid) -> dict[str, Array]:
    vessels = _resample_and_threshold(cv2.convertScaleAbs(vasculature.probability, alpha=255), grid)
    artery, vein = vasculature.get_vessel_mask("artery"), vasculature.get_vessel_mask("vein")
    layers = cv2.merge([layer.view(np.uint8) * np.uint8(255) for layer in (artery, ~(artery | vein), vein)])
    type_colours = _resample_image(layers, grid, cv2.INTER_NEAREST_EXACT)
    masks = {"vessels": vessels, "av": cv2.bitwise_and(type_colours, type_colours, mask=vessels)}
    trees = _resample_image(vasculature.tree_ids, grid, cv2.INTER_NEAREST_EXACT)
    masks["trees"] = cv2.bitwise_and(trees, trees, mask=vessels)
    _draw_bridges(masks["trees"], vasculature.trees, grid)
    return masks


def _draw_disc_masks(anatomy: Anatomy, grid: Grid) -> dict[str, Array]:
    masks: dict[str, Array] = {}
    disc = anatomy.disc
    for name, outline in {"disc": disc.outline, "cup": disc.cup}.items() if disc else ():
        if outline is not None:
            masks[name] = np.zeros(grid.input_shape, np.uint8)
            cv2.fillPoly(
                masks[name], [to_fixed_point(grid.points_to_input(outline))], 255, shift=SUBPIXEL_BITS
            )
    return masks


def _draw_bridges(tree_ids: Array, trees: list[Tree], grid: Grid) -> None:
    """Draw the centrelines into the zero pixels of `tree_ids`, so that each tree is connected."""
    lines = np.zeros_like(tree_ids)
    for tree in trees:
        polylines = [
            to_fixed_point(grid.points_to_input(branch.centreline.points)) for branch in tree.parents
        ]
        cv2.polylines(lines, polylines, False, tree.id, shift=SUBPIXEL_BITS)
    cv2.copyTo(lines, (tree_ids == 0).view(np.uint8), tree_ids)
