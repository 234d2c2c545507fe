"""Segmentation metrics on constructed masks."""

import numpy as np
import pytest

from retina_core.datasets.manifest import PointAnnotation
from retina_core.evaluation.mask_metrics import score_masks
from retina_core.evaluation.pooling import pool_metrics
from tests.support.datasets import make_sample, write_mask


def make_masked_sample(directory, mask_name, mask, **fields):
    return make_sample(mask_paths={mask_name: write_mask(directory / "mask.png", mask)}, **fields)


def test_score_masks_pools_pixels_and_counts_missing_mask_as_empty(tmp_path):
    mask = np.eye(4, dtype=bool)
    sample = make_masked_sample(tmp_path, "vessels", mask)
    partial_metrics = [*score_masks(sample, {"vessels": mask}, (4, 4)), *score_masks(sample, {}, (4, 4))]
    assert pool_metrics(partial_metrics) == pytest.approx({"vessels_dice": 2 / 3})


def test_score_masks_ignores_disc_circle(tmp_path):
    mask = np.array([[0, 0, 1, 1]], bool)
    sample = make_masked_sample(
        tmp_path, "vessels", mask, annotations=[PointAnnotation("disc", 0, 0, radius=1)]
    )
    assert pool_metrics(score_masks(sample, {"vessels": np.ones((1, 4))}, (1, 4))) == {"vessels_dice": 1}


def test_score_masks_averages_artery_and_vein_dice(tmp_path):
    artery, unknown, vein = np.eye(3, dtype=bool)
    sample = make_masked_sample(tmp_path, "av", np.array([[artery, artery, artery, vein, unknown]]))
    predicted_masks = {"av": np.array([[artery, artery, vein, vein, artery]])}
    assert pool_metrics(score_masks(sample, predicted_masks, (1, 5))) == pytest.approx(
        {"artery_dice": 4 / 5, "vein_dice": 2 / 3, "av_dice": (4 / 5 + 2 / 3) / 2, "av_accuracy": 3 / 4}
    )


def test_score_masks_counts_entire_exudate_above_overlap_threshold(tmp_path):
    y_true = np.array([[1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 0, 0]], bool)
    y_pred = np.array([[1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1]], bool)
    sample = make_masked_sample(tmp_path, "exudates", y_true)
    # The first exudate (1/4 covered) gives 4 true positives; the second (1/5) gives 1, and 4 false negatives.
    assert pool_metrics(score_masks(sample, {"exudates": y_pred}, y_true.shape)) == pytest.approx(
        {"exudates_dice": 4 / 12, "exudate_f1": 10 / 15}
    )
