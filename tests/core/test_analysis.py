"""Tests of the complete pipeline on a real fundus image."""

import json
import subprocess
import sys

import cv2
import numpy as np
import pytest
import skimage.data

import retina_core
from benchmarks import alterations
from retina_core.biomarkers.catalogue import CATALOGUE
from retina_core.exceptions import InputError
from retina_core.options import Options
from retina_core.result import Result
from retina_core.signature import is_same_eye
from tests.support.images import add_border, encode_png
from tests.support.sample_files import encode_dicom

PATTERN_BIOMARKERS = ("width", "tortuosity", "vessel_density", "fractal_dimension")


@pytest.fixture(scope="module")
def result(fundus_image):
    return retina_core.analyze(encode_png(fundus_image))


def assert_nulls_have_reasons(result):
    document = json.loads(result.model_dump_json())
    records = [
        document,
        document["biomarkers"] or {},
        *(document["bifurcations"] or []),
        *(document["trees"] or []),
    ]
    nulls = {name for record in records for name, value in record.items() if value is None}
    assert nulls - {"reason"} <= result.missing.keys()


def test_analyze_measures_fundus_image(result):
    assert (result.status, result.reason, result.modality) == ("analysed", None, "colour")
    assert (result.eye, result.field, result.region, result.scale.source) == (
        "left",
        "macula",
        "posterior_pole",
        "anatomy",
    )
    assert (result.disc.x, result.disc.y) == pytest.approx((143, 408), abs=20)
    assert (result.fovea.x, result.fovea.y) == pytest.approx((450, 450), abs=25)
    assert (result.coverage.missing_parts, result.coverage.advice, result.warnings) == ([], None, [])
    assert list(result.biomarkers) == list(CATALOGUE)
    assert 110 < result.biomarkers["crae"] < result.biomarkers["crve"] < 300
    assert 60 < result.biomarkers["bifurcation_theta_median"] < 100
    assert result.versions.models.keys() >= {"vessels", "artery_vein", "layout", "disc"}
    assert Result.model_validate_json(result.model_dump_json()) == result
    assert_nulls_have_reasons(result)


def test_analyze_reports_bifurcations_consistent_with_junctions_and_trees(result):
    vessel_types = {tree.id: tree.vessel for tree in result.trees}
    positions = {(junction.x, junction.y) for junction in result.junctions if junction.kind == "bifurcation"}
    assert len(result.bifurcations) > 30
    for bifurcation in result.bifurcations:
        assert (bifurcation.x, bifurcation.y) in positions
        assert bifurcation.vessel == vessel_types[bifurcation.tree]
        assert bifurcation.theta == pytest.approx(bifurcation.theta1 + bifurcation.theta2, abs=0.01)
        assert bifurcation.d1 >= bifurcation.d2
        assert bifurcation.d0 == pytest.approx(bifurcation.d0_px * result.scale.microns_per_pixel, rel=1e-4)


def test_analyze_flipped_image_swaps_eye_and_keeps_biomarkers(fundus_image, result):
    flipped = retina_core.analyze(encode_png(fundus_image[:, ::-1]), eye="left")
    assert (flipped.eye, flipped.inferred_eye, flipped.eye_disagrees) == ("left", "right", True)
    assert is_same_eye(flipped, result)
    assert flipped.disc.x == pytest.approx(899 - result.disc.x, abs=3)
    for name in PATTERN_BIOMARKERS:
        assert flipped.biomarkers[name] == pytest.approx(result.biomarkers[name], rel=0.03)


def test_analyze_white_border_only_translates_positions(fundus_image, result):
    translated = retina_core.analyze(encode_png(add_border(fundus_image, 255, 100, 30, 400, 250)))
    assert (translated.disc.x - 400, translated.disc.y - 100) == pytest.approx(
        (result.disc.x, result.disc.y), abs=3
    )
    for name in PATTERN_BIOMARKERS:
        assert translated.biomarkers[name] == pytest.approx(result.biomarkers[name], rel=0.02)


