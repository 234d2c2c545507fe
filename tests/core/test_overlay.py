"""Tests of the overlay's zones and legend."""

import cv2
import numpy as np

from retina_core.anatomy.disc import OpticDisc
from retina_core.anatomy.landmarks import Anatomy
from retina_core.imaging.grid import GRID_SIZE, GridImage
from retina_core.visualization.layers import composite_layers
from retina_core.visualization.overlay import draw_overlay
from retina_core.visualization.palette import LEGEND


def test_draw_overlay_draws_zones_and_keeps_legend_outside_field(fundus_image):
    retina = GridImage.from_pixels(fundus_image)
    outline = cv2.convexHull(np.array(cv2.ellipse2Poly((300, 500), (60, 60), 0, 0, 360, 10), np.float32))[
        :, 0
    ]
    anatomy = Anatomy(OpticDisc(np.array([300.0, 500.0]), 120, outline, None, 1), np.array([620.0, 500.0]))
    layers = dict.fromkeys(LEGEND, np.zeros((GRID_SIZE, GRID_SIZE, 4), np.uint8))
    background = composite_layers(retina, [])

    is_annotated = (draw_overlay(retina, anatomy, layers) != background).any(axis=2)
    assert is_annotated[500 + np.array([120, 180, 300]), 300].all()
    assert not is_annotated[500 + np.array([100, 150, 200]), 300].any()

    overlay = draw_overlay(retina, None, layers)
    assert np.array_equal(overlay[retina.fov_mask], background[retina.fov_mask])
    legend_colours = set(map(tuple, np.unique(overlay[(overlay != background).any(axis=2)], axis=0)))
    assert legend_colours >= {colour for entries in LEGEND.values() for colour in entries.values()}
