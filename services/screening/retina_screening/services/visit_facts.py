"""Maintenance of `visit_facts`, in the transaction that evaluates the visits."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from retina_core.outcome import REFERRAL_OUTCOMES
from retina_screening.db.models import Image, Visit, VisitFact, VisitFlag
from retina_screening.rules.referral_deadlines import compute_due_date
from retina_screening.services.patient_evidence import PatientEvidence


def update_facts(session: Session, evidence: PatientEvidence, latest_screening: Visit | None) -> None:
    """Create or update the fact row of each of the patient's evaluated visits."""
    query = select(VisitFact).where(VisitFact.visit_id.in_([visit.id for visit in evidence.visits]))
    facts = {fact.visit_id: fact for fact in session.scalars(query)}
    for visit in evidence.visits:
        images = [evidence.images[image_id] for image_id in visit.image_ids]
        fact = facts.get(visit.id) or VisitFact(visit_id=visit.id, clinic_id=visit.clinic_id)
        flags = compute_flags(visit)
        fact.start_date = visit.start_date
        fact.site, fact.outcome, fact.flags = visit.site, visit.outcome, int(flags)
        fact.camera = next((image.device for image in reversed(images) if image.device), None)
        fact.referral_due_date = compute_due_date(visit) if VisitFlag.OPEN_REFERRAL in flags else None
        fact.seconds_to_grade = _compute_seconds_to_grade(visit, images)
        is_current = visit is latest_screening and evidence.patient.screening_status == "active"
        fact.awaits_retake = is_current and visit.outcome == "retake" and not visit.closed
        session.add(fact)


def compute_flags(visit: Visit) -> VisitFlag:
    """Return the counted properties of an evaluated visit."""
    is_screened = visit.capture_state != "waiting" and visit.outcome != "not_screened"
    is_incomplete = visit.capture_state == "retake" or visit.outcome in ("retake", "refer_ungradable")
    is_graded = visit.reviewed and visit.next_stage is None
    model_outcome = visit.automatic_decision["outcome"]
    properties = {
        VisitFlag.NEEDS_GRADING: visit.needs_grading,
        VisitFlag.OPEN_REFERRAL: visit.outcome in REFERRAL_OUTCOMES and not visit.closed,
        VisitFlag.SCREENED: is_screened,
        VisitFlag.UNGRADABLE: is_screened and is_incomplete,
        VisitFlag.MODEL_POSITIVE: is_graded and model_outcome in ("refer", "review"),
        VisitFlag.MODEL_NEGATIVE: is_graded and model_outcome == "no_referral",
        VisitFlag.AWAITS_SECOND_GRADING: visit.next_stage == "second",
    }
    return VisitFlag(sum(flag for flag, is_set in properties.items() if is_set))


def _compute_seconds_to_grade(visit: Visit, images: Sequence[Image]) -> int | None:
    """Return the time to the visit's first review from the arrival of the last image before it."""
    if not visit.reviews:
        return None
    reviewed_at = min(review.created_at for review in visit.reviews)
    arrived_at = max((image.created_at for image in images if image.created_at <= reviewed_at), default=None)
    return round((reviewed_at - arrived_at).total_seconds()) if arrived_at else None
