"""Schemas of a patient's recall and the clinic's screening policy."""

from datetime import date
from typing import Annotated, cast

from pydantic import BaseModel, ConfigDict, Field, StrictBool

from retina_api.schemas.reviews import DecidedOutcome
from retina_screening.enums import ScreeningStatus
from retina_screening.services.recall import RecallUpdate
from retina_screening.validation import IsoDate

MAX_RECALL_MONTHS = 120
_DEFAULT_STATUS: ScreeningStatus = "active"

RecallMonths = Annotated[int, Field(ge=0, le=MAX_RECALL_MONTHS, strict=True)]


class RecallRequest(BaseModel):
    """Changes to a patient's recall. An omitted field keeps its value."""

    model_config = ConfigDict(extra="forbid")

    # A factory keeps the default out of the schema. Generated clients would send it and reactivate patients.
    screening_status: ScreeningStatus = Field(
        default_factory=lambda: _DEFAULT_STATUS,
        description="Only an active patient is recalled.",
    )
    recall_date: IsoDate | None = Field(None, description="Null cancels the recall until the next visit.")

    def to_update(self) -> RecallUpdate:
        """Return the fields that were set explicitly."""
        return cast(RecallUpdate, self.model_dump(exclude_unset=True))


class RecallResponse(BaseModel):
    """A patient's screening status and next recall date."""

    screening_status: ScreeningStatus = Field(description="Only an active patient is recalled.")
    recall_date: date | None = Field(description="The date on which the next screening is due.")


class PolicyRequest(BaseModel):
    """Changes to the screening policy. An omitted field or outcome keeps its value."""

    model_config = ConfigDict(extra="forbid")

    recall_months: dict[DecidedOutcome, RecallMonths] = Field(
        default_factory=dict, description="The recall interval after each outcome."
    )
    second_grading: StrictBool | None = Field(
        None, description="Whether referrals and sampled visits are graded twice."
    )
    sample_fraction: float | None = Field(
        None, ge=0, le=1, description="The fraction of cleared visits that is graded twice."
    )


class PolicyResponse(BaseModel):
    """A clinic's screening policy."""

    model_config = ConfigDict(from_attributes=True)

    recall_months: dict[DecidedOutcome, int] = Field(description="The recall interval after each outcome.")
    second_grading: bool = Field(description="Whether referrals and sampled visits are graded twice.")
    sample_fraction: float = Field(description="The fraction of cleared visits that is graded twice.")
