"""Recognition of erased patient ids and files by their keyed digests."""

import hmac
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import batched

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from retina_core.metadata.fields import normalize_patient_id
from retina_screening.db.models import Clinic, Image, Patient, Tombstone
from retina_screening.exceptions import ErasedError
from retina_screening.limits import MAX_QUERY_PARAMETERS


def compute_patient_digest(clinic: Clinic, identifier: str) -> str:
    """Return the digest of a patient id."""
    return _compute_digest(clinic, "patient", normalize_patient_id(identifier))


def compute_clinic_digest(clinic: Clinic) -> str:
    """Return a digest that identifies the clinic's key without disclosing it."""
    return _compute_digest(clinic, "clinic")


def iterate_content_digests(clinic: Clinic, image: Image) -> Iterator[str]:
    """Yield the digests that match the image's file or pixel data under any patient id."""
    yield _compute_digest(clinic, "file", image.sha256)
    if image.pixel_digest:
        yield _compute_digest(clinic, "pixels", image.pixel_digest)


def iterate_upload_digests(clinic: Clinic, image: Image) -> Iterator[str]:
    """Yield the digests that match the image's file without a patient id, or under one that it had."""
    for identifier in ("", *image.candidate_patient_ids, *filter(None, [image.assigned_patient_id])):
        yield _compute_digest(clinic, "upload", image.sha256, identifier)


def find_erased_identifiers(
    session: Session, clinic: Clinic, identifiers: Iterable[str]
) -> dict[str, datetime]:
    """Return the time of the latest erasure of each of `identifiers` that has no new patient record."""
    identifier_by_digest = {
        compute_patient_digest(clinic, identifier): identifier for identifier in identifiers
    }
    erased_at: dict[str, datetime] = {}
    for digests in batched(identifier_by_digest, MAX_QUERY_PARAMETERS, strict=False):
        query = select(Tombstone).where(Tombstone.digest.in_(digests)).order_by(Tombstone.erased_at)
        erased_at |= {identifier_by_digest[row.digest]: row.erased_at for row in session.scalars(query)}
    return {
        identifier: timestamp
        for identifier, timestamp in erased_at.items()
        if not session.scalar(select(Patient.id).filter_by(clinic_id=clinic.id, identifier=identifier))
    }


def check_not_erased(session: Session, clinic: Clinic, image: Image) -> None:
    """Raise `ErasedError` if storing the transient `image` would restore erased data.

    An image that was captured after its patient's erasure is new data, and starts a new record.
    """
    upload_digest = _compute_digest(clinic, "upload", image.sha256, *image.candidate_patient_ids[:1] or [""])
    digests = [upload_digest, *iterate_content_digests(clinic, image)]
    if session.scalar(select(exists().where(Tombstone.digest.in_(digests)))):
        # Another image can have the same bytes, and a retry of its upload must succeed.
        copies = session.scalars(select(Image).filter_by(clinic_id=clinic.id, sha256=image.sha256))
        if not any(copy.is_upload_for(image.candidate_patient_ids) for copy in copies):
            raise ErasedError("this file is not stored again.")
    for erased_at in find_erased_identifiers(session, clinic, image.candidate_patient_ids).values():
        if image.captured_at is None or image.captured_at <= clinic.to_local_time(erased_at):
            raise ErasedError(
                "this patient id accepts only images captured after the erasure, "
                "until a grader creates the patient's record again."
            )


def _compute_digest(clinic: Clinic, *components: str) -> str:
    message = "\0".join(components).encode(errors="replace")
    return hmac.new(clinic.erasure_key.encode(), message, "sha256").hexdigest()
