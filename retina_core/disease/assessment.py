"""The disease stage of the pipeline."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from retina_core.anatomy.landmarks import Anatomy
from retina_core.disease.classifier import classify_image
from retina_core.disease.diabetes import estimate_diabetes
from retina_core.disease.features import DiseaseFeatures
from retina_core.disease.grading import DiseaseGrades, grade_disease
from retina_core.disease.lesions import LesionMap, segment_lesions
from retina_core.disease.macula import locate_macula
from retina_core.imaging.grid import Grid, GridImage
from retina_core.models.registry import ModelLoader
from retina_core.options import Modality
from retina_core.result import (
    DISEASE_FIELDS,
    NO_SCALE,
    REFERABLE_MACULAR_GRADE,
    Diabetes,
    Exudates,
    LesionLoad,
    LesionType,
    OtherDisease,
    Retinopathy,
    Scale,
)
from retina_core.utils.typing import Array

__all__ = ["DiseaseAssessment", "assess_disease"]

NOT_COLOUR_REASON = "The disease models have seen only colour photographs."
NO_DIABETES_LABEL_REASON = "The retinopathy model was trained without a diabetes label."
UNGRADABLE_REASON = "The image is ungradable, so only a confident finding is reported."


@dataclass(frozen=True, kw_only=True)
class DiseaseAssessment:
    """The disease fields of a `Result`, and the maps from which their artifacts are rendered."""

    retinopathy: Retinopathy | None = None
    exudates: Exudates | None = None
    other_disease: OtherDisease | None = None
    lesions: dict[LesionType, LesionLoad] | None = None
    diabetes: Diabetes | None = None
    missing: Mapping[str, str] = field(default_factory=dict)
    """The reason for each field or subfield that is None, by name."""
    features: DiseaseFeatures | None = None
    lesion_maps: Mapping[LesionType, LesionMap] = field(default_factory=dict)
    diabetes_activation_map: Array | None = None
    """Low-resolution map of logits that covers the grid."""


def assess_disease(
    retina: GridImage,
    anatomy: Anatomy,
    get_model: ModelLoader,
    *,
    modality: Modality,
    is_gradable: bool,
    scale: Scale | None,
    age: float | None,
    sex: str | None,
) -> DiseaseAssessment:
    """Grade retinopathy, exudates and other disease, measure the lesions and estimate diabetes.

    Parameters
    ----------
    retina : GridImage
    anatomy : Anatomy
    get_model : callable
        Returns a model by name.
    modality : Modality
        Only colour images are assessed.
    is_gradable : bool
        If false, only confident positive findings are reported.
    scale : Scale or None
        Scale of the input image, for lesion areas in square micrometres.
    age : float or None
        Age in years on the capture date.
    sex : {"male", "female"} or None

    Returns
    -------
    DiseaseAssessment
    """
    if modality != "colour":
        return DiseaseAssessment(missing=dict.fromkeys(DISEASE_FIELDS, NOT_COLOUR_REASON))
    classifier_output = classify_image(retina, get_model("retinopathy"))
    lesion_maps = segment_lesions(retina, anatomy.disc, get_model("lesions"))
    features = DiseaseFeatures(lesion_maps, classifier_output, retina.grid.side)
    grades = grade_disease(features, locate_macula(retina, anatomy), get_model("verdicts"))
    if not is_gradable:
        return _keep_positive_findings(grades, features)

    diabetes_model = get_model("diabetes")
    is_shared_model = diabetes_model is get_model("retinopathy")
    diabetes_output = classifier_output if is_shared_model else classify_image(retina, diabetes_model)
    diabetes = estimate_diabetes(diabetes_output.logits["diabetes"], age, sex, diabetes_model.card)
    missing = _explain_missing_exudate_fields(grades.exudates)
    if not scale:
        missing["area"] = NO_SCALE.reason
    if not diabetes:
        missing["diabetes"] = NO_DIABETES_LABEL_REASON
    return DiseaseAssessment(
        retinopathy=grades.retinopathy,
        exudates=grades.exudates,
        other_disease=grades.other_disease,
        lesions={
            lesion_type: _measure_lesion_load(lesion_map, retina.grid, scale)
            for lesion_type, lesion_map in grades.lesion_maps.items()
        },
        diabetes=diabetes,
        features=features,
        missing=missing,
        lesion_maps=grades.lesion_maps,
        diabetes_activation_map=diabetes_output.activation_maps["diabetes"] if diabetes else None,
    )


def _keep_positive_findings(grades: DiseaseGrades, features: DiseaseFeatures) -> DiseaseAssessment:
    """Return the assessment of an ungradable image, which can show disease but not its absence."""
    exudates = None
    if grades.exudates.present:
        macular_grade = REFERABLE_MACULAR_GRADE if grades.exudates.is_macular else None
        exudates = grades.exudates.model_copy(update={"macular_grade": macular_grade, "fovea_distance": None})
    retinopathy = grades.retinopathy if grades.retinopathy.referable else None
    # The classifier takes heavy blur for another disease, but recognizes such an image as poor.
    is_legible = features.classifier_output.logits["poor_quality"] < 0
    other_disease = grades.other_disease if grades.other_disease.suspected and is_legible else None
    reported = {"retinopathy": retinopathy, "exudates": exudates, "other_disease": other_disease}
    missing = {name: UNGRADABLE_REASON for name in DISEASE_FIELDS if not reported.get(name)}
    return DiseaseAssessment(
        retinopathy=retinopathy,
        exudates=exudates,
        other_disease=other_disease,
        missing=missing | (_explain_missing_exudate_fields(exudates) if exudates else {}),
        features=features,
        lesion_maps=grades.lesion_maps if retinopathy else {},
    )


def _explain_missing_exudate_fields(exudates: Exudates) -> dict[str, str]:
    missing = {}
    if exudates.macular_grade is None:
        missing["macular_grade"] = "The macula is not clearly in the picture."
    if exudates.fovea_distance is None:
        missing["fovea_distance"] = (
            "It needs a clear view of the macula and the optic disc."
            if exudates.present
            else "No exudate was found."
        )
    return missing


def _measure_lesion_load(lesion_map: LesionMap, grid: Grid, scale: Scale | None) -> LesionLoad:
    area_px = lesion_map.area * grid.step**2
    area = round(area_px * scale.microns_per_pixel**2) if scale else None
    return LesionLoad(count=len(lesion_map.peak_logits), area=area, area_px=round(area_px, 1))
