"""Schemas of patient records."""

from datetime import date
from typing import Self

from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field

from retina_api.schemas.common import IdColumnField, PatientIdFilter, SexField
from retina_core.outcome import EyeState
from retina_screening.db.models import Patient


class PatientResponse(BaseModel):
    """A patient's record."""

    patient_id: str = Field(description="The clinic's id of the patient.")
    name: str | None = Field(description="The patient's name.")
    birth_date: date | None = Field(description="The patient's date of birth.")
    sex: SexField = Field(description="The patient's sex.")
    issuer: str | None = Field(description="Who issued the patient id: DICOM's Issuer of Patient ID.")
    universal_issuer: str | None = Field(description="DICOM's Universal Entity ID of the issuer.")
    conditions: list[str] | None = Field(
        description="The names of the patient's conditions. Empty means none, and null unknown."
    )
    left_eye: EyeState | None = Field(description="Why the left eye needs no image, if so recorded.")
    right_eye: EyeState | None = Field(description="Why the right eye needs no image, if so recorded.")
    left_eye_since: date | None = Field(description="The date from which `left_eye` applies.")
    right_eye_since: date | None = Field(description="The date from which `right_eye` applies.")

    @classmethod
    def from_patient(cls, patient: Patient) -> Self:
        """Build the response from a patient row."""
        return cls(
            patient_id=patient.identifier,
            name=patient.name,
            birth_date=patient.birth_date,
            sex=patient.sex,
            issuer=patient.issuer,
            universal_issuer=patient.universal_issuer,
            conditions=patient.conditions,
            left_eye=patient.left_eye,
            right_eye=patient.right_eye,
            left_eye_since=patient.left_eye_since,
            right_eye_since=patient.right_eye_since,
        )


class PatientImportForm(BaseModel):
    """The multipart form of a patient list import."""

    model_config = ConfigDict(extra="forbid")

    file: UploadFile = Field(alias="list", description="CSV or xlsx, with one row per patient.")
    id_column: IdColumnField = None


class PatientImportResponse(BaseModel):
    """The number of imported patients, and the parts of the list that were not imported."""

    patients: int = Field(description="The number of records that were created or updated.")
    ignored_columns: list[str] = Field(description="The headers of the columns that were not read.")
    skipped_lines: list[str] = Field(description="The location of each skipped line, with the reason.")


class PatientMergeRequest(BaseModel):
    """The target of a merge."""

    model_config = ConfigDict(extra="forbid")

    into: PatientIdFilter = Field(description="The id of the patient record that remains.")
