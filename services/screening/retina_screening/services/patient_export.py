"""Collection of everything that is stored about one patient, without any data of another patient."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import batched
from typing import Any
from uuid import UUID

from sqlalchemy import Text, cast, exists, or_, select
from sqlalchemy.orm import Session

from retina_core.metadata.person_names import is_same_name
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, AuditEntry, Base, Batch, BatchFile, Image, Patient, Visit
from retina_screening.db.models.events import Event
from retina_screening.db.queries import list_merged_patients, require_patient
from retina_screening.rules.second_grading import get_signer_name
from retina_screening.services.patient_evidence import PatientEvidence, list_named_identifiers
from retina_screening.services.redaction import MAX_OR_TERMS

type Row = dict[str, Any]

# The tables whose rows are exported unchanged, each with the column that links a row to its patient.
LINKED_TABLES = {
    "patient_sites": "patient_id",
    "worklist": "patient_id",
    "visits": "patient_id",
    "deliveries": "event_id",
    "visit_aliases": "visit_id",
    "visit_facts": "visit_id",
    "grading_reservations": "visit_id",
    "reviews": "visit_id",
    "referrals": "visit_id",
    "analyses": "image_id",
    "image_gradings": "image_id",
    "image_uploaders": "image_id",
}
# The columns of `images` that describe another patient if the image was first filed under that patient.
_HEADER_COLUMNS = (
    "file_patient_id",
    "patient_name",
    "issuer",
    "universal_issuer",
    "birth_date",
    "sex",
)
_UPLOAD_COLUMNS = ("file_name", "metadata_error", "given_patient_name", "file_order_id", "file_study_uid")
# These entries stay with the patient when their visit moves. `reviews` and `referrals` have the same values.
_VISIT_ACTIONS = ("patient.reviewed", "patient.referral_closed")


@dataclass(frozen=True)
class ExportedImage:
    """An image of the patient, and which of its data may describe another patient."""

    image: Image
    has_foreign_header: bool
    has_foreign_metadata: bool
    has_foreign_frames: bool


@dataclass(frozen=True)
class PatientData:
    """A patient's rows by table name, and their images.

    `unconfirmed_image_ids` are the held images that name the patient but may be another patient's.
    """

    patient: Patient
    tables: dict[str, list[Row]]
    images: list[ExportedImage]
    unconfirmed_image_ids: list[UUID]


def collect_patient_data(database: Database, api_key: ApiKey, identifier: str) -> PatientData:
    """Return the data of a patient and of the records merged into theirs, or raise `NotFoundError`."""
    with database.read_session() as session:
        patient = require_patient(session, api_key.clinic_id, identifier)
        records = list_merged_patients(session, patient)
        identifiers = {record.identifier for record in records}
        query = select(Image).filter_by(patient_id=patient.id).order_by(Image.created_at, Image.frame)
        images, unconfirmed_image_ids = list(session.scalars(query)), []
        for image in PatientEvidence.from_database(session, patient).held_images:
            if image.held_causes == ["no_date"] and identifiers.issuperset(list_named_identifiers(image)):
                images.append(image)
            else:
                unconfirmed_image_ids.append(image.id)
        patient_ids = {record.id for record in records}
        # A visit keeps the events of a merge that was undone, and they name the other patient.
        is_foreign = exists().where(Visit.id == Event.visit_id, Visit.patient_id != patient.id)
        event_ids = set(
            session.scalars(select(Event.id).where(Event.patient_id.in_(patient_ids), ~is_foreign))
        )
        ids_by_column: dict[str, Collection[object]] = {
            "patient_id": patient_ids,
            "event_id": event_ids,
            "visit_id": set(session.scalars(select(Visit.id).filter_by(patient_id=patient.id))),
            "image_id": {image.id for image in images},
        }
        exported_images = [_classify_image(session, image, images, records) for image in images]
        tables = {
            "patients": _select_rows(session, "patients", "id", patient_ids),
            "events": _select_rows(session, "events", "id", event_ids),
            "images": [_build_image_row(image, identifiers) for image in exported_images],
            "batch_files": list(_iterate_batch_file_rows(session, exported_images)),
            "audit_entries": list(_iterate_audit_rows(session, patient_ids, ids_by_column["image_id"])),
            **{
                table_name: _select_rows(session, table_name, column_name, ids_by_column[column_name])
                for table_name, column_name in LINKED_TABLES.items()
            },
        }
        _add_key_holders(session, [row for rows in tables.values() for row in rows])
        return PatientData(patient, tables, exported_images, unconfirmed_image_ids)


def _select_rows(session: Session, table_name: str, column_name: str, ids: Collection[object]) -> list[Row]:
    table = Base.metadata.tables[table_name]
    query = select(table).where(table.c[column_name].in_(ids)).order_by(*table.primary_key)
    return [dict(row) for row in session.execute(query).mappings()]


def _classify_image(
    session: Session, image: Image, images: list[Image], records: list[Patient]
) -> ExportedImage:
    identifiers = {record.identifier for record in records}
    # Only a grader's assignment overrides a conflict. Any other difference is a later edit of the record.
    is_assigned = image.assigned_patient_id is not None
    names = [record.name for record in records if record.name]
    birth_dates = {record.birth_date for record in records if record.birth_date}

    def is_foreign_name(name: str | None) -> bool:
        return bool(is_assigned and name and names and not any(is_same_name(name, own) for own in names))

    has_foreign_header = (
        image.file_patient_id not in (None, *identifiers)
        or is_foreign_name(image.patient_name)
        or bool(is_assigned and image.birth_date and birth_dates and image.birth_date not in birth_dates)
    )
    has_foreign_metadata = (
        has_foreign_header
        or not identifiers.issuperset(image.candidate_patient_ids)
        or is_foreign_name(image.given_patient_name)
        or image.metadata_error is not None  # it can quote any line of the file list
    )
    file_frames = session.scalars(
        select(Image.frame).filter_by(clinic_id=image.clinic_id, sha256=image.sha256)
    )
    own_frames = {own_image.frame for own_image in images if own_image.sha256 == image.sha256}
    # A frame that has no row was erased, so its patient is unknown.
    has_foreign_frames = not own_frames.issuperset(range(max(file_frames, default=0) + 1))
    return ExportedImage(image, has_foreign_header, has_foreign_metadata, has_foreign_frames)


def _build_image_row(exported_image: ExportedImage, identifiers: set[str]) -> Row:
    image = exported_image.image
    row = {column.name: getattr(image, column.name) for column in Image.__table__.columns}
    row["candidate_patient_ids"] = [name for name in image.candidate_patient_ids if name in identifiers]
    if exported_image.has_foreign_header:
        row |= dict.fromkeys(_HEADER_COLUMNS)
    if exported_image.has_foreign_metadata:
        row |= dict.fromkeys(_UPLOAD_COLUMNS) | image.order._asdict()
    return row


def _iterate_batch_file_rows(session: Session, images: list[ExportedImage]) -> Iterator[Row]:
    """Yield the rows that list one of `images`, without `reason`, which can name another patient."""
    images_by_id = {str(exported_image.image.id): exported_image for exported_image in images}
    files: dict[BatchFile, None] = {}
    for image_ids in batched(images_by_id, MAX_OR_TERMS, strict=False):
        lists_image = or_(*(cast(BatchFile.image_ids, Text).contains(image_id) for image_id in image_ids))
        query = select(BatchFile).join(Batch).where(Batch.clinic_id == images[0].image.clinic_id, lists_image)
        files |= dict.fromkeys(session.scalars(query.order_by(Batch.created_at, BatchFile.position)))
    for file in files:
        own_ids = [image_id for image_id in file.image_ids if image_id in images_by_id]
        is_foreign = any(images_by_id[image_id].has_foreign_metadata for image_id in own_ids)
        name = None if is_foreign else file.name
        yield {"batch_id": file.batch_id, "name": name, "status": file.status, "image_ids": own_ids}


def _iterate_audit_rows(
    session: Session, patient_ids: Collection[object], image_ids: Collection[object]
) -> Iterator[Row]:
    """Yield the entries, oldest first. One that also concerns another patient loses its changed values."""
    own_ids = {*patient_ids, *image_ids}
    is_related = or_(
        AuditEntry.patient_id.in_(patient_ids),
        AuditEntry.previous_patient_id.in_(patient_ids),
        AuditEntry.subject_id.in_(own_ids),
    )
    for entry in session.scalars(select(AuditEntry).where(is_related).order_by(AuditEntry.created_at)):
        is_exclusive = entry.action not in _VISIT_ACTIONS and own_ids.issuperset(
            {entry.subject_id, entry.patient_id, entry.previous_patient_id} - {None}
        )
        yield {
            "created_at": entry.created_at,
            "action": entry.action,
            "key_id": entry.key_id,
            "subject_id": entry.subject_id if entry.subject_id in own_ids else None,
            "changes": entry.changes if is_exclusive or entry.changes.keys() == {"route"} else None,
        }


def _add_key_holders(session: Session, rows: list[Row]) -> None:
    """Add the holder and the role of the key to each row that has a `key_id`."""
    key_ids = {row["key_id"] for row in rows if row.get("key_id")}
    keys = {key.id: key for key in session.scalars(select(ApiKey).where(ApiKey.id.in_(key_ids)))}
    for row in rows:
        if key := row.get("key_id") and keys[row["key_id"]]:
            row |= {"key_holder": get_signer_name(key), "key_role": key.role}
