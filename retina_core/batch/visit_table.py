"""The tables of visits: the screening service's grouping and outcomes, for a batch of files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from pathlib import Path
from typing import Self

from retina_core.batch.image_table import CompletedFrame
from retina_core.batch.participant_table import (
    PARTICIPANT_COLUMNS,
    PARTICIPANT_TABLE_FILENAME,
    combine_visit_frames,
)
from retina_core.batch.records import FrameRecord
from retina_core.evidence import SCREENING_FIELDS, ImageAssessment, group_by_visit
from retina_core.exceptions import RejectedImageError
from retina_core.io.header import read_header
from retina_core.metadata.dates import convert_to_local_time
from retina_core.outcome import decide_outcome, needs_retake, triage_ungraded_images
from retina_core.result import Result
from retina_core.table import write_table

VISIT_TABLE_FILENAME = "visits.csv"
VISIT_COLUMNS = ("patient_id", "date", "outcome", "urgent", "score", "reasons")

_UNKNOWN_DATE = date.min  # a patient's undated images form one visit


@dataclass(frozen=True)
class PatientFrame:
    """A frame of a known patient, with the inputs of the screening rule."""

    patient_id: str
    assessment: ImageAssessment
    record: FrameRecord

    @classmethod
    def from_frame(cls, patient_id: str, frame: CompletedFrame, result: Result, record: FrameRecord) -> Self:
        """Create the screening rule's inputs for `frame`, whose result is `result`."""
        timestamp = datetime.combine(_UNKNOWN_DATE, time.min)
        if frame.captured_at:
            timestamp = convert_to_local_time(frame.captured_at, None)
        assessment = ImageAssessment(
            capture_date=timestamp.date(),
            capture_time=timestamp.time(),
            eye=frame.job.metadata.eye or result.eye,
            # Dropping the other fields bounds the memory of a large batch.
            result=Result.model_validate(result.model_dump(include=SCREENING_FIELDS)),
            has_failed=frame.header is None and _is_image_file(frame.job.path),
        )
        return cls(patient_id, assessment, record)


type VisitFrames = Sequence[PatientFrame]


def group_frames_by_visit(frames: Iterable[PatientFrame]) -> list[VisitFrames]:
    """Return the frames of each visit, by patient and then in chronological order."""
    frames_by_patient: dict[str, list[PatientFrame]] = defaultdict(list)
    for frame in frames:
        frames_by_patient[frame.patient_id].append(frame)
    return [
        visit for patient_frames in frames_by_patient.values() for visit in _iterate_visits(patient_frames)
    ]


def write_visit_tables(output_directory: Path, visits: Sequence[VisitFrames]) -> None:
    """Write the outcomes and the biomarkers of `visits`. If there is none, remove an earlier run's tables."""
    for filename, columns, build_row in (
        (VISIT_TABLE_FILENAME, VISIT_COLUMNS, _build_outcome_row),
        (PARTICIPANT_TABLE_FILENAME, PARTICIPANT_COLUMNS, _build_participant_row),
    ):
        if visits:
            rows = (_identify_visit(visit) | build_row(visit) for visit in visits)
            write_table(output_directory / filename, rows, columns)
        else:
            (output_directory / filename).unlink(missing_ok=True)


def _iterate_visits(frames: Sequence[PatientFrame]) -> Iterator[VisitFrames]:
    assessments = [frame.assessment for frame in frames]

    def is_retake(visit_indices: list[int], _session_indices: list[int]) -> bool:
        return needs_retake([assessments[index] for index in visit_indices], {})

    for indices in group_by_visit(assessments, is_retake):
        yield [frames[index] for index in indices]


def _identify_visit(visit: VisitFrames) -> dict[str, object]:
    start_date = visit[0].assessment.capture_date
    return {"patient_id": visit[0].patient_id, "date": None if start_date == _UNKNOWN_DATE else start_date}


def _build_outcome_row(visit: VisitFrames) -> dict[str, object]:
    assessments = [frame.assessment for frame in visit]
    decision = decide_outcome(assessments, {})
    return {
        "outcome": decision.outcome,
        "urgent": decision.urgent,
        "score": triage_ungraded_images(assessments).score,
        "reasons": " ".join(decision.reasons),
    }


def _build_participant_row(visit: VisitFrames) -> dict[str, object]:
    return combine_visit_frames([frame.record for frame in visit])


def _is_image_file(path: Path) -> bool:
    """Return whether `path` has a valid header, so that it may show disease that was not analysed."""
    try:
        read_header(path.read_bytes())
    except RejectedImageError, OSError:
        return False
    return True
