"""Seeded batches of training examples."""

import itertools
import multiprocessing
import os
from collections.abc import Iterator

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from retina_core.training.tasks.base import TrainingTask
from retina_core.utils.threads import get_thread_count

type Batch = dict[str, Tensor]

CALIBRATION_BATCH_COUNT = 4


class BatchDataset(Dataset[Batch]):
    """The batch of each step, which depends only on the seed, the step and the state of the task."""

    def __init__(self, task: TrainingTask, batch_size: int, seed: int) -> None:
        self.task, self.batch_size, self.seed = task, batch_size, seed

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([self.seed, step])
        examples = [self.task.sample_example(rng) for _ in range(self.batch_size)]
        # 8-bit arrays keep their dtype until they reach the device, which is a quarter of the transfer.
        return {
            key: torch.from_numpy(
                np.stack([example[key] for example in examples], dtype=_select_dtype(value.dtype))
            )
            for key, value in examples[0].items()
        }


def iterate_batches(dataset: BatchDataset, first_step: int, device: torch.device) -> Iterator[Batch]:
    """Yield the batches from `first_step` on. For a GPU, forked processes prepare them in parallel."""
    use_workers = device.type == "cuda" and "fork" in multiprocessing.get_all_start_methods()
    if use_workers:
        cv2.setNumThreads(1)  # OpenCV's thread pool does not survive a fork
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=itertools.count(first_step),
        num_workers=(get_thread_count() or os.process_cpu_count() or 1) if use_workers else 0,
        multiprocessing_context="fork" if use_workers else None,
        pin_memory=use_workers,
    )
    return (_move_batch(batch, device) for batch in loader)


def sample_calibration_inputs(task: TrainingTask) -> Tensor:
    """Return representative network inputs on the CPU, as an (N, C, H, W) tensor."""
    dataset = BatchDataset(task, task.batch_size, seed=0)
    batches = (_move_batch(dataset[step], torch.device("cpu")) for step in range(CALIBRATION_BATCH_COUNT))
    return torch.cat([batch["input"] for batch in batches])


def _select_dtype(dtype: np.dtype) -> type[np.uint8 | np.float32]:
    return np.uint8 if dtype == np.uint8 else np.float32


def _move_batch(batch: Batch, device: torch.device) -> Batch:
    """Convert to float32 on `device`. (N, H, W, C) images become channels-last (N, C, H, W) tensors."""
    moved = {key: tensor.to(device, non_blocking=True).float() for key, tensor in batch.items()}
    return {key: tensor.permute(0, 3, 1, 2) if tensor.ndim == 4 else tensor for key, tensor in moved.items()}
