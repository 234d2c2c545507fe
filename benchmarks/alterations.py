"""Alterations that cameras, viewers and photographers make to a colour fundus image.

Each function maps (H, W, 3) uint8 pixels with a black border to altered pixels.
"""

from collections.abc import Callable

import cv2
import numpy as np

from retina_core.imaging.grid import GridImage
from retina_core.utils.typing import Array


def crop_to_field(pixels: Array) -> Array:
    """Return the bounding box of the pixels that are not black."""
    mask = cv2.morphologyEx((pixels.max(axis=2) > 20).view(np.uint8), cv2.MORPH_OPEN, np.ones((7, 7)))
    left, top, width, height = cv2.boundingRect(mask)
    return np.ascontiguousarray(pixels[top : top + height, left : left + width])


def _blend_band(pixels: Array, replacement: Array | float, band: tuple[slice, slice]) -> Array:
    """Blend `replacement` into `band`, whose bounds are percentages of the height and width."""
    mask = np.zeros((100, 100), np.float32)
    mask[band] = 1
    opacity = cv2.resize(cv2.GaussianBlur(mask, (0, 0), 1.2), pixels.shape[1::-1])[..., None]
    return np.asarray(pixels + opacity * (replacement - pixels.astype(np.float32))).astype(np.uint8)


def add_eyelid_shadow(pixels: Array) -> Array:
    """Darken the top 35% of the field to 5% of its brightness."""
    field = crop_to_field(pixels)
    return _blend_band(field, 0.05 * field, np.s_[:35, :])


def add_local_glare(pixels: Array) -> Array:
    """Cover the bottom 35% of the field with a bright veil."""
    field = crop_to_field(pixels)
    veil = (field.max(axis=2, keepdims=True) > 20) * np.array([215, 200, 180])
    return _blend_band(field, 0.1 * field + veil, np.s_[65:, :])


def add_local_blur(pixels: Array) -> Array:
    """Blur the top 40% of the field."""
    field = crop_to_field(pixels)
    kernel_size = 2 * (field.shape[1] // 50) + 1
    blurred = cv2.stackBlur(field, (kernel_size, kernel_size)) * (field.max(axis=2, keepdims=True) > 20)
    return _blend_band(field, blurred, np.s_[:40, :])


def tint_green_channel(pixels: Array) -> Array:
    """Return a red-free image with a green tint."""
    return np.asarray(pixels[..., 1:2] * np.array([0.45, 1.0, 0.4])).astype(np.uint8)


def enhance_contrast(pixels: Array) -> Array:
    """Apply CLAHE with a clip limit of 2 to the lightness."""
    lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB)
    lab[..., 0] = cv2.createCLAHE(2.0, (8, 8)).apply(lab[..., 0])
    return cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)


def add_timestamp(pixels: Array, colour: tuple[int, int, int] = (255, 255, 0)) -> Array:
    """Draw a timestamp inside the field."""
    height, width = pixels.shape[:2]
    origin, thickness = (round(0.4 * width), round(0.85 * height)), max(1, height // 400)
    font = cv2.FONT_HERSHEY_SIMPLEX
    return cv2.putText(pixels.copy(), "2026-01-01 09:00", origin, font, height / 1000, colour, thickness)


def stretch_horizontally(pixels: Array, factor: float = 2 / 3) -> Array:
    """Scale the width by `factor`, as resizing from 3:2 to a square does."""
    return cv2.resize(pixels, None, fx=max(factor, 1), fy=max(1 / factor, 1), interpolation=cv2.INTER_CUBIC)


def rotate_180(pixels: Array) -> Array:
    """Rotate by 180°."""
    return cv2.flip(pixels, -1)


def join_both_eyes(pixels: Array) -> Array:
    """Return the image next to its reflection."""
    return np.hstack([pixels, pixels[:, ::-1]])


def create_stereo_pair(pixels: Array) -> Array:
    """Return two adjacent rectangular views of the central 80% of the field."""
    field = crop_to_field(pixels)
    width = field.shape[1]
    return np.hstack([field[:, left : left + round(0.8 * width)] for left in (width // 11, width // 9)])


def create_report_page(pixels: Array) -> Array:
    """Return a white page with lines of text, the image and its reflection."""
    panel = cv2.resize(GridImage.from_pixels(pixels).pixels, (720, 720), interpolation=cv2.INTER_AREA)
    page = np.full((2300, 1650, 3), 255, np.uint8)
    page[400:1120, 70:790], page[400:1120, 860:1580] = panel, panel[:, ::-1]
    for y in (150, 250, *range(1300, 2100, 80)):
        cv2.putText(page, "Fundus photography report", (70, y), cv2.FONT_HERSHEY_SIMPLEX, 1.5, (0, 0, 0), 2)
    return page


def create_montage(pixels: Array) -> Array:
    """Return two overlapping copies of the field."""
    field = GridImage.from_pixels(pixels)
    canvas = np.zeros((1250, 1600, 3), np.uint8)
    for left, top in ((540, 200), (20, 20)):
        np.copyto(canvas[top : top + 1024, left : left + 1024], field.pixels, where=field.fov_mask[..., None])
    return canvas


def add_handheld_lens(pixels: Array) -> Array:
    """Return the inverted centre of the field, in a lens mount on a skin-coloured background."""
    field = crop_to_field(pixels)
    side = min(field.shape[:2])
    top, left = ((length - side) // 2 for length in field.shape[:2])
    square = cv2.resize(field[top : top + side, left : left + side], (850, 850), interpolation=cv2.INTER_AREA)
    canvas = (np.linspace(0.35, 1, 1920)[:, None, None] * np.full((1080, 3), (190, 140, 115))).astype(
        np.uint8
    )
    cv2.circle(canvas, (540, 960), 485, (15, 15, 15), cv2.FILLED)
    mask = cv2.circle(np.zeros((850, 850), np.uint8), (425, 425), 424, 1, cv2.FILLED)
    np.copyto(canvas[535:1385, 115:965], rotate_180(square), where=mask[..., None] > 0)
    return np.asarray(canvas)


ALTERATIONS: dict[str, Callable[[Array], Array]] = {
    "Eyelid shadow": add_eyelid_shadow,
    "Local glare": add_local_glare,
    "Local blur": add_local_blur,
    "Both eyes side by side": join_both_eyes,
    "Report page": create_report_page,
    "Stereo pair": create_stereo_pair,
    "Montage": create_montage,
    "Tinted red-free": tint_green_channel,
    "CLAHE": enhance_contrast,
    "Timestamp": add_timestamp,
    "Stretched": stretch_horizontally,
    "Rotated by 180°": rotate_180,
    "Handheld lens": add_handheld_lens,
}
