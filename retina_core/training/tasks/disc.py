"""Training of the network that segments the optic disc and cup in a crop around them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from torch import Tensor, nn

from retina_core.anatomy.disc import CROP_SIZE, DISC_CROP_FRACTION
from retina_core.anatomy.localization import normalize_exposure
from retina_core.datasets.manifest import Sample
from retina_core.models.card import ModelDescription
from retina_core.training import transforms
from retina_core.training.losses import compute_masked_cross_entropy
from retina_core.training.networks.resnet import DECODER_CHANNELS, PretrainedUNet
from retina_core.training.tasks.base import TrainingTask, compute_sampling_probabilities
from retina_core.utils.typing import Array

# The loss weight of a disc that is annotated as a circle; a mask has weight 1.
CIRCLE_LABEL_WEIGHT = 0.4


class DiscNetwork(nn.Module):
    """A pretrained U-Net with disc and cup outputs."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = PretrainedUNet()
        self.head = nn.Conv2d(DECODER_CHANNELS[0], 2, 1)

    def forward(self, crop: Tensor) -> tuple[Tensor]:
        """Return the disc and cup logits at the resolution of `crop`."""
        feature_map, _ = self.trunk(crop)
        return (nn.functional.interpolate(2 * self.head(feature_map), scale_factor=4, mode="bilinear"),)


@dataclass(frozen=True)
class _DiscImage:
    """An image and its labels on the working grid."""

    pixels: Array
    labels: Array  # uint8 channels: disc, cup
    disc_weight: float
    has_cup: bool
    centre: Array
    diameter: float


class DiscTask(TrainingTask):
    """Trains `DiscNetwork` on crops around the labelled discs."""

    description = ModelDescription(
        purpose="Outlines the optic disc and its cup.",
        inputs={"crop": f"(1, 3, {CROP_SIZE}, {CROP_SIZE}) colours around the disc, over their mean"},
        outputs={"outlines": "logits of disc and of cup"},
        limits="Cups were learned from one set, mostly of glaucoma, and tend to be drawn large in healthy "
        "eyes. Discs on SLO come from rough, model-labelled circles. "
        "Atrophy can be taken for disc. Starts from ImageNet weights.",
    )
    learning_rate = 1e-3
    batch_size = 16
    input_shape = (1, 3, CROP_SIZE, CROP_SIZE)

    def __init__(self, samples: Sequence[Sample], models_directory: Path) -> None:
        self.network = DiscNetwork()
        self.images = [_prepare_image(sample) for sample in samples]
        weights = [2.5 if image.has_cup else 1 for image in self.images]
        self.probabilities = compute_sampling_probabilities(samples, weights)

    @staticmethod
    def has_labels(sample: Sample) -> bool:
        """Return whether `sample` has a disc mask or a disc circle."""
        return sample.has_mask("disc") or len(sample.get_disc_circles()) > 0

    def sample_example(self, rng: np.random.Generator) -> dict[str, Array]:
        """Return an augmented crop, its disc and cup targets, and their loss weights."""
        image = self.images[rng.choice(len(self.images), p=self.probabilities)]
        # Inference has two passes, and only the second has an estimate of the disc's diameter.
        max_scale_error = float(rng.choice([1.25, 1.9]))
        scale_error = transforms.sample_log_uniform(rng, 1 / max_scale_error, max_scale_error)
        zoom = DISC_CROP_FRACTION * CROP_SIZE / image.diameter * scale_error
        centre = image.centre + rng.normal(0, 0.07 * image.diameter, 2)
        max_angle = np.pi if rng.random() < 0.3 else 0.3
        matrix = transforms.sample_affine_matrix(rng, centre, CROP_SIZE, zoom, max_angle)
        crop = transforms.warp_image(image.pixels, matrix, CROP_SIZE)
        masks: Array = transforms.warp_image(image.labels, matrix, CROP_SIZE) / 255
        if image.has_cup and rng.random() < 0.5:
            disc_centre = transforms.transform_points(image.centre, matrix)
            map_x, map_y = _compute_pinch_map(disc_centre, zoom * image.diameter / 2, rng.uniform(0.3, 3))
            crop, masks = (cv2.remap(array, map_x, map_y, cv2.INTER_LINEAR) for array in (crop, masks))
        if rng.random() < 0.12:
            crop = transforms.simulate_red_free(rng, crop)
        if rng.random() < 0.25:  # an overexposed disc
            crop = np.minimum(crop * np.float32(rng.uniform(1, 1.8)), 255)
        if rng.random() < 0.15:  # a disc at the edge of the field of view
            crop[:, : int(rng.uniform(0.1, 0.45) * CROP_SIZE)] = 0
        return {
            "input": normalize_exposure(transforms.augment_colours(rng, crop, tint=0.18)),
            "masks": masks,
            "weights": np.array([[[image.disc_weight, image.has_cup]]], float),
        }

    def compute_loss(self, outputs: Sequence[Tensor], batch: dict[str, Tensor]) -> Tensor:
        """Return the weighted cross-entropy of the disc and cup logits."""
        return compute_masked_cross_entropy(outputs[0], batch["masks"], batch["weights"])


def _compute_pinch_map(centre: Array, radius: float, strength: float) -> Array:
    """Return the (2, H, W) source coordinates of a warp that shrinks the cup and fixes the disc's margin.

    Most labelled cups are glaucomatous. Without this augmentation, the model overestimates every cup.
    """
    offsets = np.indices((CROP_SIZE, CROP_SIZE))[::-1] - centre[:, None, None]
    relative_radius = np.minimum(np.hypot(*offsets) / radius, 1)
    source_offsets = offsets * (1 + strength) / (1 + strength * relative_radius)
    return np.asarray(centre[:, None, None] + source_offsets, np.float32)


def _prepare_image(sample: Sample) -> _DiscImage:
    grid_image = sample.load_grid_image()
    if sample.has_mask("disc"):
        disc_mask, disc_weight = sample.load_mask("disc"), 1.0
    else:
        disc_mask, disc_weight = ~sample.get_labelled_mask(grid_image.grid.input_shape), CIRCLE_LABEL_WEIGHT
    cup_mask = sample.load_mask("cup") if sample.has_mask("cup") else np.zeros_like(disc_mask)
    labels = grid_image.grid.image_from_input(np.dstack([disc_mask, cup_mask]).astype(np.uint8) * 255)
    rows, columns = np.nonzero(labels[..., 0] > 127)
    return _DiscImage(
        pixels=cv2.GaussianBlur(grid_image.pixels, (0, 0), 0.7),
        labels=labels,
        disc_weight=disc_weight,
        has_cup=sample.has_mask("cup"),
        centre=np.array([columns.mean(), rows.mean()]),
        diameter=2 * np.sqrt(len(rows) / np.pi),
    )
