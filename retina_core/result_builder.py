"""Construction of a `Result` from the stage outputs, in input pixels and with a reason for every null."""

from collections.abc import Sequence

from retina_core.anatomy.landmarks import Anatomy
from retina_core.anatomy.laterality import Laterality
from retina_core.biomarkers.bifurcations import BifurcationGeometry
from retina_core.biomarkers.measure import VascularMeasurements
from retina_core.disease.assessment import DiseaseAssessment
from retina_core.imaging.grid import Grid
from retina_core.junctions.peaks import Junctions
from retina_core.options import Modality
from retina_core.quality import ImageQuality
from retina_core.result import (
    IMPLAUSIBLE_DISC,
    NO_DISC,
    NO_EYE,
    NO_FOVEA,
    NO_SCALE,
    Bifurcation,
    Coverage,
    Disc,
    Junction,
    Missing,
    Point,
    Result,
    Scale,
    Versions,
    VesselTree,
)
from retina_core.state import Acquisition
from retina_core.trees.tree import Tree
from retina_core.utils.typing import Array

_NO_VESSEL_TYPE = Missing("Some trees cannot be called artery or vein with confidence.")
_NO_JUNCTION_EXPONENT = Missing("χ does not exist where a daughter is as wide as its parent.")


def build_rejected_result(reason: str, versions: Versions, acquisition: Acquisition | None = None) -> Result:
    """Build the result of an image that was rejected for `reason`."""
    acquisition = acquisition or Acquisition()
    result = Result(
        status="rejected",
        reason=reason,
        modality=acquisition.modality,
        eye=acquisition.eye,
        scale=acquisition.scale,
        versions=versions,
    )
    return _explain_remaining_nulls(result, "The image was rejected.")


def build_result(
    *,
    versions: Versions,
    modality: Modality,
    scale: Scale | None,
    quality: ImageQuality,
    coverage: Coverage,
    vessel_signature: str | None,
    warnings: Sequence[str],
    laterality: Laterality,
    grid: Grid,
    anatomy: Anatomy,
    measurements: VascularMeasurements | None,
    disease: DiseaseAssessment,
) -> Result:
    """Build the result of an accepted image. `measurements` is None if it was skipped as ungradable."""
    result = Result(
        status="analysed" if quality.is_gradable else "ungradable",
        reason=quality.advice,
        quality=quality.score,
        coverage=coverage,
        vessel_signature=vessel_signature,
        warnings=list(warnings),
        modality=modality,
        eye=laterality.eye,
        inferred_eye=laterality.inferred_eye,
        eye_disagrees=laterality.has_conflict,
        scale=scale,
        lesions=disease.lesions,
        exudates=disease.exudates,
        retinopathy=disease.retinopathy,
        other_disease=disease.other_disease,
        diabetes=disease.diabetes,
        missing=dict(disease.missing),
        versions=versions,
    )
    if measurements is None:
        return _explain_remaining_nulls(result, "The image is ungradable.")
    return _add_measurements(result, grid, anatomy, measurements)


def build_estimated_scale(anatomy: Anatomy, grid: Grid) -> Scale | None:
    """Build the input image's scale for an eye of average size, or None if it cannot be estimated."""
    if anatomy.microns_per_pixel is None or anatomy.has_ambiguous_scale:
        return None
    return Scale(
        microns_per_pixel=_round_significant(anatomy.microns_per_pixel / grid.step), source="anatomy"
    )


def _explain_remaining_nulls(result: Result, reason: str) -> Result:
    """Return a copy of `result` in which every null field without a reason has `reason`."""
    null_fields = [name for name, value in result if value is None and name != "reason"]
    return result.model_copy(update={"missing": dict.fromkeys(null_fields, reason) | result.missing})


