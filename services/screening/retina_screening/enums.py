"""Enumerated values. They are stored in the database, so changing one requires a migration."""

from enum import IntEnum
from typing import Literal

from retina_core.outcome import Outcome
from retina_core.result import Status

Role = Literal["upload", "read", "coordinate", "grade", "admin"]
JobStatus = Literal["queued", "running", "failed", Status]
BatchFileStatus = Literal["accepted", "duplicate", "held", "skipped", "refused"]
DateSource = Literal["given", "dicom", "exif", "vol", "upload"]
StatisticCategory = Literal["outcome", "stage"]
HoldReason = Literal[
    "unclear",
    "no_patient_id",
    "id_conflict",
    "ambiguous_id",
    "name_conflict",
    "issuer_conflict",
    "birth_date_conflict",
    "sex_conflict",
    "belongs_to_another",
    "no_date",
]
ReadAction = Literal[
    "image.read", "batch.read", "patient.read", "patient.exported", "list.read", "list.exported"
]
WriteAction = Literal[
    "delivery.resent",
    "image.corrected",
    "image.erased",
    "image.reanalysed",
    "image.sent_again",
    "key.changed",
    "key.created",
    "key.revoked",
    "key.rotated",
    "key.signed_in",
    "operating_point.changed",
    "pacs.changed",
    "patient.changed",
    "patient.created",
    "patient.erased",
    "patient.image_moved",
    "patient.recall_changed",
    "patient.referral_closed",
    "patient.merged",
    "patient.unmerged",
    "patient.report_sent",
    "patient.reviewed",
    "policy.changed",
    "site.changed",
    "site.created",
    "webhook.created",
    "webhook.deleted",
]
CaptureState = Literal["waiting", "complete", "retake"]
GradingStage = Literal["first", "second", "arbitration"]
ScreeningStatus = Literal["active", "deceased", "opted_out", "hospital_care"]
SelectableClosingReason = Literal["attended", "declined", "moved_away", "raised_in_error", "other"]
ClosingReason = Literal[SelectableClosingReason, "regraded", "superseded"]

# A referral that ended for one of these reasons does not prevent a new one for the same images.
CANCELLING_REASONS: tuple[ClosingReason, ...] = ("regraded", "superseded")
UNDECIDED_OUTCOMES: tuple[Outcome, ...] = ("pending", "review")
UNFINISHED_STATUSES: tuple[JobStatus, ...] = ("queued", "running")

ADMIN_ROLES: tuple[Role, ...] = ("admin",)
GRADER_ROLES: tuple[Role, ...] = ("grade", *ADMIN_ROLES)
COORDINATOR_ROLES: tuple[Role, ...] = ("coordinate", *GRADER_ROLES)
READER_ROLES: tuple[Role, ...] = ("read", *COORDINATOR_ROLES)
UPLOADER_ROLES: tuple[Role, ...] = ("upload", *GRADER_ROLES)
ALL_ROLES: tuple[Role, ...] = ("upload", *READER_ROLES)


class Priority(IntEnum):
    """Job priority. Workers claim the lowest value first."""

    INTERACTIVE = 0
    SMALL_BATCH = 1  # typically one patient's images, uploaded while the patient is still at the camera
    BULK = 2


class Severity(IntEnum):
    """The severity of a referral."""

    NONE = 0
    UNGRADABLE = 1
    ROUTINE = 2
    URGENT = 3


class WorklistPriority(IntEnum):
    """Sort order of the worklist. The members that correspond to an outcome have its name in upper case."""

    URGENT = 0
    REFER = 1
    REFER_UNGRADABLE = 2
    REVIEW = 3
    RETAKE = 4
    PENDING = 5
    NOT_SCREENED = 6
    NO_REFERRAL = 7
    CLOSED = 8
    NO_VISIT = 9
