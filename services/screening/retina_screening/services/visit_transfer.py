"""Transfer of visits between two records of one person, with their ids, reviews and referrals."""

from collections.abc import Collection
from uuid import uuid4

from sqlalchemy import select
from sqlalchemy.orm import Session

from retina_screening.db.models import Patient, Visit, VisitAlias
from retina_screening.services.patient_evidence import load_visits


def transfer_visits(session: Session, source: Patient, target: Patient) -> list[str]:
    """Give `target` every visit of `source`, and return the ids of these visits."""
    visits = load_visits(session, source)
    for visit in visits:
        visit.patient = target
    return [visit.id for visit in visits]


def return_visits(
    session: Session, target: Patient, source: Patient, image_ids: Collection[str], visit_ids: Collection[str]
) -> None:
    """Give `source` the visits of `image_ids`. `visit_ids` is the result of the earlier `transfer_visits`.

    A visit that has images of both patients is split.
    """
    for visit in load_visits(session, target):
        returned_ids = [image_id for image_id in visit.image_ids if image_id in image_ids]
        retained_ids = [image_id for image_id in visit.image_ids if image_id not in image_ids]
        was_transferred = visit.id in visit_ids
        if returned_ids and retained_ids:
            # Each part gets the id that it had before the two visits were merged.
            aliases = session.scalars(select(VisitAlias).filter_by(visit_id=visit.id)).all()
            alias = next((alias for alias in aliases if (alias.id in visit_ids) != was_transferred), None)
            if was_transferred:
                _split_visit(session, visit, retained_ids, target, alias)
                visit.patient = source
            else:
                _split_visit(session, visit, returned_ids, source, alias)
        elif returned_ids or (was_transferred and not retained_ids):
            visit.patient = source


def _split_visit(
    session: Session, visit: Visit, image_ids: list[str], patient: Patient, alias: VisitAlias | None
) -> None:
    """Move `image_ids`, and the reviews and referrals that concern only them, to a new visit of `patient`."""
    new_visit = Visit(
        id=alias.id if alias else str(uuid4()),
        clinic_id=visit.clinic_id,
        patient=patient,
        start_date=visit.start_date,
        end_date=visit.end_date,
        image_ids=image_ids,
        is_sampled=visit.is_sampled,
        version=visit.version,
    )
    session.add(new_visit)
    if alias:
        session.delete(alias)
    visit.image_ids = [image_id for image_id in visit.image_ids if image_id not in image_ids]
    for review in list(visit.reviews):
        if review.image_keys and set(review.image_keys).issubset(image_ids):
            review.visit = new_visit
    for referral in list(visit.referrals):
        if all(finding["image_id"] in image_ids for finding in referral.findings):
            referral.visit = new_visit
