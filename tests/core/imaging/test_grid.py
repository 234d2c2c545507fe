"""Tests of the working grid."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retina_core.imaging.grid import Grid, GridImage
from tests.support.images import add_border


@pytest.mark.parametrize("page_colour", [None, 0, 255])
def test_grid_image_keeps_all_pixels_of_square_field(fundus_image, page_colour):
    square = np.dstack([fundus_image[200:700, 200:700, 1]] * 3)
    retina = GridImage.from_pixels(
        square if page_colour is None else add_border(square, page_colour, 50, 150, 80, 20)
    )
    assert not retina.is_round
    assert retina.fov_mask.sum() * retina.grid.step**2 == pytest.approx(500**2, rel=0.04)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.integers(-80, 20),
    st.integers(-80, 20),
    st.integers(400, 2000),
    st.integers(100, 250),
    st.integers(100, 250),
)
def test_grid_transforms_points_and_images_consistently(left, top, side, x, y):
    grid = Grid(left, top, side, (400, 500))
    spot = cv2.GaussianBlur(cv2.circle(np.zeros((400, 500), np.float32), (x, y), 6, 1, cv2.FILLED), (0, 0), 3)

    def compute_centroid(image):
        moments = cv2.moments(image)
        return np.array([moments["m10"], moments["m01"]]) / moments["m00"]

    grid_image = grid.image_from_input(spot)
    assert compute_centroid(grid_image) == pytest.approx(grid.points_from_input(np.array([x, y])), abs=0.05)
    assert grid.points_to_input(compute_centroid(grid_image)) == pytest.approx((x, y), abs=0.05)
    assert compute_centroid(grid.image_to_input(grid_image)) == pytest.approx((x, y), abs=0.05)
