"""The interfaces between a model and the training loop."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from retina_core.datasets.manifest import Sample
from retina_core.models.card import MetricIntervals, ModelCard, ModelDescription
from retina_core.utils.typing import Array


class Estimator(ABC):
    """A network and its training data. The network returns one tensor for each output of `description`.

    An estimator that is not a `TrainingTask` is fitted by its constructor.
    """

    description: ModelDescription
    # The input shape of the exported model; None marks a dynamic dimension.
    input_shape: tuple[int | None, ...]
    # The default fraction of patients that is held out.
    validation_fraction: ClassVar[float] = 0

    network: nn.Module

    @abstractmethod
    def __init__(self, samples: Sequence[Sample], models_directory: Path, /) -> None:
        """Prepare `samples`. Models in `models_directory` replace the bundled ones as earlier stages."""

    @staticmethod
    @abstractmethod
    def has_labels(sample: Sample, /) -> bool:
        """Return whether `sample` has labels for this model."""

    def check_validation_samples(self, samples: Sequence[Sample], /) -> None:  # noqa: B027
        """Raise `InputError` before training if `validate` would fail on `samples`."""

    def select_training_samples(self, samples: Sequence[Sample], /) -> Sequence[Sample]:
        """Return the subset of `samples` that was used, which the card counts."""
        return samples

    def get_settings(self, network: nn.Module, /) -> dict[str, float]:
        """Return the card's settings that depend only on the training samples."""
        return {}

    def validate(
        self, network: nn.Module, samples: Sequence[Sample], /
    ) -> tuple[dict[str, float], MetricIntervals]:
        """Return the settings fitted on the validation `samples`, and the metrics measured on them."""
        return {}, {}


class TrainingTask(Estimator):
    """An estimator that is fitted by gradient descent."""

    learning_rate: ClassVar[float]
    batch_size: ClassVar[int]
    # Muon converges in fewer steps than AdamW on networks with few, dense convolutions.
    use_muon: bool = True
    max_gradient_norm: ClassVar[float | None] = None
    # Export with 8-bit convolutions. Landmarks and outlines lose too much accuracy for the time saved.
    quantize: bool = False

    @abstractmethod
    def sample_example(self, rng: np.random.Generator, /) -> dict[str, Array]:
        """Return one augmented example: the network's input under "input", and its targets."""

    @abstractmethod
    def compute_loss(self, outputs: Sequence[Tensor], batch: dict[str, Tensor], /) -> Tensor:
        """Return the scalar loss of the network's `outputs` for `batch`."""

    def import_output_layer(self, card: ModelCard, weights: dict[str, Tensor], /) -> None:
        """Initialize an output layer whose shape can differ from that of the `--start` model."""

    def get_stateful_modules(self) -> list[nn.Module]:
        """Return the modules, other than the network, whose state belongs in a checkpoint."""
        return []


def get_device() -> torch.device:
    """Return the CUDA device if there is one, otherwise the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@torch.no_grad()
def predict_image(network: nn.Module, image: Array) -> list[Array]:
    """Return every output of `network` for one (H, W, C) image."""
    batch = torch.from_numpy(image).to(next(network.parameters()).device).float().permute(2, 0, 1)[None]
    return [output[0].cpu().numpy() for output in network(batch)]


def compute_sampling_probabilities(
    samples: Sequence[Sample], sample_weights: Sequence[float] | None = None
) -> Array:
    """Return sampling probabilities that weight each set by the square root of its size."""
    set_sizes = Counter(sample.set_name for sample in samples)
    weights = np.array([set_sizes[sample.set_name] ** -0.5 for sample in samples]) * (sample_weights or 1.0)
    return np.asarray(weights / weights.sum())
