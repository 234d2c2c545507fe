"""The biomarkers of the vessel pattern, in the measurement region, its halves and the zones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from retina_core.biomarkers import catalogue
from retina_core.biomarkers.averages import estimate_median
from retina_core.biomarkers.bifurcations import BifurcationGeometry
from retina_core.biomarkers.crossings import measure_crossings
from retina_core.biomarkers.fractal import compute_distance_bins, fit_box_dimension
from retina_core.biomarkers.region import Region
from retina_core.biomarkers.vessel_metrics import INSUFFICIENT_LENGTH, METRIC_NAMES, VesselSamples
from retina_core.geometry.curves import sample_nearest
from retina_core.result import Measurements, Missing, VesselType
from retina_core.trees.vasculature import Vasculature
from retina_core.utils.typing import Array

FRACTAL_RADII_MM = (0.05, 0.8)
MIN_BIFURCATION_COUNT = 3
# Areas are counted on every second row and column.
AREA_STRIDE = 2


@dataclass(frozen=True)
class _SampledRegion:
    """The values derived from a region's mask, which are equal for every vessel type."""

    area: int
    subsampled_indices: Array
    """The flat indices of the region on every `AREA_STRIDE`-th row and column."""
    contains_sample: Array
    """Whether the region contains each point of the `VesselSamples`."""

    @classmethod
    def from_mask(cls, mask: Array, samples: VesselSamples) -> _SampledRegion:
        subsampled_indices = np.flatnonzero(mask[::AREA_STRIDE, ::AREA_STRIDE])
        return cls(int(np.count_nonzero(mask)), subsampled_indices, sample_nearest(mask, samples.points))


def measure_pattern(
    vasculature: Vasculature,
    geometries: Sequence[BifurcationGeometry],
    region: Region,
    subregion_masks: Mapping[str, Array | Missing],
) -> Measurements:
    """Measure all vessels, the arteries and the veins. `subregion_masks` is keyed by biomarker suffix."""
    junctions, trees = vasculature.junctions, vasculature.trees
    bifurcations, crossings = (
        points[region.contains_points(points)] for points in (junctions.bifurcations, junctions.crossings)
    )
    geometries = [geometry for geometry in geometries if region.contains_points(geometry.point)]
    values = measure_crossings(trees, crossings)
    values |= {"crossing_count": len(crossings), "region_seen": region.visible_fraction}
    samples = VesselSamples.from_trees(trees, region.pixels_per_mm)
    regions = {
        suffix: mask if isinstance(mask, Missing) else _SampledRegion.from_mask(mask, samples)
        for suffix, mask in {"": region.mask, **subregion_masks}.items()
    }
    vessel_types: tuple[VesselType | None, ...] = (None, "artery", "vein")
    for prefix, vessel_type in zip(catalogue.GROUPS, vessel_types, strict=True):
        type_mask = vasculature.get_vessel_mask(vessel_type) if vessel_type else np.ones_like(region.mask)
        group_values = _measure_vessels(samples, vessel_type, vasculature.mask & type_mask, regions)
        group_values["bifurcation_count"] = int(sample_nearest(type_mask, bifurcations).sum())
        group_values |= _summarize_bifurcations(
            [geometry for geometry in geometries if vessel_type in (None, geometry.vessel_type)]
        )
        values |= {prefix + name: value for name, value in group_values.items()}
    return values


def _measure_vessels(
    samples: VesselSamples,
    vessel_type: VesselType | None,
    vessel_mask: Array,
    regions: Mapping[str, _SampledRegion | Missing],
) -> Measurements:
    min_radius, max_radius = (mm * samples.pixels_per_mm for mm in FRACTAL_RADII_MM)
    distance_bins = compute_distance_bins(vessel_mask, max_radius, AREA_STRIDE)
    values: Measurements = {}
    for suffix, region in regions.items():
        averaged_names = ("tortuosity",) if suffix else METRIC_NAMES
        names = [name + suffix for name in (*averaged_names, "vessel_density", "fractal_dimension")]
        if isinstance(region, Missing):
            values |= dict.fromkeys(names, region)
            continue
        selection = samples.type_masks[vessel_type] & region.contains_sample
        if not samples.has_min_length(selection):
            values |= dict.fromkeys(names, INSUFFICIENT_LENGTH)
            continue
        values |= {name + suffix: samples.compute_average(name, selection) for name in averaged_names}
        values[f"vessel_density{suffix}"] = samples.compute_area(selection) / region.area
        values[f"fractal_dimension{suffix}"] = fit_box_dimension(
            distance_bins.take(region.subsampled_indices), min_radius, max_radius
        )
    return values


def _summarize_bifurcations(geometries: Sequence[BifurcationGeometry]) -> Measurements:
    missing = Missing(
        f"Fewer than {MIN_BIFURCATION_COUNT} such bifurcations were measured in the measuring region."
    )
    rows = [{**geometry.widths, **geometry.shape_metrics} for geometry in geometries]
    # Whether a bifurcation is detected depends on the width of its narrowest arm.
    weights = np.array([geometry.d2 for geometry in geometries])
    values: Measurements = {}
    for biomarker in catalogue.BIFURCATION_MEASURES:
        column = np.array([row[biomarker.name] for row in rows], float)
        is_defined = np.isfinite(column)
        column = column[is_defined]
        summary: tuple[float | Missing, ...] = (
            (column.mean(), estimate_median(column, weights[is_defined]), column.std(ddof=1))
            if len(column) >= MIN_BIFURCATION_COUNT
            else (missing,) * 3
        )
        for statistic, value in zip(catalogue.STATISTICS, summary, strict=True):
            values[f"bifurcation_{biomarker.name}_{statistic}"] = value
    return values
