"""Schemas of the worklist."""

import datetime
from typing import Self

from pydantic import BaseModel, Field

from retina_api.schemas.common import SexField
from retina_api.schemas.visits import QueueQuery
from retina_core.outcome import Outcome
from retina_screening.db.models import ApiKey, WorklistEntry
from retina_screening.enums import ScreeningStatus, WorklistPriority
from retina_screening.rules.second_grading import get_visible_decision
from retina_screening.services.worklist import WorklistFilter
from retina_screening.validation import ShortText


class WorklistQuery(QueueQuery):
    """The query parameters of the worklist. `outcome` excludes closed referrals and retakes."""

    search_text: ShortText | None = Field(
        None, alias="q", description="Part of an id or a name, in any case and without accents."
    )
    unreviewed: bool = Field(False, description="Only patients with a visit that lacks a current review.")
    due: bool = Field(False, description="Only patients whose recall date is today or earlier.")
    closed: bool = Field(False, description="Only closed referrals and retakes.")

    def to_filter(self) -> WorklistFilter:
        """Return the parameters that select entries."""
        return WorklistFilter(
            outcomes=self.outcomes,
            start_date=self.start_date,
            end_date=self.end_date,
            patient_id=self.patient_id,
            search_text=self.search_text,
            site=self.site,
            unreviewed=self.unreviewed,
            due=self.due,
            closed=self.closed,
        )


class WorklistEntryResponse(BaseModel):
    """A patient with their highest-priority visit."""

    patient_id: str = Field(description="The clinic's id of the patient.")
    outcome: Outcome | None = Field(description="Null for a patient without a visit.")
    urgent: bool = Field(description="Whether the referral is urgent.")
    closed: bool = Field(description="Whether a person closed the listed visit's referral or retake.")
    date: datetime.date | None = Field(description="The date of the listed visit.")
    visit_id: str | None = Field(description="The id of the listed visit.")
    reasons: list[str] = Field(description="The reasons for the outcome, as text for clinicians.")
    site: str | None = Field(description="The site that sent the listed visit's last image.")
    reviewed: bool = Field(description="Whether a review covers the listed visit's current evidence.")
    recall_date: datetime.date | None = Field(description="The date on which the next screening is due.")
    birth_date: datetime.date | None = Field(description="The patient's date of birth.")
    sex: SexField = Field(description="The patient's sex.")
    screening_status: ScreeningStatus = Field(description="Only an active patient is recalled.")

    @classmethod
    def from_entry(cls, entry: WorklistEntry, api_key: ApiKey) -> Self:
        """Build the response from a worklist row."""
        decision = get_visible_decision(entry.visit, api_key) if entry.visit else None
        return cls(
            patient_id=entry.patient.identifier,
            outcome=decision.outcome if decision else None,
            urgent=entry.priority_rank == WorklistPriority.URGENT and bool(decision and decision.urgent),
            closed=entry.priority_rank == WorklistPriority.CLOSED,
            date=entry.visit_date if entry.outcome else None,
            visit_id=entry.visit_id,
            reasons=decision.reasons if decision else [],
            site=entry.site,
            reviewed=entry.reviewed,
            recall_date=entry.recall_date,
            birth_date=entry.patient.birth_date,
            sex=entry.patient.sex,
            screening_status=entry.patient.screening_status,
        )

    def to_csv_row(self) -> dict[str, object]:
        """Return the fields as CSV cells, with `reasons` joined into one."""
        return dict(self) | {"reasons": " ".join(self.reasons)}
