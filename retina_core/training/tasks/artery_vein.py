"""Training of the network that classifies vessel pixels as artery or vein."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import isqrt
from pathlib import Path

import cv2
import numpy as np
from torch import Tensor, nn

from retina_core.analysis import examine
from retina_core.datasets.manifest import Sample
from retina_core.exceptions import InputError
from retina_core.imaging.grid import GridImage, resize_square
from retina_core.models.card import ModelDescription
from retina_core.models.registry import load_model
from retina_core.options import Options
from retina_core.training import transforms
from retina_core.training.losses import compute_masked_cross_entropy
from retina_core.training.networks.unet import UNet
from retina_core.training.tasks.base import TrainingTask, compute_sampling_probabilities
from retina_core.utils.typing import Array
from retina_core.vessels.artery_vein import AV_SIZE, build_artery_vein_input
from retina_core.vessels.segmentation import predict_vessel_maps

CROP_SIZE = 320
PSEUDO_LABEL_SAMPLING_WEIGHT = 0.3
MIN_PSEUDO_LABEL_QUALITY = 0.8
# The teacher's errors are concentrated in shorter trees.
MIN_PSEUDO_LABEL_TREE_PX = 300


class ArteryVeinNetwork(nn.Module):
    """A five-level U-Net with one full-resolution output."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = UNet(4, (32, 48, 64, 96, 128), (1, 2, 2, 2, 2), decoder_depth=2)
        self.head = nn.Conv2d(32, 4, 1)

    def forward(self, image: Tensor) -> tuple[Tensor]:
        """Return the artery logits."""
        return (nn.functional.pixel_shuffle(self.head(self.trunk(image)), 2),)


@dataclass(frozen=True)
class _ArteryVeinImage:
    network_input: Array
    labels: Array  # uint8 channels: artery, vein


class ArteryVeinTask(TrainingTask):
    """Trains `ArteryVeinNetwork`. An earlier model in `models_directory` pseudo-labels further images."""

    description = ModelDescription(
        purpose="Classifies vessels as artery or vein, on colour and SLO images.",
        inputs={"picture": f"(1, 4, {AV_SIZE}, {AV_SIZE}) local contrast and the vessel probability"},
        outputs={"artery": "logit that a vessel here is an artery"},
        limits="Least accurate on thin vessels and inside the disc. Sets without artery and vein labels, "
        "false-colour SLO among them, were model-labelled by an earlier round of this model.",
    )
    learning_rate = 3e-3
    batch_size = 4
    input_shape = (1, 4, None, None)
    quantize = True

    def __init__(self, samples: Sequence[Sample], models_directory: Path) -> None:
        self.network = ArteryVeinNetwork()
        images = {
            sample: _prepare_labelled_image(sample, models_directory)
            for sample in samples
            if sample.has_mask("av")
        }
        if (models_directory / "artery_vein.onnx").exists():
            for sample in _subsample_unlabelled(samples):
                if image := _prepare_pseudo_labelled_image(sample, models_directory):
                    images[sample] = image
        if not images:
            raise InputError("No training image has the artery and vein labels that this model learns from.")
        self.samples, self.images = list(images), list(images.values())
        weights = [1 if sample.has_mask("av") else PSEUDO_LABEL_SAMPLING_WEIGHT for sample in self.samples]
        self.probabilities = compute_sampling_probabilities(self.samples, weights)

    @staticmethod
    def has_labels(sample: Sample) -> bool:
        """Return whether `sample` has an artery/vein mask or can be pseudo-labelled."""
        return sample.has_mask("av") or sample.modality in ("colour", "slo")

    def select_training_samples(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        """Return the labelled and the pseudo-labelled samples."""
        return self.samples

    def sample_example(self, rng: np.random.Generator) -> dict[str, Array]:
        """Return an augmented crop, its artery target and the loss weights."""
        image = self.images[rng.choice(len(self.images), p=self.probabilities)]
        centre = AV_SIZE * rng.uniform(0.27, 0.73, 2)
        zoom = transforms.sample_log_uniform(rng, 0.75, 1.3)
        matrix = transforms.sample_affine_matrix(rng, centre, CROP_SIZE, zoom)
        crop = transforms.warp_image(image.network_input, matrix, CROP_SIZE)
        crop[..., :3] = transforms.augment_contrast(rng, crop[..., :3])
        artery, vein = np.split(transforms.warp_image(image.labels, matrix, CROP_SIZE) / 255, 2, axis=2)
        # Dividing by the local vessel density weights thin and wide vessels about equally.
        weights = np.abs(artery - vein) / (0.3 + cv2.blur(artery + vein, (9, 9))[..., None])
        return {"input": crop, "artery": artery > vein, "weights": weights}

    def compute_loss(self, outputs: Sequence[Tensor], batch: dict[str, Tensor]) -> Tensor:
        """Return the weighted cross-entropy of the artery logits."""
        return compute_masked_cross_entropy(outputs[0], batch["artery"], batch["weights"])


def _subsample_unlabelled(samples: Sequence[Sample]) -> list[Sample]:
    """Select about 2√n evenly spaced samples from the n unlabelled samples of each set."""
    samples_by_set = defaultdict(list)
    for sample in samples:
        if not sample.has_mask("av"):
            samples_by_set[sample.set_name].append(sample)
    return [
        sample
        for set_samples in samples_by_set.values()
        for sample in set_samples[:: max(1, isqrt(len(set_samples)) // 2)]
    ]


def _prepare_labelled_image(sample: Sample, models_directory: Path) -> _ArteryVeinImage:
    grid_image = sample.load_grid_image()
    vessel_probability = predict_vessel_maps(grid_image, load_model("vessels", models_directory)).vessel
    labels = np.ascontiguousarray(sample.load_grid_mask(grid_image.grid, "av")[..., ::2])
    return _prepare_image(grid_image, vessel_probability, labels)


def _prepare_pseudo_labelled_image(sample: Sample, models_directory: Path) -> _ArteryVeinImage | None:
    """Label the long trees by the analysis. Return None below `MIN_PSEUDO_LABEL_QUALITY`."""
    state = examine(sample.path.read_bytes(), options=Options(models=models_directory))
    grid_image, vasculature = state.retina, state.vasculature
    if not (grid_image and vasculature) or (state.result.quality or 0) < MIN_PSEUDO_LABEL_QUALITY:
        return None
    is_long_tree = np.array([False, *(tree.length > MIN_PSEUDO_LABEL_TREE_PX for tree in vasculature.trees)])
    confident_mask = vasculature.mask & is_long_tree[vasculature.tree_ids]
    type_masks = vasculature.get_vessel_mask("artery"), vasculature.get_vessel_mask("vein")
    labels = np.dstack([type_mask & confident_mask for type_mask in type_masks]).astype(np.uint8) * 255
    return _prepare_image(grid_image, vasculature.probability, labels)


def _prepare_image(grid_image: GridImage, vessel_probability: Array, labels: Array) -> _ArteryVeinImage:
    # Dilation preserves thin vessels in the downscaled labels, and covers the edge of the vessel mask.
    labels = resize_square(cv2.dilate(labels, np.ones((3, 3), np.uint8)), AV_SIZE)
    return _ArteryVeinImage(build_artery_vein_input(grid_image, vessel_probability), labels)
