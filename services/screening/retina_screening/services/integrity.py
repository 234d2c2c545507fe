"""Consistency check between the database and the file storage, for use after a restore or an upgrade."""

import hashlib
from collections.abc import Iterator
from urllib.parse import quote
from uuid import UUID

from pydantic import ValidationError
from sqlalchemy import select
from sqlalchemy.orm import selectinload

from retina_core.metadata.fields import parse_or_none, parse_patient_id
from retina_screening.context import AppContext
from retina_screening.db.database import Database
from retina_screening.db.models import Analysis, Clinic, Image, Patient
from retina_screening.db.pagination import iterate_in_batches
from retina_screening.db.queries import is_ambiguous_identifier
from retina_screening.services.results import load_result
from retina_screening.storage.base import StoredFile

IMAGE_BATCH_SIZE = 100


def verify_images(context: AppContext) -> Iterator[tuple[UUID, list[str]]]:
    """Yield each image's id and its integrity errors. Every stored file is read completely."""
    query = select(Image).options(selectinload(Image.analyses).undefer(Analysis.result)).order_by(Image.id)
    batches = iterate_in_batches(
        context.database.read_session, query, IMAGE_BATCH_SIZE, lambda _session, images: images
    )
    for images in batches:
        yield from ((image.id, list(_verify_image(context, image))) for image in images)


def iterate_identifier_issues(database: Database) -> Iterator[str]:
    """Describe each patient id that release 0.1.0 stored and that is now invalid or ambiguous."""
    query = select(Clinic.name, Patient).join(Patient).where(Patient.merged_into_id.is_(None))
    with database.read_session() as session:
        for clinic_name, patient in session.execute(query.execution_options(yield_per=1000)):
            prefix = f"Clinic {clinic_name!r}, patient {quote(patient.identifier, safe='')}:"
            if parse_or_none(parse_patient_id, patient.identifier) is None:
                yield f"{prefix} the id is invalid. Move each image to its patient, then erase the record."
            elif is_ambiguous_identifier(session, patient.clinic_id, patient.ambiguous_identifier):
                yield f"{prefix} another id differs only in Unicode form. If they are one person, merge them."


def _verify_image(context: AppContext, image: Image) -> Iterator[str]:
    yield from _verify_file("the original", context.files.get_original(image), image.sha256)
    for analysis in image.analyses:
        for name, digest in analysis.artifact_digests.items():
            yield from _verify_file(name, context.files.get_artifact(image, digest), digest)
        try:
            load_result(analysis)
        except ValidationError:
            yield "a result cannot be read"


def _verify_file(label: str, file: StoredFile, expected_digest: str) -> Iterator[str]:
    hasher = hashlib.sha256()
    try:
        chunks, _ = file.open_chunks()
        for chunk in chunks:
            hasher.update(chunk)
    except FileNotFoundError:
        yield f"{label} is missing"
        return
    if hasher.hexdigest() != expected_digest:
        yield f"{label} has changed"
