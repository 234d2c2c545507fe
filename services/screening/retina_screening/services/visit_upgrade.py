"""Evaluation of migrated visits. Those from the data of release 0.1.0 have version 0 until then."""

from itertools import batched

from sqlalchemy import Connection, exists, select, union
from sqlalchemy.orm import Session

from retina_core.outcome import decide_outcome
from retina_screening.db.models import Patient, StaleVisitSummary, Visit, VisitFact
from retina_screening.db.transactions import ClinicSession, lock_clinic
from retina_screening.services.patient_evidence import PatientEvidence
from retina_screening.services.visit_sync import refresh_patients

UNDATED_ABSENCE_REASON = (
    "This visit was cleared although its eye was recorded as absent only later. A grader must look again."
)
PATIENT_BATCH_SIZE = 100

_HAS_NO_FACT = ~exists().where(VisitFact.visit_id == Visit.id)


def evaluate_migrated_visits(connection: Connection) -> None:
    """Evaluate each visit that has no `VisitFact`, and recount the stale summaries, within `connection`.

    The schema must be current.
    """
    clinic_ids = union(select(Visit.clinic_id).where(_HAS_NO_FACT), select(StaleVisitSummary.clinic_id))
    with Session(connection) as session:
        for clinic_id in sorted(connection.scalars(clinic_ids)):
            # Each `lock_clinic` block ends with a recount. PostgreSQL prunes no row that the open transaction
            # has deleted, so a block for each patient would take quadratic time.
            with lock_clinic(session, clinic_id) as clinic_session:
                _evaluate_clinic_visits(clinic_session, clinic_id)


def _evaluate_clinic_visits(session: ClinicSession, clinic_id: int) -> None:
    query = select(Visit.patient_id).where(Visit.clinic_id == clinic_id, _HAS_NO_FACT).distinct()
    patient_ids = session.scalars(query).all()
    released_patient_ids = set(session.scalars(query.where(Visit.version == 0)))
    for id_batch in batched(patient_ids, PATIENT_BATCH_SIZE, strict=False):
        for patient in session.scalars(select(Patient).where(Patient.id.in_(id_batch))).all():
            refresh_patients(session, [patient])
            if patient.eye_records and patient.id in released_patient_ids:
                _queue_undated_clearances(session, patient)
        session.flush()
        session.expunge_all()


def _queue_undated_clearances(session: ClinicSession, patient: Patient) -> None:
    """Queue the visits that were cleared only because release 0.1.0 applied eye records to every date."""
    evidence = PatientEvidence.from_database(session, patient)
    undated_states = {eye: state for eye, (state, _) in patient.eye_records.items()}
    for visit in evidence.visits:
        previous_outcome = decide_outcome(evidence.assess_images(visit.image_ids), undated_states).outcome
        if previous_outcome == "no_referral" and visit.outcome == "retake" and not visit.reviews:
            visit.regrading_reason = UNDATED_ABSENCE_REASON
    refresh_patients(session, [patient])
