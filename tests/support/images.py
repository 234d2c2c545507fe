"""Encoding and modification of test images."""

import cv2
import numpy as np

FOVEA = (450, 450)  # in the `fundus_image` fixture
BLOOD_ABSORPTION = np.array([0.11, 0.28, 0.18])


def encode_png(pixels):
    pixels = np.clip(pixels, 0, 255).astype(np.uint8)
    return cv2.imencode(".png", pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1].tobytes()


def add_border(pixels, colour, top, bottom, left, right):
    return cv2.copyMakeBorder(pixels, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(colour,) * 3)


def add_exudates(fundus_image, centre):
    """Return the image with a cluster of synthetic hard exudates, and their mask.

    Microaneurysms surround the cluster, because bright spots alone resemble drusen.
    """
    opacity = _draw_random_ellipses(
        np.random.default_rng(0), centre, position_sigma=18, count=22, max_radius=5
    )
    dots = _draw_random_ellipses(np.random.default_rng(2), centre, position_sigma=60, count=8, max_radius=2.5)
    pixels = fundus_image * (1 - (dots * (1 - opacity))[..., None] * BLOOD_ABSORPTION)
    return pixels * (1 + opacity[..., None] * np.array([0.15, 0.9, 0.2])), opacity > 0.5


def add_haemorrhages(fundus_image):
    opacity = _draw_random_ellipses(
        np.random.default_rng(1), FOVEA, position_sigma=130, count=50, max_radius=9
    )
    return fundus_image * (1 - cv2.GaussianBlur(opacity, (0, 0), 1.5)[..., None] * BLOOD_ABSORPTION)


def _draw_random_ellipses(rng, centre, position_sigma, count, max_radius):
    opacity = np.zeros((900, 900), np.float32)
    for position in rng.normal(centre, position_sigma, (count, 2)):
        cv2.ellipse(
            opacity,
            (position.tolist(), (2 * rng.uniform(1.5, max_radius, 2)).tolist(), rng.uniform(0, 180)),
            1,
            -1,
        )
    return cv2.GaussianBlur(opacity, (0, 0), 1)
