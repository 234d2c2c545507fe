"""The analysis result is independent of the file format."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from retina_core import analyze
from tests.support.sample_files import (
    GREYSCALE_ENCODERS,
    LOSSLESS_ENCODERS,
    LOSSY_ENCODERS,
    encode_dicom,
    encode_image,
    encode_vol,
    make_fundus_image,
)

IMAGE = make_fundus_image(1000)
# Calibres are excluded: they depend on the vessels at the disc, which is at the edge of this image's field.
RELATIVE_TOLERANCES = {"vessel_density": 0.05, "fractal_dimension": 0.02, "bifurcation_theta_median": 0.05}


@pytest.fixture(scope="module")
def reference_result():
    result = analyze(encode_image(IMAGE, "BMP"))
    assert result.status == "analysed"
    return result


def assert_results_similar(result, reference_result, offset_px=(0, 0)):
    assert (result.status, result.modality, result.eye) == ("analysed", "colour", reference_result.eye)
    assert np.subtract((result.disc.x, result.disc.y), offset_px) == pytest.approx(
        (reference_result.disc.x, reference_result.disc.y), abs=5
    )
    for name, tolerance in RELATIVE_TOLERANCES.items():
        expected = pytest.approx(reference_result.biomarkers[name], rel=tolerance)
        assert result.biomarkers[name] == expected, name


# test_pixels.py shows that all lossless encodings decode to identical pixels, so a sample suffices.
@pytest.mark.parametrize("name", ["png 12 in 16", "tiff 16 rotated", "dicom jpeg-ls"])
def test_analyze_gives_identical_result_for_lossless_encoding(name, reference_result):
    assert analyze(LOSSLESS_ENCODERS[name](IMAGE)) == reference_result


@pytest.mark.parametrize(
    "name", ["jpeg rotated", "jpeg cmyk", "webp lossy", "dicom ybr", "dicom jpeg tagged rgb"]
)
def test_analyze_gives_similar_result_for_lossy_encoding(name, reference_result):
    assert_results_similar(analyze(LOSSY_ENCODERS[name](IMAGE)), reference_result)


@pytest.mark.parametrize("background_level", [0, 128, 255])
def test_analyze_tolerates_asymmetric_border_and_burned_in_text(background_level, reference_result):
    filled_image = np.where(IMAGE.max(axis=2, keepdims=True) < 12, background_level, IMAGE).astype(np.uint8)
    padded_image = Image.fromarray(
        np.pad(filled_image, ((30, 200), (500, 90), (0, 0)), constant_values=background_level)
    )
    ImageDraw.Draw(padded_image).text(
        (510, 40), "ID 0042  OS\n2024-03-05", fill="black" if background_level else "white", font_size=30
    )
    assert_results_similar(analyze(encode_image(padded_image, "BMP")), reference_result, offset_px=(500, 30))


def test_analyze_uses_header_eye_and_scale_for_greyscale_image():
    greyscale_image = np.ascontiguousarray(IMAGE[..., 1])
    expected = analyze(
        GREYSCALE_ENCODERS["png 16"](greyscale_image), eye="left", modality="slo", microns_per_pixel=12
    )
    inverted_dicom = encode_dicom(
        255 - greyscale_image, "MONOCHROME1", ImageLaterality="L", PixelSpacing=[0.012, 0.012]
    )
    assert expected.status == "analysed"
    for source, content in {
        "dicom": inverted_dicom,
        "vol": encode_vol(greyscale_image, eye=b"OS", spacing_mm=0.012),
    }.items():
        result = analyze(content, modality="slo")
        assert (result.eye, result.scale.source, result.biomarkers) == ("left", source, expected.biomarkers)
