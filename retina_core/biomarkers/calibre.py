"""Central retinal artery and vein equivalents (Knudtson 2003).

Widths are sampled where the vessels intersect each of several concentric circles in the zone, so that a
trunk and its daughters never contribute to the same sum. The zone's value is the mean over the circles.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from retina_core.anatomy.disc import OpticDisc
from retina_core.biomarkers.catalogue import Half, Zone
from retina_core.geometry.curves import sample_nearest
from retina_core.result import Measurements, Missing, VesselType
from retina_core.trees.tree import Tree, list_vessels
from retina_core.utils.typing import Array
from retina_core.vessels.centreline import Centreline

CIRCLE_COUNT = 12
MIN_VISIBLE_FRACTION = 0.5
# The widest vessels are temporal, so only the loss of nasal vessels can be corrected.
MIN_TEMPORAL_VISIBLE_FRACTION = 0.85
MIN_MEASURED_POINTS = 5
BRANCHING_COEFFICIENTS: dict[VesselType, float] = {"artery": 0.88, "vein": 0.95}
# The median ratio of consecutive widths among the six widest vessels of training eyes.
WIDTH_RATIOS: dict[VesselType, float] = {"artery": 0.93, "vein": 0.9}
# The loss in log calibre per unit of a circle's hidden fraction, fitted to pairs of views of training eyes.
HIDDEN_FRACTION_SLOPES: dict[VesselType, float] = {"artery": 0.27, "vein": 0.33}


def compute_equivalent_calibre(widths: Iterable[float], coefficient: float) -> float:
    """Combine the widest and narrowest of `widths` as `coefficient` · √(a² + b²), until one width remains.

    >>> round(compute_equivalent_calibre([3, 4], 0.88), 2)
    4.4
    """
    remaining = sorted(widths)
    while len(remaining) > 1:
        pair_count = len(remaining) // 2
        trunks = [coefficient * math.hypot(remaining[i], remaining[-1 - i]) for i in range(pair_count)]
        remaining = sorted(trunks + remaining[pair_count:-pair_count])
    return float(remaining[0])


def measure_zone(
    trees: list[Tree], disc: OpticDisc, zone: Zone, directions: Mapping[Half, Array], fov_mask: Array
) -> Measurements:
    """Measure the calibres of `zone` in grid pixels.

    `directions` point from the disc into each half. Without a temporal direction, any hidden sector may be
    temporal.
    """
    radii = disc.diameter * (1 + (zone.outer_distance - 0.5) * (np.arange(CIRCLE_COUNT) + 0.5) / CIRCLE_COUNT)
    half_plane_normal = directions[zone.half] if zone.half else np.zeros(2)
    visible_fractions = _compute_visible_fractions(disc.centre, radii, [half_plane_normal], fov_mask)
    temporal_normals = [half_plane_normal, directions.get("temporal", np.zeros(2))]
    is_usable = (
        _compute_visible_fractions(disc.centre, radii, temporal_normals, fov_mask)
        >= MIN_TEMPORAL_VISIBLE_FRACTION
    )
    values: Measurements = {f"zone_seen{zone.suffix}": float(visible_fractions.mean())}
    for vessel_type, name in zip(
        BRANCHING_COEFFICIENTS, (f"crae{zone.suffix}", f"crve{zone.suffix}"), strict=True
    ):
        widths_by_circle = _measure_intersections(
            list_vessels(trees, vessel_type), disc.centre, radii, half_plane_normal
        )
        values[f"{name}_vessels"] = int(np.median([len(widths) for widths in widths_by_circle]))
        calibres = [
            _estimate_calibre(widths, vessel_type, zone.max_vessel_count, visible_fractions[index])
            for index, widths in enumerate(widths_by_circle)
            if is_usable[index] and len(widths) >= zone.min_vessel_count
        ]
        if visible_fractions.mean() < MIN_VISIBLE_FRACTION:
            values[name] = build_hidden_zone_reason(zone)
        elif np.count_nonzero(is_usable) <= CIRCLE_COUNT / 2:
            values[name] = Missing(
                f"Less than {MIN_TEMPORAL_VISIBLE_FRACTION:.0%} of the temporal side of {zone.noun_phrase} "
                "is in the picture."
            )
        elif len(calibres) <= CIRCLE_COUNT / 2:
            values[name] = Missing(
                f"Fewer than {zone.min_vessel_count} {vessel_type} widths were measured in "
                f"{zone.noun_phrase}."
            )
        else:
            values[name] = float(np.mean(calibres))
    crae, crve = values[f"crae{zone.suffix}"], values[f"crve{zone.suffix}"]
    values[f"avr{zone.suffix}"] = (
        crae if isinstance(crae, Missing) else crve if isinstance(crve, Missing) else crae / crve
    )
    return values


def build_hidden_zone_reason(zone: Zone) -> Missing:
    """Return the placeholder for a biomarker of a zone that is mostly outside the field of view."""
    return Missing(f"Less than {MIN_VISIBLE_FRACTION:.0%} of {zone.noun_phrase} is in the picture.")


def _estimate_calibre(
    widths: list[float], vessel_type: VesselType, vessel_count: int, visible_fraction: float
) -> float:
    """Estimate the calibre of `vessel_count` vessels on a complete circle from the visible `widths`."""
    widest = sorted(widths, reverse=True)[:vessel_count]
    while len(widest) < vessel_count:
        widest.append(WIDTH_RATIOS[vessel_type] * widest[-1])
    calibre = compute_equivalent_calibre(widest, BRANCHING_COEFFICIENTS[vessel_type])
    return calibre * math.exp(HIDDEN_FRACTION_SLOPES[vessel_type] * (1 - visible_fraction))


def _compute_visible_fractions(
    centre: Array, radii: Array, half_plane_normals: Sequence[Array], fov_mask: Array
) -> Array:
    """Return the visible fraction of each circle's arc within all of the half-planes."""
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    rays = np.column_stack([np.cos(angles), np.sin(angles)])
    is_selected = (rays @ np.transpose(half_plane_normals) >= 0).all(axis=1)
    # Points beyond the grid are clamped to its edge, which is outside every field of view.
    points = centre + radii[:, None, None] * rays[is_selected]
    return np.asarray(sample_nearest(fov_mask, points).mean(axis=1))


