"""Tests of field-of-view detection."""

import cv2
import numpy as np
import pytest

from retina_core.imaging.field_of_view import find_field_of_view
from tests.support.images import add_border


def apply_circular_mask(fundus_image, border_colour):
    fov_mask = cv2.circle(np.zeros((900, 900), np.uint8), (450, 450), 420, 1, cv2.FILLED)
    return np.where(fov_mask[..., None], fundus_image, np.uint8(border_colour))


@pytest.mark.parametrize("border_colour", [0, 18, 128, 255])
@pytest.mark.parametrize("page_colour", [None, 0, 128, 255])
@pytest.mark.parametrize("clipped_rows", [0, 130])
def test_find_field_of_view_detects_circle_in_any_border(
    fundus_image, border_colour, page_colour, clipped_rows
):
    pixels = apply_circular_mask(fundus_image, border_colour)[clipped_rows : 900 - clipped_rows]
    top, left = (0, 0) if page_colour is None else (40, 300)
    if page_colour is not None:
        pixels = add_border(pixels, page_colour, top, 170, left, 90)
    field = find_field_of_view(pixels)
    assert field.is_round
    assert field.radius == pytest.approx(420, rel=0.01)
    assert field.centre == pytest.approx((450 + left, 450 + top - clipped_rows), abs=3)


def test_find_field_of_view_ignores_text_and_notch(fundus_image):
    pixels = apply_circular_mask(fundus_image, 0)
    cv2.rectangle(pixels, (730, 130), (780, 180), (180, 80, 40), cv2.FILLED)
    for y in (30, 70, 110, 880):
        cv2.putText(pixels, "OS 2027-01-02", (5, y), cv2.FONT_HERSHEY_SIMPLEX, 1, (255, 255, 255), 2)
    field = find_field_of_view(pixels)
    assert field.radius == pytest.approx(420, rel=0.01)
    assert field.centre == pytest.approx((450, 450), abs=3)


def test_find_field_of_view_detects_dark_retina(fundus_image):
    assert find_field_of_view(apply_circular_mask(fundus_image, 0) // 5).radius == pytest.approx(
        420, rel=0.01
    )
