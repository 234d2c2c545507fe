"""The schema of an analysis result.

Positions are 0-based pixel coordinates in the input image after its EXIF orientation is applied; x is the
column. Lengths are in micrometres unless the name ends in `_px`, and angles are in degrees. A value that
could not be measured is None, and `Result.missing` gives the reason.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from retina_core.exceptions import InputError
from retina_core.options import Eye, Modality, Options

if TYPE_CHECKING:
    from retina_core.utils.typing import Array

# Increment whenever a code change can alter a measurement.
PIPELINE_VERSION = "2"

Status = Literal["analysed", "ungradable", "rejected"]
VesselType = Literal["artery", "vein"]
Centring = Literal["disc", "macula", "other"]
RegionName = Literal["posterior_pole", "around_disc", "whole_field"]
ScaleSource = Literal["given", "dicom", "vol", "anatomy"]
RetinalPart = Literal["macula", "disc", "superior_arcade", "inferior_arcade"]
LesionType = Literal["exudates", "haemorrhages", "microaneurysms", "cotton_wool"]
REFERABLE_MACULAR_GRADE = 2
DISEASE_FIELDS = ("lesions", "exudates", "retinopathy", "other_disease", "diabetes")


@dataclass(frozen=True)
class Missing:
    """A placeholder for a value that could not be measured; `reason` goes into `Result.missing`."""

    reason: str


NO_DISC = Missing("The optic disc is not in the picture.")
IMPLAUSIBLE_DISC = Missing(
    "The outline of the optic disc is implausible: it may include atrophy, myelinated fibres or glare."
)
NO_FOVEA = Missing("The fovea is not in the picture, or cannot be made out.")
NO_SCALE = Missing(
    "No scale was given, and it cannot be estimated without the optic disc or, if that is small, the fovea."
)
NO_EYE = Missing("The picture does not show clearly which eye it is.")

type Measurements = dict[str, float | Missing]


class ResultModel(BaseModel):
    """Base class of the immutable models that make up a result."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True
    )


class Point(ResultModel):
    """A position in pixels of the input image."""

    x: float = Field(description="The column, in pixels of the input image.")
    y: float = Field(description="The row, in pixels of the input image.")


class Disc(Point):
    """The centre and equivalent diameter of the optic disc."""

    diameter_px: float = Field(description="The diameter of a circle of equal area, in pixels.")


class Scale(ResultModel):
    """The size of an input pixel on the retina, and the source of that value."""

    microns_per_pixel: float = Field(description="The size of an input pixel on the retina, in micrometres.")
    source: ScaleSource = Field(description="The caller, the file's header, or an estimate from the anatomy.")


class Coverage(ResultModel):
    """How much of the retina is readable: illuminated, free of glare and graphics, and in focus."""

    readable_fraction: float = Field(description="0 to 1: the readable fraction of the field of view.")
    parts: dict[RetinalPart, float] = Field(
        description="0 to 1: the readable fraction of each part; for an arcade, of its least readable sector."
    )
    missing_parts: list[RetinalPart] = Field(description="The parts that this image does not show readably.")
    advice: str | None = Field(default=None, description="For the photographer, if a part is missing.")


class Junction(Point):
    """A detected bifurcation or crossing."""

    kind: Literal["bifurcation", "crossing"] = Field(description="The type of junction.")
    crossing_probability: float = Field(
        description="0 to 1: the probability that the junction is a crossing."
    )