def test_analyze_given_scale_changes_only_lengths(fundus_image, result):
    scaled = retina_core.analyze(encode_png(fundus_image), microns_per_pixel=10)
    factor = 10 / result.scale.microns_per_pixel
    assert scaled.scale.source == "given"
    for name, biomarker in CATALOGUE.items():
        if (value := result.biomarkers[name]) is not None:
            power = {"µm": 1, "1/mm": -1}.get(biomarker.unit, 0)
            assert scaled.biomarkers[name] == pytest.approx(value * factor**power, rel=1e-4), name


@pytest.mark.parametrize(
    ("scale", "expected_text"), [(0.0071, "millimetres"), (0, "between"), (float("nan"), "between")]
)
def test_analyze_rejects_scale_out_of_range(scale, expected_text):
    with pytest.raises(InputError, match=expected_text):
        retina_core.analyze(b"", microns_per_pixel=scale)


def test_analyze_without_disc_reports_ratios_but_no_lengths(fundus_image):
    result = retina_core.analyze(encode_png(fundus_image[150:750, 270:770]))
    assert (result.status, result.disc, result.scale, result.region) == (
        "analysed",
        None,
        None,
        "whole_field",
    )
    assert result.biomarkers["crae"] is result.biomarkers["width"] is result.bifurcations[0].d0 is None
    assert "disc" in result.missing["crae"]
    assert result.biomarkers["width_px"] > 0
    assert result.biomarkers["bifurcation_lambda_median"] > 0
    assert_nulls_have_reasons(result)


def test_analyze_reports_no_fovea_outside_field(fundus_image):
    result = retina_core.analyze(encode_png(cv2.resize(fundus_image[200:620, 20:330], None, fx=2, fy=2)))
    assert result.disc is not None
    assert result.fovea is None


def test_analyze_classifies_green_channel_as_red_free(fundus_image):
    result = retina_core.analyze(encode_png(fundus_image[..., 1]))
    assert (result.status, result.modality, result.eye) == ("analysed", "grey", "left")


def test_analyze_inverted_image_keeps_eye_and_signature(fundus_image, result):
    inverted = retina_core.analyze(encode_png(alterations.rotate_180(fundus_image)))
    assert inverted.eye == "left"
    assert "upside down" in inverted.warnings[0]
    assert is_same_eye(inverted, result)


@pytest.mark.parametrize(
    ("alter", "expected_part"),
    [
        (alterations.add_eyelid_shadow, "superior_arcade"),
        (lambda pixels: pixels * (np.arange(900) > 300)[:, None, None], "superior_arcade"),
        (alterations.add_local_blur, "superior_arcade"),
        (alterations.add_local_glare, "inferior_arcade"),
    ],
    ids=["eyelid", "black eyelid", "blur", "glare"],
)
def test_analyze_names_hidden_part(fundus_image, alter, expected_part):
    coverage = retina_core.analyze(encode_png(alter(fundus_image))).coverage
    assert coverage.missing_parts == [expected_part]
    assert coverage.readable_fraction < 0.8
    assert "arcade" in coverage.advice


def test_analyze_excludes_timestamp(fundus_image, result):
    actual = retina_core.analyze(encode_png(alterations.add_timestamp(fundus_image)))
    assert not actual.exudates.present
    assert actual.exudates.score == pytest.approx(result.exudates.score, abs=0.05)


def test_analyze_stretched_image_keeps_calibres(fundus_image, result):
    stretched = retina_core.analyze(encode_png(alterations.stretch_horizontally(fundus_image)))
    for name in ("crae", "crve", "width"):
        assert stretched.biomarkers[name] == pytest.approx(result.biomarkers[name], rel=0.06)


def test_analyze_ignores_file_scale_that_anatomy_rules_out(fundus_image, result):
    actual = retina_core.analyze(encode_dicom(fundus_image, PixelSpacing=[0.03, 0.03]))
    assert actual.scale == result.scale
    assert "30 µm per pixel was ignored" in actual.warnings[0]


def add_shadow(fundus_image):
    return fundus_image * np.clip((np.arange(900) - 560) / 60, 0.02, 1)[:, None, None]


def add_glare(fundus_image):
    y, x = np.ogrid[:900, :900]
    return fundus_image + 500 * np.exp(-((x - 450) ** 2 + (y - 420) ** 2) / (2 * 200**2))[..., None] * (
        fundus_image[..., :1] > 20
    )


