"""Fixtures of the training tests."""

import pytest
import timm

from retina_core.training import batches


@pytest.fixture(autouse=True)
def use_one_calibration_batch(monkeypatch):
    monkeypatch.setattr(batches, "CALIBRATION_BATCH_COUNT", 1)


@pytest.fixture
def skip_pretrained_weights(monkeypatch):
    create_model = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, **options: create_model(name, **options | {"pretrained": False})
    )
