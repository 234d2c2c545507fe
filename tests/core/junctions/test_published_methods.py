"""Tests common to the published junction detectors, with their bundled models."""

import subprocess
import sys

import cv2
import numpy as np
import pytest
import skimage.data

import retina_core
from retina_core.geometry.matching import match_points
from retina_core.imaging.grid import GRID_SIZE, GridImage
from retina_core.junctions.bicros import find_bicros
from retina_core.junctions.regression import find_by_regression
from retina_core.lifting.resampling import SIZE_RANGE, ResampledImage
from retina_core.models.registry import load_model
from retina_core.options import Options
from retina_screening.config import Settings
from tests.support.images import encode_png
from tests.support.synthetic_fundus import SIZE, draw_synthetic_fundus, resample_pixels

DETECTORS = {
    "bicros": lambda resampled, vessel_probability: find_bicros(
        resampled, load_model("bicros"), vessel_probability
    ),
    "bicros-os": lambda resampled, vessel_probability: find_bicros(resampled, load_model("bicros")),
    "regression": lambda resampled, vessel_probability: find_by_regression(
        resampled, load_model("regression"), vessel_probability
    ),
}


@pytest.fixture(scope="module")
def fundus():
    return draw_synthetic_fundus()


@pytest.mark.parametrize("method", DETECTORS)
@pytest.mark.parametrize("camera", ["45° at 25 µm", "26° at 8 µm"])
def test_detectors_locate_and_classify_junctions_at_any_scale(fundus, method, camera):
    margin, zoom = (0, 1) if camera.startswith("45") else (110, 3)
    pixels, vessels = (
        cv2.resize(layer[margin : SIZE - margin, margin : SIZE - margin], None, fx=zoom, fy=zoom)
        for layer in (fundus.pixels, fundus.vessels.astype(np.float32))
    )
    grid, resampled = resample_pixels(pixels, 25 / zoom)
    detected = DETECTORS[method](resampled, grid.image_from_input(vessels))
    points = grid.points_to_input(detected.points) / zoom + margin
    is_visible = (np.abs(fundus.points - SIZE / 2) < SIZE / 2 - margin).all(axis=1)
    detected_indices, true_indices = match_points(points, fundus.points[is_visible], radius=5)
    assert 2 * len(detected_indices) / (len(points) + is_visible.sum()) > 0.85
    assert (
        np.mean(
            (detected.crossing_probability[detected_indices] > 0.5)
            == fundus.is_crossing[is_visible][true_indices]
        )
        > 0.85
    )


@pytest.mark.parametrize("microns_per_pixel", [0.1, 10, 500])
def test_detectors_find_no_junctions_in_blank_image(microns_per_pixel):
    grid_image = GridImage.from_pixels(
        draw_synthetic_fundus().pixels.any(axis=2)[..., None] * np.uint8([190, 110, 50])
    )
    resampled = ResampledImage.from_grid_image(grid_image, microns_per_pixel)
    assert SIZE_RANGE[0] <= len(resampled.image) <= SIZE_RANGE[1]
    for detect in DETECTORS.values():
        detected = detect(
            ResampledImage(0 * resampled.image, resampled.fov_mask),
            np.zeros((GRID_SIZE, GRID_SIZE), np.float32),
        )
        assert (detected.points.shape, detected.crossing_probability.shape) == ((0, 2), (0,))


@pytest.mark.parametrize(("segmenter", "junctions"), [("bimso", "regression"), ("network", "bicros")])
def test_analyze_runs_and_records_configured_methods(segmenter, junctions, monkeypatch):
    monkeypatch.setenv("RETINA_SEGMENTER", segmenter)
    monkeypatch.setenv("RETINA_JUNCTIONS", junctions)
    image_bytes = encode_png(cv2.resize(skimage.data.retina(), (700, 700), interpolation=cv2.INTER_AREA))
    result = retina_core.analyze(image_bytes, options=Settings().get_analysis_options())
    assert result.versions.methods.items() >= {("segmenter", segmenter), ("junctions", junctions)}
    assert result.versions.models.keys() & {"bimso", "bicros", "regression"} == {segmenter, junctions} - {
        "network"
    }
    default_result = retina_core.analyze(image_bytes, options=Options())
    method_points, default_points = (
        np.array([(junction.x, junction.y) for junction in analysis.junctions])
        for analysis in (result, default_result)
    )
    assert len(match_points(method_points, default_points, radius=10)[0]) > 0.6 * len(method_points) > 20
    assert len(match_points(method_points, default_points, radius=0.01)[0]) == 0


def test_published_methods_import_no_training_library():
    import_script = (
        "import sys, retina_core.analysis; sys.exit(bool({'torch', 'sklearn'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", import_script], check=False).returncode == 0
