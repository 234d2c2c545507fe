"""Training of the network that classifies an image, and locates its disc and fovea."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from retina_core.anatomy.localization import (
    IMAGE_CLASSES,
    LOCALIZATION_SIZE,
    MAP_SIZE,
    ImageClass,
    localize_landmarks,
    normalize_exposure,
)
from retina_core.datasets.manifest import Sample
from retina_core.imaging.grid import GRID_SIZE, rescale_points, resize_square
from retina_core.models.card import ModelDescription
from retina_core.models.registry import Model, load_model
from retina_core.options import Eye
from retina_core.training import synthetic_negatives, transforms
from retina_core.training.losses import compute_masked_cross_entropy, compute_weighted_mean
from retina_core.training.networks.resnet import DECODER_CHANNELS, PretrainedUNet
from retina_core.training.tasks.base import TrainingTask, compute_sampling_probabilities
from retina_core.utils.typing import Array

CACHED_IMAGE_SIZE = 320
MIN_PSEUDO_LABEL_PROBABILITY = 0.9
OUT_OF_VIEW_COORDINATE = -99.0


class LayoutNetwork(nn.Module):
    """A pretrained U-Net with a heatmap head and an image-level head."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = PretrainedUNet()
        self.landmarks = nn.Conv2d(DECODER_CHANNELS[0], 2, 1)
        # The image-level head. `--start` matches its weights by this name in layout.onnx.
        self.whole = nn.Linear(DECODER_CHANNELS[-1], 3 + len(IMAGE_CLASSES))

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """Return the logits of the landmark positions, their absence, the right eye and the image class."""
        feature_map, pooled_features = self.trunk(image)
        image_logits = 3 * self.whole(pooled_features)
        absent, right_eye, image_class = image_logits.split([2, 1, len(IMAGE_CLASSES)], dim=1)
        # Absence shares a softmax with all heatmap cells, so its offset is about their combined logit.
        return 3 * self.landmarks(feature_map), absent + 7, right_eye, image_class


@dataclass(frozen=True)
class _LayoutImage:
    pixels: Array
    landmarks: Array  # (2, 2) x and y of the disc and the fovea; NaN where unlabelled
    image_class: ImageClass
    eye: Eye | None


class LayoutTask(TrainingTask):
    """Trains `LayoutNetwork`. An earlier model in `models_directory` pseudo-labels missing landmarks."""

    description = ModelDescription(
        purpose="Classifies an image as colour, SLO, red-free, wide-field or non-retinal; locates the disc "
        "and the fovea; and predicts the eye.",
        inputs={"picture": "(1, 3, 256, 256) the working grid's colours over their mean"},
        outputs={
            "landmarks": "logits of the disc's and the fovea's position, 64 by 64",
            "absent": "logit of each being out of view, in one softmax with its map",
            "right_eye": "logit of a right eye",
            "kind": f"logits of {', '.join(IMAGE_CLASSES)}",
        },
        limits="Red-free images, most wide-field images and all non-retinal images were simulated. "
        "Most discs and foveas, and every fovea on SLO, are model-labelled by an earlier round of this "
        "model. Starts from ImageNet weights.",
    )
    learning_rate = 1e-3
    batch_size = 16
    input_shape = (1, 3, LOCALIZATION_SIZE, LOCALIZATION_SIZE)

    def __init__(self, samples: Sequence[Sample], models_directory: Path) -> None:
        self.network = LayoutNetwork()
        teacher = (
            load_model("layout", models_directory) if (models_directory / "layout.onnx").exists() else None
        )
        self.images = [_prepare_image(sample, teacher) for sample in samples]
        weights = [2 if np.isfinite(image.landmarks[1, 0]) else 1 for image in self.images]
        self.probabilities = compute_sampling_probabilities(samples, weights)

    @staticmethod
    def has_labels(sample: Sample) -> bool:
        """Return whether `sample` has a modality."""
        return sample.modality is not None

    def sample_example(self, rng: np.random.Generator) -> dict[str, Array]:
        """Return an augmented training image or a synthetic non-retinal image, with its targets."""
        if rng.random() < 0.09:
            pixels = synthetic_negatives.generate_non_retinal_image(rng, LOCALIZATION_SIZE)
            pixels *= _sample_aperture(rng, circular_probability=0.25)
            image = _LayoutImage(pixels, np.full((2, 2), OUT_OF_VIEW_COORDINATE), "not_retina", None)
        else:
            image = _augment_image(rng, self.images[rng.choice(len(self.images), p=self.probabilities)])
        is_grey = np.allclose(image.pixels[::8, ::8, 0], image.pixels[::8, ::8, 1], atol=1)
        tint = 0.02 * (rng.random() < 0.2) if is_grey else 0.2
        return {
            "input": normalize_exposure(transforms.augment_colours(rng, image.pixels, tint)),
            "positions": _encode_landmarks(image),
            "right_eye": np.array([image.eye == "right"]),
            "has_eye": np.array([image.eye is not None]),
            "image_class": np.array([image_class == image.image_class for image_class in IMAGE_CLASSES]),
        }

    def compute_loss(self, outputs: Sequence[Tensor], batch: dict[str, Tensor]) -> Tensor:
        """Return the sum of the cross-entropies of the landmarks, the eye and the image class."""
        heatmaps, absent, right_eye, image_class = outputs
        log_probabilities = torch.cat([heatmaps.flatten(2), absent[..., None]], dim=2).log_softmax(dim=2)
        landmark_losses = -(log_probabilities * batch["positions"]).sum(dim=2)
        return (
            compute_weighted_mean(landmark_losses, batch["positions"].sum(dim=2))
            + compute_masked_cross_entropy(right_eye, batch["right_eye"], batch["has_eye"])
            + nn.functional.cross_entropy(image_class, batch["image_class"], label_smoothing=0.01)
        )


