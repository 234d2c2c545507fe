"""The analysis pipeline, from the contents of an image file to a `Result`."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image

from retina_core.anatomy.landmarks import (
    NOMINAL_FIELD_MICRONS,
    Anatomy,
    find_anatomy,
)
from retina_core.anatomy.laterality import INVERSION_WARNING, infer_laterality
from retina_core.anatomy.parts import measure_coverage
from retina_core.anatomy.readability import Readability
from retina_core.anatomy.scale import find_scale_conflict
from retina_core.anatomy.vessel_signature import compute_vessel_signature
from retina_core.biomarkers.measure import measure_biomarkers
from retina_core.disease.assessment import assess_disease
from retina_core.exceptions import RejectedImageError
from retina_core.given_masks import GivenMasks
from retina_core.grouping.affinity import compute_pair_affinity
from retina_core.imaging.grid import GRID_SIZE
from retina_core.io.header import Header, read_header
from retina_core.io.pixels import read_pixels
from retina_core.junctions.bicros import find_bicros
from retina_core.junctions.peaks import JUNCTION_THRESHOLD, Junctions, find_peaks
from retina_core.junctions.regression import find_by_regression
from retina_core.models.card import get_model_versions
from retina_core.models.registry import Model, load_model
from retina_core.options import AnalysisParameters, Eye, JunctionMethod, Modality, Options, Segmenter
from retina_core.preparation import prepare_image, validate_modality
from retina_core.quality import assess_quality
from retina_core.result import Result, Scale, Versions
from retina_core.result_builder import build_estimated_scale, build_rejected_result, build_result
from retina_core.sources import ImageSource, read_source
from retina_core.state import Acquisition, PipelineContext, PipelineState
from retina_core.trees.builder import build_trees
from retina_core.trees.junction_refinement import refine_junction_types
from retina_core.trees.vasculature import Vasculature
from retina_core.utils.memory import is_large_image
from retina_core.utils.typing import Array
from retina_core.vessels.artery_vein import predict_artery_logits, split_adjacent_vessels
from retina_core.vessels.bimso import segment_bimso
from retina_core.vessels.graph import build_graph
from retina_core.vessels.segmentation import predict_vessel_maps
from retina_core.vessels.skeleton import clean_mask
from retina_core.visualization.masks import build_mask_arrays

__all__ = ["analyze", "examine", "warm_up"]

VESSEL_THRESHOLD = 0.5
# The models that only some methods use.
METHODS_BY_MODEL = {
    "bimso": {"bimso"},
    "bicros": {"bicros", "bicros-os"},
    "regression": {"regression"},
    "cooccurrence": {"statistical"},
}


def analyze(
    source: ImageSource,
    *,
    eye: Eye | None = None,
    modality: Modality | None = None,
    microns_per_pixel: float | None = None,
    age: float | None = None,
    sex: str | None = None,
    options: Options = Options(),
    frame: int = 0,
    masks: bool = False,
    from_masks: Mapping[str, ImageSource] | None = None,
) -> Result:
    """Analyse one retinal image.

    Parameters
    ----------
    source : path-like, bytes, array or PIL image
        Path or contents of an image file, or its pixels. An array is (H, W) greyscale, or (H, W, 3) RGB
        or (H, W, 4) RGBA.
    eye : {"left", "right"}, optional
        Default: from the file header, otherwise inferred from the pixels.
    modality : {"colour", "slo", "grey", "widefield"}, optional
        Default: from the file header, otherwise inferred from the pixels. A monochrome image is never
        "colour".
    microns_per_pixel : float, optional
        Size of an input pixel on the retina. Default: from the file header unless the anatomy rules that
        value out, otherwise estimated from the anatomy.
    age : float, optional
        Age in years on the capture date. Used only by a diabetes model that was calibrated with it.
    sex : {"male", "female"}, optional
        Used only by a diabetes model that was calibrated with it.
    options : Options
        Methods and models.
    frame : int
        0-based frame index in a multi-frame file.
    masks : bool
        Also provide the segmentations as `Result.masks`.
    from_masks : mapping of str to path-like, bytes, array or PIL image, optional
        Masks to measure in place of the models' segmentations, by name: "vessels", "av", "arteries",
        "veins", "disc", "cup" or "fovea". Each has the size of the image.

    Returns
    -------
    Result
        An unreadable or unusable image does not raise: see `Result.status` and `Result.reason`.

    Raises
    ------
    InputError
        If `source`, `eye`, `modality`, `microns_per_pixel` or a mask is invalid.
    ModelLoadError
        If a model is missing or does not match its model card.
    OSError
        If `source` is a path that cannot be read.
    """
    parameters = AnalysisParameters(eye, modality, microns_per_pixel, age, sex)
    state = examine(read_source(source), parameters, options, frame, from_masks)
    return state.result.attach_masks(build_mask_arrays(state)) if masks else state.result


def examine(
    content: bytes,
    parameters: AnalysisParameters = AnalysisParameters(),
    options: Options = Options(),
    frame_index: int = 0,
    from_masks: Mapping[str, ImageSource] | None = None,
) -> PipelineState:
    """Analyse one retinal image, and return the stage outputs with the result.

    Parameters
    ----------
    content : bytes
        Contents of an image file.
    parameters : AnalysisParameters
        Values that override the file header.
    options : Options
        Methods and models.
    frame_index : int
        0-based frame index in a multi-frame file.
    from_masks : mapping, optional
        As in `analyze`.

    Returns
    -------
    PipelineState
    """
    timer, models = _StageTimer(), _ModelTracker(options)
    acquisition = Acquisition(parameters.eye, parameters.modality)
    read_input_pixels = None
    try:
        acquisition = _resolve_acquisition(parameters, read_header(content))
        pixels = read_pixels(content, frame_index)
        read_input_pixels = _create_input_reader(pixels, content, frame_index)
        timer.end_stage("reading")
        image = prepare_image(pixels, acquisition.modality, models.get_model("layout"))
        acquisition = replace(acquisition, modality=image.modality)
        validate_modality(image.modality)
    except RejectedImageError as error:
        result = build_rejected_result(str(error), models.versions, acquisition)
        return PipelineState(result, stage_seconds=timer.stage_seconds, read_input_pixels=read_input_pixels)
    del pixels  # a large input must not stay in memory while the networks run

    retina, modality = image.retina, image.modality
    detected_anatomy = find_anatomy(retina, image.localization, modality, models.get_model("disc"))
    given_masks = GivenMasks.from_sources(from_masks, retina)
    anatomy = given_masks.override_anatomy(detected_anatomy, image.localization)
    timer.end_stage("anatomy")

    vessel_maps = predict_vessel_maps(retina, models.get_model("vessels"))
    readability = Readability(retina, vessel_maps.vessel, image.graphics_mask)
    image_quality = assess_quality(
        readability, image.localization, models.get_model, is_colour=modality == "colour"
    )
    laterality = infer_laterality(
        anatomy, acquisition.eye, is_gradable=image_quality.is_gradable, inversion_prior=image.inversion_prior
    )
    visible_anatomy = given_masks.remove_hidden_landmarks(detected_anatomy)
    coverage = measure_coverage(readability, visible_anatomy, is_inverted=laterality.is_inverted)
    vessel_signature = compute_vessel_signature(readability, visible_anatomy)
    timer.end_stage("vessels")

    scale, vasculature, measurements = acquisition.scale, None, None
    warnings = [*image.warnings, *([INVERSION_WARNING] if laterality.is_inverted else [])]
    warnings += given_masks.warnings
    if scale and (conflict := find_scale_conflict(scale, anatomy, retina.grid)):
        scale = None
        warnings.append(conflict)
    if image_quality.is_gradable or options.measure_ungradable:
        grid_scale = (
            scale.microns_per_pixel * retina.grid.step if scale else NOMINAL_FIELD_MICRONS / GRID_SIZE
        )
        context = PipelineContext(retina, modality, grid_scale, vessel_maps, models.get_model)
        vasculature = _trace_vasculature(context, anatomy, options, given_masks)
        timer.end_stage("trees")
        scale = scale or build_estimated_scale(anatomy, retina.grid)
        measurements = measure_biomarkers(
            retina,
            anatomy,
            vasculature,
            laterality.apparent_eye,
            modality,
            scale,
            is_inverted=laterality.is_inverted,
        )
        timer.end_stage("biomarkers")

    disease = assess_disease(
        retina,
        anatomy,
        models.get_model,
        modality=modality,
        is_gradable=image_quality.is_gradable,
        scale=scale,
        age=acquisition.age,
        sex=acquisition.sex,
    )
    timer.end_stage("disease")

    result = build_result(
        versions=models.versions.add_given_masks(given_masks.masks),
        modality=modality,
        scale=scale,
        quality=image_quality,
        coverage=coverage,
        vessel_signature=vessel_signature,
        warnings=warnings,
        laterality=laterality,
        grid=retina.grid,
        anatomy=anatomy,
        measurements=measurements,
        disease=disease,
    )
    # The copy of `retina` has no cached contrast image, which frees 16 MB for rendering.
    return PipelineState(
        result, replace(retina), anatomy, vasculature, disease, timer.stage_seconds, read_input_pixels
    )


def warm_up(options: Options = Options()) -> None:
    """Load the models of `options` and the image decoders, so that the first analysis is as fast as any.

    Call it after `set_thread_count`, because models are cached by thread count.

    Raises
    ------
    ModelLoadError
        If a model is missing or does not match its model card.
    """
    selected_methods = {options.segmenter, options.junctions, options.grouping}
    unused_names = {
        name for name, methods in METHODS_BY_MODEL.items() if methods.isdisjoint(selected_methods)
    }
    for name in get_model_versions(options.models).keys() - unused_names:
        load_model(name, options.models)
    Image.init()


class _StageTimer:
    """Records the wall-clock duration of consecutive stages."""

    def __init__(self) -> None:
        self.stage_seconds: dict[str, float] = {}
        self._start_time = time.perf_counter()

    def end_stage(self, name: str) -> None:
        end_time = time.perf_counter()
        self.stage_seconds[name], self._start_time = end_time - self._start_time, end_time


class _ModelTracker:
    """Loads models, and records the version of each model that an analysis uses."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._model_versions: dict[str, str] = {}

    def get_model(self, name: str) -> Model:
        model = load_model(name, self._options.models)
        self._model_versions[name] = model.card.version
        return model

    @property
    def versions(self) -> Versions:
        return Versions.from_options(self._options, self._model_versions)


