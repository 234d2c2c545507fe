"""Detection of duplicate images, which must count for one patient only."""

from collections.abc import Iterable

from sqlalchemy import ColumnElement, or_, select, union
from sqlalchemy.orm import Session

from retina_core.exceptions import ConflictError
from retina_screening.db.database import Database
from retina_screening.db.models import Image, Patient
from retina_screening.db.queries import find_patient
from retina_screening.db.site_scope import is_visible


def list_assigned_copies(session: Session, image: Image, excluded_patient: Patient | None) -> list[Image]:
    """Return the certain and probable copies of `image` that a patient other than `excluded_patient` has."""
    criteria: list[ColumnElement[bool]] = [
        (Image.clinic_id == image.clinic_id) & (Image.sha256 == image.sha256)
    ]
    if image.pixel_digest:
        criteria.append(Image.pixel_digest == image.pixel_digest)
    if image.instance_uid:
        # Transcoding keeps the UID and the capture time. Some cameras reuse a UID at other times.
        may_be_transcoded = or_(Image.captured_at == image.captured_at, Image.pixel_digest.is_(None))
        criteria.append((Image.instance_uid == image.instance_uid) & may_be_transcoded)
    # Unlike an OR, a union lets SQLite use one index for each criterion.
    matching_ids = union(*(select(Image.id).where(criterion) for criterion in criteria))
    return [
        copy
        for copy in session.scalars(select(Image).where(Image.id.in_(matching_ids)))
        if (copy.clinic_id, copy.frame) == (image.clinic_id, image.frame)
        and copy.id != image.id
        and copy.patient not in (None, excluded_patient)
    ]


def list_other_patient_ids(database: Database, image: Image) -> list[str]:
    """Return the ids of the patients who have a copy of `image`, if it is held for that reason."""
    if "belongs_to_another" not in image.held_causes:
        return []
    with database.read_session() as session:
        return _list_identifiers(list_assigned_copies(session, image, None))


def select_copies_to_move(
    session: Session, image: Image, identifier: str, move_copies: bool | None
) -> list[Image]:
    """Return the copies that must follow `image` to the patient `identifier`.

    Raise `ConflictError` if another patient has a copy, unless `move_copies` is True. False declares that
    the images are different photographs, which is accepted only if their pixel data differs.
    """
    target = find_patient(session, image.clinic_id, identifier)
    if target and target is image.patient:
        return []
    copies = list_assigned_copies(session, image, target)
    if move_copies is False:
        copies = [copy for copy in copies if _is_identical(image, copy)]
    foreign_copies = [copy for copy in copies if copy.patient_id != image.patient_id]
    if not all(is_visible(session, copy) for copy in foreign_copies):
        raise ConflictError(
            "The same photograph is assigned to a patient of another site. Ask a grader of all sites."
        )
    if foreign_copies and not move_copies:
        identifiers = " and ".join(map(repr, _list_identifiers(foreign_copies)))
        message = (
            f"The same photograph is assigned to patient {identifiers}. Set move_copies to true to move it"
        )
        if any(_is_identical(image, copy) for copy in foreign_copies):
            raise ConflictError(f"{message}.")
        raise ConflictError(f"{message}, or to false if only the DICOM UID is the same.")
    return [copy for copy in copies if move_copies or _is_identical(image, copy)]


def _is_identical(image: Image, copy: Image) -> bool:
    return image.sha256 == copy.sha256 or bool(image.pixel_digest and image.pixel_digest == copy.pixel_digest)


def _list_identifiers(images: Iterable[Image]) -> list[str]:
    return sorted({image.patient.identifier for image in images if image.patient})
