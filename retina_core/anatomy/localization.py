"""Image-level prediction of the image class, the laterality and the positions of the disc and fovea."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import expit, softmax

from retina_core.imaging.grid import GRID_SIZE, GridImage, rescale_points, resize_square
from retina_core.models.registry import Model
from retina_core.utils.typing import Array

ImageClass = Literal["colour", "slo", "grey", "widefield", "not_retina"]
IMAGE_CLASSES: tuple[ImageClass, ...] = get_args(ImageClass)
LOCALIZATION_SIZE = 256
MAP_SIZE = 64
PEAK_RADIUS_PX = 4
DISC_EXCLUSION_RADIUS_PX = 8
CONFIDENT_DISC_PROBABILITY = 0.8


@dataclass(frozen=True)
class Landmark:
    """The most probable grid position of a landmark, and the probability that it is visible there."""

    point: Array
    probability: float


@dataclass(frozen=True)
class Localization:
    """The outputs of the `layout` model."""

    class_probabilities: dict[ImageClass, float]
    right_eye_probability: float
    disc: Landmark
    fovea: Landmark


def normalize_exposure(pixels: Array) -> Array:
    """Return `pixels` relative to their mean brightness. Black pixels, outside the field, map to zero."""
    fov_mask = (pixels[..., :1] + pixels[..., 1:2].astype(np.float32) + pixels[..., 2:]) > 0
    mean = np.float32(pixels.sum(dtype=np.float32) / (3 * fov_mask.sum() + 1) + 2)
    return np.asarray(np.minimum(pixels / mean - 1, 3) * fov_mask * np.float32(1.5))


def localize_landmarks(retina: GridImage, model: Model) -> Localization:
    """Run `model` on the image and its horizontal flip, so that flipping changes only the laterality."""
    image = normalize_exposure(resize_square(retina.pixels, LOCALIZATION_SIZE))
    unflipped, flipped = model.predict_image(image), model.predict_image(image[:, ::-1])
    heatmaps = (unflipped["landmarks"] + flipped["landmarks"][..., ::-1]) / 2
    absent_logits = (unflipped["absent"] + flipped["absent"]) / 2
    disc = _locate_peak(heatmaps[0], absent_logits[0])
    fovea = _locate_peak(heatmaps[1], absent_logits[1], disc)
    class_probabilities = softmax((unflipped["kind"] + flipped["kind"]) / 2).tolist()
    right_eye_probability = float(expit((unflipped["right_eye"][0] - flipped["right_eye"][0]) / 2))
    return Localization(
        dict(zip(IMAGE_CLASSES, class_probabilities, strict=True)), right_eye_probability, disc, fovea
    )


def _locate_peak(logits: Array, absent_logit: float, disc: Landmark | None = None) -> Landmark:
    """Return the highest peak, except for one on `disc`: a dark disc in a laser scan resembles a fovea."""
    probabilities = softmax(np.append(logits, absent_logit).astype(float))[:-1].reshape(logits.shape)
    y, x = np.indices(logits.shape)
    if disc and disc.probability >= CONFIDENT_DISC_PROBABILITY:
        disc_x, disc_y = rescale_points(disc.point, MAP_SIZE / GRID_SIZE)
        logits = np.where(np.hypot(x - disc_x, y - disc_y) < DISC_EXCLUSION_RADIUS_PX, -np.inf, logits)
    peak_y, peak_x = np.unravel_index(logits.argmax(), logits.shape)
    peak_weights = probabilities * (np.hypot(x - peak_x, y - peak_y) <= PEAK_RADIUS_PX) + 1e-30
    point = np.array([np.average(x, weights=peak_weights), np.average(y, weights=peak_weights)])
    return Landmark(rescale_points(point, GRID_SIZE / MAP_SIZE), float(peak_weights.sum()))
