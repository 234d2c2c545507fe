"""Analyse one sample and compare the output with its labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

import numpy as np

from retina_core.analysis import examine
from retina_core.anatomy.landmarks import NOMINAL_FIELD_MICRONS
from retina_core.datasets.labels import has_other_disease
from retina_core.datasets.manifest import Sample
from retina_core.datasets.views import SampleView
from retina_core.evaluation.junction_metrics import score_angles, score_junctions
from retina_core.evaluation.mask_metrics import score_masks, score_vessel_probability
from retina_core.evaluation.patch_grouping import score_spectral_methods, score_trees
from retina_core.evaluation.pooling import PartialMetric, create_auc, create_ratio
from retina_core.exceptions import InputError, RetinaError
from retina_core.grouping.patch import PatchSource
from retina_core.imaging.grid import GRID_SIZE
from retina_core.models.registry import load_model
from retina_core.options import AnalysisParameters, Options
from retina_core.result import Result
from retina_core.state import PipelineState
from retina_core.triage import MIN_REFERABLE_GRADE, MIN_URGENT_GRADE
from retina_core.utils.typing import Array
from retina_core.visualization.masks import draw_masks

# A fraction of the image's shorter side: about a third of a disc diameter.
LANDMARK_TOLERANCE = 0.05
# The quality gate may either accept or stop an image with one of these findings.
LOW_QUALITY_FINDINGS = ("cataract", "low image quality")


@dataclass(frozen=True)
class SampleEvaluation:
    """The partial metrics of one sample, and its result for the metrics that compare several images."""

    partial_metrics: list[PartialMetric]
    result: Result


def evaluate_sample(sample: Sample, options: Options, include_patches: bool = False) -> SampleEvaluation:
    """Analyse the image without its metadata, and score it. `include_patches` adds the spectral methods."""
    state = examine(sample.path.read_bytes(), AnalysisParameters(), options)
    result, shape = state.result, sample.read_shape()
    partial_metrics = [
        *score_quality_gate(sample, result),
        *score_anatomy(sample, result, shape),
        *score_disease(sample, result),
        *score_junctions(sample, result, shape),
        *score_angles(sample, result, shape),
        *_score_segmentation(sample, state, shape),
        *(_score_patches(sample, state, options) if include_patches else ()),
    ]
    # The results of a whole dataset are held in memory, and these lists are most of their size.
    summary = result.model_copy(update={"junctions": None, "bifurcations": None, "trees": None})
    return SampleEvaluation(partial_metrics, summary)


def score_quality_gate(sample: Sample, result: Result) -> Iterator[PartialMetric]:
    """Yield the metrics of the quality score, of the decision to analyse, and of the detected modality."""
    is_analysed = result.status == "analysed"
    if sample.gradable is False or sample.modality in ("widefield", "not_retina"):
        yield create_ratio("unusable_stopped", not is_analysed)
    elif sample.quality != "poor" and not any(
        term in sample.findings.lower() for term in LOW_QUALITY_FINDINGS
    ):
        yield create_ratio("analysed", is_analysed)
        if is_analysed and sample.modality:
            yield create_ratio("modality_accuracy", result.modality == sample.modality)
    if sample.quality == "good":
        yield create_ratio("good_analysed", is_analysed)
    if sample.quality == "poor":
        yield create_ratio("poor_stopped", not is_analysed)
    if sample.quality in ("good", "poor"):
        yield create_auc("quality_auc", [sample.quality == "good"], [result.quality or 0])


def score_anatomy(sample: Sample, result: Result, shape: tuple[int, int]) -> Iterator[PartialMetric]:
    """Yield the laterality and landmark metrics of an analysed image of `shape`."""
    if result.status != "analysed":
        return
    if sample.eye:
        yield create_ratio("eye_accuracy", result.eye == sample.eye)
    for name, landmark in (("disc", result.disc), ("fovea", result.fovea)):
        if len(points := sample.get_points(name)):
            error = np.linalg.norm(points - (landmark.x, landmark.y), axis=1).min() if landmark else np.inf
            yield create_ratio(f"{name}_found", error <= LANDMARK_TOLERANCE * min(shape))


def score_disease(sample: Sample, result: Result) -> Iterator[PartialMetric]:
    """Yield the image-level disease metrics. A missing grade on an analysed image counts as incorrect."""
    retinopathy, exudates = result.retinopathy, result.exudates
    is_referred = retinopathy.referable if retinopathy else None
    if sample.dr_grade is not None and sample.dr_grade >= MIN_URGENT_GRADE:
        yield create_ratio("severe_referred", is_referred is True)
    if sample.exudates_present is not None and exudates:
        yield create_auc("exudate_auc", [sample.exudates_present], [exudates.score])
    if result.status != "analysed":
        return
    if sample.dme_grade is not None:
        macular_grade = exudates.macular_grade if exudates else None
        yield create_ratio("macular_grade_accuracy", macular_grade == sample.dme_grade)
    if (other_disease_label := has_other_disease(sample)) is not None and result.other_disease:
        yield create_auc("other_disease_auc", [other_disease_label], [result.other_disease.score])
    if not sample.is_colour:
        return
    yield create_ratio("disease_scored", all((exudates, retinopathy, result.diabetes)))
    if sample.dr_grade is not None:
        is_referable = sample.dr_grade >= MIN_REFERABLE_GRADE
        yield create_auc("referable_auc", [is_referable], [retinopathy.score if retinopathy else 0])
        metric_name = "referable_sensitivity" if is_referable else "referable_specificity"
        yield create_ratio(metric_name, is_referred == is_referable)


def _score_segmentation(
    sample: Sample, state: PipelineState, shape: tuple[int, int]
) -> Iterator[PartialMetric]:
    if not sample.mask_paths:
        return
    _check_mask_sizes(sample, shape)
    grid_image, vasculature = state.retina, state.vasculature
    predicted_masks: dict[str, Array] = draw_masks(state, grid_image.grid) if grid_image else {}
    yield from score_masks(sample, predicted_masks, shape)
    if sample.has_mask("vessels") and grid_image and vasculature:
        probability = grid_image.grid.image_to_input(vasculature.probability)
        fov_mask = grid_image.grid.image_to_input(grid_image.fov_mask.view(np.uint8)) > 0
        yield from score_vessel_probability(sample, probability, fov_mask)
    if sample.has_mask("av") and len(sample.get_points("crossing")):
        yield from score_trees(sample, predicted_masks.get("trees", np.zeros(shape, np.uint16)))


def _check_mask_sizes(sample: Sample, shape: tuple[int, int]) -> None:
    for mask_name, path in sample.mask_paths.items():
        if (mask_shape := sample.load_mask(mask_name).shape[:2]) != shape:
            raise InputError(f"The mask {path} has height and width {mask_shape}, but its image has {shape}.")


def _score_patches(sample: Sample, state: PipelineState, options: Options) -> Iterator[PartialMetric]:
    grid_image, vasculature, modality = state.retina, state.vasculature, state.result.modality
    if grid_image and vasculature and modality and sample.has_mask("av") and sample.has_junctions:
        source = PatchSource.of(
            grid_image, vasculature.probability, NOMINAL_FIELD_MICRONS / GRID_SIZE, modality
        )
        model_loader = partial(load_model, models_directory=options.models)
        yield from score_spectral_methods(SampleView(sample, grid_image), source, model_loader)


def raise_worker_crash(sample: Sample) -> NoReturn:
    """Report that the analysis of `sample` terminated its worker process."""
    raise RetinaError(f"The worker process crashed while analysing {sample.path}, possibly out of memory.")
