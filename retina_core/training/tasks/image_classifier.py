"""The examples and the loss that the image-level classifiers share."""

import tempfile
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from retina_core.datasets.manifest import Sample
from retina_core.disease.classifier import average_views
from retina_core.imaging.grid import resize_square
from retina_core.models.card import ModelCard
from retina_core.training import camera_simulation
from retina_core.training.losses import compute_masked_cross_entropy
from retina_core.training.networks import classifier
from retina_core.training.tasks.base import TrainingTask, get_device, predict_image
from retina_core.training.transforms import sample_log_uniform
from retina_core.utils.typing import Array

COMPACT_INPUT_SIZE = 512
BACKBONE_INPUT_SIZE = 640
THESIS_INPUT_SIZE = 898
INPUT_DESCRIPTION = {"pixels": "(1, 3, size, size) RGB from 0 to 255 on the working grid, black outside"}
LABEL_SMOOTHING = 0.01
UNWARPED_PROBABILITY = 0.3
ANNOTATION_PROBABILITY = 0.06
POOR_QUALITY_PROBABILITY = 0.03

type Labels = dict[str, float | None]


class ImageClassifierTask(TrainingTask):
    """A classifier of complete images, trained on labels that may each be missing."""

    learning_rate = 5e-4
    batch_size = 12
    validation_fraction = 0.15
    max_gradient_norm = 2.0

    # The weight of each class in the loss, in the order of the network's outputs.
    class_weights: ClassVar[dict[str, float]]

    def __init__(
        self, samples: Sequence[Sample], models_directory: Path, architecture: str, backbone: str | None
    ) -> None:
        self.samples = samples
        self.labels = [self.get_labels(sample) for sample in samples]
        self.description = self.description.model_copy(update={"backbone": backbone})
        class_count = len(self.class_weights)
        self.classifier: classifier.CompactClassifier | classifier.BackboneClassifier
        if backbone:
            self.classifier, self.size = (
                classifier.create_timm_classifier(backbone, class_count),
                BACKBONE_INPUT_SIZE,
            )
        elif architecture == "thesis":
            self.classifier, self.size = classifier.create_thesis_classifier(class_count), THESIS_INPUT_SIZE
        else:
            self.classifier, self.size = classifier.CompactClassifier(class_count), COMPACT_INPUT_SIZE
        # Depthwise convolutions lose accuracy in 8 bits, and are too many for Muon.
        self.quantize = self.use_muon = not backbone
        self.view_count = 1 if backbone else 2
        self.network, self.input_shape = self.classifier, (1, 3, self.size, self.size)
        self.sampling_probabilities = np.full(len(samples), 1 / len(samples))
        # Images are cached on disk on first use, since a dataset need not fit in memory.
        self.images = _create_shared_array(models_directory, (len(samples), self.size, self.size, 3))
        self.is_cached = _create_shared_array(models_directory, (len(samples),))

    @abstractmethod
    def get_labels(self, sample: Sample) -> Labels:
        """Return the target of each class, from 0 to 1, or None where it is unknown."""

    def load_image(self, sample: Sample) -> Array:
        """Return the sample's image as the network receives it."""
        return resize_square(sample.load_grid_image().pixels, self.size)

    @torch.no_grad()
    def import_output_layer(self, card: ModelCard, weights: dict[str, Tensor]) -> None:
        """Copy the output weights of each class that the model of `card` has too."""
        source_names = card.class_names or [card.name]
        layer_name = self.classifier.output_layer_name
        for name, parameter in self.classifier.get_submodule(layer_name).named_parameters(layer_name):
            if name in weights and weights[name].shape[1:] == parameter.shape[1:]:
                source = torch.unflatten(weights[name], 0, (2, len(source_names)))
                target = torch.unflatten(parameter, 0, (2, -1))
                for index, class_name in enumerate(self.class_weights):
                    if class_name in source_names:
                        target[:, index] = source[:, source_names.index(class_name)]

    def sample_example(self, rng: np.random.Generator) -> dict[str, Array]:
        """Return an augmented image with its targets and their loss weights."""
        index = rng.choice(len(self.labels), p=self.sampling_probabilities)
        if not self.is_cached[index]:
            self.images[index] = self.load_image(self.samples[index])
            self.is_cached[index] = True
        pixels, labels = _augment_geometry(rng, self.images[index]), self.labels[index]
        fov_mask = (pixels[..., 0] | pixels[..., 1] | pixels[..., 2]) > 0
        if rng.random() < POOR_QUALITY_PROBABILITY:
            pixels, labels = camera_simulation.simulate_poor_quality(rng, pixels), {"poor_quality": 1.0}
        if rng.random() < ANNOTATION_PROBABILITY:
            pixels = camera_simulation.draw_annotations(rng, pixels)
        if rng.random() < 0.85:
            pixels = camera_simulation.simulate_camera(rng, pixels)
        targets = np.array([labels.get(name) for name in self.class_weights], float)
        return {
            "input": camera_simulation.restore_border(pixels, fov_mask),
            "targets": np.nan_to_num(targets) * (1 - 2 * LABEL_SMOOTHING) + LABEL_SMOOTHING,
            "weights": np.isfinite(targets) * list(self.class_weights.values()),
        }

    def compute_loss(self, outputs: Sequence[Tensor], batch: dict[str, Tensor]) -> Tensor:
        """Return the weighted cross-entropy of the known labels."""
        return compute_masked_cross_entropy(outputs[0], batch["targets"], batch["weights"])

    def get_settings(self, network: nn.Module) -> dict[str, float]:
        """Return the input size and the number of views for inference."""
        return {"size": self.size, "views": self.view_count}

    def predict_logits(self, network: nn.Module, samples: Sequence[Sample]) -> dict[str, Array]:
        """Return the logits of `samples` for each class."""
        predict = partial(predict_image, network.to(get_device()))
        rows = [average_views(self.load_image(sample), predict, self.view_count)[0] for sample in samples]
        return dict(zip(self.class_weights, np.reshape(rows, (-1, len(self.class_weights))).T, strict=True))


def _create_shared_array(directory: Path, shape: tuple[int, ...]) -> Array:
    """Return a file-backed uint8 array of zeros, which forked processes share."""
    with tempfile.TemporaryFile(dir=directory) as file:  # the mapping outlives the file handle
        return np.memmap(file, np.uint8, "w+", shape=shape)


def _augment_geometry(rng: np.random.Generator, pixels: Array) -> Array:
    """Mirror the image, and usually also rotate, scale and shift it."""
    if rng.random() < 0.5:
        pixels = cv2.flip(pixels, 1)
    if rng.random() < UNWARPED_PROBABILITY:  # interpolation smooths noise, which inference does not
        return np.asarray(pixels if rng.random() < 0.5 else cv2.flip(pixels, 0))
    size = len(pixels)
    zoom = sample_log_uniform(rng, 0.88, 1.12)
    matrix: Array = cv2.getRotationMatrix2D((size / 2, size / 2), rng.uniform(-180, 180), zoom)
    matrix[:, 2] += rng.uniform(-0.03, 0.03, 2) * size
    return cv2.warpAffine(pixels, matrix, (size, size), flags=cv2.INTER_CUBIC)
