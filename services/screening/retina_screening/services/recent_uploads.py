"""The images that an API key uploaded recently, grouped by visit for the photographer."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import groupby
from uuid import UUID

from sqlalchemy import ColumnElement, select

from retina_screening.context import AppContext
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, Image, ImageUploader, Visit, utc_now
from retina_screening.db.queries import create_not_found_error
from retina_screening.enums import READER_ROLES
from retina_screening.services import visits
from retina_screening.services.visit_findings import CaptureStatus, get_capture_status
from retina_screening.storage.base import StoredFile

# The limit bounds what the holder of a key with the upload role can read.
RECENT_UPLOAD_PERIOD = timedelta(hours=12)
MAX_GROUPS = 20
_MAX_IMAGES = 200


@dataclass
class UploadGroup:
    """The recent images of one visit, newest first, or one held image, for which `visit` is None.

    For a key with the upload role, `patient_id` and `patient_name` are only those that came with the file.
    """

    visit: Visit | None
    capture_status: CaptureStatus | None
    uploaded_at: datetime
    patient_id: str | None = None
    patient_name: str | None = None
    images: list[Image] = field(default_factory=list)


def list_upload_groups(database: Database, api_key: ApiKey, *, is_bulk: bool) -> list[UploadGroup]:
    """Return the newest `MAX_GROUPS` groups of the key's bulk uploads, or of its other uploads."""
    query = (
        select(Image, ImageUploader.uploaded_at)
        .join(ImageUploader)
        .where(_build_recent_condition(api_key), ImageUploader.is_bulk == is_bulk)
        .order_by(ImageUploader.uploaded_at.desc())
        .limit(_MAX_IMAGES)
    )
    with database.read_session() as session:
        upload_times = dict(session.execute(query).all())
    groups: dict[str | UUID, UploadGroup] = {}
    # Consecutive images of one patient and date share a query.
    for _, run in groupby(upload_times, _get_session_key):
        images = list(run)
        visit = visits.find_image_visit(database, images[0])
        group_id = visit.id if visit else images[0].id
        if group_id not in groups and len(groups) == MAX_GROUPS:
            break
        uploaded_at = upload_times[images[0]]
        assert uploaded_at, "the query excludes an uploaded_at of None"
        if group_id not in groups:
            capture_status = get_capture_status(database, api_key, visit) if visit else None
            groups[group_id] = UploadGroup(visit, capture_status, uploaded_at)
        group = groups[group_id]
        group.images += images
        for image in images:
            identifier, name = _get_visible_identity(api_key, image)
            group.patient_id, group.patient_name = group.patient_id or identifier, group.patient_name or name
    return list(groups.values())


def get_thumbnail(context: AppContext, api_key: ApiKey, image_id: UUID) -> StoredFile:
    """Return the unannotated preview of an image that the key uploaded recently, or raise `NotFoundError`."""
    query = select(Image).join(ImageUploader).where(Image.id == image_id, _build_recent_condition(api_key))
    with context.database.read_session() as session:
        image = session.scalar(query)
    if image and (file := context.files.find_artifact(image, "preview.jpg")):
        return file
    raise create_not_found_error(Image)


def _build_recent_condition(api_key: ApiKey) -> ColumnElement[bool]:
    return (ImageUploader.key_id == api_key.id) & (
        ImageUploader.uploaded_at > utc_now() - RECENT_UPLOAD_PERIOD
    )


def _get_session_key(image: Image) -> object:
    return (image.patient_id, image.capture_date) if image.patient_id else image.id


def _get_visible_identity(api_key: ApiKey, image: Image) -> tuple[str | None, str | None]:
    """Return the patient id and name of `image` that `api_key` may read."""
    if image.patient and api_key.role in READER_ROLES:
        return image.patient.identifier, image.patient.name
    identifier = next(iter(image.candidate_patient_ids), None)
    if image.is_assigned_elsewhere(identifier):
        return None, None
    return identifier, image.given_patient_name or image.patient_name
