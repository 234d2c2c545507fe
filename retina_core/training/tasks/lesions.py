"""Segmentation of exudates, haemorrhages, microaneurysms and cotton-wool spots (thesis 7)."""

import itertools
import math
import zlib
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from skimage.feature import peak_local_max
from torch import Tensor, nn

from retina_core.datasets import labels
from retina_core.datasets.manifest import Sample
from retina_core.disease.lesion_input import LESION_INPUT_CHANNELS, build_lesion_input
from retina_core.disease.lesions import LESION_TYPES
from retina_core.evaluation.bootstrap import bootstrap_metric_by_group
from retina_core.evaluation.metrics import compute_confusion, compute_dice
from retina_core.exceptions import InputError
from retina_core.imaging.grid import GridImage, resize_square
from retina_core.models.card import MetricIntervals, ModelDescription
from retina_core.training import camera_simulation, transforms
from retina_core.training.losses import compute_weighted_mean
from retina_core.training.networks.lesions import LesionNetwork, ThesisLesionNetwork
from retina_core.training.sampler import ImportanceSampler
from retina_core.training.tasks.base import (
    TrainingTask,
    compute_sampling_probabilities,
    get_device,
    predict_image,
)
from retina_core.utils.threads import get_thread_count
from retina_core.utils.typing import Array

CROP_SIZE = 224
NEGATIVE_PATCH_SIZE = 288
WARM_UP_STEPS = 200
NEGATIVE_FRACTION = 0.35
TRANSPLANT_PROBABILITY = 0.2
PATCHES_PER_IMAGE = 8
RENDERINGS_PER_IMAGE = 5
MAX_IMAGES_PER_FINDING = 250
MAX_VALIDATION_IMAGES_PER_FINDING = 20
# The probability that a positive crop is centred on each lesion type, and on a random position.
CENTRE_PROBABILITIES = np.array([0.36, 0.22, 0.16, 0.12, 0.14])
DICE_WEIGHTS = (1.5, 1, 0.8, 0.6)


@dataclass(frozen=True)
class SegmentedImage:
    """A training image with lesion masks."""

    renderings: list[Array]
    """Packed network inputs: the original, then simulated cameras."""
    masks: Array
    type_weights: Array
    """1 for each lesion type that is labelled, otherwise 0."""
    crop_centres: list[Array]
    """Candidate (x, y) positions for each entry of `CENTRE_PROBABILITIES`."""


@dataclass(frozen=True)
class NegativePatch:
    """A packed patch, and a weight of 1 for each lesion type that it is known to lack."""

    packed_input: Array
    type_weights: Array


