"""One-to-one matching of point sets."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from retina_core.utils.typing import Array

__all__ = ["match_by_distance", "match_points"]

# Exceeds any sum of valid distances, so that the assignment maximizes the match count first.
_OUT_OF_RANGE_COST = 1e6


def match_by_distance(distances: Array, radius: float | Array) -> tuple[Array, Array]:
    """Find the largest one-to-one matching within `radius`; break ties by minimum total distance.

    Parameters
    ----------
    distances : (N, M) float array
    radius : float or array broadcastable to (N, M)
        Maximum distance of a match, inclusive, in the unit of `distances`.

    Returns
    -------
    rows, columns : (K,) int arrays
        Indices of the matches in `distances`.
    """
    in_range = distances <= radius
    rows, columns = linear_sum_assignment(np.where(in_range, distances, _OUT_OF_RANGE_COST))
    is_match = in_range[rows, columns]
    return rows[is_match], columns[is_match]


def match_points(first_points: Array, second_points: Array, radius: float) -> tuple[Array, Array]:
    """Match two point sets one-to-one by Euclidean distance.

    Parameters
    ----------
    first_points : (N, 2) array
    second_points : (M, 2) array
    radius : float
        Maximum distance of a match, inclusive, in the unit of the points.

    Returns
    -------
    first_indices, second_indices : (K,) int arrays

    Examples
    --------
    The nearest pair is not matched if that would reduce the match count:

    >>> match_points(np.array([[0, 0], [3, 0]]), np.array([[2, 0], [5, 0], [50, 0]]), radius=2)
    (array([0, 1]), array([0, 1]))
    """
    return match_by_distance(np.linalg.norm(first_points[:, None] - second_points[None], axis=2), radius)