class Bifurcation(Point):
    """The parent has width d0, the wider daughter d1 and the narrower d2."""

    vessel: VesselType | None = Field(description="Artery or vein; null if undetermined.")
    tree: int = Field(description="The `id` of its tree.")
    order: int = Field(
        description="The parent's branching order: 1 on the trunk, 2 on its side branches, ..."
    )
    d0: float | None = Field(description="The parent's width, in micrometres.")
    d1: float | None = Field(description="The wider daughter's width, in micrometres.")
    d2: float | None = Field(description="The narrower daughter's width, in micrometres.")
    d0_px: float = Field(description="The parent's width, in pixels.")
    d1_px: float = Field(description="The wider daughter's width, in pixels.")
    d2_px: float = Field(description="The narrower daughter's width, in pixels.")
    theta: float = Field(description="The angle between the daughters, in degrees.")
    theta1: float = Field(description="The wider daughter's branching angle, in degrees.")
    theta2: float = Field(description="The narrower daughter's branching angle, in degrees.")
    lambda_: float = Field(alias="lambda", description="d2 / d1.")
    alpha: float = Field(description="(d2 / d1)².")
    lambda1: float = Field(description="d1 / d0.")
    lambda2: float = Field(description="d2 / d0.")
    gamma: float = Field(description="(d1² + d2²) / d0².")
    chi: float | None = Field(description="The junction exponent: d0^χ = d1^χ + d2^χ. Null if there is none.")
    rho: float = Field(description="The deviation from Murray's law: (d0³ − d1³ − d2³)^⅓ / d0.")


class VesselTree(ResultModel):
    """A connected tree of vessel segments."""

    id: int = Field(description="The tree's number within this result.")
    vessel: VesselType | None = Field(description="Artery or vein; null if undetermined.")
    root: Point = Field(description="The end from which the tree branches.")
    from_disc: bool = Field(description="Whether the tree is connected to the optic disc.")
    length_px: float = Field(description="The total length of its segments, in pixels.")
    highest_order: int = Field(description="The highest branching order of its segments.")


class LesionLoad(ResultModel):
    """The count and total area of the lesions of one type."""

    count: int = Field(description="The number of lesions.")
    area: float | None = Field(description="In square micrometres.")
    area_px: float = Field(description="The total area, in pixels.")


class Exudates(ResultModel):
    """Hard exudates and their position relative to the fovea."""

    score: float = Field(description="0 to 1: the evidence that the image shows hard exudates.")
    present: bool = Field(description="Whether hard exudates were found.")
    macular_grade: int | None = Field(
        description="0: none; 1: beyond one disc diameter of the fovea; 2: within it."
    )
    fovea_distance: float | None = Field(
        default=None, description="From the nearest exudate to the fovea, in disc diameters."
    )

    @property
    def is_macular(self) -> bool:
        """Whether exudates lie within one disc diameter of the fovea, which is referable maculopathy."""
        return self.macular_grade == REFERABLE_MACULAR_GRADE


class OperatingPoint(ResultModel):
    """The triage thresholds that applied when an image was analysed."""

    review: float = Field(description="The visit score at or above which the visit needs grading.")
    refer: float = Field(description="The visit score from which the patient is referred.")
    urgent: float = Field(description="The `severe_score` from which a referral is urgent.")


class Retinopathy(ResultModel):
    """The diabetic retinopathy finding."""

    score: float = Field(description="0 to 1: the evidence of diabetic retinopathy of grade 2 or worse.")
    referable: bool = Field(description="Whether `grade` is 2 or more.")
    grade: int = Field(
        description="The most probable grade on the more probable side of the referral boundary: 0 none, "
        "1 mild, 2 moderate, 3 severe, 4 proliferative."
    )
    needs_grading: bool = Field(
        default_factory=lambda fields: fields.get("referable", True),
        description="Whether `score` is too high to clear the visit without a grader.",
    )
    severe_score: float | None = Field(default=None, description="0 to 1: the evidence of grade 3 or 4.")
    operating_point: OperatingPoint | None = Field(default=None, description="The thresholds of the triage.")


class OtherDisease(ResultModel):
    """The finding for diseases other than diabetic retinopathy."""

    score: float = Field(description="0 to 1: the evidence of a disease other than diabetic retinopathy.")
    suspected: bool = Field(description="Whether `score` reaches the model's threshold.")


class Diabetes(ResultModel):
    """The calibrated output of the diabetes model."""

    score: float = Field(description="The probability of the label, at the stated prevalence.")
    trained_on: str = Field(description="The label that the model learned, and what its score means.")
    prevalence: float = Field(description="0 to 1: the assumed frequency of the label in the population.")


