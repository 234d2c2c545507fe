"""The angle of arteriovenous crossings, and the narrowing of the vein next to them."""

import statistics
from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from retina_core.geometry import curves
from retina_core.result import Measurements, Missing
from retina_core.trees.tree import Tree, list_vessels
from retina_core.utils.typing import Array
from retina_core.vessels.centreline import Centreline

MAX_CROSSING_DISTANCE_PX = 8
DIRECTION_HALF_WINDOW_PX = 14
ADJACENT_POINT_COUNT = 5
REFERENCE_POINTS = slice(15, 45)


def measure_crossings(trees: list[Tree], crossings: Array) -> Measurements:
    """Return the median angle in degrees and the median vein width ratio at the (N, 2) `crossings`."""
    angles, ratios = [], []
    arteries, veins = (
        _match_vessels(list_vessels(trees, "artery"), crossings),
        _match_vessels(list_vessels(trees, "vein"), crossings),
    )
    for artery, vein in zip(arteries, veins, strict=True):
        if artery and vein:
            cosine = abs(float(_fit_local_direction(*artery) @ _fit_local_direction(*vein)))
            angles.append(np.degrees(np.arccos(min(cosine, 1))))
            line, index = vein
            if side_ratios := [
                ratio for side in (line[index:], line[index::-1]) if (ratio := _compute_width_ratio(side))
            ]:
                ratios.append(np.mean(side_ratios))
    missing = Missing("No crossing of an artery and a vein could be measured.")
    return {
        "crossing_angle": float(np.median(angles)) if angles else missing,
        "crossing_vein_ratio": float(np.median(ratios)) if ratios else missing,
    }


def _match_vessels(vessels: Sequence[Centreline], crossings: Array) -> list[tuple[Centreline, int] | None]:
    """Return, for each crossing, the nearest vessel that passes through it and its nearest point's index."""
    interior_points = [
        vessel.points[DIRECTION_HALF_WINDOW_PX:-DIRECTION_HALF_WINDOW_PX] for vessel in vessels
    ]
    starts = np.cumsum([0, *map(len, interior_points)])
    if not starts[-1]:
        return [None] * len(crossings)
    distances = cdist(crossings, np.concatenate(interior_points))
    nearest_indices = distances.argmin(axis=1)
    vessel_indices = np.searchsorted(starts, nearest_indices, side="right") - 1
    point_indices = nearest_indices - starts[vessel_indices] + DIRECTION_HALF_WINDOW_PX
    return [
        (vessels[vessel_index], point_index) if distance <= MAX_CROSSING_DISTANCE_PX else None
        for vessel_index, point_index, distance in zip(
            vessel_indices, point_indices, distances.min(axis=1), strict=True
        )
    ]


def _fit_local_direction(vessel: Centreline, index: int) -> Array:
    return curves.fit_direction(
        vessel.points[index - DIRECTION_HALF_WINDOW_PX : index + DIRECTION_HALF_WINDOW_PX + 1]
    )


def _compute_width_ratio(side: Centreline) -> float | None:
    widths = side.widths[side.measured_indices].tolist()
    if (
        len(widths[REFERENCE_POINTS]) < ADJACENT_POINT_COUNT
        or side.measured_indices[0] > 2 * DIRECTION_HALF_WINDOW_PX
    ):
        return None
    return float(
        statistics.median(widths[:ADJACENT_POINT_COUNT]) / statistics.median(widths[REFERENCE_POINTS])
    )
