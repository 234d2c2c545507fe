"""Tests of arrays and PIL images as input."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image

import retina_core
from retina_core.io.pixels import read_pixels
from retina_core.sources import read_source


@pytest.fixture
def pixels(fundus_image):
    return fundus_image[100:800:10, ::10]


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        Image.fromarray,
        lambda pixels: pixels / 255,
        lambda pixels: np.where(pixels, pixels, -2.0),
        lambda pixels: pixels.astype(np.int64),
        lambda pixels: pixels.astype(np.uint16) << 4,
        lambda pixels: np.asarray(Image.fromarray(pixels).convert("RGBA")),
        lambda pixels: Image.fromarray(pixels).convert("CMYK"),
        lambda pixels: bytearray(read_source(pixels)),
    ],
)
def test_read_source_preserves_pixels(pixels, convert):
    assert np.array_equal(read_pixels(read_source(convert(pixels))), pixels)


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "I;16"])
def test_read_source_reads_pil_image_like_its_file(pixels, mode):
    file, exif = io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image = (
        Image.fromarray(pixels[..., 1].astype(np.uint16) << 4) if mode == "I;16" else Image.fromarray(pixels)
    )
    image.convert(mode).save(file, "PNG", exif=exif)
    assert np.array_equal(read_pixels(read_source(Image.open(file))), read_pixels(file.getvalue()))


@pytest.mark.parametrize(
    ("convert", "expected_text"),
    [
        (lambda pixels: pixels[..., ::-1], "BGR"),
        (lambda pixels: pixels.transpose(2, 0, 1), r"not \(3, 70, 90\)"),
        (lambda pixels: pixels[None], "shape"),
        (lambda pixels: pixels[:0], "shape"),
        (lambda pixels: pixels.astype(complex), "dtype"),
        (lambda pixels: (pixels / 255 - 0.45) / 0.225, "before it is normalized"),
        (lambda pixels: pixels.astype(np.uint64) << 40, "int32"),
        (lambda pixels: pixels.tolist(), "not list"),
        (lambda pixels: None, "not NoneType"),
    ],
)
def test_analyze_names_cause_of_invalid_source(pixels, convert, expected_text):
    with pytest.raises(retina_core.InputError, match=expected_text):
        retina_core.analyze(convert(pixels))
