"""Orientation features that discriminate crossings from bifurcations."""

import numpy as np
from scipy.ndimage import maximum_filter1d

from retina_core.lifting import OrientationScore
from retina_core.utils.typing import Array

ARM_COUNT = 4
MIN_ARM_SEPARATION = np.pi / 6


def compute_line_and_arm_strengths(responses: Array) -> Array:
    """Return the strengths of the two strongest lines and the four strongest arms at each point.

    `responses` is (point, direction) over [0, 2π). The strength of a line is that of its weaker arm.

    Examples
    --------
    >>> bifurcation = np.zeros((1, 24))
    >>> bifurcation[0, [0, 12, 16]] = 3, 2, 1
    >>> compute_line_and_arm_strengths(bifurcation).tolist()
    [[2.0, 0.0, 3.0, 2.0, 1.0, 0.0]]
    """
    arms = responses.T[:, None]
    opposite = np.roll(maximum_filter1d(arms, 3, axis=0, mode="wrap"), len(arms) // 2, axis=0)
    lines = np.maximum(*np.split(np.minimum(arms, opposite), 2))
    _, strongest_lines = OrientationScore(lines).peaks(2)
    _, strongest_arms = OrientationScore(arms, full_circle=True).peaks(
        ARM_COUNT, min_separation=MIN_ARM_SEPARATION
    )
    return np.asarray(np.concatenate([strongest_lines, strongest_arms])[:, 0].T)
