"""The evidence of a patient's images, and its grouping into sessions and visits."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Literal

from retina_core.options import Eye
from retina_core.result import Result

__all__ = ["EyeGrading", "Grade", "ImageAssessment", "group_by_session", "group_by_visit"]

Grade = Literal[0, 1, 2, 3, 4, "ungradable"]

MAX_RETAKE_INTERVAL = timedelta(days=30)
MAX_MIDNIGHT_GAP = timedelta(hours=2)
# The fields of `Result` that the screening rule reads, and those that a `Result` requires.
SCREENING_FIELDS = {
    "status",
    "reason",
    "modality",
    "coverage",
    "eye_disagrees",
    "vessel_signature",
    "exudates",
    "retinopathy",
    "other_disease",
    "versions",
}


@dataclass(frozen=True)
class EyeGrading:
    """A grader's finding about one eye."""

    grade: Grade
    maculopathy: bool = False
    other_disease: bool = False


@dataclass(frozen=True)
class ImageAssessment:
    """The inputs of the screening rule for one image.

    Attributes
    ----------
    capture_date : date
    eye : {"left", "right"} or None
        None if the laterality is unknown.
    result : Result or None
        The latest valid result. An image that is queued for reanalysis keeps it.
    is_pending : bool
        An analysis is queued or running.
    has_failed : bool
        The latest analysis ended without a result.
    capture_time : time
        The camera's local time; midnight if only the date is known.
    grading : EyeGrading or None
        The grading that covers the image. It replaces the findings of `result`.
    is_cleared : bool
        A grader found no reason to refer, without grading the eye. This overrules the image's findings, but
        does not make it a view of its eye.
    """

    capture_date: date
    eye: Eye | None = None
    result: Result | None = None
    is_pending: bool = False
    has_failed: bool = False
    capture_time: time = time.min
    grading: EyeGrading | None = None
    is_cleared: bool = False

    @property
    def may_be_colour(self) -> bool:
        """Whether the modality is colour or still unknown."""
        return self.result is None or self.result.modality in ("colour", None)

    @property
    def is_rejected(self) -> bool:
        """Whether a grader graded the image as ungradable."""
        return self.grading is not None and self.grading.grade == "ungradable"

    @property
    def is_graded(self) -> bool:
        """Whether a grader gave the image a grade from 0 to 4."""
        return self.grading is not None and not self.is_rejected

    @property
    def is_reviewed(self) -> bool:
        """Whether a grader's decision replaces the model's findings."""
        return self.grading is not None or self.is_cleared

    @property
    def unreviewed_result(self) -> Result | None:
        """`result`, unless a grader's decision replaces its findings."""
        return None if self.is_reviewed else self.result

    @property
    def awaits_result(self) -> bool:
        """Whether the outcome depends on an unfinished analysis."""
        return self.is_pending and self.grading is None and not (self.is_cleared and self.result)

    @property
    def has_disputed_eye(self) -> bool:
        """Whether the pixels contradict `eye`, and no grader has reviewed the image."""
        return self.unreviewed_result is not None and self.unreviewed_result.eye_disagrees


def group_by_session(assessments: Sequence[ImageAssessment]) -> list[list[int]]:
    """Group images by capture date. Dates at most `MAX_MIDNIGHT_GAP` apart across midnight are one session.

    Parameters
    ----------
    assessments : sequence of ImageAssessment

    Returns
    -------
    list of list of int
        The indices into `assessments` of each session, in chronological order.
    """
    timestamps = [datetime.combine(image.capture_date, image.capture_time) for image in assessments]
    indices_by_date: dict[date, list[int]] = defaultdict(list)
    for index in sorted(range(len(assessments)), key=timestamps.__getitem__):
        indices_by_date[assessments[index].capture_date].append(index)
    sessions: list[list[int]] = []
    for indices in indices_by_date.values():
        if sessions and timestamps[indices[0]] - timestamps[sessions[-1][-1]] <= MAX_MIDNIGHT_GAP:
            sessions[-1] += indices
        else:
            sessions.append(indices)
    return sessions


def group_by_visit(
    assessments: Sequence[ImageAssessment], is_retake: Callable[[list[int], list[int]], bool]
) -> list[list[int]]:
    """Group one patient's images into visits: a session, and the colour sessions that are its retakes.

    Parameters
    ----------
    assessments : sequence of ImageAssessment
    is_retake : callable
        Receives the indices of a visit and of a colour session at most `MAX_RETAKE_INTERVAL` later, and
        returns whether the session continues the visit.

    Returns
    -------
    list of list of int
        The indices into `assessments` of each visit, in chronological order.
    """

    def has_colour_image(indices: list[int]) -> bool:
        return any(assessments[index].may_be_colour for index in indices)

    def find_continued_visit(session: list[int]) -> list[int] | None:
        for visit in reversed(visits):
            interval = assessments[session[0]].capture_date - assessments[visit[-1]].capture_date
            if interval <= MAX_RETAKE_INTERVAL and is_retake(visit, session):
                return visit
            if has_colour_image(visit):  # other modalities do not separate a visit from its retake
                break
        return None

    visits: list[list[int]] = []
    for session in group_by_session(assessments):
        if has_colour_image(session) and (visit := find_continued_visit(session)):
            visit.extend(session)
        else:
            visits.append(session)
    return visits
