"""Handling of a file that is uploaded again, possibly with different metadata."""

from dataclasses import asdict
from datetime import datetime
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from retina_core.exceptions import ConflictError
from retina_core.metadata.fields import ImageMetadata
from retina_screening.db.models import AuditEntry, Image

ORDER_FIELD_NAMES = ("order_id", "study_uid")
FIELD_NAMES = ("eye", "captured_at", "modality", "microns_per_pixel", *ORDER_FIELD_NAMES)
_FIELD_LABELS = {
    "captured_at": "date",
    "microns_per_pixel": "scale",
    "order_id": "order id",
    "study_uid": "study UID",
}


def select_changes(
    session: Session, image: Image, metadata: ImageMetadata, *, may_overwrite: bool
) -> dict[str, object]:
    """Return the values of `metadata` to apply to `image`, by field name.

    An empty field is always filled. A value that a grader has replaced is ignored, since the upload is a
    retry. Any other difference raises `ConflictError`, unless `may_overwrite` and no grader set the field.
    """
    stored_values = {name: getattr(image, name) for name in FIELD_NAMES}
    if image.captured_at_source == "upload":
        stored_values["captured_at"] = None
    changes = {
        name: value
        for name, value in asdict(metadata).items()
        if name in FIELD_NAMES and value and format_value(value) != format_value(stored_values[name])
    }
    corrections = _list_corrections(session, image) if changes else []
    is_order_corrected = any("order" in correction for correction in corrections)
    if is_order_corrected or image.is_assigned_elsewhere(metadata.patient_id):
        changes = {name: value for name, value in changes.items() if name not in ORDER_FIELD_NAMES}
    for name, value in list(changes.items()):
        replaced_values = [correction[name]["from"] for correction in corrections if name in correction]
        if name == "captured_at":
            replaced_values = [text and datetime.fromisoformat(text) for text in replaced_values]
        if format_value(value) in map(format_value, replaced_values):
            del changes[name]
        elif replaced_values or (stored_values[name] and not may_overwrite):
            remedy = "A grader set that value." if replaced_values else "To change it, send correction=true."
            raise ConflictError(
                f"This file is already stored with {get_field_label(name)} "
                f"{format_value(stored_values[name])}, not {format_value(value)}. {remedy}"
            )
    return changes


def format_changes(changes: dict[str, object]) -> str:
    """Return the message that reports `changes` to the uploader."""
    assignments = ", ".join(
        f"{get_field_label(name)} is now {format_value(value)}" for name, value in changes.items()
    )
    return f"This file was received before. Its {assignments}."


def get_field_label(name: str) -> str:
    """Return the term for the field `name` in a message to a photographer."""
    return _FIELD_LABELS.get(name, name)


def _list_corrections(session: Session, image: Image) -> list[dict[str, Any]]:
    query = select(AuditEntry.changes).filter_by(subject_id=image.id, action="image.corrected")
    return list(session.scalars(query))


def format_value(value: object) -> str:
    """Return `value` as text. The time of day is omitted, because sources differ in its precision."""
    return str(value.date() if isinstance(value, datetime) else value)
