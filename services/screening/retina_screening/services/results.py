"""Serialization of analysis results, and deduplication of a patient's images."""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from retina_core.evidence import SCREENING_FIELDS
from retina_core.result import Result
from retina_screening.db.models import Analysis, Image


def summarize_result(result: Result) -> dict[str, Any]:
    """Return the fields of `result` that every worklist update needs, as JSON values."""
    return result.model_dump(mode="json", include=SCREENING_FIELDS)


def load_result(analysis: Analysis | None) -> Result | None:
    """Deserialize the complete result of `analysis`, if it has one."""
    return Result.model_validate(analysis.result) if analysis and analysis.result else None


def load_result_summary(analysis: Analysis | None) -> Result | None:
    """Deserialize the summary of `analysis`, if it has one. The other fields keep their defaults."""
    return Result.model_validate(analysis.result_summary) if analysis and analysis.result_summary else None


def list_unique_images(session: Session, patient_ids: Iterable[UUID], *, with_results: bool) -> list[Image]:
    """Return the patients' images by capture date, without duplicates within a patient.

    `with_results` eagerly loads the deferred column `Analysis.result`.
    """
    load_analyses = selectinload(Image.analyses)
    query = (
        select(Image)
        .where(Image.patient_id.in_(patient_ids))
        .order_by(Image.created_at, Image.frame)
        .options(load_analyses.undefer(Analysis.result) if with_results else load_analyses)
        .execution_options(populate_existing=True)  # the job queue's UPDATE statements bypass the ORM
    )
    unique_images: dict[object, Image] = {}
    for image in session.scalars(query):
        # A DICOM object that is transcoded or has corrected tags has different bytes, but the same pixels.
        analysis = image.latest_finished_analysis
        preview_digest = analysis.artifact_digests.get("preview.jpg") if analysis else None
        content_key = (image.instance_uid and preview_digest) or image.pixel_digest or image.sha256
        unique_images.setdefault((image.patient_id, content_key, image.frame), image)
    return sorted(unique_images.values(), key=lambda image: image.capture_date)
