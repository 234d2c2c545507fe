"""Random geometric and photometric augmentations that preserve the labels."""

from dataclasses import replace

import cv2
import numpy as np

from retina_core.imaging.grid import GRID_SIZE, GridImage, resize_square
from retina_core.utils.typing import Array

PACKED_SCALE = 16
PACKED_OFFSET = 128


def sample_affine_matrix(
    rng: np.random.Generator, centre: Array, size: int, zoom: float, max_angle: float = np.pi
) -> Array:
    """Return a (2, 3) matrix for a crop around `centre`, with random rotation, mirroring and shear."""
    angle = rng.uniform(-max_angle, max_angle)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = zoom * rotation @ (np.diag([rng.choice([-1, 1]), 1]) + rng.normal(0, 0.04, (2, 2)))
    return np.column_stack([linear, (size - 1) / 2 - linear @ centre])


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Return a number between `low` and `high` whose logarithm is uniformly distributed."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def warp_image(image: Array, matrix: Array, size: int, interpolation: int = cv2.INTER_LINEAR) -> Array:
    """Apply the affine `matrix`, and return a float32 (size, size, C) crop."""
    crop = cv2.warpAffine(image, matrix, (size, size), flags=interpolation)
    return crop.astype(np.float32).reshape(size, size, -1)


def transform_points(points: Array, matrix: Array) -> Array:
    """Apply the affine `matrix` to (N, 2) points."""
    return np.asarray(points @ matrix[:, :2].T + matrix[:, 2])


def pack_contrast(contrast: Array) -> Array:
    """Quantize a contrast image in [-8, 8] to 8 bits, so that thousands fit in memory."""
    return cv2.convertScaleAbs(contrast, alpha=PACKED_SCALE, beta=PACKED_OFFSET)


def warp_packed_contrast(packed: Array, matrix: Array, size: int) -> Array:
    """Apply the affine `matrix` to the output of `pack_contrast`, and return a float32 contrast crop."""
    crop = cv2.warpAffine(packed, matrix, (size, size), borderValue=(PACKED_OFFSET,) * 4)
    return np.asarray((crop - np.float32(PACKED_OFFSET)) / PACKED_SCALE)


def recompress_image(pixels: Array, extension: str, quality: int) -> Array:
    """Encode and decode 8-bit RGB `pixels`. `extension` is ".jpg" or ".webp"."""
    flag = cv2.IMWRITE_WEBP_QUALITY if extension == ".webp" else cv2.IMWRITE_JPEG_QUALITY
    _, encoded = cv2.imencode(extension, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [flag, quality])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))


def simulate_compression(rng: np.random.Generator, image: GridImage, pixels: Array) -> GridImage:
    """Return `image` with its pixels replaced by a hazy, downscaled JPEG copy of `pixels`."""
    hazy = pixels + rng.uniform(0, 0.5) * (cv2.blur(pixels, (61, 61)).astype(np.float32) - pixels)
    downscaled = resize_square(hazy, int(rng.integers(450, 800)))
    noisy = cv2.convertScaleAbs(downscaled + rng.normal(0, rng.uniform(0, 2), downscaled.shape))
    decoded = recompress_image(noisy, ".jpg", int(rng.integers(65, 92)))
    return replace(image, pixels=resize_square(decoded, GRID_SIZE) * image.fov_mask[..., None])


def augment_contrast(rng: np.random.Generator, contrast: Array, keep_colour: bool = False) -> Array:
    """Randomize the gains, blur and noise of a contrast image, and unless `keep_colour` its saturation.

    Channels after the third get only the overall gain.
    """
    mixing = np.eye(contrast.shape[2])
    mixing[:3, :3] = np.diag(np.exp(rng.normal(0, [0.3, 0.1, 0.4]))) + rng.normal(0, 0.05, (3, 3))
    if not keep_colour and rng.random() < 0.12:
        mixing[:3, :3] = [rng.uniform(0, 0.4), rng.uniform(0.7, 1), 0]
    contrast = cv2.transform(contrast, mixing * sample_log_uniform(rng, 0.65, 1.5))
    if rng.random() < 0.2:
        contrast = cv2.GaussianBlur(contrast, (0, 0), rng.uniform(0.5, 1.8))
    if rng.random() < 0.25:
        noise_size = int(len(contrast) / rng.uniform(1, 2.5))
        noise = rng.standard_normal((noise_size, noise_size), np.float32) * np.float32(rng.uniform(0.05, 0.4))
        contrast[..., :3] += cv2.resize(noise, contrast.shape[:2])[..., None] * (contrast[..., :3] != 0)
    return contrast


def render_gaussians(points: Array, size: int, sigma: float) -> Array:
    """Return an (N, size, size) array with one Gaussian of peak 1 for each of the (N, 2) `points`."""
    profiles = np.exp(-((np.arange(size) - points[..., None]) ** 2) / (2 * sigma**2)).astype(np.float32)
    return np.asarray(profiles[:, 1, :, None] * profiles[:, 0, None, :])


def augment_colours(rng: np.random.Generator, pixels: Array, tint: float) -> Array:
    """Randomize the tint, gamma, illumination, haze, blur and noise of float RGB `pixels` in [0, 255].

    `tint` is the standard deviation of each channel's log gain.
    """
    shape = pixels.shape[:2]
    fov_mask = pixels[..., :1] + pixels[..., 1:2] + pixels[..., 2:] > 0
    pixels = cv2.pow(pixels / 255, sample_log_uniform(rng, 0.7, 1.4))
    coarse_illumination = np.exp(rng.normal(0, rng.uniform(0, 0.3), (3, 3)))
    illumination = cv2.resize(coarse_illumination, shape, interpolation=cv2.INTER_CUBIC)
    gains = np.exp(rng.normal(0, tint, 3)) * sample_log_uniform(rng, 0.6, 1.4)
    haze = rng.uniform(0, 0.25) * (rng.random() < 0.25)
    pixels = cv2.transform(pixels, np.column_stack([np.diag(gains * (1 - haze)), np.full(3, haze)]))
    pixels *= illumination[..., None].astype(np.float32)
    if rng.random() < 0.2:
        pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.5, 1.5))
    if rng.random() < 0.2:
        pixels = pixels + rng.standard_normal((*shape, 1), np.float32) * np.float32(rng.uniform(0, 0.015))
    return np.asarray(np.clip(pixels * 255, 1, 255) * fov_mask)


def simulate_red_free(rng: np.random.Generator, pixels: Array) -> Array:
    """Return RGB `pixels` as a green filter or a greyscale conversion would render them."""
    red_weight = rng.choice([0, 0.3])
    return cv2.transform(pixels, np.tile([red_weight, 0.9 - red_weight, 0.1], (3, 1)))


def simulate_occlusion(rng: np.random.Generator, pixels: Array) -> Array:
    """Cover part of a square image with an eyelid shadow or glare, which makes it ungradable."""
    y, x = np.mgrid[-1 : 1 : len(pixels) * 1j, -1 : 1 : len(pixels) * 1j][..., None]
    centre = rng.normal(0, rng.choice([0.3, 3]), 2)
    distance = np.hypot(x - centre[0], y - centre[1]) - np.hypot(*centre) - rng.uniform(-0.2, 0.6)
    opacity = np.clip(0.5 - distance / sample_log_uniform(rng, 0.02, 0.6), 0, 1)
    intensity = rng.choice([0, 3, 8, 255])
    return np.asarray(pixels + opacity * (intensity - pixels) * pixels.any(axis=2, keepdims=True), np.float32)
