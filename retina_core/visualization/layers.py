"""Transparent RGBA layers on the working grid, and their composition over the retinal image."""

from collections.abc import Iterable, Mapping, Sequence

import cv2
import numpy as np

from retina_core.anatomy.landmarks import Anatomy
from retina_core.disease.lesions import LESION_TYPES
from retina_core.imaging.grid import GRID_SIZE, GridImage, resize_square
from retina_core.junctions.peaks import Junctions
from retina_core.state import PipelineState
from retina_core.utils.typing import Array
from retina_core.visualization.masks import SUBPIXEL_BITS, to_fixed_point
from retina_core.visualization.palette import LEGEND, TREE_COLOURS

OUTLINE_MARGIN_PX = 4  # so that an outline does not cover its lesion


def draw_layers(state: PipelineState, masks: Mapping[str, Array]) -> dict[str, Array]:
    """Return the `LEGEND` layers of the completed stages by name. `masks` are on the working grid."""
    layers = {}
    if (vasculature := state.vasculature) and (anatomy := state.anatomy):
        layers["vessels"] = _draw_vessel_layer(masks["av"])
        layers["junctions"] = _draw_junction_layer(vasculature.junctions)
        layers["trees"] = _draw_tree_layer(masks["trees"])
        layers["anatomy"] = _draw_anatomy_layer(anatomy)
    if state.disease and state.disease.lesion_maps:
        layers["lesions"] = _draw_lesion_layer(masks)
    return layers


def composite_layers(retina: GridImage, layers: Iterable[Array]) -> Array:
    """Return the desaturated image with `layers` drawn over it, in order."""
    composite = _desaturate_image(retina.pixels)
    for layer in layers:
        cv2.copyTo(cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB), cv2.extractChannel(layer, 3), composite)
    return composite


def draw_activation_map(retina: GridImage, logits: Array) -> Array:
    """Tint the image yellow where `logits` is high. The scale is fixed, so low activations stay grey."""
    size = GRID_SIZE // 2
    intensity = (
        cv2.convertScaleAbs(resize_square(logits, size).clip(1, 7) - 1, alpha=30) * retina.fov_mask[::2, ::2]
    )
    return cv2.add(
        _desaturate_image(resize_square(retina.pixels, size)),
        cv2.merge([intensity, intensity, 0 * intensity]),
    )


def find_lesion_outlines(mask: Array) -> Sequence[Array]:
    """Return the contours around the lesions of the uint8 `mask`. Adjacent lesions share one."""
    if not cv2.hasNonZero(mask):
        return []
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * OUTLINE_MARGIN_PX + 1,) * 2)
    return cv2.findContours(cv2.dilate(mask, kernel), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]


def _desaturate_image(pixels: Array) -> Array:
    """Desaturate and darken `pixels`, so that the orange artery colour contrasts with the fundus."""
    grey = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return cv2.addWeighted(pixels, 0.25, grey, 0.55, 0)


def _create_empty_layer() -> Array:
    return np.zeros((GRID_SIZE, GRID_SIZE, 4), np.uint8)


def _get_layer_colours(layer: str) -> list[tuple[int, ...]]:
    return [(*colour, 255) for colour in LEGEND[layer].values()]


def _draw_vessel_layer(artery_vein_mask: Array) -> Array:
    layer = _create_empty_layer()
    # The channels and the legend have the same order. At a crossing, the vein is drawn last.
    for channel, colour in zip(cv2.split(artery_vein_mask), _get_layer_colours("vessels"), strict=True):
        _pack_colours(layer)[np.flatnonzero(channel > 0)] = _pack_colours(np.array(colour, np.uint8))
    return layer


def _draw_tree_layer(tree_ids: Array) -> Array:
    palette = _pack_colours(np.array([(*colour, 255) for colour in TREE_COLOURS], np.uint8))
    layer, pixel_indices = _create_empty_layer(), np.flatnonzero(tree_ids > 0)
    _pack_colours(layer)[pixel_indices] = palette[tree_ids.take(pixel_indices) % len(palette)]
    return layer


def _pack_colours(rgba: Array) -> Array:
    """Return a flat view of the uint8 array `rgba` with one uint32 for each colour."""
    return rgba.view(np.uint32).ravel()


def _draw_junction_layer(junctions: Junctions) -> Array:
    layer, (bifurcation_colour, crossing_colour) = _create_empty_layer(), _get_layer_colours("junctions")
    for point in junctions.bifurcations:
        cv2.circle(layer, point.round().astype(int).tolist(), 6, bifurcation_colour)
    for point in junctions.crossings:
        cv2.drawMarker(layer, point.round().astype(int).tolist(), crossing_colour, cv2.MARKER_SQUARE, 12)
    return layer


def _draw_anatomy_layer(anatomy: Anatomy) -> Array:
    layer, (colour,) = _create_empty_layer(), _get_layer_colours("anatomy")
    if disc := anatomy.disc:
        outlines = [to_fixed_point(outline) for outline in (disc.outline, disc.cup) if outline is not None]
        cv2.polylines(layer, outlines, True, colour, 2, shift=SUBPIXEL_BITS)
    if anatomy.fovea is not None:
        cv2.drawMarker(layer, np.round(anatomy.fovea).astype(int).tolist(), colour, cv2.MARKER_CROSS, 28, 2)
    return layer


def _draw_lesion_layer(masks: Mapping[str, Array]) -> Array:
    layer = _create_empty_layer()
    for lesion_type, colour in zip(LESION_TYPES, _get_layer_colours("lesions"), strict=True):
        if lesion_type in masks:
            cv2.polylines(layer, find_lesion_outlines(masks[lesion_type]), True, colour, 2)
    return layer