def _create_input_reader(pixels: Array, content: bytes, frame_index: int) -> Callable[[], Array]:
    """Return a function that returns `pixels`. For a large image, it holds only the encoded `content`."""
    if is_large_image(pixels.shape[1], pixels.shape[0]):
        return partial(read_pixels, content, frame_index)
    return partial(np.asarray, pixels)  # unlike a lambda, this can be pickled


def _resolve_acquisition(parameters: AnalysisParameters, header: Header) -> Acquisition:
    scale = None
    if parameters.microns_per_pixel:
        scale = Scale(microns_per_pixel=parameters.microns_per_pixel, source="given")
    elif header.microns_per_pixel and header.scale_source:
        scale = Scale(microns_per_pixel=header.microns_per_pixel, source=header.scale_source)
    return Acquisition(
        eye=parameters.eye or header.eye,
        modality=parameters.modality or header.modality,
        scale=scale,
        age=parameters.age or header.age,
        sex=parameters.sex or header.sex,
    )


def _trace_vasculature(
    context: PipelineContext, anatomy: Anatomy, options: Options, given_masks: GivenMasks
) -> Vasculature:
    retina = context.retina
    probability = given_masks.get_vessel_probability()
    if probability is None:
        probability = _segment_vessels(options.segmenter, context)
    junctions = given_masks.filter_junctions(_detect_junctions(options.junctions, context, probability))
    artery_logits = predict_artery_logits(
        retina, context.vessel_maps.vessel, context.get_model("artery_vein")
    )
    artery_logits = given_masks.override_artery_logits(artery_logits)
    mask = clean_mask(probability > VESSEL_THRESHOLD)
    green = np.where(retina.fov_mask, retina.pixels[..., 1], np.float32(np.nan))
    split_mask = split_adjacent_vessels(mask, artery_logits)
    graph = build_graph(green, split_mask, artery_logits, junctions.crossings, anatomy.magnification)
    affinity = (
        None
        if options.grouping == "none"
        else partial(compute_pair_affinity, options.grouping, model=context.get_model)
    )
    trees = build_trees(graph, probability, anatomy.disc, affinity)
    if options.junctions == "network":
        junctions = refine_junction_types(junctions, trees)
    return Vasculature(probability, mask, junctions, trees)


def _segment_vessels(method: Segmenter, context: PipelineContext) -> Array:
    """Return the vessel probability of each grid pixel."""
    match method:
        case "network":
            return context.vessel_maps.vessel
        case "bimso":
            probability = segment_bimso(context.resampled_image, context.modality, context.get_model("bimso"))
            return probability * context.retina.fov_mask


def _detect_junctions(
    method: JunctionMethod, context: PipelineContext, vessel_probability: Array
) -> Junctions:
    """Detect junctions. The skeleton-based methods derive their skeleton from `vessel_probability`."""
    match method:
        case "network":
            return find_peaks(context.vessel_maps, JUNCTION_THRESHOLD)
        case "bicros":
            return find_bicros(context.resampled_image, context.get_model("bicros"), vessel_probability)
        case "bicros-os":
            return find_bicros(context.resampled_image, context.get_model("bicros"))
        case "regression":
            model = context.get_model("regression")
            return find_by_regression(context.resampled_image, model, vessel_probability)
