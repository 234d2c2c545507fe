"""The immutable values that the pipeline stages exchange."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from retina_core.anatomy.landmarks import Anatomy
from retina_core.disease.assessment import DiseaseAssessment
from retina_core.imaging.grid import GridImage
from retina_core.lifting.resampling import ResampledImage
from retina_core.models.registry import ModelLoader
from retina_core.options import Eye, Modality
from retina_core.result import Result, Scale
from retina_core.trees.vasculature import Vasculature
from retina_core.utils.typing import Array
from retina_core.vessels.segmentation import VesselMaps


@dataclass(frozen=True)
class Acquisition:
    """The caller's parameters merged with the file header. None means unknown."""

    eye: Eye | None = None
    modality: Modality | None = None
    scale: Scale | None = None
    age: float | None = None
    sex: str | None = None


@dataclass(frozen=True)
class PipelineContext:
    """The inputs shared by the interchangeable segmentation and junction detection methods."""

    retina: GridImage
    modality: Modality
    microns_per_pixel: float
    """Scale of the grid; that of a nominal 45° field if the image's scale is unknown."""
    vessel_maps: VesselMaps
    get_model: ModelLoader

    @cached_property
    def resampled_image(self) -> ResampledImage:
        """The image at the fixed scale of the orientation score methods."""
        return ResampledImage.from_grid_image(self.retina, self.microns_per_pixel)


@dataclass(frozen=True)
class PipelineState:
    """A result and the stage outputs on the grid. The output of a stage that did not run is None."""

    result: Result
    retina: GridImage | None = None
    anatomy: Anatomy | None = None
    vasculature: Vasculature | None = None
    disease: DiseaseAssessment | None = None
    stage_seconds: Mapping[str, float] = field(default_factory=dict)
    """Wall-clock duration of each completed stage."""
    read_input_pixels: Callable[[], Array] | None = None
    """Returns the input, which it decodes again if the input is large. None if it could not be decoded."""

    @property
    def input_pixels(self) -> Array | None:
        """The decoded (H, W, 3) uint8 input, also of an image that was then rejected."""
        return self.read_input_pixels() if self.read_input_pixels else None
