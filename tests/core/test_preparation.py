"""Tests of the stage that finds one retina in an image."""

import cv2
import numpy as np
import pytest

from benchmarks import alterations
from retina_core.exceptions import RejectedImageError
from retina_core.imaging.grid import GridImage
from retina_core.models.registry import load_model
from retina_core.preparation import prepare_image
from tests.support.images import FOVEA, add_exudates


def prepare_pixels(pixels, modality=None):
    return prepare_image(np.ascontiguousarray(pixels), modality, load_model("layout"))


def compress_jpeg(pixels):
    return cv2.imdecode(cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])[1], 1)[
        ..., ::-1
    ]


def test_prepare_image_leaves_ordinary_image_unchanged(fundus_image):
    image = prepare_pixels(fundus_image)
    assert (image.modality, image.warnings, image.graphics_mask) == ("colour", [], None)
    assert np.array_equal(image.retina.pixels, GridImage.from_pixels(fundus_image).pixels)


@pytest.mark.parametrize(
    ("alter", "expected_text"),
    [
        (alterations.join_both_eyes, "both eyes"),
        (lambda pixels: np.vstack([pixels, pixels[:, ::-1]]), "both eyes"),
        (lambda pixels: alterations.join_both_eyes(pixels[200:700, 40:640]), "both eyes"),
        (lambda pixels: alterations.join_both_eyes(pixels[..., [1, 1, 1]]), "both eyes"),
        (alterations.create_report_page, "report page"),
        (alterations.create_stereo_pair, "stereo pair"),
        (lambda pixels: np.hstack([pixels, pixels]), "stereo pair"),
        (alterations.create_montage, "montage"),
        (
            lambda pixels: alterations.create_montage(np.vstack([pixels[:600], pixels[600:, :, [1] * 3]])),
            "montage",
        ),
    ],
    ids=[
        "horizontal",
        "vertical",
        "borderless",
        "red-free",
        "report",
        "stereo",
        "round stereo",
        "montage",
        "hazy montage",
    ],
)
def test_prepare_image_rejects_composite_image_with_reason(fundus_image, alter, expected_text):
    with pytest.raises(RejectedImageError, match=expected_text):
        prepare_pixels(alter(fundus_image))


@pytest.mark.parametrize("shape", [(400, 120_000), (4001, 400)])
def test_prepare_image_rejects_strip_before_resampling(shape):
    pixels = np.broadcast_to(np.uint8([200, 90, 30]), (*shape, 3))
    with pytest.raises(RejectedImageError, match=f"strip of {shape[1]} × {shape[0]}"):
        prepare_image(pixels, None, load_model("layout"))


@pytest.mark.parametrize("tint", [(0.45, 1, 0.4), (0, 1, 0), (0.5, 0.8, 1), (1.6, 1.1, 0.6), (1, 1, 1)])
def test_prepare_image_classifies_tinted_monochrome_as_grey_despite_stated_colour(fundus_image, tint):
    pixels = compress_jpeg((fundus_image[..., 1:2] * np.array(tint)).clip(0, 255).astype(np.uint8))
    image = prepare_pixels(pixels, "colour")
    assert image.modality == "grey"
    assert "monochrome" in image.warnings[0]
    assert not np.ptp(image.retina.pixels, axis=2).any()


@pytest.mark.parametrize("factor", [2 / 3, 0.92, 4 / 3])
def test_prepare_image_restores_aspect_ratio(fundus_image, factor):
    expected, actual = (
        prepare_pixels(pixels)
        for pixels in (fundus_image, alterations.stretch_horizontally(fundus_image, factor))
    )
    assert actual.retina.grid.aspect_ratio == pytest.approx(factor, rel=0.015)
    assert "stretched" in actual.warnings[0]
    assert actual.localization.disc.point == pytest.approx(expected.localization.disc.point, abs=8)
    input_point = expected.retina.grid.points_to_input(expected.localization.disc.point)
    assert actual.retina.grid.points_to_input(actual.localization.disc.point) == pytest.approx(
        input_point * (max(factor, 1), max(1 / factor, 1)), abs=10
    )


@pytest.mark.parametrize("colour", [(255, 255, 0), (255, 255, 255), (0, 255, 0), (0, 0, 0), (60, 120, 255)])
def test_prepare_image_removes_text_and_markers(fundus_image, colour):
    pixels = alterations.add_timestamp(fundus_image, colour)
    cv2.arrowedLine(pixels, (600, 300), (520, 380), colour, 3)
    image = prepare_pixels(compress_jpeg(pixels))
    original = prepare_pixels(compress_jpeg(fundus_image)).retina.pixels
    assert "Text or markers" in image.warnings[0]
    assert image.graphics_mask.mean() < 0.03
    assert np.count_nonzero(cv2.absdiff(image.retina.pixels, original).max(axis=2) > 70) < 50


def test_prepare_image_keeps_exudates(fundus_image):
    pixels, _ = add_exudates(fundus_image, FOVEA)
    assert prepare_pixels(pixels.clip(0, 255).astype(np.uint8)).graphics_mask is None


def test_prepare_image_finds_retina_in_handheld_lens(fundus_image):
    image = prepare_pixels(compress_jpeg(alterations.add_handheld_lens(fundus_image)))
    assert (image.modality, image.inversion_prior) == ("colour", 0.5)
    assert "lens" in image.warnings[0]
    assert image.retina.grid.side == pytest.approx(850, rel=0.03)
