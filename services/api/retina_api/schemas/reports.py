"""Schemas of the patient report."""

from dataclasses import asdict
from datetime import date
from statistics import fmean
from typing import Self
from uuid import UUID

from pydantic import BaseModel, Field

from retina_api.schemas.common import LocalDateTime
from retina_api.schemas.patients import PatientResponse
from retina_api.schemas.reviews import ReferralResponse, ReviewResponse
from retina_api.schemas.visits import VisitSummary
from retina_core.biomarkers.catalogue import CATALOGUE
from retina_core.options import Eye, Modality
from retina_core.outcome import Outcome
from retina_core.result import (
    Centring,
    Coverage,
    Diabetes,
    Exudates,
    LesionLoad,
    LesionType,
    OtherDisease,
    RegionName,
    Result,
    Retinopathy,
    Scale,
    Versions,
)
from retina_screening.db.models import ApiKey, Image, WorklistEntry
from retina_screening.enums import DateSource, JobStatus, ScreeningStatus
from retina_screening.rules.conditions import is_diabetic
from retina_screening.rules.second_grading import is_blinded
from retina_screening.services.orders import list_orders
from retina_screening.services.results import load_result
from retina_screening.services.visits import VisitDetail

DISCLAIMER = "Research and decision-support software, not a certified medical device."


class ReportImage(BaseModel):
    """The metadata and measurements of one image, without its junction lists."""

    id: UUID = Field(description="The image's id.")
    status: JobStatus = Field(description="The status of the image's latest analysis.")
    eye: Eye | None = Field(description="As given, otherwise as detected; null if unknown.")
    advice: str | None = Field(description="The image's quality issue, as text for the photographer.")
    captured_at: LocalDateTime | None = Field(description="The capture time in the clinic's time zone.")
    captured_at_source: DateSource | None = Field(description="Where `captured_at` comes from.")
    device: str | None = Field(description="The camera's make and model.")
    site: str | None = Field(description="The site that first uploaded the file.")
    overlay: str | None = Field(description="The path of the overlay image.")

    quality: float | None = Field(None, description="0 to 1; below 0.5 the image is ungradable.")
    coverage: Coverage | None = Field(None, description="The readable parts of the retina.")
    warnings: list[str] = Field(
        [], description="Corrections applied to the input, and values that were ignored."
    )
    modality: Modality | None = Field(None, description="The type of image.")
    field: Centring | None = Field(None, description="What the image is centred on.")
    eye_disagrees: bool = Field(False, description="Whether the pixels confidently contradict the given eye.")
    scale: Scale | None = Field(None, description="The size of a pixel on the retina.")
    region: RegionName | None = Field(None, description="Where the vessel pattern was measured.")
    retinopathy: Retinopathy | None = Field(None, description="The finding for diabetic retinopathy.")
    exudates: Exudates | None = Field(None, description="The finding for hard exudates.")
    other_disease: OtherDisease | None = Field(None, description="The finding for other diseases.")
    lesions: dict[LesionType, LesionLoad] | None = Field(None, description="The detected lesions, by type.")
    biomarkers: dict[str, float | None] | None = Field(
        None, description="The value of each biomarker by name; null if not measured."
    )
    missing: dict[str, str] = Field({}, description="The reason for each null field, by field name.")
    versions: Versions | None = Field(None, description="The software that produced the result.")

    @classmethod
    def from_result(cls, image: Image, result: Result | None) -> Self:
        """Build the entry from `image` and the fields of `result` that have the same names."""
        analysis = image.effective_analysis
        result_fields = {name: value for name, value in result or () if name in cls.model_fields}
        has_overlay = "overlay.jpg" in analysis.artifact_digests
        image_fields = {
            "id": image.id,
            "status": image.latest_analysis.status,
            "eye": image.effective_eye,
            "advice": analysis.status_message,
            "captured_at": image.captured_at,
            "captured_at_source": image.captured_at_source,
            "device": image.device,
            "site": image.site,
            "overlay": f"/v1/images/{image.id}/overlay" if has_overlay else None,
        }
        return cls.model_validate(result_fields | image_fields)