def _augment_image(rng: np.random.Generator, source: _LayoutImage) -> _LayoutImage:
    """Simulate another field of view, modality or occlusion, and update the labels to match."""
    image_class, disc = source.image_class, source.landmarks[0]
    is_upright = rng.random() < 0.75
    centre = CACHED_IMAGE_SIZE / 2 + rng.normal(0, 5, 2)
    zoom = transforms.sample_log_uniform(rng, 0.9, 1.15)
    if image_class == "colour" and rng.random() < 0.04:
        image_class, zoom = "widefield", rng.uniform(0.25, 0.42)
    elif image_class != "widefield" and rng.random() < 0.4:
        # A narrower field of view, which may exclude the disc or the fovea.
        if np.isfinite(disc[0]) and rng.random() < 0.4:
            centre = 0.7 * disc + 0.3 * centre + rng.normal(0, 15, 2)
        else:
            centre = centre + rng.normal(0, 35, 2)
        zoom = transforms.sample_log_uniform(rng, 1.0, 1.8)
    zoom = zoom * LOCALIZATION_SIZE / CACHED_IMAGE_SIZE
    matrix = transforms.sample_affine_matrix(
        rng, centre, LOCALIZATION_SIZE, zoom, 0.3 if is_upright else np.pi
    )
    pixels = transforms.warp_image(source.pixels, matrix, LOCALIZATION_SIZE)
    if image_class != source.image_class:
        pixels = synthetic_negatives.simulate_wide_field(rng, pixels)
    if rng.random() < (0.3 if image_class == "slo" else 0.12):
        pixels = transforms.simulate_red_free(rng, pixels)
        image_class = "grey" if image_class == "colour" else image_class
    pixels *= _sample_aperture(rng, circular_probability=0.5 if image_class in ("slo", "widefield") else 0.85)
    if rng.random() < 0.07:
        return _LayoutImage(
            transforms.simulate_occlusion(rng, pixels), np.full((2, 2), np.nan), image_class, None
        )
    eye = source.eye if is_upright else None
    is_mirrored = np.linalg.det(matrix[:, :2]) < 0
    if eye and is_mirrored:
        eye = "left" if eye == "right" else "right"
    return _LayoutImage(pixels, transforms.transform_points(source.landmarks, matrix), image_class, eye)


def _sample_aperture(rng: np.random.Generator, circular_probability: float) -> Array:
    """Return the (H, W, 1) mask of a circular, truncated circular or rectangular field of view."""
    y, x = np.abs(np.mgrid[-1 : 1 : LOCALIZATION_SIZE * 1j, -1 : 1 : LOCALIZATION_SIZE * 1j])[..., None]
    if rng.random() < circular_probability:
        return np.asarray((x**2 + y**2 < 0.99) & (y < rng.uniform(0.7, 1.4)))
    corner_angle = rng.choice([np.pi / 4, rng.uniform(0.45, 0.95)])
    return np.asarray((x < np.cos(corner_angle)) & (y < np.sin(corner_angle)))


def _encode_landmarks(image: _LayoutImage) -> Array:
    """Return each landmark's distribution over the heatmap cells and absence; all zero if unlabelled."""
    distributions = np.zeros((2, MAP_SIZE**2 + 1))
    for distribution, point in zip(distributions, image.landmarks, strict=True):
        if not np.isfinite(point[0]):
            continue
        x, y = point.round().astype(int)
        if 0 <= min(x, y) <= max(x, y) < LOCALIZATION_SIZE and image.pixels[y, x].any():
            map_points = rescale_points(point[None], MAP_SIZE / LOCALIZATION_SIZE)
            heatmap = transforms.render_gaussians(map_points, MAP_SIZE, 0.9)
            distribution[:-1] = heatmap.ravel() / heatmap.sum()
        else:
            distribution[-1] = 1
    return distributions


def _prepare_image(sample: Sample, teacher: Model | None) -> _LayoutImage:
    """Collect the landmarks. A disc mask overrides a point annotation, which overrides the teacher."""
    grid_image = sample.load_grid_image()
    landmarks = np.full((2, 2), np.nan)
    if teacher and sample.gradable is not False:
        localization = localize_landmarks(grid_image, teacher)
        for index, landmark in enumerate((localization.disc, localization.fovea)):
            if landmark.probability > MIN_PSEUDO_LABEL_PROBABILITY:
                landmarks[index] = landmark.point
    for index, point_type in enumerate(("disc", "fovea")):
        if len(points := sample.get_points(point_type)):
            landmarks[index] = grid_image.grid.points_from_input(points[0])
    if sample.has_mask("disc") and (moments := cv2.moments(sample.load_mask("disc").view(np.uint8)))["m00"]:
        centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        landmarks[0] = grid_image.grid.points_from_input(centroid)
    eye = sample.eye
    if eye is None and np.isfinite(landmarks).all():
        eye = "right" if landmarks[0, 0] > landmarks[1, 0] else "left"
    return _LayoutImage(
        pixels=resize_square(grid_image.pixels, CACHED_IMAGE_SIZE),
        landmarks=rescale_points(landmarks, CACHED_IMAGE_SIZE / GRID_SIZE),
        image_class=sample.modality or "colour",
        eye=eye,
    )
