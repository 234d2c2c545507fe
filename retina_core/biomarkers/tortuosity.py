"""Tortuosity metrics of a curve given as (N, 2) points one pixel apart. Lengths are in pixels."""

import numpy as np

from retina_core.geometry import curves
from retina_core.utils.typing import Array


def compute_arc_chord_ratios(points: Array, window: int) -> Array:
    """Return arc length over chord length for each window of `window` steps; entry i starts at point i."""
    arc_lengths = curves.compute_arc_lengths(points)
    chords = np.hypot(*(points[window:] - points[:-window]).T)
    return np.asarray((arc_lengths[window:] - arc_lengths[:-window]) / np.maximum(chords, 1))


def compute_curvature(points: Array, half_window: int) -> Array:
    """Return the signed angle between the chords before and after each point, over their mean arc length.

    Each chord spans `half_window` steps. Entry i belongs to point i + `half_window`.
    """
    chords = points[half_window:] - points[:-half_window]
    arc_lengths = curves.compute_arc_lengths(points)
    return np.asarray(
        2
        * curves.compute_signed_angle(chords[:-half_window], chords[half_window:])
        / (arc_lengths[2 * half_window :] - arc_lengths[: -2 * half_window])
    )


def compute_tortuosity_density(points: Array, half_window: int) -> float:
    """Return (n − 1) / n · Σ (arc / chord − 1) / length over the n arcs between inflections (Grisan 2008)."""
    curvatures = compute_curvature(points, half_window)
    # Only a sign change of significant curvature is an inflection, so noise on a straight part is ignored.
    significant_indices = np.flatnonzero(np.abs(curvatures) * half_window > 0.05)
    sign_changes = np.flatnonzero(np.diff(curvatures[significant_indices] > 0))
    boundaries = np.concatenate(
        [
            [0],
            (significant_indices[sign_changes] + significant_indices[sign_changes + 1]) // 2 + half_window,
            [len(points) - 1],
        ]
    )
    arc_lengths = curves.compute_arc_lengths(points)
    excess = (
        np.diff(arc_lengths[boundaries]) / np.maximum(np.hypot(*np.diff(points[boundaries], axis=0).T), 1) - 1
    )
    return float((len(excess) - 1) / len(excess) * np.maximum(excess, 0).sum() / arc_lengths[-1])
