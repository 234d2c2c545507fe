"""Augmentations of 8-bit RGB images that imitate other cameras, file formats and viewers.

Each function takes and returns an (S, S, 3) uint8 array. `restore_border` resets what lies outside the
field of view afterwards.
"""

import cv2
import numpy as np

from retina_core.imaging.grid import resize_square
from retina_core.training.transforms import recompress_image, sample_log_uniform
from retina_core.utils.typing import Array

MIN_SIMULATED_SIZE_PX = 380
ANNOTATION_CHARACTERS = list("0123456789:-/ ODSLRabcdefgmnpt")
ANNOTATION_COLOURS = ((255, 255, 0), (255, 255, 255), (0, 255, 0), (255, 0, 0), (0, 255, 255), (8, 8, 8))


def simulate_camera(rng: np.random.Generator, pixels: Array) -> Array:
    """Randomize colour, exposure, resolution, sharpening, noise and compression. Lesions stay visible."""
    size = len(pixels)
    pixels = _randomize_colours(rng, pixels)
    if rng.random() < 0.35:
        pixels = resize_square(pixels, round(sample_log_uniform(rng, min(MIN_SIMULATED_SIZE_PX, size), size)))
    if rng.random() < 0.35:  # an unsharp mask; a negative amount blurs
        amount = rng.uniform(-0.7, 1.2)
        blurred = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.7, 1.5))
        pixels = cv2.addWeighted(pixels, 1 + amount, blurred, -amount, 0)
    if rng.random() < 0.45:
        pixels = _add_noise(rng, pixels, sample_log_uniform(rng, 0.6, 3.5))
    if rng.random() < 0.08:
        pixels = _equalize_lightness(pixels, rng.uniform(1, 3.5))
    if (draw := rng.random()) < 0.4:
        pixels = recompress_image(pixels, ".jpg", int(rng.integers(60, 96)))
    elif draw < 0.5:
        pixels = recompress_image(pixels, ".webp", int(rng.integers(75, 95)))
    return pixels if len(pixels) == size else resize_square(pixels, size)


def simulate_poor_quality(rng: np.random.Generator, pixels: Array) -> Array:
    """Make the image ungradable by defocus, haze or underexposure."""
    size = len(pixels)
    match rng.choice(["defocus", "haze", "underexposure"]):
        case "defocus":
            return cv2.GaussianBlur(pixels, (0, 0), size * rng.uniform(0.005, 0.01))
        case "haze":
            scattered = cv2.blur(pixels, (size // 5, size // 5))
            transmission = rng.uniform(0.12, 0.3)
            blurred = cv2.GaussianBlur(pixels, (0, 0), size * rng.uniform(0.002, 0.004))
            return cv2.addWeighted(blurred, transmission, scattered, 1 - transmission, rng.uniform(0, 30))
        case _:
            gain = rng.uniform(4, 9) / (pixels[::8, ::8, 1].mean() + 1)
            return _add_noise(rng, cv2.convertScaleAbs(pixels, alpha=gain), rng.uniform(1.5, 3))


def draw_annotations(rng: np.random.Generator, pixels: Array) -> Array:
    """Draw random text, lines and circles, as cameras and viewers burn them into exported images."""
    size = len(pixels)
    annotated = pixels.copy()
    colour = ANNOTATION_COLOURS[rng.integers(len(ANNOTATION_COLOURS))]
    for _ in range(rng.integers(1, 4)):
        start, end = rng.integers(size // 10, size * 9 // 10, (2, 2)).tolist()
        thickness = int(rng.integers(1, 3))
        if (draw := rng.random()) < 0.7:
            text = "".join(rng.choice(ANNOTATION_CHARACTERS, rng.integers(2, 20)))
            font_scale = size * rng.uniform(0.0005, 0.0014)
            font = cv2.FONT_HERSHEY_SIMPLEX
            cv2.putText(annotated, text, start, font, font_scale, colour, thickness, cv2.LINE_AA)
        elif draw < 0.85:
            cv2.arrowedLine(annotated, start, end, colour, thickness, cv2.LINE_AA, tipLength=0.05)
        else:
            cv2.circle(annotated, start, int(size * rng.uniform(0.01, 0.2)), colour, thickness, cv2.LINE_AA)
    return annotated


def restore_border(pixels: Array, fov_mask: Array) -> Array:
    """Set the pixels outside the boolean `fov_mask` to black."""
    return cv2.bitwise_and(pixels, pixels, mask=fov_mask.view(np.uint8))


def _randomize_colours(rng: np.random.Generator, pixels: Array) -> Array:
    size = len(pixels)
    saturation = rng.uniform(0.65, 1.25)
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    pixels = cv2.transform(pixels, np.exp(rng.normal(0, [[0.1], [0.08], [0.2]])) * mixing)
    gamma = sample_log_uniform(rng, 0.75, 1.35)
    haze = rng.uniform(0, 0.12) * (rng.random() < 0.2)
    # The tone curve pivots at 40% intensity, so gamma changes contrast and not exposure.
    curve = 0.4 * (np.linspace(0, 1, 256) / 0.4) ** gamma * sample_log_uniform(rng, 0.65, 1.3)
    pixels = cv2.LUT(pixels, np.clip(255 * (curve * (1 - haze) + haze), 0, 255).round().astype(np.uint8))
    if rng.random() < 0.5:
        gains = np.clip(128 * np.exp(rng.normal(0, rng.uniform(0, 0.25), (4, 4))), 1, 255).astype(np.uint8)
        illumination = cv2.resize(cv2.merge([gains] * 3), (size, size), interpolation=cv2.INTER_CUBIC)
        pixels = cv2.multiply(pixels, illumination, scale=1 / 128)
    return pixels


def _add_noise(rng: np.random.Generator, pixels: Array, sigma: float) -> Array:
    """Add uniform noise with standard deviation `sigma`, independently to each channel or equally to all."""
    shape = pixels.shape if rng.random() < 0.5 else (*pixels.shape[:2], 1)
    noise = np.frombuffer(rng.bytes(int(np.prod(shape))), np.uint8).reshape(shape)
    scale = sigma * 12**0.5 / 256
    return cv2.addWeighted(pixels, 1, noise.repeat(3 // shape[2], axis=2), scale, -127.5 * scale)


def _equalize_lightness(pixels: Array, clip_limit: float) -> Array:
    lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB)
    lab[..., 0] = cv2.createCLAHE(clip_limit, (8, 8)).apply(lab[..., 0])
    return cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)
