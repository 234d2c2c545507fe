"""The quality gate: whether an image is gradable, and the advice for the photographer if it is not."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from scipy.special import expit

from retina_core.anatomy.localization import Localization
from retina_core.anatomy.readability import (
    SATURATED_LEVEL,
    Readability,
    compute_illuminated_fraction,
    get_nominal_field_area,
)
from retina_core.imaging.enhancement import extract_enhancement_features
from retina_core.imaging.grid import GridImage
from retina_core.models.registry import Model, ModelLoader
from retina_core.utils.typing import Array

# Gross defects are too rare among graded images to be fitted, and a linear model would let other features
# compensate for them. They have fixed limits.
MIN_BRIGHTNESS = 22
MIN_ILLUMINATED_FRACTION = 0.7
MAX_GLARE_FRACTION = 0.2
MIN_SHARPNESS = 0.27
MIN_WIDE_COVERAGE = 0.4
# Below this margin, a defect is the likely cause of a low fitted score.
MAX_BORDERLINE_MARGIN = 1.25

# In pixels of the coarse image: about 1 mm and 0.4 mm.
WIDE_COVERAGE_RADIUS_PX = 11
NARROW_COVERAGE_RADIUS_PX = 4
# The blue-to-red ratio that stands in for an image without colour, and the ratio's upper limit.
TYPICAL_BLUE_RATIO = 0.3
MAX_BLUE_RATIO = 0.9

ADVICE = {
    "dark": "The picture is too dark. Darken the room or dilate the pupil, raise the flash, and retake.",
    "glare": "Glare covers much of the retina. Lower the flash, centre the camera on the pupil, and retake.",
    "shadow": "Much of the retina is hidden or in shadow. Lift the lids, centre on the pupil, and retake.",
    "blurred": "The picture is blurred or hazy. Focus on the vessels, clean the lens, and retake; "
    "if it stays hazy, the eye itself may be cloudy.",
    "enhanced": "The picture's contrast was enhanced, which can hide disease. Export the camera's original, "
    "without filters.",
    "patchy": "The vessels show in too little of the picture. Centre on the pupil, focus, and retake.",
}


class QualityFeatures(NamedTuple):
    """The inputs of the `quality` model, in order."""

    edge_density: float
    """The square root of the vessels' edge length per pixel of the field."""
    wide_coverage: float
    narrow_coverage: float
    """The fractions of the field that are near a vessel."""
    vessel_thinness: float
    """The vessels' edge length per pixel of their area."""
    vessel_confidence: float
    """The fraction of the probable vessel pixels that are nearly certain."""
    sharpness: float
    log_brightness: float
    uniformity: float
    """The ratio of the 10th to the 90th percentile of the brightness."""
    log_detail: float
    blue_ratio: float
    """Scattered light adds blue, which the retina hardly reflects."""
    disc_probability: float
    fovea_probability: float


@dataclass(frozen=True)
class ImageQuality:
    """A quality score from 0 to 1, and the advice for an ungradable image."""

    score: float
    advice: str | None

    @property
    def is_gradable(self) -> bool:
        """Whether the score is at least 0.5."""
        return self.advice is None


def assess_quality(
    readability: Readability, localization: Localization, get_model: ModelLoader, *, is_colour: bool
) -> ImageQuality:
    """Score the image relative to the threshold on the `quality` model's card, and apply the fixed limits."""
    features = extract_quality_features(readability, localization, is_colour=is_colour)
    model = get_model("quality")
    poor_logit = float(model.run(np.array([features]))["poor_quality"][0, 0])
    score = float(expit(model.card.settings["threshold"] - poor_logit))
    margins = _compute_margins(readability, features)
    if failed_checks := [name for name, margin in margins.items() if margin < 1]:
        return ImageQuality(
            round(min(score, 0.499 * float(min(margins.values()))), 4), ADVICE[failed_checks[0]]
        )
    if score >= 0.5 and is_colour and _is_enhanced(readability.image, get_model("enhancement")):
        return ImageQuality(round(0.499 * score, 4), ADVICE["enhanced"])
    if score >= 0.5:
        return ImageQuality(round(score, 4), None)
    defect = next((name for name, margin in margins.items() if margin < MAX_BORDERLINE_MARGIN), "blurred")
    return ImageQuality(min(round(score, 4), 0.4999), ADVICE[defect])


