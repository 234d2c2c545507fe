"""The compact record of each frame, which a run keeps in memory for its summaries."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from retina_core.batch.job import FileJob
from retina_core.biomarkers.catalogue import CATALOGUE
from retina_core.options import Eye, Modality
from retina_core.result import RegionName, Result, Scale, Status, Versions

_INDEX_BY_NAME = {name: index for index, name in enumerate(CATALOGUE)}


@dataclass(frozen=True, slots=True)
class FrameRecord:
    """The fields of a `Result` that `participants.csv` and `summary.html` use."""

    job: FileJob
    frame_index: int
    status: Status
    reason: str | None
    quality: float | None
    eye: Eye | None
    """The eye that the pixels show, if they contradict the given one."""
    modality: Modality | None
    region: RegionName | None
    scale: Scale | None
    versions: Versions
    values: Sequence[float]
    """The biomarkers in the catalogue's order; NaN if missing."""

    @classmethod
    def from_result(cls, job: FileJob, frame_index: int, result: Result) -> Self:
        """Create the record of a frame of `job`."""
        values = map((result.biomarkers or {}).get, CATALOGUE)
        return cls(
            job,
            frame_index,
            result.status,
            result.reason,
            result.quality,
            result.inferred_eye if result.eye_disagrees else result.eye,
            result.modality,
            result.region,
            result.scale,
            result.versions,
            array("d", (math.nan if value is None else value for value in values)),
        )

    @property
    def name(self) -> str:
        """The path of the frame's output directory, relative to that of the run."""
        return self.job.get_frame_name(self.frame_index)

    @property
    def output_directory(self) -> Path:
        """The directory of the frame's result and artifacts."""
        return self.job.get_frame_directory(self.frame_index)

    def get_value(self, name: str) -> float | None:
        """Return a biomarker, or None if it is missing."""
        value = self.values[_INDEX_BY_NAME[name]]
        return None if math.isnan(value) else value
