"""The tables with rows for each frame: its values, and the reason for each value that is missing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from retina_core.batch.job import FileJob
from retina_core.io.header import Header
from retina_core.result import Result
from retina_core.table import build_table_row, select_missing_reasons, write_table

TABLE_FILENAME = "biomarkers.csv"
MISSING_TABLE_FILENAME = "missing.csv"
MISSING_COLUMNS = ("image", "frame", "missing_name", "missing_reason")


@dataclass(frozen=True)
class CompletedFrame:
    """A frame whose result is stored. `header` is None if the file as a whole failed."""

    job: FileJob
    header: Header | None
    frame_index: int

    @property
    def patient_id(self) -> str | None:
        """The patient id from the file list or pattern, else from the header."""
        return self.job.metadata.patient_id or (self.header.patient_id if self.header else None)

    @property
    def captured_at(self) -> datetime | None:
        """The capture time from the file list or pattern, else from the header."""
        return self.job.metadata.captured_at or (self.header.captured_at if self.header else None)

    def read_result(self) -> Result:
        """Read the stored result. Results are not kept in memory, since a run may have 100,000."""
        return self.job.read_result(self.frame_index)

    def build_row(self) -> dict[str, object]:
        """Return the frame's row of the biomarker table."""
        return {
            "image": self.job.name,
            "frame": self.frame_index,
            "patient_id": self.patient_id,
            "captured_at": self.captured_at and self.captured_at.isoformat(),
            **build_table_row(self.read_result()),
        }


def write_image_tables(output_directory: Path, frames: Sequence[CompletedFrame]) -> None:
    """Write the biomarker table, and the table of missing values of the analysed frames."""
    write_table(output_directory / TABLE_FILENAME, (frame.build_row() for frame in frames))
    write_table(output_directory / MISSING_TABLE_FILENAME, _iterate_missing_rows(frames), MISSING_COLUMNS)


def _iterate_missing_rows(frames: Sequence[CompletedFrame]) -> Iterator[dict[str, object]]:
    for frame in frames:
        if (result := frame.read_result()).status == "analysed":
            for name, reason in select_missing_reasons(result).items():
                yield dict(
                    zip(MISSING_COLUMNS, (frame.job.name, frame.frame_index, name, reason), strict=True)
                )
