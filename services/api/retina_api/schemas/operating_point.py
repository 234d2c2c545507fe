"""Schemas of a clinic's operating point."""

from collections import Counter
from datetime import datetime
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from retina_core.exceptions import InputError
from retina_core.result import OperatingPoint
from retina_screening.db.models import OperatingPointVersion
from retina_screening.services.operating_points import OperatingPointState, TriageAction, TriageTransition
from retina_screening.validation import LongText

_REASON_DESCRIPTION = "Why the thresholds were changed."


class ThresholdsRequest(BaseModel):
    """Proposed triage thresholds."""

    model_config = ConfigDict(extra="forbid")

    review: float = Field(gt=0, lt=1, description="The visit score from which a grader must look.")
    refer: float = Field(gt=0, lt=1, description="The visit score from which the patient is referred.")
    urgent: float = Field(gt=0, lt=1, description="The `severe_score` from which a referral is urgent.")

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.review > self.refer:
            raise InputError(f"`review` ({self.review:g}) must not be greater than `refer` ({self.refer:g})")
        return self

    def to_operating_point(self) -> OperatingPoint:
        """Return the thresholds."""
        return OperatingPoint(review=self.review, refer=self.refer, urgent=self.urgent)


class OperatingPointRequest(ThresholdsRequest):
    """A new version of the operating point."""

    version: int = Field(ge=0, description="The version that this one replaces. Any other is a 409.")
    reason: LongText = Field(description=_REASON_DESCRIPTION)


class OperatingPointVersionResponse(BaseModel):
    """One version of a clinic's operating point."""

    version: int = Field(description="The version number, from 1.")
    created_at: datetime = Field(description="When the version was set.")
    holder: str | None = Field(description="The holder of the key that set it.")
    reason: str = Field(description=_REASON_DESCRIPTION)
    model_version: str = Field(description="The version of the grading model that it applies to.")
    thresholds: OperatingPoint = Field(description="The thresholds.")

    @classmethod
    def from_record(cls, record: OperatingPointVersion) -> Self:
        """Build the response from a stored version."""
        return cls(
            version=record.version,
            created_at=record.created_at,
            holder=record.key.owner,
            reason=record.reason,
            model_version=record.model_version,
            thresholds=OperatingPoint(**record.thresholds),
        )


class OperatingPointResponse(BaseModel):
    """A clinic's operating point. The model's fields are null until a colour image has been analysed."""

    version: int = Field(description="The newest version, or 0 if the clinic has never set thresholds.")
    model_version: str | None = Field(description="The grading model's version in the newest result.")
    thresholds: OperatingPoint | None = Field(description="The thresholds of new analyses by that model.")
    model_thresholds: OperatingPoint | None = Field(description="The thresholds on that model's card.")
    history: list[OperatingPointVersionResponse] = Field(description="Every version, newest first.")

    @classmethod
    def from_state(cls, state: OperatingPointState) -> Self:
        """Build the response from the service's state."""
        return cls(
            version=state.version,
            model_version=state.model_version,
            thresholds=state.thresholds,
            model_thresholds=state.model_thresholds,
            history=[OperatingPointVersionResponse.from_record(record) for record in state.history],
        )


class TriageChange(BaseModel):
    """The visits whose triage would change in one way."""

    current: TriageAction = Field(description="The model's triage with the current thresholds.")
    proposed: TriageAction = Field(description="The model's triage with the proposed thresholds.")
    visits: int = Field(description="The number of visits.")
    referred_by_grader: int = Field(description="How many of them a grader referred for disease.")


class OperatingPointPreview(BaseModel):
    """The effect that proposed thresholds would have had on recent visits."""

    visits: int = Field(description="The number of visits compared: those that the current model scored.")
    changed_visits: int = Field(description="How many of them would be triaged differently.")
    changes: list[TriageChange] = Field(description="The changed visits, by current and proposed triage.")

    @classmethod
    def from_transitions(cls, counts: Counter[TriageTransition]) -> Self:
        """Build the response from the number of visits with each transition."""
        changes = []
        for current, proposed in sorted({key[:2] for key in counts if key.current != key.proposed}):
            referred_count = counts[TriageTransition(current, proposed, True)]
            visit_count = referred_count + counts[TriageTransition(current, proposed, False)]
            changes.append(
                TriageChange(
                    current=current, proposed=proposed, visits=visit_count, referred_by_grader=referred_count
                )
            )
        return cls(
            visits=counts.total(), changed_visits=sum(change.visits for change in changes), changes=changes
        )