def extract_quality_features(
    readability: Readability, localization: Localization, *, is_colour: bool
) -> QualityFeatures:
    """Measure the features of one image."""
    image, mask, probability = readability.image, readability.vessel_mask, readability.vessel_probability
    fov_mask = image.coarse_fov_mask
    field_area = max(fov_mask.sum(), get_nominal_field_area(image))
    edge_length = np.count_nonzero(mask[1:] != mask[:-1]) + np.count_nonzero(mask[:, 1:] != mask[:, :-1])
    vessel_distances = readability.vessel_distance[fov_mask]
    red, green, blue = image.coarse_pixels[fov_mask].T
    low_brightness, brightness, high_brightness = np.percentile(np.maximum(red, green), [10, 60, 90])
    # The constants in the denominators keep the ratios near 0 in an image without vessels.
    return QualityFeatures(
        edge_density=np.sqrt(edge_length / field_area * fov_mask.size / mask.size),
        wide_coverage=(vessel_distances < WIDE_COVERAGE_RADIUS_PX).sum() / field_area,
        narrow_coverage=(vessel_distances < NARROW_COVERAGE_RADIUS_PX).sum() / field_area,
        vessel_thinness=edge_length / (np.count_nonzero(mask) + 200),
        vessel_confidence=np.count_nonzero(probability > 0.9) / (np.count_nonzero(probability > 0.3) + 500),
        sharpness=_compute_sharpness(readability),
        log_brightness=np.log1p(brightness),
        uniformity=low_brightness / (high_brightness + 1),
        log_detail=np.log(np.median(readability.detail[fov_mask]) + 1e-3),
        blue_ratio=min(blue.mean() / (red.mean() + 1), MAX_BLUE_RATIO) if is_colour else TYPICAL_BLUE_RATIO,
        disc_probability=localization.disc.probability,
        fovea_probability=localization.fovea.probability,
    )


def _compute_margins(readability: Readability, features: QualityFeatures) -> dict[str, float]:
    """Return each metric as a multiple of its limit. A margin below 1 fails the check."""
    image = readability.image
    red, green, _ = image.coarse_pixels[image.coarse_fov_mask].T
    return {
        "dark": float(np.percentile(np.maximum(red, green), 60)) / MIN_BRIGHTNESS,
        "glare": MAX_GLARE_FRACTION / max(float((green > SATURATED_LEVEL).mean()), 1e-3),
        "shadow": compute_illuminated_fraction(image) / MIN_ILLUMINATED_FRACTION,
        "blurred": features.sharpness / MIN_SHARPNESS,
        "patchy": features.wide_coverage / MIN_WIDE_COVERAGE,
    }


def _compute_sharpness(readability: Readability) -> float:
    """Return the ratio of fine-scale to coarse-scale vessel contrast, up to 1.5.

    Edge density alone is insufficient, because the network segments wide vessels even in a blurred image.
    The contrasts are signed means, so that noise cancels.
    """
    green, mask = readability.image.green_contrast, readability.vessel_mask.astype(np.float32)
    fine_contrast, medium_contrast, coarse_contrast = _average_blurred_images(green, mask, sigmas=(1, 3, 9))
    return min(max(medium_contrast - fine_contrast, 0) / max(coarse_contrast - medium_contrast, 1e-6), 1.5)


def _average_blurred_images(image: Array, weights: Array, sigmas: Iterable[float]) -> Iterator[float]:
    """Yield the weighted mean of `image` after a Gaussian blur with each of the ascending `sigmas`.

    Wide blurs are computed on a Gaussian pyramid of both arrays. Each level adds a variance of one squared
    pixel to each array, which is subtracted from that of the blur.
    """
    stride, pyramid_variance = 1, 0
    for sigma in sigmas:
        while sigma >= 3 * stride:
            image, weights = cv2.pyrDown(image), cv2.pyrDown(weights)
            stride, pyramid_variance = 2 * stride, pyramid_variance + 2 * stride**2
        blurred = cv2.GaussianBlur(image, (0, 0), np.sqrt(sigma**2 - pyramid_variance) / stride)
        yield float(np.vdot(blurred, weights)) / max(cv2.sumElems(weights)[0], 1e-6)


def _is_enhanced(image: GridImage, model: Model) -> bool:
    """Return whether the logit of `model` for a colour `image` exceeds the threshold on its card."""
    logit = model.run(extract_enhancement_features(image)[None])["enhanced"][0, 0]
    return bool(logit > model.card.settings["threshold"])
