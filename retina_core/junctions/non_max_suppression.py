"""Non-maximum suppression on images and scored points."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from retina_core.utils.typing import Array


def find_local_maxima(image: Array, radius: float, threshold: float) -> Array:
    """Return the (x, y) of the pixels that exceed `threshold` and are maximal within `radius`."""
    window_size = 2 * round(radius) + 1
    dilated = cv2.dilate(image, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (window_size, window_size)))
    return np.argwhere((image == dilated) & (image > threshold))[:, ::-1].astype(float)


def suppress_non_maxima(points: Array, scores: Array, distance: float, threshold: float) -> Array:
    """Select points above `threshold` greedily by score, suppressing those within `distance`.

    Return the indices of the selected points, by descending score.

    Examples
    --------
    >>> points = np.array([[0, 0], [1, 0], [9, 0], [20, 0]])
    >>> suppress_non_maxima(points, np.array([2, 3, 1, -1]), distance=5, threshold=0)
    array([1, 2])
    """
    tree, is_candidate, selected = KDTree(points), scores > threshold, []
    for index in np.argsort(-scores, kind="stable")[: is_candidate.sum()]:
        if is_candidate[index]:
            selected.append(index)
            is_candidate[tree.query_ball_point(points[index], distance)] = False
    return np.array(selected, int)
