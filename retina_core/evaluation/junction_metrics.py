"""Detection and classification metrics for junctions, and the error of branching angles."""

from collections.abc import Iterator, Sequence

import numpy as np

from retina_core.datasets.manifest import Sample
from retina_core.datasets.views import JunctionAnnotations
from retina_core.evaluation.metrics import compute_ratio
from retina_core.evaluation.pooling import PartialMetric, create_auc, create_median, create_ratio
from retina_core.geometry.curves import sample_nearest
from retina_core.geometry.matching import match_points
from retina_core.result import Point, Result
from retina_core.utils.typing import Array

# 8 px is 200 µm on a DRIVE image. On a larger image, the match radii grow in proportion to the shorter side.
REFERENCE_SIDE_PX = 565
MATCH_RADIUS_PX = 8
STRICT_MATCH_RADIUS_PX = 5


def score_junctions(sample: Sample, result: Result, shape: tuple[int, int]) -> Iterator[PartialMetric]:
    """Yield the F1 scores and type metrics of the junctions in the labelled region of an image of `shape`."""
    if not len(sample.get_points("bifurcation")):
        return
    labelled_mask = sample.get_labelled_mask(shape)
    true_points, is_crossing = sample.get_junctions()
    is_labelled = sample_nearest(labelled_mask, true_points)
    true_points, is_crossing = true_points[is_labelled], is_crossing[is_labelled]
    detections = [
        junction
        for junction in result.junctions or []
        if sample_nearest(labelled_mask, np.array([junction.x, junction.y]))
    ]
    point_count = len(true_points) + len(detections)
    strict_matches, _ = _match_detections(true_points, detections, STRICT_MATCH_RADIUS_PX, shape)
    yield create_ratio("junction_f1_5px", 2 * len(strict_matches), point_count)
    true_indices, detected_indices = _match_detections(true_points, detections, MATCH_RADIUS_PX, shape)
    yield create_ratio("junction_f1", 2 * len(true_indices), point_count)
    y_true, matches = is_crossing[true_indices], [detections[index] for index in detected_indices]
    y_pred = np.array([junction.kind == "crossing" for junction in matches], bool)
    yield create_ratio("junction_kind_accuracy", np.sum(y_true == y_pred), len(matches))
    yield create_auc("crossing_auc", y_true, [junction.crossing_probability for junction in matches])


def score_angles(sample: Sample, result: Result, shape: tuple[int, int]) -> Iterator[PartialMetric]:
    """Yield the fraction of the annotated branching angles that was measured, and their median error."""
    if not len(angles := sample.get_angles()):
        return
    bifurcations = result.bifurcations or []
    true_indices, detected_indices = _match_detections(angles[:, :2], bifurcations, MATCH_RADIUS_PX, shape)
    measured_degrees = [bifurcations[index].theta for index in detected_indices]
    yield create_ratio("angles_measured", len(true_indices), len(angles))
    yield create_median("angle_error_deg", np.abs(angles[true_indices, 2] - measured_degrees))


def compute_junction_f1(annotations: Sequence[JunctionAnnotations], detections: Sequence[Array]) -> float:
    """Compute the pooled F1 score of resampled images. Each of `detections` is an (N, 2) array of points."""
    match_count = point_count = 0
    for junctions, points in zip(annotations, detections, strict=True):
        scored_points = points[sample_nearest(junctions.labelled_mask, points)]
        match_count += len(junctions.match_detections(scored_points)[0])
        point_count += len(scored_points) + len(junctions.points)
    return compute_ratio(2 * match_count, point_count)


def _match_detections(
    true_points: Array, detections: Sequence[Point], reference_radius_px: float, shape: tuple[int, int]
) -> tuple[Array, Array]:
    detected_points = np.array([(point.x, point.y) for point in detections]).reshape(-1, 2)
    scale = max(1, min(shape) / REFERENCE_SIDE_PX)
    return match_points(true_points, detected_points, reference_radius_px * scale)
