"""BIMSO: vessels by classifying each pixel on derivatives of its orientation score (thesis 2.3)."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.special import expit

from retina_core.imaging.grid import GRID_SIZE, resize_square
from retina_core.lifting import (
    SECOND_ORDER_JET,
    CakeWavelets,
    OrientationScore,
    iterate_derivative_layers,
    lift,
)
from retina_core.lifting.resampling import ResampledImage, microns_to_pixels
from retina_core.models.registry import Model
from retina_core.options import Modality
from retina_core.utils.typing import Array

GAMMA = 1.5
SCALES_MICRONS = (25, 50, 75, 100, 125)
ANGULAR_SIGMA = np.pi / 18
DOUBLE_SIDED = CakeWavelets(18, taper=microns_to_pixels(200))
SINGLE_SIDED = CakeWavelets(36, single_sided=True, taper=microns_to_pixels(200))
FEATURE_COUNT = len(SECOND_ORDER_JET) * len(SCALES_MICRONS) + 2
# From this scale up, a half-resolution score gives the same derivatives at a quarter of the cost.
MIN_COARSE_SIGMA_PX = 2
PIXEL_BATCH_SIZE = 4096
# The thesis trains one classifier per camera. Here they share all layers except the output unit.
CAMERAS = ("fundus", "slo")


def get_camera_name(modality: str) -> str:
    """Return the entry of `CAMERAS` whose classifier applies to `modality`."""
    return "slo" if modality == "slo" else "fundus"


def segment_bimso(resampled: ResampledImage, modality: Modality, model: Model) -> Array:
    """Return the working-grid vessel probability, shifted so that the optimal threshold is 0.5."""
    features = compute_pixel_features(resampled).reshape(FEATURE_COUNT, -1)
    batches = np.array_split(features, features.shape[1] // PIXEL_BATCH_SIZE, axis=1)
    camera = get_camera_name(modality)
    logits = np.concatenate([model.run(batch.T)["vessel"][:, CAMERAS.index(camera)] for batch in batches])
    logits = logits.reshape(resampled.fov_mask.shape) - model.card.settings[f"threshold_{camera}"]
    return np.asarray(expit(resize_square(logits, GRID_SIZE)))


def compute_pixel_features(resampled: ResampledImage) -> Array:
    """Return (FEATURE_COUNT, H, W) float32 features, standardized over the field of view.

    They are the enhanced intensity, the second orientation peak, and 11 derivatives per scale.
    """
    score = lift(resampled.image, DOUBLE_SIDED, edges=True).enhanced(GAMMA)
    size = len(resampled.image)
    features = np.empty((FEATURE_COUNT, size, size), np.float32)
    features[0] = score.inverse()
    features[1] = lift(features[0], SINGLE_SIDED).peaks(2)[1][1]
    coarse_score = replace(
        score, values=np.stack([resize_square(layer, size // 2) for layer in score.values])
    )
    for microns, block in zip(SCALES_MICRONS, np.split(features[2:], len(SCALES_MICRONS)), strict=True):
        source_score = coarse_score if microns_to_pixels(microns) >= MIN_COARSE_SIGMA_PX else score
        sigma = microns_to_pixels(microns) * source_score.values.shape[1] / size
        for feature, projection in zip(block, _project_derivatives(source_score, sigma), strict=True):
            feature[:] = resize_square(projection, size)
    for feature in features:
        mean, deviation = (
            float(statistic.item())
            for statistic in cv2.meanStdDev(feature, mask=resampled.fov_mask.view(np.uint8))
        )
        feature -= mean
        feature *= 1 / (deviation + 1e-6)
    return features


def _project_derivatives(score: OrientationScore, sigma: float) -> Array:
    """Return each derivative's maximum over all orientations, signed so that ridges are positive."""
    layers = iterate_derivative_layers(score, SECOND_ORDER_JET, sigma, ANGULAR_SIGMA)
    minimum = next(layers)
    maximum = minimum.copy()
    for layer in layers:
        np.minimum(minimum, layer, out=minimum)
        np.maximum(maximum, layer, out=maximum)
    # The score has period π, but ξ and η change sign, so an odd derivative takes both signs.
    is_odd = np.array([sum(axis != "theta" for axis in name.split()) % 2 == 1 for name in SECOND_ORDER_JET])
    return np.asarray(np.where(is_odd[:, None, None], np.maximum(maximum, -minimum), -minimum))
