"""Synthetic non-retinal and wide-field images, which the layout model learns to reject."""

from functools import cache

import cv2
import numpy as np
import skimage.data
from sklearn.datasets import load_sample_images

from retina_core.training import transforms
from retina_core.utils.typing import Array

# These are bundled with scikit-image, so nothing is downloaded.
SKIMAGE_SAMPLE_NAMES = (
    "astronaut brick camera cell chelsea clock coffee coins grass gravel immunohistochemistry moon rocket"
)


def generate_non_retinal_image(rng: np.random.Generator, size: int) -> Array:
    """Generate a natural image, screenshot, OCT scan or texture, as (size, size, 3) float32 in 1 to 255."""
    generators = [
        *[_crop_natural_image] * 3,
        *[_generate_screenshot] * 2,
        _generate_oct_scan,
        _generate_texture,
    ]
    generate = generators[rng.integers(len(generators))]
    return np.asarray(np.clip(generate(rng, size), 1, 255), np.float32)


def simulate_wide_field(rng: np.random.Generator, pixels: Array) -> Array:
    """Fill the black surround of a downscaled fundus image with texture, and apply a laser's false colour."""
    fov_mask = (pixels.sum(axis=2, keepdims=True) > 0).astype(np.uint8)
    eroded_mask = cv2.erode(fov_mask, np.ones((9, 9), np.uint8)).astype(np.float32)
    alpha = cv2.GaussianBlur(eroded_mask, (0, 0), 3)[..., None]
    mean_colour = pixels.sum(axis=(0, 1)) / (fov_mask.sum() + 1)
    coarse_noise, fine_noise = (
        _generate_smooth_noise(rng, len(pixels), cell_count) for cell_count in (6, 60)
    )
    periphery = mean_colour * (1 + 0.08 * coarse_noise + 0.04 * fine_noise)
    channel_gains = np.array([rng.uniform(0.6, 1), rng.uniform(0.9, 1.6), rng.uniform(0, 1) ** 3])
    return np.asarray((alpha * pixels + (1 - alpha) * periphery) * channel_gains, np.float32)


def _generate_smooth_noise(rng: np.random.Generator, size: int, cell_count: int) -> Array:
    """Upsample (cell_count, cell_count) Gaussian noise to (size, size, 1)."""
    noise = rng.standard_normal((cell_count, cell_count), np.float32)
    return cv2.resize(noise, (size, size), interpolation=cv2.INTER_CUBIC)[..., None]


@cache
def _load_natural_images() -> list[Array]:
    images = [getattr(skimage.data, name)() for name in SKIMAGE_SAMPLE_NAMES.split()]
    faces = skimage.data.lfw_subset()[:100].reshape(10, 10, 25, 25)
    face_mosaic = (np.block([list(row) for row in faces]) * 255).astype(np.uint8)
    images += [*load_sample_images().images, skimage.data.stereo_motorcycle()[0], face_mosaic]
    return [image if image.ndim == 3 else np.dstack([image] * 3) for image in images]


def _crop_natural_image(rng: np.random.Generator, size: int) -> Array:
    images = _load_natural_images()
    image = images[rng.integers(len(images))]
    centre = rng.uniform(0.25, 0.75, 2) * image.shape[1::-1]
    zoom = transforms.sample_log_uniform(rng, 0.7, 4) * size / len(image)
    matrix = transforms.sample_affine_matrix(rng, centre, size, zoom)
    crop = cv2.warpAffine(image, matrix, (size, size), borderMode=cv2.BORDER_REFLECT)
    fundus_tint = np.array([1, 0.65, 0.4])
    return np.asarray(crop * (fundus_tint if rng.random() < 0.2 else 1))


def _sample_screen_colour(rng: np.random.Generator) -> list[int]:
    colour = rng.integers(0, 256, 3) if rng.random() < 0.4 else np.full(3, rng.choice([30, 240]))
    return list(colour.tolist())


def _generate_screenshot(rng: np.random.Generator, size: int) -> Array:
    image = np.full((2 * size, 2 * size, 3), _sample_screen_colour(rng), np.uint8)
    for _ in range(rng.integers(0, 10)):
        corner, opposite_corner = rng.integers(0, 2 * size, (2, 2)).tolist()
        colour, thickness = _sample_screen_colour(rng), int(rng.choice([cv2.FILLED, cv2.FILLED, 1]))
        cv2.rectangle(image, corner, opposite_corner, colour, thickness)
    text_colour, font_scale = (255 - image[size, size]).tolist(), rng.uniform(0.25, 0.9)
    for y in range(int(rng.integers(20, size)), int(rng.integers(size, 2 * size)), int(40 * font_scale)):
        text = "".join(rng.choice(list("etaoinshrdlu ETA 0123   "), rng.integers(5, 90)))
        cv2.putText(
            image, text, (size // 3, y), cv2.FONT_HERSHEY_SIMPLEX, font_scale, text_colour, 1, cv2.LINE_AA
        )
    return cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA)


def _generate_oct_scan(rng: np.random.Generator, size: int) -> Array:
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    baseline = rng.uniform(-0.1, 0.3) + rng.normal(0, 0.1) * x + rng.normal(0, 0.15) * x**2
    thickness = rng.uniform(0.15, 0.5) * (1 - rng.uniform(0, 0.5) * np.exp(-((x / 0.15) ** 2)))
    layer_reflectances = np.r_[0, rng.uniform(0.2, 1, 12), 0]
    reflectance = np.interp((y - baseline) / thickness, np.linspace(-1.1, 0.5, 14), layer_reflectances)
    intensity = reflectance * 210 + rng.uniform(2, 35)
    speckle = 1 + rng.uniform(0.05, 0.3) * _generate_smooth_noise(rng, size, size)[..., 0]
    scan = np.clip(intensity * speckle, 0, 255)
    grey = (255 - scan if rng.random() < 0.15 else scan).astype(np.uint8)
    return cv2.applyColorMap(grey, cv2.COLORMAP_JET) if rng.random() < 0.15 else np.dstack([grey] * 3)


def _generate_texture(rng: np.random.Generator, size: int) -> Array:
    cell_count = int(transforms.sample_log_uniform(rng, 12, size))
    channels = [_generate_smooth_noise(rng, size, cell_count) for _ in range(rng.choice([1, 3]))]
    return np.asarray(rng.uniform(40, 220, 3) + rng.uniform(15, 70) * np.concatenate(channels, axis=2))
