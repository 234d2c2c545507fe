"""Field types and base models that several resources share."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)

from retina_core.exceptions import InputError
from retina_core.metadata.fields import (
    ImageMetadata,
    Sex,
    parse_date,
    parse_eye,
    parse_modality,
    parse_patient_id,
    parse_scale,
)
from retina_core.metadata.orders import parse_order_id, parse_study_uid
from retina_core.metadata.person_names import parse_patient_name
from retina_core.options import Eye, Modality
from retina_screening.db.pagination import ResultPage
from retina_screening.validation import IsoDate, create_text_validator, parse_stored_patient_id

CURSOR_DESCRIPTION = "The `next_cursor` of the previous page."
LIMIT_DESCRIPTION = "The maximum number of items on a page."

PatientIdField = Annotated[str, AfterValidator(parse_patient_id)]
PatientIdFilter = Annotated[str, AfterValidator(parse_stored_patient_id)]
OrderIdField = Annotated[str, AfterValidator(parse_order_id)]
StudyUidField = Annotated[str, AfterValidator(parse_study_uid)]
PatientNameField = Annotated[str, AfterValidator(parse_patient_name)]
EyeField = Annotated[Eye, create_text_validator(parse_eye, Eye)]
ModalityField = Annotated[Modality, create_text_validator(parse_modality, Modality)]
CaptureTimeField = Annotated[datetime, create_text_validator(parse_date)]
ScaleField = Annotated[float, BeforeValidator(lambda value: parse_scale(str(value)))]
SexField = Annotated[str, WithJsonSchema({"type": "string", "enum": get_args(Sex)})] | None
IdColumnField = Annotated[
    str | None, Field(max_length=256, description="The header of the list's patient id column, if ambiguous.")
]
# JSON Schema's `date-time` format requires a time zone, which a camera's clock lacks.
LocalDateTime = Annotated[datetime, WithJsonSchema({"type": "string", "format": "date-time-local"})]


class Page[Item: BaseModel](BaseModel):
    """One page of a list."""

    items: list[Item] = Field(description="The items of this page.")
    next_cursor: str | None = Field(description="The `cursor` of the next page, or null on the last page.")


def build_page[Record, Item: BaseModel](
    page: ResultPage[Record], convert_record: Callable[[Record], Item]
) -> Page[Item]:
    """Convert a service's page of records into a page of schemas."""
    return Page(items=[convert_record(record) for record in page.items], next_cursor=page.next_cursor)


class ImageMetadataInput(BaseModel):
    """Image metadata in a request, parsed like the values of file lists and filename patterns."""

    # Ignoring a misspelt field could store an image with the wrong eye or date.
    model_config = ConfigDict(extra="forbid")

    patient_id: PatientIdField | None = Field(None, description="The clinic's id of the patient.")
    eye: EyeField | None = Field(None, description="left or right; also L, R, OS, OD, LE and RE.")
    captured_at: CaptureTimeField | None = Field(None, description="Such as 2026-03-14 or 2026-03-14T09:30.")
    modality: ModalityField | None = Field(None, description="colour, slo, grey or widefield.")
    order_id: OrderIdField | None = Field(None, description="The order id or accession number.")
    study_uid: StudyUidField | None = Field(None, description="The DICOM Study Instance UID.")
    microns_per_pixel: ScaleField | None = Field(
        None, description="The size of a pixel on the retina, in micrometres."
    )

    def to_metadata(self) -> ImageMetadata:
        """Return the fields as `ImageMetadata`."""
        return ImageMetadata(
            patient_id=self.patient_id,
            eye=self.eye,
            captured_at=self.captured_at,
            modality=self.modality,
            microns_per_pixel=self.microns_per_pixel,
            order_id=self.order_id,
            study_uid=self.study_uid,
        )

    def to_correction(self) -> ImageMetadata:
        """Return the fields as `ImageMetadata`. Raise `InputError` if none is set, or one is null."""
        values = self.model_dump(exclude_unset=True).values()
        if not values or None in values:
            raise InputError("Set at least one field, and omit unchanged fields instead of sending null.")
        return self.to_metadata()


class UploadMetadataInput(ImageMetadataInput):
    """Image metadata in an upload."""

    correction: bool = Field(False, description="Replace the metadata of an earlier upload of the same file.")
    site: str | None = Field(None, max_length=256, description="The name of a site. Default: the key's site.")
    patient_name: PatientNameField | None = Field(
        None, description="Stored if the patient has no name. The image is held if they have another one."
    )

    def to_metadata(self) -> ImageMetadata:
        """Return the fields as `ImageMetadata`."""
        return replace(super().to_metadata(), patient_name=self.patient_name)


class DateRangeQuery(BaseModel):
    """Base class of queries with a date range. A misspelt filter is an error, since it would match more."""

    model_config = ConfigDict(extra="forbid")

    start_date: IsoDate | None = Field(None, alias="from", description="The inclusive start date.")
    end_date: IsoDate | None = Field(None, alias="to", description="The inclusive end date.")

    @model_validator(mode="before")
    @classmethod
    def _remove_empty_values(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Remove the empty strings that an HTML form submits for blank inputs."""
        return {name: value for name, value in values.items() if value != ""}

    @model_validator(mode="after")
    def _validate_date_order(self) -> Self:
        if self.start_date and self.end_date and self.start_date > self.end_date:
            raise InputError(f"`from` ({self.start_date}) must not be later than `to` ({self.end_date})")
        return self
