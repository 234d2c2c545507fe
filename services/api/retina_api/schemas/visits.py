"""Schemas of visit lists, and of the status that a photographer sees."""

import datetime
from typing import Literal

from pydantic import BaseModel, Field
from pydantic.json_schema import SkipJsonSchema

from retina_api.schemas.common import CURSOR_DESCRIPTION, LIMIT_DESCRIPTION, DateRangeQuery, PatientIdField
from retina_core.outcome import Outcome
from retina_screening.db.models import ApiKey, Visit
from retina_screening.db.pagination import DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, PageRequest
from retina_screening.enums import CaptureState, GradingStage
from retina_screening.rules.second_grading import get_visible_decision, is_blinded
from retina_screening.services.visits import VisitFilter
from retina_screening.validation import PrintableText


class QueueQuery(DateRangeQuery):
    """The query parameters that the visit list and the worklist share."""

    outcome: list[Outcome | SkipJsonSchema[Literal[""]]] = Field(
        [], description="Repeat it to select several outcomes."
    )
    patient_id: PatientIdField | None = Field(None, description="Only this patient.")
    site: PrintableText | None = Field(None, description="Only visits whose last image this site sent.")
    cursor: str | None = Field(None, description=CURSOR_DESCRIPTION)
    limit: int = Field(DEFAULT_PAGE_SIZE, ge=1, le=MAX_PAGE_SIZE, description=LIMIT_DESCRIPTION)
    format: Literal["json", "csv"] = Field("json", description="The CSV file contains every page.")

    @property
    def outcomes(self) -> list[Outcome]:
        """The selected outcomes, without the empty value that an HTML form submits."""
        return [outcome for outcome in self.outcome if outcome]

    def to_page_request(self) -> PageRequest:
        """Return the parameters that select a page."""
        return PageRequest(self.cursor, self.limit)


class VisitQuery(QueueQuery):
    """The query parameters of the visit list."""

    needs_grading: bool | None = Field(None, description="True selects the grading queue.")
    closed: bool | None = Field(
        None, description="True selects closed referrals and retakes, and false the other visits."
    )

    def to_filter(self) -> VisitFilter:
        """Return the parameters that select visits."""
        return VisitFilter(
            outcomes=self.outcomes,
            start_date=self.start_date,
            end_date=self.end_date,
            patient_id=self.patient_id,
            site=self.site,
            needs_grading=self.needs_grading,
            closed=self.closed,
        )


class VisitSummary(BaseModel):
    """A visit and its outcome."""

    id: str = Field(description="The visit's id.")
    patient_id: str = Field(description="The clinic's id of the patient.")
    date: datetime.date = Field(description="The first capture date.")
    retake_date: datetime.date | None = Field(description="The last capture date, if it is not `date`.")
    version: int = Field(description="Increases whenever the evidence or a decision changes.")
    outcome: Outcome = Field(description="The screening outcome.")
    urgent: bool = Field(description="Whether the referral is urgent.")
    reasons: list[str] = Field(description="The reasons for the outcome, as text for clinicians.")
    site: str | None = Field(description="The site that sent the visit's last image.")
    needs_grading: bool = Field(description="Whether the visit is in the grading queue.")
    reviewed: bool = Field(description="Whether the latest review covers the current evidence.")
    closed: bool = Field(description="Whether a person closed the referral or the retake.")
    next_stage: GradingStage | None = Field(description="The stage that a double grading waits for.")

    @classmethod
    def from_visit(cls, visit: Visit, api_key: ApiKey) -> VisitSummary:
        """Build the summary of `visit` that `api_key` may see."""
        decision = get_visible_decision(visit, api_key)
        return VisitSummary(
            id=visit.id,
            patient_id=visit.patient.identifier,
            date=visit.start_date,
            retake_date=visit.end_date if visit.end_date != visit.start_date else None,
            version=visit.version,
            outcome=decision.outcome,
            urgent=decision.urgent,
            reasons=decision.reasons,
            site=visit.site,
            needs_grading=visit.needs_grading,
            reviewed=visit.reviewed and decision.outcome != "review",
            closed=visit.closed and not is_blinded(visit, api_key),
            next_stage=visit.next_stage,
        )

    def to_csv_row(self) -> dict[str, object]:
        """Return the fields as CSV cells, with `reasons` joined into one."""
        return dict(self) | {"reasons": " ".join(self.reasons)}


class VisitStatus(BaseModel):
    """Whether the visit has the images that it needs. It discloses no finding."""

    state: CaptureState = Field(description="`complete` means that the patient may leave.")
    left: str | None = Field(description="What the left eye still lacks; null if nothing.")
    right: str | None = Field(description="What the right eye still lacks; null if nothing.")
