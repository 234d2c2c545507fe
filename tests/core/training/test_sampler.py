"""Tests of the importance sampler."""

import numpy as np
import pytest
import torch

from retina_core.training.sampler import ImportanceSampler


def test_sample_index_prefers_high_loss_and_keeps_gradient_unbiased():
    sampler, losses = ImportanceSampler(4), np.array([1.0, 1, 2, 16])
    sampler.record_losses(torch.arange(4), torch.tensor(losses))
    rng = np.random.default_rng(0)
    indices, weights = np.transpose([sampler.sample_index(rng) for _ in range(4000)])
    assert np.mean(indices == 3) == pytest.approx(0.8 * 16 / 20 + 0.2 / 4, abs=0.02)
    assert np.mean(weights * losses[indices.astype(int)]) == pytest.approx(losses.mean(), rel=0.02)
