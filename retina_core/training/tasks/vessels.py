"""Training of the network that segments vessels, and detects and classifies junctions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from skimage.morphology import skeletonize
from torch import Tensor, nn

from retina_core.datasets.manifest import Sample
from retina_core.imaging.grid import GridImage, rescale_points, resize_square
from retina_core.models.card import ModelDescription
from retina_core.training import transforms
from retina_core.training.losses import compute_dice_loss, compute_masked_cross_entropy
from retina_core.training.networks.unet import UNet
from retina_core.training.tasks.base import TrainingTask, compute_sampling_probabilities
from retina_core.utils.typing import Array

CROP_SIZE = 192
JUNCTION_SIGMA_PX = 2.5
# The loss weight of junctions that are derived from artery/vein masks; annotated ones have weight 1.
DERIVED_JUNCTION_WEIGHT = 0.4
# Contrast is stored as int16, which halves the memory and which OpenCV can warp.
FIXED_POINT_SCALE = 1024


class VesselNetwork(nn.Module):
    """A U-Net with vessel, junction and crossing outputs."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = UNet(3, (32, 48, 80, 112), (1, 2, 2, 2), decoder_depth=2)
        self.head = nn.Conv2d(32, 7, 1)
        self.head.bias = nn.Parameter(Tensor([-2, -2, -2, -2, -4, 0, 0]))

    def forward(self, contrast: Tensor) -> tuple[Tensor, ...]:
        """Return the logits. Training adds an auxiliary artery output, which improves the crossing output."""
        vessel, junction, crossing, artery = self.head(self.trunk(contrast)).split([4, 1, 1, 1], dim=1)
        outputs = nn.functional.pixel_shuffle(vessel, 2), junction, crossing
        return (*outputs, artery) if self.training else outputs


@dataclass(frozen=True)
class _VesselImage:
    """An image and its labels on the working grid."""

    contrast: Array  # int16 fixed point
    labels: Array  # uint8 channels: vessel, labelled, artery only, vein only
    junction_points: Array
    is_crossing: Array
    junction_weight: float
    crop_centres: Array


