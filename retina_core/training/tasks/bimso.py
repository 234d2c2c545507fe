"""Training of the BIMSO pixel classifier."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from retina_core.datasets.manifest import Sample
from retina_core.datasets.views import SampleView
from retina_core.evaluation.metrics import compute_confusion, compute_dice
from retina_core.models.card import ModelDescription
from retina_core.training.networks.mlp import Perceptron, predict_features
from retina_core.training.tasks.base import TrainingTask, compute_sampling_probabilities
from retina_core.utils.typing import Array
from retina_core.vessels.bimso import CAMERAS, FEATURE_COUNT, compute_pixel_features, get_camera_name

HIDDEN_FEATURES = 186
PIXELS_PER_IMAGE = 120_000
PIXELS_PER_EXAMPLE = 64
# The thresholds are selected on every n-th sampled pixel.
THRESHOLD_PIXEL_STRIDE = 8


class BimsoNetwork(nn.Module):
    """A perceptron with one output for each of `CAMERAS`."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = Perceptron(FEATURE_COUNT, HIDDEN_FEATURES, 1 + len(CAMERAS))

    def forward(self, features: Tensor) -> tuple[Tensor]:
        """Return a shared logit plus each camera's offset, so a camera without training data still works."""
        logits = self.layers(features)
        return (logits[..., :1] + 0.1 * logits[..., 1:],)


class BimsoTask(TrainingTask):
    """Trains `BimsoNetwork` on a fixed random subset of each image's pixels."""

    description = ModelDescription(
        purpose="Classifies pixels as vessel from derivatives of the orientation score (BIMSO).",
        inputs={"features": f"(pixels, {FEATURE_COUNT}) features, each standardized over its image"},
        outputs={"vessel": f"logit that a pixel is vessel, for each of: {', '.join(CAMERAS)}"},
        limits="Has a small receptive field: the disc's rim and lesions can be taken for vessels.",
    )
    learning_rate = 3e-3
    batch_size = 16
    input_shape = (None, FEATURE_COUNT)

    def __init__(self, samples: Sequence[Sample], models_directory: Path) -> None:
        self.network = BimsoNetwork()
        rng = np.random.default_rng(0)
        self.tables = [
            _sample_pixels(rng, SampleView(sample, sample.load_grid_image())) for sample in samples
        ]
        self.cameras = [
            get_camera_name("slo" if sample.modality == "slo" else "colour") for sample in samples
        ]
        self.probabilities = compute_sampling_probabilities(samples)

    @staticmethod
    def has_labels(sample: Sample) -> bool:
        """Return whether `sample` has a vessel mask."""
        return sample.has_mask("vessels")

    def sample_example(self, rng: np.random.Generator) -> dict[str, Array]:
        """Return `PIXELS_PER_EXAMPLE` pixels of one image, and its one-hot camera."""
        image_index = rng.choice(len(self.tables), p=self.probabilities)
        table = self.tables[image_index]
        rows = table[rng.integers(len(table), size=PIXELS_PER_EXAMPLE)]
        camera = np.array([CAMERAS]) == self.cameras[image_index]
        return {"input": rows[:, :-1], "vessel": rows[:, -1], "camera": camera}

    def compute_loss(self, outputs: Sequence[Tensor], batch: dict[str, Tensor]) -> Tensor:
        """Return the cross-entropy of the output for each example's camera."""
        logits = (outputs[0] * batch["camera"]).sum(dim=-1)
        return nn.functional.binary_cross_entropy_with_logits(logits, batch["vessel"])

    def get_settings(self, network: nn.Module) -> dict[str, float]:
        """Return the logit threshold that maximizes Dice for each camera."""
        thresholds = np.arange(-30, 21) / 20
        settings = {}
        for camera_index, camera in enumerate(CAMERAS):
            camera_tables = [
                table
                for table, image_camera in zip(self.tables, self.cameras, strict=True)
                if image_camera == camera
            ]
            rows = np.vstack([table[::THRESHOLD_PIXEL_STRIDE] for table in camera_tables or self.tables])
            y_true, logits = rows[:, -1] > 0.5, predict_features(network, rows[:, :-1])[0][:, camera_index]
            scores = [compute_dice(compute_confusion(y_true, logits > threshold)) for threshold in thresholds]
            settings[f"threshold_{camera}"] = float(thresholds[np.argmax(scores)])
        return settings


def _sample_pixels(rng: np.random.Generator, view: SampleView) -> Array:
    """Return a row for each of up to `PIXELS_PER_IMAGE` pixels: its features, then its vessel coverage."""
    indices = rng.permutation(np.flatnonzero(view.resampled.fov_mask & view.labelled_mask))[:PIXELS_PER_IMAGE]
    features = compute_pixel_features(view.resampled).reshape(FEATURE_COUNT, -1).take(indices, axis=1)
    coverage = view.compute_coverage(view.sample.load_mask("vessels")).take(indices).clip(0, 1)
    return np.ascontiguousarray(np.vstack([features, coverage]).T, np.float16)
