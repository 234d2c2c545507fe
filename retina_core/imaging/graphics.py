"""Detection and removal of text, lines and markers that are burned into the field of view."""

from dataclasses import replace

import cv2
import numpy as np

from retina_core.imaging.grid import GRID_SIZE, GridImage, resize_square
from retina_core.utils.typing import Array

# The median over this window, in pixels of an image of `BACKGROUND_SIZE`, ignores strokes up to 20 px wide.
BACKGROUND_SIZE = 256
BACKGROUND_WINDOW_PX = 15
# In 8-bit levels, for the channel that deviates most.
MIN_STROKE_CONTRAST = 70
MIN_FRINGE_CONTRAST = 14
MAX_PURE_COLOUR_DEVIATION = 40
MIN_FOREIGN_HUE_EXCESS = 50
MIN_EDGE_STEP = 90
MIN_SEED_COUNT = 12
FRINGE_RADIUS_PX = 5


def find_graphics(image: GridImage) -> Array:
    """Return the (GRID_SIZE, GRID_SIZE) bool mask of the burned-in strokes.

    A stroke is narrow, contrasts strongly with its surroundings, and has a colour or an edge that the optics
    do not produce. Exudates and reflexes have neither.
    """
    stride = GRID_SIZE // BACKGROUND_SIZE
    background = cv2.medianBlur(np.ascontiguousarray(image.pixels[::stride, ::stride]), BACKGROUND_WINDOW_PX)
    background = cv2.resize(background, (GRID_SIZE, GRID_SIZE))
    red, green, blue = cv2.split(cv2.absdiff(image.pixels, background))
    contrast = cv2.max(cv2.max(red, green), blue)
    interior_mask = cv2.erode(image.fov_mask.view(np.uint8), np.ones((17, 17), np.uint8), borderValue=0)
    y, x = np.divmod(np.flatnonzero((contrast >= MIN_STROKE_CONTRAST) & interior_mask.view(bool)), GRID_SIZE)
    is_seed = _is_artificial(image.pixels, background, y, x)
    seed_mask = np.zeros_like(interior_mask)
    if is_seed.sum() < MIN_SEED_COUNT:
        return seed_mask.view(bool)
    seed_mask[y[is_seed], x[is_seed]] = 1
    neighbourhood = cv2.dilate(seed_mask, np.ones((2 * FRINGE_RADIUS_PX + 1,) * 2, np.uint8))
    stroke_mask = cv2.dilate(neighbourhood * (contrast >= MIN_FRINGE_CONTRAST), np.ones((5, 5), np.uint8))
    return np.asarray(stroke_mask.view(bool) & image.fov_mask)


def remove_graphics(image: GridImage, graphics_mask: Array) -> GridImage:
    """Return `image` with the pixels of `graphics_mask` interpolated from the retina around them."""
    is_known = image.fov_mask & ~graphics_mask
    weights = resize_square(is_known.astype(np.float32), BACKGROUND_SIZE)[..., None]
    colours = resize_square(image.pixels * is_known[..., None].astype(np.float32), BACKGROUND_SIZE)
    weighted = np.dstack([colours, weights])
    # The wide kernel contributes only where the narrow one covers no retina.
    totals = cv2.GaussianBlur(weighted, (0, 0), 1.5) + 0.01 * cv2.GaussianBlur(weighted, (0, 0), 8)
    fill = cv2.resize(cv2.convertScaleAbs(totals[..., :3] / (totals[..., 3:] + 1e-9)), (GRID_SIZE, GRID_SIZE))
    return replace(image, pixels=cv2.copyTo(fill, graphics_mask.view(np.uint8), image.pixels.copy()))


def _is_artificial(pixels: Array, background: Array, y: Array, x: Array) -> Array:
    """Return whether each pixel at (`y`, `x`) has an artificial colour, and lies on a sharp edge."""
    colours = pixels[y, x].astype(np.int16)
    red, green, blue = (colours - background[y, x]).T
    is_pure = np.minimum(colours, 255 - colours).max(axis=1) <= MAX_PURE_COLOUR_DEVIATION
    # Light structures of the retina raise red and green together, and dark ones lower every channel.
    is_foreign = (np.maximum(green, blue) - np.maximum(red, 0) >= MIN_FOREIGN_HUE_EXCESS) & (
        colours[:, 1:].max(axis=1) - colours[:, 0] >= MIN_FOREIGN_HUE_EXCESS
    )
    neighbours = np.stack([pixels[y + dy, x + dx] for dy, dx in ((-2, 0), (2, 0), (0, -2), (0, 2))])
    edge_steps = np.abs(neighbours - colours).max(axis=(0, 2), initial=0)
    return np.asarray(
        is_foreign | (is_pure & (edge_steps >= MIN_EDGE_STEP)) | (edge_steps >= 1.4 * MIN_EDGE_STEP)
    )
