"""The one write path of visits. Every transaction that changes a patient's evidence ends with a call here."""

from collections.abc import Iterable, Sequence
from datetime import date

from sqlalchemy import delete, exists, select, update

from retina_screening.db.models import ApiKey, AuditEntry, Image, Patient, Visit
from retina_screening.db.queries import find_patient
from retina_screening.db.transactions import ClinicSession, require_clinic_lock
from retina_screening.services import audit, events, referrals, worklist
from retina_screening.services.patient_evidence import PatientEvidence, list_named_identifiers
from retina_screening.services.visit_evaluation import evaluate_visit
from retina_screening.services.visit_grouping import assign_images_to_visits, create_visit


def refresh_patients(
    session: ClinicSession, patients: Iterable[Patient], api_key: ApiKey | None = None
) -> None:
    """Recompute the visits, referrals and worklist entries of `patients`.

    After a move, pass both patients in one call, so that referrals follow their images. `api_key` is
    recorded as the author of the move.
    """
    evidences = []
    for patient in dict.fromkeys(patients):
        require_clinic_lock(session, patient.clinic_id)
        evidences.append(PatientEvidence.from_database(session, patient))
    previous_image_ids = {visit.id: visit.image_ids for evidence in evidences for visit in evidence.visits}
    _record_moves(session, api_key, evidences)
    for evidence in evidences:
        assign_images_to_visits(session, evidence)
    referrals.relocate_findings(session, evidences, previous_image_ids)
    for evidence in evidences:
        _evaluate_visits(session, evidence)


def list_affected_patients(session: ClinicSession, image: Image) -> list[Patient]:
    """Return the patient of `image` or, if it is held, the existing patients that it names."""
    if image.patient:
        return [image.patient]
    patients = (
        find_patient(session, image.clinic_id, identifier) for identifier in list_named_identifiers(image)
    )
    return list(filter(None, patients))


def refresh_for_new_image(session: ClinicSession, image: Image) -> None:
    """Refresh the patients that a new, queued image affects.

    If its visit already waits for an analysis, no outcome can change, so the image is only appended.
    """
    if image.patient:
        query = select(Visit).filter_by(patient_id=image.patient.id, end_date=image.capture_date)
        visit = session.scalar(query.filter_by(capture_state="waiting", reviewed=False, next_stage=None))
        if visit and visit.site == image.site:
            visit.image_ids, visit.version = [*visit.image_ids, str(image.id)], visit.version + 1
            return
    refresh_patients(session, list_affected_patients(session, image))


def refresh_for_eye_records(session: ClinicSession, patient: Patient, today: date) -> None:
    """Refresh the patient. If neither eye can be photographed, refer them from a visit without images."""
    refresh_patients(session, [patient])
    evidence = PatientEvidence.from_database(session, patient)
    if not any(visit.open_referral for visit in evidence.visits):
        create_visit(session, evidence, today)  # removed again unless it is referred
        _evaluate_visits(session, evidence)


def delete_unused_patient(session: ClinicSession, patient: Patient) -> None:
    """Delete a patient who was created by an image that has since moved, and has no other record."""
    has_records = exists().where(Image.patient_id == patient.id) | exists().where(
        Visit.patient_id == patient.id
    )
    if not patient.is_registered and not session.scalar(select(has_records)):
        # No later erasure could find these entries, which have the name and the birth date.
        session.execute(update(AuditEntry).filter_by(subject_id=patient.id).values(changes={}))
        session.execute(delete(Patient).filter_by(id=patient.id))


def _evaluate_visits(session: ClinicSession, evidence: PatientEvidence) -> None:
    for visit in list(evidence.visits):
        evaluate_visit(session, evidence, visit)
        has_referral = any(referral.closing_reason != "superseded" for referral in visit.referrals)
        if not (visit.image_ids or visit.reviews or has_referral):
            session.flush()
            events.record_visit_removal(session, visit)
            session.delete(visit)
            evidence.visits.remove(visit)
        else:
            images = [evidence.images[image_id] for image_id in visit.image_ids]
            events.record_visit_update(session, visit, images)
    worklist.update_entry(session, evidence)


def _record_moves(
    session: ClinicSession, api_key: ApiKey | None, evidences: Sequence[PatientEvidence]
) -> None:
    """Audit, under its previous patient, each image that now belongs to another of these patients."""
    assigned_ids = {image_id for evidence in evidences for image_id in evidence.images}
    for evidence in evidences:
        for visit in evidence.visits:
            for image_id in assigned_ids.intersection(visit.image_ids) - evidence.images.keys():
                changes = {"visit_id": visit.id, "image_id": image_id}
                audit.record_change(session, api_key, "patient.image_moved", evidence.patient, changes)
