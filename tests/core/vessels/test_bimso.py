"""Tests of BIMSO segmentation with the bundled model."""

import numpy as np
import pytest

from retina_core.evaluation.metrics import compute_confusion, compute_dice
from retina_core.lifting.resampling import ResampledImage
from retina_core.models.registry import load_model
from retina_core.vessels.bimso import compute_pixel_features, segment_bimso
from tests.support.synthetic_fundus import draw_synthetic_fundus, resample_pixels


@pytest.fixture(scope="module")
def fundus():
    return draw_synthetic_fundus()


def test_segment_bimso_segments_synthetic_vessels(fundus):
    grid, resampled = resample_pixels(fundus.pixels)
    detected = grid.image_to_input(segment_bimso(resampled, "colour", load_model("bimso"))) > 0.5
    assert compute_dice(compute_confusion(fundus.vessels, detected)) > 0.8


def test_compute_pixel_features_is_rotation_equivariant(fundus):
    image = resample_pixels(fundus.pixels)[1].image[200:328, 200:328]
    original_features, rotated_features = (
        compute_pixel_features(ResampledImage(variant, np.ones(variant.shape, bool)))
        for variant in (image, np.rot90(image))
    )
    assert len(original_features) == 11 * 5 + 2
    assert np.abs(np.rot90(original_features, axes=(1, 2)) - rotated_features).mean(axis=(1, 2)).max() < 0.01