class Versions(ResultModel):
    """The pipeline version, model versions and methods that produced a result."""

    pipeline: str = Field(description="The version of the measuring code.")
    models: dict[str, str] = Field(default={}, description="The version of each model, by name.")
    methods: dict[str, str] = Field(
        default={}, description="The method of each configurable stage, by stage."
    )

    @classmethod
    def from_options(cls, options: Options, model_versions: Mapping[str, str] | None = None) -> Self:
        """Return the current pipeline version with the methods that `options` selects."""
        methods: dict[str, str] = {
            "segmenter": options.segmenter,
            "junctions": options.junctions,
            "grouping": options.grouping,
        }
        return cls(pipeline=PIPELINE_VERSION, models=dict(model_versions or {}), methods=methods)

    def add_given_masks(self, mask_names: Collection[str]) -> Self:
        """Return a copy whose `methods` records the masks that the caller gave, if any."""
        given_masks = {"given_masks": "+".join(sorted(mask_names))} if mask_names else {}
        return self.model_copy(update={"methods": self.methods | given_masks})


@dataclass(frozen=True)
class _AttachedMasks:
    """Arrays that take no part in the comparison of results."""

    arrays: Mapping[str, Array] | None = field(default=None, compare=False)


class Result(ResultModel):
    """The analysis of one image."""

    schema_version: int = Field(default=1, description="The version of this schema.")
    status: Status = Field(description="`analysed`, or why there are no measurements.")
    reason: str | None = Field(
        default=None, description="Why the image was not analysed, and what to do about it."
    )
    quality: float | None = Field(default=None, description="0 to 1; below 0.5 the image is ungradable.")
    coverage: Coverage | None = Field(default=None, description="The readable parts of the retina.")
    warnings: list[str] = Field(
        default=[], description="Corrections applied to the input, and input values that were ignored."
    )
    modality: Modality | None = Field(default=None, description="The type of image.")
    eye: Eye | None = Field(
        default=None, description="As given by the caller or the file; otherwise as inferred."
    )
    inferred_eye: Eye | None = Field(default=None, description="The laterality predicted from the pixels.")
    eye_disagrees: bool = Field(default=False, description="The pixels confidently contradict the given eye.")
    field: Centring | None = Field(default=None, description="What the image is centred on.")
    region: RegionName | None = Field(default=None, description="Where the vessel pattern was measured.")
    scale: Scale | None = Field(default=None, description="The size of a pixel on the retina.")
    disc: Disc | None = Field(default=None, description="The optic disc.")
    fovea: Point | None = Field(default=None, description="The centre of the fovea.")
    vessel_signature: str | None = Field(
        default=None, description="The vessel pattern around the disc, to recognise two images of one eye."
    )
    junctions: list[Junction] | None = Field(
        default=None, description="Every detected bifurcation and crossing."
    )
    bifurcations: list[Bifurcation] | None = Field(
        default=None, description="The geometry of each measurable bifurcation."
    )
    trees: list[VesselTree] | None = Field(default=None, description="The vessel trees.")
    biomarkers: dict[str, float | None] | None = Field(
        default=None, description="The value of each biomarker by name; null if not measured."
    )
    lesions: dict[LesionType, LesionLoad] | None = Field(
        default=None, description="The detected lesions, by type."
    )
    exudates: Exudates | None = Field(default=None, description="The finding for hard exudates.")
    retinopathy: Retinopathy | None = Field(default=None, description="The finding for diabetic retinopathy.")
    other_disease: OtherDisease | None = Field(default=None, description="The finding for other diseases.")
    diabetes: Diabetes | None = Field(
        default=None, description="The diabetes estimate. It does not affect the outcome."
    )
    missing: dict[str, str] = Field(default={}, description="The reason for each null field, by field name.")
    versions: Versions = Field(description="The software that produced the result.")

    _masks: _AttachedMasks = PrivateAttr(_AttachedMasks())

    @property
    def masks(self) -> Mapping[str, Array]:
        """The masks by name, in input pixels. They are not part of the JSON document."""
        if self._masks.arrays is None:
            raise InputError("The result has no masks. Call retina_core.analyze with masks=True.")
        return self._masks.arrays

    def attach_masks(self, masks: Mapping[str, Array]) -> Self:
        """Return a copy of the result that has `masks`."""
        result = self.model_copy()
        result._masks = _AttachedMasks(masks)
        return result
