"""Schemas of biomarker time series."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from retina_api.schemas.common import DateRangeQuery, EyeField
from retina_core.biomarkers.catalogue import CATALOGUE
from retina_core.exceptions import InputError
from retina_screening.services.biomarker_series import BiomarkerSeries, SeriesFilter


def _validate_biomarker_name(name: str) -> str:
    if name not in CATALOGUE:
        raise InputError(f"{name!r} is not a biomarker. /v1/biomarkers lists them")
    return name


BiomarkerName = Annotated[str, AfterValidator(_validate_biomarker_name)]


class BiomarkerDefinition(BaseModel):
    """An entry of the biomarker catalogue."""

    name: str = Field(description="Its key in `biomarkers`, and its CSV column.")
    unit: str = Field(description="The unit of its values.")
    definition: str = Field(description="What is measured.")
    region: str = Field(description="The part of the retina in which it is measured.")
    source: str = Field(description="The publication that defines it.")


class SeriesQuery(DateRangeQuery):
    """The query parameters that select a patient's series."""

    name: list[BiomarkerName] = Field([], description="A biomarker name. The parameter is repeatable.")
    eye: EyeField | None = Field(None, description="Only images of this eye.")

    def to_filter(self) -> SeriesFilter:
        """Return the parameters as a `SeriesFilter`."""
        return SeriesFilter(self.name, self.eye, self.start_date, self.end_date)


class SeriesResponse(BaseModel):
    """A patient's biomarker series."""

    patient_id: str = Field(description="The clinic's id of the patient.")
    series: list[BiomarkerSeries] = Field(
        description="One series per biomarker and set of measurement conditions."
    )
