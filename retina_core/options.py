"""The caller's inputs to an analysis: per-image parameters and pipeline options."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from retina_core.exceptions import InputError

Eye = Literal["left", "right"]
Modality = Literal["colour", "slo", "grey", "widefield"]
Segmenter = Literal["network", "bimso"]
JunctionMethod = Literal["network", "bicros", "bicros-os", "regression"]
Grouping = Literal["5d", "4d", "statistical", "none"]

# The masks that a caller can give in place of the models' segmentations.
MASK_NAMES = ("vessels", "av", "arteries", "veins", "disc", "cup", "fovea")

# From a 50-megapixel image of a 20° field to a 400-pixel image of a 60° field.
MICRONS_PER_PIXEL_RANGE = (0.5, 60.0)


def validate_scale(microns_per_pixel: float) -> float:
    """Return `microns_per_pixel`, or raise `InputError` if it is outside `MICRONS_PER_PIXEL_RANGE`."""
    minimum, maximum = MICRONS_PER_PIXEL_RANGE
    if minimum <= microns_per_pixel <= maximum:
        return microns_per_pixel
    message = f"microns_per_pixel must be between {minimum:g} and {maximum:g}, not {microns_per_pixel:g}."
    if minimum <= microns_per_pixel * 1000 <= maximum:
        message += f" If the value is in millimetres, use {microns_per_pixel * 1000:g}."
    raise InputError(message)


def _validate_choice(name: str, value: str | None, literal_type: object) -> None:
    if value is not None and value not in get_args(literal_type):
        raise InputError(f"{name} must be one of {', '.join(get_args(literal_type))}, not {value!r}.")


@dataclass(frozen=True)
class AnalysisParameters:
    """Values supplied by the caller. They override the file header, which overrides inferred values."""

    eye: Eye | None = None
    modality: Modality | None = None
    microns_per_pixel: float | None = None
    # Used only by a diabetes model that was trained with them. Age is in years on the capture date.
    age: float | None = None
    sex: str | None = None

    def __post_init__(self) -> None:
        _validate_choice("eye", self.eye, Eye)
        _validate_choice("modality", self.modality, Modality)
        if self.microns_per_pixel is not None:
            validate_scale(self.microns_per_pixel)


@dataclass(frozen=True)
class Options:
    """The methods and models of an analysis.

    Parameters
    ----------
    segmenter : {"network", "bimso"}
        Vessel segmentation method.
    junctions : {"network", "bicros", "bicros-os", "regression"}
        Junction detection method.
    grouping : {"5d", "4d", "statistical", "none"}
        Affinity kernel that links vessel segments into trees.
    models : Path or None
        Directory whose models override the bundled models of the same name.
    measure_ungradable : bool
        Also measure the biomarkers of ungradable images.
    """

    segmenter: Segmenter = "network"
    junctions: JunctionMethod = "network"
    grouping: Grouping = "5d"
    models: Path | None = None
    measure_ungradable: bool = False

    def __post_init__(self) -> None:
        _validate_choice("segmenter", self.segmenter, Segmenter)
        _validate_choice("junctions", self.junctions, JunctionMethod)
        _validate_choice("grouping", self.grouping, Grouping)
        if self.models is not None and not Path(self.models).is_dir():
            raise InputError(f"The models directory {self.models} does not exist.")
