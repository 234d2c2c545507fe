"""The orders that a visit's images were taken for."""

from collections.abc import Iterable

from sqlalchemy import select

from retina_screening.db.database import Database
from retina_screening.db.models import Image, Visit
from retina_screening.db.models.images import Order


def list_orders(images: Iterable[Image]) -> list[Order]:
    """Return the distinct orders of `images`, omitting one that only repeats a field of a complete order."""
    orders = dict.fromkeys(image.order for image in images)
    partial_orders = {
        partial_order
        for order in orders
        if all(order)
        for partial_order in (Order(order.order_id, None), Order(None, order.study_uid))
    }
    return [order for order in orders if any(order) and order not in partial_orders]


def list_shared_study_uids(database: Database, visit: Visit, images: Iterable[Image]) -> set[str]:
    """Return the study UIDs of the visit's `images` that an image of another patient also has."""
    uids = {uid for image in images if (uid := image.order.study_uid)}
    query = select(Image).filter_by(clinic_id=visit.clinic_id).where(Image.patient_id != visit.patient_id)
    with database.read_session() as session:
        other_images = session.scalars(
            query.where(Image.study_uid.in_(uids) | Image.file_study_uid.in_(uids))
        )
        return uids & {image.order.study_uid for image in other_images}
