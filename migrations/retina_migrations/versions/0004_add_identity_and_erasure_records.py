"""Add time zones, names, merges, tombstones and shared rate limits, and normalize the stored patient ids.

No two patients are merged. Ids that differ only in their Unicode form are kept verbatim and marked.
"""

import hashlib
import secrets
import unicodedata
from collections import defaultdict
from uuid import UUID

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_NEW_COLUMNS: dict[str, dict[str, type[sa.types.TypeEngine]]] = {  # type: ignore[type-arg]
    "audit_entries": {"patient_id": sa.Uuid, "previous_patient_id": sa.Uuid},
    "clinics": {"time_zone": sa.Text, "erasure_key": sa.Text},
    "images": {
        "capture_time_issue": sa.Text,
        "merged_from_id": sa.Uuid,
        "pixel_digest": sa.Text,
        "patient_name": sa.Text,
        "universal_issuer": sa.Text,
    },
    "keys": {"bucket_full_at": sa.DateTime},
    "patients": {
        "ambiguous_identifier": sa.Text,
        "merged_into_id": sa.Uuid,
        "merge_undo_data": sa.JSON,
        "name": sa.Text,
        "universal_issuer": sa.Text,
    },
}
_NEW_INDEXES = {
    "audit_entries": ["patient_id", "previous_patient_id"],
    "images": ["pixel_digest", "instance_uid"],
    "patients": ["ambiguous_identifier", "merged_into_id"],
    "tombstones": ["digest"],
}


def upgrade() -> None:
    """Change the schema, then fill the new columns."""
    _change_schema()
    connection = op.get_bind()
    _create_erasure_keys(connection)
    _normalize_image_ids(connection, _normalize_patient_ids(connection))
    _link_audit_entries(connection)


def _change_schema() -> None:
    for table_name, columns in _NEW_COLUMNS.items():
        for name, column_type in columns.items():
            op.add_column(table_name, sa.Column(name, column_type))
    op.create_table(
        "tombstones",
        sa.Column("erasure_id", sa.Uuid, primary_key=True),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("clinic_id", sa.Integer, sa.ForeignKey("clinics.id"), nullable=False),
        sa.Column("erased_at", sa.DateTime, nullable=False),
    )
    op.create_table(
        "orphan_candidates",
        sa.Column("id", sa.Uuid, primary_key=True),
        sa.Column("clinic_id", sa.Integer, sa.ForeignKey("clinics.id"), nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("sha256", sa.Text),
        sa.Column("image_id", sa.Uuid),
    )
    for table_name, column_names in _NEW_INDEXES.items():
        for name in column_names:
            op.create_index(f"ix_{table_name}_{name}", table_name, [name])
    op.create_index("ix_tombstones_clinic_id_erased_at", "tombstones", ["clinic_id", "erased_at"])


def _create_erasure_keys(connection: sa.Connection) -> None:
    """Derive each clinic's key from its first API key, so that a restored backup gets the same one."""
    first_hash_query = sa.text("SELECT secret_hash FROM keys WHERE clinic_id = :id ORDER BY created_at, id")
    for clinic_id in connection.scalars(sa.text("SELECT id FROM clinics")).all():
        seed = connection.scalar(first_hash_query, {"id": clinic_id}) or secrets.token_hex(32)
        connection.execute(
            sa.text("UPDATE clinics SET erasure_key = :key WHERE id = :id"),
            {"id": clinic_id, "key": hashlib.sha256(f"erasure_key:{seed}".encode()).hexdigest()},
        )


def _normalize_patient_ids(connection: sa.Connection) -> set[tuple[int, str]]:
    """Convert the patients' ids to NFC. Return the clinic id and the id of each patient that is ambiguous."""
    patients = sa.table("patients", *map(sa.column, ("clinic_id", "identifier", "ambiguous_identifier")))
    forms: dict[tuple[int, str], list[str]] = defaultdict(list)
    for clinic_id, identifier in connection.execute(sa.select(patients.c.clinic_id, patients.c.identifier)):
        forms[clinic_id, _normalize_id(identifier)].append(identifier)
    ambiguous_ids: set[tuple[int, str]] = set()
    for (clinic_id, normal_form), identifiers in forms.items():
        if identifiers == [normal_form]:
            continue
        statement = patients.update().filter_by(clinic_id=clinic_id)
        if normal_form not in identifiers:  # one record takes the normal form, which every upload now has
            first_identifier = min(identifiers)
            connection.execute(
                statement.filter_by(identifier=first_identifier).values(identifier=normal_form)
            )
            identifiers[identifiers.index(first_identifier)] = normal_form
        if len(identifiers) > 1:
            statement = statement.where(patients.c.identifier.in_(identifiers))
            connection.execute(statement.values(ambiguous_identifier=normal_form))
            ambiguous_ids.update((clinic_id, identifier) for identifier in identifiers)
    return ambiguous_ids


def _normalize_image_ids(connection: sa.Connection, ambiguous_ids: set[tuple[int, str]]) -> None:
    images = sa.table(
        "images",
        *map(sa.column, ("id", "clinic_id", "file_patient_id", "assigned_patient_id")),
        sa.column("candidate_patient_ids", sa.JSON),
    )
    # JSON escapes each non-ASCII character. An ASCII id is already normalized.
    may_change = sa.or_(
        sa.cast(images.c.candidate_patient_ids, sa.Text).contains("\\u", autoescape=True),
        images.c.assigned_patient_id.is_not(None),
    )
    for row in connection.execute(sa.select(images).where(may_change)).all():
        is_ambiguous = (row.clinic_id, row.assigned_patient_id) in ambiguous_ids
        connection.execute(
            images.update()
            .filter_by(id=row.id)
            .values(
                candidate_patient_ids=list(dict.fromkeys(map(_normalize_id, row.candidate_patient_ids))),
                file_patient_id=row.file_patient_id and _normalize_id(row.file_patient_id),
                assigned_patient_id=row.assigned_patient_id
                if is_ambiguous or row.assigned_patient_id is None
                else _normalize_id(row.assigned_patient_id),
            )
        )


def _link_audit_entries(connection: sa.Connection) -> None:
    """Set the patient of each entry: that of its image at present, or those of the move that it records."""
    connection.execute(
        sa.text("UPDATE audit_entries SET patient_id = subject_id WHERE action LIKE 'patient.%'")
    )
    connection.execute(
        sa.text(
            "UPDATE audit_entries SET patient_id = "
            "(SELECT patient_id FROM images WHERE images.id = audit_entries.subject_id) "
            "WHERE action LIKE 'image.%'"
        )
    )
    entries = sa.table(
        "audit_entries",
        *(sa.column(name, sa.Uuid) for name in ("id", "patient_id", "previous_patient_id")),
        sa.column("action"),
        sa.column("changes", sa.JSON),
    )
    query = sa.select(entries.c.id, entries.c.changes).filter_by(action="image.corrected")
    for entry_id, changes in connection.execute(query).all():
        if move := changes.get("patient_id"):
            previous_id, patient_id = (move[side] and UUID(move[side]) for side in ("from", "to"))
            statement = entries.update().filter_by(id=entry_id)
            connection.execute(statement.values(patient_id=patient_id, previous_patient_id=previous_id))


def _normalize_id(identifier: str) -> str:
    return unicodedata.normalize("NFC", identifier)