class LesionTask(TrainingTask):
    """Train on crops of segmented images, and on patches of images that are graded free of lesions."""

    description = ModelDescription(
        purpose="Segments hard exudates, haemorrhages, microaneurysms and cotton-wool spots.",
        label="The publishers' masks. Eyes graded free of retinopathy count as having no lesion.",
        inputs={
            "contrast": "(1, 4, height, width) local contrast and a low-frequency band on the working grid; "
            "sides divisible by 32"
        },
        outputs={"lesions": f"logits of {', '.join(LESION_TYPES)}"},
        limits="Masks of haemorrhages, microaneurysms and cotton-wool spots come from one camera. Drusen, "
        "laser scars and reflections can be taken for exudates, and dust for microaneurysms.",
    )
    learning_rate = 2.5e-3
    batch_size = 12
    input_shape = (1, LESION_INPUT_CHANNELS, None, None)
    quantize = True
    validation_fraction = 0.15

    def __init__(
        self,
        samples: Sequence[Sample],
        models_directory: Path,
        architecture: str = "small",
        sampling: str = "loss",
    ) -> None:
        self.network = ThesisLesionNetwork() if architecture == "thesis" else LesionNetwork()
        positives = [sample for sample in samples if _has_masks(sample) and not _is_negative(sample)]
        if not positives:
            raise InputError("No training image has the lesion masks that the lesions model requires.")
        negatives = _subsample_by_finding(list(filter(_is_negative, samples)), MAX_IMAGES_PER_FINDING)
        with ThreadPoolExecutor(get_thread_count() or None) as pool:
            self.segmented_images = list(pool.map(_load_segmented_image, positives))
            self.negative_patches = list(itertools.chain(*pool.map(_extract_negative_patches, negatives)))
        sample_weights = [image.type_weights.sum() ** 0.5 for image in self.segmented_images]
        self.sampling_probabilities = compute_sampling_probabilities(positives, sample_weights)
        self.sampler = ImportanceSampler(len(self.negative_patches), uniform=sampling == "uniform")
        self.training_samples = [*positives, *negatives]

    @staticmethod
    def has_labels(sample: Sample) -> bool:
        """Return whether the sample is a colour image that has masks or is known to lack exudates."""
        return sample.is_colour and (_has_masks(sample) or _is_negative(sample))

    def select_training_samples(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        """Return the segmented samples and the selected negative ones."""
        return self.training_samples

    def get_stateful_modules(self) -> list[nn.Module]:
        """Return the importance sampler."""
        return [self.sampler]

    def sample_example(self, rng: np.random.Generator) -> dict[str, Array]:
        """Return a crop with its masks, the weight of each lesion type, and its negative patch index."""
        is_warmed_up = self.sampler.step_count >= WARM_UP_STEPS
        if self.negative_patches and is_warmed_up and rng.random() < NEGATIVE_FRACTION:
            patch_index, importance_weight = self.sampler.sample_index(rng)
            patch = self.negative_patches[patch_index]
            crop, type_weights = _crop_negative_patch(rng, patch), importance_weight * patch.type_weights
            masks: Array = np.zeros((CROP_SIZE, CROP_SIZE, len(LESION_TYPES)), np.uint8)
        else:
            patch_index = -1
            crop, masks, type_weights = self._sample_positive_crop(rng)
        return {
            "input": transforms.augment_contrast(rng, crop, keep_colour=True),
            "masks": masks,
            "type_weights": type_weights,
            "patch_index": np.array(patch_index),
        }

    def _sample_positive_crop(self, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        image = self.segmented_images[rng.choice(len(self.segmented_images), p=self.sampling_probabilities)]
        weights = CENTRE_PROBABILITIES * [len(centres) > 0 for centres in image.crop_centres]
        centre = rng.choice(image.crop_centres[rng.choice(len(weights), p=weights / weights.sum())])
        zoom = transforms.sample_log_uniform(rng, 0.8, 1.35)
        matrix = transforms.sample_affine_matrix(rng, centre + rng.normal(0, 40, 2), CROP_SIZE, zoom)
        rendering_index = 0 if rng.random() < 0.4 else rng.integers(len(image.renderings))
        crop = transforms.warp_packed_contrast(image.renderings[rendering_index], matrix, CROP_SIZE)
        masks = cv2.warpAffine(image.masks, matrix, (CROP_SIZE, CROP_SIZE))
        if not self.negative_patches or rng.random() >= TRANSPLANT_PROBABILITY:
            return crop, masks, image.type_weights
        # Lesions are transplanted onto other cameras' images, which otherwise appear only without lesions.
        background = self.negative_patches[rng.integers(len(self.negative_patches))]
        any_lesion = np.maximum.reduce(cv2.split(masks))
        opacity = cv2.blur(cv2.dilate(any_lesion, np.ones((7, 7))), (5, 5))[..., None] / np.float32(255)
        composite = _crop_negative_patch(rng, background)
        # The low-frequency band is left as it is, since an edge in it would reveal the mask.
        composite[..., :3] += opacity * (crop[..., :3] - composite[..., :3])
        return composite, masks, image.type_weights * background.type_weights

    def compute_loss(self, outputs: Sequence[Tensor], batch: dict[str, Tensor]) -> Tensor:
        """Return the cross-entropy plus the Dice loss of each lesion type, pooled over the batch."""
        (logits,), targets, weights = outputs, batch["masks"] / 255, batch["type_weights"]
        losses = nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(
            (2, 3)
        )
        self.sampler.record_losses(batch["patch_index"], (losses * (weights > 0)).sum(dim=1))
        probabilities = logits.sigmoid()
        intersection = ((probabilities * targets).sum((2, 3)) * weights).sum(dim=0)
        total = ((probabilities + targets).sum((2, 3)) * weights).sum(dim=0)
        dice_losses = 1 - (2 * intersection + 20) / (total + 20)
        dice_loss = compute_weighted_mean(dice_losses, logits.new_tensor(DICE_WEIGHTS))
        return 12 * compute_weighted_mean(losses, weights) + dice_loss

    def validate(
        self, network: nn.Module, samples: Sequence[Sample]
    ) -> tuple[dict[str, float], MetricIntervals]:
        """Measure the Dice coefficient of each lesion type, and the false exudate area in healthy eyes."""
        network.to(get_device())

        def predict_masks(image: GridImage) -> Array:
            return np.asarray((predict_image(network, build_lesion_input(image))[0] > 0) & image.fov_mask)

        confusions: dict[str, dict[Sample, Array]] = defaultdict(dict)
        for sample in filter(_has_masks, samples):
            image = sample.load_grid_image()
            for lesion_type, y_pred in zip(LESION_TYPES, predict_masks(image), strict=True):
                if sample.has_mask(lesion_type):
                    y_true = sample.load_grid_mask(image.grid, lesion_type) > 127
                    confusions[lesion_type][sample] = compute_confusion(y_true, y_pred)
        metrics: MetricIntervals = {}
        for name, by_sample in confusions.items():
            metrics |= bootstrap_metric_by_group(
                f"{name} Dice",
                lambda rows: compute_dice(rows.sum(axis=0)),
                list(by_sample),
                np.array(list(by_sample.values())),
            )
        healthy = list(filter(labels.is_lesion_free, samples))
        healthy = _subsample_by_finding(healthy, MAX_VALIDATION_IMAGES_PER_FINDING)
        areas = np.array([predict_masks(sample.load_grid_image())[0].sum() for sample in healthy])
        metrics |= bootstrap_metric_by_group(
            "exudate pixels in an eye that has none", np.mean, healthy, areas
        )
        return {}, metrics


def _has_masks(sample: Sample) -> bool:
    return any(sample.has_mask(lesion_type) for lesion_type in LESION_TYPES)


def _is_negative(sample: Sample) -> bool:
    return labels.has_exudates(sample) is False and not any(
        sample.has_mask(name) for name in LESION_TYPES[1:]
    )


def _subsample_by_finding(samples: Sequence[Sample], max_count: int) -> list[Sample]:
    """Keep at most `max_count` samples of each set and finding, so that rare findings are represented."""
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.set_name, sample.findings].append(sample)
    return [sample for group in groups.values() for sample in group[:: math.ceil(len(group) / max_count)]]


def _create_rng(sample: Sample) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(sample.path.name.encode()))


