"""The training loop."""

import torch

from retina_core.datasets.manifest import load_dataset
from retina_core.training.tasks.vessels import VesselTask
from retina_core.training.trainer import TrainingSchedule, fit_network
from tests.support.datasets import write_synthetic_dataset


def test_fit_network_is_deterministic_and_resumable(tmp_path):
    samples = load_dataset(write_synthetic_dataset(tmp_path), "train")

    def train_parameters(step_count, checkpoint_name):
        torch.manual_seed(0)
        task = VesselTask(samples, tmp_path)
        task.batch_size = 2
        schedule = TrainingSchedule(minutes=60, steps=step_count)
        network, summary = fit_network(task, schedule, tmp_path / checkpoint_name)
        assert summary["steps"] == step_count
        return torch.cat([parameter.detach().ravel() for parameter in network.parameters()])

    expected = train_parameters(4, "reference")
    assert torch.equal(train_parameters(4, "repeated"), expected)
    # The first step has the same learning rate in both schedules, so resuming after it changes nothing.
    assert not torch.equal(train_parameters(1, "resumed"), expected)
    assert torch.equal(train_parameters(4, "resumed"), expected)