class VesselTask(TrainingTask):
    """Trains `VesselNetwork` on random crops."""

    description = ModelDescription(
        purpose="Segments vessels and finds their bifurcations and crossings, on colour and SLO images.",
        inputs={
            "contrast": "(1, 3, height, width) local contrast on the working grid; sides divisible by 16"
        },
        outputs={
            "vessel": "logit that a pixel is vessel",
            "junction": "logit of proximity to a junction, at half resolution",
            "crossing": "logit that a junction here is a crossing, at half resolution",
        },
        limits="Flame haemorrhages and choroidal vessels can be taken for vessels. Not for wide fields.",
    )
    learning_rate = 3e-3
    batch_size = 12
    input_shape = (1, 3, None, None)
    quantize = True

    def __init__(self, samples: Sequence[Sample], models_directory: Path) -> None:
        self.network = VesselNetwork()
        rng = np.random.default_rng(0)
        self.images: list[_VesselImage] = []
        weights = []
        for sample, probability in zip(samples, compute_sampling_probabilities(samples), strict=True):
            for image, relative_weight in _generate_variants(rng, sample):
                self.images.append(image)
                weights.append(probability * relative_weight)
        self.probabilities = np.array(weights) / sum(weights)

    @staticmethod
    def has_labels(sample: Sample) -> bool:
        """Return whether `sample` has a vessel mask, or a haemorrhage mask that supplies negatives."""
        return sample.has_mask("vessels") or sample.has_mask("haemorrhages")

    def sample_example(self, rng: np.random.Generator) -> dict[str, Array]:
        """Return an augmented crop. The junction and artery targets are at half resolution."""
        image = self.images[rng.choice(len(self.images), p=self.probabilities)]
        centre = image.crop_centres[rng.integers(len(image.crop_centres))] + rng.normal(0, 30, 2)
        zoom = transforms.sample_log_uniform(rng, 0.78, 1.3)
        matrix = transforms.sample_affine_matrix(rng, centre, CROP_SIZE, zoom)
        contrast = transforms.warp_image(image.contrast, matrix, CROP_SIZE) / FIXED_POINT_SCALE
        labels = transforms.warp_image(image.labels, matrix, CROP_SIZE) / 255
        _, labelled, artery, vein = np.split(resize_square(labels, CROP_SIZE // 2), 4, axis=2)
        points = rescale_points(transforms.transform_points(image.junction_points, matrix), 0.5)
        in_crop = (np.abs(points - CROP_SIZE / 4) < CROP_SIZE / 4 + 3 * JUNCTION_SIGMA_PX).all(axis=1)
        heatmaps = transforms.render_gaussians(points[in_crop], CROP_SIZE // 2, JUNCTION_SIGMA_PX)
        junction = heatmaps.max(axis=0, initial=0)[..., None]
        crossing = heatmaps[image.is_crossing[in_crop]].max(axis=0, initial=0)[..., None]
        return {
            "input": transforms.augment_contrast(rng, contrast),
            "vessel": labels[..., :1],
            "vessel_weights": labels[..., 1:2],
            "junction": junction,
            "junction_weights": labelled * image.junction_weight,
            "crossing": crossing >= junction,
            "artery": artery > vein,
            "artery_weights": artery + vein,
        }

    def compute_loss(self, outputs: Sequence[Tensor], batch: dict[str, Tensor]) -> Tensor:
        """Return the weighted sum of the losses of the four outputs."""
        vessel, junction, crossing, artery = outputs
        crossing_weights = batch["junction"] * batch["junction_weights"]
        return (
            compute_masked_cross_entropy(vessel, batch["vessel"], batch["vessel_weights"])
            + 0.5 * compute_dice_loss(vessel, batch["vessel"], batch["vessel_weights"])
            + 4 * compute_masked_cross_entropy(junction, batch["junction"], batch["junction_weights"])
            + 0.08 * compute_masked_cross_entropy(crossing, batch["crossing"], crossing_weights)
            + 0.06 * compute_masked_cross_entropy(artery, batch["artery"], batch["artery_weights"])
        )


def _generate_variants(rng: np.random.Generator, sample: Sample) -> Iterator[tuple[_VesselImage, float]]:
    """Yield the training images derived from `sample`, each with its relative sampling weight."""
    grid_image = sample.load_grid_image()
    if not sample.has_mask("vessels"):
        haemorrhage_mask = sample.load_grid_mask(grid_image.grid, "haemorrhages")
        if haemorrhage_mask[::4, ::4].any():
            yield _prepare_negative_image(grid_image, haemorrhage_mask), 0.35
        return
    image = _prepare_image(sample, grid_image)
    weight = 3 if image.junction_weight == 1 else 1
    yield image, weight
    compressed = transforms.simulate_compression(rng, grid_image, grid_image.pixels)
    yield replace(image, contrast=_encode_contrast(compressed)), 0.12 * weight
    if rng.random() < 0.25:
        # Contrast is normalized, so JPEG blocks in a featureless image are as strong as vessels.
        background = grid_image.background * transforms.sample_log_uniform(rng, 0.1, 1)
        featureless = transforms.simulate_compression(rng, grid_image, background)
        yield _prepare_negative_image(featureless, grid_image.fov_mask.astype(np.uint8) * 255), 0.2


def _encode_contrast(grid_image: GridImage) -> Array:
    return (grid_image.contrast * FIXED_POINT_SCALE).astype(np.int16)


def _prepare_negative_image(grid_image: GridImage, negative_mask: Array) -> _VesselImage:
    """Label the uint8 `negative_mask` as background, and leave the other pixels unlabelled."""
    labels = negative_mask[..., None] * np.array([0, 1, 0, 0], np.uint8)
    crop_centres = np.argwhere(negative_mask[::4, ::4])[:, ::-1] * 4
    return _VesselImage(
        _encode_contrast(grid_image), labels, np.zeros((0, 2)), np.zeros(0, bool), 1, crop_centres
    )


def _prepare_image(sample: Sample, grid_image: GridImage) -> _VesselImage:
    grid, fov_mask = grid_image.grid, grid_image.fov_mask
    vessels = sample.load_mask("vessels")
    av_mask = sample.load_mask("av") if sample.has_mask("av") else np.zeros((*vessels.shape, 3), bool)
    artery, vein = av_mask[..., 0], av_mask[..., 2]
    layers = np.dstack([vessels, sample.get_labelled_mask(vessels.shape), artery & ~vein, vein & ~artery])
    labels = grid.image_from_input(layers.astype(np.uint8) * 255) * fov_mask[..., None]
    input_points, is_crossing = sample.get_junctions()
    points, junction_weight = grid.points_from_input(input_points), float((~is_crossing).any())
    if not junction_weight and (artery & vein).any():
        grid_av_mask = grid.image_from_input(av_mask.astype(np.uint8) * 255) > 100
        points, is_crossing = _derive_junctions(grid_av_mask[..., 0], grid_av_mask[..., 2])
        junction_weight = DERIVED_JUNCTION_WEIGHT
    cells = np.vstack([np.argwhere(labels[::8, ::8, 0] > 127), np.argwhere(fov_mask[::8, ::8])[::8]])
    crop_centres = cells[:, ::-1] * 8
    return _VesselImage(
        _encode_contrast(grid_image), labels, points, is_crossing, junction_weight, crop_centres
    )


def _derive_junctions(artery_mask: Array, vein_mask: Array) -> tuple[Array, Array]:
    """Return the points and crossing flags of the skeletons' branch points and of the masks' overlaps."""
    branch_mask = np.zeros(artery_mask.shape, bool)
    for mask in (artery_mask, vein_mask):
        skeleton = skeletonize(mask).astype(np.uint8)
        branch_mask |= (cv2.boxFilter(skeleton, -1, (3, 3), normalize=False) > 3) & (skeleton > 0)
    bifurcations = _find_centroids(branch_mask)
    points = np.vstack([bifurcations, _find_centroids(artery_mask & vein_mask)])
    return points, np.arange(len(points)) >= len(bifurcations)


def _find_centroids(mask: Array) -> Array:
    dilated_mask = cv2.dilate(mask.astype(np.uint8), np.ones((3, 3), np.uint8))
    *_, centroids = cv2.connectedComponentsWithStats(dilated_mask)
    return np.asarray(centroids[1:])
