"""Assignment of a patient's images to stored visits, which keep their ids through corrections."""

import random
from datetime import date
from uuid import uuid4

from sqlalchemy import update
from sqlalchemy.orm import Session

from retina_core.evidence import group_by_visit
from retina_core.outcome import needs_retake
from retina_screening.db.models import Visit, VisitAlias, utc_now
from retina_screening.db.transactions import ClinicSession
from retina_screening.enums import UNDECIDED_OUTCOMES
from retina_screening.services import events, referrals
from retina_screening.services.patient_evidence import PatientEvidence


def assign_images_to_visits(session: ClinicSession, evidence: PatientEvidence) -> None:
    """Create, merge and update `evidence.visits`, so that each image is in exactly one visit."""
    groups = _group_images(evidence)
    visits_by_group: list[list[Visit]] = [[] for _ in groups]
    for visit in sorted(evidence.visits, key=lambda visit: (visit.created_at, visit.start_date)):
        if (index := _match_group(evidence, visit, groups)) is None:
            visit.image_ids = []
        else:
            visits_by_group[index].append(visit)
    for image_ids, visits in zip(groups, visits_by_group, strict=True):
        images = [evidence.images[image_id] for image_id in image_ids]
        visit, *merged_visits = visits or [create_visit(session, evidence, images[0].capture_date)]
        for merged_visit in merged_visits:
            _merge_visit(session, merged_visit, visit)
            evidence.visits.remove(merged_visit)
        visit.image_ids, visit.site = image_ids, images[-1].site
        visit.start_date, visit.end_date = images[0].capture_date, images[-1].capture_date
    evidence.visits.sort(key=lambda visit: visit.start_date)


def create_visit(session: Session, evidence: PatientEvidence, visit_date: date) -> Visit:
    """Add a visit without images to `session` and to `evidence.visits`."""
    visit = Visit(
        id=str(uuid4()),
        clinic_id=evidence.patient.clinic_id,
        patient=evidence.patient,
        created_at=utc_now(),
        start_date=visit_date,
        end_date=visit_date,
        is_sampled=evidence.policy.second_grading and random.random() < evidence.policy.sample_fraction,
        reviews=[],
        referrals=[],
    )
    session.add(visit)
    session.flush()  # applies the column defaults
    evidence.visits.append(visit)
    return visit


def _group_images(evidence: PatientEvidence) -> list[list[str]]:
    """Return the image ids of each visit, ordered by capture date and then by arrival."""
    image_ids = list(evidence.images)

    def is_retake(visit_indices: list[int], session_indices: list[int]) -> bool:
        visit_ids = [image_ids[index] for index in visit_indices]
        session_ids = {image_ids[index] for index in session_indices}
        reviews = [review for review in evidence.reviews if review.image_keys.keys() & set(visit_ids)]
        if any(review.image_keys.keys() & session_ids for review in reviews):
            return True  # sessions that were reviewed as one visit stay merged after any reanalysis
        is_current = reviews and reviews[-1].image_keys == evidence.get_image_keys(visit_ids)
        if is_current and reviews[-1].outcome not in UNDECIDED_OUTCOMES:
            return reviews[-1].outcome == "retake"
        eye_states = evidence.get_eye_states(evidence.images[visit_ids[-1]].capture_date)
        return needs_retake(evidence.assess_images(visit_ids), eye_states)

    groups = group_by_visit(list(evidence.automatic_assessments.values()), is_retake)
    return [[image_ids[index] for index in sorted(indices)] for indices in groups]


def _match_group(evidence: PatientEvidence, visit: Visit, groups: list[list[str]]) -> int | None:
    """Return the index of the group that has the visit's date, or else the most of its images."""
    previous_ids = set(visit.image_ids)
    scores = []
    for image_ids in groups:
        shared_count = len(previous_ids.intersection(image_ids))
        has_date = any(evidence.images[image_id].capture_date == visit.start_date for image_id in image_ids)
        scores.append((shared_count > 0, has_date, shared_count))
    return scores.index(max(scores)) if any(map(any, scores)) else None


def _merge_visit(session: ClinicSession, source: Visit, target: Visit) -> None:
    """Move the records of `source` to `target`, and replace `source` by an alias."""
    for review in list(source.reviews):
        review.visit = target
    target.reviews.sort(key=lambda review: review.id)
    referrals.merge_referrals(session, source, target)
    target.departed_image_ids = [*target.departed_image_ids, *source.departed_image_ids]
    target.regrading_reason = target.regrading_reason or source.regrading_reason
    target.version = max(target.version, source.version) + 1  # above any version read under either id
    session.execute(update(VisitAlias).filter_by(visit_id=source.id).values(visit_id=target.id))
    session.add(VisitAlias(id=source.id, visit_id=target.id))
    events.record_visit_removal(session, source, merged_into=target)
    session.delete(source)
