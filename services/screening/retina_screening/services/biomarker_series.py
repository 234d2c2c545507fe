"""Biomarker time series. Values share a series only if their measurement conditions are equal."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date
from typing import Annotated
from uuid import UUID

from pydantic import BaseModel, Field

from retina_core.biomarkers.catalogue import CATALOGUE
from retina_core.options import Eye, Modality
from retina_core.result import Centring, RegionName, ScaleSource, Versions
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, Image, Patient
from retina_screening.db.queries import require_patient
from retina_screening.services.results import list_unique_images, load_result


class SeriesPoint(BaseModel):
    """The value of a biomarker in one image."""

    date: Annotated[date, Field(description="The capture date.")]
    value: float = Field(description="In the unit of the series.")
    image_id: UUID = Field(description="The measured image.")


class MeasurementConditions(BaseModel):
    """The factors that affect a biomarker's value independently of any change in the eye."""

    eye: Eye = Field(description="The measured eye.")
    modality: Modality | None = Field(description="The imaging modality.")
    field: Centring | None = Field(description="What the images are centred on.")
    region: RegionName | None = Field(description="Where the vessel pattern was measured.")
    scale_source: ScaleSource | None = Field(description="The source of the pixel size; null if unknown.")
    versions: Versions = Field(description="The pipeline, models and methods that measured the values.")


class BiomarkerSeries(MeasurementConditions):
    """The values of one biomarker under equal measurement conditions, oldest first."""

    name: str = Field(description="The biomarker's name in the dictionary.")
    unit: str = Field(description="The unit of each value.")
    points: list[SeriesPoint] = Field(description="Oldest first.")


@dataclass(frozen=True)
class SeriesFilter:
    """The biomarkers and images to include. Dates are inclusive, and an empty value means no restriction."""

    names: Collection[str] = ()
    eye: Eye | None = None
    start_date: date | None = None
    end_date: date | None = None

    def matches_image(self, image: Image) -> bool:
        """Return whether `image` is within the date range and shows the selected eye."""
        is_in_range = (self.start_date or date.min) <= image.capture_date <= (self.end_date or date.max)
        return is_in_range and self.eye in (None, image.effective_eye)


def get_patient_series(
    database: Database, api_key: ApiKey, identifier: str, series_filter: SeriesFilter
) -> tuple[Patient, list[BiomarkerSeries]]:
    """Return a patient, and the series of the images that match `series_filter`."""
    with database.read_session() as session:
        patient = require_patient(session, api_key.clinic_id, identifier)
        images = list_unique_images(session, [patient.id], with_results=True)
    return patient, build_series(
        filter(series_filter.matches_image, images), series_filter.names or CATALOGUE
    )


def build_series(images: Iterable[Image], names: Collection[str]) -> list[BiomarkerSeries]:
    """Group the biomarkers `names` into series. Images of unknown or disputed laterality are excluded."""
    series_by_name: dict[str, dict[str, BiomarkerSeries]] = {name: {} for name in names}
    for image in sorted(images, key=lambda image: image.capture_date):
        result, eye = load_result(image.latest_finished_analysis), image.effective_eye
        if not (result and result.biomarkers and eye) or result.status != "analysed" or result.eye_disagrees:
            continue
        conditions = MeasurementConditions(
            eye=eye,
            modality=result.modality,
            field=result.field,
            region=result.region,
            scale_source=result.scale.source if result.scale else None,
            versions=result.versions,
        )
        conditions_key = json.dumps(conditions.model_dump(), sort_keys=True)
        for name, series_by_conditions in series_by_name.items():
            if (value := result.biomarkers.get(name)) is None:
                continue
            if conditions_key not in series_by_conditions:
                series_by_conditions[conditions_key] = BiomarkerSeries(
                    **dict(conditions), name=name, unit=CATALOGUE[name].unit, points=[]
                )
            point = SeriesPoint(date=image.capture_date, value=value, image_id=image.id)
            series_by_conditions[conditions_key].points.append(point)
    return [series for group in series_by_name.values() for series in group.values()]
