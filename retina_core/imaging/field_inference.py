"""One pass of a fully convolutional network over the field of view."""

import cv2
import numpy as np

from retina_core.imaging.grid import GRID_SIZE, GridImage
from retina_core.models.registry import Model
from retina_core.utils.typing import Array

# The largest stride of any network, in its input pixels.
ROW_ALIGNMENT = 32


def predict_field(model: Model, inputs: Array, image: GridImage) -> dict[str, Array]:
    """Run `model` on the rows of `inputs` that the field of view spans.

    The inputs are mirrored so that the brighter half is always on the same side. An image and its mirror
    image therefore get the same maps, without the cost of averaging both views.

    Parameters
    ----------
    model : Model
        A network whose outputs are all maps.
    inputs : (S, S, C) array
        The network's input, which covers the grid of `image` at any resolution.
    image : GridImage

    Returns
    -------
    dict of str to (K, M, M) array
        The output maps by name. They are 0 in the rows that were skipped.
    """
    size = len(inputs)
    _, top, _, height = cv2.boundingRect(image.fov_mask.view(np.uint8))
    band_height = ROW_ALIGNMENT * GRID_SIZE // size
    start = top // band_height * ROW_ALIGNMENT
    stop = ((top + max(height - 1, 0)) // band_height + 1) * ROW_ALIGNMENT
    rows = inputs[start:stop]
    is_mirrored = _is_brighter_on_left(image)
    maps = {}
    for name, output in model.predict_image(cv2.flip(rows, 1) if is_mirrored else rows).items():
        channel_count, row_count, output_size = output.shape
        first_row = start * output_size // size
        maps[name] = np.zeros((channel_count, output_size, output_size), output.dtype)
        maps[name][:, first_row : first_row + row_count] = output[..., ::-1] if is_mirrored else output
    return maps


def _is_brighter_on_left(image: GridImage) -> bool:
    left, right = np.hsplit(image.coarse_pixels, 2)
    return bool(left.sum() > right.sum())
