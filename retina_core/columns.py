"""The unit and definition of each column of the biomarker table."""

from typing import get_args

from retina_core.biomarkers.catalogue import CATALOGUE, Biomarker
from retina_core.result import Diabetes, Exudates, LesionType, OtherDisease, ResultModel, Retinopathy

__all__ = ["describe_column"]

_FINDING_MODELS: dict[str, type[ResultModel]] = {
    "retinopathy": Retinopathy,
    "exudates": Exudates,
    "other_disease": OtherDisease,
    "diabetes": Diabetes,
}
_DEFINITIONS = {
    **{
        f"{prefix}_{name}": field.description
        for prefix, model in _FINDING_MODELS.items()
        for name, field in model.model_fields.items()
    },
    **{f"{name}_count": f"Number of lesions of type {name}." for name in get_args(LesionType)},
    **{f"{name}_area": f"Total area of the lesions of type {name}." for name in get_args(LesionType)},
    "image": "The file's path, relative to the input directory.",
    "frame": "The frame index in the file, from 0.",
    "patient_id": "The patient id. A patient's images are not independent of each other.",
    "captured_at": "The capture time, in ISO 8601.",
    "status": "analysed, ungradable or rejected.",
    "reason": "Why the image was not analysed, and what to do about it.",
    "quality": "0 to 1; below 0.5 the image is ungradable.",
    "modality": "colour, slo, grey (red-free) or widefield.",
    "eye": "left or right: as given by the caller or the file, otherwise as inferred.",
    "eye_disagrees": "Whether the pixels confidently contradict the given eye.",
    "field": "What the image is centred on: macula, disc or other.",
    "region": "Where the vessel pattern was measured: posterior_pole, around_disc or whole_field.",
    "microns_per_pixel": "The image scale.",
    "scale_source": "given, dicom, vol, or anatomy (an estimate).",
    "exudates_present": "Whether hard exudates were found.",
    "other_disease_suspected": "Whether another disease is suspected.",
    "pipeline_version": "The version of the code that measured the image.",
    "model_versions": "The version of each model that was used.",
    "methods": "The methods of segmentation, junction detection and grouping, and any given masks.",
    "missing": "The reason for each empty measurement.",
    "readable_fraction": "The fraction of the field of view that is readable, from 0 to 1.",
    "missing_parts": "The parts of the retina that the image does not show readably.",
    "warnings": "Corrections applied to the input, and ignored input values.",
}
_UNITS = {
    "microns_per_pixel": "µm/px",
    "exudates_fovea_distance": "disc diameters",
    **{f"{name}_area": "µm²" for name in get_args(LesionType)},
}


def describe_column(name: str) -> Biomarker:
    """Return the dictionary entry of a column.

    Parameters
    ----------
    name : str
        One of `retina_core.table.COLUMNS`.

    Returns
    -------
    Biomarker
        For a column that is not a biomarker, `region` and `source` are empty.
    """
    if name in CATALOGUE:
        return CATALOGUE[name]
    return Biomarker(name, _UNITS.get(name, ""), _DEFINITIONS[name] or "", region="", source="")
