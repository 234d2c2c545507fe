"""Schemas of images and their analyses."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Self
from uuid import UUID

from fastapi import UploadFile
from pydantic import BaseModel, Field

from retina_api.schemas.common import ImageMetadataInput, LocalDateTime, SexField, UploadMetadataInput
from retina_api.schemas.visits import VisitStatus
from retina_core.options import Eye, Modality
from retina_core.result import Result
from retina_screening.db.models import Analysis, Image
from retina_screening.enums import DateSource, HoldReason, JobStatus
from retina_screening.services.ingestion import IngestResult
from retina_screening.services.patient_matching import format_hold_reason
from retina_screening.services.results import load_result


class UploadForm(UploadMetadataInput):
    """The multipart form of a single upload."""

    file: UploadFile = Field(description="The image file.")


class ImageCorrection(ImageMetadataInput):
    """The fields of an image to change."""

    move_copies: bool | None = Field(
        None,
        exclude=True,
        description="Whether to move another patient's copy of the photograph too. Required if there is one.",
    )


class UploadResponse(BaseModel):
    """The acknowledgement of a single upload."""

    id: UUID = Field(description="The image's id.")
    status: JobStatus = Field(description="The status of the image's latest analysis.")
    image_ids: list[UUID] = Field(description="One id per frame of the file. `id` is the first.")
    held: bool = Field(description="True if the image is stored without a patient and excluded from reports.")
    held_reason: str | None = Field(description="Why the image is held, as text.")

    @classmethod
    def from_ingest_result(cls, result: IngestResult) -> Self:
        """Build the response from the result of the ingestion."""
        return cls(
            id=result.images[0].id,
            status=result.images[0].latest_analysis.status,
            image_ids=[image.id for image in result.images],
            held=result.hold_reason is not None,
            held_reason=result.hold_reason,
        )


class ImageStatus(BaseModel):
    """The fields of an image that a key with the upload role may read."""

    id: UUID = Field(description="The image's id.")
    status: JobStatus = Field(description="The status of the image's latest analysis.")
    eye: Eye | None = Field(description="As given, otherwise as detected; null if unknown.")
    advice: str | None = Field(description="The image's quality issue, as text for the photographer.")

    @classmethod
    def from_image(cls, image: Image) -> ImageStatus:
        """Build the status of the image's latest analysis."""
        analysis = image.latest_analysis
        return ImageStatus(
            id=image.id, status=analysis.status, eye=image.effective_eye, advice=analysis.status_message
        )


class ImageProgress(ImageStatus):
    """The status of an image and of its visit."""

    visit_status: VisitStatus = Field(description="Whether the image's visit is complete.")


class HeaderDemographics(BaseModel):
    """The patient fields of a file's header."""

    patient_id: str | None = Field(description="The clinic's id of the patient.")
    name: str | None = Field(description="The patient's name.")
    issuer: str | None = Field(description="Who issued the patient id: DICOM's Issuer of Patient ID.")
    universal_issuer: str | None = Field(description="DICOM's Universal Entity ID of the issuer.")
    birth_date: date | None = Field(description="The patient's date of birth.")
    sex: SexField = Field(description="The patient's sex.")


class ImageSummary(ImageStatus):
    """An image's status and metadata."""

    patient_id: str | None = Field(description="Null while the image is held.")
    held: bool = Field(description="True if the image has no patient and is excluded from reports.")
    held_causes: list[HoldReason] = Field(description="Why the image is held, as codes.")
    held_reason: str | None = Field(description="Why the image is held, as text.")
    named_patient_ids: list[str] = Field(description="The patient ids from the request and the file header.")
    other_patient_ids: list[str] = Field(description="For a held image, the patients who have a copy of it.")
    in_file: HeaderDemographics = Field(description="The patient fields of the file's header.")
    captured_at: LocalDateTime | None = Field(description="The capture time in the clinic's time zone.")
    captured_at_source: DateSource | None = Field(description="Where `captured_at` comes from.")
    received_at: datetime = Field(description="The time of the first upload.")
    file_name: str = Field(description="The name under which the file was uploaded.")
    frame: int = Field(description="The index of the image in its file, from 0.")
    device: str | None = Field(description="The camera's make and model.")
    site: str | None = Field(description="The site that first uploaded the file.")
    order_id: str | None = Field(description="The order id or accession number.")
    study_uid: str | None = Field(description="The DICOM Study Instance UID.")
    sha256: str = Field(description="The SHA-256 digest of the file, in hexadecimal.")

    @classmethod
    def from_image(cls, image: Image, other_patient_ids: Sequence[str] = ()) -> ImageSummary:
        """Build the summary of `image`."""
        return ImageSummary(
            **dict(ImageStatus.from_image(image)),
            patient_id=image.patient.identifier if image.patient else None,
            held=image.patient is None,
            held_causes=list(image.held_causes),
            held_reason=format_hold_reason(image),
            named_patient_ids=image.candidate_patient_ids,
            other_patient_ids=list(other_patient_ids),
            in_file=HeaderDemographics(
                patient_id=image.file_patient_id,
                name=image.patient_name,
                issuer=image.issuer,
                universal_issuer=image.universal_issuer,
                birth_date=image.birth_date,
                sex=image.sex,
            ),
            captured_at=image.captured_at,
            captured_at_source=image.captured_at_source,
            received_at=image.created_at,
            file_name=image.file_name,
            frame=image.frame,
            device=image.device,
            site=image.site,
            order_id=image.order.order_id,
            study_uid=image.order.study_uid,
            sha256=image.sha256,
        )


class ImageDetail(ImageSummary):
    """An image's summary and the result of its latest analysis."""

    result: Result | None = Field(description="The measurements; null until the analysis has finished.")
    visit_status: VisitStatus = Field(description="Whether the image's visit is complete.")

    @classmethod
    def from_result(
        cls, image: Image, result: Result | None, visit_status: VisitStatus, other_patient_ids: Sequence[str]
    ) -> Self:
        """Build the detail from `image` and its `result`."""
        summary = ImageSummary.from_image(image, other_patient_ids)
        return cls(**dict(summary), result=result, visit_status=visit_status)


class KnownMetadata(BaseModel):
    """The image metadata that an analysis received. A value that was not known is null."""

    eye: Eye | None = Field(description="The given eye.")
    modality: Modality | None = Field(description="The given type of image.")
    microns_per_pixel: float | None = Field(description="The given size of a pixel, in micrometres.")


class AnalysisResponse(BaseModel):
    """One analysis of an image."""

    requested_at: datetime = Field(description="When the analysis was queued.")
    finished_at: datetime | None = Field(description="Null while it is queued or running.")
    status: JobStatus = Field(description="The status of this analysis.")
    attempts: int = Field(description="How many times a worker has started it.")
    known: KnownMetadata = Field(description="The image metadata that the pipeline received.")
    result: Result | None = Field(description="The measurements; null until the analysis has finished.")

    @classmethod
    def from_analysis(cls, analysis: Analysis) -> Self:
        """Build the response from an analysis whose result is loaded."""
        return cls(
            requested_at=analysis.created_at,
            finished_at=analysis.finished_at,
            status=analysis.status,
            attempts=analysis.attempts,
            known=KnownMetadata(**analysis.parameters),
            result=load_result(analysis),
        )
