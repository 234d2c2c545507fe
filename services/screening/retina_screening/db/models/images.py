"""Uploaded images."""

from datetime import date, datetime
from typing import NamedTuple
from uuid import UUID

from sqlalchemy import (
    JSON,
    DateTime,
    ForeignKey,
    Index,
)
from sqlalchemy.orm import Mapped, mapped_column, relationship

from retina_core.metadata.fields import compute_age
from retina_core.options import Eye, Modality
from retina_screening.db.models.analyses import Analysis, JobParameters
from retina_screening.db.models.base import Base, ClinicScopedModel
from retina_screening.db.models.patients import Patient
from retina_screening.enums import (
    DateSource,
    HoldReason,
)


class Order(NamedTuple):
    """The identifiers by which a hospital matches a result to its request."""

    order_id: str | None  # or accession number
    study_uid: str | None


class Image(ClinicScopedModel):
    """One frame of an uploaded file. An image without a patient is held, and appears in no report."""

    __tablename__ = "images"
    __table_args__ = (
        Index(None, "clinic_id", "sha256"),
        Index(None, "clinic_id", "patient_id"),
        Index(None, "clinic_id", "created_at", "id"),
    )

    patient_id: Mapped[UUID | None] = mapped_column(ForeignKey("patients.id"), index=True)
    held_causes: Mapped[list[HoldReason]] = mapped_column(JSON, default=list)
    # The patient ids from the request and the file header, in order of precedence.
    candidate_patient_ids: Mapped[list[str]]
    # The patient id that a grader assigned. It overrides the candidates.
    assigned_patient_id: Mapped[str | None]
    # The error that the file list or the filename pattern raised for this file.
    metadata_error: Mapped[str | None]
    # The merged record that the image belongs to, and returns to if the merge is undone.
    merged_from_id: Mapped[UUID | None]

    # From the request, the file list or a correction. `order` combines them with the header's values.
    order_id: Mapped[str | None]
    study_uid: Mapped[str | None]
    given_patient_name: Mapped[str | None]

    sha256: Mapped[str]
    pixel_digest: Mapped[str | None] = mapped_column(index=True)  # unaffected by edits of the header
    frame: Mapped[int]
    file_name: Mapped[str]
    file_format: Mapped[str | None]
    file_patient_id: Mapped[str | None]
    file_order_id: Mapped[str | None]
    file_study_uid: Mapped[str | None]
    patient_name: Mapped[str | None]
    issuer: Mapped[str | None]
    universal_issuer: Mapped[str | None]
    birth_date: Mapped[date | None]
    sex: Mapped[str | None]
    device: Mapped[str | None]
    instance_uid: Mapped[str | None] = mapped_column(index=True)
    site: Mapped[str | None]  # the name of the site of the first upload

    # Naive local time of the clinic, so that visit dates do not depend on the server's time zone.
    captured_at: Mapped[datetime | None] = mapped_column(DateTime)
    captured_at_source: Mapped[DateSource | None]
    capture_time_issue: Mapped[str | None]  # the reason why the header's time was not used
    eye: Mapped[Eye | None]
    modality: Mapped[Modality | None]
    microns_per_pixel: Mapped[float | None]

    patient: Mapped[Patient | None] = relationship(lazy="joined")
    analyses: Mapped[list[Analysis]] = relationship(
        back_populates="image", order_by="Analysis.id", lazy="selectin", passive_deletes=True
    )

    def is_upload_for(self, candidate_patient_ids: list[str]) -> bool:
        """Return whether an upload of the same bytes with `candidate_patient_ids` repeats this image."""
        if not candidate_patient_ids:
            return True
        # The original patient id still matches after a reassignment, so a retried upload cannot revert it.
        return candidate_patient_ids[0] in (
            self.patient and self.patient.identifier,
            self.assigned_patient_id,
            *self.candidate_patient_ids[:1],
        )

    def is_assigned_elsewhere(self, identifier: str | None) -> bool:
        """Return whether a grader assigned the image to a patient other than the named one, `identifier`."""
        assigned_ids = (self.assigned_patient_id, self.patient and self.patient.identifier)
        return bool(identifier and self.assigned_patient_id) and identifier not in assigned_ids

    @property
    def intended_patient_id(self) -> str | None:
        """The patient id that a grader assigned, otherwise the candidate with the highest precedence."""
        return self.assigned_patient_id or next(iter(self.candidate_patient_ids), None)

    @property
    def stated_patient_name(self) -> str | None:
        """The name in the header, otherwise the one that was sent with the file."""
        return self.patient_name or self.given_patient_name

    @property
    def header_owner_id(self) -> str | None:
        """The patient id in the header, otherwise the one that the file was uploaded with."""
        return self.file_patient_id or next(iter(self.candidate_patient_ids or ()), None)

    @property
    def order(self) -> Order:
        """The given order, with missing fields from the header unless that may be another patient's."""
        if self.is_assigned_elsewhere(self.header_owner_id):
            return Order(self.order_id, self.study_uid)
        return Order(self.order_id or self.file_order_id, self.study_uid or self.file_study_uid)

    @property
    def job_parameters(self) -> JobParameters:
        """The parameters that a new analysis would receive."""
        return JobParameters(eye=self.eye, modality=self.modality, microns_per_pixel=self.microns_per_pixel)

    @property
    def latest_analysis(self) -> Analysis:
        """The most recently requested analysis, which may be unfinished."""
        return self.analyses[-1]

    @property
    def latest_finished_analysis(self) -> Analysis | None:
        """The most recent finished analysis, or None if a correction has changed its parameters since."""
        finished = next((analysis for analysis in reversed(self.analyses) if analysis.is_finished), None)
        return finished if finished and finished.parameters == self.latest_analysis.parameters else None

    @property
    def effective_analysis(self) -> Analysis:
        """`latest_finished_analysis` if there is one, otherwise `latest_analysis`."""
        return self.latest_finished_analysis or self.latest_analysis

    @property
    def effective_eye(self) -> Eye | None:
        """The laterality from the metadata, otherwise the one that the analysis detected."""
        return self.eye or self.effective_analysis.result_eye

    @property
    def capture_date(self) -> date:
        """The date of `captured_at`. Only a held image can lack one."""
        assert self.captured_at, "captured_at is None, so the image must be held"
        return self.captured_at.date()

    @property
    def patient_age(self) -> float | None:
        """The patient's age in years on the capture date."""
        return compute_age(self.patient.birth_date, self.capture_date) if self.patient else None


class ImageUploader(Base):
    """An API key that uploaded an image. A key with the upload role can read only these images."""

    __tablename__ = "image_uploaders"
    __table_args__ = (Index(None, "key_id", "is_bulk", "uploaded_at"),)

    image_id: Mapped[UUID] = mapped_column(ForeignKey("images.id", ondelete="CASCADE"), primary_key=True)
    key_id: Mapped[UUID] = mapped_column(ForeignKey("keys.id"), primary_key=True)
    # Both describe the key's latest upload of the image, and are None for an upload by release 0.1.0.
    uploaded_at: Mapped[datetime | None]
    is_bulk: Mapped[bool | None]
