"""The overlay: the findings, the measurement zones and a legend, drawn over the image on the working grid."""

from collections.abc import Mapping

import cv2
import numpy as np

from retina_core.anatomy.landmarks import Anatomy
from retina_core.biomarkers.catalogue import ZONES
from retina_core.biomarkers.region import select_region
from retina_core.imaging.grid import GRID_SIZE, GridImage
from retina_core.utils.typing import Array
from retina_core.visualization.layers import composite_layers
from retina_core.visualization.masks import SUBPIXEL_BITS, to_fixed_point
from retina_core.visualization.palette import LEGEND

type Colour = tuple[int, int, int]

ZONE_COLOUR: Colour = (235, 235, 235)
REGION_COLOUR: Colour = (190, 160, 255)
TEXT_COLOUR: Colour = (235, 235, 235)
ZONE_LEGEND = {"zones B and C": ZONE_COLOUR, "measuring region": REGION_COLOUR}
FONT, FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.5
ROW_HEIGHT_PX, SWATCH_SIZE_PX, MARGIN_PX = 19, 11, 8


def draw_overlay(retina: GridImage, anatomy: Anatomy | None, layers: Mapping[str, Array]) -> Array:
    """Return the RGB overlay of `layers`, the output of `draw_layers`, except the trees."""
    layers = {name: layer for name, layer in layers.items() if name != "trees"}
    if not layers:
        return retina.pixels
    overlay = composite_layers(retina, layers.values())
    legends = {name: LEGEND[name] if name in layers else {} for name in LEGEND}
    zone_legend = {}
    if anatomy and "vessels" in layers:
        _draw_zones(overlay, retina, anatomy)
        zone_legend = ZONE_LEGEND
    # The corners of the grid are outside the field of view, so the legends cover no retina.
    _draw_legend(overlay, legends["vessels"], is_right=False, is_bottom=False)
    _draw_legend(overlay, legends["junctions"], is_right=True, is_bottom=False)
    _draw_legend(overlay, zone_legend | legends["anatomy"], is_right=False, is_bottom=True)
    _draw_legend(overlay, legends["lesions"], is_right=True, is_bottom=True)
    return overlay


def _draw_zones(overlay: Array, retina: GridImage, anatomy: Anatomy) -> None:
    annotated = overlay.copy()
    region_mask = select_region(retina.fov_mask, anatomy).mask
    outlines, _ = cv2.findContours(region_mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.polylines(annotated, outlines, True, REGION_COLOUR, 2)
    if (disc := anatomy.disc) and not anatomy.has_implausible_disc:
        outer_radii = [(0.5 + zone.outer_distance) * disc.diameter for zone in ZONES[:2]]
        centre = to_fixed_point(disc.centre).tolist()
        for radius in to_fixed_point(np.array([disc.diameter, *outer_radii])).tolist():
            cv2.circle(annotated, centre, radius, ZONE_COLOUR, 1, cv2.LINE_AA, SUBPIXEL_BITS)
        inward_x = 1 if disc.centre[0] < GRID_SIZE / 2 else -1
        for label, outer_radius in zip("BC", outer_radii, strict=True):
            x, y = disc.centre + np.array([inward_x * (outer_radius - 16) - 7, 7])
            for colour, thickness in (((0, 0, 0), 5), (ZONE_COLOUR, 2)):
                cv2.putText(annotated, label, (round(x), round(y)), FONT, 0.7, colour, thickness, cv2.LINE_AA)
    cv2.copyTo(annotated, retina.fov_mask.view(np.uint8), overlay)


def _draw_legend(overlay: Array, entries: Mapping[str, Colour], *, is_right: bool, is_bottom: bool) -> None:
    top = GRID_SIZE - MARGIN_PX - len(entries) * ROW_HEIGHT_PX if is_bottom else MARGIN_PX
    for row_index, (label, colour) in enumerate(entries.items()):
        y = top + row_index * ROW_HEIGHT_PX + (ROW_HEIGHT_PX + SWATCH_SIZE_PX) // 2
        (text_width, _), _ = cv2.getTextSize(label, FONT, FONT_SCALE, 1)
        swatch_x = GRID_SIZE - MARGIN_PX - SWATCH_SIZE_PX if is_right else MARGIN_PX
        text_x = swatch_x - MARGIN_PX - text_width if is_right else swatch_x + SWATCH_SIZE_PX + MARGIN_PX
        cv2.rectangle(
            overlay, (swatch_x, y - SWATCH_SIZE_PX), (swatch_x + SWATCH_SIZE_PX, y), colour, cv2.FILLED
        )
        cv2.putText(overlay, label, (text_x, y), FONT, FONT_SCALE, TEXT_COLOUR, 1, cv2.LINE_AA)
