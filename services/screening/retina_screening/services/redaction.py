"""Removal of an erased patient's id, name and file names from the rows and files that are retained."""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from itertools import batched, islice
from uuid import UUID

from sqlalchemy import ColumnElement, Text, cast, func, or_, select, update
from sqlalchemy.orm import Session

from retina_core.exceptions import RejectedImageError
from retina_core.io.redaction import contains_token, redact_header
from retina_screening.context import AppContext
from retina_screening.db.models import Batch, BatchFile, Clinic, Image, Tombstone
from retina_screening.db.transactions import ClinicSession
from retina_screening.limits import MAX_QUERY_PARAMETERS
from retina_screening.services import orphans
from retina_screening.services.tombstones import find_erased_identifiers
from retina_screening.storage.image_files import compute_file_digest

REDACTED_NAME = "(erased)"
REDACTED_ID_MESSAGE = "The file came with the id of a patient who has since been erased."
MAX_OR_TERMS = 100  # SQLite limits the depth of an expression

_UNSTORED_STATUSES = ("skipped", "refused")
_MAX_NAME_TOKENS, _MAX_ID_TOKENS = 24, 5


def redact_image(
    context: AppContext, session: ClinicSession, image: Image, identifiers: Collection[str]
) -> None:
    """Remove `identifiers` from an image that was uploaded with one of them, but may be another patient's."""
    if image.intended_patient_id in identifiers:
        image.order_id = image.study_uid = None
    if image.header_owner_id in identifiers:
        image.file_order_id = image.file_study_uid = None
    image.given_patient_name = None
    image.candidate_patient_ids = [
        identifier for identifier in image.candidate_patient_ids if identifier not in identifiers
    ]
    image.file_name = REDACTED_NAME
    image.metadata_error = REDACTED_ID_MESSAGE
    if image.patient is None and not image.assigned_patient_id:
        image.held_causes = ["unclear", *(cause for cause in image.held_causes if cause == "no_date")]
    if image.file_patient_id in identifiers:
        _replace_original(context, session, image)
        image.file_patient_id = image.patient_name = image.birth_date = image.sex = None
        image.issuer = image.universal_issuer = None


def read_redacted_original(context: AppContext, image: Image) -> bytes:
    """Return the uploaded file without the patient of its header."""
    tokens = filter(None, [image.file_patient_id, *re.findall(r"\w{2,}", image.patient_name or "")])
    return redact_header(context.files.get_original(image).read_bytes(), list(tokens))


def redact_batch_files(session: Session, images: Sequence[Image], deleted_ids: Collection[str]) -> None:
    """Redact the batch rows of `images` and the unstored files of those batches, and drop `deleted_ids`."""
    for image_batch in batched(images, MAX_OR_TERMS, strict=False):
        min_created_at = min(image.created_at for image in image_batch)
        rows = session.scalars(
            select(BatchFile)
            .join(Batch)
            .where(Batch.clinic_id == images[0].clinic_id, Batch.created_at >= min_created_at)
            .where(or_(*(cast(BatchFile.image_ids, Text).contains(str(image.id)) for image in image_batch)))
        ).all()
        for row in rows:
            row.name, row.reason = REDACTED_NAME, None
            row.image_ids = [image_id for image_id in row.image_ids if image_id not in deleted_ids]
        _redact_unstored_rows(session, BatchFile.batch_id.in_({row.batch_id for row in rows}))


def redact_unstored_files(session: Session, clinic_id: int) -> None:
    """Redact every skipped or refused file of a clinic, since nothing records whose these files were."""
    _redact_unstored_rows(session, BatchFile.batch_id.in_(select(Batch.id).filter_by(clinic_id=clinic_id)))


def has_unstored_file(session: Session, clinic_id: int, identifier: str) -> bool:
    """Return whether the name of a skipped or refused file of the clinic contains `identifier`."""
    query = (
        select(BatchFile.name)
        .join(Batch)
        .where(Batch.clinic_id == clinic_id, BatchFile.status.in_(_UNSTORED_STATUSES))
        .where(BatchFile.name.contains(identifier, autoescape=True))
    )
    return any(contains_token(name, identifier) for name in session.scalars(query).all())


def is_affected_by_erasure(
    session: Session, clinic: Clinic, batch: Batch, identifiers: Collection[str], started_at: datetime
) -> bool:
    """Return whether an erasure ran during `batch`, or `identifiers` or a file name has an erased id."""
    latest_erased_at = session.scalar(select(func.max(Tombstone.erased_at)).filter_by(clinic_id=clinic.id))
    if latest_erased_at is None:
        return False
    unstored_names = (row.name for row in batch.files if row.status in _UNSTORED_STATUSES)
    possible_ids = {*identifiers, *(text for name in unstored_names for text in _iterate_token_runs(name))}
    return latest_erased_at >= started_at or bool(find_erased_identifiers(session, clinic, possible_ids))


def build_redacted_batch(session: Session, batch: Batch) -> Batch:
    """Return a copy of the transient `batch` that names only the files whose images exist unredacted."""
    image_ids = [UUID(image_id) for row in batch.files for image_id in row.image_ids]
    file_names = {
        str(image_id): file_name
        for id_chunk in batched(image_ids, MAX_QUERY_PARAMETERS, strict=False)
        for image_id, file_name in session.execute(
            select(Image.id, Image.file_name).where(Image.id.in_(id_chunk))
        )
    }
    rows = []
    for row in batch.files:
        existing_ids = [image_id for image_id in row.image_ids if image_id in file_names]
        is_retained = any(file_names[image_id] != REDACTED_NAME for image_id in existing_ids)
        name, reason = (row.name, row.reason) if is_retained else (REDACTED_NAME, None)
        rows.append(BatchFile(name=name, status=row.status, reason=reason, image_ids=existing_ids))
    return Batch(id=batch.id, clinic_id=batch.clinic_id, key_id=batch.key_id, files=rows)


def _iterate_token_runs(name: str) -> Iterator[str]:
    """Yield the substrings of `name` that could be a patient id: runs of adjacent alphanumeric tokens."""
    tokens = list(islice(re.finditer(r"[^\W_]+", name), _MAX_NAME_TOKENS))
    for index, first_token in enumerate(tokens):
        for last_token in tokens[index : index + _MAX_ID_TOKENS]:
            yield name[first_token.start() : last_token.end()]


def _redact_unstored_rows(session: Session, condition: ColumnElement[bool]) -> None:
    session.execute(
        update(BatchFile)
        .where(condition, BatchFile.status.in_(_UNSTORED_STATUSES), BatchFile.name != REDACTED_NAME)
        .values(name=REDACTED_NAME, reason=None)
    )


def _replace_original(context: AppContext, session: ClinicSession, image: Image) -> None:
    """Store a copy of the original without its patient. The old file is deleted after the commit."""
    try:
        content = io.BytesIO(read_redacted_original(context, image))
    except FileNotFoundError, RejectedImageError:
        content = io.BytesIO()  # the file has no readable pixels to preserve, and must not block the erasure
    orphans.schedule_deletion(session, image.clinic_id, image.sha256)
    image.sha256 = compute_file_digest(content)
    context.files.ensure_original_stored(image.clinic_id, image.sha256, content)