def add_haze(fundus_image):
    haze_colour = np.array([190, 150, 120]) * (fundus_image[..., :1] > 20)
    return (
        0.05 * fundus_image + 0.95 * haze_colour + np.random.default_rng(0).normal(0, 1.5, fundus_image.shape)
    )


@pytest.mark.parametrize(
    ("degrade", "expected_text"),
    [
        (lambda pixels: pixels * 0.07, "dark"),
        (lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 8), "blurred"),
        (lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 5), "blurred"),
        (add_haze, "hazy"),
        (add_glare, "Glare"),
        (alterations.enhance_contrast, "enhanced"),
        (add_shadow, "dark|hidden"),
        (lambda pixels: pixels * (np.arange(900) < 450)[:, None, None], "hidden"),
    ],
)
def test_analyze_marks_degraded_image_ungradable_with_advice(fundus_image, degrade, expected_text):
    result = retina_core.analyze(encode_png(degrade(fundus_image)))
    assert result.status == "ungradable"
    assert any(text in result.reason for text in expected_text.split("|"))
    assert result.quality < 0.5
    assert result.biomarkers is result.junctions is None
    assert_nulls_have_reasons(result)


def test_analyze_measures_ungradable_image_on_request(fundus_image):
    result = retina_core.analyze(encode_png(fundus_image * 0.07), options=Options(measure_ungradable=True))
    assert result.status == "ungradable"
    assert result.biomarkers["vessel_density"] > 0


@pytest.mark.parametrize("gains", [(0.35, 0.35, 0.35), (1.4, 0.6, 0.3)], ids=["pigmented", "very red"])
def test_analyze_accepts_colour_cast(fundus_image, gains):
    assert retina_core.analyze(encode_png(fundus_image * np.array(gains))).status == "analysed"


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        # None of these images is in the training set of the `layout` model.
        (encode_png(cv2.resize(skimage.data.page(), (1100, 550))), "no retina"),
        (encode_png(skimage.data.hubble_deep_field()), "no retina"),
        (encode_png(skimage.data.logo()[..., :3]), "no retina"),
        (encode_png(np.zeros((600, 800, 3))), "blank"),
        (encode_png(np.full((600, 800, 3), 255)), "blank"),
        (encode_png(skimage.data.retina()[::4, ::4]), "thumbnail"),
        (
            encode_png(
                add_border(np.ascontiguousarray(skimage.data.retina()[::6, ::6]), 0, 200, 200, 300, 300)
            ),
            "thumbnail",
        ),
        (b"not an image", "image"),
    ],
    ids=["page", "sky", "logo", "black", "white", "thumbnail", "bordered thumbnail", "text"],
)
def test_analyze_rejects_non_retinal_input(content, expected_text):
    result = retina_core.analyze(content)
    assert result.status == "rejected"
    assert expected_text in result.reason
    assert_nulls_have_reasons(result)


def test_analyze_rejects_widefield_modality(fundus_image):
    result = retina_core.analyze(encode_png(fundus_image), modality="widefield")
    assert (result.status, result.modality) == ("rejected", "widefield")


def test_analyze_is_reproducible_in_subprocess_without_torch(fundus_image, result, tmp_path):
    (tmp_path / "eye.png").write_bytes(encode_png(fundus_image))
    program = (
        "import sys, retina_core; result = retina_core.analyze(sys.argv[1]); "
        "assert 'torch' not in sys.modules"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", f"{program}; print(result.model_dump_json())", tmp_path / "eye.png"]
    )
    assert Result.model_validate_json(output).biomarkers == pytest.approx(
        result.biomarkers, rel=1e-3, abs=1e-3
    )


def test_result_is_immutable(result):
    with pytest.raises(ValueError, match="frozen"):
        result.status = "rejected"


def test_package_exports_api_without_importing_numpy():
    program = (
        "import sys, retina_core; "
        "assert retina_core.options.Options is retina_core.Options; "
        "assert issubclass(retina_core.ModelLoadError, retina_core.RetinaError); "
        "assert 'status' in retina_core.Result.model_fields; "
        "assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