def _measure_intersections(
    vessels: Sequence[Centreline], centre: Array, radii: Array, half_plane_normal: Array
) -> list[list[float]]:
    """Return, for each circle, the widths of the vessels at their intersections with it."""
    vessels = [vessel for vessel in vessels if len(vessel.measured_indices) >= MIN_MEASURED_POINTS]
    if not vessels:
        return [[] for _ in radii]
    offsets = np.concatenate([vessel.points for vessel in vessels]) - centre
    widths = np.concatenate([vessel.smoothed_widths for vessel in vessels])
    vessel_indices = np.repeat(np.arange(len(vessels)), [len(vessel) for vessel in vessels])
    is_outside = np.square(offsets) @ np.ones(2) > radii[:, None] ** 2
    is_candidate = (np.diff(vessel_indices) == 0) & (offsets[1:] @ half_plane_normal >= 0)
    circle_indices, indices = np.divmod(np.flatnonzero(np.diff(is_outside) & is_candidate), len(is_candidate))
    # A vessel that runs along a circle counts once within one radius of its length.
    is_distinct = np.ones(len(indices), bool)
    is_distinct[1:] = (
        (np.diff(circle_indices) != 0)
        | (np.diff(vessel_indices[indices]) != 0)
        | (np.diff(indices) > radii[circle_indices[1:]])
    )
    return [
        widths[indices[is_distinct & (circle_indices == circle_index)]].tolist()
        for circle_index in range(len(radii))
    ]