def _pack_input(image: GridImage, pixels: Array) -> Array:
    pixels = camera_simulation.restore_border(pixels, image.fov_mask)
    return transforms.pack_contrast(build_lesion_input(replace(image, pixels=pixels)))


def _list_fov_positions(image: GridImage) -> Array:
    return np.asarray(np.argwhere(image.fov_mask[::32, ::32])[:, ::-1] * 32)


def _list_lesion_positions(rng: np.random.Generator, mask: Array) -> Array:
    """Return each lesion's centroid, and as many random lesion pixels, which favour large lesions."""
    centroids = cv2.connectedComponentsWithStats(mask.view(np.uint8))[3][1:]
    return np.vstack([centroids, rng.choice(np.argwhere(mask)[:, ::-1], len(centroids))])


def _load_segmented_image(sample: Sample) -> SegmentedImage:
    rng, image = _create_rng(sample), sample.load_grid_image()
    empty_mask = np.zeros(image.fov_mask.shape, np.uint8)
    masks = [
        sample.load_grid_mask(image.grid, lesion_type) * image.fov_mask
        if sample.has_mask(lesion_type)
        else empty_mask
        for lesion_type in LESION_TYPES
    ]
    simulated = (
        camera_simulation.simulate_camera(rng, image.pixels) for _ in range(RENDERINGS_PER_IMAGE - 1)
    )
    return SegmentedImage(
        [_pack_input(image, pixels) for pixels in (image.pixels, *simulated)],
        np.dstack(masks),
        np.array([bool(sample.has_mask(lesion_type)) for lesion_type in LESION_TYPES], float),
        [*(_list_lesion_positions(rng, mask > 60) for mask in masks), _list_fov_positions(image)],
    )


def _extract_negative_patches(sample: Sample) -> list[NegativePatch]:
    """Return patches around the brightest spots and at random positions."""
    rng, image = _create_rng(sample), sample.load_grid_image()
    pixels = image.pixels
    if rng.random() < 0.1:
        pixels = camera_simulation.draw_annotations(rng, pixels)
    if rng.random() < 0.4:
        pixels = camera_simulation.simulate_camera(rng, pixels)
    packed = _pack_input(image, pixels)
    green = resize_square(packed[..., 1], len(packed) // 4).astype(np.float32)
    spots = peak_local_max(green - cv2.blur(green, (7, 7)), 24, num_peaks=PATCHES_PER_IMAGE // 2)[:, ::-1] * 4
    centres = [*spots, *rng.choice(_list_fov_positions(image), PATCHES_PER_IMAGE - len(spots))]
    margin = NEGATIVE_PATCH_SIZE // 2
    padded = np.pad(packed, [(margin, margin)] * 2 + [(0, 0)], constant_values=transforms.PACKED_OFFSET)
    is_lesion_free = labels.is_lesion_free(sample)
    type_weights = np.array([name == "exudates" or is_lesion_free for name in LESION_TYPES], float)
    return [
        NegativePatch(padded[y : y + 2 * margin, x : x + 2 * margin].copy(), type_weights) for x, y in centres
    ]


def _crop_negative_patch(rng: np.random.Generator, patch: NegativePatch) -> Array:
    centre = NEGATIVE_PATCH_SIZE / 2 + rng.normal(0, 10, 2)
    zoom = transforms.sample_log_uniform(rng, 0.9, 1.25)
    matrix = transforms.sample_affine_matrix(rng, centre, CROP_SIZE, zoom)
    return transforms.warp_packed_contrast(patch.packed_input, matrix, CROP_SIZE)
