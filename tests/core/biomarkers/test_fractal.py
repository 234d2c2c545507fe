"""Tests of the box dimension."""

import cv2
import numpy as np
import pytest

from retina_core.biomarkers.fractal import compute_distance_bins, fit_box_dimension


def compute_box_dimension(mask, min_radius, max_radius):
    return fit_box_dimension(compute_distance_bins(mask, max_radius), min_radius, max_radius)


def make_koch_snowflake():
    points = 430 * np.exp(-2j * np.pi * np.arange(4) / 3) + 512 * (1 + 1j)
    for _ in range(6):
        start, third = points[:-1, None], np.diff(points)[:, None] / 3
        points = np.append(start + third * np.array([0, 1, 1 + np.exp(1j * np.pi / 3), 2]), points[-1])
    return np.column_stack([points.real, points.imag])


@pytest.mark.parametrize("degrees", [0, 37])
def test_box_dimension_matches_known_shapes(degrees):
    def rasterize_polygon(points):
        rotated = cv2.transform(points[None], cv2.getRotationMatrix2D((512, 512), degrees, 1))
        return cv2.polylines(np.zeros((1024, 1024), np.uint8), rotated.round().astype(np.int32), True, 1) > 0

    square = np.array([[200.0, 200], [800, 200], [800, 800], [200, 800]])
    assert compute_box_dimension(rasterize_polygon(make_koch_snowflake()), 4, 64) == pytest.approx(
        np.log(4) / np.log(3), abs=0.03
    )
    assert compute_box_dimension(rasterize_polygon(square), 4, 64) == pytest.approx(1, abs=0.03)