def _add_measurements(
    result: Result, grid: Grid, anatomy: Anatomy, measurements: VascularMeasurements
) -> Result:
    """Return a copy of `result` with the landmarks, junctions, trees and biomarkers."""
    bifurcations = [
        _build_bifurcation(geometry, grid, result.scale) for geometry in measurements.bifurcations
    ]
    trees = [_build_tree(tree, grid) for tree in measurements.vasculature.trees]
    nullable_values: list[tuple[str, Sequence[object], Missing]] = [
        ("disc", [anatomy.disc], NO_DISC),
        ("fovea", [anatomy.fovea], NO_FOVEA),
        ("scale", [result.scale], IMPLAUSIBLE_DISC if anatomy.has_implausible_disc else NO_SCALE),
        ("vessel_signature", [result.vessel_signature], NO_DISC),
        ("eye", [result.eye], NO_EYE),
        ("inferred_eye", [result.inferred_eye], NO_EYE),
        ("vessel", [tree.vessel for tree in trees], _NO_VESSEL_TYPE),
        ("chi", [bifurcation.chi for bifurcation in bifurcations], _NO_JUNCTION_EXPONENT),
        ("d0", [bifurcation.d0 for bifurcation in bifurcations], NO_SCALE),
        ("d1", [bifurcation.d1 for bifurcation in bifurcations], NO_SCALE),
        ("d2", [bifurcation.d2 for bifurcation in bifurcations], NO_SCALE),
    ]
    missing = {
        name: placeholder.reason
        for name, values, placeholder in nullable_values
        if any(value is None for value in values)
    } | {name: value.reason for name, value in measurements.biomarkers.items() if isinstance(value, Missing)}
    return result.model_copy(
        update={
            "field": anatomy.centring,
            "region": measurements.region_name,
            "disc": _build_disc(anatomy, grid),
            "fovea": None if anatomy.fovea is None else _build_point(anatomy.fovea, grid),
            "junctions": _build_junctions(measurements.vasculature.junctions, grid),
            "bifurcations": bifurcations,
            "trees": trees,
            "biomarkers": {
                name: None if isinstance(value, Missing) else _round_significant(value)
                for name, value in measurements.biomarkers.items()
            },
            "missing": missing | result.missing,
        }
    )


def _round_significant(value: float) -> float:
    """Round to six significant digits, which exceeds the measurement precision and halves the JSON size."""
    return float(f"{value:.6g}")


def _build_point(grid_point: Array, grid: Grid) -> Point:
    x, y = grid.points_to_input(grid_point).round(2).tolist()
    return Point(x=x, y=y)


def _build_disc(anatomy: Anatomy, grid: Grid) -> Disc | None:
    if anatomy.disc is None:
        return None
    centre = _build_point(anatomy.disc.centre, grid)
    return Disc(x=centre.x, y=centre.y, diameter_px=_round_significant(anatomy.disc.diameter * grid.step))


def _build_junctions(junctions: Junctions, grid: Grid) -> list[Junction]:
    points = [_build_point(grid_point, grid) for grid_point in junctions.points]
    return [
        Junction(
            x=point.x,
            y=point.y,
            kind="crossing" if probability >= 0.5 else "bifurcation",
            crossing_probability=_round_significant(probability),
        )
        for point, probability in zip(points, junctions.crossing_probability, strict=True)
    ]


def _build_bifurcation(geometry: BifurcationGeometry, grid: Grid, scale: Scale | None) -> Bifurcation:
    values = dict(geometry.shape_metrics)
    for name, width in geometry.widths.items():
        values[f"{name}_px"] = width * grid.step
        values[name] = width * grid.step * scale.microns_per_pixel if scale else None
    point = _build_point(geometry.point, grid)
    return Bifurcation.model_validate(
        {
            "x": point.x,
            "y": point.y,
            "vessel": geometry.vessel_type,
            "tree": geometry.tree_id,
            "order": geometry.order,
            **{name: value and _round_significant(value) for name, value in values.items()},
        }
    )


def _build_tree(tree: Tree, grid: Grid) -> VesselTree:
    return VesselTree(
        id=tree.id,
        vessel=tree.vessel_type,
        root=_build_point(tree.root.centreline.points[0], grid),
        from_disc=tree.from_disc,
        length_px=_round_significant(tree.length * grid.step),
        highest_order=max(tree.orders.values()),
    )
