"""Schemas of graders' reviews and of referrals."""

from datetime import date, datetime
from typing import Annotated, Literal, Self
from uuid import UUID

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, WithJsonSchema

from retina_core.evidence import EyeGrading, Grade
from retina_core.exceptions import InputError
from retina_core.options import Eye
from retina_core.outcome import Outcome
from retina_screening.db.models import Referral, Review
from retina_screening.enums import ClosingReason, GradingStage, SelectableClosingReason, Severity
from retina_screening.services.reviews import ReviewInput
from retina_screening.validation import IsoDate, ShortText

MAX_NOTE_LENGTH = 4000

DecidedOutcome = Literal["refer", "refer_ungradable", "retake", "no_referral", "not_screened"]


def _validate_note(note: str) -> str:
    """Accept printable text, whitespace, and the zero-width joiners that some scripts require."""
    if not "".join(note.split()).replace("\u200c", "").replace("\u200d", "").isprintable():
        raise InputError("must be printable text")
    return note


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):  # it would compare equal to grade 0 or 1
        raise InputError(f"must be 0 to 4 or 'ungradable', not {value}")
    return value


Note = Annotated[str, Field(max_length=MAX_NOTE_LENGTH), AfterValidator(_validate_note)]
# Client generators reject an enum whose values have several types.
GradeField = Annotated[
    Grade,
    BeforeValidator(_reject_boolean),
    WithJsonSchema(
        {
            "anyOf": [
                {"type": "integer", "minimum": 0, "maximum": 4},
                {"type": "string", "enum": ["ungradable"]},
            ]
        }
    ),
]
VisitVersion = Annotated[
    int | None, Field(strict=True, description="The visit's version as it was read. Any other gives 409.")
]


class EyeGradingFields(BaseModel):
    """A grader's finding about one eye."""

    model_config = ConfigDict(extra="forbid")

    grade: GradeField = Field(
        description="0 none, 1 mild, 2 moderate, 3 severe or 4 proliferative retinopathy."
    )
    maculopathy: StrictBool = Field(False, description="Maculopathy that needs a referral.")
    other_disease: StrictBool = Field(False, description="Another disease that needs a referral.")


class ReviewRequest(BaseModel):
    """The body of a new review."""

    model_config = ConfigDict(extra="forbid")

    version: VisitVersion = None
    left: EyeGradingFields | None = Field(None, description="The grading of the left eye.")
    right: EyeGradingFields | None = Field(None, description="The grading of the right eye.")
    outcome: DecidedOutcome | None = Field(
        None,
        description="If omitted, it follows from the grades; without grades, the current one is confirmed.",
    )
    urgent: StrictBool | None = Field(None, description="If omitted, a referral keeps its urgency.")
    closed: StrictBool | None = Field(None, description="True closes the referral or the retake.")
    note: Note | None = Field(None, description="Required to lower a grader's referral.")
    recall_date: IsoDate | None = Field(None, description="Overrides the policy's recall interval.")
    reviewer: ShortText | None = Field(None, description="Stored as `on_behalf_of`. The key's holder signs.")
    image_ids: list[UUID] | None = Field(
        None, description="The analysed images that were viewed. A visit that has others gives 409."
    )

    def to_input(self) -> ReviewInput:
        """Return the fields as a `ReviewInput`."""
        fields_by_eye: dict[Eye, EyeGradingFields | None] = {"right": self.right, "left": self.left}
        return ReviewInput(
            outcome=self.outcome,
            gradings={eye: EyeGrading(**dict(fields)) for eye, fields in fields_by_eye.items() if fields},
            urgent=self.urgent,
            closed=self.closed,
            note=self.note,
            recall_date=self.recall_date,
            on_behalf_of=self.reviewer,
            version=self.version,
            image_ids=self.image_ids,
        )


class ReviewResponse(BaseModel):
    """A stored review."""

    at: datetime = Field(description="When the review was signed.")
    reviewer: str | None = Field(description="The holder of the key that signed it.")
    on_behalf_of: str | None = Field(description="The `reviewer` that the request named.")
    key_id: UUID | None = Field(description="The id of the key that signed it.")
    left: EyeGradingFields | None = Field(description="The grading of the left eye.")
    right: EyeGradingFields | None = Field(description="The grading of the right eye.")
    outcome: Outcome = Field(description="The outcome that resulted. An unseen eye is never cleared.")
    urgent: bool = Field(description="Whether the referral is urgent.")
    note: str | None = Field(description="The grader's note.")
    recall_date: date | None = Field(description="The recall date that the grader set.")
    closed: bool = Field(description="Whether the review closed the referral or the retake.")
    stage: GradingStage | None = Field(description="Null unless it is part of a double grading.")

    @classmethod
    def from_review(cls, review: Review) -> Self:
        """Build the response from a review row."""
        gradings = {eye: EyeGradingFields(**values) for eye, values in review.gradings.items()}
        return cls(
            at=review.created_at,
            reviewer=review.reviewer,
            on_behalf_of=review.on_behalf_of,
            key_id=review.key_id,
            left=gradings.get("left"),
            right=gradings.get("right"),
            outcome=review.outcome,
            urgent=review.urgent,
            note=review.note,
            recall_date=review.recall_date,
            closed=review.closed,
            stage=review.stage,
        )


class ClosureRequest(BaseModel):
    """The reason for closing a referral."""

    model_config = ConfigDict(extra="forbid")

    reason: SelectableClosingReason = Field(description="Why the referral ends.")
    note: Note | None = Field(None, description="Required with `raised_in_error` and `other`.")
    version: VisitVersion = None


class ReferralResponse(BaseModel):
    """A referral. The closing fields are null while it is open."""

    opened_at: datetime = Field(description="When the referral was raised.")
    outcome: Literal["refer", "refer_ungradable"] = Field(description="The screening outcome.")
    urgent: bool = Field(description="Whether the referral is urgent.")
    confirmed: bool = Field(description="Whether a grader made or confirmed it.")
    closed_at: datetime | None = Field(description="When it was closed.")
    closed_by: str | None = Field(description="The person who closed it.")
    closing_reason: ClosingReason | None = Field(description="Why it was closed.")
    closing_note: str | None = Field(description="The note that came with the closure.")

    @classmethod
    def from_referral(cls, referral: Referral) -> Self:
        """Build the response from a referral row."""
        return cls(
            opened_at=referral.created_at,
            outcome="refer_ungradable" if referral.severity == Severity.UNGRADABLE else "refer",
            urgent=referral.severity == Severity.URGENT,
            confirmed=referral.is_confirmed,
            closed_at=referral.closed_at,
            closed_by=referral.closed_by,
            closing_reason=referral.closing_reason,
            closing_note=referral.closing_note,
        )
