"""Sampling of the vessel pattern around the optic disc. `retina_core.signature` defines the format."""

import cv2
import numpy as np

from retina_core.anatomy.landmarks import DISC_TO_FOVEA_MICRONS, NOMINAL_FIELD_MICRONS, Anatomy
from retina_core.anatomy.readability import Readability, compute_illumination_mask
from retina_core.imaging.grid import GRID_SIZE, rescale_points, resize_square
from retina_core.signature import ANGLE_COUNT, RING_COUNT, encode_signature
from retina_core.utils.typing import Array

# In multiples of the disc-fovea distance.
RING_RADII = (0.3, 0.95)
SAMPLING_SIZE = 512
SMOOTHING_SIGMA_PX = 2.0
MIN_VESSEL_DENSITY = 0.2


def compute_vessel_signature(readability: Readability, anatomy: Anatomy) -> str | None:
    """Return the signature, or None without an optic disc."""
    if anatomy.disc is None:
        return None
    distance = DISC_TO_FOVEA_MICRONS / (anatomy.microns_per_pixel or NOMINAL_FIELD_MICRONS / GRID_SIZE)
    angles = np.linspace(0, 2 * np.pi, ANGLE_COUNT, endpoint=False)[:, None]
    radii = distance * np.geomspace(*RING_RADII, RING_COUNT)
    points = anatomy.disc.centre + np.dstack([radii * np.cos(angles), radii * np.sin(angles)])

    def sample_bitmap(values: Array, threshold: float) -> bytes:
        coordinates = rescale_points(points, len(values) / GRID_SIZE).astype(np.float32)
        samples = cv2.remap(values, coordinates[..., 0], coordinates[..., 1], cv2.INTER_LINEAR)
        return np.packbits(samples > threshold, bitorder="little").tobytes()

    density = resize_square(np.asarray(readability.vessel_probability, np.float32), SAMPLING_SIZE)
    return encode_signature(
        sample_bitmap(cv2.GaussianBlur(density, (0, 0), SMOOTHING_SIGMA_PX), MIN_VESSEL_DENSITY),
        sample_bitmap(compute_illumination_mask(readability.image).astype(np.float32), 0.5),
    )
