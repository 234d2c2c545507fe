"""Tests of vessel widths on phantoms."""

import cv2
import numpy as np
import pytest

from retina_core.vessels.graph import build_graph
from tests.support.vessel_phantoms import make_ray, render_strokes


def test_render_strokes_draws_requested_width():
    for degrees in (0, 20, 45):
        assert render_strokes(
            300, [(make_ray(np.array([20.3, 20.7]), degrees, 250), 6)]
        ).sum() == pytest.approx(1514, rel=0.015)


def test_width_measurement_ignores_central_reflex():
    line = make_ray(np.array([10.0, 40.0]), 15, 180)
    vessel, reflex = render_strokes(200, [(line, 12)]), render_strokes(200, [(line, 3)])
    image = cv2.GaussianBlur(120 - 40 * vessel + 30 * reflex, (0, 0), 0.8)
    graph = build_graph(image, vessel > 0.5, np.ones_like(image), np.zeros((0, 2)))
    assert np.nanmedian(graph.segments[0].widths) == pytest.approx(12, rel=0.03)