class VisitDiabetes(Diabetes):
    """The mean diabetes estimate of a visit's images."""

    images: int = Field(description="The number of images in the mean.")

    @classmethod
    def from_results(cls, results: list[Result | None]) -> Self | None:
        """Average the scores that share the last estimate's label and prevalence, or return None."""
        estimates = [result.diabetes for result in results if result and result.diabetes]
        if not estimates:
            return None
        calibration = estimates[-1].model_dump(exclude={"score"})
        scores = [
            estimate.score for estimate in estimates if estimate.model_dump(exclude={"score"}) == calibration
        ]
        return cls(score=round(fmean(scores), 6), images=len(scores), **calibration)


class Decision(BaseModel):
    """An outcome with its urgency and reasons."""

    outcome: Outcome = Field(description="The screening outcome.")
    reasons: list[str] = Field(description="The reasons for the outcome, as text for clinicians.")
    urgent: bool = Field(description="Whether the referral is urgent.")


class VisitOrder(BaseModel):
    """An order that images of a visit were taken for."""

    order_id: str | None = Field(description="The order id, or DICOM accession number.")
    study_uid: str | None = Field(description="The DICOM Study Instance UID.")


class ReportVisit(VisitSummary):
    """A visit with its reviews, referrals and images."""

    open_referral: Decision | None = Field(description="The open referral, or null.")
    machine: Decision = Field(description="The automatic decision, regardless of any review.")
    reviews: list[ReviewResponse] = Field(description="Oldest first.")
    referrals: list[ReferralResponse] = Field(description="Oldest first.")
    diabetes: VisitDiabetes | None = Field(
        description="The estimate does not affect `outcome`. Null for a patient recorded as diabetic."
    )
    orders: list[VisitOrder] = Field(description="The distinct orders of the visit's images.")
    images: list[ReportImage] = Field(description="The visit's images, without duplicates.")

    @classmethod
    def from_detail(cls, detail: VisitDetail, api_key: ApiKey) -> Self:
        """Build the view of a visit that `api_key` may see."""
        visit = detail.visit
        results = [load_result(image.latest_finished_analysis) for image in detail.images]
        is_visible = not is_blinded(visit, api_key)
        return cls(
            **dict(VisitSummary.from_visit(visit, api_key)),
            open_referral=Decision(**asdict(visit.decision)) if visit.open_referral and is_visible else None,
            machine=Decision(**visit.automatic_decision),
            reviews=[ReviewResponse.from_review(review) for review in visit.reviews if is_visible],
            referrals=[
                ReferralResponse.from_referral(referral) for referral in visit.referrals if is_visible
            ],
            diabetes=None if is_diabetic(visit.patient.conditions) else VisitDiabetes.from_results(results),
            orders=[VisitOrder(**order._asdict()) for order in list_orders(detail.images)],
            images=list(map(ReportImage.from_result, detail.images, results, strict=True)),
        )


class Report(PatientResponse):
    """A patient's record and visits."""

    screening_status: ScreeningStatus = Field(description="Only an active patient is recalled.")
    recall_date: date | None = Field(description="The date on which the next screening is due.")
    notice: str = Field(DISCLAIMER, description="The software's regulatory status.")
    visits: list[ReportVisit] = Field(description="Newest first.")
    units: dict[str, str] = Field(description="The unit of each biomarker.")

    @classmethod
    def from_visits(cls, entry: WorklistEntry, visits: list[VisitDetail], api_key: ApiKey) -> Self:
        """Build the report of the patient of `entry`."""
        patient = entry.patient
        return cls(
            **dict(PatientResponse.from_patient(patient)),
            screening_status=patient.screening_status,
            recall_date=entry.recall_date,
            visits=[ReportVisit.from_detail(detail, api_key) for detail in visits],
            units={name: biomarker.unit for name, biomarker in CATALOGUE.items()},
        )
