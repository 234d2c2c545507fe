"""Tests of the estimators of the quality gate."""

import cv2
import pytest
import torch

from retina_core.exceptions import InputError
from retina_core.training.tasks import quality
from retina_core.training.tasks.enhancement import IS_ENHANCED, EnhancementEstimator
from tests.support.datasets import make_sample


def test_quality_estimator_separates_grades(monkeypatch, tmp_path):
    samples = [
        make_sample(image_id=str(index), quality="poor" if index % 2 else "good") for index in range(20)
    ]
    feature_count = quality.QualityEstimator.input_shape[1]
    monkeypatch.setattr(
        quality,
        "extract_features",
        lambda sample, _: [int(sample.image_id) + 100 * (sample.quality == "good")] * feature_count,
    )
    estimator = quality.QualityEstimator(samples, tmp_path)
    settings, metrics = estimator.validate(estimator.network, [])
    (logits,) = estimator.network(torch.tensor(estimator.features, dtype=torch.float32))
    assert (logits[:, 0] > settings["threshold"]).tolist() == [sample.quality == "poor" for sample in samples]
    assert metrics["AUC"][0] == 1


def test_quality_estimator_requires_poor_images(tmp_path):
    with pytest.raises(InputError, match="quality is poor"):
        quality.QualityEstimator([make_sample(quality="good")], tmp_path)


def test_enhancement_estimator_exports_fitted_classifier(fundus_image, tmp_path):
    cv2.imwrite(tmp_path / "eye.png", fundus_image[::2, ::2, ::-1])
    samples = [make_sample(image_id=str(index), path=tmp_path / "eye.png") for index in range(5)]
    estimator = EnhancementEstimator(samples, tmp_path)
    (logits,) = estimator.network(torch.from_numpy(estimator.features))
    assert (logits[..., 0] > 0).tolist() == [IS_ENHANCED.tolist()] * len(samples)
    assert estimator.validate(estimator.network, [])[1]["enhanced images flagged"][0] == 1
